"""The leave-one-out squared error of a kernel regression, and its gradient by log h.

Each row has some terms: its weight times 1 and y, and for a line times x, x x' and x y too. A fit
needs their kernel-weighted sums over the other rows. A search wants the gradient of a loss in
those sums, many times over and only roughly, so they do not go through the engine.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpukde.kernels.local_line import LocalLine, dots

#: By the number of columns: the cells in a bandwidth, and the most that rows may occupy on an axis.
_CELLS_EACH = {1: 4, 2: 3, 3: 2}
_MOST_CELLS = {1: 1024, 2: 256, 3: 48}
#: Each cell holds every column of y, so with more of them the cells would take too much memory.
_MOST_VALUES = 64
#: With so few rows, all their pairs take less time than cells do.
_FEW_ROWS = 200
#: Targets in a block, whose kernels then stay in the cache.
_BLOCK = 128
#: The moments' error, as the engine's is by default.
_NOISE = 1e-6
#: Where the others are under this share of a row's sum, subtracting its own loses their digits.
_LONELY = 1e-6
#: A kernel is held at this exponent, as smaller ones make slow, subnormal products.
_LEAST_EXPONENT = -200.0


class Observations(NamedTuple):
    x: np.ndarray  # (n, d), centred and scaled
    y: np.ndarray  # (n, k); a line takes one column
    weights: np.ndarray  # (n,)
    own: np.ndarray  # (n,): how much of a row's weight is left out of its own fit

    @property
    def size(self) -> float:
        """The effective number of independent observations."""
        return float(self.weights.sum() ** 2 / (self.weights @ self.own))


def left_out_error(rows: Observations, degree: int, coarseness: float = 1.0) -> "LeftOutError":
    """Any cells are `coarseness` times as wide as usual."""
    n, d = rows.x.shape
    if has_cells(d, rows.y.shape[1]) and n > _FEW_ROWS:
        return _OverCells(rows, degree, _CELLS_EACH[d] / coarseness)
    return _OverPairs(rows, degree)


def has_cells(d: int, k: int) -> bool:
    """Whether, for d columns of x and k of y, the time grows as the rows and not as their pairs."""
    return d in _MOST_CELLS and k <= _MOST_VALUES


class LeftOutError(ABC):
    def __init__(self, rows: Observations, degree: int) -> None:
        self.rows = rows
        self.degree = degree
        x, y = rows.x, rows.y
        self.pairs = np.triu_indices(x.shape[1])
        terms = [np.ones((len(x), 1)), y]
        if degree:
            terms += [x, x * y, x[:, self.pairs[0]] * x[:, self.pairs[1]]]
        self.terms = np.hstack(terms) * rows.weights[:, None]
        self.shares = rows.weights / rows.weights.sum()
        self.typical_weight = float(rows.own.mean())
        #: Narrower bandwidths than these, (d,), were not told apart.
        self.finest = np.zeros(x.shape[1])

    @abstractmethod
    def at(self, h: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray]:
        """The mean squared error, and if asked for its gradient by log h, (d,)."""

    def _loss(
        self, which: slice, sums: np.ndarray, h: np.ndarray, with_gradient: bool
    ) -> tuple[float, Any]:
        """These rows' part of the error, and its derivatives by their sums of the terms."""
        y = self.rows.y[which]
        k = y.shape[1]
        total = sums[:, :1]
        means = sums[:, 1:] / total
        errors = means[:, :k] - y
        if self.degree:
            line = self._line(which, means, total[:, 0], h)
            errors += line.correction[:, None]
        by_fit = 2 * self.shares[which, None] * errors
        loss = float(dots(by_fit, errors).sum()) / 2
        if not with_gradient:
            return loss, None
        by_means, by_log_total = (
            self._through(line, means, h, by_fit) if self.degree else (by_fit, 0)
        )
        by_total = by_log_total - dots(by_means, means)
        return loss, np.column_stack([by_total, by_means]) / total

    def _line(self, which: slice, means: np.ndarray, total: np.ndarray, h: np.ndarray) -> LocalLine:
        d = len(h)
        y, x, xy, xx = np.split(means, [1, 1 + d, 1 + 2 * d], axis=1)
        j, k = self.pairs
        covariance = np.empty((len(x), d, d))
        covariance[:, j, k] = covariance[:, k, j] = (xx - x[:, j] * x[:, k]) / (h[j] * h[k])
        offset = (x - self.rows.x[which]) / h
        return LocalLine(offset, covariance, (xy - x * y) / h, total / self.typical_weight, _NOISE)

    def _through(
        self, line: LocalLine, means: np.ndarray, h: np.ndarray, by_fit: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chain rule back through `_line`: derivatives by the means and by the total's log."""
        y, x = means[:, :1], means[:, 1 : 1 + len(h)]
        by_offset, by_covariance, by_with_y, by_log_total = line.derivatives(by_fit[:, 0])
        by_xy = by_with_y / h
        by_products = (by_covariance + by_covariance.transpose(0, 2, 1)) / np.outer(h, h)
        by_x = by_offset / h - by_xy * y - np.einsum("njk,nk->nj", by_products, x)
        j, k = self.pairs
        by_xx = by_products[:, j, k] / np.where(j == k, 2, 1)
        return np.column_stack([by_fit[:, 0] - dots(by_xy, x), by_x, by_xy, by_xx]), by_log_total


class _OverPairs(LeftOutError):
    """Every pair of rows, by matrix products."""

    def at(self, h: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray]:
        z = self.rows.x / h
        halves = dots(z, z) / 2
        with np.errstate(divide="ignore"):
            log_kept = np.log(np.maximum(1 - self.rows.own / self.rows.weights, 0))
        loss = 0.0
        gradient = np.zeros(len(h))
        for start in range(0, len(z), _BLOCK):
            which = slice(start, start + _BLOCK)
            kernels = z[which] @ z.T
            kernels -= halves
            np.fill_diagonal(kernels[:, which], halves[which] + log_kept[which])
            # A lonely row's kernels are scaled up, which leaves its fit as it is.
            kernels -= np.minimum(halves[which], kernels.max(axis=1) - math.log(_LONELY))[:, None]
            np.exp(np.maximum(kernels, _LEAST_EXPONENT, out=kernels), out=kernels)
            part, by_sums = self._loss(which, kernels @ self.terms, h, with_gradient)
            loss += part
            if with_gradient:  # A kernel's log changes by the squared difference on that axis.
                kernels *= by_sums @ self.terms.T
                gradient += kernels.sum(axis=1) @ z[which] ** 2 + kernels.sum(axis=0) @ z**2
                gradient -= 2 * (z[which] * (kernels @ z)).sum(axis=0)
        return loss, gradient


class _OverCells(LeftOutError):
    """Kernels are taken between small cells, one axis at a time. The terms themselves are exact."""

    def __init__(self, rows: Observations, degree: int, cells_each: float) -> None:
        super().__init__(rows, degree)
        self.cells_each = cells_each
        self.own_terms = self.terms * (rows.own / rows.weights)[:, None]
        self.widths = np.full(rows.x.shape[1], np.inf)

    def at(self, h: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray]:
        wanted = h / self.cells_each
        # New cells make the error jump a little, so they are kept for as long as they will do.
        if (2 * wanted < self.widths).any():
            self._divide(np.minimum(wanted, self.widths))
        centres = [each / width for each, width in zip(self.centres, h, strict=True)]
        kernels = list(map(_kernels_between, centres))
        sums = self._smoothed(kernels).take(self.cell_of, axis=0) - self.own_terms
        lonely = np.flatnonzero(sums[:, 0] < _LONELY * self.rows.weights)
        if len(lonely):
            sums[lonely] = _LONELY * self.terms[self._nearest(lonely)]
        loss, by_sums = self._loss(slice(None), sums, h, with_gradient)
        gradient = np.zeros(len(h))
        if with_gradient:
            by_sums[lonely] = 0
            by_cells = self._in_cells(by_sums)
            for k, z in enumerate(centres):
                change = kernels[k] * (z[:, None] - z) ** 2
                changes = self._smoothed([*kernels[:k], change, *kernels[k + 1 :]])
                gradient[k] = dots(by_cells, changes).sum()
        return loss, gradient

    def _divide(self, widths: np.ndarray) -> None:
        """Each axis keeps only the cells that hold rows, so outliers and gaps cost nothing."""
        self.widths = widths
        self.centres = []
        self.cell_of = np.zeros(len(self.terms), int)
        for k, (x, width) in enumerate(zip(self.rows.x.T, widths, strict=True)):
            most = _MOST_CELLS[len(widths)]
            cells = np.unique(np.floor(x / width), return_inverse=True)[1]
            while (count := cells.max() + 1) > most:
                width *= 1.1 * count / most
                self.finest[k] = width / 2
                cells = np.unique(np.floor(x / width), return_inverse=True)[1]
            self.centres.append(np.bincount(cells, x) / np.bincount(cells))
            self.cell_of = self.cell_of * count + cells
        self.cell_terms = self._in_cells(self.terms)

    def _in_cells(self, columns: np.ndarray) -> np.ndarray:
        cells = math.prod(map(len, self.centres))
        return np.column_stack([np.bincount(self.cell_of, each, cells) for each in columns.T])

    def _smoothed(self, kernels: list[np.ndarray]) -> np.ndarray:
        sums = self.cell_terms
        before = 1
        for kernel in kernels:
            sums = kernel @ sums.reshape(before, len(kernel), -1)
            before *= len(kernel)
        return sums.reshape(before, -1)

    def _nearest(self, index: np.ndarray) -> np.ndarray:
        """For each of these rows, the nearest other one."""
        first, second = self._tree.query(self.rows.x[index], 2)[1].T
        return np.where(first == index, second, first)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.rows.x, balanced_tree=False)


def _kernels_between(z: np.ndarray) -> np.ndarray:
    """For places on a line, in bandwidths. It works in one array, as fresh memory is slow."""
    exponents = z[:, None] - z
    exponents *= exponents
    exponents *= -0.5
    return np.exp(np.maximum(exponents, _LEAST_EXPONENT, out=exponents), out=exponents)
