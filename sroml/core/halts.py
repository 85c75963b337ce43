"""Halted assets. Their prices stand still, which says nothing about their risk."""

import numpy as np

_SHORTEST_HALT = 5  # rows; a holiday weekend is shorter
_LEAST_MOVES = 20  # that show how risky an asset is
_LEAST_LOSING = 0.05  # the share of its moves that a risky asset loses on, and a bill does not
# A halted asset's excess return still moves with the interest rate: by less than this from row to row,
_MOST_CREEP = 1e-3
_MOST_CREEP_SHARE = 0.005  # and by less than this share of the change that one row in ten exceeds


def halted(returns: np.ndarray, earlier: np.ndarray | None = None) -> np.ndarray:
    """Which cells of (rows, n) are in a run of near-equal returns, for assets that otherwise rise and fall.

    `earlier` rows help to show how the assets otherwise move. NaN is passed over.
    """
    # A generous first look, which spares nearly every date of a backtest the rest.
    changes = np.abs(np.diff(returns, axis=0))
    usual = changes.sum(0) / max(len(changes), 1)
    allowed = np.where(usual > _MOST_CREEP, 10 * _MOST_CREEP_SHARE * usual, _MOST_CREEP)
    quiet = _runs(changes <= allowed)[: len(returns)]
    if not quiet.any():
        return quiet
    assets = quiet.any(0)
    returns, earlier = returns[:, assets], None if earlier is None else earlier[:, assets]
    moves = _moves(returns, earlier)
    quiet[:, assets] &= np.isnan(moves[-len(returns) :]) & (
        (moves < 0).sum(0) > _LEAST_LOSING * (np.abs(moves) > 0).sum(0)
    )
    return quiet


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


def _still(returns: np.ndarray, earlier: np.ndarray | None) -> np.ndarray:
    """Where an asset stood still, in the earlier rows and then in the others."""
    parts = [rows for rows in (earlier, returns) if rows is not None]
    changes = [np.abs(np.diff(rows, axis=0)) for rows in parts]
    creep = np.zeros(returns.shape[1])
    for asset in np.flatnonzero(np.any([_runs(part <= _MOST_CREEP).any(0) for part in changes], 0)):
        usual = np.nanquantile(np.concatenate([part[:, asset] for part in changes]), 0.9)
        creep[asset] = min(_MOST_CREEP_SHARE * usual, _MOST_CREEP)
    return np.vstack([_runs(part <= creep)[: len(rows)] for part, rows in zip(changes, parts, strict=True)])


def _runs(repeats: np.ndarray) -> np.ndarray:
    """The rows that are in a long run, given for each row but the first whether it repeats the last."""
    still = np.zeros((len(repeats) + 1, repeats.shape[1]), bool)
    if (count := len(still) - _SHORTEST_HALT + 1) > 0:
        starts = np.all([repeats[offset : offset + count] for offset in range(_SHORTEST_HALT - 1)], 0)
        for offset in range(_SHORTEST_HALT if starts.any() else 0):
            still[offset : offset + count] |= starts
    return still


def _moves(returns: np.ndarray, earlier: np.ndarray | None) -> np.ndarray:
    """All the rows, with NaN where an asset stood still."""
    return np.where(
        _still(returns, earlier), np.nan, returns if earlier is None else np.vstack([earlier, returns])
    )
