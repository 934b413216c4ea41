"""Gaussian kernels whose widths differ from row to row, within a band of half an octave.

Across a band the kernel is a smooth function of its width, so a few fixed widths stand for all
of them, and one lattice can serve those.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from types import ModuleType

import numpy as np
from numpy.polynomial import chebyshev

from gpukde.backends.base import Array
from gpukde.backends.threads import slices
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.patch import Patch, Placement, grown
from gpukde.engine.pricing.jobs import MOST_PATCHES, BandJob, FactorJob, GaussianJob
from gpukde.engine.pricing.prices import Prices
from gpukde.engine.pricing.probes import Probes, share_outside
from gpukde.engine.request import CUT_SHARE, FactorKernel, FactorRequest, GaussianRequest
from gpukde.engine.routes import lattice
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.factor_tiles import FactorTiles, route_name
from gpukde.engine.routes.patches import rest_times
from gpukde.kernels import splines
from gpukde.kernels.factors import PASSENGER, Argument, Factor
from gpukde.kernels.profile import Profile

#: The ratio of a band's widest kernel to its narrowest.
BAND = math.sqrt(2)
#: Below this many pairs, adding the kernels one by one is as fast as interpolating.
LEAST_PAIRS = 1 << 27
#: Interpolating between widths adds this share to a lattice's own error.
_INTERPOLATION_SHARE = 0.3
#: So many widths interpolate as finely as float64 allows.
_MOST_WIDTHS = 24
_ENVELOPE = splines.ENVELOPE * BAND
#: Clearing, multiplying and adding a lattice make a transform this many times as long.
_WITH_PASSES = 1.5
#: A larger lattice leaves the cache, and then it pays to order rows that are spread many times.
_CACHED_NODES = 1 << 19
#: This bounds the memory of tiles, which copy their targets several times.
_TARGETS_AT_ONCE = 1 << 18


def lattice_tightening(d: int) -> float:
    """What leaves room in the tolerance for interpolation, and for a band's wider envelope."""
    return (1 - _INTERPOLATION_SHARE) / BAND**d


