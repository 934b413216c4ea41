"""The "grid" route at points: spread the rows on a lattice, smooth it by FFT, and gather."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from operator import and_, imul

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array
from gpukde.data.sources import Sources
from gpukde.engine.patch import (
    FFT_ROUNDING,
    FINEST_LATTICE,
    Patch,
    Placement,
    along,
    grown,
    has_lattices,
)
from gpukde.engine.pricing.jobs import GaussianJob
from gpukde.engine.request import CUT_SHARE, GaussianRequest, Stretch
from gpukde.engine.routes.patches import NO_LATTICE, PatchRoute, rest_times
from gpukde.kernels import splines
from gpukde.kernels.splines import ENVELOPE
from gpukde.runtime.progress import row_blocks

#: The spline coefficients of one result, and the guard to add to it.
Surface = tuple[Array, Array]

#: Coefficients are multiplied by exp(log_scale), which beyond this nears float64's limits.
_LARGEST_LOG_SCALE = 600
#: A lattice's cut-off spreads an error from the peak into the tails. Up to this spacing, in
#: bandwidths, that is little more than the FFTs' rounding.
_QUIET_SPACING = 0.4
#: A loose tolerance lets it be wider, as judged for a peak with at least this share of the total.
_USUAL_PEAK = 0.01
#: A tightened lattice may fail again, so it is priced at this multiple.
_SECOND_TRY = 3
#: Clearing, multiplying and checking the nodes take as long as this many transforms.
_OTHER_PASSES = 1
#: Results leave out the margins, and so have about this share of a large lattice's nodes in 3-D.
_SERVED_IN_3D = 0.55
#: The spline order that the default tolerance usually takes.
_USUAL_ORDER = 6


class PointLattice(PatchRoute[GaussianJob]):
    @property
    def lattices_held(self) -> float:
        """The spectrum, a copy that is being inverted, its result, and any that are kept.

        For several relative results, the envelope lies beside those.
        """
        request = self.job.request
        if request.uses > 1:
            return 3 + len(request.orders)
        results = 2 if len(request.orders) > 1 and request.relative else 1
        return 2 + results * (_SERVED_IN_3D if request.d == 3 else 1)

    def why_not(self) -> str | None:
        job = self.job
        can_serve = (
            job.tightening is not None
            and has_lattices(job.sources.d)
            and self._typical_error >= FINEST_LATTICE
            and abs(job.request.log_scale) <= _LARGEST_LOG_SCALE
        )
        return None if can_serve else NO_LATTICE

    def search(self) -> None:
        job = self.job
        probes = job.probes
        reach = job.request.reach
        needed = np.clip(probes.target_extent, *grown(probes.source_extent, reach))
        self.try_boxes(probes, needed[None], reach)
        # If the rows take most of the time, a smaller box saves little. And if the whole job
        # takes less than ordering the rows, pruning cannot win.
        rows_alone = 4 * job.prices.call + self._row_time(_USUAL_ORDER, np.ones(1))[0]
        self.ends_search = self.time <= min(2 * rows_alone, job.ordering_time)
        if not self.ends_search:
            boxes = np.clip(probes.boxes(), *needed)
            rest = rest_times(job.prices, probes, boxes, probes.target_extent, uses=1)
            self.try_boxes(probes, boxes, reach, rest)
        if self.patch:
            self.placement = Placement.of(self.patch, needed, probes.target_extent)

    def run(self) -> Array:
        assert self.placement
        job = self.job
        patch = self.placement.patch
        found = surfaces(job.request, patch, self.error, job.sources)
        return gathered(job.request, patch, found, job.sources, job.targets)

    @property
    def error(self) -> float:
        """The lattice's error, as a share of the envelope: the estimate with a wider kernel."""
        assert self.patch
        request = self.job.request
        found = splines.point_error(self.patch.order, self.patch.spacing, request.d, request.order)
        return min(max(found, FINEST_LATTICE), self._allowed_error)

    def spacing(self, order: int) -> float | None:
        request = self.job.request
        widest = splines.point_spacing(order, self._allowed_error, request.d, request.order)
        return widest and (min(widest, self._relative_spacing) if request.relative else widest)

    def lattice_time(self, order: int, nodes: np.ndarray) -> np.ndarray:
        job = self.job
        transforms = 1 + len(job.request.orders) + job.request.relative + _OTHER_PASSES
        time = 4 * job.prices.call + transforms * job.prices.fft(nodes)
        time += self._row_time(order, nodes)
        return time * (1 if job.tightening == 1 else _SECOND_TRY)

    @property
    def _allowed_error(self) -> float:
        return max(self._typical_error * (self.job.tightening or 0), FINEST_LATTICE)

    @cached_property
    def _relative_spacing(self) -> float:
        """The widest at which the cut-off's error leaves the rows' own sums to the lattice."""
        request = self.job.request
        bearable = self._allowed_error * (request.least or request.typical)
        peak = max(self.job.probes.peak_share, _USUAL_PEAK) * request.total
        at_peak = peak * splines.ALIASES_PER_AXIS * request.d
        widest = splines.spacing_for_cut_off(bearable / at_peak, request.order)
        return max(widest or 0, _QUIET_SPACING)

    @property
    def _typical_error(self) -> float:
        # A flat density's envelope is ENVELOPE^d times itself. A relative sum leaves half of its
        # tolerance for slopes, where the envelope is larger.
        request = self.job.request
        allowed = (1 - CUT_SHARE) * request.tolerance
        return allowed / ENVELOPE**request.d / (2 if request.relative else 1)

    def _row_time(self, order: int, nodes: np.ndarray) -> np.ndarray:
        job = self.job
        return (job.sources.n + len(job.request.orders) * job.m) * job.prices.spline(order, nodes)


