"""The estimate and its first two derivatives, with errors relative to the local density."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.sample import Sample
from gpukde.data.scattered import on_worker
from gpukde.data.sources import Sources
from gpukde.engine.patch import lattice_rows
from gpukde.engine.planning.kept import KeptPlan
from gpukde.engine.planning.points import gaussian_sums, sources_for
from gpukde.engine.request import Accuracy, GaussianRequest
from gpukde.engine.routes import lattice
from gpukde.kernels import gaussian
from gpukde.kernels.tensors import entries
from gpukde.runtime.settings import FINEST

#: About how many calls a climb makes.
_USES = 20


class Expansion(NamedTuple):
    """The density's Taylor terms at m points. Derivatives are along the whitened axes."""

    log: np.ndarray  # (m,): of the density
    slope: np.ndarray  # (m, d): the gradient over the density, which is the mean shift
    bend: np.ndarray  # (m, d, d): the Hessian over the density; (0, d, d) below order 2


class Expander:
    """Gives `Expansion`s up to one order. If it is `reused`, it keeps lattices over the rows."""

    def __init__(
        self, sample: Sample, H: np.ndarray, order: int, accuracy: Accuracy, reused: bool
    ) -> None:
        self.sample = sample
        self.order = order
        self.reused = reused
        self._kept: KeptPlan | None = None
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
        if self.reused and m:
            found = self._kept_for(points).at(points)
        else:
            sources = sources_for(self.sample, points)
            found = gaussian_sums(self.request, sources, points, self.sample.settings.route)

        slope = found[:, 1 : d + 1] if self.order else np.zeros((m, d))
        bend = np.zeros((m if self.order == 2 else 0, d, d))
        if self.order == 2:
            j, k = np.triu_indices(d)
            bend[:, j, k] = bend[:, k, j] = found[:, d + 1 :]
        return Expansion(found[:, 0], slope, bend)

    def for_workers(self) -> Callable[[Array], Array]:
        """The first kept lattice's log densities, or NaN, as a function that Dask can send."""
        lattices = self._kept_for(np.empty((0, self.sample.d))).lattices
        if not lattices:
            return lambda points: foreign.namespace(points).full(len(points), np.nan)
        request = self.request
        settings = self.sample.settings
        _, patch, kept = lattices[0]
        on_host = [list(map(self.sources.backend.to_host, each)) for each in kept]

        def logs(points: Array) -> Array:
            xp = foreign.namespace(points)
            if not len(points):
                return xp.zeros(0)
            own = on_worker(settings, points, None)
            surfaces = [(own.backend.to_device(a), own.backend.to_device(b)) for a, b in on_host]
            with np.errstate(all="ignore"):
                found = lattice.gathered(request, patch, surfaces, own, own.rows)[:, 0]
            return foreign.to_host(found) if xp is np else found

        return logs

    @cached_property
    def sources(self) -> Sources:
        """On the backend that suits sums at all the rows."""
        sample = self.sample
        rows = lattice_rows(sample, sample.n)
        return sample.sources(sample.settings.backend_for(sample.n**2, rows))

    def _kept_for(self, points: np.ndarray) -> KeptPlan:
        if self._kept is None:
            self._kept = KeptPlan(self.request, self.sources, self.sample.settings.route, points)
        return self._kept
