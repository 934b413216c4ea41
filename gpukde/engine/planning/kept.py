"""The plan for sums at all the rows, kept to serve call after call near them, as climbs need."""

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
from gpukde.engine.planning.table import priced
from gpukde.engine.pricing.jobs import GaussianJob, Job
from gpukde.engine.request import GaussianRequest
from gpukde.engine.routes import lattice
from gpukde.engine.routes.base import Route

#: A kept lattice reaches this many bandwidths beyond the rows, where climbs may start.
_BEYOND = 7.0
#: The first lattice is kept if it takes at most this many times as long as the best single sum.
_WORTH_KEEPING = 4


class KeptLattice(NamedTuple):
    placement: Placement
    patch: Patch  # the placement's, or a wider one
    surfaces: list[lattice.Surface]


class KeptPlan:
    """A lattice for each dense patch, and the rows of the fringe that they leave to tiles."""

    def __init__(self, request: GaussianRequest, sources: Sources, algorithm: str) -> None:
        self.request = request
        self.sources = sources
        self.lattices: list[KeptLattice] = []
        self._fringe: GaussianJob | None = None
        self._algorithm = algorithm  # for the points that nothing kept can serve
        job = GaussianJob(
            request=request, sources=sources, targets=sources.rows, algorithm=algorithm
        )
        with np.errstate(all="ignore"):
            # Rows in Dask cannot be picked out by their indices, so they get only one lattice.
            is_in_dask = isinstance(sources, DaskSources)
            for route in [_to_keep(job)] if is_in_dask else routes_for(job, _to_keep):
                if not self._keep(route):
                    break

    def at(self, points: np.ndarray) -> np.ndarray:
        """The request's results, (m, len(request.orders))."""
        request = self.request
        if not self.lattices or not len(points):
            return gaussian_sums(request, self.sources, points, self._algorithm)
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
            room -= sum(math.prod(each.patch.served) for each in self.lattices)
            patch = route.placement.patch
            wider = replace(patch, box=grown(patch.box, _BEYOND))
            patch = wider if math.prod(wider.served) <= room else patch
            if not self.lattices or math.prod(patch.served) <= room:
                surfaces = list(lattice.surfaces(self.request, patch, route.error, job.sources))
                self.lattices.append(KeptLattice(route.placement, patch, surfaces))
                leaves_much = isinstance(job.sources, DaskSources) and not route.placement.holds_all
                self._algorithm = "auto" if leaves_much else "pruned"
                return True
        if self.lattices:
            algorithm = "auto" if route.placement else "pruned"
            self._fringe = replace(job, algorithm=algorithm, places=None)
        return False


def _to_keep(job: Job) -> Route[Any]:
    """The cheapest route, or for the first patch a lattice that is not much dearer."""
    prices = priced(job)
    route = min(prices, key=prices.__getitem__)
    for each, price in prices.items():
        is_worth_keeping = not job.patches and price <= _WORTH_KEEPING * prices[route]
        if isinstance(each, lattice.PointLattice) and is_worth_keeping:
            route = each
    if route.placement:
        route.report(prices)
    return route
