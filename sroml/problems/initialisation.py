"""Where a solve starts, and the scales that free it from the data's units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sroml.decisions.master import MasterProblem
from sroml.decisions.projection import project
from sroml.problems.objective import Objective

_WALL = 1e3  # a step that meets a slope this many times the usual one is too wide to measure curvature


class Start(NamedTuple):
    master: MasterProblem
    decision: np.ndarray
    metric: np.ndarray  # the nominal loss's curvature
    scale: float  # how much the loss varies among decisions
    length: float  # the decision's size in units


def initialise(objective: Objective, dates: Tensor, masters: list[MasterProblem]) -> list[Start]:
    """Start each date in its own master problem. Dates often share one, which is then worked on once."""
    central = {master: _nearest(master, np.zeros(len(master.units))) for master in set(masters)}
    masters, starts = list(masters), [central[master] for master in masters]
    for row in [row for row, master in enumerate(masters) if not _is_tight(master)]:
        masters[row], starts[row] = _survey(objective, dates[row, None], masters[row], starts[row])
    return start_at(objective, dates, masters, starts)


def start_at(
    objective: Objective, dates: Tensor, masters: list[MasterProblem], starts: list[np.ndarray]
) -> list[Start]:
    """Start each date from a given feasible decision."""
    points = objective.theta.new_tensor(np.array(starts))
    units = objective.theta.new_tensor(np.array([master.units for master in masters]))
    lengths = (points / units).norm(dim=1).clamp(0.02, 1)
    metrics, scales = _curvature(objective, dates, points, units, 0.2 * lengths[:, None, None])
    return list(
        map(Start, masters, starts, metrics.cpu().numpy(), scales.tolist(), lengths.tolist(), strict=True)
    )


def _nearest(master: MasterProblem, point: np.ndarray) -> np.ndarray:
    nearest = project(master.region, point)
    assert nearest is not None, "regions are checked before solving"
    return nearest


def _is_tight(master: MasterProblem) -> bool:
    """Whether the limits alone tell how large decisions are, as they do for portfolio weights."""
    low, high = master.region.box
    return bool(np.all(high - low <= 10 * master.units)) and (master.region.budget or 0) != 0


def _survey(
    objective: Objective, date: Tensor, master: MasterProblem, start: np.ndarray
) -> tuple[MasterProblem, np.ndarray]:
    """Find the size of good decisions: downhill at lengths of every order, and at the mean outcome."""
    low, high = master.region.box
    slope = (
        objective.at_nominal(date, objective.theta.new_tensor(start[None]))[1][0].nan_to_num().cpu().numpy()
    )
    downhill = (
        -slope / (np.abs(slope).max() or 1)
        if np.isfinite(slope @ slope) and slope.any()
        else np.ones(len(start))
    )
    candidates = start + np.logspace(-8, 10, 37)[:, None] * downhill
    outcomes = objective.nominal(date)
    mean, spread = outcomes.mean[0].cpu().numpy(), outcomes.variances[0].sqrt().cpu().numpy()
    candidates = np.vstack([mean if len(mean) == len(start) else start, candidates]).clip(low, high)
    values = objective.at_nominal(date, objective.theta.new_tensor(candidates[None]))[0][0]
    best = int(values.nan_to_num(torch.inf).argmin())
    if best == 0 and len(mean) == len(start) and spread.any() and not objective.is_portfolio:
        units = np.maximum(4 * spread, 1e-3 * spread.max())
    else:
        size = max(np.abs(start).max(), np.abs(candidates[best]).max() * (best < len(candidates) - 1))
        widest = (high - low).max()
        floor = widest * 1e-2 if widest <= 100 else 1.0 * objective.is_portfolio
        units = np.full(len(start), max(size, floor) if best > 1 or floor else np.abs(start).max() or 1.0)
    master = replace(master, units=units)
    return master, _nearest(master, candidates[best] if best < len(candidates) - 1 else start)


def _curvature(
    objective: Objective, dates: Tensor, points: Tensor, units: Tensor, step: Tensor
) -> tuple[Tensor, Tensor]:
    """Differences of slopes over a wide step, which see the bend of a loss with kinks as well."""
    size = points.shape[1]
    for left in reversed(range(6)):
        offsets = step * torch.diag_embed(units)
        tried = points[:, None] + torch.cat([offsets[:, :1] * 0, offsets, -offsets], 1)
        values, slopes = objective.at_nominal(dates, tried)
        steepness = (slopes * units[:, None]).abs().amax(2).nan_to_num(0, torch.inf)
        walled = (steepness.amax(1) > _WALL * steepness[:, 0]) & (steepness[:, 0] > 0)
        walled &= steepness.amax(1) > _WALL * steepness.median(1).values
        if not (left and walled.any()):
            break
        step = torch.where(walled[:, None, None], step / 5, step)
    if not (values[:, 0].sum() + slopes[:, 0].sum()).isfinite():
        raise objective.not_finite(
            "at the first decision tried, the feasible one nearest to zero. "
            "Keep its domain inside the feasible set"
        )
    slopes = slopes * units[:, None]
    bends = ((slopes[:, 1 : 1 + size] - slopes[:, 1 + size :]) / (2 * step)).nan_to_num(0, 0, 0)
    sizes, directions = torch.linalg.eigh((bends + bends.mT) / 2)
    scales = slopes[:, 0].abs().amax(1) + bends.diagonal(dim1=1, dim2=2).abs().mean(1) * step.flatten()
    scales = torch.where(scales > 0, scales, 1)
    # Differences across kinks are noisy; their asymmetry says by how much.
    noise = ((bends - bends.mT) / scales[:, None, None]).square().mean((1, 2)).sqrt() * size**0.5 / 2
    sizes = sizes.abs().maximum(((noise + 1e-4) * scales)[:, None])
    return (directions * sizes[:, None]) @ directions.mT / (units[:, None] * units[:, :, None]), scales
