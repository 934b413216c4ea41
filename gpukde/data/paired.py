"""One sample from two tables with the same rows, such as X and y, wherever they are held."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign, inputs
from gpukde.data.preparing import as_dask_rows, prepare
from gpukde.data.sample import Sample
from gpukde.data.stores import Block
from gpukde.runtime.settings import Settings


def prepare_paired(
    X: Any, Y: Any, argument: str, sample_weight: Any, counts: Any, settings: Settings
) -> tuple[Sample, int]:
    """X's columns and then Y's, held where X is, and how many are X's. Errors call Y `argument`.

    The sample's names and units are X's alone, so they suit `first_columns`.
    """
    if foreign.is_dask(Y) and not foreign.is_dask(X):
        raise TypeError(f"{argument} is in Dask and X is not; compute it, or put both in Dask")
    first = _as_table(X, "X")
    second = _as_table(Y, argument)
    if len(first) != len(second):
        raise ValueError(
            f"X has {len(first)} rows and {argument} has {len(second)}; they must match"
        )
    try:
        sample = prepare(_side_by_side(first, second), sample_weight, counts, settings)
    except ValueError:
        # Alone, a table that is at fault is named, with its own columns.
        prepare(X, sample_weight, counts, settings)
        try:
            prepare(Y, None, None, settings)
        except ValueError as error:
            raise ValueError(argument + str(error).removeprefix("X")) from None
        raise
    d = first.shape[1]
    described = replace(
        sample,
        names=inputs.column_names(X),
        units=inputs.column_units(X, d),
        precision=inputs.precision_of(first.dtype),
    )
    return described, d


def first_columns(joint: Sample) -> Sample:
    """All but the last column."""
    return joint.moved(_all_but_last, joint.limits[:, :-1])


def rows_with_last(joint: Sample, value: float) -> Sample:
    """All but the last column, of the rows at which that has this value. There must be some."""

    def step(rows: Array, weights: Array) -> Block:
        xp = foreign.namespace(rows)
        index = xp.flatnonzero(rows[:, -1] == value)
        kept = xp.ascontiguousarray(_all_but_last(rows.take(index, axis=0)))
        return kept, None if weights is None else weights[index]

    found = joint.rewritten(step)
    assert found is not None
    return found


def _all_but_last(rows: Array) -> Array:
    return rows[:, :-1]


def _as_table(values: Any, argument: str) -> Any:
    """A NumPy, CuPy or Dask array of real numbers, (n, d)."""
    if foreign.is_from(values, "scipy"):
        raise TypeError(f"{argument} is sparse; call its toarray() first")
    if foreign.is_dask(values):
        table = as_dask_rows(values, argument)
    elif foreign.is_on_gpu(values):
        table = foreign.unwrapped(values)
    else:
        table = inputs.as_numbers(values, argument)
    inputs.check_real(table, argument)
    if table.shape[1:] == (0,):
        raise ValueError(
            f"{argument} has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required; "
            "give it a column"
        )
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(
            f"{argument} has shape {table.shape}; it must be (n, d) or (n,), and not be empty"
        )
    return table if table.ndim == 2 else table[:, None]


def _side_by_side(first: Any, second: Any) -> Any:
    if foreign.is_dask(first):
        import dask.array

        if not foreign.is_dask(second):
            second = dask.array.from_array(foreign.to_host(second))
        # Block by block, as one table's may be on a GPU and the other's not.
        return dask.array.map_blocks(
            _side_by_side,
            first,
            second.rechunk((first.chunks[0], -1)),
            chunks=(first.chunks[0], (first.shape[1] + second.shape[1],)),
            meta=np.empty((0, 0)),
        )
    xp = foreign.namespace(first)
    second = foreign.to_host(second) if xp is np else xp.asarray(second)
    return xp.concatenate([first.astype(np.float64), second.astype(np.float64)], axis=1)
