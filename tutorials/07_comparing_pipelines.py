# %% [markdown]
# # Do two models tell the same story?
#
# Pipelines with similar track records can rely on different economies. A probe asks each the same question.

# %%
import sroml as sr

panel = sr.datasets.load_panel()
training, validation, test = panel["1975":"1995"], panel["1996":"2005"], panel["2006":]
allocation = sr.DecisionProblem(sr.MeanVariance(risk_aversion=10, kappa=0.25), sr.Simplex())

declared = {
    "network": sr.Pipeline(sr.MLP(), allocation),
    "trees": sr.Pipeline(sr.BoostedTrees(), allocation),
    "end to end": sr.Pipeline(sr.MLP(), allocation, training=sr.PredictAndOptimize("utility")),
}
pipelines = {name: pipeline.fit(training, validation=validation) for name, pipeline in declared.items()}

records = {name: pipeline.backtest(test) for name, pipeline in pipelines.items()}
print(sr.compare(records | {"equal weight": pipelines["network"].equal_weight(test)}).round(3))

# %% [markdown]
# ## Network against trees
#
# When does each concentrate its portfolio? The network has gradients, so it is sampled by MALA. The trees
# have none, and get the ensemble sampler. An `agreement` of 1 is the same story, and −1 the opposite.

# %%
prior = sr.VARPrior().fit(panel.macro).anchored("2012-06")
policies = {name: pipeline.at(panel, "2012-06") for name, pipeline in pipelines.items()}
stories = {name: sr.Probe(policies[name].entropy.low(), prior).explain() for name in ("network", "trees")}
print(sr.compare(stories))
stories["trees"].plot("states")

# %% [markdown]
# ## Two trainings of one network
#
# One was trained to forecast, and the other to earn utility through the allocation. Where do they part?

# %%
apart = policies["network"].distance(policies["end to end"])
explanation = sr.Probe(apart.high(), prior).explain()
print(explanation)
explanation.plot("states")
