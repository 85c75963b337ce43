import numpy as np
import pytest
import torch

import sroml as sr
from sroml.pipelines.training import OBJECTIVES, Task


def criterion(pipeline, panel, objective):
    """The objective over a panel's months, from the public policies alone."""
    scores = []
    for month in panel.months:
        policy = pipeline.at(panel, month)
        weights, covariance = policy(policy.state), policy.covariance
        risk = 5 * weights @ covariance @ weights if "utility" in objective else 0
        doubt = 0.25 * np.sqrt(weights**2 @ np.diag(covariance)) if objective == "robust_utility" else 0
        scores.append(weights @ policy.outcome - risk - doubt)
    return np.mean(scores) * (np.sqrt(12) / np.std(scores, ddof=1) if objective == "sharpe" else 1)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_it_improves_on_a_poor_start_and_keeps_the_best_validation_portfolio(objective, market, problem):
    train, held = market.panel[:"1993"], market.panel["1994":"1995"]
    poor = sr.MLP(epochs=1, learning_rate=1e-5)
    training = sr.PredictAndOptimize(objective, learning_rate=0.01, epochs=5)
    start = sr.Pipeline(poor, problem).fit(train, held)
    trained = sr.Pipeline(poor, problem, training=training).fit(train, held)
    reached = criterion(trained, held, objective)
    assert reached == pytest.approx(-min(trained.model.history))
    assert reached > criterion(start, held, objective) + (0.3 if objective == "sharpe" else 0.002)


def test_the_start_is_kept_if_training_only_harms_it(market, problem):
    train, held, network = market.panel[:"1993"], market.panel["1994":"1995"], sr.MLP(epochs=5)
    reckless = sr.PredictAndOptimize(learning_rate=10, epochs=1)
    start = sr.Pipeline(network, problem).fit(train, held)
    trained = sr.Pipeline(network, problem, training=reckless).fit(train, held)
    assert -trained.model.history[0] < criterion(start, held, "utility")
    assert trained.forecast(held).equals(start.forecast(held))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_gradient_through_the_allocation_matches_finite_differences(objective, fitted, market, problem):
    pipeline, training = fitted("module"), sr.PredictAndOptimize(objective)
    part = (market.panel, np.arange(100, 106))
    months = training.months(Task(problem, pipeline.risk, pipeline.inputs, part, part, 0, False), *part)
    module = pipeline.model.trainable()
    training.loss(pipeline.model, module, months).backward()
    weight, losses = next(module.parameters()), []
    with torch.no_grad():
        for step in 1e-6, -2e-6:
            weight += step
            losses.append(float(training.loss(pipeline.model, module, months)))
    assert float(weight.grad.sum()) == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-4)


def test_too_little_history_is_refused_before_training(market, problem):
    with pytest.raises(sr.InputError, match="60 months before"):
        sr.Pipeline(sr.MLP(), problem, training=sr.PredictAndOptimize()).fit(market.panel[:"1983"])
