"""The masses of boxes from the engine's sums, where a kernel's cdf is a product over the axes."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.data import bounds
from gpukde.data.sample import Sample, extremes
from gpukde.engine.cumulative import Cumulative
from gpukde.engine.density import grid_nodes
from gpukde.engine.shaped import FactorSums
from gpukde.estimators.row_masses import MOST_JOINED, RowMasses, box_mass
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


class _Split(NamedTuple):
    """A kernel as a product over the axes, which integrates exactly, averaged over shifts."""

    scales: np.ndarray  # (d,): of the product's factors
    rising: Profile  # the cdf of each factor
    shifts: np.ndarray  # (k, d)
    weights: np.ndarray  # (k,)


class KernelSums:
    """For estimates that are a weighted sum of one kernel, with images at any bounds."""

    def __init__(self, smoother: Smoother, split: _Split | None) -> None:
        self.smoother = smoother
        self.split = split
        # One more float on each side, as the rows' rounding may be coarser than a kernel.
        ends = smoother.sample.limits + smoother.extent(56)
        ends = np.nextafter(ends, [[-np.inf], [np.inf]])
        self.support = bounds.held_within(smoother.box, ends)

    @classmethod
    def of(cls, smoother: Smoother) -> "KernelSums | None":
        """None if the estimate is not of that kind."""
        form, d = smoother.form, smoother.sample.d
        if smoother.own:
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
        count = int((low > self.support[0]).any(axis=0).sum())
        return count <= _MOST_LOWER_ENDS and len(self.split.shifts) << count <= _MOST_SHIFTS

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
        images, unit = self.smoother.images
        points = np.clip(points, *self.support)
        repeats = len(self.split.shifts) if self.split else _MOST_SHIFTS
        found = self._lattice.at(points, repeats) if self.smoother.is_gaussian else None
        if found is None:
            return unit * self._by_pairs(images, points)
        result, outside = found
        if len(outside):
            result += self._by_pairs(images.subset(outside), points)
        return unit * result

    def _by_pairs(self, images: Sample, points: np.ndarray) -> np.ndarray:
        if self.split is None:
            unbounded = replace(self.smoother, sample=images, box=(bounds.Axis(),) * images.d)
            masses = RowMasses(unbounded, {}).masses(np.full(points.shape, -np.inf), points)
            return masses / unbounded.images[1]
        scales, rising, shifts, weights = self.split
        factors = [Factor(rising, (k,)) for k in range(images.d)]
        sums = FactorSums(images, np.diag(scales), factors, len(points) * len(shifts))
        result, step = np.zeros(len(points)), max(1, (1 << 20) // len(shifts))
        for start in range(0, len(points), step):
            shifted = (points[start : start + step, None] - shifts).reshape(-1, images.d)
            result[start : start + step] = sums.at(shifted).reshape(-1, len(shifts)) @ weights
        return result

    @cached_property
    def _lattice(self) -> Cumulative:
        return Cumulative(self.smoother.images[0], self.smoother.H)


def _split_product(form: Product, H: np.ndarray, rtol: float) -> _Split | None:
    """Only the Gaussian can be correlated. Shifts take all but its least variance.

    The result is None if they would be too many.
    """
    h = np.sqrt(H.diagonal())
    variances, directions = np.linalg.eigh(H / h / h[:, None])
    excess = variances / variances[0] - 1
    spreads, directions = np.sqrt(excess[excess > 1e-13]), directions[:, excess > 1e-13]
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
    reach = gaussian.reach(0.1 * tolerance)
    steps = 2 * math.pi / reach / np.sqrt(1 + spreads**2)
    if np.log(2 * reach / steps + 1).sum() > math.log(_MOST_SHIFTS):
        return None
    nodes = grid_nodes([step * np.arange(-(reach // step), reach // step + 1) for step in steps])
    nodes = nodes[(nodes**2).sum(axis=1) <= reach**2 + 2 * len(steps)]
    weights = np.exp(-(nodes**2).sum(axis=1) / 2)
    return nodes, weights / weights.sum()
