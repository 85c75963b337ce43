"""One month's characteristics as ranks in [−1, 1]."""

import numpy as np

_TAIL = 0.01


def rank_cross_section(values: np.ndarray) -> np.ndarray:
    """Impute with the median, winsorise and rank each column of (firms, characteristics).

    Ties share their mean rank, so a column that is constant or wholly missing becomes 0.
    """
    count = len(values)
    columns = np.ascontiguousarray(values.T)
    if np.isnan(columns).any():
        columns = np.where(np.isnan(columns), _medians(columns), columns)
    order = columns.argsort()
    ordered = np.take_along_axis(columns, order, axis=1)

    starts = np.ones(ordered.shape, dtype=bool)  # where a run of equal values begins
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    # To a rank, winsorising means only that the values beyond each quantile are tied.
    beyond = int(_TAIL * (count - 1))
    starts[:, 1 : beyond + 1] = False
    starts[:, count - beyond :] = False

    first = np.flatnonzero(starts)
    lengths = np.diff(first, append=starts.size)
    centred = (2 * (first % count) + lengths - count) / max(count - 1, 1)
    ranks = np.empty(ordered.shape, dtype=np.float32)
    np.put_along_axis(ranks, order, np.repeat(centred, lengths).reshape(ordered.shape), axis=1)
    return ranks.T


def _medians(columns: np.ndarray) -> np.ndarray:
    known = (~np.isnan(columns)).sum(1, keepdims=True)
    middle = np.take_along_axis(np.sort(columns), np.hstack([(known - 1) // 2, known // 2]), axis=1)
    return np.where(known > 0, middle.mean(1, keepdims=True), 0)
