import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge

import sroml as sr


class Small(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(features, 8), torch.nn.Tanh(), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1)
        )

    def forward(self, features):
        return self.layers(features)


def small_module():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Small(30)


PREDICTORS = {
    "network": sr.MLP,
    "trees": lambda: sr.BoostedTrees(depth=2, learning_rate=0.1),
    "module": small_module,
    "ridge": Ridge,
    "boosting": lambda: HistGradientBoostingRegressor(max_iter=20, max_leaf_nodes=9),
    "forest": lambda: RandomForestRegressor(8, max_depth=4, max_features=0.5),
}


@pytest.fixture(scope="session")
def market():
    return sr.datasets.simulate_market(30, 240, 3)


@pytest.fixture(scope="session")
def problem():
    return sr.DecisionProblem(sr.MeanVariance(10, kappa=0.25), sr.Simplex())


@pytest.fixture(scope="session")
def fitted(market, problem):
    """A pipeline for each of `PREDICTORS`, fitted when first asked for."""
    pipelines = {}

    def get(name):
        if name not in pipelines:
            pipeline = sr.Pipeline(PREDICTORS[name](), problem)
            pipelines[name] = pipeline.fit(market.panel[:"1993"], validation=market.panel["1994":"1996"])
        return pipelines[name]

    return get


@pytest.fixture(params=PREDICTORS)
def pipeline(request, fitted):
    return fitted(request.param)


@pytest.fixture(scope="session")
def panel_of(market):
    return lambda firms, macro=market.macro: sr.Panel(
        firms, macro, date="date", asset="asset", target="ret_next"
    )