class BandLattice(lattice.PointLattice):
    """The sums over the rows in one box, at all the targets. Those out of their reach get 0.

    Narrow kernels lie in the cores of clusters, with targets all around. A box of targets would
    leave those just outside it with most of the pairs, so here the box is one of rows.
    """

    _served_shares: np.ndarray  # (2, boxes): of the rows and of the targets, for the boxes on trial

    @property
    def lattices_held(self) -> int:
        """The total spectrum, one width's nodes and theirs, and as much for the sums so far."""
        return 4

    def why_not(self) -> str | None:
        if self.job.algorithm == "auto" and _is_small(self.job):
            return "is no faster than tiles"
        return super().why_not()

    def search(self) -> None:
        job = self.job
        reach = job.request.reach
        # Pairs are the same from either end, so the rows take the targets' part in the search.
        targets = Sources(job.sources.backend, job.targets, job.sources.weights[:1])
        probes = Probes(targets, job.sources.rows, job.request.whiten, reach)
        extent = probes.target_extent
        needed = np.clip(extent, *grown(probes.source_extent, reach))
        self._served_shares = np.ones((2, 1))
        self.try_boxes(probes, needed[None], reach)
        if self.time > job.ordering_time:
            boxes = np.clip(probes.boxes(), *needed)
            rows_left = share_outside(probes.target_probes, boxes).mean(axis=1)
            targets_left = share_outside(probes.source_probes, boxes, -reach).mean(axis=1)
            self._served_shares = 1 - np.array([rows_left, targets_left])
            rest = rest_times(_tile_prices(job), probes, boxes, extent, uses=1)
            self.try_boxes(probes, boxes, reach, rest + job.ordering_time)
        if self.patch:
            self.placement = Placement.of(self.patch, needed, extent)
            self.ends_search = self.time <= job.ordering_time or job.algorithm == self.name

    def lattice_time(self, order: int, nodes: np.ndarray) -> np.ndarray:
        job = self.job
        spreads = len(_nodes(job.sources.d, _INTERPOLATION_SHARE * self._allowed_error)) + 1
        rows, targets = self._served_shares
        stencils = spreads * rows * job.sources.n + 2 * targets * job.m
        each_transform = job.prices.call + _WITH_PASSES * job.prices.fft(nodes)
        return (spreads + 2) * each_transform + stencils * job.prices.spline(order, nodes)

    def run(self) -> Array:
        job = self.job
        assert self.placement
        xp = job.sources.backend.xp
        if not self._is_inside.any():  # The rows are far from the targets, or to either side.
            return xp.zeros((job.m, 2))
        # No row is spread outside the box, so the lattice serves its own margins too.
        patch = self.placement.patch
        patch = replace(patch, box=grown(patch.box, patch.margin), margin=0.0)
        both = replace(job.request, orders=((), ()), relative=False, least=0.0)
        found = lattice.gathered(both, patch, self._surfaces(patch), job.sources, job.targets)
        xp.copyto(found, 0.0, where=xp.isnan(found))
        return found

    def rest(self) -> BandJob | None:
        """The job of the rows that are outside the box, if any of them matter."""
        job = self.job
        assert isinstance(job, BandJob) and self.placement
        if self.placement.holds_all:
            return None
        outside = job.sources.backend.xp.flatnonzero(~self._is_inside)
        if not len(outside):
            return None
        goes_on = len(outside) < job.sources.n and job.patches + 1 < MOST_PATCHES
        return replace(
            job,
            sources=job.sources.take(outside),
            widths=job.widths.take(outside),
            algorithm="auto",
            tightening=job.tightening if goes_on else None,
            patches=job.patches + 1,
        )

    @cached_property
    def _is_inside(self) -> Array:
        assert self.placement
        return self.placement.depths(self.job.sources.backend, self.job.sources.rows) >= 0

    def _surfaces(self, patch: Patch) -> Iterator[lattice.Surface]:
        """Those of the sums and of their errors, one at a time."""
        job = self.job
        assert isinstance(job, BandJob)
        backend = job.sources.backend
        xp = backend.xp
        inside = xp.flatnonzero(self._is_inside)
        if math.prod(patch.shape) > _CACHED_NODES:
            rows = job.sources.rows.take(inside, axis=0)
            inside = inside[tiles.spatial_order(backend, rows, patch.frame)]
        sources = job.sources.take(inside)
        no_guard = xp.zeros(1)

        nodes = _nodes(sources.d, _INTERPOLATION_SHARE * self.error)
        total: Array = 0
        shares = _shares(nodes, xp.log(job.widths.take(inside)))
        for node, share in zip(nodes, shares, strict=True):
            spectrum = patch.transform(Sources(backend, sources.rows, sources.weights * share))
            width = math.exp(node)
            total += lattice.smoothed(backend, patch, spectrum, width, width**-sources.d)
            del spectrum  # before the next is made
        values = lattice.coefficients(backend, patch, total)
        del total
        noise = 3 * lattice.noise(patch, values, job.sources, 0)
        yield values, no_guard
        del values

        error = (1 + _INTERPOLATION_SHARE) * self.error
        envelope = lattice.smoothed(backend, patch, patch.transform(sources), _ENVELOPE, error)
        bound = lattice.coefficients(backend, patch, envelope)
        del envelope
        bound += noise
        yield bound, no_guard


