"""A lattice serves one patch of space, and the rest of the job is planned again.

So each dense cluster gets a lattice, and sparse tails are left to tiles. A sum at points divides
its targets between the patch and the rest. A sum over pairs divides its rows, and has the pairs
across the border to add.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from gpukde.backends.base import Array
from gpukde.engine.patch import Placement
from gpukde.engine.planning.table import choose
from gpukde.engine.pricing.jobs import MOST_PATCHES, GaussianJob, Job, PairJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.pair_tiles import PrunedPairs

#: The routes that do a patch's part of a job, and the job that is left.
_Division = tuple[list[Route[Any]], Job | None]


def routes_for(job: Job, pick: Callable[[Job], Route[Any]] = choose) -> Iterator[Route[Any]]:
    """Routes, priced but not run, that between them do the whole job."""
    rest: Job | None = job
    while rest is not None:
        route = pick(rest)
        if route.placement is None or route.placement.holds_all:
            yield route
            return
        divide = _divide_pairs if isinstance(rest, PairJob) else _divide_targets
        routes, rest = divide(route, route.placement)
        yield from routes


def at_targets(job: GaussianJob) -> Array:
    """The job's results, (m, columns).

    A row is NaN if no source is within reach of its target, or its route could not vouch for it.
    """
    routes = routes_for(job)
    values = next(routes).run()
    for route in routes:
        values[route.job.places] = route.run()
    return values


def _divide_targets(route: Route[Any], placement: Placement) -> _Division:
    job: GaussianJob = route.job
    backend = job.sources.backend
    depths = placement.depths(backend, job.targets)
    beyond = backend.xp.flatnonzero(depths < 0)
    if job.targets is not job.sources.rows:
        depths = placement.depths(backend, job.sources.rows)
    # Sources deep inside the patch are out of reach of every target beyond it.
    exposed = backend.xp.flatnonzero(depths < job.request.reach)
    return [route], job.rest(exposed, beyond) if len(beyond) and len(exposed) else None


def _divide_pairs(route: Route[Any], placement: Placement) -> _Division:
    job: PairJob = route.job
    frame = placement.patch.frame
    inside, rim, near, outside = job.sources.split(frame, placement.territory, job.request.reach)
    routes = []
    if inside.n:
        route.job = replace(job, sources=inside)
        routes.append(route)
    if rim.n and near.n:
        # The rim's own pairs are about as many as the border's, and may allow float32.
        is_slow = job.sources.backend.costs.is_float64_slow
        border = PrunedPairs(replace(job, sources=rim) if is_slow else job)
        border.price()
        border.between = rim, near
        routes.append(border)
    if not outside.n:
        return routes, None
    patches = job.patches + 1
    algorithm = "auto" if inside.n and patches < MOST_PATCHES else "pruned"
    return routes, replace(job, sources=outside, algorithm=algorithm, patches=patches)