def surfaces(
    request: GaussianRequest, patch: Patch, error: float, sources: Sources
) -> Iterator[Surface]:
    """One for each of the request's orders.

    For a relative tolerance, the guard bars the cells where `error` times the envelope is too
    large a part of the sum.
    """
    backend = sources.backend
    spectrum = patch.transform(sources)
    directions = request.directions
    if not np.array_equal(patch.frame.matrix, request.whiten):  # The patch's axes are turned.
        directions = directions @ (patch.frame.matrix @ np.linalg.inv(request.whiten)).T
    # Lattices are most of a job's memory, so each is overwritten or let go as soon as it can be.
    allowed = (1 - CUT_SHARE) * request.tolerance
    least_served = None  # at each node, the least sum whose error is allowed
    if request.relative:
        envelope = smoothed(backend, patch, spectrum, ENVELOPE, error / allowed, copy=True)
        least_served = coefficients(backend, patch, envelope)
        del envelope
    spectrum = smoothed(backend, patch, spectrum, width=1.0)
    for left, order in zip(reversed(range(len(request.orders))), request.orders, strict=True):
        product = spectrum.copy() if left else spectrum
        for axis in order:
            product *= _frequency_along(backend, patch, directions[axis])
        if order:
            product *= 1j ** len(order)
        values = coefficients(backend, patch, product)
        del product
        if not left:
            del spectrum
        if least_served is None:
            guard = backend.xp.zeros(1)
        else:
            floor = 0 if request.least else request.floor
            least_served += noise(patch, values, sources, request.order) / allowed + floor
            guard = _guard(backend, patch.order, values, least_served, request.least)
            least_served = None
        if request.log_scale and not request.log:
            values *= math.exp(request.log_scale)
        yield values, guard
        del values, guard


def gathered(
    request: GaussianRequest,
    patch: Patch,
    found: Iterable[Surface],
    sources: Sources,
    targets: Array,
) -> Array:
    """The results, (m, len(request.orders)); NaN for targets outside the patch or barred."""
    backend = sources.backend
    xp = sources.backend.xp
    lattice = patch.served_lattice
    result = xp.empty((len(request.orders), len(targets)))
    each = iter(found)
    for order, out in zip(request.orders, result, strict=True):
        surface = next(each)
        spared = request.spared_for(order)
        for part in row_blocks("gathering", len(targets), patch.row_cost(sources), backend.wait):
            if spared:
                _gather_beyond(backend, spared, targets[part], surface, patch, out[part])
            else:
                backend.gather(targets[part], *surface, lattice, patch.order, out[part])
        del surface  # before the next is made
    if request.least:
        scale = 1 if request.log else math.exp(request.log_scale)
        xp.maximum(result[0], request.negligible * scale, out=result[0])
    if request.relative:
        result[1:] /= result[0]
    if request.log:
        xp.log(result[0], out=result[0])
        result[0] += request.log_scale
    return result.T


