"""From weights to orders."""

from typing import Any

import numpy as np
import pandas as pd

from sroml.core.errors import InputError, check_number, listing
from sroml.core.labels import as_history, as_vector, keep_labels

_DUST = 1e-7  # a weight this small is the solver's rounding, and must not be rounded to a share


def orders(
    target: pd.Series, held: np.ndarray, rates: np.ndarray, value: float, prices: Any, fractional: bool
) -> pd.DataFrame:
    """A row for each asset. `shares` and `amount` are positive to buy, and `cost` is paid on top."""
    check_number(value, "The portfolio's value", least=0, strict=True)
    if isinstance(prices, pd.DataFrame):
        prices = as_history(prices, "prices", gaps=True).iloc[-1]
    if isinstance(prices, pd.Series):
        prices = prices.dropna()
    labels, wanted = target.index, target.to_numpy()
    price = as_vector(keep_labels(prices, labels), "prices", labels, missing=0)
    wanted = np.select([np.abs(wanted) < _DUST, np.abs(wanted - held) < _DUST], [0, held], wanted)
    traded = wanted != held
    if (unusable := traded & ~((price > 0) & np.isfinite(price))).any():
        raise InputError(
            f"prices has no positive price for {listing(labels[unusable])}, which must be traded."
        )
    per_weight = value / np.where(traded, price, 1)
    shares = (wanted - held) * per_weight
    if not fractional:
        whole = np.floor(shares + 1e-6)
        whole = np.where((held > 0) & (wanted >= 0), np.maximum(whole, -held * per_weight), whole)
        shares = np.where(wanted == 0, shares.round(6), whole)  # a position that is closed goes in full
    amount = shares * np.where(traded, price, 0) + 0.0
    columns = {
        "held": held,
        "target": wanted,
        "price": np.where(price > 0, price, np.nan),
        "shares": shares + 0.0,
        "amount": amount,
    }
    return pd.DataFrame(columns | {"cost": rates * np.abs(amount)}, labels)
