"""What every feasible set is, how sets intersect, and which limits conflict."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sroml.core.declaration import Declaration
from sroml.core.errors import InputError, check_kind
from sroml.core.labels import as_vector, keep_labels
from sroml.decisions.region import Region
from sroml.decisions.support import has_point


class FeasibleSet(Declaration):
    """The decisions allowed. `a & b` intersects. A new set subclasses this and writes `narrow`."""

    needs_holdings: ClassVar[bool] = False

    def narrow(self, region: Region, holdings: np.ndarray) -> Region:
        """`region` with this set's limits added."""
        raise NotImplementedError

    @property
    def members(self) -> tuple[FeasibleSet, ...]:
        """The sets whose intersection this is."""
        return (self,)

    def for_new_portfolio(self) -> FeasibleSet:
        """This set without its limits on the change from current holdings."""
        return Intersection(tuple(member for member in self.members if not member.needs_holdings))

    def own_labels(self, outcomes: pd.Index) -> pd.Index | None:
        """The decision's labels, if this set's bounds show that they are not those of the outcomes."""
        return None

    def among(self, labels: pd.Index, everyone: pd.Index) -> Self:
        """This set, declared for `everyone`, without the limits of assets that are not in `labels`."""
        return self._with(
            **{name: keep_labels(x, labels, everyone) for name, x in self.__getstate__().items()}
        )

    def region(self, labels: pd.Index, holdings: Any = None) -> Region:
        """The set as numbers. If it is empty, the error names the limits that conflict."""
        for member in self.members:
            if member.needs_holdings and holdings is None:
                raise InputError(f"{member!r} limits the change from today's weights; pass holdings=.")
        held = as_vector(0.0 if holdings is None else holdings, "holdings", labels, missing=0)
        region = _intersect(self.members, labels, held)
        if has_point(region):
            return region
        conflict = list(self.members)
        for member in self.members:
            others = [other for other in conflict if other is not member]
            if not has_point(_intersect(others, labels, held)):
                conflict = others
        names = " and ".join(map(repr, conflict))
        start = " from these holdings" if any(member.needs_holdings for member in conflict) else ""
        raise InputError(
            f"The feasible set is empty: no decision on {len(labels)} labels meets {names}{start}. "
            "Loosen a limit."
        )

    def __and__(self, other: FeasibleSet) -> FeasibleSet:
        check_kind(other, f"What is joined to {self!r} by &", FeasibleSet, "sr.Leverage(1.5)")
        return Intersection(self.members + other.members)

    def __bool__(self) -> bool:
        raise InputError(f"{self!r} has no truth value; join feasible sets with &, not with `and`.")


class Intersection(FeasibleSet):
    """Several sets at once, as made by `a & b`."""

    parts: tuple[FeasibleSet, ...]

    @property
    def members(self) -> tuple[FeasibleSet, ...]:
        return self.parts

    def among(self, labels: pd.Index, everyone: pd.Index) -> Self:
        return self._with(parts=tuple(part.among(labels, everyone) for part in self.parts))

    def __repr__(self) -> str:
        return " & ".join(map(repr, self.parts))


def _intersect(members: Any, labels: pd.Index, holdings: np.ndarray) -> Region:
    region = Region.everything(labels)
    for member in members:
        region = member.narrow(region, holdings)
    return region