def smoothed(
    backend: Backend,
    patch: Patch,
    spectrum: Array,
    width: float,
    height: float = 1.0,
    *,
    copy: bool = False,
) -> Array:
    """The spectrum of the spline coefficients of the sum with a kernel this wide and high.

    Unless it is to `copy`, it is written over the rows' `spectrum`.
    """
    d = len(patch.shape)
    factors = []
    for k, w in enumerate(patch.frequencies):
        gaussian = math.sqrt(2 * math.pi) * width * np.exp(-((width * w) ** 2) / 2)
        factors.append(along(k, d, gaussian / patch.window_power[k] / patch.spacing))
    first = backend.to_device(factors[0] * height)
    spectrum = spectrum * first if copy else imul(spectrum, first)
    if d > 1:  # The other axes together are small, and so take one pass.
        spectrum *= backend.to_device(math.prod(factors[2:], start=factors[1]))
    return spectrum


def coefficients(backend: Backend, patch: Patch, product: Array) -> Array:
    """The coefficients at the nodes that the patch serves. It overwrites their spectrum."""
    served = tuple(slice(patch.border, patch.border + size) for size in patch.served)
    return backend.part_of_irfftn(product, patch.shape, served)


def noise(patch: Patch, values: Array, sources: Sources, order: int) -> float:
    """The error that does not fall with distance from the sources."""
    # FFTs round relative to everything on the lattice, of which the peak may be off the box.
    peak = min(sources.total, max(float(values.max()), 1e-3 * sources.total))
    cut_off = splines.ALIASES_PER_AXIS * sources.d * splines.cut_off_error(patch.spacing, order)
    return peak * (FFT_ROUNDING + cut_off)


def _gather_beyond(
    backend: Backend,
    spared: list[Stretch],
    targets: Array,
    surface: Surface,
    patch: Patch,
    out: Array,
) -> None:
    """Gather for the targets that are in none of the stretches. The others get 0."""
    xp = backend.xp
    lattice = patch.served_lattice

    def task(part: slice) -> None:
        own = targets[part]
        index = xp.flatnonzero(reduce(and_, (each.leaves_out(own) for each in spared)))
        out[part] = 0
        if len(index):
            found = xp.empty(len(index))
            backend.gather(own.take(index, axis=0), *surface, lattice, patch.order, found)
            out[part][index] = found

    backend.by_chunk(task, len(targets))


def _frequency_along(backend: Backend, patch: Patch, direction: np.ndarray) -> Array:
    return sum(
        backend.to_device(along(k, len(direction), direction[k] * w))
        for k, w in enumerate(patch.frequencies)
        if direction[k]
    )


def _guard(backend: Backend, order: int, values: Array, least_served: Array, least: float) -> Array:
    """For each stencil, NaN if a corner of its middle cell is below `least_served`, else 0.

    Values count as at least `least`. The guard is written over `least_served`.
    """
    xp = backend.xp
    fails = values < least_served
    if least:
        fails &= least < least_served
    # No guard is then fetched beside each stencil. On a GPU, waiting to find out would cost more.
    if xp is np and not fails.any():
        return xp.zeros(1)
    first = order // 2 - 1
    for k, size in enumerate(values.shape):
        before = (slice(None),) * k
        cells = size - order + 1
        fails = (
            fails[*before, first : first + cells] | fails[*before, first + 1 : first + 1 + cells]
        )
    guard = least_served
    guard[...] = 0
    xp.copyto(guard[tuple(map(slice, fails.shape))], np.nan, where=fails)
    return guard
