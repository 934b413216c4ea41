"""A fixed-bandwidth estimate with any kernel and bounds, as sums for the engine."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpukde import kernels
from gpukde.bandwidth.result import Bandwidth
from gpukde.data import bounds
from gpukde.data.bounds import BY_POINT, BY_ROW, Box
from gpukde.data.sample import Sample
from gpukde.engine import compact_grids, density, hermite
from gpukde.engine.shaped import SPARE_BITS, FactorSums
from gpukde.estimators import edges
from gpukde.estimators.base import evaluated_where, logarithm
from gpukde.kernels import Kernel, gaussian
from gpukde.kernels.boundary import powers
from gpukde.kernels.factors import Factor, squared_reach
from gpukde.kernels.forms import Product, form_of, needs_diagonal
from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.profile import Profile


def suited(chosen: Bandwidth, kernel: Kernel, product: bool, box: Box, selected: bool) -> Bandwidth:
    """The bandwidth, checked against the kernel and bounds. A selected one may be narrowed."""
    H, d = chosen.H, len(box)
    correlated = np.count_nonzero(H, axis=0) > 1
    if correlated.any() and needs_diagonal(kernel, product):
        raise ValueError(f"a product of {kernel.name} kernels needs a diagonal bandwidth matrix")
    for k, axis in enumerate(box):
        if axis.is_bounded and correlated[k]:
            raise ValueError(
                f"axis {k} is bounded, so the bandwidth must not correlate it with others"
            )
        if not kernel.symmetric and axis.has("reflect", "linear"):
            raise ValueError(
                f"the {kernel.name} kernel is not symmetric, so it takes only periodic bounds"
            )
        most = (axis.high - axis.low) / 2 * kernels.get("biweight").deviation
        if axis.has(*BY_POINT, *BY_ROW) and chosen.h[k] > most * (1 + 1e-9):
            if not selected:
                raise ValueError(
                    f"with these boundary kernels, h for axis {k} can be at most {most:.6g}"
                )
            H = H * np.where(np.eye(d)[k], most**2 / H[k, k], 1)
            note = f"h for axis {k} is held at the most that its boundary kernels allow."
            chosen = replace(chosen, H=H, notes=(*chosen.notes, note))
    return chosen


@dataclass(eq=False)
class Smoother:
    sample: Sample
    H: np.ndarray
    kernel: Kernel
    product: bool
    box: Box
    hidden: int = 0  # axes of a spherical kernel that a marginal has integrated out
    mass: float = 1.0  # what the rows' weights add up to

    def __post_init__(self) -> None:
        #: The axes with boundary kernels, each with the kernel that it has far from its ends.
        self.own = {
            k: kernels.get("biweight") if axis.has(*BY_POINT, *BY_ROW) else self.kernel
            for k, axis in enumerate(self.box)
            if axis.has("linear", *BY_POINT, *BY_ROW)
        }
        self.shared = tuple(k for k in range(len(self.H)) if k not in self.own)
        self.form = form_of(self.kernel, len(self.shared), self.product, self.hidden)
        self.is_product = isinstance(self.form, Product)
        self.is_gaussian = self.kernel.name == "gaussian" and not self.own
        self.is_bounded = any(axis.is_bounded for axis in self.box)
        self.is_positive = not self.own and self.kernel.order <= 2

    @cached_property
    def whiten(self) -> np.ndarray:
        """Takes differences to the kernel's standard form."""
        deviations = [self.own.get(k, self.form).deviation for k in range(len(self.H))]
        return gaussian.whitener(self.H) * np.array(deviations)[:, None]

    def density(self, points: np.ndarray, log: bool) -> np.ndarray:
        def within(points: np.ndarray) -> np.ndarray:
            if not self.is_positive:
                values = self._signed(self._near, points, [*self.own], self._factors()[0])
                return logarithm(values) if log else values
            values = self._positive(self._near, points, log)
            if self._near is not self.sample and self.kernel.base.decays:
                # Far in the tails, even the images of rows that are far from the bounds matter.
                floor = self._log_peak - math.log(len(self.sample.rows)) - SPARE_BITS * math.log(2)
                low = np.flatnonzero(values < (floor if log else math.exp(min(floor, 700))))
                if len(low := low[self._by_bounds(points[low])]):
                    values[low] = self._positive(self._every, points[low], log)
            return values

        points = bounds.wrapped(self.box, points)
        keep = bounds.inside(self.box, points) if self.is_bounded else None
        return evaluated_where(within, points, keep, -np.inf if log else 0.0)

    def derivatives(self, points: np.ndarray, orders: Sequence[Monomial]) -> np.ndarray:
        """(m, len(orders))."""
        order, name = max(map(len, orders)), self.kernel.name
        if order > self.kernel.derivatives:
            raise ValueError(
                f"the {name} kernel has {self.kernel.derivatives} continuous derivative(s), and "
                f"this needs {order}; use a smoother one, such as 'triweight' or 'gaussian'"
            )
        if order and self.own:
            raise ValueError("boundary kernels give no derivatives; use boundary='reflect'")

        def within(points: np.ndarray) -> np.ndarray:
            if self.is_gaussian:
                return density.derivatives(self._near, self.H, points, orders) * self._gain(
                    self._near
                )
            return np.column_stack([self._derivative(points, each) for each in orders])

        points = bounds.wrapped(self.box, points)
        keep = bounds.inside(self.box, points) if self.is_bounded else None
        return evaluated_where(within, points, keep, 0.0)

    def on_grid(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """The density, to a tolerance relative to its peak."""
        corners = np.array([[x[0], x[-1]] for x in axes]).T
        if not np.array_equal(bounds.wrapped(self.box, corners), corners):
            return self._at_nodes(axes)  # Once wrapped, they are not evenly spaced.
        if (
            self.is_gaussian
            and self.is_bounded
            and math.prod(map(len, axes)) < len(self.sample.rows)
        ):
            values = self._by_mirrored_nodes(density.grid_nodes(axes)).reshape(
                tuple(map(len, axes))
            )
        elif self.is_gaussian:
            values = density.on_grid(self._near, self.H, axes)
            values *= self._gain(self._near)
        else:
            found = (
                None
                if self.own
                else compact_grids.sums(self._near, self.whiten, self._factors()[0], axes)
            )
            if found is None:
                return self._at_nodes(axes)
            values = (np.maximum(found, 0) if self.is_positive else found) * math.exp(
                self._log_unit
            )
        for k, (x, axis) in enumerate(zip(axes, self.box, strict=True)):
            if axis.is_bounded:
                np.moveaxis(values, k, 0)[(x < axis.low) | (x > axis.high)] = 0
        return values

    def extent(self, bits: float) -> np.ndarray:
        """How far a kernel reaches down and up each axis before it is below 2^-bits: (2, d)."""
        widths = np.linalg.norm(np.linalg.inv(self.whiten), axis=1)
        profiles = [self.own.get(k, self.kernel).base for k in range(len(widths))]
        ends = np.array([profile.finite_breaks(bits)[[0, -1]] for profile in profiles]).T
        # Scott's kernels reach a whole width from the boundary.
        doubled = [k in self.own and not profile.decays for k, profile in enumerate(profiles)]
        return ends * widths * np.where(doubled, 2, 1)

    @property
    def images(self) -> tuple[Sample, float]:
        """The rows and the images that matter, and the factor that makes a sum a probability."""
        return self._near, self.mass / self.sample.total

    def _at_nodes(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        return self.density(density.grid_nodes(axes), False).reshape(tuple(map(len, axes)))

    def _by_mirrored_nodes(self, nodes: np.ndarray) -> np.ndarray:
        """The kernel is symmetric, so the nodes' images can stand for those of the rows."""
        low, high = bounds.limits(self.box)
        reach = gaussian.reach_for_peak(self.sample.settings.tolerance / 8, len(low))
        points, origins = bounds.images(
            np.clip(nodes, low, high), self.box, self.whiten.diagonal(), reach, False
        )
        finer = self.sample.with_settings(rtol=self.sample.settings.rtol / 2 ** len(low))
        values = np.maximum(density.derivatives(finer, self.H, points, [()])[:, 0], 0) * self.mass
        return values[: len(nodes)] + np.bincount(origins, values[len(nodes) :], len(nodes))

    def edge(self, k: int) -> tuple[bounds.Axis, Profile, float]:
        """What the functions of `edges` take first, for an axis with boundary kernels."""
        return self.box[k], self.own[k].profile, self.whiten[k, k]

    def with_every_image(self, axes: Sequence[int]) -> Sample:
        """The rows and all their images beside the bounds of these axes."""
        box = tuple(axis if k in axes else bounds.Axis() for k, axis in enumerate(self.box))
        return bounds.with_images(self.sample, box, self.whiten.diagonal(), self._reach, True)

    def _factors(self, order: Monomial = ()) -> list[list[Factor]]:
        return self.form.factors(self.shared, order)

    @cached_property
    def _reach(self) -> float:
        rtol = self.sample.settings.tolerance
        bits = math.log2(len(self.sample.rows) / (0.05 * rtol)) + SPARE_BITS
        own = [Factor(kernel.profile, (k,)) for k, kernel in self.own.items()]
        if self.kernel.name == "gaussian" and not own:
            return gaussian.reach(2**-bits)
        each = [squared_reach([factor], bits) for factor in [*self._factors()[0], *own]]
        return math.sqrt(max(each)) * (1 + bool(own))

    @cached_property
    def _near(self) -> Sample:
        if not self.is_bounded:
            return self.sample
        return bounds.with_images(self.sample, self.box, self.whiten.diagonal(), self._reach, False)

    @cached_property
    def _every(self) -> Sample:
        return self.with_every_image(range(len(self.box)))

    def _by_bounds(self, points: np.ndarray) -> np.ndarray:
        """Which points may be as near to an image that `_near` lacks as they are to any row."""
        margins = self._reach / self.whiten.diagonal()
        low, high = bounds.limits(self.box)
        wraps = any(axis.has("periodic") for axis in self.box)
        return ((points < low + margins) | (points > high - margins)).any(axis=1) | wraps

    def _gain(self, images: Sample) -> float:
        """What undoes the engine's division by the weight of the rows and the images together."""
        return self.mass * (1 if images is self.sample else images.total / self.sample.total)

    @cached_property
    def _log_unit(self) -> float:
        return float(np.log(self.whiten.diagonal()).sum()) + math.log(self.mass / self.sample.total)

    @cached_property
    def _log_peak(self) -> float:
        return gaussian.log_peak(gaussian.whitener(self.H))

    def _positive(self, images: Sample, points: np.ndarray, log: bool) -> np.ndarray:
        if self.is_gaussian:
            values, gain = density.density(images, self.H, points, log), self._gain(images)
            if gain == 1:
                return values
            return values + math.log(gain) if log else values * gain
        sums = FactorSums(images, self.whiten, self._factors()[0], len(points))
        logs = sums.logs_at(points) + self._log_unit
        return logs if log else np.exp(logs)

    def _signed(
        self, sample: Sample, points: np.ndarray, axes: list[int], factors: list[Factor]
    ) -> np.ndarray:
        """The estimate from these factors and the boundary kernels of these axes."""
        found = self._on_one_lattice(sample, points, axes, factors)
        if found is None and not axes:
            found = FactorSums(sample, self.whiten, factors, len(points)).at(points)
        if found is not None:
            return found * math.exp(self._log_unit)
        (k, *rest), result = axes, np.zeros(len(points))
        for targets, rows, part in edges.parts(*self.edge(k), points[:, k], sample.rows[:, k]):
            if not len(targets.which) or (
                rows and not np.any(rows.coefficients * np.ones(len(rows.which)))
            ):
                continue
            chosen = sample
            if rows:
                weights = np.ones(len(sample.rows)) if sample.weights is None else sample.weights
                weights = weights[rows.which] * rows.coefficients
                chosen = replace(sample, rows=_moved(sample.rows, k, rows), weights=weights)
            found = self._signed(
                chosen, _moved(points, k, targets), rest, [*factors, Factor(part, (k,))]
            )
            result[targets.which] += targets.coefficients * found
        return result

    def _on_one_lattice(
        self, sample: Sample, points: np.ndarray, axes: list[int], factors: list[Factor]
    ) -> np.ndarray | None:
        """The sums of `_signed`, if all its parts are Gaussians times polynomials; else None."""
        # The parts double with each axis, and only a lattice makes them cheap.
        if (axes and sample.d > 3) or any(self.box[k].has(*BY_POINT, *BY_ROW) for k in axes):
            return None
        # Between bounds less than a bandwidth apart, the line is steep and magnifies errors.
        if any((self.box[k].high - self.box[k].low) * self.whiten[k, k] < 1 for k in self.own):
            return None
        parts = [[Factor(each, (k,)) for each in powers(self.own[k].profile)[:2]] for k in axes]
        found = hermite.sums(
            sample, self.whiten, [[*factors, *each] for each in itertools.product(*parts)], points
        )
        if found is None:
            return None
        for k in reversed(axes):
            a, b = edges.lines(*self.edge(k), points[:, k])
            found = [a * one + b * t for one, t in zip(found[::2], found[1::2], strict=True)]
        return found[0]

    def _derivative(self, points: np.ndarray, order: Monomial) -> np.ndarray:
        """By the chain rule, from the derivatives along the standard form's axes."""
        terms: dict[Monomial, float] = {(): 1.0}
        for j in order:
            column: hermite.Polynomial = {
                (k,): entry for k, entry in enumerate(self.whiten[:, j]) if entry
            }
            terms = hermite.times(terms, column)
        return sum(
            (
                coefficient * self._signed(self._near, points, [*self.own], factors)
                for axes, coefficient in terms.items()
                for factors in self._factors(axes)
            ),
            np.zeros(len(points)),
        )


def _moved(points: np.ndarray, k: int, side: edges.Side) -> np.ndarray:
    chosen = points.take(side.which, axis=0)
    if side.moved_to is not None:
        chosen[:, k] = side.moved_to
    return chosen
