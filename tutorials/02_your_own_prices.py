# %% [markdown]
# # What should I trade this month?
#
# You have a file of prices, some holdings, sector caps and trading costs. You want orders.

# %%
from pathlib import Path

import sroml as sr

# %% [markdown]
# ## Read the prices
#
# Point `path` at your own file: one wide table, or a list of downloads with one asset each. Until then, this
# cell writes one from the industry portfolios.

# %%
path = Path("output/prices.csv")
path.parent.mkdir(exist_ok=True)
stand_in = sr.datasets.load_returns("industries").loc["1997":].to_timestamp(how="end")
(20 * (1 + stand_in).cumprod()).to_csv(path, date_format="%Y-%m-%d", index_label="Date")

# %%
prices = sr.read_prices(path)
returns = sr.to_returns(prices)

# %% [markdown]
# ## State the mandate
#
# Losses add, and feasible sets intersect with `&`. Labels are matched by name. Holdings are weights: what you
# leave out is zero, and what is left over is cash.

# %%
sectors = {"defensive": ["NoDur", "Hlth", "Utils", "Telcm"], "cyclical": ["Durbl", "Manuf", "Enrgy", "Money"]}
holdings = {"BusEq": 0.25, "Money": 0.25, "Enrgy": 0.2, "Hlth": 0.15, "Shops": 0.1}

loss = sr.MeanVariance(risk_aversion=5) + sr.TransactionCost(0.001)
limits = sr.Simplex(upper=0.25) & sr.GroupLimits(sectors, upper=0.4) & sr.Turnover(0.5)
problem = (
    sr.DecisionProblem(loss, limits)
    .under(sr.FilteredBootstrap().fit(returns))
    .robust_to(sr.Ambiguity(sr.OutcomeBall(), rho=0.05))
)
solution = problem.solve(returns, holdings=holdings)
print(solution)
print(solution.trades(value=1_000_000, prices=prices).round(2))

# %% [markdown]
# Limits that cannot all be met are found before solving, and the error names them.

# %%
try:
    sr.DecisionProblem(loss, limits & sr.Turnover(0.05)).under(problem.model).solve(holdings=holdings)
except sr.InputError as error:
    print(error)

# %% [markdown]
# ## How would it have done?
#
# A backtest decides each month from the earlier ones alone. `refit` fits the generator afresh, so that it
# never sees the months that it is scored on. Always set a result beside equal weight, which is hard to beat.

# %%
backtest = problem.backtest(returns, start="2012", refit="year")
equal = sr.EqualWeight().backtest(returns, start="2012", costs=0.001)
print(sr.compare({"mandate": backtest, "equal weight": equal}).round(3))
backtest.plot()
