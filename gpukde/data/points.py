"""Evaluate a function at a user's points: check them once, and answer in their own container."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpukde import backends
from gpukde.backends.base import Array
from gpukde.data import foreign, graphs, inputs, stores
from gpukde.data.preparing import as_dask_rows
from gpukde.data.sample import Sample

#: Gives a value, or an array of them, for each of some finite points, (m, d).
Evaluate = Callable[[Array], Array]


def evaluated(
    evaluate: Evaluate,
    P: Any,
    sample: Sample,
    *,
    missing: float = np.nan,
    takes_gpu: bool = True,
    takes_infinite: bool = False,
) -> Any:
    """The values at P, in the same kind of array and the same place. In Dask they are lazy.

    `evaluate` gets float64 points in the sample's column order and units. They are CuPy's if P is
    on a GPU, unless it never `takes_gpu` points or the sample's settings name another backend.
    With `takes_infinite`, an infinite coordinate becomes the largest float instead of an error.
    Points that `nan_policy` omits get the value `missing`.
    """
    if foreign.is_dask(P):
        example = evaluate(sample.local.rows[:1])
        like = np.full(example.shape, missing, example.dtype)
        return DaskPoints(P, sample, takes_infinite, takes_gpu).lazily(evaluate, like)
    points = _on_gpu(P, sample.d, sample.settings.backend) if takes_gpu else None
    if points is None:
        points = inputs.points_for(P, sample)
    points, kept = _finite(points, sample.settings.nan_policy, sample.names, takes_infinite)
    return foreign.converter(P)(stores.put_back(evaluate(points), kept, missing))


def _on_gpu(P: Any, d: int, backend: str) -> Array | None:
    """The points as CuPy's, if they are on a GPU and are to be worked on there."""
    if not (foreign.is_on_gpu(P) and backends.serves_gpu_arrays(backend)):
        return None
    given = foreign.unwrapped(P)
    inputs.check_real(given, "P")
    return inputs.shaped_as_points(given, d).astype(np.float64, order="C", copy=False)


class DaskPoints:
    """The blocks of a Dask array of points, each checked when it is computed.

    If the work on them `takes_gpu` points, blocks that are on a GPU stay there.
    """

    def __init__(
        self, P: Any, sample: Sample, takes_infinite: bool = False, takes_gpu: bool = False
    ) -> None:
        from dask.array.utils import meta_from_array

        given = as_dask_rows(inputs.matched(P, sample), "P")
        if given.shape[1:] != (sample.d,) and not (given.ndim == 1 == sample.d):
            raise ValueError(
                f"P has shape {given.shape}; it must be (m, {sample.d}) like the sample"
            )
        self.blocks = given.to_delayed().ravel()
        self.lengths = given.chunks[0]
        self._d = sample.d
        self._backend = sample.settings.backend if takes_gpu else "numpy"
        self._kind = meta_from_array(given)
        self._finite = partial(
            _finite,
            nan_policy=sample.settings.nan_policy,
            names=sample.names,
            takes_infinite=takes_infinite,
        )

    def delayed(self, task: Callable[..., Any], *each: Any) -> list[Any]:
        """For each block, task(its finite points, their mask or None, its entry of `each`)."""
        d = self._d
        finite = self._finite
        backend = self._backend

        def run(block: Any, start: int, *more: Any) -> Any:
            points = _on_gpu(block, d, backend)
            points = inputs.as_points(block, d) if points is None else points
            return task(*finite(points, first=start), *more)

        starts = np.cumsum([0, *self.lengths[:-1]]).tolist()
        return list(map(graphs.shared(run), self.blocks, starts, *each))

    def lazily(self, evaluate: Callable[..., np.ndarray], like: np.ndarray, *each: Any) -> Any:
        """A Dask array of evaluate(points, ...). Omitted rows get the value in `like`, (1, ...)."""

        is_for_gpu = foreign.is_on_gpu(self._kind)

        def task(points: Array, kept: Array | None, *more: Any) -> Array:
            values = evaluate(points, *more) if len(points) else like[:0]
            values = stores.put_back(values, kept, like.flat[0])
            return foreign.cupy().asarray(values) if is_for_gpu else foreign.to_host(values)

        kind = self._kind if is_for_gpu else None
        return graphs.as_dask_array(self.delayed(task, *each), self.lengths, like, kind)


def _finite(
    points: Array, nan_policy: str, names: Any, takes_infinite: bool, first: int = 0
) -> tuple[Array, Array | None]:
    """The finite points, and a mask of which they are, or None for all."""
    xp = foreign.namespace(points)
    if takes_infinite:
        largest = float(np.finfo(np.float64).max)
        points = xp.clip(points, -largest, largest)
    kept = inputs.finite_rows(points, "P", nan_policy, names, first)
    return points if kept is None else points.take(xp.flatnonzero(kept), axis=0), kept
