"""Evaluate a function at a user's points: check them once, and answer in their own container."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpukde import backends
from gpukde.backends.base import Array
from gpukde.data import foreign, inputs, stores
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
        return DaskPoints(P, sample, takes_infinite).lazily(evaluate, like)
    if takes_gpu and foreign.is_on_gpu(P) and backends.serves_gpu_arrays(sample.settings.backend):
        given = foreign.unwrapped(P)
        inputs.check_real(given, "P")
        points = inputs.shaped_as_points(given, sample.d).astype(np.float64, order="C", copy=False)
    else:
        points = inputs.points_for(P, sample)
    points, kept = _finite(points, sample.settings.nan_policy, sample.names, takes_infinite)
    return foreign.converter(P)(stores.put_back(evaluate(points), kept, missing))


class DaskPoints:
    """The blocks of a Dask array of points, each checked when it is computed."""

    def __init__(self, P: Any, sample: Sample, takes_infinite: bool = False) -> None:
        given = as_dask_rows(inputs.matched(P, sample), "P")
        if given.shape[1:] != (sample.d,) and not (given.ndim == 1 == sample.d):
            raise ValueError(
                f"P has shape {given.shape}; it must be (m, {sample.d}) like the sample"
            )
        self.blocks = given.to_delayed().ravel()
        self.lengths = given.chunks[0]
        self._d = sample.d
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

        def run(block: Any, start: int, *more: Any) -> Any:
            return task(*finite(inputs.as_points(block, d), first=start), *more)

        starts = np.cumsum([0, *self.lengths[:-1]]).tolist()
        return list(map(stores.shared(run), self.blocks, starts, *each))

    def lazily(self, evaluate: Callable[..., np.ndarray], like: np.ndarray, *each: Any) -> Any:
        """A Dask array of evaluate(points, ...). Omitted rows get the value in `like`, (1, ...)."""

        def task(points: np.ndarray, kept: np.ndarray | None, *more: Any) -> np.ndarray:
            return stores.put_back(evaluate(points, *more) if len(points) else like[:0], kept, like)

        return stores.as_dask_array(self.delayed(task, *each), self.lengths, like)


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
