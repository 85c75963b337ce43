"""`Rule`: the base of whatever a backtest walks forward."""

from typing import Any

from sroml.backtests.backtest import Backtest
from sroml.backtests.decider import Decider
from sroml.backtests.driver import walk_forward


class Rule(Decider):
    """A way to decide from the past. A subclass needs only `decide`."""

    def backtest(
        self,
        outcomes: Any,
        *,
        start: Any,
        rebalance: int | str = 1,
        refit: int | str | None = None,
        covariates: Any = None,
        known_ahead: Any = None,
        holdings: Any = None,
        costs: Any = None,
        progress: bool = True,
    ) -> Backtest:
        """Walk this rule forward from `start`. The arguments are those of `walk_forward`."""
        return walk_forward(
            self,
            outcomes,
            start=start,
            rebalance=rebalance,
            refit=refit,
            covariates=covariates,
            known_ahead=known_ahead,
            holdings=holdings,
            costs=costs,
            progress=progress,
        )
