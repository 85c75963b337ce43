# %% [markdown]
# # How much should the restaurant order for tomorrow?
#
# Nothing in sroml is tied to portfolios. Here the outcomes are demands, the decision is an order, and the
# weather forecast is known in advance. The restaurant is simulated, so we know what drives it.

# %%
import numpy as np
import pandas as pd

import sroml as sr

stream, days = np.random.default_rng(0), pd.date_range("2022-01-01", periods=731)
temperature = 12 - 10 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365) + stream.normal(0, 4, len(days))
rain = stream.gamma(0.8, 3, len(days))
forecast = pd.DataFrame({"weekday": days.day_name(), "temperature": temperature, "rain": rain}, days)

guests = np.where(days.day_of_week >= 4, 1.4, 1.0) * np.exp(-0.02 * rain)
tastes = np.array([15, 25, 30]) * np.exp(np.outer(temperature - 12, [0.04, 0, -0.03]))
demand = pd.DataFrame(stream.poisson(guests[:, None] * tastes), days, ["salad", "steak", "stew"]).iloc[:-1]

# %% [markdown]
# ## Tomorrow's order
#
# A portion short costs the lost margin, and a portion left over costs its ingredients. The cold room holds
# 100 portions. Mean demand may be wrong by a portion in all. `forecast` has one row more than `demand`:
# tomorrow's. Demands are amounts, so no draw of them is negative.

# %%
loss = sr.Newsvendor(
    underage={"salad": 4, "steak": 9, "stew": 5}, overage={"salad": 1, "steak": 6, "stew": 2}
)
problem = (
    sr.DecisionProblem(loss, sr.Box(0, None) & sr.Budget(upper=100))
    .under(sr.Gaussian().fit(demand[:-90], covariates=forecast, kind="amounts"))
    .robust_to(sr.Ambiguity(sr.L2Ball(), rho=1, parameters=["mean"]))
)
print(forecast.tail(1))
print(problem.solve(demand, covariates=forecast))

# %% [markdown]
# ## Does it beat a rule of thumb?
#
# The generator has not seen the last 90 days. The rule of thumb orders the 70th percentile of past demand.

# %%
start = demand.index[-90]
ours = problem.backtest(demand, start=start, covariates=forecast)
thumb = sr.Strategy(lambda history: history.quantile(0.7), loss=loss).backtest(demand, start=start)
print(sr.compare({"sroml": ours, "rule of thumb": thumb}).round(1))
ours.plot()

# %% [markdown]
# ## In what weather does it order the most stew?
#
# `problem.at` turns the order into a policy of the covariates, which can be probed like any other.
# The weekday stays as it is tomorrow.
# Every state is a whole solve, so we ask about the quicker nominal order.

# %%
weather = forecast[["temperature", "rain"]]
prior = sr.GaussianPrior(weather.mean(), weather.cov()).within(rain=(0, None))
policy = problem.nominal().at(demand, forecast, draws=100)
explanation = sr.Probe(policy.weight("stew").high(), prior).explain(ess=100)
print(explanation)
explanation.plot("states")
