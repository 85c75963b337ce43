"""The audit's own search for a worse generator, in plain torch."""

import math
from typing import NamedTuple

import torch

STARTS, STEPS = 12, 250
FRESH_STARTS, FRESH_STEPS, FRESH_DRAWS = 4, 700, 2000
POPULATION, GENERATIONS = 64, 60


class Norm(NamedTuple):
    """The ball of moves `scaling @ u` with ‖u‖ₚ ≤ rho."""

    p: float
    scaling: torch.Tensor | None = None

    def moves(self, points):
        return points if self.scaling is None else points @ self.scaling.T

    def project(self, points, rho):
        if self.p == math.inf:
            return points.clamp(-rho, rho)
        if self.p == 2:
            return points * (rho / points.norm(dim=1, keepdim=True)).clamp_max(1)
        sums = points.abs().sort(descending=True).values.cumsum(1)
        shift = ((sums - rho) / torch.arange(1, points.shape[1] + 1)).amax(1, keepdim=True).relu()
        return points.sign() * (points.abs() - shift).relu()


class Attack:
    """Moves a module's parameters to raise `loss` on the draws `z`. A norm of None is OutcomeBall."""

    def __init__(self, module, loss, z):
        self.module, self.loss, self.z = module, loss, z
        self.parameters = {name: values.detach() for name, values in module.named_parameters()}
        self.count = sum(values.numel() for values in self.parameters.values())
        self.many = self.noise(200_000)
        self.spread = self.outcomes(torch.zeros(1, self.count), self.many)[0].std(0)

    def noise(self, count):
        return torch.randn(count, self.z.shape[1], dtype=torch.float64)

    def outcomes(self, moves, z):
        parts = moves.split([values.numel() for values in self.parameters.values()], 1)
        pairs = zip(self.parameters.items(), parts, strict=True)
        moved = {name: values + part.view(-1, *values.shape) for (name, values), part in pairs}
        return torch.vmap(lambda each: torch.func.functional_call(self.module, each, (z, None)))(moved)

    def distance(self, outcomes, z):
        change = (outcomes - self.outcomes(torch.zeros(1, self.count), z)) / self.spread
        return (change.square().mean((1, 2)) + 1e-30).sqrt()

    def size(self, norm, moves):
        if norm is None:
            return torch.cat(
                [self.distance(self.outcomes(move[None], self.many), self.many) for move in moves]
            )
        points = moves if norm.scaling is None else torch.linalg.solve(norm.scaling, moves.T).T
        return points.norm(norm.p, dim=1)

    def values(self, moves):
        return torch.cat([self.loss(self.outcomes(part, self.z)) for part in moves.split(64)])

    def worst(self, norm, rho, gradients):
        if norm is None:
            moves = self.inside(self.adam_with_multiplier(rho) if gradients else self.evolve(None, rho), rho)
        else:
            points = self.projected_adam(norm, rho) if gradients else self.evolve(norm, rho)
            vertices = rho * torch.eye(self.count, dtype=torch.float64)
            moves = norm.moves(torch.cat([points, vertices, -vertices]))
        return self.values(moves).max().item()

    def inside(self, moves, rho):
        """Each move scaled to the surface of OutcomeBall, as 200,000 fresh draws measure it."""
        for _ in range(3):
            moves = moves * (rho / self.size(None, moves))[:, None] ** 0.7
        while (outside := self.size(None, moves) > rho).any():
            moves = moves * (1 - 0.003 * outside[:, None])
        return moves

    def projected_adam(self, norm, rho):
        """Adam on the solve's own draws, with one step size for all coordinates."""
        points = norm.project(rho * torch.randn(STARTS, self.count, dtype=torch.float64), rho)
        rates = (
            rho * torch.logspace(-1, 0.5, STARTS)[:, None] * (self.count**0.5 if norm.p == math.inf else 1)
        )
        momentum = squares = 0
        for step in range(STEPS):
            (gradients,) = torch.autograd.grad(self.values(norm.moves(points.requires_grad_())).sum(), points)
            momentum = 0.5 * momentum + 0.5 * gradients
            squares = 0.9 * squares + 0.1 * gradients.square().sum(1, keepdim=True)
            points = norm.project(
                points.detach() + rates * (1 - step / STEPS) * momentum / (squares + 1e-300).sqrt(), rho
            )
        return points

    def adam_with_multiplier(self, rho):
        """Both the loss and the distance are estimated on fresh draws at every step."""
        moves = (0.02 * torch.randn(FRESH_STARTS, self.count, dtype=torch.float64)).requires_grad_()
        optimiser = torch.optim.Adam([moves], 0.015)
        decay = torch.optim.lr_scheduler.MultiStepLR(optimiser, [550, 650], 0.2)
        scale = self.spread.mean().item()  # about what the loss gains for each unit of distance
        multipliers = torch.full((FRESH_STARTS,), scale)
        for _ in range(FRESH_STEPS):
            outcomes = self.outcomes(moves, z := self.noise(FRESH_DRAWS))
            excess = self.distance(outcomes, z) - rho
            optimiser.zero_grad()
            (multipliers * excess + 5 * scale / rho * excess.square() - self.loss(outcomes)).sum().backward()
            optimiser.step()
            decay.step()
            multipliers = (multipliers + 0.1 * scale / rho * excess.detach()).relu()
        return moves.detach()

    def evolve(self, norm, rho):
        """The cross-entropy method, for generators whose gradients say nothing."""
        centre, spread = torch.zeros(self.count, dtype=torch.float64), rho
        z = self.noise(4000)
        for _ in range(GENERATIONS):
            points = centre + spread * torch.randn(POPULATION, self.count, dtype=torch.float64)
            for _ in range(2 if norm is None else 0):
                points = points * (rho / self.distance(self.outcomes(points, z), z)).clamp(0.2, 5)[:, None]
            points = points if norm is None else norm.project(points, rho)
            elite = points[
                self.values(points if norm is None else norm.moves(points)).topk(POPULATION // 8).indices
            ]
            centre, spread = elite.mean(0), 0.7 * spread + 0.3 * (elite - centre).square().mean(0).sqrt()
        return elite[:4]
