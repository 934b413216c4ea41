"""The mean over the rows of D^2 f_i / f_i, where f_i is the estimate at row i without that row.

It is the likelihood's gradient. Only the mean is wanted, so a lattice gives just the densities. The
rows are then spread again with the weights 1 / f_i, and Parseval's sum gives every derivative.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.left_out import LeftOut
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.derived.leave_out import gaussian_sums_without
from gpukde.engine.patch import Patch, has_lattices
from gpukde.engine.planning.loops import routes_for
from gpukde.engine.planning.points import gaussian_sums, sources_for
from gpukde.engine.planning.table import cheapest, priced
from gpukde.engine.pricing.jobs import GaussianJob, Job
from gpukde.engine.request import CUT_SHARE, GaussianRequest
from gpukde.engine.routes import lattice
from gpukde.engine.routes.base import Route
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.splines import ENVELOPE
from gpukde.runtime.settings import FINEST

#: A row's own kernel is subtracted if the others make up this share of the sum.
_OTHERS = 0.05


def left_out_curvature(
    sample: Sample, H: np.ndarray, second: tuple[Monomial, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """log f_i, (n,), and the mean of these second derivatives of f_i over f_i, (len(second),).

    With counts, f_i is without one copy of the row.
    """
    request = GaussianRequest.for_density(sample, gaussian.whitener(H))
    tolerance = max(sample.settings.rtol * _OTHERS, FINEST)
    request = replace(request, orders=((), *second), tolerance=tolerance)
    means = _Means(sample, request)
    rows = sample.rows
    sources = sources_for(sample, rows)
    if has_lattices(sample.d):
        with np.errstate(all="ignore"):
            means.add_lattices(sources)

    rest = np.flatnonzero(np.isnan(means.logs))
    points = rows if len(rest) == len(rows) else rows[rest]
    found = gaussian_sums(request, sources, points, sample.settings.route)
    means.total += means.subtract_own(rest, found[:, 0]) @ found[:, 1:]

    # Subtracting would lose the digits of a lonely row. It has no copies, as they would count.
    lonely = np.flatnonzero(means.logs == -np.inf)
    if len(lonely):
        found = gaussian_sums_without(sample, request, rows[lonely], lonely)
        means.logs[lonely] = found[:, 0]
        means.total += means.shares[lonely] @ found[:, 1:]
    return means.logs - means.left_out.log_rest, means.total * request.units[1:]


class _Means:
    """The results so far. A row's log is NaN until it is summed, and -inf if it is lonely."""

    def __init__(self, sample: Sample, request: GaussianRequest) -> None:
        self.request = request
        self.algorithm = sample.settings.route
        self.left_out = LeftOut(sample)
        self.shares = sample.shares
        self.logs = np.full(sample.n, np.nan)
        self.total = np.zeros(len(request.orders) - 1)

    def subtract_own(self, index: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """Take in these rows' log densities. Returns the weights for their D^2 f / f."""
        request = self.request
        log_own = self.left_out.log_shares + gaussian.log_peak(request.whiten)
        own = np.exp(np.broadcast_to(log_own, len(self.logs))[index] - logs)
        is_lonely = own >= 1 - _OTHERS
        own[is_lonely] = 0
        self.logs[index] = np.where(is_lonely, -np.inf, logs + np.log1p(-own))
        weights = ~is_lonely * self.shares[index] / (1 - own)
        self.total += (weights @ own) * self._along_axes(request.directions, np.eye(request.d))
        return weights

    def add_lattices(self, sources: Sources) -> None:
        """Take in the rows that are quickest on lattices."""
        request = replace(
            self.request,
            orders=self.request.orders[:2],  # The work is about that for one derivative.
            # Subtracting magnifies few of these rows' errors, and those count for little in a mean.
            tolerance=self.request.tolerance / _OTHERS,
            least=sources.lightest,  # No sum is below its row's own term.
        )
        job = GaussianJob(
            request=request, sources=sources, targets=sources.rows, algorithm=self.algorithm
        )
        for route in routes_for(job, _while_lattices):
            if not isinstance(route, lattice.PointLattice):
                break
            self._add_lattice(route)

    def _add_lattice(self, route: lattice.PointLattice) -> None:
        job = route.job
        assert route.placement
        patch = route.placement.patch
        backend = job.sources.backend
        spectrum = patch.transform(job.sources)
        sums = backend.to_host(_sums(route, patch, spectrum))
        places = np.arange(job.m) if job.places is None else backend.to_host(job.places)
        served = np.flatnonzero(~np.isnan(sums) & np.isnan(self.logs[places]))
        if not len(served):
            return
        sums = sums[served]
        weights = self.subtract_own(places[served], np.log(sums) + job.request.log_scale) / sums
        targets = backend.take(job.targets, backend.to_device(served))
        hessian = _hessian(patch, spectrum, Sources(backend, targets, backend.to_device(weights)))
        turn = patch.frame.matrix @ np.linalg.inv(job.request.whiten)
        self.total += self._along_axes(job.request.directions @ turn.T, hessian)

    def _along_axes(self, directions: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """The requested second derivatives, if the data's axes have these directions."""
        along = directions @ hessian @ directions.T
        return np.array([along[axes] for axes in self.request.orders[1:]])


def _while_lattices(job: Job) -> Route[Any]:
    """The cheapest route. Any but a lattice will not be run, and so is not reported."""
    prices = priced(job)
    best = min(prices, key=prices.__getitem__)
    return cheapest(prices) if best.placement else best


def _sums(route: lattice.PointLattice, patch: Patch, spectrum: Array) -> Array:
    """From the sources' spectrum, the sum at each target; NaN where the lattice cannot serve."""
    job = route.job
    backend = job.sources.backend
    plain = replace(job.request, orders=((),), relative=False, log=False, least=0.0)

    def with_kernel(width: float) -> tuple[Array, float]:
        smoothed = lattice.smoothed(backend, patch, spectrum, width, copy=True)
        values = lattice.coefficients(backend, patch, smoothed)
        surface = values, backend.xp.zeros(1)
        found = lattice.gathered(plain, patch, [surface], job.sources, job.targets)[:, 0]
        return found, lattice.noise(patch, values, job.sources, job.request.order)

    sums, noise = with_kernel(1.0)
    errors = route.error * with_kernel(ENVELOPE)[0] + noise
    return backend.xp.where(errors < (1 - CUT_SHARE) * job.request.tolerance * sums, sums, np.nan)


def _hessian(patch: Patch, spectrum: Array, targets: Sources) -> np.ndarray:
    """The sum over the targets of weight times the Hessian of the sources' sum, (d, d).

    It overwrites the sources' spectrum.
    """
    backend = targets.backend
    d = targets.d
    spectrum = lattice.smoothed(backend, patch, spectrum, width=1.0)
    other = patch.transform(targets)
    power: Array = spectrum.real * other.real
    power += spectrum.imag * other.imag
    del other
    power = backend.to_host(power)
    power[..., 1:-1] *= 2  # The real FFT holds one of each pair of opposite frequencies.
    hessian = np.empty((d, d))
    w = patch.frequencies
    for j, k in zip(*np.triu_indices(d), strict=True):
        marginal = power.sum(axis=tuple(set(range(d)) - {j, k}))
        hessian[j, k] = hessian[k, j] = w[j] ** 2 @ marginal if j == k else w[j] @ marginal @ w[k]
    return -hessian / math.prod(patch.shape)
