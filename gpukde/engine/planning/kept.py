"""A plan for sums near the rows, kept to serve call after call, as climbs need."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.scattered import DaskSources
from gpukde.data.sources import Sources
from gpukde.engine.patch import Patch, Placement, grown, most_nodes
from gpukde.engine.planning.loops import at_targets, routes_for
from gpukde.engine.planning.points import gaussian_sums
from gpukde.engine.planning.table import cheapest, priced
from gpukde.engine.pricing.jobs import GaussianJob, Job
from gpukde.engine.request import GaussianRequest
from gpukde.engine.routes import lattice
from gpukde.engine.routes.base import Route

#: A kept lattice reaches this many bandwidths beyond the rows, where climbs may start.
_BEYOND = 7.0
#: The first lattice is kept if it takes at most this many times as long as the best single sum.
_WORTH_KEEPING = 4
#: One that takes most of the memory allowed, and still leaves points out, must halve the time.
_WORTH_THE_ROOM = 0.5
#: From this share of the rows' number, the first points show better than the rows where work lies.
_MANY_POINTS = 1 / 16


class KeptLattice(NamedTuple):
    placement: Placement
    patch: Patch  # the placement's, or a wider one
    surfaces: list[lattice.Surface]


class KeptPlan:
    """A lattice for each dense patch, and the rows of the fringe that they leave to tiles."""

    def __init__(
        self, request: GaussianRequest, sources: Sources, algorithm: str, first: np.ndarray
    ) -> None:
        """`first` are the points of the first call. If they are many, they stand for the rest."""
        self.request = request
        self.sources = sources
        self.lattices: list[KeptLattice] = []
        self._fringe: GaussianJob | None = None
        self._asked = algorithm
        self._algorithm = algorithm  # for the points that nothing kept can serve
        # Rows in Dask cannot be picked out by their indices, so they get only one lattice.
        is_in_dask = isinstance(sources, DaskSources)
        is_for_rows = is_in_dask or len(first) < _MANY_POINTS * sources.n
        targets = sources.rows if is_for_rows else sources.on_device(first)
        job = GaussianJob(request=request, sources=sources, targets=targets, algorithm=algorithm)
        with np.errstate(all="ignore"):
            for route in [_to_keep(job)] if is_in_dask else routes_for(job, _to_keep):
                if not self._keep(route):
                    break

    def at(self, points: np.ndarray) -> np.ndarray:
        """The request's results, (m, len(request.orders))."""
        request = self.request
        if not self.lattices or not len(points):
            # The plan's choice holds unless there are more points than it was made for.
            algorithm = self._algorithm if len(points) <= self.sources.n else self._asked
            return gaussian_sums(request, self.sources, points, algorithm)
        backend = self.sources.backend
        with np.errstate(all="ignore"):
            found = backend.to_host(self._from_patch(0, backend.to_device(points)))
        rest = np.flatnonzero(np.isnan(found[:, 0]))
        found[rest] = gaussian_sums(request, self.sources, points[rest], self._algorithm)
        return found

    def _from_patch(self, k: int, targets: Array) -> Array:
        """The results from lattice k and what lies beyond it; NaN where those cannot serve."""
        backend = self.sources.backend
        xp = backend.xp
        placement, patch, surfaces = self.lattices[k]
        found = lattice.gathered(self.request, patch, surfaces, self.sources, targets)
        is_last = k + 1 == len(self.lattices)
        if is_last and self._fringe is None:
            return found
        missed = xp.flatnonzero(xp.isnan(found[:, 0]))
        beyond = missed[xp.flatnonzero(placement.depths(backend, targets.take(missed, axis=0)) < 0)]
        if not len(beyond):
            return found
        targets = targets.take(beyond, axis=0)
        if is_last and self._fringe:
            found[beyond] = at_targets(replace(self._fringe, targets=targets))
        else:
            found[beyond] = self._from_patch(k + 1, targets)
        return found

    def _keep(self, route: Route[Any]) -> bool:
        """Keep what the route needs. Returns whether it is a lattice that there is room for."""
        job = route.job
        if isinstance(route, lattice.PointLattice) and route.placement:
            room = most_nodes(self.sources, route.lattices_held)
            # Those that are kept count twice, as the rows that each one leaves are copied.
            room -= 2 * sum(math.prod(each.patch.served) for each in self.lattices)
            patch = route.placement.patch
            wider = replace(patch, box=grown(patch.box, _BEYOND))
            patch = wider if math.prod(wider.served) <= room else patch
            if not self.lattices or math.prod(patch.served) <= room:
                surfaces = list(lattice.surfaces(self.request, patch, route.error, job.sources))
                self.lattices.append(KeptLattice(route.placement, patch, surfaces))
                leaves_much = isinstance(job.sources, DaskSources) and not route.placement.holds_all
                self._algorithm = "auto" if leaves_much else "pruned"
                return True
        if not self.lattices:
            self._algorithm = "pruned" if route.name == "pruned" else self._asked
        else:
            # Further lattices would have to be made again for each call, and in no spare room.
            is_most = job.sources.n > self.sources.n / 2  # Then one order serves all the tiles.
            self._fringe = replace(
                job,
                sources=self.sources if is_most else job.sources,
                targets=None,
                algorithm="pruned",
                places=None,
            )
        return False


def _to_keep(job: Job) -> Route[Any]:
    """A lattice that is worth keeping, or else the cheapest other route."""
    prices = priced(job)
    others = {route: price for route, price in prices.items() if not route.placement}
    for route, price in prices.items():
        if isinstance(route, lattice.PointLattice) and route.placement:
            worth: float = 1 if job.patches else _WORTH_KEEPING
            room = most_nodes(job.sources, route.lattices_held)
            if math.prod(route.placement.patch.shape) > room / 2 and not route.placement.holds_all:
                worth = _WORTH_THE_ROOM
            if price <= worth * min(others.values(), default=math.inf):
                return cheapest({route: price})
    return cheapest(others)
