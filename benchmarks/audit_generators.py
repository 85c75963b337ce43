"""Small generators of four returns, of the kinds that users bring. Those that learn are trained briefly."""

from itertools import pairwise

import torch
from torch import nn

OUTCOMES, SPREAD = 4, 0.03


def market(count):
    """Standardised returns with a common factor and occasional crashes."""
    crashes = (torch.rand(count, 1) < 0.1) * torch.randn(count, 1).abs()
    return 0.5 * torch.randn(count, 1) + 0.6 * torch.randn(count, OUTCOMES) - 1.5 * crashes + 0.15


def network(*sizes, activation=nn.Tanh):
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def trained(module, loss, others=()):
    optimiser = torch.optim.Adam([*module.parameters(), *others], 0.02)
    for _ in range(300):
        optimiser.zero_grad()
        loss(market(256)).mean().backward()
        optimiser.step()
    return module


class ReLUNetwork(nn.Module):
    latent_dim = 3

    def __init__(self, hidden=(8,)):
        super().__init__()
        self.layers = network(3, *hidden, OUTCOMES, activation=nn.ReLU)

    def forward(self, z, x):
        return 2 * SPREAD * self.layers(z)


class Decoder(nn.Module):
    latent_dim = 2 + OUTCOMES

    def __init__(self):
        super().__init__()
        self.mean, self.log_noise = network(2, 8, OUTCOMES), nn.Parameter(torch.zeros(OUTCOMES))

    def forward(self, z, x):
        return SPREAD * (self.mean(z[:, :2]) + self.log_noise.exp() * z[:, 2:])


def vae():
    decoder, encoder = Decoder(), network(OUTCOMES, 8, 4)

    def negative_elbo(y):
        centre, log_spread = encoder(y).chunk(2, 1)
        errors = y - decoder.mean(centre + log_spread.exp() * torch.randn_like(centre))
        fit = (errors / decoder.log_noise.exp()).square() / 2 + decoder.log_noise
        return fit.sum(1) + ((centre.square() + (2 * log_spread).exp()) / 2 - log_spread).sum(1)

    return trained(decoder, negative_elbo, encoder.parameters())


class CouplingFlow(nn.Module):
    latent_dim = OUTCOMES

    def __init__(self):
        super().__init__()
        self.couplings = nn.ModuleList(network(2, 6, 4) for _ in range(2))

    def forward(self, z, x):
        kept, moved = z.chunk(2, 1)
        for coupling in self.couplings:
            shift, log_scale = coupling(kept).chunk(2, 1)
            kept, moved = moved * log_scale.exp() + shift, kept
        return SPREAD * torch.cat([kept, moved], 1)

    def negative_likelihood(self, y):
        (kept, moved), total = y.chunk(2, 1), 0
        for coupling in reversed(self.couplings):
            shift, log_scale = coupling(moved).chunk(2, 1)
            kept, moved, total = moved, (kept - shift) / log_scale.exp(), total + log_scale.sum(1)
        return total + (kept.square() + moved.square()).sum(1) / 2


def flow():
    module = CouplingFlow()
    return trained(module, module.negative_likelihood)


class FlowMatching(nn.Module):
    latent_dim, steps = OUTCOMES, 4

    def __init__(self):
        super().__init__()
        self.velocity = network(OUTCOMES + 1, 8, OUTCOMES, activation=nn.SiLU)

    def forward(self, z, x):
        for step in range(self.steps):
            z = z + self.velocity(nn.functional.pad(z, (0, 1), value=step / self.steps)) / self.steps
        return SPREAD * z

    def error(self, y):
        noise, time = torch.randn_like(y), torch.rand(len(y), 1)
        return (self.velocity(torch.cat([noise.lerp(y, time), time], 1)) - (y - noise)).square().sum(1)


def flow_matching():
    module = FlowMatching()
    return trained(module, module.error)


class Ticks(nn.Module):
    """Returns in whole percent."""

    latent_dim = OUTCOMES

    def __init__(self):
        super().__init__()
        self.mean, self.spread = (
            nn.Parameter(torch.rand(OUTCOMES)),
            nn.Parameter(2 + 2 * torch.rand(OUTCOMES)),
        )

    def forward(self, z, x):
        return (self.mean + self.spread * z).round() / 100


class Regimes(nn.Module):
    """A crash whenever one coordinate of the noise passes a threshold."""

    latent_dim = 1 + OUTCOMES

    def __init__(self):
        super().__init__()
        self.threshold, self.crash = nn.Parameter(1 + torch.rand(1)), nn.Parameter(1 + torch.rand(OUTCOMES))

    def forward(self, z, x):
        return SPREAD * (0.2 + z[:, 1:] - (z[:, :1] > self.threshold) * self.crash)


GENERATORS = {
    "relu": ReLUNetwork,
    "vae": vae,
    "flow": flow,
    "flow_matching": flow_matching,
    "ticks": Ticks,
    "regimes": Regimes,
}
WITH_STEPS = {"ticks", "regimes"}
