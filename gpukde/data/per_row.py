"""Results for each row of a Dask array, which are themselves Dask arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpukde.data import inputs, stores
from gpukde.data.preparing import as_dask_rows
from gpukde.data.sample import Sample


class Rows:
    """The blocks of a Dask array of points, checked as the sample's settings ask."""

    def __init__(self, P: Any, sample: Sample) -> None:
        given = as_dask_rows(inputs.matched(P, sample), "P")
        if given.shape[1:] != (sample.d,) and not (given.ndim == 1 == sample.d):
            raise ValueError(
                f"P has shape {given.shape}; it must be (m, {sample.d}) like the sample"
            )
        self.blocks, self.lengths = given.to_delayed().ravel(), given.chunks[0]
        self.check = partial(_checked, sample.d, sample.settings.nan_policy, sample.names)

    def delayed(self, task: Callable[..., Any], *each: Any) -> list[Any]:
        """For each block, task(its finite points, which those are or None, its entry of `each`)."""
        check, starts = self.check, np.cumsum([0, *self.lengths[:-1]]).tolist()
        work = stores.shared(lambda block, start, *more: task(*check(block, start), *more))
        return list(map(work, self.blocks, starts, *each))

    def lazily(self, evaluate: Callable[..., np.ndarray], like: np.ndarray, *each: Any) -> Any:
        """A Dask array of evaluate(points, ...). Omitted rows get the value in `like`, (1, ...)."""

        def task(points: np.ndarray, keep: np.ndarray | None, *more: Any) -> np.ndarray:
            result = np.repeat(like, len(points) if keep is None else len(keep), axis=0)
            result[slice(None) if keep is None else keep] = (
                evaluate(points, *more) if len(points) else like
            )
            return result

        return stores.as_dask_array(self.delayed(task, *each), self.lengths, like)


def _checked(
    d: int, policy: str, names: Any, block: Any, start: int
) -> tuple[np.ndarray, np.ndarray | None]:
    points = inputs.as_points(block, d)
    keep = inputs.finite_rows(points, "P", policy, names, start)
    return points if keep is None else points[keep], keep


def labels(sample: Sample, label: Callable[[np.ndarray], np.ndarray]) -> Any:
    """OLD NAMES. Use `Sample.per_row`."""
    return sample.per_row(label, -1)
