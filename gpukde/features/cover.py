"""Rows in memory that stand for all of a sample's, and labels passed from them to the others."""

from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth.subsample import fetched
from gpukde.data.foreign import beside, namespace
from gpukde.data.sample import Sample
from gpukde.kernels.gaussian import widths_along_axes

#: Sides of cells, in bandwidths. Every row shares a cell of the first size with a row of the
#: cover. The smaller ones trace the borders between labels.
_SIDES = (1 / 2, 1 / 8, 1 / 32, 1 / 1024)
#: A large odd number, 2^64 over the golden ratio, whose products spread bits evenly.
_SCRAMBLER = -0x61C8864680B583EB


class Cover:
    """`rows`, (m, d), in memory, such that every row of the sample is close to one of them.

    For a sample in memory they are its own rows. Otherwise they are a subsample of bounded size,
    and the rows that have none of it within half a bandwidth on each axis.
    """

    def __init__(self, sample: Sample, H: np.ndarray) -> None:
        self.sample = sample
        self.widths = widths_along_axes(H)
        self.rows = fetched(sample).rows
        while len(self.rows) < sample.n:
            covered = _CellTable(self.rows, np.zeros(len(self.rows), int), _SIDES[0] * self.widths)
            strays = sample.where(covered.lacks)
            if strays is None:
                break
            self.rows = np.concatenate([self.rows, fetched(strays).rows])


class RowLabels:
    """A label for each row of a sample: that of a row of its cover in the smallest shared cell."""

    def __init__(self, cover: Cover, labels: np.ndarray) -> None:
        self._sample = cover.sample
        self._labels = labels
        self._tables = [] if cover.sample.in_memory else _nested_tables(cover, labels)

    def weights(self, count: int) -> np.ndarray:
        """The total weight of the rows with each label, (count,)."""
        tables = self._tables
        if not tables:
            return np.bincount(self._labels, self._sample.weights, count)

        return self._sample.summed(
            lambda rows, weights: namespace(rows).bincount(_looked_up(tables, rows), weights, count)
        )

    def per_row(self, numbers: np.ndarray) -> Any:
        """numbers[label] for each row that the user gave, or -1, in their kind of array."""
        tables = self._tables
        if not tables:
            return self._sample.per_row(numbers[self._labels], -1)
        return self._sample.per_row(
            lambda rows: beside(rows, numbers)[_looked_up(tables, rows)], -1
        )


class _CellTable:
    """For each cell that holds some of the rows, the label of one of them."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, sides: np.ndarray) -> None:
        self.sides = sides.tolist()
        self.keys, first = np.unique(self._keys(rows), return_index=True)
        self.labels = labels[first]

    def labels_at(self, points: Array, otherwise: Array | int) -> Array:
        xp = namespace(points)
        known = xp.asarray(self.keys)
        keys = self._keys(points)
        place = xp.minimum(xp.searchsorted(known, keys), len(known) - 1)
        return xp.where(known[place] == keys, xp.asarray(self.labels)[place], otherwise)

    def lacks(self, rows: Array, weights: Array) -> Array:
        return self.labels_at(rows, -1) < 0

    def cells_with_other_labels(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Which of the rows are in a cell where not all have the table's label."""
        cell = np.searchsorted(self.keys, self._keys(rows))
        return np.bincount(cell, labels != self.labels[cell])[cell] > 0

    def _keys(self, points: Array) -> Array:
        """A 64-bit hash of each point's cell. Hashing bits works for values of any size."""
        xp = namespace(points)
        keys = xp.zeros(len(points), np.int64)
        for k, side in enumerate(self.sides):
            keys ^= (xp.floor(points[:, k] / side) + 0.0).view(np.int64)  # Adding 0 turns -0 to 0.
            for _ in range(2):
                keys ^= keys >> 32
                keys *= _SCRAMBLER
        return keys


def _nested_tables(cover: Cover, labels: np.ndarray) -> list[_CellTable]:
    """Tables of ever smaller cells. Each divides only the cells that hold several labels."""
    rows = cover.rows
    tables = []
    for side in _SIDES:
        tables.append(_CellTable(rows, labels, side * cover.widths))
        on_border = tables[-1].cells_with_other_labels(rows, labels)
        if not on_border.any():
            break
        rows = rows[on_border]
        labels = labels[on_border]
    return tables


def _looked_up(tables: list[_CellTable], rows: Array) -> Array:
    labels: Array = -1
    for table in tables:
        labels = table.labels_at(rows, labels)
    return labels
