"""The engine's sums over the blocks of a Dask array."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpukde.data import stores
from gpukde.data.scattered import Scattered, on_worker, placed
from gpukde.data.sources import Sources
from gpukde.data.stores import Block
from gpukde.engine.question import Question


def solved_by_block(
    sources: Scattered, solve: Callable[..., np.ndarray], question: Question, points: Any, *how: Any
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
            stores.reduced(sources.delayed(lambda own: task(own, points), m=len(points)), combine)
        )
    return stores.shared(finish)(
        stores.combined(sources.delayed(task, points, m=sources.n), combine)
    )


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
            return getattr(tiled(own, second and placed(own.backend, *second)), method)(*arguments)

        if others is None or isinstance(others, Scattered):
            return stores.compute(sources.rows.pairs(task, others.rows if others else None))
        near = others.backend.to_host(others.rows), others.backend.to_host(others.weights)
        return stores.compute(sources.rows.delayed(lambda *block: task(block, near)))
