"""From a request and points to results, wherever the rows and the points are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpukde.backends import SMALL
from gpukde.backends.base import Array
from gpukde.data import foreign, graphs
from gpukde.data.extremes import extremes
from gpukde.data.sample import Sample
from gpukde.data.scattered import DaskSources
from gpukde.data.sources import Sources
from gpukde.engine.patch import has_lattices, lattice_rows
from gpukde.engine.planning.loops import at_targets
from gpukde.engine.planning.table import choose
from gpukde.engine.pricing.jobs import FactorJob, GaussianJob
from gpukde.engine.request import FactorRequest, GaussianRequest
from gpukde.runtime.settings import FINEST

#: Targets that a lattice cannot serve try one with this share of its error, and then tiles.
_RETRIES = (1e-4, None)
#: The first guess is that each order of derivative has this share of the peak of the one before.
_PEAK_PER_ORDER = 0.1
#: Derivatives peak about this many bandwidths from a row, along each axis.
_PEAK_DISTANCE = 0.7
#: Peaks are measured at a sixteenth as many probes as there are points, within these limits.
_FEWEST_PROBES = 8
_MOST_PROBES = 256
#: From so many axes and points, digits cost so much that direct sums at a few probes repay their
#: time with a better first guess. They need few digits themselves.
_PILOT_AXES = 3
_PILOT_POINTS = 1 << 16
_PILOT_PROBES = 16
_PILOT_TOLERANCE = 1e-3


def sources_for(sample: Sample, points: Array, suits_lattice: bool = True) -> Sources:
    """The rows on the backend that suits sums at these points: the GPU, if the points are there."""
    settings = sample.settings
    if foreign.namespace(points) is not np:
        settings = replace(settings, backend="cuda")
    rows = lattice_rows(sample, len(points)) if suits_lattice else None
    return sample.sources(settings.backend_for(sample.n * len(points), rows))


def over_blocks(
    sources: Sources,
    points: Array,
    task: Callable[[Sources, Array], Array],
    combine: Callable[[Any, Any], Any] = np.add,
) -> Array:
    """task(sources, targets on their device), on the side where the points are.

    For sources in Dask, workers run the task on each block, and the results are combined.
    """
    if isinstance(sources, DaskSources):
        on_host = foreign.to_host(points)
        found = sources.delayed(lambda own: over_blocks(own, on_host, task), m=len(points))
        return foreign.beside(points, graphs.reduced(found, combine))
    backend = sources.backend
    # Distances may overflow and sums underflow; the routes expect both.
    with np.errstate(all="ignore"):
        if foreign.namespace(points) is np:
            return backend.to_host(task(sources, sources.on_device(points)))
        return task(sources, points)


def factor_sums(request: FactorRequest, sources: Sources, points: Array, algorithm: str) -> Array:
    """The results at the points, (m,), in the unit of the sources' weights."""

    def task(own: Sources, targets: Array) -> Array:
        return choose(
            FactorJob(request=request, sources=own, points=targets, algorithm=algorithm)
        ).run()

    return over_blocks(sources, points, task, np.logaddexp if request.log else np.add)


def factor_sums_on_grid(
    request: FactorRequest, sources: Sources, axes: Sequence[np.ndarray], algorithm: str
) -> Array:
    """As `factor_sums`, at the nodes of a regular grid, on the sources' device."""

    def task(own: Sources) -> Array:
        with np.errstate(all="ignore"):
            return choose(
                FactorJob(request=request, sources=own, axes=axes, algorithm=algorithm)
            ).run()

    return sources.added_up(task)


def gaussian_sums(
    request: GaussianRequest,
    sources: Sources,
    points: Array,
    algorithm: str,
    axes: Sequence[np.ndarray] | None = None,
) -> Array:
    """The results, (m, len(request.orders)). With `axes`, the points are that grid's nodes."""
    xp = foreign.namespace(points)
    if len(points) == 0:
        return xp.empty((0, len(request.orders)))
    if not isinstance(sources, DaskSources):
        return over_blocks(sources, points, partial(_in_one_place, request, algorithm, axes))
    task = partial(block_sums, request, algorithm, axes)
    found = over_blocks(sources, points, task, added_logs if request.relative else np.add)
    if request.relative and not request.log:
        found[:, 0] = xp.exp(found[:, 0])
    return found


