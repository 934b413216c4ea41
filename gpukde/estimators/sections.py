"""Marginals and conditionals of a fixed-bandwidth estimate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.data import bounds, foreign
from gpukde.data.bounds import BY_POINT, Box
from gpukde.data.sample import Sample
from gpukde.engine.density import grid_nodes
from gpukde.estimators import edges
from gpukde.estimators.base import logarithm, reweighted
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.gaussian import Monomial, log_peak, whitener

#: A conditional drops rows lighter than e^-690. They cannot matter above e^-this of a peak.
_DEEPEST = 600
#: This many bandwidths from 0, rounding starts to move a kernel by a share that matters.
_FAR = 1e4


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
        if not (self.alone and self.is_alone_exact):
            return self._ratio(points, log)
        logs = self.alone.density(points - foreign.beside(points, self.origin), True)
        xp = foreign.namespace(points)
        # So far out, the rows that were too light to keep may be the nearest.
        far = xp.flatnonzero(logs < log_peak(whitener(self.H)) - _DEEPEST)
        if len(far):
            logs[far] = self._ratio(points.take(far, axis=0), True)
        return logs if log else xp.exp(logs)

    def derivatives(self, points: np.ndarray, orders: Sequence[Monomial]) -> np.ndarray:
        if not self.fixed:
            return self.smoother.derivatives(points, orders)
        if self.alone is not None:
            return self.alone.derivatives(points - foreign.beside(points, self.origin), orders)
        whole = [tuple(self.free[k] for k in order) for order in orders]
        return self.smoother.derivatives(self._whole(points), whole) * math.exp(-self.log_mass)

    def on_grid(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """The density, to a tolerance relative to its peak."""
        if not self.fixed:
            return self.smoother.on_grid(axes)
        if self.alone is not None and not self.origin.any():
            return self.alone.on_grid(axes)
        return self.density(grid_nodes(axes), False).reshape(tuple(map(len, axes)))

    @cached_property
    def alone(self) -> Smoother | None:
        """An estimate in the free columns alone that is this one, with `origin` moved to 0.

        A Gaussian's conditional is a Gaussian, so it has one. Other conditionals have none.
        """
        if not self.fixed:
            return self.smoother
        if not self.smoother.is_gaussian:
            return None
        rows = self._moved_rows(self.origin)
        return replace(self.smoother, sample=rows, H=self.H, box=self.box, mass=1.0)

    @cached_property
    def origin(self) -> np.ndarray:
        """Correlation moves a conditional's kernels. Far from 0, that is done about this point."""
        if not self.fixed or not self._given.slopes.any():
            return np.zeros(len(self.free))
        heaviest = self.rows.rows[self.rows.shares.argmax()]
        is_moved = self._given.slopes.any(axis=1)
        return heaviest * (is_moved & (np.abs(heaviest) > _FAR * np.sqrt(self.H.diagonal())))

    @cached_property
    def H(self) -> np.ndarray:
        return self._given.H if self.fixed else self.smoother.H

    @cached_property
    def rows(self) -> Sample:
        """The rows in the free columns, weighted by their nearness to the fixed values."""
        return self._moved_rows(np.zeros(len(self.free))) if self.fixed else self.smoother.sample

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
        return bounds.held_within(self.box, self.rows.limits + reach[:, None])[:, 0]

    @cached_property
    def _given(self) -> "Given":
        return Given.of(self.smoother.H, self.free, list(self.fixed))

    def _moved_rows(self, origin: np.ndarray) -> Sample:
        """The centres of the kernels' sections, less `origin`."""
        smoother, held = self.smoother, list(self.fixed)
        sample, log_weights = unweighted(smoother.with_every_image(held))
        gaps = np.array(list(self.fixed.values())) - sample.rows[:, held]
        shifts, squared = self._given.sections(gaps)
        if smoother.is_gaussian:
            logs = -squared / 2
        else:
            # Only where the rows lie matters, and other tails are longer.
            logs = -np.minimum(squared, 2 * np.sqrt(squared)) / 2
            if not smoother.kernel.base.decays:
                reach = np.abs(smoother.extent(1)[:, held]).max(axis=0)
                logs[(np.abs(gaps) > reach * (1 + 1e-9)).any(axis=1)] = -np.inf
        centres = (sample.rows[:, self.free] - origin) + shifts
        return reweighted(replace(sample.projected(self.free), rows=centres), logs + log_weights)

    @cached_property
    def is_alone_exact(self) -> bool:
        """Whether there is an estimate `alone`, and its rows' rounding is within the tolerance."""
        if self.alone is None or not self.fixed:
            return self.alone is not None
        rows = self.alone.sample
        rounding = np.spacing(np.abs(rows.limits).max(axis=0)) * self._given.slopes.any(axis=1)
        # A kernel's log changes by its distance for each bandwidth that it is moved.
        distance = math.sqrt(2 * _DEEPEST)
        error = distance * np.linalg.norm(np.abs(self.alone.whiten) @ rounding)
        return bool(error < rows.settings.tolerance)

    def _ratio(self, points: np.ndarray, log: bool) -> np.ndarray:
        """The joint density over that of the fixed values."""
        whole = self._whole(foreign.to_host(points))
        if not (log or self.smoother.is_positive):
            return self.smoother.density(whole, False) * math.exp(-self.log_mass)
        logs = self.smoother.density(whole, True) - self.log_mass
        return foreign.beside(points, logs if log else np.exp(logs))

    def _whole(self, points: np.ndarray) -> np.ndarray:
        whole = np.empty((len(points), self.smoother.sample.d))
        whole[:, self.free], whole[:, list(self.fixed)] = points, list(self.fixed.values())
        return whole


