"""What a sum at points must deliver, and the distances and precision that follow from it."""

import math
from dataclasses import dataclass

import numpy as np

from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial


def rounding_error(dtype: type[np.floating], radius: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The relative error of a sum taken about a centre `radius` bandwidths from its target.

    `depth` is ln(total weight / sum). The rule is empirical; the tests sweep it.
    """
    return float(np.finfo(dtype).eps) / 2 * (2 * radius * depth**0.5 + 4 * depth)


@dataclass(frozen=True)
class Question:
    """Sums S(x) = sum of weight exp(-|whiten (x - s)|^2 / 2), or their derivatives.

    The answer is S exp(log_scale), or with `log` its logarithm. Derivatives are taken
    along the columns of `whiten`, scaled to length 1. A local question's first order is
    (), and its other answers are the derivatives divided by S. With `least`, smaller sums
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

    @property
    def d(self) -> int:
        return len(self.whiten)

    @property
    def order(self) -> int:
        return max(map(len, self.orders))

    @property
    def directions(self) -> np.ndarray:
        """Row k is the data's axis k in whitened coordinates."""
        return (self.whiten / np.linalg.norm(self.whiten, axis=0)).T

    @property
    def floor(self) -> float:
        """A patch's margins suit local sums above this. Smaller ones are redone."""
        return self.least or self.total / self.count * math.exp(-self.d - 5)

    @property
    def negligible(self) -> float:
        return 0.1 * self.tolerance * self.least

    @property
    def reach(self) -> float:
        """Sources more than this many bandwidths from a target use a fifth of the tolerance."""
        if self.local:
            share = 0.2 * self.tolerance * self.floor / self.total
            return self.widest * gaussian.reach(share, self.order)
        return gaussian.reach_for_peak(0.2 * self.tolerance, self.d, self.order)

    def allows(self, dtype: type[np.floating], radius: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Whether rounding stays within three quarters of the tolerance, and no term underflows."""
        error = rounding_error(dtype, radius, depth) * 2**self.order
        return (error <= 0.75 * self.tolerance) & (depth < (60 if dtype == np.float32 else 700))

    @property
    def dtype(self) -> type[np.floating]:
        """The precision to try first."""
        return np.float32 if self.allows(np.float32, np.array(4), np.array(10)) else np.float64
