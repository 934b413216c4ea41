"""A cheaper job with the same results, for targets that lie far from a dense body of rows.

No lattice can serve such targets, and thousands of rows matter to each. Two things help: in
its own axes a thin streak has thin boxes, which prune well; and rows that are very close
together, as a kernel sees them, can give way to the nodes of a fine lattice.
"""

import math
from dataclasses import replace

import numpy as np

from gpukde.backends.base import Array, Lattice, coordinates
from gpukde.data.sources import Sources
from gpukde.engine.patch import has_lattices
from gpukde.engine.pricing.jobs import GaussianJob
from gpukde.engine.rounding import whitening_error

#: Fewer pairs than this do not repay a copy of the rows.
LEAST_PAIRS = 1 << 28
#: The shares of the tolerance for whitening all rows about one centre, and for the sum over the
#: nodes that replace them. The spline takes the rest.
_WHITENING_SHARE = 0.02
_NODES_SHARE = 0.4
#: The order of a cubic spline.
_CUBIC = 4


def simplified(job: GaussianJob) -> GaussianJob | None:
    """The job in whitened coordinates, with fewer sources if it can. None if that gains nothing."""
    request = job.request
    sources = job.sources
    backend = sources.backend
    d = sources.d
    if request.order or not request.relative or not has_lattices(d):
        return None
    if sources.n * job.m < LEAST_PAIRS:
        return None
    frame = job.probes.frame
    rows = job.probes.source_extent
    targets = job.probes.target_extent
    farthest = 3 + math.hypot(*np.maximum(targets[1] - rows[0], rows[1] - targets[0]))
    move = 4 * whitening_error(frame.matrix) * np.abs([rows, targets]).max()
    if not move * farthest < _WHITENING_SHARE * request.tolerance:
        return None

    def whitened(points: Array) -> Array:
        return backend.xp.ascontiguousarray(coordinates(backend.xp, points, frame).T)

    # A cubic spline keeps a row's first three moments and adds the variance spacing^2 / 3, which
    # comes off the kernel's. The fourth moment leaves a relative error of (spacing r)^4 / 370.
    spacing = min(0.5, (200 * request.tolerance) ** 0.25) / farthest
    shape = (rows[1] - rows[0]) / spacing + _CUBIC + 1
    if shape.prod() < sources.n:
        offset = 0.5 - rows[0] / spacing
        lattice = Lattice(frame.origin, frame.matrix / spacing, offset)
        weights = backend.xp.zeros(tuple(shape.astype(int).tolist()))
        backend.spread(sources.rows, sources.weights, lattice, _CUBIC, weights)
        occupied = backend.xp.nonzero(weights > 0)
        nodes = (backend.xp.stack(occupied, axis=1) - backend.to_device(offset + 1)) * spacing
        sources = Sources(backend, nodes, weights[occupied])
        narrower = math.sqrt(1 - spacing**2 / 3)
        request = replace(
            request,
            whiten=np.eye(d) / narrower,
            log_scale=request.log_scale - d * math.log(narrower),
            tolerance=_NODES_SHARE * request.tolerance,
        )
    elif job.probes.is_turned:
        sources = Sources(backend, whitened(sources.rows), sources.weights)
        tolerance = (1 - _WHITENING_SHARE) * request.tolerance
        request = replace(request, whiten=np.eye(d), tolerance=tolerance)
    else:
        return None
    targets = whitened(job.targets)
    return replace(job, request=request, sources=sources, targets=targets, algorithm="pruned")
