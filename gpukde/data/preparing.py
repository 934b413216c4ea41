"""Make a `Sample` of what a user passed: check it, and drop the rows that count for nothing."""

import math
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from gpukde import backends
from gpukde.backends.base import Array
from gpukde.data import foreign, inputs, labels
from gpukde.data.cluster import OnCluster
from gpukde.data.sample import FAINT, Sample
from gpukde.data.stores import Block, InMemory, OnDevice, Store
from gpukde.runtime.settings import Settings

#: How the names of pandas' types for numbers begin.
_NUMBERS = ("bool", "int", "uint", "float", "double")


def prepare(
    X: Any, sample_weight: Any, counts: Any, settings: Settings, *, in_memory: bool = False
) -> Sample:
    """The checked sample, without rows that have no weight or that `nan_policy` omits.

    Rows on a GPU or in Dask stay there. With `in_memory`, the former are copied to the host and
    the latter are refused.
    """
    argument, weights = inputs.weighting(sample_weight, counts)
    given: Store
    if foreign.is_dask(X) and not in_memory:
        given, dtype = _on_cluster(X, weights, argument, settings.backend)
    elif foreign.is_on_gpu(X) and not in_memory and backends.serves_gpu_arrays(settings.backend):
        given, dtype = _on_device(X, weights, argument)
        settings = replace(settings, backend="cuda")
    else:
        given, dtype = _in_memory(X, weights, argument, settings.threads)
    names = labels.column_names(X)
    store = _usable_part(given, argument, settings.nan_policy, names)

    is_sampling_weight = argument == "sample_weight" and store.is_weighted
    unit = store.weight_sums.greatest if is_sampling_weight else 1.0
    least = FAINT * unit
    faint = None
    if store.weight_sums.least < least:
        light = store.where(lambda _, weights: weights < least)
        faint_rows, faint_weights = light.evenly(light.n)
        faint = faint_rows, np.log(faint_weights) - np.log(unit)
        store = store.where(partial(_are_usable, least))
    if unit != 1:
        store = store.with_weights(lambda _, weights: weights / unit)
    return Sample(
        store=store,
        settings=settings,
        are_counts=counts is not None,
        names=names,
        units=inputs.column_units(X, store.d),
        precision=inputs.precision_of(dtype),
        kept=given.per_row(partial(_are_usable, least)) if store.n < given.n else None,
        weight_unit=unit,
        faint=faint,
        as_given=foreign.converter(X),
    )


def _usable_part(store: Store, argument: str, nan_policy: str, names: labels.Names | None) -> Store:
    """The rows that are finite and have weight. Any other fault is an error."""
    sums = store.weight_sums
    is_clean = np.isfinite(store.limits).all() and sums.least > 0 and sums.greatest < math.inf
    if not is_clean or argument == "counts":
        _check_rows(store, argument, nan_policy, names)
    if is_clean:
        return store
    usable = store.where(partial(_are_usable, 0.0))
    if usable.n:
        return usable
    if store.is_weighted and not any(store.each(_has_weight)):
        raise inputs.no_weight(argument)
    raise ValueError("X has no row that is finite and has weight; check its values")


def _check_rows(store: Store, argument: str, nan_policy: str, names: labels.Names | None) -> None:
    """Raise for the first row whose values or weight are at fault."""
    checks_values = nan_policy == "raise" and not np.isfinite(store.limits).all()

    def are_wrong(rows: Array, weights: Array) -> Array:
        wrong = ~_are_usable(0.0, rows, None) if checks_values else False
        if weights is not None:
            for is_at_fault, _ in inputs.weight_faults(weights, argument, nan_policy):
                wrong = is_at_fault | wrong
        return wrong

    row = store.first(are_wrong) if checks_values or store.is_weighted else None
    if row is not None:
        rows, weights = store.fetch(np.array([row]))
        inputs.finite_rows(rows, "X", nan_policy, names, row)
        inputs.as_weights(weights, argument, 1, nan_policy, row)


