"""What a sum at points must deliver, and the distances and precision that follow from it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpukde.backends.base import Array
from gpukde.engine.rounding import Rounding, monomial_size
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial

#: The share of the tolerance that sources beyond a cut may use.
CUT_SHARE = 0.2
#: In more dimensions than this, a typical sum is too small to guess at.
_MOST_GUESSED_AXES = 100


@dataclass(frozen=True)
class Question:
    """Sums S(x) = sum of weight exp(-|whiten (x - s)|^2 / 2), or their derivatives.

    The answer is S exp(log_scale), or with `log` its logarithm. Derivatives are taken
    in bandwidths, along the data's axes or the whitened ones. A local question's first order
    is (), and its other answers are the derivatives divided by S. With `least`, smaller sums
    need only be right relative to that, and none is reported as less than `negligible`.
    """

    whiten: np.ndarray
    orders: tuple[Monomial, ...]  # the axes to differentiate along, for each result
    tolerance: float
    local: bool  # Is the tolerance relative to S at each target, or to the peak of S?
    log: bool
    log_scale: float
    total: float  # the whole sample's weight
    count: int  # and its number of rows
    least: float = 0.0
    widest: float = 1.0  # the most that a kernel is stretched
    uses: int = 1  # about how many calls will share the ordering of the rows
    #: Under a thin H the data's axes are nearly parallel, so derivatives along the whitened
    #: axes must be asked for, and not made from those.
    along_whitened_axes: bool = False

    @property
    def d(self) -> int:
        return len(self.whiten)

    @property
    def order(self) -> int:
        return max(map(len, self.orders))

    @property
    def directions(self) -> np.ndarray:
        """Row k is the unit vector of the derivatives' axis k, in whitened coordinates."""
        if self.along_whitened_axes:
            return np.eye(self.d)
        return (self.whiten / np.linalg.norm(self.whiten, axis=0)).T

    def with_whitener(self, whiten: np.ndarray) -> "Question":
        """The same question about the estimate whose kernel has this whitener."""
        log_ratio = gaussian.log_peak(whiten) - gaussian.log_peak(self.whiten)
        return replace(self, whiten=whiten, log_scale=self.log_scale + log_ratio)

    @property
    def typical(self) -> float:
        """A sum that most targets among the rows exceed: a row's term at a typical distance."""
        return self.total / self.count * math.exp(-min(self.d, _MOST_GUESSED_AXES) - 1)

    @property
    def floor(self) -> float:
        """A patch's margins suit local sums above this. Smaller ones are redone."""
        return self.least or self.typical * math.exp(-4)

    @property
    def negligible(self) -> float:
        return 0.1 * self.tolerance * self.least

    @property
    def reach(self) -> float:
        """Sources more than this many bandwidths from a target use a fifth of the tolerance."""
        if self.local:
            share = CUT_SHARE * self.tolerance * self.floor / self.total
            return self.widest * gaussian.reach(share, self.order)
        return gaussian.reach_for_peak(CUT_SHARE * self.tolerance, self.d, self.order)

    def may_use(self, dtype: type[np.floating], radius: Array, depth: Array) -> Array:
        """Whether tiles of this radius should meet the tolerance, if their sums are this deep."""
        allowed = (1 - CUT_SHARE) * self.tolerance / monomial_size(depth, self.order)
        return Rounding(dtype, self.whiten).allows(radius, depth, allowed, order=self.order)

    @property
    def dtype(self) -> type[np.floating]:
        """The precision to try first: float32 if it could serve the rows of a narrow tile."""
        depth = math.log(self.count) + self.order if self.order else 1 / self.d
        return np.float32 if self.may_use(np.float32, np.array(4.0), depth) else np.float64
