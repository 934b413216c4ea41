"""An estimate with its far rows drawn in, so that float64 can tell points within their kernels.

Closing a gap that no kernel reaches across changes no integral.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.estimators.sections import ALL_BITS, Section

#: Within this many bandwidths of 0, rounding moves a point by under 1e-8 of one.
_NEAR = 1e8
#: A gap is closed to this many times a kernel's width, which leaves room for conditioning's shifts.
_WIDTHS = 4


class _Stretches(NamedTuple):
    """The stretches of an axis that hold rows or bounds, and where each is moved to."""

    starts: np.ndarray
    lengths: np.ndarray
    moved: np.ndarray
    margin: float  # half of the gap that is left between two

    def inward(self, x: Array) -> Array:
        xp = foreign.namespace(x)
        middles = (self.starts + self.lengths)[:-1] / 2 + self.starts[1:] / 2
        i = xp.searchsorted(xp.asarray(middles), xp.ascontiguousarray(x))
        start, length, moved = (xp.asarray(a)[i] for a in (self.starts, self.lengths, self.moved))
        within = xp.clip(x - start, -self.margin, length + self.margin)
        return xp.where(xp.isfinite(x), moved + within, x)

    def outward(self, x: np.ndarray) -> np.ndarray:
        i = np.searchsorted(self.moved[1:] - self.margin, x)
        return self.starts[i] + (x - self.moved[i])


class ClosedGaps:
    """`section` is the estimate in the new coordinates, which are the old ones if no row is far."""

    def __init__(self, section: Section) -> None:
        self.axes: dict[int, _Stretches] = {}
        smoother = section.smoother
        sample = smoother.sample
        box = list(smoother.box)
        gaps = _WIDTHS * np.ptp(section.extent(ALL_BITS), axis=0)
        for j, (k, gap) in enumerate(zip(section.free, gaps.tolist(), strict=True)):
            if np.abs(sample.limits[:, k]).max() > _NEAR * np.sqrt(smoother.H[k, k]):
                ends = np.array([box[k].low, box[k].high])
                runs = sample.each(partial(_runs, k, gap))
                self.axes[j] = _stretches([*runs, np.tile(ends[np.isfinite(ends)], (2, 1))], gap)
                low, high = self.axes[j].inward(ends).tolist()
                box[k] = box[k]._replace(low=low, high=high)
        if self.axes:
            by_column = {section.free[j]: stretches for j, stretches in self.axes.items()}
            sample = replace(sample, faint=None).moved(partial(_inward, by_column))
            section = Section(replace(smoother, sample=sample, box=tuple(box)), section.fixed)
        self.section = section

    def inward(self, points: np.ndarray) -> np.ndarray:
        """Points, (m, d), in the new coordinates."""
        return _inward(self.axes, points)

    def outward(self, points: np.ndarray) -> np.ndarray:
        """The reverse, for points that a kernel reaches."""
        result = points.copy()
        for k, stretches in self.axes.items():
            result[:, k] = stretches.outward(points[:, k])
        return result


def _inward(axes: dict[int, _Stretches], points: Array) -> Array:
    result = points.copy()
    for k, stretches in axes.items():
        with np.errstate(over="ignore"):
            result[:, k] = stretches.inward(points[:, k])
    return result


def _runs(k: int, gap: float, rows: Array, weights: Array) -> np.ndarray:
    """The first and last values, (2, runs), of the runs in column k that wider gaps separate."""
    xp = foreign.namespace(rows)
    x = rows[:, k].copy()
    x.sort()
    before = xp.flatnonzero(x[1:] - x[:-1] > gap)
    firsts = xp.concatenate([x[:1], x[before + 1]])
    lasts = xp.concatenate([x[before], x[-1:]])
    return foreign.to_host(xp.stack([firsts, lasts]))


def _stretches(runs: list[np.ndarray], gap: float) -> _Stretches:
    """From runs that may overlap."""
    firsts, lasts = np.sort(np.hstack(runs))
    before = np.flatnonzero(firsts[1:] - lasts[:-1] > gap)
    starts = firsts[np.append(0, before + 1)]
    lengths = lasts[np.append(before, -1)] - starts
    return _Stretches(starts, lengths, np.append(0, np.cumsum(lengths + gap)[:-1]), gap / 2)
