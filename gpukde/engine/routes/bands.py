"""Gaussian kernels whose widths differ from row to row, within a band of half an octave.

Across a band the kernel is a smooth function of its width, so a few fixed widths stand for all
of them, and one lattice can serve those.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from gpukde.backends.base import Array
from gpukde.data.sources import Sources
from gpukde.engine.pricing.jobs import BandJob, FactorJob, GaussianJob
from gpukde.engine.request import CUT_SHARE, FactorKernel, FactorRequest
from gpukde.engine.routes import lattice
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.factor_tiles import FactorTiles, route_name
from gpukde.engine.routes.tiles import Direct, Pruned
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


def lattice_tightening(d: int) -> float:
    """What leaves room in the tolerance for interpolation, and for a band's wider envelope."""
    return (1 - _INTERPOLATION_SHARE) / BAND**d


class BandLattice(lattice.PointLattice):
    @property
    def lattices_held(self) -> int:
        """Two totals of spectra, and one width's nodes and their spectrum."""
        return 4

    def why_not(self) -> str | None:
        if self.job.algorithm == "auto" and _is_small(self.job):
            return "is no faster than tiles"
        return super().why_not()

    def price(self) -> float:
        time = super().price()
        self.ends_search |= self.job.algorithm == self.name
        return time

    def run(self) -> Array:
        job = self.job
        sources = self.job.sources
        assert isinstance(job, BandJob) and self.placement
        backend = sources.backend
        xp = sources.backend.xp
        patch = self.placement.patch
        nodes = _nodes(sources.d, _INTERPOLATION_SHARE * self.error)
        smooth: Array = 0
        plain: Array = 0
        for node, share in zip(nodes, _shares(nodes, xp.log(job.widths)), strict=True):
            spectrum = patch.transform(Sources(backend, sources.rows, sources.weights * share))
            width = math.exp(node)
            plain += spectrum
            smooth += lattice.smoothed(backend, patch, spectrum, width, width**-sources.d)
            del spectrum  # before the next is made
        error = (1 + _INTERPOLATION_SHARE) * self.error
        envelope = lattice.smoothed(backend, patch, plain, _ENVELOPE, error)
        values, bound = (lattice.coefficients(backend, patch, each) for each in (smooth, envelope))
        bound += 3 * lattice.noise(patch, values, sources, 0) + cut_error(job)
        no_guard = xp.zeros(1)
        both = replace(job.request, orders=((), ()), relative=False, least=0.0)
        surfaces = [(values, no_guard), (bound, no_guard)]
        return lattice.gathered(both, patch, surfaces, sources, job.targets)


class BandTiles(Route[BandJob]):
    reason = "each row has its own width"

    def is_asked_for(self) -> bool:
        return True

    def price(self) -> float:
        """About that of kernels of one width."""
        self.name = route_name(self.job)
        direct = Direct(self.job).price()
        return direct if _is_small(self.job) else min(direct, Pruned(self.job).price())

    def run(self) -> Array:
        job = self.job
        request = self.job.request
        given = self.job.sources
        xp = given.backend.xp
        kernel = scaled_kernel(request.whiten / BAND)
        route = scaled_tiles(
            FactorRequest(kernel, request.tolerance, log=False, least=request.least),
            Sources(given.backend, given.rows, given.weights / job.widths**given.d),
            job.targets,
            job.algorithm,
            by_row=(BAND / job.widths) ** 2,
        )
        errors = cut_error(job) + CUT_SHARE * request.tolerance * (job.leasts - request.least)
        return xp.stack([route.sums_at(route.job.targets, job.leasts), errors], axis=1)


def cut_error(job: BandJob) -> float:
    """The most that is added by the sources beyond a cut, and by those that patches hide."""
    return CUT_SHARE * job.request.tolerance * job.request.least * (2 if job.patches else 1)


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

    def carrying(rows: Array, multipliers: Array) -> Array:
        return xp.concatenate([rows, (xp.zeros(len(rows)) + multipliers)[:, None]], axis=1)

    sources = Sources(sources.backend, carrying(sources.rows, by_row), sources.weights)
    points = carrying(targets, by_target)
    return FactorTiles(
        FactorJob(request=request, sources=sources, points=points, algorithm=algorithm)
    )


def _is_small(job: GaussianJob) -> bool:
    return job.sources.n * job.m < LEAST_PAIRS


def _shares(nodes: np.ndarray, u: Array) -> Iterator[Array]:
    """Lagrange's weights at u, one node at a time."""
    # The offset is far below any gap but 0, and keeps that one from being divided by.
    gaps = [u - float(node) + 1e-30 for node in nodes]
    whole = math.prod(gaps)
    for k, gap in enumerate(gaps):
        yield whole / gap * float(1 / np.delete(nodes[k] - nodes, k).prod())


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