class Given(NamedTuple):
    """How an elliptical kernel is cut when some of its axes are held fixed."""

    whiten: np.ndarray  # of the held axes
    slopes: np.ndarray  # (free, held): how far the section moves for each whitened gap
    H: np.ndarray  # the section's shape

    @classmethod
    def of(cls, H: np.ndarray, free: list[int], held: list[int]) -> "Given":
        whiten = whitener(H[np.ix_(held, held)])
        slopes = H[np.ix_(free, held)] @ whiten.T
        return cls(whiten, slopes, H[np.ix_(free, free)] - slopes @ slopes.T)

    def sections(self, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the held values less each row: its section's shift, and its squared distance."""
        y = gaps @ self.whiten.T
        return y @ self.slopes.T, np.einsum("nk,nk->n", y, y)


def unweighted(sample: Sample) -> tuple[Sample, np.ndarray]:
    """All the rows without their weights, and the weights' logs. The faintest have only logs.

    A condition may favour a faint row over all others. Negative weights stay with their rows.
    """
    rows, weights = sample.rows, sample.weights
    if weights is None:
        return sample, np.zeros(len(rows))
    signs, logs = np.sign(weights), logarithm(np.abs(weights))
    if sample.faint:
        rows, logs = np.vstack([rows, sample.faint[0]]), np.append(logs, sample.faint[1])
        signs = np.append(signs, np.ones(len(sample.faint[1])))
    return replace(sample, rows=rows, weights=signs, faint=None), logs


def marginal(section: Section, kept: list[int]) -> Section:
    columns = [section.free[k] for k in kept] + list(section.fixed)
    fixed = {len(kept) + i: value for i, value in enumerate(section.fixed.values())}
    return Section(_marginal(section.smoother, columns), fixed)


def conditional(section: Section, values: dict[int, float]) -> Section:
    fixed = section.fixed | {section.free[k]: value for k, value in values.items()}
    box = tuple(section.smoother.box[k] for k in fixed)
    within = bounds.wrapped(box, np.array([list(fixed.values())]))[0]
    return Section(section.smoother, dict(zip(fixed, within.tolist(), strict=True)))


def _marginal(smoother: Smoother, kept: list[int]) -> Smoother:
    sample, mass = smoother.sample, smoother.mass
    for k in smoother.own:
        if k not in kept and smoother.box[k].has("linear", *BY_POINT):
            masses = edges.masses(*smoother.edge(k), sample.rows[:, k])
            mass *= float(sample.shares @ masses)
            sample = replace(sample, weights=sample.shares * masses, are_counts=False)
    hidden = smoother.hidden + sum(k not in kept for k in smoother.shared)
    H, box = smoother.H[np.ix_(kept, kept)], tuple(smoother.box[k] for k in kept)
    hidden *= not smoother.is_product
    return Smoother(sample.projected(kept), H, smoother.kernel, smoother.product, box, hidden, mass)
