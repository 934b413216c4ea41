"""The estimate and its first two derivatives, with errors relative to the local density."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.data.sample import Sample
from gpukde.data.scattered import on_worker
from gpukde.data.sources import Sources
from gpukde.engine.patch import Patch, grown, most_nodes
from gpukde.engine.planning.points import gaussian_sums, sources_for
from gpukde.engine.planning.table import priced
from gpukde.engine.pricing.jobs import GaussianJob
from gpukde.engine.request import Accuracy, GaussianRequest
from gpukde.engine.routes import lattice
from gpukde.kernels import gaussian
from gpukde.kernels.tensors import entries
from gpukde.runtime.settings import FINEST

#: A kept lattice reaches this many bandwidths beyond the rows, where climbs may start.
_BEYOND = 7.0
#: A lattice is kept if it takes at most this many times as long as the best single sum.
_WORTH_KEEPING = 4
#: About how many calls a climb makes.
_USES = 20


class Expansion(NamedTuple):
    """The density's Taylor terms at m points. Derivatives are along the whitened axes."""

    log: np.ndarray  # (m,): of the density
    slope: np.ndarray  # (m, d): the gradient over the density, which is the mean shift
    bend: np.ndarray  # (m, d, d): the Hessian over the density; (0, d, d) below order 2


class _KeptLattice(NamedTuple):
    patch: Patch
    surfaces: list[lattice.Surface]
    algorithm: str  # for the points that it cannot serve


class Expander:
    """Gives `Expansion`s up to one order. If it is `reused`, it keeps a lattice over the rows."""

    def __init__(
        self, sample: Sample, H: np.ndarray, order: int, accuracy: Accuracy, reused: bool
    ) -> None:
        self.sample = sample
        self.order = order
        self.reused = reused
        request = GaussianRequest.for_density(sample, gaussian.whitener(H))
        self.request = replace(
            request,
            orders=tuple(axes for k in range(order + 1) for axes in entries(sample.d, k)),
            tolerance=request.tolerance if accuracy.rtol is None else max(accuracy.rtol, FINEST),
            least=accuracy.least * request.total,
            uses=_USES if reused else 1,
            along_whitened_axes=True,
        )

    def at(self, points: np.ndarray) -> Expansion:
        m, d = points.shape
        sources = self.sources if self.reused else sources_for(self.sample, points)
        if self.reused and self._kept and m:
            patch, surfaces, algorithm = self._kept
            found = _gathered(self.request, patch, surfaces, sources, points)
            rest = np.flatnonzero(np.isnan(found[:, 0]))
            found[rest] = gaussian_sums(self.request, sources, points[rest], algorithm)
        else:
            found = gaussian_sums(self.request, sources, points, self.sample.settings.route)

        slope = found[:, 1 : d + 1] if self.order else np.zeros((m, d))
        bend = np.zeros((m if self.order == 2 else 0, d, d))
        if self.order == 2:
            j, k = np.triu_indices(d)
            bend[:, j, k] = bend[:, k, j] = found[:, d + 1 :]
        return Expansion(found[:, 0], slope, bend)

    def for_workers(self) -> Callable[[np.ndarray], np.ndarray]:
        """The kept lattice's log densities, or NaN, as a function that Dask can send."""
        if self._kept is None:
            return lambda points: np.full(len(points), np.nan)
        request = self.request
        settings = self.sample.settings
        patch = self._kept.patch
        on_host = [list(map(self.sources.backend.to_host, each)) for each in self._kept.surfaces]

        def logs(points: np.ndarray) -> np.ndarray:
            if not len(points):
                return np.zeros(0)
            own = on_worker(settings, points, None)
            surfaces = [(own.backend.to_device(a), own.backend.to_device(b)) for a, b in on_host]
            return _gathered(request, patch, surfaces, own, points)[:, 0]

        return logs

    @cached_property
    def sources(self) -> Sources:
        """On the backend that suits sums at all the rows."""
        return self.sample.sources(self.sample.settings.backend_for(self.sample.n**2))

    @cached_property
    def _kept(self) -> _KeptLattice | None:
        request = self.request
        sources = self.sources
        algorithm = self.sample.settings.route
        job = GaussianJob(
            request=request, sources=sources, targets=sources.rows, algorithm=algorithm
        )
        with np.errstate(all="ignore"):
            prices = priced(job)
            least_price = min(prices.values())
            route = next((each for each in prices if isinstance(each, lattice.PointLattice)), None)
            if route is None or prices[route] > _WORTH_KEEPING * least_price:
                return None
            assert route.placement
            patch, _, holds_all = route.placement
            route.report(prices)
            wider = replace(patch, box=grown(patch.box, _BEYOND))
            if math.prod(wider.served) <= most_nodes(sources, route.lattices_held):
                patch = wider
            surfaces = list(lattice.surfaces(request, patch, route.error, sources))
        return _KeptLattice(patch, surfaces, "pruned" if holds_all else "auto")


def _gathered(
    request: GaussianRequest,
    patch: Patch,
    surfaces: list[lattice.Surface],
    sources: Sources,
    points: np.ndarray,
) -> np.ndarray:
    backend = sources.backend
    with np.errstate(all="ignore"):
        found = lattice.gathered(request, patch, surfaces, sources, backend.to_device(points))
    return backend.to_host(found)
