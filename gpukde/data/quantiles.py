"""Exact quantiles of weighted values. `size` is the sample's, as in `Sample.size`."""

import math
from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.foreign import beside, namespace, to_host
from gpukde.data.stores import Store

#: Selecting ranks one by one is quicker than sorting, for up to so many among at least so many.
_FEW_RANKS = 4
_MANY_VALUES = 1 << 14


def of_values(
    values: np.ndarray, weights: np.ndarray | None, shares: Any, size: float
) -> np.ndarray:
    """Quantiles of values in memory, by linear interpolation."""
    starts = np.asarray(shares) * (size - 1)
    if weights is None:
        below = np.floor(starts).astype(int)
        ordered = _ordered_around(values, below)
        low = ordered[below]
        high = ordered[np.ceil(starts).astype(int)]
        return low + (high - low) * (starts % 1)
    # The mean of the inverse cdf over a stretch of 1 / size. That is linear interpolation when
    # weights are equal, and the expanded sample's quantile when they are counts.
    order = np.argsort(values)
    edges = np.concatenate([[0], np.cumsum(weights[order])])
    edges *= size / edges[-1]
    result = []
    for start in starts:
        first, last = np.searchsorted(edges, [start, start + 1])
        first = max(first - 1, 0)
        overlap = np.diff(np.clip(edges[first : last + 1] - start, 0, 1))
        within = np.flatnonzero(overlap)
        result.append(np.average(values[order[first + within]], weights=overlap[within]))
    return np.array(result)


def _ordered_around(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A copy in which each of these ranks, and the next, holds what it would if all were sorted."""
    if len(values) < _MANY_VALUES or ranks.size > _FEW_RANKS:
        return np.sort(values)
    ordered = values.copy()
    settled = 0  # No value before this place is above any value after it.
    # NumPy vectorises the selection of one rank, but not that of several, as np.quantile asks.
    for rank in np.unique(ranks).tolist():
        if rank >= settled:
            ordered[settled:].partition(rank - settled)
        if rank + 1 < len(ordered):
            least = rank + 1 + ordered[rank + 1 :].argmin()
            ordered[[rank + 1, least]] = ordered[[least, rank + 1]]
        settled = rank + 2
    return ordered


def of_store(store: Store, shares: Any, size: float) -> np.ndarray:
    """Quantiles of each column, (len(shares), d), without gathering the rows.

    One pass weighs narrow bins, and a second lists the values in the bins that hold a quantile.
    """
    # With this many edges, they and the listed values come to about the fewest numbers in all.
    glanced = store.glance(math.isqrt(store.n * len(shares)) + 1)
    edges = [np.unique(column) for column in glanced.T]

    def bins_of(rows: Array, k: int) -> Array:
        xp = namespace(rows)
        return xp.searchsorted(xp.asarray(edges[k]), xp.ascontiguousarray(rows[:, k]))

    def weigh(rows: Array, weights: Array) -> list[np.ndarray]:
        bincount = namespace(rows).bincount
        return [
            to_host(bincount(bins_of(rows, k), weights, len(own) + 1))
            for k, own in enumerate(edges)
        ]

    masses = [np.sum(each, axis=0, dtype=float) for each in zip(*store.each(weigh), strict=True)]
    are_listed = [_hold_quantiles(mass, shares, size) for mass in masses]

    def list_values(rows: Array, weights: Array) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each column, the different values in its listed bins, and their weights."""
        xp = namespace(rows)
        found = []
        for k, is_listed in enumerate(are_listed):
            index = xp.flatnonzero(beside(rows, is_listed)[bins_of(rows, k)])
            values, group = np.unique(to_host(rows[:, k][index]), return_inverse=True)
            own = None if weights is None else to_host(weights[index])
            found.append((values, np.bincount(group, own, len(values))))
        return found

    result = []
    for k, listed in enumerate(zip(*store.each(list_values), strict=True)):
        # Each other bin is one lump at its upper edge.
        lumps = np.append(edges[k], np.inf)[~are_listed[k]], masses[k][~are_listed[k]]
        values, weights = map(np.concatenate, zip(*listed, lumps, strict=True))
        result.append(of_values(values, weights, shares, size))
    return np.stack(result, axis=1)


def _hold_quantiles(masses: np.ndarray, shares: Any, size: float) -> np.ndarray:
    """Which bins overlap the stretch of any quantile, with a row to spare for rounding."""
    ends = np.cumsum(masses) * (size / masses.sum())
    starts = np.asarray(shares)[:, None] * (size - 1)
    return ((ends > starts - 1) & (np.append(0, ends[:-1]) < starts + 2)).any(axis=0)
