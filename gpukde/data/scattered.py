"""Sources in the blocks of a Dask array. Each worker uses its own best backend."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpukde.backends import Backend, choose
from gpukde.backends.base import MOST_LATTICE_AXES, Array, Frame
from gpukde.data import foreign, graphs, stores
from gpukde.data.cluster import OnCluster
from gpukde.data.extremes import joined_extremes
from gpukde.data.sources import Sources, placed, zones
from gpukde.data.stores import Block
from gpukde.runtime.settings import Settings

#: The most rows that are brought to the client: the sparse ones that no lattice holds.
MOST_GATHERED = 1 << 21
#: Each block sends back a lattice and a worker holds several, so none may have more nodes.
_MOST_NODES = 1 << 23
#: Spreading a row on a lattice takes about as long as summing it at this many targets.
_LEAST_TARGETS = 64


def on_worker(settings: Settings, rows: Array, weights: Array, m: int = 0) -> Sources:
    """A block on the GPU that it is on, or else on the best backend for sums at m targets."""
    if foreign.namespace(rows) is not np:
        return _where_it_is(rows, weights)
    settings = replace(settings, n_jobs=settings.n_jobs or 1)  # Dask supplies the threads.
    n, d = rows.shape
    lattice_rows = n + m if d <= MOST_LATTICE_AXES else None
    return placed(settings.backend_for(max(m, _LEAST_TARGETS) * n, lattice_rows), rows, weights)


def _where_it_is(rows: Array, weights: Array) -> Sources:
    return placed(choose("numpy" if foreign.namespace(rows) is np else "cuda", 0, 1), rows, weights)


class DaskSources(Sources):
    """Sources in blocks on a cluster. `backend` is the client's, for FFTs and gathered rows."""

    rows: OnCluster
    is_in_one_place = False

    def __init__(
        self, backend: Backend, rows: OnCluster, settings: Settings, most: int | None = None
    ) -> None:
        super().__init__(backend, rows, None)
        self.settings = settings
        #: A part with up to this many rows is gathered, which is cheaper than more passes.
        self.most = min(MOST_GATHERED, self.n // 8) if most is None else most

    def delayed(self, task: Callable[..., Any], *arguments: Any, m: int = 0) -> list[Any]:
        """For each block, task(its sources, *arguments). It sums at about m targets."""
        settings = self.settings
        return self.rows.delayed(
            lambda rows, w, *more: task(on_worker(settings, rows, w, m), *more), *arguments
        )

    @property
    def spare_nodes(self) -> int:
        return min(self.n // 2, _MOST_NODES)

    def weight_sum(self, power: int) -> float:
        if not self.rows.is_weighted:
            return float(self.n)
        return math.fsum(self.rows.each(lambda rows, weights: float((weights**power).sum())))

    def probe(self, count: int, start: float = 0.0) -> np.ndarray:
        return self.rows.glance(count, start)

    def extent(self, frame: Frame) -> np.ndarray:
        return joined_extremes(graphs.compute(self.delayed(lambda own: own.extent(frame))))

    def added_up(self, task: Callable[[Sources], Array]) -> Array:
        parts = self.delayed(lambda own: own.backend.to_host(task(own)))
        return self.backend.to_device(graphs.reduced(parts, operator.add))

    def split(self, frame: Frame, box: np.ndarray, reach: float) -> list[Sources]:
        def zone(k: int, rows: Array, weights: Array) -> Block:
            index = zones(_where_it_is(rows, None), frame, box, reach)[k]
            return stores.taken(index, rows, weights)

        counts = graphs.compute(
            self.delayed(lambda own: [len(z) for z in zones(own, frame, box, reach)])
        )
        parts = [
            self.rows.changed(partial(zone, k), each)
            for k, each in enumerate(zip(*counts, strict=True))
        ]
        return [
            DaskSources(self.backend, part, self.settings, self.most)
            if part.n > self.most
            else placed(self.backend, *part.evenly(part.n))
            for part in parts
        ]


def distinct_rows(store: OnCluster) -> Block | None:
    """The different rows and their total weights, or None if there are too many to gather."""

    def merged(rows: Array, weights: Array) -> Block | None:
        found = _where_it_is(rows, weights).merged()
        return stores.block_on_host(found.rows, found.weights) if found.n <= MOST_GATHERED else None

    def joined(first: Block | None, second: Block | None) -> Block | None:
        if first is None or second is None:
            return None
        return merged(*map(np.concatenate, zip(first, second, strict=True)))

    return graphs.reduced(store.delayed(merged), joined)
