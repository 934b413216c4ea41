"""The same job in coordinates that were whitened once, in long double, for very fine tolerances.

A tile whitens its rows in float64, which under a full matrix in several dimensions loses about two
digits of the tile's radius. Near `rtol=0` each target would then need a tile of its own.
docs/architecture.md derives the bound.
"""

import math
from dataclasses import replace

import numpy as np

from gpukde.backends import SMALL
from gpukde.backends.base import Array
from gpukde.data.sources import Sources
from gpukde.engine.pricing.jobs import GaussianJob
from gpukde.engine.rounding import FLOAT64_UNIT, monomial_size, whitening_error

#: Wide tiles of far targets multiply the error of whitening by up to about this.
_WIDE_TILES = 2000
#: Long double is slow, so it must make that error at least this many times smaller.
_LEAST_GAIN = 16
#: Whitening a row takes about as long as this many of its pairs, for each entry of the matrix.
_PAIRS_PER_ENTRY = 2
#: The share of the tolerance that it may use.
_SHARE = 0.2


def prewhitened(job: GaussianJob) -> list[tuple[GaussianJob, Array]]:
    """Jobs that between them do this one, each with its targets' indices. There may be none.

    Targets that are far from the centre keep their own coordinates.
    """
    request = job.request
    sources = job.sources
    backend = sources.backend
    is_small = sources.n * job.m <= SMALL or job.m < _PAIRS_PER_ENTRY * sources.d**2
    if is_small or job.is_leftover:
        return []
    plain_error = whitening_error(request.whiten)
    error = FLOAT64_UNIT + plain_error * float(np.finfo(np.longdouble).eps / np.finfo(float).eps)
    tolerance = request.tolerance / monomial_size(math.log(request.count), request.order)
    if tolerance > _WIDE_TILES * plain_error or plain_error < _LEAST_GAIN * error:
        return []

    def whitened(rows: Array) -> np.ndarray:
        on_host = backend.to_host(rows)
        result = np.empty(on_host.shape)
        matrix = request.whiten.astype(np.longdouble)
        centre = sources.centre.astype(np.longdouble)

        def task(part: slice) -> None:
            result[part] = (on_host[part] - centre) @ matrix.T

        backend.by_chunk(task, len(result))
        return result

    rows = whitened(sources.rows)
    targets = rows if job.targets is sources.rows else whitened(job.targets)
    radius = math.sqrt(_SHARE * tolerance * (plain_error - error)) / error
    is_near = np.linalg.norm(targets, axis=1) <= radius
    if not (is_near.any() and np.isfinite(rows).all()):
        return []
    whitened_job = replace(
        job,
        request=replace(
            request,
            whiten=np.eye(sources.d),
            given_directions=request.directions,
            tolerance=(1 - _SHARE) * request.tolerance,
        ),
        sources=Sources(backend, backend.to_device(rows), sources.weights),
        targets=backend.to_device(targets[is_near]),
    )
    parts = [(whitened_job, backend.to_device(np.flatnonzero(is_near)))]
    if len(far := backend.to_device(np.flatnonzero(~is_near))):
        parts.append((replace(job, targets=job.targets.take(far, axis=0), is_leftover=True), far))
    return parts
