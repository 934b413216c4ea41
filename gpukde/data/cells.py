"""Sparse sets of lattice cells. A cell is a row of whole numbers, held as floats."""

import math

import numpy as np

#: A float64 holds every whole number of this many bits.
_EXACT_BITS = 52
#: A table of every possible cell is quicker than a sort, while it has up to this many a row.
_TABLE_PER_ROW = 8


def distinct(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of one row for each different cell, and for each row its place in that list."""
    low = np.array([column.min() for column in cells.T])
    spans = np.array([column.max() for column in cells.T]) - low + 1
    if np.log2(spans).sum() > _EXACT_BITS:
        _, first, place = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        return first, place.ravel()
    # Each cell's number, in a box around them all.
    key = np.zeros(len(cells))
    for column, start, span in zip(cells.T, low, spans, strict=True):
        key *= span
        key += column - start
    if math.prod(spans) > _TABLE_PER_ROW * len(cells):
        return _by_sorting(key, math.prod(spans))
    index = key.astype(np.intp)
    table = np.full(int(math.prod(spans)), -1)
    table[index] = np.arange(len(cells))
    used = table >= 0
    return table[used], (np.cumsum(used) - 1)[index]


def _by_sorting(key: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """As `distinct`, for whole numbers from 0 up to the limit."""
    index_bits = len(key).bit_length()
    if limit * 2**index_bits >= 2**63:
        return np.unique(key, return_index=True, return_inverse=True)[1:]
    # The index rides in the key's lowest bits: sort is far faster than argsort.
    packed = key.astype(np.int64)
    packed <<= index_bits
    packed |= np.arange(len(key))
    packed.sort()
    order = packed & (2**index_bits - 1)
    packed >>= index_bits
    is_first = np.append(True, packed[1:] != packed[:-1])
    del packed
    place = np.empty(len(key), np.intp)
    place[order] = np.cumsum(is_first)
    place -= 1
    return order[is_first], place


def one_in_each(points: np.ndarray, size: float) -> np.ndarray:
    """The indices of one point from each occupied cell of this size."""
    return distinct(np.floor(points / size))[0]


def occupied(points: np.ndarray, size: float) -> np.ndarray:
    """The cells of this size that hold a point."""
    return np.floor(points[one_in_each(points, size)] / size)


def offsets(d: int, low: int, high: int) -> np.ndarray:
    """Every cell whose entries run from `low` to `high`, both included."""
    return np.indices((high - low + 1,) * d).reshape(d, -1).T + float(low)


def around(cells: np.ndarray, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
    """The different sums of a cell and an offset, and each sum's place: (cells, offsets)."""
    every = (cells[:, None] + offsets(cells.shape[1], low, high)).reshape(-1, cells.shape[1])
    first, place = distinct(every)
    return every[first], place.reshape(len(cells), -1)


def divided(cells: np.ndarray, parts: int) -> np.ndarray:
    """The cells, `parts` times smaller, that make up these."""
    d = cells.shape[1]
    return (parts * cells[:, None] + offsets(d, 0, parts - 1)).reshape(-1, d)
