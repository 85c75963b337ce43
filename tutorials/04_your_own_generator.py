# %% [markdown]
# # Can I use my own model?
#
# Any torch module `module(z, x)` is a generator. It turns standard normal draws `z` and a context `x` into
# outcomes. This one has a market factor whose volatility follows the last six months.

# %%
import torch

import sroml as sr

returns = sr.datasets.load_returns("industries")
training = torch.tensor(returns.loc[:"2006"].to_numpy())


class OneFactor(torch.nn.Module):
    def __init__(self, assets):
        super().__init__()
        self.mean = torch.nn.Parameter(torch.zeros(assets))
        self.beta = torch.nn.Parameter(torch.ones(assets))
        self.log_own = torch.nn.Parameter(torch.zeros(assets))
        self.reaction = torch.nn.Parameter(torch.tensor([1.0, 0.1]))

    def law(self, recent):
        """The mean, the market loading and each asset's own spread, in percent."""
        stress = (100 * recent.mean(-1)).square().mean(-1, keepdim=True).sqrt()
        return self.mean, self.beta * (self.reaction[0] + self.reaction[1] * stress), self.log_own.exp()

    def forward(self, z, x):
        mean, loading, own = self.law(x)
        return (mean + z[:, :1] * loading + z[:, 1:] * own) / 100


# %% [markdown]
# Train it however you like. Here that is maximum likelihood.

# %%
module = OneFactor(12).double()
windows, following = training.unfold(0, 6, 1).mT[:-1], 100 * training[6:]
optimiser = torch.optim.Adam(module.parameters(), lr=0.05)
for _ in range(200):
    mean, loading, own = module.law(windows)
    law = torch.distributions.LowRankMultivariateNormal(mean, loading[..., None], own.square())
    optimiser.zero_grad()
    law.log_prob(following).mean().neg().backward()
    optimiser.step()

# %% [markdown]
# ## Wrap it and solve
#
# `context` turns a history into `x`. The loss can be your own as well: a torch function of one decision and
# all the draws. Declaring it convex gets you a lower bound. Here only the means and betas are in doubt.

# %%
model = sr.GenerativeModel(
    module, latent_dim=13, outcomes=returns.columns, context=lambda history: history.tail(6), kind="returns"
)


def downside(weights, outcomes):
    earned = outcomes @ weights
    return 10 * (-earned).relu().square() - earned


problem = (
    sr.DecisionProblem(sr.Loss(downside, convex=True), sr.Simplex())
    .under(model)
    .robust_to(sr.Ambiguity(sr.L2Ball(), rho=0.3, parameters=["mean", "beta"]))
)
calm, crisis = problem.solve(returns.loc[:"2006-12"]), problem.solve(returns.loc[:"2008-10"])
print(sr.compare({"December 2006": calm, "October 2008": crisis}).round(4))

# %% [markdown]
# The worst generator is a model like any other. Inspect it, sample from it, or score other decisions on it.

# %%
print("Change in the betas:", (crisis.worst_model.module.beta - module.beta).detach().numpy().round(2))
loss = problem.evaluate(calm.decision, returns.loc[:"2008-10"], model=crisis.worst_model)
print(f"Under it, the calm portfolio loses {loss:.4f} and the crisis one {crisis.worst_case_loss:.4f}.")
crisis.plot("losses")