class BandTiles(Route[BandJob]):
    reason = "each row has its own width"

    def is_asked_for(self) -> bool:
        return True

    def price(self) -> float:
        self.name = route_name(self.job)
        job = self.job
        if _is_small(job):
            return float(_tile_prices(job).pairs(job.m, job.sources.n))
        return job.ordering_time + float(_tile_prices(job).pairs(job.m, job.probes.visited.mean()))

    def run(self) -> Array:
        job = self.job
        request = self.job.request
        given = self.job.sources
        xp = given.backend.xp
        kernel = scaled_kernel(request.whiten / BAND)
        route = scaled_tiles(
            FactorRequest(kernel, request.tolerance, log=False, least=request.least),
            Sources(given.backend, given.rows, given.weights / job.widths**given.d),
            job.targets[:1],
            self.name,
            by_row=(BAND / job.widths) ** 2,
        )
        found = xp.empty((job.m, 2))
        for part in slices(job.m, 1 + job.m // _TARGETS_AT_ONCE):
            targets = _carrying(xp, job.targets[part], 0.0)
            found[part, 0] = route.sums_at(targets, job.leasts[part])
        found[:, 1] = CUT_SHARE * request.tolerance * job.leasts
        return found


def cut_error(request: GaussianRequest) -> float:
    """The most that lattices leave out, or bring round from their far sides."""
    return CUT_SHARE * request.tolerance * request.least


def scaled_kernel(whiten: np.ndarray) -> FactorKernel:
    """exp(-multiplier q / 2), where the multiplier rides along as an extra, last coordinate."""
    d = len(whiten)
    matrix = np.eye(d + 1) * PASSENGER
    matrix[:d, :d] = whiten
    normal = Profile.of(lambda q: 1, 0, math.inf, decay=0.5)
    return FactorKernel(matrix, [Factor(normal, tuple(range(d)), Argument.SCALED)])


def scaled_tiles(
    request: FactorRequest,
    sources: Sources,
    targets: Array,
    algorithm: str,
    *,
    by_row: Array = 0.0,
    by_target: Array = 0.0,
) -> FactorTiles:
    """The route for a `scaled_kernel`. Either the rows or the targets have multipliers, from 1."""
    xp = sources.backend.xp
    sources = Sources(sources.backend, _carrying(xp, sources.rows, by_row), sources.weights)
    points = _carrying(xp, targets, by_target)
    return FactorTiles(
        FactorJob(request=request, sources=sources, points=points, algorithm=algorithm)
    )


def _carrying(xp: ModuleType, rows: Array, multipliers: Array) -> Array:
    return xp.concatenate([rows, (xp.zeros(len(rows)) + multipliers)[:, None]], axis=1)


def _tile_prices(job: GaussianJob) -> Prices:
    """A kernel with its own width takes as long as two columns of a plain one."""
    return Prices(job.sources, np.float64, columns=2)


def _is_small(job: GaussianJob) -> bool:
    return job.sources.n * job.m < LEAST_PAIRS


def _shares(nodes: np.ndarray, u: Array) -> Iterator[Array]:
    """Lagrange's weights at u, one node at a time."""

    def gap(node: float) -> Array:
        # The offset is far below any gap but 0, and keeps that one from being divided by.
        return u - node + 1e-30

    whole = math.prod(map(gap, nodes.tolist()))
    for k, node in enumerate(nodes.tolist()):
        yield whole / gap(node) * float(1 / np.delete(nodes[k] - nodes, k).prod())


@cache
def _nodes(d: int, error: float) -> np.ndarray:
    """Log widths between which a kernel is interpolated to within `error` times the envelope."""
    # The error is measured at these log widths and squared distances.
    u = np.linspace(0, math.log(BAND), 41)[:, None]
    q = np.linspace(0, 9, 91) ** 2

    def kernel(log_width: np.ndarray) -> np.ndarray:
        return np.exp(q / (2 * _ENVELOPE**2) - q / 2 * np.exp(-2 * log_width) - d * log_width)

    for count in range(2, _MOST_WIDTHS + 1):
        nodes = (chebyshev.chebpts1(count) + 1) / 2 * math.log(BAND)
        fitted = sum(
            share * kernel(node) for node, share in zip(nodes, _shares(nodes, u), strict=True)
        )
        if np.abs(fitted - kernel(u)).max() < error:
            break
    return nodes