def _are_usable(least: float, rows: Array, weights: Array) -> Array:
    """Which rows are finite, with a positive weight of at least `least`."""
    xp = foreign.namespace(rows)
    usable = xp.isfinite(rows[:, 0])
    for k in range(1, rows.shape[1]):
        usable &= xp.isfinite(rows[:, k])
    if weights is not None:
        usable &= (weights > 0) & (weights >= least) & (weights < math.inf)
    return usable


def _has_weight(rows: Array, weights: Array) -> bool:
    return bool(((weights > 0) & (weights < math.inf)).any())


def _in_memory(X: Any, weights: Any, argument: str, threads: int) -> tuple[Store, np.dtype]:
    given = inputs.as_rows(X)
    if weights is not None:
        weights = inputs.as_numbers(weights, argument).astype(np.float64)
        inputs.check_one_per_row(weights.shape, argument, len(given))
    if isinstance(X, labels.NamedRows) and X.is_frozen:
        rows = np.ascontiguousarray(given, np.float64)
        return InMemory(rows, weights, threads=threads), given.dtype
    # `moved` with no change makes a private copy of them in float64.
    store = InMemory(given, weights, threads=threads).moved(lambda rows: rows, given.shape[1])
    return store, given.dtype


def _on_device(X: Any, weights: Any, argument: str) -> tuple[Store, np.dtype]:
    given = foreign.unwrapped(X)
    inputs.check_layout(given)
    if weights is not None:
        weights = _weights_on_device(weights, argument)
        inputs.check_one_per_row(weights.shape, argument, len(given))
    rows = given.reshape(len(given), -1).astype(np.float64, order="C")
    return OnDevice(rows, weights), given.dtype


def _weights_on_device(weights: Any, argument: str) -> Array:
    if foreign.is_on_gpu(weights):
        return foreign.unwrapped(weights).astype(np.float64)
    return foreign.cupy().asarray(inputs.as_numbers(weights, argument)).astype(np.float64)


def _on_cluster(X: Any, weights: Any, argument: str, backend: str) -> tuple[Store, np.dtype]:
    import dask.array

    given = as_dask_rows(X)
    inputs.check_layout(given)
    lengths = given.chunks[0]
    weight_blocks = [None] * len(lengths)
    if weights is not None:
        if foreign.is_dask(weights):
            weights = as_dask_rows(weights, argument)
        else:
            weights = dask.array.from_array(inputs.as_numbers(weights, argument))
        inputs.check_one_per_row(weights.shape, argument, len(given))
        weight_blocks = weights.rechunk((lengths,)).to_delayed()
    blocks = list(compress(zip(given.to_delayed().ravel(), weight_blocks, strict=True), lengths))
    lengths = [length for length in lengths if length]
    d = given.shape[1] if given.ndim == 2 else 1
    store = OnCluster(blocks, lengths, d, weights is not None, (partial(_as_floats, d, backend),))
    return store.surveyed(), given.dtype


def as_dask_rows(X: Any, argument: str = "X") -> Any:
    """A Dask array with whole rows in each block, and with known lengths."""
    X = foreign.without_labels(X)
    if hasattr(X, "to_dask_array"):
        if not all(name.startswith(_NUMBERS) for name in labels.column_types(X)):
            # The error for the first block names any column of text or dates.
            inputs.as_numbers(X.partitions[0].compute(), argument)
        X = X.astype(float).to_dask_array(lengths=True)
    elif np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1}) if X.ndim == 2 else X


def _as_floats(d: int, backend: str, rows: Any, weights: Any) -> Block:
    if foreign.is_on_gpu(rows) and backends.serves_gpu_arrays(backend):
        rows = foreign.unwrapped(rows).reshape(-1, d).astype(np.float64, order="C", copy=False)
        return rows, None if weights is None else _weights_on_device(weights, "weights")
    rows = np.require(inputs.as_numbers(rows, "X").reshape(-1, d), np.float64, ["C", "A", "E"])
    if weights is not None:
        weights = inputs.as_numbers(weights, "weights").astype(np.float64)
    return rows, weights
