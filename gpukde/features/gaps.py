"""Closing the empty stretches between rows that are very far apart.

Near a code such as -1e30, float64 cannot hold a step of one bandwidth, so nothing can be searched
for or drawn there. But rows on two sides of a wide gap do not affect each other's density. So each
run of values in a column is moved towards 0, the work is done there, and results are moved back.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.foreign import namespace, to_host
from gpukde.data.sample import Sample
from gpukde.estimators.base import Estimator
from gpukde.estimators.kde import KDE

#: Up to so many bandwidths from 0, float64 holds a position to a ten-millionth of a bandwidth.
_RESOLVED = 1e9
#: Distances stay as they are for so many bandwidths around the rows, well beyond any kernel's
#: reach. Longer ones shrink to their logarithm, so a wider gap stays the wider.
_MARGIN = 100
#: So many rows tell whether an estimate fitted to the moved rows is the same estimate. Its
#: densities there may differ by this share, besides the error of each.
_CHECKED_ROWS = 64
_SAME_DENSITY = 1e-3


class _Runs(NamedTuple):
    """The stretches of one column that hold rows, in ascending order."""

    lows: np.ndarray
    highs: np.ndarray
    moved_lows: np.ndarray
    margin: float

    @classmethod
    def of(cls, sample: Sample, column: int, h: float) -> "_Runs":
        margin = _MARGIN * h

        def in_block(rows: Array, _: Array) -> np.ndarray:
            values = rows[:, column].copy()
            values.sort()
            return _merged(values, values, 2 * margin)

        ends = np.sort(np.concatenate(sample.each(in_block), axis=1), axis=1)
        lows, highs = _merged(ends[0], ends[1], 2 * margin)
        half_gaps = lows[1:] / 2 - highs[:-1] / 2
        strides = (highs - lows)[:-1] + 2 * _shrunk(half_gaps, margin)
        moved_lows = np.append(0, np.cumsum(strides))
        # The run nearest to 0 stays where it is if it can, and so keeps any bound beside it.
        nearest = np.abs(np.clip(0, lows, highs)).argmin()
        anchor = lows[nearest] if abs(lows[nearest]) < _RESOLVED * h else 0.0
        return cls(lows, highs, moved_lows - moved_lows[nearest] + anchor, margin)

    def close(self, values: Array) -> Array:
        moved, beyond = _moved(values, self.lows, self.highs, self.moved_lows)
        return moved + _shrunk(beyond, self.margin)

    def reopen(self, values: np.ndarray) -> np.ndarray:
        moved_highs = self.moved_lows + (self.highs - self.lows)
        moved, beyond = _moved(values, self.moved_lows, moved_highs, self.lows)
        near = np.clip(beyond, -self.margin, self.margin)
        return moved + near * np.exp(np.abs(beyond - near) / self.margin)


@dataclass(frozen=True)
class Gaps:
    """A change of coordinates that closes a sample's gaps. For most samples it changes nothing."""

    runs: dict[int, _Runs] = field(default_factory=dict)  # by column

    @classmethod
    def of(cls, sample: Sample, H: np.ndarray) -> "Gaps":
        h = np.sqrt(H.diagonal())
        far_columns = np.flatnonzero(np.abs(sample.limits).max(axis=0) > _RESOLVED * h).tolist()
        return cls({k: _Runs.of(sample, k, float(h[k])) for k in far_columns})

    def close(self, points: Array) -> Array:
        """From the data's units to these coordinates, (m, d)."""
        moved = points.copy() if self.runs else points
        for k, runs in self.runs.items():
            moved[:, k] = runs.close(points[:, k].copy())
        return moved

    def reopen(self, points: np.ndarray) -> np.ndarray:
        """From these coordinates to the data's units, (m, d)."""
        moved = points.copy() if self.runs else points
        for k, runs in self.runs.items():
            moved[:, k] = runs.reopen(points[:, k])
        return moved

    def closed_sample(self, sample: Sample) -> Sample:
        return sample.moved(self.close) if self.runs else sample


def with_gaps_closed(kde: Estimator) -> tuple[Estimator, Gaps]:
    """The same estimate in closed coordinates, or as it is if it cannot be moved there."""
    sample = kde.estimate_.centres
    gaps = Gaps.of(sample, kde.estimate_.H)
    if gaps.runs and isinstance(kde, KDE):
        moved = KDE(**kde.get_params()).set_params(bandwidth=kde.bandwidth_, adjust=1.0, form=None)
        rows = sample.thinned(_CHECKED_ROWS).rows
        allowed = _SAME_DENSITY + 2 * sample.settings.rtol
        # Moved rows may cross a far bound, and a marginal of a radial kernel is another kernel.
        with suppress(ValueError):
            moved.fit(gaps.closed_sample(sample))
            if np.allclose(moved.pdf(gaps.close(rows)), kde.pdf(rows), rtol=allowed, atol=0):
                return moved, gaps
    return kde, Gaps()


def _merged(lows: Array, highs: Array, least_gap: float) -> np.ndarray:
    """Stretches with these sorted ends, joined unless a gap parts them: (2, k), on the host."""
    xp = namespace(lows)
    before_gap = xp.flatnonzero(lows[1:] > highs[:-1] + least_gap)
    new_lows = xp.concatenate([lows[:1], lows[before_gap + 1]])
    new_highs = xp.concatenate([highs[before_gap], highs[-1:]])
    return to_host(xp.stack([new_lows, new_highs]))


def _moved(
    values: Array, lows: np.ndarray, highs: np.ndarray, new_lows: np.ndarray
) -> tuple[Array, Array]:
    """Where the nearest point of any run goes, and how far beyond that point each value is."""
    xp = namespace(values)
    run = xp.searchsorted(xp.asarray(highs[:-1] + (lows[1:] / 2 - highs[:-1] / 2)), values)
    low, high, new_low = (xp.asarray(ends)[run] for ends in (lows, highs, new_lows))
    nearest = xp.minimum(xp.maximum(values, low), high)
    return new_low + (nearest - low), values - nearest


def _shrunk(distances: Array, margin: float) -> Array:
    xp = namespace(distances)
    logs = xp.log(xp.maximum(xp.abs(distances), margin)) - float(np.log(margin))
    return xp.clip(distances, -margin, margin) * (1 + logs)
