"""Sums of a kernel over a sample's rows, at points."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.left_out import LeftOut
from gpukde.data.nodes import grid_nodes
from gpukde.data.sample import FAINT, Sample
from gpukde.engine.derived import curvature, dask_points, leave_out, resampling, scaled
from gpukde.engine.derived.expansion import Expander, Expansion
from gpukde.engine.derived.faint import with_faint_rows
from gpukde.engine.derived.hermite import as_gaussian_derivatives
from gpukde.engine.patch import lattice_rows
from gpukde.engine.planning import points as planned
from gpukde.engine.planning.memory import in_pieces, or_on_cpu
from gpukde.engine.planning.points import sources_for
from gpukde.engine.planning.table import choose
from gpukde.engine.pricing.jobs import CdfJob
from gpukde.engine.request import (
    RELATIVE,
    Accuracy,
    FactorKernel,
    FactorRequest,
    GaussianRequest,
    Stretch,
)
from gpukde.engine.rounding import check_attainable
from gpukde.kernels import gaussian
from gpukde.kernels.factors import Factor
from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.variance import log_variance_factor

#: On a line, spreading a row for the cdf takes about as long as so many pairs.
_CDF_PAIRS_EACH = 64
#: What a density's sums are divided by.
_TOTAL = attrgetter("total")


class KernelSums:
    """Sums of one kernel over the rows of one sample. Making one costs nothing.

    Points are checked float64 arrays, (m, d), on the host. `at`, `derivatives_at`, `below` and
    `together_at` take them on the GPU too, and then give results there. So does `on_grid` if the
    rows are there.

    The rows stay where they are: on the host, on a GPU or in Dask. A method that "needs all the
    rows in one place" copies them from a GPU, and raises TypeError for Dask.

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
        self.kernel = kernel
        self.accuracy = accuracy
        self.reused = reused
        self.use(sample)

    def use(self, sample: Sample) -> None:
        """Take this sample in place of its own, and forget all that was made of that."""
        self.sample = sample
        self._expanders: dict[int, Expander] = {}
        self._kept_for_cdf: dict[Any, Any] = {}
        for name in "_sample_with_rtol", "_local":
            vars(self).pop(name, None)

    @or_on_cpu
    def at(self, points: Array, *, log: bool = False) -> Array:
        """The sums or their logarithms, (m,). Logarithms need a relative accuracy.

        For H and a sample in Dask, the points may be a Dask array too, and so is the result.
        """
        if foreign.is_dask(points):
            return dask_points.densities(self._sample_with_rtol, self._H, points, log)
        xp = foreign.namespace(points)
        is_gaussian = not isinstance(self.kernel, FactorKernel)
        if self.accuracy.of_peak:
            assert not log, "logarithms need a relative accuracy"
            return self.derivatives_at(points, [()])[:, 0] if is_gaussian else self._signed(points)
        if is_gaussian and not (log or self.sample.faint):
            return self._densities(self._sample_with_rtol, points, log=False)
        logs_of = partial(self._densities, log=True) if is_gaussian else self._factor_logs
        logs = with_faint_rows(
            self._sample_with_rtol, lambda part: logs_of(part, points), is_gaussian
        )
        return logs if log else xp.exp(logs)

    @or_on_cpu
    def on_grid(self, axes: Sequence[np.ndarray]) -> Array:
        """The sums at the nodes of a grid with these evenly spaced axes, in the grid's shape."""
        sample = self._sample_with_rtol
        shape = tuple(map(len, axes))
        is_compact = isinstance(self.kernel, FactorKernel) and not any(
            factor.profile.decays for factor in self.kernel.factors
        )
        if is_compact:
            values = in_pieces(partial(self._compact_on_grid, axes), sample, None, unit=lambda _: 1)
            return (values if self.accuracy.of_peak else _not_negative(values)).reshape(shape)
        nodes = sample.beside(grid_nodes(axes))
        if isinstance(self.kernel, FactorKernel) or not self.accuracy.of_peak:
            return self.at(nodes).reshape(shape)

        def densities(part: Sample, _: None) -> Array:
            request = self._request(part).of_peak()
            sources = sources_for(part, nodes)
            return planned.gaussian_sums(request, sources, nodes, part.settings.route, axes)

        return _not_negative(in_pieces(densities, sample, None, _TOTAL)).reshape(shape)

    @or_on_cpu
    def at_rows(self, *, leave_out: bool = False, log: bool = False) -> np.ndarray:
        """The density or its logarithm at each row, (n,). It needs all the rows in one place.

        With `leave_out`, each row is left out of its own estimate; with counts, one copy is.
        """
        if not leave_out:
            return self.at(self.sample.local.rows, log=log)
        logs = self._left_out_logs()
        return logs if log else np.exp(logs)

    @or_on_cpu
    def logs_without(self, points: np.ndarray, skips: np.ndarray) -> np.ndarray:
        """As `at` with `log`, but point j has no term from the row with the index skips[j].

        That row's weight stays in any total. It needs all the rows in one place.
        """
        sample = self._local
        if isinstance(self.kernel, FactorKernel):
            logs = leave_out.factor_logs_without(sample, self._factor_request(True), points, skips)
            return self._plus_faint_rows(logs + math.log(sample.heaviest), points)
        found = leave_out.gaussian_sums_without(sample, self._request(sample), points, skips)
        return self._plus_faint_rows(found[:, 0], points)

    @or_on_cpu
    def left_out_curvature(self, second: Sequence[Monomial]) -> tuple[np.ndarray, np.ndarray]:
        """log f_i, (n,), and the rows' mean of these second derivatives of f_i over f_i.

        f_i is the estimate that `at_rows` gives at row i with `leave_out`.
        """
        if not second:
            return self._left_out_logs(), np.empty(0)
        return curvature.left_out_curvature(self._local, self._H, tuple(second))

    @or_on_cpu
    def derivatives_at(self, points: Array, orders: Sequence[Monomial]) -> Array:
        """Derivatives along the data's axes, (m, len(orders)). An order lists its axes.

        Each one's error is relative to its own largest magnitude.
        """

        def derivatives(part: Sample, some: Array) -> Array:
            request = self._request(part).of_peak(orders)
            sources = sources_for(part, some)
            found = planned.gaussian_sums_to_own_peaks(request, sources, some, part.settings.route)
            return found * foreign.beside(some, request.units)

        return in_pieces(derivatives, self._sample_with_rtol, points, _TOTAL)

    @or_on_cpu
    def expansion_at(self, points: np.ndarray, order: int) -> Expansion:
        """The log density, and derivatives up to an order of 2, relative to the local density."""
        if order not in self._expanders:
            self._expanders[order] = Expander(
                self.sample, self._H, order, self.accuracy, self.reused
            )
        return self._expanders[order].at(points)

    def log_variance_at(self, points: np.ndarray) -> np.ndarray:
        """The log of the sum of squared terms, (m,): the estimate's variance if n were Poisson."""
        squared = self.sample
        if squared.is_weighted and not squared.are_counts:
            squared = squared.with_weights(lambda _, weights: weights**2 + FAINT)
        # The square of a normal density is a multiple of the one with half the covariance.
        logs = KernelSums(squared, self._H / 2, self.accuracy).expansion_at(points, 0).log
        return logs + log_variance_factor(self._H, self.sample.size)

    @or_on_cpu
    def below(
        self, points: Array, exactly: Callable[[Sample, Array], Array], cost: int = 1
    ) -> Array:
        """The estimate's cdf, (m,). Keep this object between calls, as it keeps its totals.

        `exactly(part, points)` must give the sums of weight times kernel mass below the points,
        over a part of the sample, with the work of `cost` kernels for each pair. It is called
        for the rows that are quickest to sum that way.
        """
        sample = self._sample_with_rtol
        settings = self._sample_with_rtol.settings
        if foreign.namespace(points) is not np:
            settings = replace(settings, backend="cuda")
        pairs = sample.n * (len(points) if sample.d > 1 else _CDF_PAIRS_EACH)
        job = CdfJob(
            sources=sample.sources(settings.backend_for(pairs, lattice_rows(sample, len(points)))),
            algorithm=settings.route,
            sample=sample,
            H=self._H,
            points=points,
            exactly=exactly,
            cost=cost,
            kept=self._kept_for_cdf,
        )
        with np.errstate(all="ignore"):
            return choose(job).run()

    @or_on_cpu
    def together_at(
        self,
        points: Array,
        multipliers: Sequence[Sequence[Factor]],
        spared: Sequence[tuple[int, float, float]] = (),
    ) -> list[Array] | None:
        """For each list of factors, the sums of the kernel times those, relative to their peak.

        Each of `spared` is an axis and two values on it. Strictly between those, a sum that is odd
        along the axis is not needed. With any, errors are relative to a plain Gaussian sum's peak.

        None if there is no quicker way than to sum each by itself.
        """
        assert isinstance(self.kernel, FactorKernel)
        products = [[*self.kernel.factors, *each] for each in multipliers]
        stretches = [Stretch(*each) for each in spared]
        sample = self._sample_with_rtol
        return as_gaussian_derivatives(sample, self.kernel.whiten, products, points, stretches)

    @or_on_cpu
    def logs_with_point_scales(self, points: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The log density, (m,), with the bandwidth scales[j]^2 H at point j."""
        logs_of = partial(
            scaled.logs_by_point,
            H=self._H,
            points=points,
            scales=scales,
            of_peak=self.accuracy.of_peak,
        )
        return with_faint_rows(self._sample_with_rtol, logs_of, are_means=True)

    @or_on_cpu
    def logs_with_row_scales(self, points: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The log density, (m,), if row i has the bandwidth scales[i]^2 H.

        A scale for each row needs all the rows in one place.
        """
        sample = self._sample_with_rtol.local
        return scaled.logs_by_row(sample, self._H, points, scales, self.accuracy.of_peak)

    def resampled_at(self, points: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
        """For columns of signed weights, (n, k), the sums of weight times exp(-q / 2).

        q is the squared distance in bandwidths. The sums come in blocks of points, (some, k), in
        no set order, and are right to 1% of their terms' sizes. The rows may be on the host
        or a GPU, but not in Dask.
        """
        return resampling.products(self._in_one_place, self._H, points, weights)

    def resampled_pairs(self, weights: Iterable[np.ndarray], count: int) -> np.ndarray:
        """For each of `count` columns a, (n,), the sum of a_i a_j exp(-q_ij / 2) over all pairs.

        It is as accurate as `resampled_at`, and takes the same rows.
        """
        return resampling.quadratic_forms(self._in_one_place, self._H, weights, count)

    def between_groups(self, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each two of k groups, the sum of w_i w_j exp(-q_ij / 2) over a row of each, (k, k).

        `groups`, (n,), numbers each row's group from 0. It is as accurate as `resampled_at`, and
        takes the same rows.
        """
        return resampling.between_groups(self._in_one_place, self._H, groups, weights)

    @property
    def _H(self) -> np.ndarray:
        assert not isinstance(self.kernel, FactorKernel), "this sum needs a Gaussian kernel"
        return self.kernel

    @property
    def _in_one_place(self) -> Sample:
        return self.sample.local if self.sample.on_cluster else self.sample

    @cached_property
    def _sample_with_rtol(self) -> Sample:
        """The sample, with this accuracy's rtol in its settings."""
        if self.accuracy.rtol is None:
            return self.sample
        return self.sample.with_settings(rtol=self.accuracy.rtol)

    @cached_property
    def _local(self) -> Sample:
        """The same, in memory."""
        return self.sample.local.with_settings(rtol=self._sample_with_rtol.settings.rtol)

    def _left_out_logs(self) -> np.ndarray:
        sample = self._local
        log_rest = LeftOut(sample).log_rest
        logs = self._plus_faint_rows(leave_out.left_out_part(sample, self._H), sample.rows)
        logs -= log_rest
        return logs

    def _plus_faint_rows(self, logs: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Log sums at the points over the sample's other rows, with its `faint` ones added."""

        def logs_of(part: Sample) -> np.ndarray:
            if part is self._local:
                return logs
            return KernelSums(replace(part, faint=None), self.kernel).at(points, log=True)

        return with_faint_rows(self._local, logs_of, not isinstance(self.kernel, FactorKernel))

    def _request(self, sample: Sample) -> GaussianRequest:
        return GaussianRequest.for_density(sample, gaussian.whitener(self._H))

    def _densities(self, sample: Sample, points: Array, log: bool) -> Array:
        def densities(part: Sample, some: Array) -> Array:
            request = self._request(part)
            request = replace(request, log=log, least=self.accuracy.least * request.total)
            sources = sources_for(part, some)
            return planned.gaussian_sums(request, sources, some, part.settings.route)[:, 0]

        return in_pieces(densities, sample, points, _TOTAL, log)

    def _factor_request(self, log: bool) -> FactorRequest:
        assert isinstance(self.kernel, FactorKernel)
        check_attainable(self.kernel.whiten, self._sample_with_rtol.settings.rtol)
        return FactorRequest(self.kernel, self._sample_with_rtol.settings.tolerance, log)

    def _factor_sums(self, sample: Sample, points: Array, log: bool) -> Array:
        """In the unit of the sample's heaviest weight."""

        def sums(part: Sample, some: Array) -> Array:
            sources = sources_for(part, some, suits_lattice=part.d == 1)
            return planned.factor_sums(
                self._factor_request(log), sources, some, part.settings.route
            )

        return in_pieces(sums, sample, points, attrgetter("heaviest"), log)

    def _compact_on_grid(self, axes: Sequence[np.ndarray], sample: Sample, _: None) -> Array:
        m = math.prod(map(len, axes))
        sources = sample.sources(sample.settings.backend_for(sample.n * m, lattice_rows(sample, m)))
        request = replace(self._factor_request(log=False), of_peak=self.accuracy.of_peak)
        values = planned.factor_sums_on_grid(request, sources, axes, sample.settings.route)
        values = values * sample.heaviest
        is_on_gpu = not (sample.in_memory or sample.on_cluster)
        return values if is_on_gpu else sources.backend.to_host(values)

    def _factor_logs(self, sample: Sample, points: Array) -> Array:
        logs = self._factor_sums(sample, points, log=True)
        return logs if sample.heaviest == 1 else logs + math.log(sample.heaviest)

    def _signed(self, points: Array) -> Array:
        if found := self.together_at(points, [[]]):
            return found[0]
        return self._factor_sums(self._sample_with_rtol, points, log=False) * self.sample.heaviest


def _not_negative(values: Array) -> Array:
    """Rounding may leave a positive kernel's sum just below 0."""
    return foreign.namespace(values).maximum(values, 0, out=values)
