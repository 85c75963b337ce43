# %% [markdown]
# # How much should I distrust the model?
#
# The radius rho says how wrong the generator may be. At zero you take it at its word. The larger rho is, the
# less its forecasts count.

# %%
import sroml as sr

returns = sr.datasets.load_returns().loc["1980":]
model = sr.Gaussian().fit(returns.loc[:"1999"])
problem = (
    sr.DecisionProblem(sr.QuadraticUtility(risk_aversion=5), sr.Simplex())
    .under(model)
    .robust_to(sr.Ambiguity(sr.OutcomeBall(), rho=0.05))
)

# %% [markdown]
# ## See what rho does
#
# With `OutcomeBall`, rho is in standard deviations of the outcomes. A mean estimated from 240 months has a
# standard error of 1/√240 = 0.065 of them, which gives a first guess.

# %%
solution = problem.solve()
print(solution.worst_changes().loc[solution.decision.nlargest(5).index].round(4))
solution.plot()

# %% [markdown]
# ## Let the data choose
#
# `calibrate` backtests several radii on a validation window and keeps the best. Keep the test months out of
# it. A short window is a noisy judge, so look at the whole table and not only at the winner.

# %%
tuned = problem.calibrate(returns.loc[:"2008"], start="2000")
print(tuned.calibration[["score", "mean", "volatility", "drawdown"]].round(4))

results = {
    f"rho = {tuned.ambiguity.rho}": tuned.backtest(returns, start="2009"),
    "nominal": problem.nominal().backtest(returns, start="2009"),
    "equal weight": sr.EqualWeight().backtest(returns, start="2009"),
}
print(sr.compare(results).round(3))

# %% [markdown]
# ## Read the certificate
#
# The worst-case loss was measured on the draws that chose the decision, so it is a little optimistic. The
# certificate gives two bounds that allow for this. Both assume that the ball covers the truth, which no
# calculation can check. `stability` is the share of the portfolio that other draws would move.

# %%
print(solution.certificate(delta=0.05))
print(f"Other draws move {solution.stability():.1%} of the portfolio.")
