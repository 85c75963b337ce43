"""The built-in losses."""

import math
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.errors import check_choice, check_number
from sroml.core.labels import as_matrix, as_vector, check_amounts
from sroml.decisions.losses import BaseLoss
from sroml.decisions.outcomes import Outcomes
from sroml.decisions.region import Distance

RUIN = 1e-3  # the wealth below which LogUtility continues as a straight line


class PortfolioLoss(BaseLoss):
    """A loss whose decisions are weights and whose outcomes are simple returns."""

    is_convex = True
    built_in: ClassVar[bool] = True
    portfolio: ClassVar[bool] = True
    theorem_caveat: ClassVar[str] = "is not globally Lipschitz, so its constants hold only where draws fell"


class QuadraticUtility(PortfolioLoss):
    """Minus the mean of r − (risk_aversion / 2)·r², for the portfolio's return r."""

    risk_aversion: float

    def _check(self) -> None:
        check_number(self.risk_aversion, "QuadraticUtility's risk_aversion", least=0)

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        mean, variance = outcomes.portfolio_moments(decision)
        return self.risk_aversion / 2 * (variance + mean.square()) - mean


class MeanVariance(PortfolioLoss):
    """−μᵀw + kappa·√(wᵀΩw) + (risk_aversion / 2)·wᵀΣw.

    `kappa` is distrust of the mean. `omega` is "diag" (the diagonal of Σ), "identity" or a matrix.
    """

    risk_aversion: float
    kappa: float = 0.0
    omega: Any = "diag"

    theorem_caveat: ClassVar[str] = "is neither a mean over draws nor globally Lipschitz"

    def _check(self) -> None:
        check_number(self.risk_aversion, "MeanVariance's risk_aversion", least=0)
        check_number(self.kappa, "MeanVariance's kappa", least=0)
        if isinstance(self.omega, str):
            check_choice(self.omega, "MeanVariance's omega, unless it is a matrix,", ("diag", "identity"))

    def aligned(self, labels: pd.Index) -> Self:
        if isinstance(self.omega, str):
            return self
        return self._with(omega=as_matrix(self.omega, "MeanVariance's omega", labels))

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        mean, variance = outcomes.portfolio_moments(decision)
        loss = self.risk_aversion / 2 * variance - mean
        if self.kappa == 0:
            return loss
        if isinstance(self.omega, str):
            weighted = decision * outcomes.variances if self.omega == "diag" else decision
        else:
            weighted = decision @ decision.new_tensor(self.omega)
        # The floor keeps the gradient finite where nothing is held.
        return loss + self.kappa * (weighted * decision).sum(-1).clamp_min(1e-300).sqrt()


class CVaR(PortfolioLoss):
    """The mean loss in the worst 1 − level of the draws."""

    level: float = 0.95

    theorem_caveat: ClassVar[str] = "is not a mean over draws, and not Lipschitz in the decision"

    def lipschitz(self, radius: float) -> dict[str, float]:
        return {"outcome": radius / (1 - self.level)}

    def _check(self) -> None:
        check_number(self.level, "CVaR's level (a fraction, such as 0.95)", least=0, most=1, strict=True)

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        losses = -outcomes.portfolio(decision)
        if outcomes.weights is not None:
            worst, order = losses.sort(descending=True)
            chances = outcomes.weights.expand_as(losses).gather(-1, order) / (1 - self.level)
            return (worst * (1 - chances.cumsum(-1) + chances).relu().minimum(chances)).sum(-1)
        tail = (1 - self.level) * losses.shape[-1]
        worst = losses.topk(math.ceil(tail)).values
        return (worst.sum(-1) - (math.ceil(tail) - tail) * worst[..., -1]) / tail  # the last counts in part


class LogUtility(PortfolioLoss):
    """Minus the mean of log(1 + r): the Kelly criterion.

    Below a thousandth of the starting wealth the logarithm continues along its tangent, so that ruin
    costs a great deal and is still a number.
    """

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        returns = outcomes.portfolio(decision)
        survived = returns.clamp_min(RUIN - 1)
        return outcomes.expectation((survived - returns) / RUIN - survived.log1p())


class ExponentialUtility(PortfolioLoss):
    """The mean of (exp(−risk_aversion·r) − 1) / risk_aversion, which is −r for small returns."""

    risk_aversion: float

    def _check(self) -> None:
        check_number(self.risk_aversion, "ExponentialUtility's risk_aversion", least=0, strict=True)

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        losses = torch.expm1(-self.risk_aversion * outcomes.portfolio(decision))
        return outcomes.expectation(losses) / self.risk_aversion


class TransactionCost(PortfolioLoss):
    """rate·Σ|Δw|, from the current holdings. The rate is one fraction, or one for each asset."""

    rate: Any
    holdings: Any = field(default=0.0, init=False, repr=False)

    needs_holdings: ClassVar[bool] = True
    theorem_caveat: ClassVar[str] = ""

    def lipschitz(self, radius: float) -> dict[str, float]:
        return {"decision": float(np.linalg.norm(self.rate)), "outcome": 0.0}

    def _check(self) -> None:
        check_amounts(self.rate, "TransactionCost's rate")

    def aligned(self, labels: pd.Index) -> Self:
        return self._with(rate=self.paid_rates(labels), holdings=np.zeros(len(labels)))

    def holding(self, holdings: np.ndarray) -> Self:
        return self._with(holdings=holdings)

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        return (decision - decision.new_tensor(self.holdings)).abs() @ decision.new_tensor(self.rate)

    def as_distance(self) -> Distance:
        return Distance(self.rate, self.holdings)

    def paid_rates(self, labels: pd.Index) -> np.ndarray:
        return as_vector(self.rate, "TransactionCost's rate", labels)


class Newsvendor(BaseLoss):
    """The mean cost of orders against demand: `underage` a unit short, `overage` a unit left over.

    Each is one number, or one for each product.
    """

    underage: Any
    overage: Any

    is_convex = True
    built_in: ClassVar[bool] = True
    theorem_caveat: ClassVar[str] = ""

    def lipschitz(self, radius: float) -> dict[str, float]:
        steepest = float(np.linalg.norm(np.maximum(self.underage, self.overage)))
        return {"decision": steepest, "outcome": steepest}

    def _check(self) -> None:
        check_amounts(self.underage, "Newsvendor's underage")
        check_amounts(self.overage, "Newsvendor's overage")

    def aligned(self, labels: pd.Index) -> Self:
        costs = self.__getstate__().items()
        return self._with(**{name: as_vector(cost, f"Newsvendor's {name}", labels) for name, cost in costs})

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        short = outcomes.column_means((outcomes.values - decision.unsqueeze(-2)).relu())
        left_over = short + decision - outcomes.mean
        return short @ decision.new_tensor(self.underage) + left_over @ decision.new_tensor(self.overage)


def risk_aversion(loss: BaseLoss) -> float:
    """The weighted mean over the terms that have one, or 1 if none has."""
    known = [(weight, term.risk_aversion) for weight, term in loss.terms if hasattr(term, "risk_aversion")]
    total = sum(weight for weight, _ in known)
    return max(sum(weight * aversion for weight, aversion in known) / total, 0.0) if total else 1.0
