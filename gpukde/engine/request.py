"""What is asked: the kernel and accuracy that a caller gives, and the requests made of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.rounding import Rounding, check_attainable, monomial_size
from gpukde.kernels import gaussian
from gpukde.kernels.factors import Factor
from gpukde.kernels.gaussian import Monomial

#: The share of the tolerance that the sources beyond a cut may use.
CUT_SHARE = 0.2
#: In more dimensions than this, a typical sum is too small to guess at.
_MOST_GUESSED_AXES = 100
#: Few targets have a sum below this share of a typical one, so redoing those costs little.
_RARE_SHARE = math.exp(-4)
#: The radius, in bandwidths, of a tile among crowded rows.
_NARROW_TILE = np.array(4.0)


class FactorKernel(NamedTuple):
    """The product of `factors` at y = whiten (point - row)."""

    whiten: np.ndarray  # (d, d), lower-triangular
    factors: Sequence[Factor]


class Stretch(NamedTuple):
    """The points whose coordinate on one axis is strictly between two values."""

    axis: int
    low: float
    high: float

    def leaves_out(self, points: Array) -> Array:
        """Which of the points, (m, d), are not in it."""
        x = points[:, self.axis]
        return (x <= self.low) | (x >= self.high)


@dataclass(frozen=True)
class Accuracy:
    """What the error of a sum is a share of, and how large a share.

    Attributes
    ----------
    of_peak : bool
        If true, it is a share of the sum's largest magnitude anywhere. Otherwise it is a share
        of the sum at each point, which needs a positive kernel and positive weights.
    rtol : float, optional
        The share. By default it is the sample's own.
    least : float
        For a Gaussian kernel, a share of the weight. The error is at most rtol times the larger
        of the density and `least` times the kernel's peak. This saves the work
        of following tails that do not matter.
    """

    of_peak: bool = False
    rtol: float | None = None
    least: float = 0.0


RELATIVE = Accuracy()
OF_PEAK = Accuracy(of_peak=True)


@dataclass(frozen=True)
class GaussianRequest:
    """Sums S(x) of weight times exp(-|whiten (x - row)|^2 / 2), or their derivatives.

    The result is S exp(log_scale), or with `log` its logarithm. Derivatives are taken in
    bandwidths. A `relative` request's first order is (), and its other results are divided by S.
    """

    whiten: np.ndarray
    orders: tuple[Monomial, ...]  # for each result, the axes to differentiate along
    tolerance: float
    relative: bool  # Is the tolerance a share of S at each target, or of the peak of S?
    log: bool
    log_scale: float
    total: float  # the whole sample's weight
    count: int  # and its number of rows
    least: float = 0.0  # smaller sums need only be right relative to this
    widest: float = 1.0  # the most that a kernel is stretched
    uses: int = 1  # about how many calls will share the ordering of the rows
    #: Under a thin H the data's axes are nearly parallel, so derivatives along the whitened
    #: axes cannot be made from theirs.
    along_whitened_axes: bool = False
    given_directions: np.ndarray | None = None  # in place of either kind of axes
    #: Within one of these, derivatives of odd order along its axis are not needed, and may be 0.
    spared: tuple[Stretch, ...] = ()

    @classmethod
    def for_density(cls, sample: Sample, whiten: np.ndarray) -> "GaussianRequest":
        """The log of the sample's estimate with this whitener, to the sample's relative rtol."""
        check_attainable(whiten, sample.settings.rtol)
        total = sample.total / sample.heaviest  # in the unit of the sample's `sources`
        return cls(
            whiten,
            orders=((),),
            tolerance=sample.settings.tolerance,
            relative=True,
            log=True,
            log_scale=gaussian.log_peak(whiten) - math.log(total),
            total=total,
            count=sample.n,
        )

    def of_peak(self, orders: Sequence[Monomial] = ((),)) -> "GaussianRequest":
        """The request for these derivatives, to a share of the density's peak."""
        return replace(self, orders=tuple(orders), relative=False, log=False)

    def spared_for(self, order: Monomial) -> list[Stretch]:
        """The stretches in which this result is not needed."""
        return [each for each in self.spared if order.count(each.axis) % 2]

    @property
    def d(self) -> int:
        return len(self.whiten)

    @property
    def order(self) -> int:
        return max(map(len, self.orders))

    @property
    def directions(self) -> np.ndarray:
        """Row k is the unit vector of the derivatives' axis k, in whitened coordinates."""
        if self.given_directions is not None:
            return self.given_directions
        if self.along_whitened_axes:
            return np.eye(self.d)
        return (self.whiten / np.linalg.norm(self.whiten, axis=0)).T

    @property
    def units(self) -> np.ndarray:
        """For each order, the factor that takes its derivative from bandwidths to data units."""
        lengths = np.linalg.norm(self.whiten, axis=0)
        return np.array([lengths[list(axes)].prod() for axes in self.orders])

    @property
    def typical(self) -> float:
        """A sum that most targets among the rows exceed: a row's term at a typical distance."""
        return self.total / self.count * math.exp(-min(self.d, _MOST_GUESSED_AXES) - 1)

    @property
    def floor(self) -> float:
        """The least sum that `reach` suits. Targets with smaller ones are redone."""
        return self.least or self.typical * _RARE_SHARE

    @property
    def negligible(self) -> float:
        """Sums are raised to this, well within their error, so that they have logarithms."""
        return 0.1 * self.tolerance * self.least

    @property
    def reach(self) -> float:
        """Sources more than this many bandwidths from a target use at most `CUT_SHARE`."""
        if self.relative:
            share = CUT_SHARE * self.tolerance * self.floor / self.total
            return self.widest * gaussian.reach(share, self.order)
        return gaussian.reach_for_peak(CUT_SHARE * self.tolerance, self.d, self.order)

    def may_use(self, dtype: type[np.floating], radius: Array, depth: Array) -> Array:
        """Whether tiles of this radius should meet the tolerance, at this depth of their terms."""
        allowed = (1 - CUT_SHARE) * self.tolerance / monomial_size(depth, self.order)
        return Rounding(dtype, self.whiten).allows(radius, depth, allowed, order=self.order)

    @property
    def dtype(self) -> type[np.floating]:
        """The precision to try first: float32 if it could serve the rows of a narrow tile."""
        depth = math.log(self.count) + self.order if self.order else 1 / self.d
        return np.float32 if self.may_use(np.float32, _NARROW_TILE, depth) else np.float64


