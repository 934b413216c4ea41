"""The leave-one-out squared error of a kernel regression, and its gradient by log h.

Each row has some terms: its weight times 1 and y, and for a line times x, x x' and x y too. A fit
needs their kernel-weighted sums over the other rows. The engine gives those, and takes the
loss's derivatives by them back to the bandwidths.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpukde.engine import RowTerms
from gpukde.kernels.local_line import LocalLine, dots
from gpukde.runtime.settings import Settings

#: The moments' error, as the engine's is by default.
_NOISE = 1e-6


class Observations(NamedTuple):
    x: np.ndarray  # (n, d), centred and scaled
    y: np.ndarray  # (n, k); a line takes one column
    weights: np.ndarray  # (n,)
    own: np.ndarray  # (n,): how much of a row's weight is left out of its own fit
    settings: Settings

    @property
    def size(self) -> float:
        """The effective number of independent observations."""
        return float(self.weights.sum() ** 2 / (self.weights @ self.own))


class LeftOutError:
    """Any cells that the sums are taken between are `coarseness` times as wide as usual."""

    def __init__(self, rows: Observations, degree: int, coarseness: float = 1.0) -> None:
        # NumPy is slow along short rows, so each column is kept together.
        x, y = np.asfortranarray(rows.x), np.asfortranarray(rows.y)
        self.rows = rows._replace(x=x, y=y)
        self.degree = degree
        self.pairs = np.triu_indices(x.shape[1])
        terms = [np.ones((len(x), 1)), y]
        if degree:
            terms += [x, x * y, x[:, self.pairs[0]] * x[:, self.pairs[1]]]
        weighted = np.asfortranarray(np.hstack(terms)) * rows.weights[:, None]
        self.sums = RowTerms.of(rows.settings, x, weighted, rows.own / rows.weights, coarseness)
        self.shares = rows.weights / rows.weights.sum()
        self.typical_weight = float(rows.own.mean())

    def at(self, h: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray]:
        """The mean squared error, and if asked for its gradient by log h, (d,)."""
        return self.sums.total(h, partial(self._loss, h=h, with_gradient=with_gradient))

    def _loss(
        self, which: slice, sums: np.ndarray, h: np.ndarray, with_gradient: bool
    ) -> tuple[float, np.ndarray | None]:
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
        return loss, np.vstack([by_total, by_means.T]).T / total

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
