"""For each row, rough Gaussian sums of the other rows' terms, and the gradient of a loss in them.

A search wants these many times over, for a diagonal H. They carry no bound on their error.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array
from gpukde.runtime.settings import Settings

#: By the number of columns: the cells in a bandwidth, and the most that rows may occupy on an axis.
_CELLS_EACH = {1: 4, 2: 3, 3: 2}
_MOST_CELLS = {1: 1024, 2: 256, 3: 48}
#: Each cell holds every term, so with more of them the cells would take too much memory.
_MOST_TERMS = 65
#: With so few rows, all their pairs take less time than cells do.
_FEW_ROWS = 200
#: The fewest targets in a block. On the host their kernels then stay in the cache.
_BLOCK = 128
#: The same for the cells of one axis.
_CELLS = 64
#: Where the others are under this share of a row's sum, subtracting its own loses their digits.
_LONELY = 1e-6
#: The rows in a leaf of the tree that finds such a row's nearest.
_LEAF = 256
#: Beyond so many bandwidths, no crowd adds to a sum that is not that small.
_REACH = 9.0
#: A kernel is held at this exponent, as smaller ones make slow, subnormal products.
_LEAST_EXPONENT = -200.0

#: For some rows and their sums, (rows, k): their part of the loss, and its derivatives by the sums
#: or None if no gradient is wanted. Its arrays are on the host.
Loss = Callable[[slice, np.ndarray], tuple[float, np.ndarray | None]]


class RowTerms(ABC):
    """Rows x, (n, d), with terms, (n, k), of which the first is the weight.

    `own`, (n,), is the share of each row's terms that is left out of its own sums. The sums of
    a row that is far from all others may be scaled, so a loss should depend on their ratios.
    """

    def __init__(self, settings: Settings, pairs: int, x: np.ndarray, terms: np.ndarray) -> None:
        self.backend = settings.backend_for(pairs)
        self.x = x
        self.terms = terms
        #: Narrower bandwidths than these, (d,), were not told apart.
        self.finest = np.zeros(x.shape[1])

    @staticmethod
    def are_in_cells(d: int, k: int) -> bool:
        """Whether, for d columns and k terms, the time grows as the rows and not as their pairs."""
        return d in _MOST_CELLS and k <= _MOST_TERMS

    @staticmethod
    def of(
        settings: Settings, x: np.ndarray, terms: np.ndarray, own: np.ndarray, coarseness: float
    ) -> "RowTerms":
        """Any cells are `coarseness` times as wide as usual."""
        n, d = x.shape
        if RowTerms.are_in_cells(d, terms.shape[1]) and n > _FEW_ROWS:
            return _OverCells(settings, x, terms, own, _CELLS_EACH[d] / coarseness)
        return _OverPairs(settings, x, terms, own)

    @abstractmethod
    def total(self, h: np.ndarray, loss: Loss) -> tuple[float, np.ndarray]:
        """The loss of all the rows, and its gradient by log h, (d,): 0 if none is wanted."""


class _OverPairs(RowTerms):
    """Every pair of rows, by matrix products."""

    def __init__(
        self, settings: Settings, x: np.ndarray, terms: np.ndarray, own: np.ndarray
    ) -> None:
        super().__init__(settings, len(x) ** 2, x, terms)
        self.on_device = self.backend.to_device(terms)
        with np.errstate(divide="ignore"):
            self.log_kept = self.backend.to_device(np.log(np.maximum(1 - own, 0)))

    def total(self, h: np.ndarray, loss: Loss) -> tuple[float, np.ndarray]:
        backend = self.backend
        xp = backend.xp
        z = backend.to_device(self.x / h)
        halves = xp.einsum("nk,nk->n", z, z) / 2
        total = 0.0
        gradient = xp.zeros(len(h))
        block = max(_BLOCK, backend.chunk // len(z))
        for start in range(0, len(z), block):
            which = slice(start, start + block)
            kernels = z[which] @ z.T
            kernels -= halves
            places = xp.arange(len(kernels))
            kernels[places, places + start] = halves[which] + self.log_kept[which]
            # A lonely row's kernels are scaled up, which leaves their ratios as they are.
            kernels -= xp.minimum(halves[which], kernels.max(axis=1) - math.log(_LONELY))[:, None]
            xp.exp(xp.maximum(kernels, _LEAST_EXPONENT, out=kernels), out=kernels)
            part, by_sums = loss(which, backend.to_host(kernels @ self.on_device))
            total += part
            if by_sums is not None:  # A kernel's log changes by the squared difference on an axis.
                kernels *= backend.to_device(by_sums) @ self.on_device.T
                gradient += kernels.sum(axis=1) @ z[which] ** 2 + kernels.sum(axis=0) @ z**2
                gradient -= 2 * (z[which] * (kernels @ z)).sum(axis=0)
        return total, backend.to_host(gradient)


class _OverCells(RowTerms):
    """Kernels are taken between small cells, one axis at a time. The terms themselves are exact.

    Each term's values lie together in memory, (k, n) or (k, cells), which is far quicker.
    """

    def __init__(
        self, settings: Settings, x: np.ndarray, terms: np.ndarray, own: np.ndarray, each: float
    ) -> None:
        super().__init__(settings, terms.size, x, terms)
        self.cells_each = each
        self.own_terms = self.backend.to_device(np.ascontiguousarray(terms.T * own))
        self.widths = np.full(x.shape[1], np.inf)

    def total(self, h: np.ndarray, loss: Loss) -> tuple[float, np.ndarray]:
        backend = self.backend
        wanted = h / self.cells_each
        # New cells make the loss jump a little, so they are kept for as long as they will do.
        if (2 * wanted < self.widths).any():
            self._divide(np.minimum(wanted, self.widths))
        axes = [_Axis(backend, z / width) for z, width in zip(self.centres, h, strict=True)]
        on_device = self._smoothed(axes).take(self.cell_of, axis=1)
        on_device -= self.own_terms
        sums = backend.to_host(on_device).T
        lonely = np.flatnonzero(sums[:, 0] < _LONELY * self.terms[:, 0])
        if len(lonely):
            sums[lonely] = _LONELY * self.terms[self._nearest(lonely)]
        total, by_sums = loss(slice(None), sums)
        gradient = np.zeros(len(h))
        if by_sums is not None:
            by_sums[lonely] = 0
            by_cells = self._in_cells(by_sums)
            for k, axis in enumerate(axes):
                gradient[k] = float((by_cells * self._smoothed(axes, changing=axis)).sum())
        return total, gradient

    def _divide(self, widths: np.ndarray) -> None:
        """Each axis keeps only the cells that hold rows, so outliers and gaps cost nothing."""
        self.widths = widths
        self.centres = []
        cell_of = np.zeros(len(self.terms), int)
        for k, (x, width) in enumerate(zip(self.x.T, widths, strict=True)):
            most = _MOST_CELLS[len(widths)]
            cells = _ranks(np.floor(x / width))
            while (count := cells.max() + 1) > most:
                width *= 1.1 * count / most
                self.finest[k] = width / 2
                cells = _ranks(np.floor(x / width))
            self.centres.append(np.bincount(cells, x) / np.bincount(cells))
            cell_of = cell_of * count + cells
        self.cell_of = self.backend.to_device(cell_of)
        self.cell_terms = self._in_cells(self.terms)

    def _in_cells(self, columns: np.ndarray) -> Array:
        xp = self.backend.xp
        cells = math.prod(map(len, self.centres))
        lines = self.backend.to_device(np.ascontiguousarray(columns.T))
        return xp.stack([xp.bincount(self.cell_of, each, cells) for each in lines])

    def _smoothed(self, axes: list["_Axis"], changing: "_Axis | None" = None) -> Array:
        """The cells' sums, or their derivatives by the log of one axis's bandwidth."""
        sums = self.cell_terms
        for axis in reversed(axes):  # Each is the last of the array, and then moves to the front.
            sums = axis.smoothed(sums.reshape(-1, axis.size), axis is changing)
        return self.backend.xp.ascontiguousarray(sums.reshape(-1, len(self.cell_terms)).T)

    def _nearest(self, index: np.ndarray) -> np.ndarray:
        """For each of these rows, the nearest other one."""
        first, second = self._tree.query(self.x[index], 2)[1].T
        return np.where(first == index, second, first)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        # Few rows are lonely, so the tree is made to be built quickly.
        return KDTree(self.x, _LEAF, compact_nodes=False, balanced_tree=False)


class _Axis:
    """The kernels between sorted places on a line, in bandwidths. Far ones are left out."""

    def __init__(self, backend: Backend, places: np.ndarray) -> None:
        self.xp = xp = backend.xp
        self.size = len(places)
        z = backend.to_device(places)
        self.blocks = []
        for start in range(0, self.size, _CELLS):
            part = slice(start, start + _CELLS)
            ends = places[part][[0, -1]] + [-_REACH, _REACH]
            near = slice(*np.searchsorted(places, ends).tolist())
            exponents = z[part, None] - z[near]
            exponents *= exponents
            exponents *= -0.5
            xp.maximum(exponents, _LEAST_EXPONENT, out=exponents)
            self.blocks.append((near, exponents, xp.exp(exponents)))

    def smoothed(self, lines: Array, is_changing: bool) -> Array:
        """The sums for values (count, size), or their derivatives by log h, as (size, count)."""
        return self.xp.concatenate(
            [
                (-2 * exponents * kernels if is_changing else kernels) @ lines[:, near].T
                for near, exponents, kernels in self.blocks
            ]
        )


def _ranks(whole: np.ndarray) -> np.ndarray:
    """Each whole number's place among the distinct ones."""
    low = whole.min()
    if whole.max() - low > len(whole):
        return np.unique(whole, return_inverse=True)[1]
    offsets = (whole - low).astype(np.intp)  # So few values are quicker to count than to sort.
    return (np.cumsum(np.bincount(offsets) > 0) - 1).take(offsets)
