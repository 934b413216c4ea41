"""Sources in the blocks of a Dask array. Each worker uses its own best backend."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpukde.backends import Backend, NumpyBackend
from gpukde.backends.base import Array, Frame
from gpukde.data import stores
from gpukde.data.extremes import joined_extremes
from gpukde.data.sources import Sources, placed, zones
from gpukde.data.stores import Block, OnCluster
from gpukde.runtime.settings import Settings

#: The most rows that are brought to the client: the sparse ones that no lattice holds.
MOST_GATHERED = 1 << 21
#: Each block sends back a lattice and a worker holds several, so none may have more nodes.
_MOST_NODES = 1 << 23
#: Spreading a row on a lattice takes about as long as summing it at this many targets.
_LEAST_TARGETS = 64


def on_worker(
    settings: Settings, rows: np.ndarray, weights: np.ndarray | None, m: int = 0
) -> Sources:
    """A block on the worker's best backend for sums at m targets."""
    settings = replace(settings, n_jobs=settings.n_jobs or 1)  # Dask supplies the threads.
    return placed(settings.backend_for(max(m, _LEAST_TARGETS) * len(rows)), rows, weights)


class DaskSources(Sources):
    """Sources in blocks on a cluster. `backend` is the client's, for FFTs and gathered rows."""

    rows: OnCluster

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
        return joined_extremes(stores.compute(self.delayed(lambda own: own.extent(frame))))

    def added_up(self, task: Callable[[Sources], Array]) -> Array:
        parts = self.delayed(lambda own: own.backend.to_host(task(own)))
        return self.backend.to_device(stores.reduced(parts, operator.add))

    def split(self, frame: Frame, box: np.ndarray, reach: float) -> list[Sources]:
        def zone(k: int, rows: np.ndarray, weights: np.ndarray | None) -> Block:
            index = zones(placed(NumpyBackend(), rows, None), frame, box, reach)[k]
            return stores.taken(index, rows, weights)

        counts = stores.compute(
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

    def merged(*parts: Any) -> Block | None:
        if any(part is None for part in parts):
            return None
        rows = np.concatenate([part[0] for part in parts])
        weights = np.concatenate([np.ones(len(r)) if w is None else w for r, w in parts])
        found = placed(NumpyBackend(), rows, weights).merged()
        return (found.rows, found.weights) if found.n <= MOST_GATHERED else None

    return stores.reduced(store.delayed(lambda *block: merged(block)), merged)
