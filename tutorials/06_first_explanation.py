# %% [markdown]
# # What makes a pipeline behave that way?
#
# An explanation is a sample of plausible states in which a behaviour shows. To learn to read one, start where
# the answer is known. In this simulated market, one macro variable sets the reward for a characteristic.

# %%
import sroml as sr

market = sr.datasets.simulate_market(driver="dfy")
panel = market.panel
allocation = sr.DecisionProblem(sr.MeanVariance(risk_aversion=10, kappa=0.25), sr.Simplex())
pipeline = sr.Pipeline(sr.MLP(), allocation).fit(panel[:"1998"], validation=panel["1999":"2002"])

# %% [markdown]
# ## Ask a question
#
# A probe needs a behaviour and a prior. The behaviour is built from quantities of the policy. The prior says
# which states are plausible: here the macro series' long-run law, pulled towards June 2004.

# %%
policy = pipeline.at(panel, "2004-06")
prior = sr.VARPrior().fit(market.macro).anchored("2004-06")

usual = policy.expected_return(prior.sample(1000))
print(usual.describe().round(4))

explanation = sr.Probe(policy.expected_return >= usual.quantile(0.99), prior).explain()
print(explanation)

# %% [markdown]
# ## Read the answer
#
# Check the verdict and the gates first. The probability should be near 1%, since that is what we asked for.
# Then read `from_prior`: the prior alone moves the state away from the anchor, and only the shift beyond
# that is the behaviour's doing. The planted driver should come first.

# %%
print(explanation.shift.round(2))
print(explanation.analogues(3))
print(explanation.holdings(5).round(3))
explanation.plot()

# %% [markdown]
# ## Rule a cause out
#
# Hold the driver at its usual level. If it is the cause, the behaviour becomes far rarer, or out of reach.

# %%
held = prior.given(dfy=prior.sample(1000)["dfy"].median())
print(sr.Probe(policy.expected_return >= 2 * usual.max(), held).explain())
