"""Training and solves on a second device agree with the CPU's. Give "cuda" as the argument to try a GPU."""

import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
import torch

import sroml as sr
from tests.devices.other_device import NAME
from tests.problems.oracles import PaperLSTM

STREAM, DAYS = np.random.default_rng(0), pd.bdate_range("2020", periods=201)
RETURNS = pd.DataFrame(STREAM.normal(5e-4, 0.01, (200, 3)), DAYS[:-1], list("ABC"))
COVARIATES = pd.DataFrame(STREAM.normal(size=(201, 2)), DAYS, ["heat", "rain"])
UTILITY, BALL = sr.QuadraticUtility(10), sr.L2Ball()


def robust(model, loss=UTILITY, ball=BALL):
    return sr.DecisionProblem(loss, sr.Simplex()).under(model).robust_to(sr.Ambiguity(ball, 0.05))


def results(device):
    torch.manual_seed(0)
    own = sr.GenerativeModel(PaperLSTM(3, 4, 4), 4, RETURNS.columns, lambda history: history.to_numpy()[-2:])
    gaussian, bootstrap = (
        sr.Gaussian().to(device).fit(RETURNS),
        sr.FilteredBootstrap().fit(RETURNS).to(device),
    )
    trained = [kind(epochs=2).to(device).fit(RETURNS) for kind in (sr.EnergyLSTM, sr.LSTMGAN)]
    for model in (*trained, own.to(device)):
        assert model.theta.device.type == device
        yield robust(model).solve(RETURNS, draws=50).decision
    for ball in (sr.LpBall(1), sr.RelativeBall(), sr.OutcomeBall()):
        yield robust(gaussian, ball=ball).solve(draws=50).decision
    yield robust(gaussian, sr.CVaR(0.8) + sr.Loss(lambda w, y: (y @ w) ** 2)).solve(draws=20).decision
    yield robust(bootstrap).backtest(RETURNS, start=DAYS[-5], rebalance=2, refit=2, draws=50).decisions
    yield robust(sr.Gaussian().to(device).fit(RETURNS, COVARIATES)).at(draws=50)(COVARIATES[:3])
    with tempfile.TemporaryDirectory() as folder:
        sr.save(robust(gaussian).solve(draws=50), path := f"{folder}/solution.sroml")
        yield sr.load(path).scenarios()[1]


if __name__ == "__main__":
    warnings.simplefilter("ignore", sr.SromlWarning)  # two epochs do not pass the screen
    for there, here in zip(results(sys.argv[1] if sys.argv[1:] else NAME), results("cpu"), strict=True):
        np.testing.assert_allclose(there, here, atol=1e-4)
    print("They agree.")
