"""Marginals and conditionals of a fixed-bandwidth estimate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import bounds, foreign
from gpukde.data.bounds import BY_POINT, Box
from gpukde.data.nodes import grid_nodes
from gpukde.data.sample import Sample
from gpukde.estimators.edges import Edge
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.gaussian import Monomial, log_peak, whitener

#: A conditional drops rows lighter than e^-690. They cannot matter above e^-this of a peak.
_DEEPEST = 600
#: This many bandwidths from 0, rounding starts to move a kernel by a share that matters.
_FAR = 1e4
#: Where a kernel is below 2^-this of its peak, its mass is lost in the rounding of a float64.
ALL_BITS = 56
#: A row at the very end of a compact kernel's reach may be beyond it by this factor.
_ROUNDING = 1 + 1e-9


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
        logs = self.alone.density(points - foreign.beside(points, self.origin), log=True)
        xp = foreign.namespace(points)
        # So far out, the rows that were too light to keep may be the nearest.
        far = xp.flatnonzero(logs < log_peak(whitener(self.H)) - _DEEPEST)
        if len(far):
            logs[far] = self._ratio(points.take(far, axis=0), log=True)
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
        return self.density(grid_nodes(axes), log=False).reshape(tuple(map(len, axes)))

    @cached_property
    def alone(self) -> Smoother | None:
        """An estimate in the free columns alone that is this one, with `origin` moved to 0.

        A Gaussian's conditional is a Gaussian, so it has one. Other conditionals have none.
        """
        if not self.fixed:
            return self.smoother
        if not self.smoother.is_gaussian:
            return None
        rows = self._centres(self.origin) if self.origin.any() else self.rows
        return replace(self.smoother, sample=rows, H=self.H, box=self.box, mass=1.0)

    @cached_property
    def origin(self) -> np.ndarray:
        """Correlation moves a conditional's kernels. Far from 0, that is done about this point."""
        origin = np.zeros(len(self.free))
        if not self.fixed:
            return origin
        far = np.where(self._cut.slopes.any(axis=1), _FAR * np.sqrt(self.H.diagonal()), np.inf)
        if np.isinf(far).all() or (np.abs(self.rows.limits) <= far).all():
            return origin
        _, heaviest = max(self.rows.each(_heaviest_row), key=lambda found: found[0])
        return np.where(np.abs(heaviest) > far, heaviest, origin)

    @property
    def H(self) -> np.ndarray:
        return self._cut.H if self.fixed else self.smoother.H

    @cached_property
    def rows(self) -> Sample:
        """The kernels' centres in the free columns, weighted by their nearness to the fixed."""
        return self._centres(np.zeros(len(self.free))) if self.fixed else self.smoother.sample

    def extent(self, bits: float) -> np.ndarray:
        """`Smoother.extent`, in the free columns."""
        return self.smoother.extent(bits)[:, self.free]

    @property
    def whole_support(self) -> np.ndarray:
        """A box, (2, d), that holds all of the mass that float64 can tell."""
        ends = self.rows.limits + self.extent(ALL_BITS)
        # One more float on each side, as the rows' rounding may be coarser than a kernel.
        ends = np.nextafter(ends, [[-np.inf], [np.inf]])
        return bounds.held_within(self.box, ends)

    @property
    def ends(self) -> np.ndarray:
        """The first and the last point at which a 1-D estimate can be above 0."""
        reach = self.extent(1)[:, 0]
        profile = self.smoother.kernel.base
        if profile.decays:
            reach = np.where(np.isinf(profile.breaks)[[0, -1]], [-np.inf, np.inf], reach)
        return bounds.held_within(self.box, self.rows.limits + reach[:, None])[:, 0]

    @cached_property
    def _cut(self) -> "Cut":
        return Cut(self.smoother.H, self.free, self.fixed)

    def _centres(self, origin: np.ndarray) -> Sample:
        """`rows`, less an origin."""
        smoother = self.smoother
        cut = self._cut
        if smoother.is_gaussian:
            log_factors = cut.gaussian_logs
        else:
            reach = np.abs(smoother.extent(1)[:, cut.held]).max(axis=0) * _ROUNDING
            log_factors = partial(
                cut.broad_logs, np.inf * reach if smoother.kernel.base.decays else reach
            )
        sample = smoother.with_every_image(cut.held).reweighted(log_factors)
        assert sample is not None  # The section has mass.
        if not cut.slopes.any():
            return sample.projected(self.free)
        return sample.moved(partial(cut.shifted, origin)).projected(self.free)

    @cached_property
    def is_alone_exact(self) -> bool:
        """Whether there is an estimate `alone`, and its rows' rounding is within the tolerance."""
        if self.alone is None or not self.fixed:
            return self.alone is not None
        rows = self.alone.sample
        rounding = np.spacing(np.abs(rows.limits).max(axis=0)) * self._cut.slopes.any(axis=1)
        # A kernel's log changes by its distance for each bandwidth that it is moved.
        distance = math.sqrt(2 * _DEEPEST)
        error = distance * np.linalg.norm(np.abs(self.alone.whiten) @ rounding)
        return bool(error < rows.settings.tolerance)

    def _ratio(self, points: Array, log: bool) -> Array:
        """The joint density over that of the fixed values."""
        whole = self._whole(points)
        if not (log or self.smoother.is_positive):
            return self.smoother.density(whole, log=False) * math.exp(-self.log_mass)
        logs = self.smoother.density(whole, log=True) - self.log_mass
        return logs if log else foreign.namespace(logs).exp(logs)

    def _whole(self, points: Array) -> Array:
        """The points with the fixed values in their columns."""
        whole = foreign.namespace(points).empty((len(points), self.smoother.sample.d))
        for j, k in enumerate(self.free):
            whole[:, k] = points[:, j]
        for k, value in self.fixed.items():
            whole[:, k] = value
        return whole


