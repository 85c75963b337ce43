"""Independent references: the paper's two algorithms as printed, and a long search for the worst case."""

import torch
from torch import nn

from sroml.decisions.outcomes import Latent


def onto_simplex(point):
    ordered = point.sort(descending=True).values
    shifts = (ordered.cumsum(0) - 1) / torch.arange(1, len(point) + 1)
    return (point - shifts[ordered > shifts][-1]).clamp_min(0)


def quadratic_utility(weights, outcomes, risk_aversion=10):
    returns = outcomes @ weights
    return -(returns - risk_aversion / 2 * returns**2).mean()


def algorithm_1(module, z, x, loss, rho, p, steps, decision_step):
    parameters = list(module.parameters())
    fitted, q = nn.utils.parameters_to_vector(parameters).detach(), p / (p - 1)
    weights = torch.full_like(module(z, x)[0].detach(), 1 / module(z, x).shape[1])
    for _ in range(steps):
        nn.utils.vector_to_parameters(fitted.clone(), parameters)
        g = nn.utils.parameters_to_vector(torch.autograd.grad(loss(weights, module(z, x)), parameters))
        nn.utils.vector_to_parameters(
            fitted + rho * g.sign() * g.abs() ** (q - 1) / g.norm(q) ** (q - 1), parameters
        )
        weights = _descend(module, z, x, loss, weights, decision_step)
    nn.utils.vector_to_parameters(fitted, parameters)
    return weights


def algorithm_2(module, z, x, loss, rho, steps, decision_step, adversary_step):
    parameters = list(module.parameters())
    theta = fitted = nn.utils.parameters_to_vector(parameters).detach()
    weights = torch.full_like(module(z, x)[0].detach(), 1 / module(z, x).shape[1])
    for _ in range(steps):
        g = nn.utils.parameters_to_vector(torch.autograd.grad(loss(weights, module(z, x)), parameters))
        move = theta + adversary_step * g - fitted
        theta = fitted + move * (rho / move.norm()).clamp_max(1)
        nn.utils.vector_to_parameters(theta, parameters)
        weights = _descend(module, z, x, loss, weights, decision_step)
    nn.utils.vector_to_parameters(fitted, parameters)
    return weights


def _descend(module, z, x, loss, weights, size):
    with torch.no_grad():
        outcomes = module(z, x)
    weights = weights.clone().requires_grad_()
    return onto_simplex((weights - size * torch.autograd.grad(loss(weights, outcomes), weights)[0]).detach())


class PaperLSTM(nn.Module):
    """The paper's generator with a linear head, as a user would write it."""

    def __init__(self, assets=10, hidden=8, noise=8, mean=0.0, spread=0.02):
        super().__init__()
        self.lstm, self.head = nn.LSTM(assets, hidden), nn.Linear(hidden + noise, assets)
        self.register_buffer("mean", torch.as_tensor(mean))
        self.register_buffer("spread", torch.as_tensor(spread))

    def forward(self, z, x):
        state = self.lstm((x - self.mean) / self.spread)[0][-1]
        return self.head(torch.cat([state.expand(len(z), -1), z], 1)) * self.spread + self.mean


def long_ascent(model, x, z, loss, decision, rho, starts=32, steps=300, seed=1):
    """The worst loss that plain projected ascent finds on an L2 ball, from random starts."""
    theta, latent = model.theta, Latent(z)
    x = None if x is None else x.expand(starts, *x.shape)
    weights = torch.tensor(decision.to_numpy()).expand(starts, -1)

    def evaluate(moves):
        moves = moves.clone().requires_grad_()
        values = loss.value(weights, model.generate(theta + moves, latent, x))
        return values.detach(), torch.autograd.grad(values.sum(), moves)[0]

    moves = torch.randn(
        starts, len(theta), generator=torch.Generator().manual_seed(seed), dtype=torch.float64
    )
    moves *= rho / moves.norm(dim=1, keepdim=True)
    (values, gradients), lengths = evaluate(moves), rho * torch.logspace(-1.5, 0.5, starts).double()[:, None]
    # Half the starts first walk downhill, which carries them to the far side of the ball.
    for _ in range(3):
        moves[::2] = (moves - rho * gradients / gradients.norm(dim=1, keepdim=True))[::2]
        moves *= rho / moves.norm(dim=1, keepdim=True)
        values, gradients = evaluate(moves)
    for _ in range(steps):
        trial = moves + lengths * gradients / gradients.norm(dim=1, keepdim=True).clamp_min(1e-300)
        trial *= (rho / trial.norm(dim=1, keepdim=True)).clamp_max(1)
        trial_values, trial_gradients = evaluate(trial)
        better = trial_values > values
        moves[better], values[better], gradients[better] = (
            trial[better],
            trial_values[better],
            trial_gradients[better],
        )
        lengths = (lengths * torch.where(better, 1.3, 0.5)[:, None]).clamp(1e-9 * rho, 10 * rho)
    return values.max().item()
