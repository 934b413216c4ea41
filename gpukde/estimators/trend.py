"""One line or level through a whole sample, from which a regression measures y."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.sample import Sample

#: So many rows give the trend. The local fit makes up for its error.
_ROWS = 1 << 13
#: A direction in which the rows are thinner than this share of their length gets no slope.
_THINNEST = 1e-7


@dataclass(frozen=True)
class Trend:
    """level + (x - origin) . slopes. A `joint` sample or array has X's columns and then y."""

    origin: np.ndarray
    slopes: np.ndarray
    level: float
    typical_residual: float

    @classmethod
    def of(cls, joint: Sample, degree: int) -> Self:
        """By least squares, without the far values of y if those would tilt it."""
        few = joint.thinned(_ROWS)
        y = few.rows[:, -1]
        low, high = few.moved(lambda rows: rows[:, -1:]).bulk.limits
        is_near = (y >= low) & (y <= high)
        choices = [few.shares] if is_near.all() else [few.shares, few.shares * is_near]
        trends = [cls._fitted(few.rows, each / each.sum(), degree) for each in choices]
        return min(trends, key=lambda trend: trend.typical_residual)

    @classmethod
    def _fitted(cls, joint: np.ndarray, shares: np.ndarray, degree: int) -> Self:
        x = joint[:, :-1]
        y = joint[:, -1]
        origin = shares @ x
        x = x - origin
        slopes = np.zeros(len(origin))
        if degree:
            # A constant column differs from its mean only by rounding.
            scales = np.array([np.abs(each).max() if np.ptp(each) else np.inf for each in x.T])
            roots = np.sqrt(shares)
            scaled = x / scales * roots[:, None]
            slopes = np.linalg.lstsq(scaled, (y - shares @ y) * roots, _THINNEST)[0] / scales
        residuals = y - x @ slopes
        level = float(np.median(residuals))
        sizes = np.abs(residuals - level)
        return cls(origin, slopes, level, float(np.median(sizes) or sizes.mean()))

    def at(self, points: Array) -> Array:
        xp = foreign.namespace(points)
        offsets = points - xp.asarray(self.origin)
        return self.level + xp.einsum("nk,k->n", offsets, xp.asarray(self.slopes))

    def residuals(self, joint: Array) -> Array:
        return joint[:, -1] - self.at(joint[:, :-1])
