"""Keeps amounts from going below zero, without changing their mean or their variance.

An outcome `mean + deviation * u`, for standardised noise u, becomes `mean * (u - cut)₊ / E(u - cut)₊`. That
has the same mean for any cut, and the cut is set to give the same deviation too. Where the outcome could not
be negative anyway, the cut is `-mean / deviation` and nothing changes.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_KNOTS = 257


class Rectifier(NamedTuple):
    """Tables for each outcome's noise. Their last axis has one entry for each outcome, or one for all."""

    lowest: Tensor  # the least value of u
    highest: Tensor  # the highest cut
    cuts: Tensor  # (knots, n), for ratios of mean to deviation from 0 to -lowest
    excesses: Tensor  # E(u - cut)₊, (knots, n), for cuts from lowest to highest

    @classmethod
    def of(cls, noise: np.ndarray) -> Rectifier:
        """From equally likely values of the noise, (rows, n), at any scale."""
        return cls(
            *(torch.from_numpy(np.stack(part, -1)) for part in zip(*map(_tables, noise.T), strict=True))
        )

    @classmethod
    @cache
    def normal(cls) -> Rectifier:
        return cls.of(torch.special.ndtri(torch.linspace(0, 1, 40_001).double()[1::2, None]).numpy())

    def __call__(self, mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """The offset and the gain that make `(offset + gain * u)₊`. A negative mean gives zero."""
        lowest, highest, cuts, excesses = (table.to(mean.device) for table in self)
        mean = mean.relu()
        ratio = mean / deviation
        clear = (ratio + lowest).relu()
        cut = _interpolated(cuts, ratio / -lowest)
        gain = mean / (_interpolated(excesses, (cut - lowest) / (highest - lowest)) + clear)
        return gain * clear - gain * cut, gain


def _tables(noise: np.ndarray) -> tuple[np.ndarray, ...]:
    u = np.sort(noise - noise.mean()) / noise.std() if np.ptp(noise) > 0 else np.array([-1.0, 1.0])
    # A higher cut would leave the whole mean to the few most extreme draws.
    cuts = np.linspace(u[0], u[-1] / 2, _KNOTS)
    first = np.searchsorted(u, cuts)
    share, total, squares = (np.cumsum(u[::-1] ** power)[::-1][first] / len(u) for power in range(3))
    excesses = total - cuts * share
    ratios = excesses / np.sqrt(squares - 2 * cuts * total + cuts**2 * share - excesses**2)
    by_ratio = np.interp(np.linspace(0, -u[0], _KNOTS), np.minimum.accumulate(ratios)[::-1], cuts[::-1])
    by_ratio[-1] = u[0]
    return cuts[0], cuts[-1], by_ratio, excesses


def _interpolated(table: Tensor, position: Tensor) -> Tensor:
    """Each column of (knots, n) at its positions (..., n), which run from 0 to 1."""
    place = position.clamp(0, 1) * (_KNOTS - 1)
    left = place.detach().nan_to_num().long().clamp(max=_KNOTS - 2)
    columns = torch.arange(table.shape[1], device=table.device)
    return torch.lerp(table[left, columns], table[left + 1, columns], place - left)
