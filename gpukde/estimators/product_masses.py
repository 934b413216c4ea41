"""The masses of boxes from the engine's sums, where a kernel's cdf is a product over the axes."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpukde.data import bounds
from gpukde.data.extremes import extremes
from gpukde.data.nodes import grid_nodes
from gpukde.data.sample import Sample
from gpukde.engine import OF_PEAK, FactorKernel, KernelSums
from gpukde.estimators.row_masses import MOST_JOINED, RowMasses, box_mass
from gpukde.estimators.sections import Section
from gpukde.estimators.smoother import Smoother
from gpukde.kernels import gaussian
from gpukde.kernels.factors import Factor
from gpukde.kernels.forms import Product
from gpukde.kernels.profile import Profile
from gpukde.runtime.settings import FINEST

#: The most shifts that a cdf is averaged over. Above three dimensions, corners count too.
_MOST_SHIFTS = 1 << 15
#: Each axis with a lower end doubles a box's corners. Beyond this many, other ways are quicker.
_MOST_LOWER_ENDS = 4
#: Shifted points that are held at once.
_WORKSPACE = 1 << 20
#: A variance that exceeds the least by under this share of it does so only through rounding.
_ROUNDING = 1e-13
#: The share of the tolerance that the tails of the shifts may take.
_TAIL_SHARE = 0.1


class _Split(NamedTuple):
    """A kernel as a product over the axes, which integrates exactly, averaged over shifts."""

    scales: np.ndarray  # (d,): of the product's factors
    rising: Profile  # the cdf of each factor
    shifts: np.ndarray  # (k, d)
    weights: np.ndarray  # (k,)


class ProductMasses:
    """For estimates that are a weighted sum of one kernel, with images at any bounds."""

    def __init__(self, smoother: Smoother, split: _Split | None) -> None:
        self.smoother = smoother
        self.split = split
        self.support = Section(smoother).whole_support
        self.gaussian_sums = KernelSums(smoother.with_near_images, smoother.H)

    @classmethod
    def of(cls, smoother: Smoother) -> "ProductMasses | None":
        """None if the estimate is not of that kind."""
        form = smoother.form
        d = smoother.sample.d
        if smoother.edges:
            return None
        if isinstance(form, Product):
            split = _split_product(form, smoother.H, smoother.sample.settings.rtol)
            return cls(smoother, split) if split or d <= MOST_JOINED else None
        if d > 1:
            return None
        rising = form.profile.two_sided().integral
        return cls(smoother, _Split(smoother.whiten[0], rising, np.zeros((1, 1)), np.ones(1)))

    def suits(self, low: np.ndarray) -> bool:
        """Whether boxes with these lower corners, (m, d), have few enough corners in all."""
        if self.split is None or low.shape[1] <= MOST_JOINED:
            return True
        lower_ends = int((low > self.support[0]).any(axis=0).sum())
        shifts = len(self.split.shifts) * 2**lower_ends
        return lower_ends <= _MOST_LOWER_ENDS and shifts <= _MOST_SHIFTS

    def masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For boxes within the bounds, from their corners, each (m, d)."""
        is_bounded = bounds.limits(self.smoother.box)[0] == self.support[0]
        # Images lie below a bound, but nothing lies below an open end of the support.
        is_open = (extremes(low)[1] <= self.support[0]) & ~is_bounded
        if is_open.all():
            return self._below(high)
        low = np.where(is_open, -np.inf, low)
        return box_mass(self._below, low, high)

    def _below(self, points: np.ndarray) -> np.ndarray:
        images = self.smoother.with_near_images
        points = np.clip(points, *self.support)
        if self.smoother.is_gaussian:
            cost = len(self.split.shifts) if self.split else _MOST_SHIFTS
            found = self.gaussian_sums.below(points, exactly=self._by_pairs, cost=cost)
        else:
            found = self._by_pairs(images, points) / images.total
        return found * self.smoother.gain(images)

    def _by_pairs(self, images: Sample, points: np.ndarray) -> np.ndarray:
        """The sums over these rows of weight times the kernel's mass below each point."""
        if self.split is None:
            unbounded = replace(self.smoother, sample=images, box=(bounds.Axis(),) * images.d)
            return RowMasses(unbounded, {}).sums(np.full(points.shape, -np.inf), points)
        scales, rising, shifts, weights = self.split
        factors = [Factor(rising, (k,)) for k in range(images.d)]
        sums = KernelSums(images, FactorKernel(np.diag(scales), factors), OF_PEAK)
        result = np.zeros(len(points))
        step = max(1, _WORKSPACE // len(shifts))
        for start in range(0, len(points), step):
            shifted = (points[start : start + step, None] - shifts).reshape(-1, images.d)
            result[start : start + step] = sums.at(shifted).reshape(-1, len(shifts)) @ weights
        return result


def _split_product(form: Product, H: np.ndarray, rtol: float) -> _Split | None:
    """The kernel as a `_Split`, or None if that would take too many shifts.

    Only the Gaussian can be correlated. It is an uncorrelated one with its least variance, moved
    by a normal shift that has the rest.
    """
    h = np.sqrt(H.diagonal())
    variances, directions = np.linalg.eigh(H / h / h[:, None])
    excess = variances / variances[0] - 1
    spreads = np.sqrt(excess[excess > _ROUNDING])
    directions = directions[:, excess > _ROUNDING]
    rule = _normal_rule(spreads, max(rtol / 2 ** min(len(H), _MOST_LOWER_ENDS), FINEST))
    if rule is None:
        return None
    normal, weights = rule
    h = h * math.sqrt(variances[0])
    shifts = (normal * spreads) @ directions.T * h
    return _Split(form.deviation / h, form.kernel.profile.integral, shifts, weights)


def _normal_rule(spreads: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Nodes and weights for the mean, over standard normal z, of a smooth function of spreads z."""
    if not len(spreads):
        return np.zeros((1, 0)), np.ones(1)
    reach = gaussian.reach(_TAIL_SHARE * tolerance)
    steps = 2 * math.pi / reach / np.sqrt(1 + spreads**2)
    if np.log(2 * reach / steps + 1).sum() > math.log(_MOST_SHIFTS):
        return None
    nodes = grid_nodes([step * np.arange(-(reach // step), reach // step + 1) for step in steps])
    nodes = nodes[(nodes**2).sum(axis=1) <= reach**2 + 2 * len(steps)]
    weights = np.exp(-(nodes**2).sum(axis=1) / 2)
    return nodes, weights / weights.sum()
