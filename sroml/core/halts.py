"""Halted assets. Their prices stand still, which says nothing about their risk."""

import numpy as np

_SHORTEST_HALT = 5  # rows; a holiday weekend is shorter
_LEAST_MOVES = 20  # that show how risky an asset is
_LEAST_LOSING = 0.05  # the share of its moves that a risky asset loses on, and a bill does not


def halted(returns: np.ndarray, earlier: np.ndarray | None = None) -> np.ndarray:
    """Which cells of (rows, n) are in a run of equal returns, for assets that otherwise rise and fall.

    `earlier` rows help to show how the assets otherwise move. NaN is passed over.
    """
    still = _runs(returns)
    if not still.any():
        return still
    moves = _moves(returns, earlier)
    return still & ((moves < 0).sum(0) > _LEAST_LOSING * (np.abs(moves) > 0).sum(0))


def without_halts(
    returns: np.ndarray, earlier: np.ndarray | None = None, among: np.ndarray | bool = True
) -> np.ndarray:
    """The returns, with each halt filled by what the asset might have done.

    That is its usual response to the assets that did trade, plus its own surprises from when it traded.
    """
    halts = halted(returns, earlier) & among
    if not halts.any():
        return returns
    moves, filled = np.where(among, _moves(returns, earlier), np.nan), returns.copy()
    known = ~np.isnan(moves)
    counts = known.sum(0).clip(1)
    means = np.nansum(moves, 0) / counts
    deviations = np.sqrt(np.square(np.nan_to_num(moves - means)).sum(0) / counts)
    scores = np.nan_to_num(moves - means) / deviations.clip(1e-300)
    seasoned = counts >= _LEAST_MOVES
    for asset in np.flatnonzero(halts.any(0)):
        # One that has hardly traded is taken to be like the riskiest of the others.
        model = asset if seasoned[asset] or not seasoned.any() else (deviations * seasoned).argmax()
        traded, rows = known[:, model], np.flatnonzero(halts[:, asset])
        market = (scores.sum(1) - scores[:, model]) / (known.sum(1) - traded).clip(1)
        own = moves[traded, model] - means[model]
        beta = own @ market[traded] / max(market[traded] @ market[traded], 1e-300)
        surprises = np.resize((own - beta * market[traded])[::-1], len(rows))  # the latest first
        # Its own mean would be counted as evidence twice.
        mean = np.median(means[seasoned]) if seasoned.any() else means[asset]
        filled[rows, asset] = mean + beta * market[rows - len(returns)] + surprises - surprises.mean()
    return filled


def _runs(returns: np.ndarray) -> np.ndarray:
    repeats, still = returns[1:] == returns[:-1], np.zeros(returns.shape, bool)
    if len(returns) >= _SHORTEST_HALT and repeats.any():
        starts = np.lib.stride_tricks.sliding_window_view(repeats, _SHORTEST_HALT - 1, axis=0).all(-1)
        for offset in range(_SHORTEST_HALT):
            still[offset : offset + len(starts)] |= starts
    return still


def _moves(returns: np.ndarray, earlier: np.ndarray | None) -> np.ndarray:
    """All the rows, with NaN where an asset stood still."""
    return np.vstack([np.where(_runs(rows), np.nan, rows) for rows in (earlier, returns) if rows is not None])
