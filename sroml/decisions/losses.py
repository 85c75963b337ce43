"""What every loss is, how losses add and scale, and the wrapper for users' own."""

import numbers
import warnings
from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sroml.core.declaration import Declaration, brief
from sroml.core.errors import InputError, check_number
from sroml.core.labels import as_table, as_vector, keep_labels
from sroml.decisions.outcomes import Outcomes
from sroml.decisions.region import Distance


class BaseLoss(Declaration):
    """A loss maps a decision and all the draws of the outcomes to one number.

    A new loss subclasses this and writes `value`.
    """

    portfolio: ClassVar[bool] = False  # decisions are weights and outcomes are returns
    paired: ClassVar[bool] = True  # there is one decision for each outcome
    needs_holdings: ClassVar[bool] = False
    built_in: ClassVar[bool] = False  # its gradients and convexity need no checking
    theorem_caveat: ClassVar[str] = "is not known to be a mean over draws of a Lipschitz function"

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        """The loss of decisions (..., d). Batch axes broadcast."""
        raise NotImplementedError

    @property
    def is_convex(self) -> bool:
        """Whether the loss is known to be convex in the decision, which makes a lower bound possible."""
        return False

    @property
    def terms(self) -> tuple[tuple[float, BaseLoss], ...]:
        """The (weight, loss) pairs that add up to this loss."""
        return ((1.0, self),)

    def aligned(self, labels: pd.Index) -> Self:
        """This loss with its labelled settings as arrays in the order of `labels`."""
        return self

    def among(self, labels: pd.Index, everyone: pd.Index) -> Self:
        """This loss, declared for `everyone`, without the settings of assets that are not in `labels`."""
        return self._with(
            **{name: keep_labels(x, labels, everyone) for name, x in self.__getstate__().items()}
        )

    def holding(self, holdings: np.ndarray) -> Self:
        """This aligned loss, for someone who holds these weights (..., d) before deciding."""
        return self

    def as_distance(self) -> Distance | None:
        """The aligned loss in the form Σ weights·|w − centre|, if it has one. Solvers take that exactly."""
        return None

    def paid_rates(self, labels: pd.Index) -> np.ndarray:
        """What each unit traded really costs. A weight on `TransactionCost` does not change this."""
        return np.zeros(len(labels))

    def lipschitz(self, radius: float) -> dict[str, float]:
        """Known Lipschitz constants in the "decision" and the "outcome", for decisions up to this norm."""
        return {}

    def realised(
        self, decisions: pd.DataFrame, outcomes: pd.DataFrame, holdings: pd.DataFrame, draws: int
    ) -> np.ndarray:
        """The loss in each row of a backtest, which starts from that row's holdings."""
        tables = (table.to_numpy() for table in (decisions, outcomes, holdings))
        return self.aligned(decisions.columns).in_each_row(*tables, draws=draws)

    def in_each_row(
        self, decisions: np.ndarray, outcomes: np.ndarray, holdings: np.ndarray, *, draws: int
    ) -> np.ndarray:
        """The loss if each row of outcomes were certain. A user's loss sees it as `draws` equal draws."""
        copies = 1 if all(term.paired for _, term in self.terms) else draws
        rows = torch.tensor(outcomes)[:, None].expand(-1, copies, -1)
        decided = torch.tensor(decisions).expand(len(rows), -1)
        held, size = np.broadcast_to(holdings, decided.shape), max(10_000_000 // rows[0].numel(), 1)
        parts = [slice(first, first + size) for first in range(0, len(rows), size)]
        with torch.no_grad():
            values = [self.holding(held[part]).value(decided[part], Outcomes(rows[part])) for part in parts]
        return torch.cat(values).numpy()

    def __call__(self, decision: Any, outcomes: Any, holdings: Any = 0.0) -> Tensor:
        """The loss of a decision (d,) on draws (draws, n)."""
        labels = outcomes.columns if isinstance(outcomes, pd.DataFrame) else None
        if not isinstance(outcomes, Tensor):
            outcomes = torch.tensor(as_table(outcomes, "outcomes").to_numpy())
        if labels is None or (
            len(decision) != len(labels) and not any(term.paired for _, term in self.terms)
        ):
            labels = decision.index if isinstance(decision, pd.Series) else pd.RangeIndex(len(decision))
        if not isinstance(decision, Tensor):
            decision = outcomes.new_tensor(as_vector(decision, "decision", labels))
        held = as_vector(holdings, "holdings", labels, missing=0)
        return self.aligned(labels).holding(held).value(decision, Outcomes(outcomes))

    def __add__(self, other: Any) -> BaseLoss:
        if isinstance(other, numbers.Real) and other == 0:  # lets `sum` work
            return self
        return LossSum(self.terms + as_loss(other).terms)

    __radd__ = __add__

    def __mul__(self, factor: float) -> BaseLoss:
        factor = check_number(factor, f"The factor that scales {self!r}")
        return LossSum(tuple((factor * weight, term) for weight, term in self.terms))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> BaseLoss:
        return self * (1 / divisor)

    def __neg__(self) -> BaseLoss:
        return self * -1

    def __sub__(self, other: Any) -> BaseLoss:
        return self + -as_loss(other)


class LossSum(BaseLoss):
    """A weighted sum of losses, as made by `a + b` and `2 * a`."""

    parts: tuple[tuple[float, BaseLoss], ...]

    @property
    def terms(self) -> tuple[tuple[float, BaseLoss], ...]:
        return self.parts

    @property
    def is_convex(self) -> bool:
        return all(weight == 0 or (weight > 0 and term.is_convex) for weight, term in self.parts)

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        values = [weight * term.value(decision, outcomes) for weight, term in self.parts]
        return sum(values[1:], values[0]) if values else decision.new_zeros(decision.shape[:-1])

    def aligned(self, labels: pd.Index) -> Self:
        return self._with(parts=tuple((weight, term.aligned(labels)) for weight, term in self.parts))

    def among(self, labels: pd.Index, everyone: pd.Index) -> Self:
        return self._with(parts=tuple((weight, term.among(labels, everyone)) for weight, term in self.parts))

    def holding(self, holdings: np.ndarray) -> Self:
        return self._with(parts=tuple((weight, term.holding(holdings)) for weight, term in self.parts))

    def paid_rates(self, labels: pd.Index) -> np.ndarray:
        return np.sum([term.paid_rates(labels) for _, term in self.parts], axis=0)

    def __repr__(self) -> str:
        return " + ".join(
            repr(term) if weight == 1 else f"{weight:g} * {term!r}" for weight, term in self.parts
        )


class Loss(BaseLoss):
    """Any torch function `f(decision, outcomes)` as a loss.

    It gets one decision (d,) and all the draws (draws, n) as float64 tensors. It returns one number, or
    one number a draw, which is averaged. Set `convex=True` if it is convex in the decision; only then
    does a solution have a `lower_bound`.
    """

    f: Callable[[Tensor, Tensor], Tensor]
    convex: bool = False
    present: np.ndarray | None = field(default=None, init=False, repr=False)  # among the declared assets

    paired: ClassVar[bool] = False

    def _check(self) -> None:
        if not callable(self.f) or isinstance(self.f, type):
            raise InputError(
                "A loss must be like sr.CVaR(0.95), or a torch function f(decision, outcomes), "
                f"not {self.f!r}."
            )

    @property
    def is_convex(self) -> bool:
        return self.convex

    def among(self, labels: pd.Index, everyone: pd.Index) -> Self:
        return self if labels.equals(everyone) else self._with(present=everyone.isin(labels))

    def value(self, decision: Tensor, outcomes: Outcomes) -> Tensor:
        draws = outcomes.values
        if self.present is not None:  # f goes by position, so absent assets keep their places, as zeros
            places = decision.new_tensor(np.eye(len(self.present))[self.present])
            decision, draws = decision @ places, draws @ places
        batch = torch.broadcast_shapes(decision.shape[:-1], draws.shape[:-2])
        decisions = decision.expand(*batch, -1).reshape(-1, decision.shape[-1])
        draws = draws.expand(*batch, -1, -1).reshape(-1, *draws.shape[-2:])
        values = self._of_each(decisions, draws).reshape(*batch, -1)
        if values.shape[-1] > 1:
            return outcomes.expectation(values)
        if outcomes.weights is not None:
            raise InputError(
                f"The loss {brief(self.f)} gives one number for all draws, but these draws have unequal "
                "weights. Return one number for each draw."
            )
        return values[..., 0]

    def _of_each(self, decisions: Tensor, draws: Tensor) -> Tensor:
        if len(decisions) > 1:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "There is a performance drop")
                    return torch.vmap(self._of_one)(decisions, draws)
            except RuntimeError, InputError:
                pass  # it branches on values; a real fault shows again below
        return torch.stack([self._of_one(*pair) for pair in zip(decisions, draws, strict=True)])

    def _of_one(self, decision: Tensor, draws: Tensor) -> Tensor:
        try:
            loss = self.f(decision, draws)
        except (RuntimeError, TypeError, IndexError) as error:
            raise InputError(
                f"The loss {brief(self.f)} failed on float64 tensors, a decision {tuple(decision.shape)} and "
                f"outcomes {tuple(draws.shape)}: {error}. Write it in torch, with float64 constants."
            ) from error
        if not isinstance(loss, Tensor):
            raise InputError(
                f"The loss {brief(self.f)} returned a {type(loss).__name__}; "
                "write it in torch and return a tensor."
            )
        if loss.numel() != 1 and loss.shape not in ((len(draws),), (len(draws), 1)):
            raise InputError(
                f"The loss {brief(self.f)} returned shape {tuple(loss.shape)} for {len(draws)} draws; "
                "return one number, or one for each draw."
            )
        return loss.to(decision.dtype).flatten()


def as_loss(loss: Any) -> BaseLoss:
    return loss if isinstance(loss, BaseLoss) else Loss(loss)


def split_distances(loss: BaseLoss) -> tuple[BaseLoss, tuple[Distance, ...]]:
    """An aligned loss as the sum of its convex terms that are distances, and the rest."""
    rest, distances = [], []
    for weight, term in loss.terms:
        if weight < 0 or (distance := term.as_distance()) is None:
            rest.append((weight, term))
        elif weight and distance.weights.any():
            distances.append(distance._replace(weights=weight * distance.weights))
    return loss if len(rest) == len(loss.terms) else LossSum(tuple(rest)), tuple(distances)
