"""When a GPU runs out of memory, a job is done in pieces, and under "auto" then on the CPU."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

from gpukde.backends import cuda_backend, named
from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.sample import Sample

#: The rows or the points are halved up to this many times in all. Every part of the rows meets
#: every part of the points, so more pieces would be slower than the CPU.
_MOST_HALVINGS = 6

Method = TypeVar("Method", bound=Callable[..., Any])


class Movable(Protocol):
    sample: Sample

    def use(self, sample: Sample) -> None:
        """Take this sample in place of its own, and forget all that was made of that."""


def or_on_cpu(method: Method) -> Method:
    """The method of a `Movable`, which under "auto" starts again on the CPU if it must."""

    @wraps(method)
    def guarded(sums: Movable, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(sums, *arguments, **keywords)
        except Exception as error:
            is_free_to_move = named(sums.sample.settings.backend) == "auto"
            if not (is_free_to_move and cuda_backend.is_out_of_memory(error)):
                raise
        sums.sample.store.uploaded.clear()
        sums.use(sums.sample.with_settings(backend="numba"))
        return method(sums, *arguments, **keywords)

    return cast(Method, guarded)


def in_pieces(
    evaluate: Callable[[Sample, Array], Array],
    sample: Sample,
    points: Array,
    unit: Callable[[Sample], float],
    log: bool = False,
    halvings: int = _MOST_HALVINGS,
) -> Array:
    """evaluate(sample, points), which is a sum over the rows divided by unit(sample), or its log.

    With None for the points, only the rows are cut into pieces.
    """
    try:
        return evaluate(sample, points)
    except Exception as error:
        can_halve = halvings and sample.n > 1 and not sample.on_cluster
        if not (can_halve and cuda_backend.is_out_of_memory(error)):
            raise
    # Only here, past the handler, are the arrays of the failed attempt let go.
    sample.store.uploaded.clear()
    cuda_backend.CudaBackend().drop_plans()

    def piece(rows: Sample, own_points: Array) -> Array:
        return in_pieces(evaluate, rows, own_points, unit, log, halvings - 1)

    if points is not None and len(points) > sample.n:
        middle = len(points) // 2
        parts = [piece(sample, points[:middle]), piece(sample, points[middle:])]
        return foreign.namespace(points).concatenate(parts)

    def share_of(first_row: int) -> Array:
        half = _every_other_row(sample, first_row)
        found = piece(half, points)
        if log:
            return found + (math.log(unit(half)) - math.log(unit(sample)))
        return found * (unit(half) / unit(sample))

    even = share_of(0)
    return foreign.namespace(even).logaddexp(even, share_of(1)) if log else even + share_of(1)


def _every_other_row(sample: Sample, first: int) -> Sample:
    def halved(rows: Array, weights: Array) -> tuple[Array, Array]:
        return rows[first::2].copy(), None if weights is None else weights[first::2].copy()

    half = sample.rewritten(halved)
    assert half is not None
    # An error may be a share of a peak, and each half's may be as high as the whole sample's.
    return half.with_settings(rtol=sample.settings.rtol / 2)
