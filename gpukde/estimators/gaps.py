"""An estimate with its far rows drawn in, so that float64 can tell points within their kernels.

Closing a gap that no kernel reaches across changes no integral.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpukde.data.sample import extremes
from gpukde.estimators.sections import Section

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

    def inward(self, x: np.ndarray) -> np.ndarray:
        middles = (self.starts + self.lengths)[:-1] / 2 + self.starts[1:] / 2
        i = np.searchsorted(middles, x)
        within = np.clip(x - self.starts[i], -self.margin, self.lengths[i] + self.margin)
        return np.where(np.isinf(x), x, self.moved[i] + within)

    def outward(self, x: np.ndarray) -> np.ndarray:
        i = np.searchsorted(self.moved[1:] - self.margin, x)
        return self.starts[i] + (x - self.moved[i])


class ClosedGaps:
    """`section` is the estimate in the new coordinates, which are the old ones if no row is far."""

    def __init__(self, section: Section) -> None:
        self.axes: dict[int, _Stretches] = {}
        smoother, widths = section.smoother, np.ptp(section.extent(56), axis=0)
        rows, box = smoother.sample.rows, list(smoother.box)
        for j, k in enumerate(section.free):
            if np.abs(smoother.sample.limits[:, k]).max() > _NEAR * np.sqrt(smoother.H[k, k]):
                ends = np.array(box[k][:2])
                values = np.sort(np.append(rows[:, k], ends[np.isfinite(ends)]))
                self.axes[j] = _stretches(values, _WIDTHS * widths[j])
                low, high = self.axes[j].inward(ends).tolist()
                box[k] = box[k]._replace(low=low, high=high)
        if self.axes:
            rows = rows.copy()
            rows[:, section.free] = self.inward(rows[:, section.free])
            sample = replace(smoother.sample, rows=rows, limits=extremes(rows), faint=None)
            section = Section(replace(smoother, sample=sample, box=tuple(box)), section.fixed)
        self.section = section

    def inward(self, points: np.ndarray) -> np.ndarray:
        """Points, (m, d), in the new coordinates."""
        result = points.copy()
        for k, stretches in self.axes.items():
            with np.errstate(over="ignore"):
                result[:, k] = stretches.inward(points[:, k])
        return result

    def outward(self, points: np.ndarray) -> np.ndarray:
        """The reverse, for points that a kernel reaches."""
        result = points.copy()
        for k, stretches in self.axes.items():
            result[:, k] = stretches.outward(points[:, k])
        return result


def _stretches(values: np.ndarray, gap: float) -> _Stretches:
    """From sorted values."""
    last = np.append(np.flatnonzero(np.diff(values) > gap), len(values) - 1)
    starts = values[np.append(0, last[:-1] + 1)]
    lengths = values[last] - starts
    return _Stretches(starts, lengths, np.append(0, np.cumsum(lengths + gap)[:-1]), gap / 2)
