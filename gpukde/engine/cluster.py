"""The engine's sums over the blocks of a Dask array. Each worker uses its own best backend."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpukde.backends import Backend, NumpyBackend
from gpukde.backends.base import Array, Frame
from gpukde.engine import stores
from gpukde.engine.question import Question
from gpukde.engine.sample import Sample
from gpukde.engine.settings import Settings
from gpukde.engine.sources import Sources, zones
from gpukde.engine.stores import Block, OnCluster

#: The most rows that are brought to the client: the sparse ones that no lattice holds.
MOST_GATHERED = 1 << 21


def on_worker(
    settings: Settings, rows: np.ndarray, weights: np.ndarray | None, m: int = 0
) -> Sources:
    """A block on the worker's backend. Dask supplies the threads, unless `n_jobs` was given."""
    backend = replace(settings, n_jobs=settings.n_jobs or 1).backend_for(max(m, 64) * len(rows))
    return _placed(backend, rows, weights)


def _placed(backend: Backend, rows: np.ndarray, weights: np.ndarray | None) -> Sources:
    return Sources(
        backend,
        backend.to_device(rows),
        backend.to_device(np.ones(1) if weights is None else weights),
    )


class Scattered(Sources):
    """Sources in blocks on a cluster. `backend` is the client's, for FFTs and gathered rows."""

    rows: OnCluster

    def __init__(
        self, backend: Backend, rows: OnCluster, settings: Settings, most: int, is_weighted: bool
    ) -> None:
        super().__init__(backend, rows, None)
        self.settings, self.most, self.is_weighted = settings, most, is_weighted

    @classmethod
    def of(cls, sample: Sample, backend: Backend) -> "Scattered":
        assert isinstance(sample.rows, OnCluster)
        return cls(
            backend,
            sample.rows,
            sample.settings,
            min(MOST_GATHERED, sample.n // 8),
            sample.weights is not None,
        )

    def delayed(self, task: Callable[..., Any], *arguments: Any, m: int = 0) -> list[Any]:
        """For each block, task(its sources, *arguments). It sums at about m targets."""
        settings = self.settings
        return self.rows.delayed(
            lambda rows, w, *more: task(on_worker(settings, rows, w, m), *more), *arguments
        )

    @property
    def spare_nodes(self) -> int:
        return min(self.n // 2, 1 << 23)  # Each block sends one, and a worker holds several.

    def weight_sum(self, power: int) -> float:
        if not self.is_weighted:
            return float(self.n)
        return math.fsum(self.rows.each(lambda rows, weights: float((weights**power).sum())))

    def extent(self, frame: Frame) -> np.ndarray:
        ends = np.array(stores.compute(self.delayed(lambda own: own.extent(frame))))
        return np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])

    def added_up(self, task: Callable[[Sources], Array]) -> Array:
        parts = self.delayed(lambda own: own.backend.to_host(task(own)))
        return self.backend.to_device(stores.reduced(parts, operator.add))

    def split(self, frame: Frame, box: np.ndarray, reach: float) -> list[Sources]:
        def zone(k: int, rows: np.ndarray, weights: np.ndarray | None) -> Block:
            return stores.taken(
                zones(_placed(NumpyBackend(), rows, None), frame, box, reach)[k], rows, weights
            )

        counts = stores.compute(
            self.delayed(lambda own: [len(z) for z in zones(own, frame, box, reach)])
        )
        parts = [
            self.rows.changed(partial(zone, k), each)
            for k, each in enumerate(zip(*counts, strict=True))
        ]
        return [
            Scattered(self.backend, part, self.settings, self.most, self.is_weighted)
            if len(part) > self.most
            else _placed(
                self.backend,
                *(part.evenly(len(part)) if len(part) else (np.zeros((0, self.d)), None)),
            )
            for part in parts
        ]

    def distinct(self) -> Block | None:
        """The different rows and their total weights, or None if there are too many to gather."""

        def merged(*parts: Any) -> Block | None:
            if any(part is None for part in parts):
                return None
            rows = np.concatenate([part[0] for part in parts])
            weights = np.concatenate([np.ones(len(r)) if w is None else w for r, w in parts])
            found = _placed(NumpyBackend(), rows, weights).merged()
            return (found.rows, found.weights) if found.n <= MOST_GATHERED else None

        return stores.reduced(self.rows.delayed(lambda *block: merged(block)), merged)

    def solved(
        self, solve: Callable[..., np.ndarray], question: Question, points: Any, *how: Any
    ) -> Any:
        """The answers at host points, from each block's own. Delayed points give delayed ones."""

        def task(own: Sources, points: np.ndarray) -> np.ndarray:
            unit = float(own.weights.max())
            own = Sources(own.backend, own.rows, own.weights / unit)
            part = replace(
                question,
                log=question.local,
                log_scale=question.log_scale + math.log(unit),
                total=own.total,
                count=own.n,
                least=question.least * own.total / question.total,
            )
            return solve(part, own, points, *how)

        def combine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            if not question.local:
                return a + b
            logs = np.logaddexp(a[:, :1], b[:, :1])
            ratios = a[:, 1:] * np.exp(a[:, :1] - logs) + b[:, 1:] * np.exp(b[:, :1] - logs)
            return np.hstack([logs, ratios])

        def finish(found: np.ndarray) -> np.ndarray:
            return (
                np.hstack([np.exp(found[:, :1]), found[:, 1:]])
                if question.local and not question.log
                else found
            )

        if isinstance(points, np.ndarray):
            return finish(
                stores.reduced(self.delayed(lambda own: task(own, points), m=len(points)), combine)
            )
        return stores.shared(finish)(stores.combined(self.delayed(task, points, m=self.n), combine))


class BlockPairs:
    """A `Part` of the pair sums, taken by tiles between each two blocks."""

    def __init__(self, sources: Sources, others: Sources | None, tiled: Callable[..., Any]) -> None:
        """At least one of the two is `Scattered`. `tiled` makes the part for two local ones."""
        self.sources: Any = sources if isinstance(sources, Scattered) else others
        self.others: Any = others if isinstance(sources, Scattered) else sources
        self.tiled = tiled

    def sum(self, *arguments: Any) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = zip(*self._each("sum", arguments), strict=True)
        return np.sum(values, axis=0), np.sum(slopes, axis=0)

    def derivatives(self, *arguments: Any) -> np.ndarray:
        return np.sum(self._each("derivatives", arguments), axis=0)

    def _each(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        sources, others, tiled = self.sources, self.others, self.tiled
        settings = sources.settings

        def task(first: Block, second: Block | None) -> Any:
            own = on_worker(settings, *first, len((second or first)[0]))
            return getattr(tiled(own, second and _placed(own.backend, *second)), method)(*arguments)

        if others is None or isinstance(others, Scattered):
            return stores.compute(sources.rows.pairs(task, others.rows if others else None))
        near = others.backend.to_host(others.rows), others.backend.to_host(others.weights)
        return stores.compute(sources.rows.delayed(lambda *block: task(block, near)))
