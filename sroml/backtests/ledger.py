"""The books of a backtest: what was held in each row, and what it earned."""

import numpy as np


class Ledger:
    """Books for decisions that stay as they are until the next one, such as orders."""

    def __init__(self, outcomes: np.ndarray, holdings: np.ndarray) -> None:
        self.outcomes, self.current = outcomes, holdings
        self.before = np.zeros((len(outcomes), len(holdings)))
        self.held = np.zeros_like(self.before)
        self.rows = 0
        self.ruined = False

    def hold(self, decision: np.ndarray, until: int) -> None:
        """Move to `decision`, and keep it for the rows before `until`."""
        while self.rows < until and not self.ruined:
            self.before[self.rows], self.held[self.rows] = self.current, decision
            self.current = decision = self._settle(self.rows)
            self.rows += 1

    def _settle(self, row: int) -> np.ndarray:
        """Book a row, and give what is held after it."""
        return self.held[row]


class PortfolioLedger(Ledger):
    """Books for weights, which drift with returns. What is not invested is cash, and earns nothing.

    Costs are paid at the end of the row, out of all positions in proportion, so they leave weights alone.
    """

    def __init__(self, outcomes: np.ndarray, holdings: np.ndarray, rates: np.ndarray) -> None:
        super().__init__(outcomes, holdings)
        self.rates = rates
        self.returns, self.costs, self.turnover = np.zeros((3, len(outcomes)))

    def _settle(self, row: int) -> np.ndarray:
        weights, returns = self.held[row], self.outcomes[row]
        traded = np.abs(weights - self.before[row])
        gross = weights @ np.nan_to_num(returns)
        self.turnover[row], self.costs[row] = traded.sum(), traded @ self.rates
        self.returns[row] = gross - self.costs[row]
        self.ruined = bool(self.returns[row] <= -1)
        if self.ruined:
            return np.zeros_like(weights)
        # An asset with no return has left: it is turned into cash at its last price.
        return np.nan_to_num(weights * (1 + returns)) / (1 + gross)