class Cut:
    """How an elliptical kernel is cut where some axes have fixed values. Rows have all the axes."""

    def __init__(self, H: np.ndarray, free: list[int], fixed: dict[int, float]) -> None:
        self.free = free
        self.held = held = list(fixed)
        self.values = np.array(list(fixed.values()))
        self.whiten = whitener(H[np.ix_(held, held)]) if held else np.zeros((0, 0))
        #: (free, held): how far a section moves for each whitened gap.
        self.slopes = H[np.ix_(free, held)] @ self.whiten.T
        #: The shape of a section.
        self.H = H[np.ix_(free, free)] - self.slopes @ self.slopes.T

    def gaps(self, rows: Array) -> Array:
        """The fixed values less each row's, (n, held)."""
        xp = foreign.namespace(rows)
        return xp.asarray(self.values) - rows.take(xp.asarray(np.array(self.held, int)), axis=1)

    def whitened_gaps(self, rows: Array) -> Array:
        return self.gaps(rows) @ foreign.beside(rows, self.whiten.T)

    def squared_distances(self, rows: Array) -> Array:
        y = self.whitened_gaps(rows)
        return foreign.namespace(rows).einsum("nk,nk->n", y, y)

    def shifts(self, rows: Array) -> Array:
        """From each row to the centre of its kernel's section, (n, free)."""
        return self.whitened_gaps(rows) @ foreign.beside(rows, self.slopes.T)

    def shifted(self, origin: np.ndarray, rows: Array) -> Array:
        """The rows with their sections' centres, less the origin, in the free columns."""
        result = rows.copy()
        shifts = self.shifts(rows)
        for j, k in enumerate(self.free):
            result[:, k] = (rows[:, k] - float(origin[j])) + shifts[:, j]
        return result

    def gaussian_logs(self, rows: Array) -> Array:
        """The logs of the heights of the rows' Gaussian kernels at the fixed values."""
        return -self.squared_distances(rows) / 2

    def broad_logs(self, reach: np.ndarray, rows: Array) -> Array:
        """Logs that stand in for any other kernel's, to show only where its mass may lie.

        They have the longest tails of any kernel, and are -inf beyond the reach on any held axis.
        """
        xp = foreign.namespace(rows)
        squared = self.squared_distances(rows)
        is_beyond = (xp.abs(self.gaps(rows)) > xp.asarray(reach)).any(axis=1)
        return xp.where(is_beyond, -np.inf, -xp.minimum(squared, 2 * xp.sqrt(squared)) / 2)


def _heaviest_row(rows: Array, weights: Array) -> tuple[float, np.ndarray]:
    index = int(weights.argmax())
    return float(weights[index]), foreign.to_host(rows[index])


def marginal(section: Section, kept: list[int]) -> Section:
    """Of these among the section's free columns."""
    columns = [section.free[k] for k in kept] + list(section.fixed)
    fixed = {len(kept) + i: value for i, value in enumerate(section.fixed.values())}
    return Section(_marginal(section.smoother, columns), fixed)


def conditional(section: Section, values: dict[int, float]) -> Section:
    """With these among the section's free columns fixed too."""
    fixed = section.fixed | {section.free[k]: value for k, value in values.items()}
    box = tuple(section.smoother.box[k] for k in fixed)
    within = bounds.wrapped(box, np.array([list(fixed.values())]))[0]
    return Section(section.smoother, dict(zip(fixed, within.tolist(), strict=True)))


def _marginal(smoother: Smoother, kept: list[int]) -> Smoother:
    sample = smoother.sample
    for k, edge in smoother.edges.items():
        if k not in kept and edge.axis.has("linear", *BY_POINT):
            # Kernels that vary with the point do not integrate to 1 for each row.
            weighted = sample.with_weights(partial(_times_masses, edge, k))
            sample = replace(weighted, faint=sample.faint)
    hidden = smoother.hidden + sum(k not in kept for k in smoother.shared)
    return replace(
        smoother,
        sample=sample.projected(kept),
        H=smoother.H[np.ix_(kept, kept)],
        box=tuple(smoother.box[k] for k in kept),
        hidden=0 if smoother.is_product else hidden,
        mass=smoother.mass * (sample.total / smoother.sample.total),
    )


def _times_masses(edge: Edge, k: int, rows: Array, weights: Array) -> Array:
    masses = foreign.beside(rows, edge.masses(foreign.to_host(rows[:, k])))
    return masses if weights is None else weights * masses