def gaussian_sums_to_own_peaks(
    request: GaussianRequest, sources: Sources, points: Array, algorithm: str
) -> Array:
    """As `gaussian_sums`, with each result's tolerance a share of its own largest magnitude."""
    rtol = request.tolerance
    if request.order == 0 or rtol == FINEST:
        return gaussian_sums(request, sources, points, algorithm)
    if algorithm == "auto" and sources.n * len(points) <= SMALL:
        return gaussian_sums(replace(request, tolerance=FINEST), sources, points, "direct")

    # Routes bound errors by the density's peak, and a derivative's peak may be far smaller.
    # So probes near the rows come along to measure both, and a poor first guess is redone.
    count = int(np.clip(len(points) // 16, _FEWEST_PROBES, _MOST_PROBES))
    probes = sources.probe(count)
    offsets = np.random.default_rng(0).normal(0, _PEAK_DISTANCE, probes.shape)
    probes = probes + np.linalg.solve(request.whiten, offsets.T).T
    columns = len(request.orders)
    if () not in request.orders:
        request = replace(request, orders=(*request.orders, ()))
    xp = foreign.namespace(points)

    def least_peak(values: Array) -> float:
        """The least of the results' peaks, over the density's."""
        peaks = np.abs(extremes(values)).max(axis=0)
        density_peak = peaks[request.orders.index(())]
        return float(peaks.min() / density_peak) if density_peak else 0.0

    share = _PEAK_PER_ORDER**request.order
    if request.d >= _PILOT_AXES and len(points) >= _PILOT_POINTS:
        pilot = replace(request, tolerance=_PILOT_TOLERANCE)
        few = xp.asarray(probes[:: max(1, len(probes) // _PILOT_PROBES)])
        share = least_peak(gaussian_sums(pilot, sources, few, "direct"))
    guess = max(rtol * share / 2, FINEST)
    request = replace(request, tolerance=guess)
    points = xp.concatenate([points, xp.asarray(probes)])
    values = gaussian_sums(request, sources, points, algorithm)
    needed = max(rtol * (least_peak(values) - guess), FINEST)
    if needed < guess:
        values = gaussian_sums(replace(request, tolerance=needed), sources, points, algorithm)
    return values[: -len(probes), :columns]


def block_sums(
    request: GaussianRequest,
    algorithm: str,
    axes: Sequence[np.ndarray] | None,
    block: Sources,
    targets: Array,
) -> Array:
    """One Dask block's part of the results. A relative request's sums come as logarithms."""
    unit = float(block.weights.max())
    block = Sources(block.backend, block.rows, block.weights / unit)
    part = replace(
        request,
        log=request.relative,
        log_scale=request.log_scale + math.log(unit),
        total=block.total,
        count=block.n,
        least=request.least * block.total / request.total,
    )
    return gaussian_sums(part, block, targets, algorithm, axes)


def added_logs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Two blocks' results together: each has a log sum, and then derivatives over that sum."""
    logs = np.logaddexp(a[:, :1], b[:, :1])
    ratios = a[:, 1:] * np.exp(a[:, :1] - logs) + b[:, 1:] * np.exp(b[:, :1] - logs)
    return np.hstack([logs, ratios])


def _in_one_place(
    request: GaussianRequest,
    algorithm: str,
    axes: Sequence[np.ndarray] | None,
    sources: Sources,
    targets: Array,
) -> Array:
    xp = sources.backend.xp
    if sources.n * len(targets) > SMALL and sources.has_rows(targets):
        targets = sources.rows  # Routes then measure and order the rows only once.
        if request.relative and has_lattices(request.d) and sources.lightest > request.floor:
            # No sum is below its row's own term, which shortens the reach and widens the spacing.
            request = replace(request, least=sources.lightest)
    job = GaussianJob(
        request=request, sources=sources, targets=targets, algorithm=algorithm, axes=axes
    )
    values = at_targets(job)
    unserved = xp.flatnonzero(xp.isnan(values[:, 0]))
    if not request.relative:  # No source is within reach of these.
        values[unserved] = 0
        return values
    for tightening in _RETRIES:
        if len(unserved):
            again = GaussianJob(
                request=request,
                sources=sources,
                targets=targets.take(unserved, axis=0),
                algorithm="auto",
                tightening=tightening,
                is_leftover=True,
            )
            values[unserved] = found = at_targets(again)
            unserved = unserved[xp.flatnonzero(xp.isnan(found[:, 0]))]
    return values
