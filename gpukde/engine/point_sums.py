"""Sums of a kernel over a sample's rows, at points."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.nodes import beside_rows, grid_nodes
from gpukde.data.sample import Sample
from gpukde.engine import cluster_points, columns, compact_grids, density, field, hermite, scaled
from gpukde.engine.cumulative import Cumulative
from gpukde.engine.field import Shape as Expansion
from gpukde.engine.leave_out import leave_one_out
from gpukde.engine.request import RELATIVE, Accuracy, FactorKernel
from gpukde.engine.shaped import FactorSums
from gpukde.kernels.factors import Factor
from gpukde.kernels.gaussian import Monomial

__all__ = ["Expansion", "KernelSums"]


class KernelSums:
    """Sums of one kernel over the rows of one sample. Making one costs nothing.

    Points are checked float64 arrays, (m, d), on the host or the GPU. `at`, `derivatives_at` and
    `together_at` give results on the side where the points are, and `on_grid` on the GPU if the
    rows are there. All other results are on the host.

    Parameters
    ----------
    sample : Sample
    kernel : ndarray of shape (d, d), or FactorKernel
        A matrix H stands for the normal density with that covariance, and the sums are then
        divided by the total weight: they are the density estimate. With a `FactorKernel` they
        are plain sums of weight times kernel, and weights may be negative. It serves `at`,
        `on_grid` and `together_at`.
    accuracy : Accuracy
    reused : bool
        Whether `expansion_at` will be called many times, so that preparing for it pays.
    """

    def __init__(
        self,
        sample: Sample,
        kernel: np.ndarray | FactorKernel,
        accuracy: Accuracy = RELATIVE,
        *,
        reused: bool = False,
    ) -> None:
        self.sample = sample
        self.kernel = kernel
        self.accuracy = accuracy
        self.reused = reused
        self._fields: dict[int, field.Field] = {}

    def at(self, points: Array, *, log: bool = False) -> Array:
        """The sums or their logarithms, (m,). Logarithms need a relative accuracy.

        For H and a sample in Dask, the points may be a Dask array too, and so is the result.
        """
        if isinstance(self.kernel, FactorKernel):
            return foreign.beside(points, self._factors_at(foreign.to_host(points), log))
        if foreign.is_dask(points):
            return cluster_points.densities(self._tuned, self._H, points, log)
        if self.accuracy.of_peak:
            return self.derivatives_at(points, [()])[:, 0]
        if self.accuracy.least:
            logs = self.expansion_at(foreign.to_host(points), 0).log
            return foreign.beside(points, logs if log else np.exp(logs))
        return density.density(self._tuned, self._H, points, log)

    def on_grid(self, axes: Sequence[np.ndarray]) -> Array:
        """The sums at the nodes of a grid with these evenly spaced axes, in the grid's shape."""
        if isinstance(self.kernel, FactorKernel):
            found = compact_grids.sums(self._tuned, *self.kernel, axes)
            if found is not None:
                return beside_rows(self.sample, found)
        elif self.accuracy.of_peak:
            return density.on_grid(self._tuned, self._H, axes)
        return self.at(beside_rows(self.sample, grid_nodes(axes))).reshape(tuple(map(len, axes)))

    def at_rows(self, *, leave_out: bool = False, log: bool = False) -> np.ndarray:
        """The density or its logarithm at each row, (n,). It needs all the rows in one place.

        With `leave_out`, each row is left out of its own estimate; with counts, one copy is.
        """
        if not leave_out:
            return self.at(self.sample.local.rows, log=log)
        logs = self.left_out_derivatives(())[0]
        return logs if log else np.exp(logs)

    def left_out_derivatives(self, second: Sequence[Monomial]) -> tuple[np.ndarray, np.ndarray]:
        """log f_i, (n,), and these second derivatives of f_i over f_i, (n, len(second)).

        f_i is the estimate that `at_rows` gives at row i with `leave_out`.
        """
        return leave_one_out(self.sample.local, self._H, self._rtol, tuple(second))

    def derivatives_at(self, points: Array, orders: Sequence[Monomial]) -> Array:
        """Derivatives along the data's axes, (m, len(orders)). An order lists its axes.

        Each one's error is relative to its own largest magnitude.
        """
        return density.derivatives(self._tuned, self._H, points, orders)

    def expansion_at(self, points: np.ndarray, order: int) -> Expansion:
        """The log density, and derivatives up to an order of 2, relative to the local density."""
        if order not in self._fields:
            self._fields[order] = field.Field(
                self.sample, self._H, order, self._rtol, self.accuracy.least, self.reused
            )
        return self._fields[order].at(points)

    def log_variance_at(self, points: np.ndarray) -> np.ndarray:
        """The log of the sum of squared terms, (m,): the estimate's variance if n were Poisson."""
        return field.log_variance(self._tuned, self._H, points, self.accuracy.least)

    def below(
        self,
        points: np.ndarray,
        exactly: Callable[[Sample, np.ndarray], np.ndarray],
        cost: int = 1,
    ) -> np.ndarray:
        """The estimate's cdf, (m,). Keep this object between calls, as it keeps its totals.

        `exactly(part, points)` must give the sums of weight times kernel mass below the points,
        over a part of the sample, with the work of `cost` kernels for each pair. It is called
        for the rows that are quickest to sum that way.
        """
        found = self._cumulative.at(points, cost)
        if found is None:
            return exactly(self.sample, points) / self.sample.total
        sums, outside = found
        if len(outside):
            sums += exactly(self.sample.subset(outside), points)
        return sums / self.sample.total

    def together_at(
        self, points: Array, multipliers: Sequence[Sequence[Factor]]
    ) -> list[Array] | None:
        """For each list of factors, the sums of the kernel times those, relative to their peak.

        None if there is no quicker way than to sum each by itself.
        """
        assert isinstance(self.kernel, FactorKernel)
        products = [[*self.kernel.factors, *each] for each in multipliers]
        found = hermite.sums(self._tuned, self.kernel.whiten, products, foreign.to_host(points))
        return found and [foreign.beside(points, each) for each in found]

    def logs_with_point_scales(self, points: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The log density, (m,), with the bandwidth scales[j]^2 H at point j."""
        return scaled.logs_by_target(self._tuned, self._H, points, scales)

    def logs_with_row_scales(self, points: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The log density, (m,), if row i has the bandwidth scales[i]^2 H.

        A scale for each row needs all the rows in one place.
        """
        return scaled.logs_by_row(self._tuned.local, self._H, scales, points)

    def resampled_at(self, points: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
        """For columns of signed weights, (n, k), the sums of weight times exp(-q / 2).

        q is the squared distance in bandwidths. The sums come in blocks of points, (some, k), in
        no set order, and are right to 1% of their terms' sizes. It needs all the rows in one place.
        """
        return columns.products(self.sample, self._H, points, weights)

    def resampled_pairs(self, weights: Iterable[np.ndarray], count: int) -> np.ndarray:
        """For each of `count` columns a, (n,), the sum of a_i a_j exp(-q_ij / 2) over all pairs.

        It is as accurate as `resampled_at`, and needs all the rows in one place too.
        """
        return columns.quadratic_forms(self.sample, self._H, weights, count)

    @property
    def _H(self) -> np.ndarray:
        assert not isinstance(self.kernel, FactorKernel), "this sum needs a Gaussian kernel"
        return self.kernel

    @property
    def _rtol(self) -> float:
        return self.sample.settings.rtol if self.accuracy.rtol is None else self.accuracy.rtol

    @cached_property
    def _tuned(self) -> Sample:
        """The sample, with this accuracy's rtol in its settings."""
        if self.accuracy.rtol is None:
            return self.sample
        return self.sample.with_settings(rtol=self.accuracy.rtol)

    @cached_property
    def _cumulative(self) -> Cumulative:
        return Cumulative(self._tuned, self._H)

    def _factors_at(self, points: np.ndarray, log: bool) -> np.ndarray:
        assert isinstance(self.kernel, FactorKernel)
        if self.accuracy.of_peak and (found := self.together_at(points, [[]])):
            return found[0]
        sums = FactorSums(self._tuned, *self.kernel, len(points))
        if self.accuracy.of_peak:
            return sums.at(points)
        return sums.logs_at(points) if log else np.exp(sums.logs_at(points))
