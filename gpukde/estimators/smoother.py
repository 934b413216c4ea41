"""A fixed-bandwidth estimate with any kernel and bounds, as sums for the engine."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gpukde import kernels
from gpukde.backends.base import Array
from gpukde.backends.threads import run_all, slices
from gpukde.bandwidth.result import Bandwidth
from gpukde.data import bounds, foreign
from gpukde.data.bounds import BY_POINT, BY_ROW, Box
from gpukde.data.nodes import grid_nodes
from gpukde.data.sample import Sample
from gpukde.data.stores import Block
from gpukde.engine import OF_PEAK, Accuracy, FactorKernel, KernelSums
from gpukde.estimators.edges import Edge, Side
from gpukde.estimators.estimate import evaluated_where, logarithm
from gpukde.kernels import Kernel, gaussian, polynomials
from gpukde.kernels.boundary import powers
from gpukde.kernels.factors import Factor, squared_reach
from gpukde.kernels.forms import Product, form_of, needs_diagonal
from gpukde.kernels.gaussian import Monomial

#: Scott's boundary kernels are made from this one, which their axis has throughout.
_SCOTT_KERNEL = "biweight"
#: The images near the bounds serve any density above 2^-this of one row's own peak.
_SPARE_BITS = 12
#: The images that are left out may add this share of the tolerance.
_IMAGES_SHARE = 0.05
#: A bandwidth that was set at a limit may be above it by this factor, through rounding.
_ROUNDING = 1 + 1e-9
#: Above this many dimensions there is no lattice, on which many sums cost little more than one.
_MOST_LATTICE_AXES = 3
#: The arrays for those near a bound, among this many points, stay in the cache.
_CACHED_POINTS = 1 << 17


def suited(chosen: Bandwidth, kernel: Kernel, product: bool, box: Box, selected: bool) -> Bandwidth:
    """The bandwidth, checked against the kernel and bounds. A selected one may be narrowed."""
    correlated = np.count_nonzero(chosen.H, axis=0) > 1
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
        if kernel.order > 2 and axis.has("linear"):
            # Its second moment is 0, so no line restores the first two at some depth inside.
            raise ValueError(
                f"the {kernel.name} kernel's order is above 2, so its linear boundary kernel "
                "would be infinite near a bound; use boundary='reflect', or kernel='gaussian'"
            )
        most = (axis.high - axis.low) / 2 * kernels.get(_SCOTT_KERNEL).deviation
        if axis.has(*BY_POINT, *BY_ROW) and chosen.h[k] > most * _ROUNDING:
            if not selected:
                raise ValueError(
                    f"with these boundary kernels, h for axis {k} can be at most {most:.6g}"
                )
            H = chosen.H.copy()
            H[k, k] = most**2
            note = f"h for axis {k} is held at the most that its boundary kernels allow."
            chosen = replace(chosen, H=H, notes=(*chosen.notes, note))
    return chosen


@dataclass(eq=False)
class Smoother:
    """Points may be on the host or the GPU. Boundary kernels give their results on the host."""

    sample: Sample
    H: np.ndarray
    kernel: Kernel
    product: bool
    box: Box
    hidden: int = 0  # axes of a spherical kernel that a marginal has integrated out
    mass: float = 1.0  # what the rows' weights add up to

    def __post_init__(self) -> None:
        # The axes with boundary kernels, each with the kernel that it has far from its ends.
        own = {
            k: kernels.get(_SCOTT_KERNEL) if axis.has(*BY_POINT, *BY_ROW) else self.kernel
            for k, axis in enumerate(self.box)
            if axis.has("linear", *BY_POINT, *BY_ROW)
        }
        self._own_kernels = own
        #: The other axes, which share one kernel of this form.
        self.shared = tuple(k for k in range(len(self.H)) if k not in own)
        self.form = form_of(self.kernel, len(self.shared), self.product, self.hidden)
        self.is_product = isinstance(self.form, Product)
        self.is_gaussian = self.kernel.name == "gaussian" and not own
        self.is_bounded = any(axis.is_bounded for axis in self.box)
        self.is_positive = not own and self.kernel.order <= 2

    @cached_property
    def whiten(self) -> np.ndarray:
        """Takes differences to the kernel's standard form."""
        deviations = [self._own_kernels.get(k, self.form).deviation for k in range(len(self.H))]
        return gaussian.whitener(self.H) * np.array(deviations)[:, None]

    @cached_property
    def edges(self) -> dict[int, Edge]:
        """The axes with boundary kernels."""
        return {
            k: Edge(self.box[k], kernel.profile, float(self.whiten[k, k]))
            for k, kernel in self._own_kernels.items()
        }

    def density(self, points: Array, log: bool) -> Array:
        evaluate = self._positive_density if self.is_positive else self._signed_density
        return self._within_bounds(partial(evaluate, log=log), points, -np.inf if log else 0.0)

    def derivatives(self, points: Array, orders: Sequence[Monomial]) -> Array:
        """A column for each of the orders, (m, len(orders))."""
        order = max(map(len, orders))
        if order > self.kernel.derivatives:
            raise ValueError(
                f"the {self.kernel.name} kernel has {self.kernel.derivatives} continuous "
                f"derivative(s), and this needs {order}; use a smoother one, such as 'triweight' "
                "or 'gaussian'"
            )
        if self.edges:
            raise ValueError("boundary kernels give no derivatives; use boundary='reflect'")

        def evaluate(points: Array) -> Array:
            if not self.is_gaussian:
                columns = [self._derivative(points, each) for each in orders]
                return foreign.namespace(points).stack(columns, axis=1)
            sums = KernelSums(self.with_near_images, self.H, OF_PEAK)
            return sums.derivatives_at(points, orders) * self.gain(self.with_near_images)

        return self._within_bounds(evaluate, points, 0.0)

    def on_grid(self, axes: Sequence[np.ndarray]) -> Array:
        """The density, to a tolerance relative to its peak."""
        shape = tuple(map(len, axes))
        corners = np.array([[x[0], x[-1]] for x in axes]).T
        # Once they are wrapped into a period, the nodes are not evenly spaced.
        if self.edges or not np.array_equal(bounds.wrapped(self.box, corners), corners):
            return self.density(grid_nodes(axes), log=False).reshape(shape)
        if not self.is_gaussian:
            sums = KernelSums(
                self.with_near_images, FactorKernel(self.whiten, self.factors), OF_PEAK
            )
            values = sums.on_grid(axes) * math.exp(self.log_unit)
            if self.is_positive:
                values = foreign.namespace(values).maximum(values, 0)
        elif self.is_bounded and math.prod(shape) < self.sample.n:
            values = self._by_mirrored_nodes(grid_nodes(axes)).reshape(shape)
        else:
            values = KernelSums(self.with_near_images, self.H, OF_PEAK).on_grid(axes)
            values *= self.gain(self.with_near_images)
        for k, (x, axis) in enumerate(zip(axes, self.box, strict=True)):
            if axis.is_bounded:
                outside = foreign.beside(values, np.flatnonzero((x < axis.low) | (x > axis.high)))
                values[(*[slice(None)] * k, outside)] = 0
        return values

    def extent(self, bits: float) -> np.ndarray:
        """How far a kernel reaches down and up each axis before it is below 2^-bits: (2, d)."""
        widths = np.linalg.norm(np.linalg.inv(self.whiten), axis=1)
        profiles = [self._own_kernels.get(k, self.kernel).base for k in range(len(widths))]
        ends = np.array([profile.finite_breaks(bits)[[0, -1]] for profile in profiles]).T
        # Scott's kernels reach a whole width from the boundary.
        doubled = [k in self.edges and not profile.decays for k, profile in enumerate(profiles)]
        return ends * widths * np.where(doubled, 2, 1)

    @cached_property
    def with_near_images(self) -> Sample:
        """The rows, and those of their images beyond the bounds that reach back inside."""
        if not self.is_bounded:
            return self.sample
        scales = self.whiten.diagonal()
        return bounds.with_images(self.sample, self.box, scales, self._reach, every=False)

    def with_every_image(self, axes: Sequence[int]) -> Sample:
        """The rows and all their images beside the bounds of these axes."""
        box = tuple(axis if k in axes else bounds.Axis() for k, axis in enumerate(self.box))
        return bounds.with_images(self.sample, box, self.whiten.diagonal(), self._reach, every=True)

    @property
    def log_floor(self) -> float:
        """The log of the least density that the near images serve, if the kernel has tails."""
        log_peak = gaussian.log_peak(gaussian.whitener(self.H))
        return log_peak - math.log(self.sample.n * 2**_SPARE_BITS)

    def images_of(self, points: np.ndarray, every: bool) -> tuple[np.ndarray, np.ndarray]:
        """The points followed by their `bounds.images`, and the point that each one comes from."""
        scales = self.whiten.diagonal()
        images, origins = bounds.images(points, self.box, scales, self._reach, every)
        return images, np.r_[np.arange(len(points)), origins]

    def gain(self, images: Sample) -> float:
        """What undoes the engine's division by the weight of the rows and the images together."""
        return self.mass * (1 if images is self.sample else images.total / self.sample.total)

    @cached_property
    def _with_all_images(self) -> Sample:
        return self.with_every_image(range(len(self.box)))

    @property
    def factors(self) -> list[Factor]:
        """The kernel on the shared axes."""
        return self.form.factors(self.shared, ())[0]

    @cached_property
    def _reach(self) -> float:
        """The distance, in the standard form, beyond which an image does not matter."""
        error = _IMAGES_SHARE * self.sample.settings.tolerance
        bits = math.log2(self.sample.n / error) + _SPARE_BITS
        if self.is_gaussian:
            return gaussian.reach(2**-bits)
        own = [Factor(edge.kernel, (k,)) for k, edge in self.edges.items()]
        reach = math.sqrt(max(squared_reach([factor], bits) for factor in [*self.factors, *own]))
        return 2 * reach if own else reach

    @cached_property
    def log_unit(self) -> float:
        """The log of what makes a sum of weight times factors a density."""
        return float(np.log(self.whiten.diagonal()).sum()) + math.log(self.mass / self.sample.total)

    def _within_bounds(
        self, evaluate: Callable[[Array], Array], points: Array, outside: float
    ) -> Array:
        if not self.is_bounded:
            return evaluate(points)
        points = bounds.wrapped(self.box, foreign.to_host(points) if self.edges else points)
        return evaluated_where(evaluate, points, bounds.inside(self.box, points), outside)

    def _by_mirrored_nodes(self, nodes: np.ndarray) -> np.ndarray:
        """The kernel is symmetric, so the nodes' images can stand for those of the rows."""
        settings = self.sample.settings
        d = self.sample.d
        reach = gaussian.reach_for_peak(settings.tolerance / 8, d)
        within = np.clip(nodes, *bounds.limits(self.box))
        points, origins = bounds.images(
            within, self.box, self.whiten.diagonal(), reach, every=False
        )
        # The errors at a node and at its 2^d - 1 nearest images add up.
        accuracy = Accuracy(of_peak=True, rtol=settings.rtol / 2**d)
        values = np.maximum(KernelSums(self.sample, self.H, accuracy).at(points), 0) * self.mass
        return values[: len(nodes)] + np.bincount(origins, values[len(nodes) :], len(nodes))

    def _positive_density(self, points: Array, log: bool) -> Array:
        values = self._positive_sums(self.with_near_images, points, log)
        if self.with_near_images is self.sample or not self.kernel.base.decays:
            return values
        # Far in the tails, even the images of rows that are far from the bounds matter.
        log_floor = self.log_floor
        xp = foreign.namespace(points)
        with np.errstate(over="ignore"):
            low = xp.flatnonzero(values < (log_floor if log else float(np.exp(log_floor))))
        if not any(axis.has("periodic") for axis in self.box):
            # Away from the bounds, a row is nearer than any image that was left out.
            inner = bounds.limits(self.box) + np.outer(
                [1, -1], self._reach / self.whiten.diagonal()
            )
            first, last = xp.asarray(inner)
            low = low[((points[low] < first) | (points[low] > last)).any(axis=1)]
        if len(low):
            values[low] = self._positive_sums(self._with_all_images, points[low], log)
        return values

    def _positive_sums(self, images: Sample, points: Array, log: bool) -> Array:
        """The density or its log from these rows and images, to a relative tolerance."""
        if not self.is_gaussian:
            sums = KernelSums(images, FactorKernel(self.whiten, self.factors))
            logs = sums.at(points, log=True)
            logs += self.log_unit
            return logs if log else foreign.namespace(logs).exp(logs, out=logs)
        values = KernelSums(images, self.H).at(points, log=log)
        gain = self.gain(images)
        if gain == 1:
            return values
        return values + math.log(gain) if log else values * gain

    def _signed_density(self, points: Array, log: bool) -> Array:
        sample = self.with_near_images
        # Between bounds less than a bandwidth apart, the linear kernel is steep. It magnifies
        # errors that are relative to the peak, as a lattice's are.
        is_steep = any((e.axis.high - e.axis.low) * e.scale < 1 for e in self.edges.values())
        if is_steep and self.kernel.base.gauss and sample.settings.route != "direct":
            sample = sample.with_settings(algorithm="pruned")
        sums = self._signed_sums(sample, points, list(self.edges), self.factors)
        sums *= math.exp(self.log_unit)
        return logarithm(sums) if log else sums

    def _signed_sums(
        self, sample: Sample, points: Array, axes: list[int], factors: list[Factor]
    ) -> Array:
        """The sums of weight times these factors times the boundary kernels of these axes."""
        kernel = FactorKernel(self.whiten, factors)
        if not axes:
            return KernelSums(sample, kernel, OF_PEAK).at(points)
        if (found := self._linear_sums(sample, kernel, points, axes)) is not None:
            return found
        k, *rest = axes
        result = np.zeros(len(points))
        for part in self.edges[k].parts(points[:, k]):
            rows = sample.rewritten(partial(_taking_part, part.rows, k)) if part.rows else sample
            if rows is not None and rows.heaviest:
                more = [*factors, Factor(part.profile, (k,))]
                found = self._signed_sums(rows, part.points.of(points, k), rest, more)
                result[part.points.which] += part.points.coefficients * found
        return result

    def _linear_sums(
        self, sample: Sample, kernel: FactorKernel, points: Array, axes: list[int]
    ) -> Array | None:
        """`_signed_sums` all at once, if these axes' kernels are linear and the engine can."""
        edges = [self.edges[k] for k in axes]
        if self.sample.d > _MOST_LATTICE_AXES or any(edge.has_scott for edge in edges):
            return None
        # Each axis has the kernel and t times the kernel, so each doubles the sums.
        terms = [[Factor(each, (k,)) for each in powers(self.edges[k].kernel)[:2]] for k in axes]
        settings = sample.settings
        rtol = settings.rtol / math.prod(edge.magnification(settings.tolerance) for edge in edges)
        sums = KernelSums(sample, kernel, Accuracy(of_peak=True, rtol=rtol))
        plain = [(k, *self.edges[k].plain_stretch(settings.tolerance)) for k in axes]
        found = sums.together_at(points, list(itertools.product(*terms)), spared=plain)
        if found is None:
            return None

        def combine(part: slice) -> None:
            own = [each[part] for each in found]
            for k in reversed(axes):
                index, a, b = self.edges[k].line_coefficients(points[part, k], settings.tolerance)
                for one, t in zip(own[::2], own[1::2], strict=True):
                    one[index] = a * one.take(index) + b * t.take(index)
                own = own[::2]

        parts = slices(len(points), len(points) // _CACHED_POINTS)
        run_all(combine, parts, settings.threads)
        return found[0]

    def _derivative(self, points: Array, order: Monomial) -> Array:
        """By the chain rule, from the derivatives along the standard form's axes."""
        terms: polynomials.Polynomial = {(): 1.0}
        for j in order:
            column: polynomials.Polynomial = {
                (k,): entry for k, entry in enumerate(self.whiten[:, j].tolist()) if entry
            }
            terms = polynomials.times(terms, column)
        result = foreign.namespace(points).zeros(len(points))
        for axes, coefficient in terms.items():
            for factors in self.form.factors(self.shared, axes):
                result += coefficient * self._signed_sums(
                    self.with_near_images, points, [], factors
                )
        return result * math.exp(self.log_unit)


def _taking_part(side_of: Callable[[Array], Side], k: int, rows: Array, weights: Array) -> Block:
    """The rows that take part in one of the sums for axis k, weighted by their coefficients."""
    side = side_of(rows[:, k])
    weights = foreign.namespace(rows).ones(len(rows)) if weights is None else weights
    return side.of(rows, k), weights[side.which] * side.coefficients
