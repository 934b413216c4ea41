"""A lattice serves one patch of space, and the rest of the job is planned again.

So each dense cluster gets a lattice, and sparse tails are left to tiles. A sum at points divides
its targets between the patch and the rest. A sum over pairs divides its rows, and has the pairs
across the border to add.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpukde.backends.base import Array
from gpukde.engine.planning.table import choose
from gpukde.engine.pricing.jobs import MOST_PATCHES, GaussianJob, PairJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.pair_tiles import PrunedPairs


def at_targets(job: GaussianJob) -> Array:
    """The job's results, (m, columns).

    A row is NaN if no source is within reach of its target, or its route could not vouch for it.
    """
    route = choose(job)
    values = route.run()
    placement = route.placement
    if placement is None or placement.holds_all:
        return values
    backend = job.sources.backend
    xp = job.sources.backend.xp
    missed = xp.flatnonzero(xp.isnan(values[:, 0]))
    if not len(missed):
        return values
    beyond = missed[xp.flatnonzero(placement.depths(backend, job.targets.take(missed, axis=0)) < 0)]
    # Sources deep inside the patch are out of reach of every target beyond it.
    exposed = xp.flatnonzero(placement.depths(backend, job.sources.rows) < job.request.reach)
    if len(beyond) and len(exposed):
        values[beyond] = at_targets(job.rest(exposed, beyond))
    return values


def over_pairs(job: PairJob) -> Iterator[Route[Any]]:
    """Routes, priced but not run, that between them have each pair that matters once."""
    for patches in range(1, MOST_PATCHES + 2):
        route = choose(job)
        placement = route.placement
        if placement is None or placement.holds_all:
            yield route
            return
        frame = placement.patch.frame
        inside, rim, near, outside = job.sources.split(
            frame, placement.territory, job.request.reach
        )
        if inside.n:
            route.job = replace(job, sources=inside)
            yield route
        if rim.n and near.n:
            border = PrunedPairs(job)
            border.price()
            border.between = rim, near
            yield border
        if not outside.n:
            return
        is_gaining = inside.n and patches < MOST_PATCHES
        job = replace(job, sources=outside, algorithm="auto" if is_gaining else "pruned")
