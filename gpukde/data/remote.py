"""A sample whose rows stay where they are: on a GPU, or in the blocks of a Dask array."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, coordinates
from gpukde.backends.threads import slices
from gpukde.data import foreign, inputs, labels, stores
from gpukde.data.sample import Sample, extremes
from gpukde.data.scattered import Scattered
from gpukde.data.sources import Sources, central_point
from gpukde.data.stores import Block, OnCluster, OnDevice, Rewrite, Store, Task
from gpukde.runtime.settings import Settings

#: How the names of pandas' types for numbers begin.
_NUMBERS = ("bool", "int", "uint", "float", "double")


def prepare(X: Any, sample_weight: Any, counts: Any, settings: Settings) -> Sample:
    """As `Sample.prepare`, but rows that are on a GPU or a cluster are left there."""
    on_gpu = foreign.is_on_gpu(X) and settings.backend in ("auto", "cuda")
    if not (on_gpu or foreign.is_dask(X)):
        return Sample.prepare(X, sample_weight, counts, settings)
    argument, given = inputs.weighting(sample_weight, counts)
    names, policy = inputs.column_names(X), settings.nan_policy
    store: Any
    store, precision = _on_device(X, given, argument) if on_gpu else _on_cluster(X, given, argument)

    def examine(rows: Array, weights: Array) -> tuple[Any, ...]:
        """The rows kept, their limits and greatest weight, and the first row at fault."""
        ends = extremes(rows)
        if weights is None and np.isfinite(ends).all():
            return len(rows), ends, 1.0, None
        xp, keep = foreign.namespace(rows), are_kept(rows, weights)
        wrong = ~keep if policy == "raise" else xp.zeros(len(rows), bool)
        if weights is not None:
            wrong &= (weights != 0) | ~xp.isfinite(rows).all(axis=1)
            wrong |= xp.isfinite(weights) & (
                (weights < 0) | (weights != xp.floor(weights)) & (argument == "counts")
            )
        rows, weights = _cleaned(rows, weights)
        heaviest = float(weights.max()) if weights is not None and len(rows) else 0.0
        return (
            len(rows),
            extremes(rows),
            heaviest,
            int(wrong.argmax()) if bool(wrong.any()) else None,
        )

    lengths, ends, heaviest, faults = zip(*store.each(examine), strict=True)
    for fault, start in zip(faults, np.cumsum([0, *store.lengths]), strict=False):
        if fault is not None:
            rows, weights = store.fetch(np.array([row := start + fault]))
            inputs.finite_rows(rows, "X", policy, names, row)
            inputs.as_weights(weights, argument, 1, policy, row)
    if not sum(lengths):
        raise ValueError("X has no row that is finite and has weight; check its values")
    whole, unit = store, max(heaviest) if argument == "sample_weight" and given is not None else 1.0
    if sum(lengths) < len(store):
        store = store.changed(_cleaned, lengths)
    if unit != 1:
        store = store.changed(lambda rows, weights: (rows, weights / unit))
    marker, settings = (
        None if given is None else np.ones(1),
        replace(settings, backend="cuda") if on_gpu else settings,
    )
    return Remote(
        store,
        _joined(ends),
        marker,
        counts is not None,
        settings,
        names,
        precision,
        weight_unit=unit,
        given=whole,
    )


@dataclass(eq=False)
class Remote(Sample):
    """`rows` is a `Store`, which holds the weights too; `weights` says only if there are any."""

    given: Store | None = None  # with the rows that were dropped

    @property
    def store(self) -> Store:
        assert isinstance(self.rows, Store)
        return self.rows

    @cached_property
    def local(self) -> Sample:
        if not isinstance(self.store, OnDevice):
            raise TypeError(inputs.NOT_FOR_DASK)
        (kept,) = (
            self.given.each(are_kept)
            if self.given is not None and len(self.given) > self.n
            else [None]
        )
        return replace(self.thinned(self.n), kept=None if kept is None else foreign.to_host(kept))

    def thinned(self, count: int) -> Sample:
        rows, weights = self.store.evenly(count)
        return Sample(
            rows,
            extremes(rows),
            weights,
            self.are_counts,
            self.settings,
            self.names,
            self.precision,
            weight_unit=self.weight_unit,
        )

    def each(self, task: Task) -> list[Any]:
        return self.store.each(task)

    def rewritten(self, step: Rewrite) -> "Sample | None":
        def examine(*block: Array) -> tuple[int, np.ndarray, bool]:
            rows, weights = step(*block)
            return len(rows), extremes(rows), weights is not None

        lengths, ends, weighted = zip(*self.each(examine), strict=True)
        changes: dict[str, Any] = {
            "rows": self.store.changed(step, lengths),
            "limits": _joined(ends),
        }
        return (
            replace(self, weights=np.ones(1) if weighted[0] else None, **changes)
            if sum(lengths)
            else None
        )

    def transformed(self, matrix: np.ndarray) -> Sample:
        frame = Frame(central_point(self.store.evenly(1 << 16)[0]), matrix)

        def move(rows: Array, weights: Array) -> Block:
            xp = foreign.namespace(rows)
            moved = xp.empty(rows.shape)
            for part in slices(len(rows), rows.size >> 16 if xp is np else 1):
                moved[part] = coordinates(xp, rows[part], frame).T
            return moved, weights

        store: Any = self.store.changed(move)
        store.fetched = {count: move(*block) for count, block in self.store.fetched.items()}
        # A box around the old one saves a pass, and is enough for the checks that read it.
        middle = matrix @ (self.limits.mean(axis=0) - frame.origin)
        half = np.abs(matrix) @ np.ptp(self.limits, axis=0) / 2
        return replace(self, rows=store, limits=np.array([middle - half, middle + half]))

    def merged(self) -> Sample:
        """On a cluster, a sample with too many distinct rows to gather is left as it is."""
        if isinstance(self.store, OnDevice):
            distinct = self.sources(self.settings.backend_for(0)).merged()
            store: Any = OnDevice(distinct.rows, distinct.weights / distinct.weights.max())
            return replace(self, rows=store, weights=np.ones(1), are_counts=False)
        found = Scattered.of(self, self.settings.backend_for(0)).distinct()
        return (
            self
            if found is None
            else replace(
                self.thinned(1), rows=found[0], weights=found[1], limits=self.limits
            ).merged()
        )

    def quantiles(self, shares: Any) -> np.ndarray:
        """Exact, from two passes: one weighs narrow bins, and one lists the bins that matter."""
        shares, edges = np.asarray(shares), [np.unique(x) for x in self.store.evenly(1 << 16)[0].T]

        def binned(rows: Array, weights: Array, k: int) -> tuple[Array, Array]:
            xp = foreign.namespace(rows)
            places = xp.searchsorted(xp.asarray(edges[k]), xp.ascontiguousarray(rows[:, k]))
            return places, xp.ones(len(rows)) if weights is None else weights

        def weigh(rows: Array, weights: Array) -> list[np.ndarray]:
            count = foreign.namespace(rows).bincount
            return [
                foreign.to_host(count(*binned(rows, weights, k), len(e) + 1))
                for k, e in enumerate(edges)
            ]

        masses, wanted = [np.sum(each, axis=0) for each in zip(*self.each(weigh), strict=True)], []
        for mass in masses:
            ends, starts = (
                np.cumsum(mass) * (self.size / mass.sum()),
                shares[:, None] * (self.size - 1),
            )
            wanted.append(
                ((ends > starts - 1) & (np.append(0, ends[:-1]) < starts + 2)).any(axis=0)
            )

        def listed(rows: Array, weights: Array) -> list[tuple[np.ndarray, np.ndarray]]:
            found = []
            for k in range(len(edges)):
                places, each = binned(rows, weights, k)
                index = foreign.namespace(rows).flatnonzero(foreign.beside(rows, wanted[k])[places])
                values, group = np.unique(foreign.to_host(rows[:, k][index]), return_inverse=True)
                found.append(
                    (values, np.bincount(group, foreign.to_host(each[index]), len(values)))
                )
            return found

        result = []
        for edge, mass, own, parts in zip(
            edges, masses, wanted, zip(*self.each(listed), strict=True), strict=True
        ):
            # Each other bin is one lump at its upper edge.
            values, weights = map(
                np.concatenate,
                zip(*parts, (np.append(edge, np.inf)[~own], mass[~own]), strict=True),
            )
            result.append(self.weighted_quantiles(values, weights, shares))
        return np.stack(result, axis=1)

    def sources(self, backend: Backend) -> Sources:
        if backend.key not in self._uploaded:
            if isinstance(self.store, OnDevice):
                rows, weights = self.store.block
                weights = backend.xp.ones(1) if weights is None else weights / weights.max()
                self._uploaded[backend.key] = Sources(backend, rows, weights)
            else:
                self._uploaded[backend.key] = Scattered.of(self, backend)
        return self._uploaded[backend.key]


def are_kept(rows: Array, weights: Array) -> Array:
    xp = foreign.namespace(rows)
    keep = xp.isfinite(rows).all(axis=1)
    return keep if weights is None else keep & xp.isfinite(weights) & (weights > 0)


def _cleaned(rows: Array, weights: Array) -> Block:
    return stores.taken(foreign.namespace(rows).flatnonzero(are_kept(rows, weights)), rows, weights)


def _joined(ends: Any) -> np.ndarray:
    return np.array([np.min(ends, axis=0)[0], np.max(ends, axis=0)[1]])


def _on_device(X: Any, weights: Any, argument: str) -> tuple[Store, float]:
    given = foreign.unwrapped(X)
    inputs.check_layout(given)
    if weights is not None:
        weights = (
            foreign.unwrapped(weights)
            if foreign.is_on_gpu(weights)
            else inputs.as_numbers(weights, argument)
        )
        inputs.check_one_per_row(weights.shape, argument, len(given))
        weights = foreign.cupy().asarray(weights).astype(np.float64)
    rows = given.reshape(len(given), -1).astype(np.float64, order="C")
    return OnDevice(rows, weights), inputs.precision_of(given.dtype)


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


def _on_cluster(X: Any, weights: Any, argument: str) -> tuple[Store, float]:
    import dask.array

    given = as_dask_rows(X)
    inputs.check_layout(given)
    parts = [given.to_delayed().ravel(), itertools.repeat(None)]
    if weights is not None:
        weights = (
            as_dask_rows(weights, argument)
            if foreign.is_dask(weights)
            else dask.array.from_array(inputs.as_numbers(weights, argument))
        )
        inputs.check_one_per_row(weights.shape, argument, len(given))
        parts[1] = weights.rechunk((given.chunks[0],)).to_delayed()
    blocks = list(zip(*parts, strict=False))
    d = given.shape[1] if given.ndim == 2 else 1
    return OnCluster(
        blocks, given.chunks[0], d, (partial(_as_floats, d),), True
    ), inputs.precision_of(given.dtype)


def _as_floats(d: int, rows: Any, weights: Any) -> Block:
    rows = np.require(inputs.as_numbers(rows, "X").reshape(-1, d), np.float64, ["C", "A", "E"])
    return rows, None if weights is None else inputs.as_numbers(weights, "weights").astype(
        np.float64
    )