@dataclass(frozen=True)
class FactorRequest:
    """Sums of weight times a `FactorKernel`, or with `log` their logarithms.

    Logarithms have a relative tolerance, and need a positive kernel and weights. Plain sums
    have one that is relative to `least`, or to the sum if that is larger.
    """

    kernel: FactorKernel
    tolerance: float
    log: bool
    least: float | None = None  # by default, a small share of an average row's own term
    of_peak: bool = False  # May a plain sum's error be relative to the largest sum anywhere?

    @property
    def share_of_found(self) -> float:
        """The tolerance as a share of a sum that was found, which may itself be too high."""
        return self.tolerance / (1 + self.tolerance)


@dataclass(frozen=True)
class PairRequest:
    """Sums over all pairs of rows, for Gaussian kernels in a range of widths."""

    whiten: np.ndarray  # the narrowest kernel's
    cut: float  # pairs farther apart than this, in a kernel's own bandwidths, do not matter
    reach: float  # the widest kernel's cut, in the narrowest one's bandwidths
    tolerance: float  # for the rounding in tiles
    aliasing: float  # the error that a lattice may make
    order: int  # of the highest derivative
    columns: int  # how many terms each pair adds to
    uses: float  # about how many sums will be taken
    #: The precision for tiles of some sources, from the mean number within reach of each.
    dtype_for: Callable[[Sources, float], type[np.floating]]
    #: The whitener by which tiles order the rows, if not `whiten`: one that they already follow.
    ordered_by: np.ndarray | None = None
    rounding: float = 0.0  # for tiles, in place of `tolerance` if it is larger
