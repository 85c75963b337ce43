# %% [markdown]
# # Quick start: what should I hold, and when would a model change its mind?
#
# sroml has two verbs. `solve` finds the decision that holds up when a learned model is somewhat wrong.
# `explain` finds the plausible economies in which a decision rule behaves in a given way.
# Both run here on real monthly returns of US stock portfolios, from Kenneth French's data library.

# %%
from pathlib import Path

import sroml as sr

output = Path("output")
output.mkdir(exist_ok=True)

# %% [markdown]
# ## Solve
#
# A problem has a loss and a feasible set. A generator supplies next month's scenarios, and an ambiguity says
# how wrong it may be: here, by 5% of each return's standard deviation.

# %%
returns = sr.datasets.load_returns("industries")
model = sr.FilteredBootstrap().fit(returns)

problem = (
    sr.DecisionProblem(sr.QuadraticUtility(risk_aversion=10), sr.Simplex())
    .under(model)
    .robust_to(sr.Ambiguity(sr.OutcomeBall(), rho=0.05))
)
solution = problem.solve(returns)
print(solution, end="\n\n")

# %% [markdown]
# The robust portfolio is spread more widely than the nominal one, which takes the generator at its word.

# %%
solution.plot("decision")

# %% [markdown]
# ## Explain
#
# A pipeline forecasts returns with a network and then allocates. Frozen at one month, it turns any state of
# the economy into a portfolio. In which plausible states would it diversify?

# %%
panel = sr.datasets.load_panel()
allocation = sr.DecisionProblem(sr.MeanVariance(risk_aversion=10, kappa=0.25), sr.Simplex())
pipeline = sr.Pipeline(sr.MLP(), allocation).fit(panel[:"1995"], validation=panel["1996":"2005"])

policy = pipeline.at(panel, "2008-10")
prior = sr.VARPrior().fit(panel.macro).anchored("2008-10")
explanation = sr.Probe(policy.entropy.high(), prior).explain()
print(explanation, end="\n\n")

# %%
explanation.plot("states")

# %% [markdown]
# ## Hand it on
#
# Each report is one HTML file with the question, the answer, the figures and the diagnostics.

# %%
print("Wrote", solution.report(output / "solution.html"))
print("Wrote", explanation.report(output / "explanation.html"))
