# %% [markdown]
# # Which economy next month would hurt me, and what can I do about it?
#
# The two verbs form a loop: find the states in which a decision loses, then solve again with them in mind.

# %%
import pandas as pd

import sroml as sr

macro, returns = sr.datasets.load_macro(), sr.datasets.load_returns("industries").loc["1960":]
returns["Bills"] = sr.datasets.load_risk_free()

# %% [markdown]
# ## Decide
#
# The generator takes the macro state as covariates, so a state moves both means and volatilities. A covariate
# row must be known before its outcome, hence the lag.

# %%
model = sr.Gaussian().fit(returns, covariates=macro.shift(1).dropna())
problem = sr.DecisionProblem(sr.MeanVariance(risk_aversion=8), sr.Simplex()).under(model)
today = macro.iloc[-1]
before = problem.solve(covariates=today).decision

# %% [markdown]
# ## Stress
#
# Keep that portfolio, and ask which states that could come next make a 5% loss likeliest. Because of the
# lag, that loss would come in the month after them.

# %%
held = sr.Policy(lambda state: before, takes="pandas", batched=False)
next_month = sr.VARPrior().fit(macro).ahead(macro.index[-1], months=1)
probe = sr.Probe(held.shortfall_probability(-0.05, model).high(), next_month)
explanation = probe.explain()
print(explanation)
explanation.plot("states")

# %% [markdown]
# ## Act
#
# Give half the weight to those states. Judge the new portfolio on fresh ones, and note what it costs if
# today's state persists.

# %%
after = problem.stressed_by(explanation, weight=0.5).solve(covariates=today).decision
fresh = probe.explain(seed=1).states.sample(50, random_state=0)
losses = {
    name: {
        "in fresh stress states": fresh.apply(
            lambda state, w=weights: problem.evaluate(w, covariates=state), axis=1
        ).mean(),
        "in today's state": problem.evaluate(weights, covariates=today),
    }
    for name, weights in {"before": before, "after": after}.items()
}
print(pd.DataFrame(losses).round(5))

# %% [markdown]
# ## Sweep
#
# `sr.sweep` runs any grid. Add `n_jobs=-1` to use every core, and `cache="folder"` to resume after a stop.


# %%
def hedge(weight, rho):
    robust = problem.stressed_by(explanation, weight).robust_to(sr.Ambiguity(sr.OutcomeBall(), rho))
    return robust.solve(covariates=today).decision["Bills"]


table = sr.sweep(hedge, {"weight": [0, 0.5, 1], "rho": [0, 0.02, 0.05]})
print("Share in bills", table.pivot(index="weight", columns="rho", values="result").round(2), sep="\n")

# %% [markdown]
# `explain_months` sweeps one question over time. Which variable drove this portfolio's risk each month?

# %%
history = sr.VARPrior().fit(macro)
risky = held.shortfall_probability(-0.05, model) >= 0.1
timeline = sr.explain_months(
    lambda month: sr.Probe(risky, history.ahead(month)),
    pd.period_range("2007-09", "2008-08", freq="M"),
)
print(timeline.months)
timeline.plot()
