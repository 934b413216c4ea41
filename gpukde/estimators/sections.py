"""Marginals and conditionals of a fixed-bandwidth estimate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpukde.engine import bounds
from gpukde.engine.bounds import BY_POINT, Box
from gpukde.engine.sample import Sample
from gpukde.estimators import edges
from gpukde.estimators.base import reweighted
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.gaussian import Monomial, whitener


@dataclass(eq=False)
class Section:
    """An estimate with some columns, often none, held at `fixed` values, over its mass there."""

    smoother: Smoother
    fixed: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.free = [k for k in range(self.smoother.sample.d) if k not in self.fixed]
        self.box: Box = tuple(self.smoother.box[k] for k in self.free)
        self.log_mass = 0.0
        if self.fixed:
            held = _marginal(self.smoother, list(self.fixed))
            self.log_mass = float(held.density(np.array([[*self.fixed.values()]]), log=True)[0])
            if not self.log_mass > -math.inf:
                raise ValueError(f"the estimate has no mass where the columns are {self.fixed}")

    def density(self, points: np.ndarray, log: bool) -> np.ndarray:
        if not self.fixed:
            return self.smoother.density(points, log)
        if not (log or self.smoother.is_positive):
            return self.smoother.density(self._whole(points), False) * math.exp(-self.log_mass)
        logs = self.smoother.density(self._whole(points), True) - self.log_mass
        return logs if log else np.exp(logs)

    def derivatives(self, points: np.ndarray, orders: Sequence[Monomial]) -> np.ndarray:
        whole = [tuple(self.free[k] for k in order) for order in orders]
        return self.smoother.derivatives(self._whole(points), whole) * math.exp(-self.log_mass)

    @cached_property
    def H(self) -> np.ndarray:
        return _gaussian_given(self.smoother, self.fixed)[1] if self.fixed else self.smoother.H

    @cached_property
    def rows(self) -> Sample:
        """The rows in the free columns, weighted by their nearness to the fixed values."""
        return _gaussian_given(self.smoother, self.fixed)[0] if self.fixed else self.smoother.sample

    def extent(self, bits: float) -> np.ndarray:
        return self.smoother.extent(bits)[:, self.free]

    @property
    def ends(self) -> np.ndarray:
        """The first and the last point at which a 1-D estimate can be above 0."""
        reach = self.extent(1)[:, 0]
        if self.smoother.kernel.base.decays:
            reach = np.where(
                np.isinf(self.smoother.kernel.base.breaks)[[0, -1]], [-np.inf, np.inf], reach
            )
        return np.clip(self.rows.limits[:, 0] + reach, *bounds.limits(self.box))

    def _whole(self, points: np.ndarray) -> np.ndarray:
        if not self.fixed:
            return points
        whole = np.empty((len(points), self.smoother.sample.d))
        whole[:, self.free], whole[:, list(self.fixed)] = points, list(self.fixed.values())
        return whole


def marginal(section: Section, kept: list[int]) -> Section:
    columns = [section.free[k] for k in kept] + list(section.fixed)
    fixed = {len(kept) + i: value for i, value in enumerate(section.fixed.values())}
    return Section(_marginal(section.smoother, columns), fixed)


def conditional(section: Section, values: dict[int, float]) -> Section:
    smoother = section.smoother
    fixed = section.fixed | {section.free[k]: value for k, value in values.items()}
    if not smoother.is_gaussian or any(smoother.box[k].is_bounded for k in fixed):
        return Section(smoother, fixed)
    # A Gaussian's conditional is a Gaussian, so this is an estimate like any other.
    rows, H = _gaussian_given(smoother, fixed)
    box = tuple(axis for k, axis in enumerate(smoother.box) if k not in fixed)
    return Section(replace(smoother, sample=rows, H=H, box=box, mass=1.0))


def _marginal(smoother: Smoother, kept: list[int]) -> Smoother:
    sample, mass = smoother.sample, smoother.mass
    for k, kernel in smoother.own.items():
        if k not in kept and smoother.box[k].has("linear", *BY_POINT):
            masses = edges.masses(
                smoother.box[k], kernel.profile, smoother.whiten[k, k], sample.rows[:, k]
            )
            mass *= float(sample.shares @ masses)
            sample = replace(sample, weights=sample.shares * masses, are_counts=False)
    hidden = smoother.hidden + sum(k not in kept for k in smoother.shared)
    H, box = smoother.H[np.ix_(kept, kept)], tuple(smoother.box[k] for k in kept)
    hidden *= not smoother.is_product
    return Smoother(sample.projected(kept), H, smoother.kernel, smoother.product, box, hidden, mass)


def _gaussian_given(smoother: Smoother, fixed: dict[int, float]) -> tuple[Sample, np.ndarray]:
    """The rows and the bandwidth of the conditional, if the kernel were Gaussian."""
    sample, H, held = smoother.sample, smoother.H, list(fixed)
    free = [k for k in range(sample.d) if k not in fixed]
    gaps = np.array(list(fixed.values())) - sample.rows[:, held]
    for gap, k in zip(gaps.T, held, strict=True):
        if (axis := smoother.box[k]).has("periodic"):
            gap -= np.round(gap / (axis.high - axis.low)) * (axis.high - axis.low)
    whiten = whitener(H[np.ix_(held, held)])
    y, slopes = gaps @ whiten.T, H[np.ix_(free, held)] @ whiten.T
    squared = (y**2).sum(axis=1)
    moved = replace(sample.projected(free), rows=sample.rows[:, free] + y @ slopes.T)
    if not smoother.is_gaussian:  # Only where the rows lie matters, and other tails are longer.
        squared = np.minimum(squared, 2 * np.sqrt(squared))
    return reweighted(moved, -squared / 2), H[np.ix_(free, free)] - slopes @ slopes.T
