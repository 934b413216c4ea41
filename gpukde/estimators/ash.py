"""The averaged shifted histogram, and the frequency polygon."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde import kernels
from gpukde.backends.base import Array
from gpukde.bandwidth import rules, shifts
from gpukde.bandwidth.selector import Selector
from gpukde.data import cells, foreign, inputs
from gpukde.data.nodes import grid_nodes
from gpukde.data.picking import gathered
from gpukde.data.sample import Sample
from gpukde.data.stores import Block, taken
from gpukde.engine import OF_PEAK, FactorKernel, KernelSums
from gpukde.estimators.base import Estimator
from gpukde.estimators.bins import Bins, chosen_bins, half_widths, merged
from gpukde.estimators.estimate import Estimate, logarithm
from gpukde.estimators.grid import Grid, check_memory, counts_for, spread_bulk, window_for
from gpukde.kernels.factors import Factor
from gpukde.runtime.settings import DEFAULT_RTOL, check_choice

#: Above this many dimensions, the default shifts come from the normal reference, which is quick.
_MOST_SELECTED = 3
#: A window is laid out with room for the kernels if that makes it at most so many times as large.
_MOST_PADDING = 3


@dataclass(eq=False)
class Histogram(Estimate):
    """Its `sample` has the indices of the occupied bins for rows."""

    bins: Bins
    kernel: kernels.Kernel
    polygon: bool
    given: list[int] | str | None  # the shifts, or how to choose them
    totals: np.ndarray  # the sum of the weights as they were given, and the sum of their squares

    @cached_property
    def shifts(self) -> np.ndarray:
        """They are chosen when first needed, as `partial_fit` may add many more rows before."""
        counts = self.sample
        method = self.given
        if isinstance(method, list):
            return np.array(method)
        if method is None and counts.d <= _MOST_SELECTED:
            H = Selector("auto", "diagonal").select(counts).H
        else:
            counts = spread_bulk(counts, int(self.bins.shape.min()))
            H = (rules.oversmoothed if method else rules.normal)(counts, "diagonal")
        half = half_widths(H, self.kernel, counts)
        if method:
            return shifts.cross_validated(gathered(counts), self.kernel, method, np.ceil(half))
        return np.maximum(np.round(half), 1).astype(int)

    def density(self, points: np.ndarray, log: bool) -> np.ndarray:
        if not len(points):
            return np.zeros(0)
        if self.polygon:  # Each point is then among the centres of 2^d bins, from this one up.
            points = points - self.bins.widths / 2
        lowest = self.bins.indices(points)
        first, place = cells.distinct(lowest)
        indices, corners = cells.around(lowest[first], 0, int(self.polygon))
        values = self._smoothed(self.sample, list(range(self.sample.d)), indices)[corners][place]
        if self.polygon:
            fractions = (points - self.bins.window[:, 0]) / self.bins.widths - lowest
            for fraction in fractions.T:
                low, high = np.split(values, 2, axis=1)
                values = low + fraction[:, None] * (high - low)
        return logarithm(values[:, 0]) if log else values[:, 0]

    def slice(self, fixed: dict[int, float]) -> Grid:
        """The density at the centres of the window's bins, in the columns that are not fixed."""
        free = [k for k in range(self.sample.d) if k not in fixed]
        shape = self.bins.shape[free].tolist()
        check_memory(shape)
        indices = [np.arange(float(count)) for count in shape]
        lows, widths = self.bins.window[free, 0], self.bins.widths[free]
        axes = tuple(low + (i + 0.5) * w for low, i, w in zip(lows, indices, widths, strict=True))
        counts = self.sample
        if fixed:
            rows, weights = self._near_plane(fixed)
            if not weights.any():
                return Grid(axes, np.zeros(shape))
            counts = merged(counts.with_rows(rows.take(free, axis=1), weights))
        return Grid(axes, self._over_window(counts, free))

    def including(self, sample: Sample) -> Histogram:
        """With these rows counted too."""
        totals = _totals(sample)
        old = gathered(self.sample)
        new = gathered(merged(sample.moved(self.bins.indices)))
        rows = np.concatenate([old.rows, new.rows])
        weights = np.concatenate([old.shares * self.totals[0], new.shares * totals[0]])
        totals += self.totals
        return replace(self, sample=_as_counts(old.with_rows(rows, weights), totals), totals=totals)

    @cached_property
    def centres(self) -> Sample:
        return self.sample.moved(self.bins.centres)

    @property
    def H(self) -> np.ndarray:
        variances = (self.shifts * self.kernel.deviation) ** 2 + 1 / 12  # A bin has its own.
        return np.diag(variances * self.bins.widths**2)

    @property
    def window(self) -> np.ndarray:
        return self.bins.window.T

    def saved(self) -> dict[str, Any]:
        return {
            "window": self.bins.window,
            "bins": self.bins.shape,
            "given": self.given,
            "totals": self.totals,
            "kernel": self.kernel.name,
            "polygon": self.polygon,
            "chosen": vars(self).get("shifts"),
        }

    @classmethod
    def restored(cls, sample: Sample, saved: dict[str, Any]) -> Self:
        bins = Bins(saved["window"], saved["bins"])
        kernel = kernels.get(saved["kernel"])
        result = cls(sample, bins, kernel, saved["polygon"], saved["given"], saved["totals"])
        if saved.get("chosen") is not None:
            result.shifts = saved["chosen"]
        return result

    def _near_plane(self, fixed: dict[int, float]) -> Block:
        """The bins whose kernels reach the fixed values, and the counts that they bring there."""
        tables = {k: np.pad(shifts.weights(self.kernel, self.shifts[k]), 1) for k in fixed}
        places = {}
        for k, value in fixed.items():
            place = float((value - self.bins.window[k, 0]) / self.bins.widths[k])
            places[k] = place - 0.5 if self.polygon else math.floor(place)

        def near(rows: Array, weights: Array) -> Block:
            xp = foreign.namespace(rows)
            is_near = xp.ones(len(rows), bool)
            for k, place in places.items():
                is_near &= xp.abs(rows[:, k] - place) < len(tables[k]) // 2
            rows, weights = taken(xp.flatnonzero(is_near), rows, weights)
            weights = xp.ones(len(rows)) if weights is None else weights
            return foreign.to_host(rows), foreign.to_host(weights)

        rows, weights = map(np.concatenate, zip(*self.sample.each(near), strict=True))
        for k, table in tables.items():
            offsets = np.arange(len(table)) - len(table) // 2
            weights *= np.interp(places[k] - rows[:, k], offsets, table)
        return rows, weights

    def _smoothed(self, counts: Sample, axes: list[int], indices: np.ndarray) -> np.ndarray:
        """The density in the bins with these indices, from counts on these axes."""
        factors = []
        for j, m in enumerate(self.shifts[axes].tolist()):
            last = len(shifts.weights(self.kernel, m)) // 2
            profile = self.kernel.profile.stretched(m).on_whole_numbers(last)
            total = profile(np.arange(-last, last + 1)).sum()
            factors.append(Factor(profile.scaled(1 / total), (j,)))
        sums = KernelSums(counts, FactorKernel(np.eye(len(axes)), factors), OF_PEAK).at(indices)
        return self._as_density(sums)

    def _over_window(self, counts: Sample, axes: list[int]) -> np.ndarray:
        """The density in all the window's bins. Counts in memory are smoothed axis by axis."""
        from scipy.ndimage import convolve1d

        shape = self.bins.shape[axes]
        tables = [shifts.weights(self.kernel, m) for m in self.shifts[axes].tolist()]
        margins = np.array([len(table) // 2 for table in tables])
        padded = shape + 2 * margins
        if not counts.in_memory or (padded / shape).prod() > _MOST_PADDING:
            indices = grid_nodes([np.arange(float(count)) for count in shape])
            return self._smoothed(counts, axes, indices).reshape(shape)
        places = counts.rows + margins
        is_near = ((places >= 0) & (places < padded)).all(axis=1)
        flat = np.ravel_multi_index(places[is_near].astype(int).T, padded)
        sums = np.bincount(flat, counts.total * counts.shares[is_near], padded.prod()).reshape(
            padded
        )
        for k, table in enumerate(tables):
            sums = convolve1d(sums, table, axis=k, mode="constant")
            sums = sums[*[slice(None)] * k, margins[k] : margins[k] + shape[k]]
        return self._as_density(sums)

    def _as_density(self, sums: np.ndarray) -> np.ndarray:
        if self.kernel.order <= 2:
            sums = np.maximum(sums, 0)
        return sums / (self.sample.total * self.bins.widths.prod())


class ASH(Estimator):
    """An averaged shifted histogram: counts in narrow bins, smoothed by a kernel's weights.

    Only the occupied bins are kept, so it works in any number of dimensions.

    Parameters
    ----------
    bins : int or d ints, optional
        The narrow bins across the window. The default suits the sample, and makes the bins a
        whole number of any rounding unit wide.
    shifts : int, d ints, "ucv" or "bcv", optional
        The kernel's half-width, in bins; 1 is the histogram. The default converts the "auto"
        bandwidth. "bcv" is for one column.
    window : array_like of shape (d, 2), optional
        (low, high) for each axis: by default around the bulk of the rows. Bins go on beyond it,
        so rows outside it still count.
    kernel : str
        "triangle" gives the plain average of shifted histograms.
    polygon : bool
        Interpolate linearly between the bins' centres.
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`.

    Attributes
    ----------
    window_ : ndarray of shape (d, 2)
    bins_, shifts_ : ndarray of int, shape (d,)
    """

    estimate_: Histogram
    _estimate_type = Histogram

    def __init__(
        self,
        bins: int | Sequence[int] | None = None,
        shifts: int | Sequence[int] | str | None = None,
        *,
        window: ArrayLike | None = None,
        kernel: str = "biweight",
        polygon: bool = False,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bins = bins
        self.shifts = shifts
        self.window = window
        self.kernel = kernel
        self.polygon = polygon
        super().__init__(backend, rtol, algorithm, n_jobs, nan_policy)

    @property
    def window_(self) -> np.ndarray:
        return self.estimate_.bins.window

    @property
    def bins_(self) -> np.ndarray:
        return self.estimate_.bins.shape

    @property
    def shifts_(self) -> np.ndarray:
        return self.estimate_.shifts

    def partial_fit(
        self,
        X: ArrayLike,
        y: Any = None,
        *,
        sample_weight: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> Self:
        """Add more rows, as for `fit`. The first call sets the bins; shifts suit all the rows."""
        if not hasattr(self, "estimate_"):
            return self.fit(X, sample_weight=sample_weight, counts=counts)
        old = self.estimate_.sample
        sample = self._prepared(inputs.matched(X, old, "X"), sample_weight, counts)
        if sample.d != old.d:
            raise ValueError(f"X has {sample.d} column(s), and the rows before had {old.d}")
        self.estimate_ = self.estimate_.including(sample)
        return self

    def grid(
        self,
        size: int | Sequence[int] | None = None,
        window: ArrayLike | None = None,
        *,
        log: bool = False,
    ) -> Grid:
        """The estimate at the centres of the window's bins, or on another grid as for `KDE`."""
        if size is not None or window is not None:
            return super().grid(size, window, log=log)
        axes, values = self.slice({})
        return self._grid_of(axes, logarithm(values) if log else values)

    def slice(self, values: Mapping[int | str, float]) -> Grid:
        """The estimate at the bins' centres in the other columns, with these held fixed.

        It is the joint density there: divide it by its integral for the conditional one.
        """
        estimate = self.estimate_
        return estimate.slice(inputs.as_fixed(estimate.sample, values) if values else {})

    def _estimate_of(self, sample: Sample) -> Histogram:
        kernel = kernels.get(self.kernel)
        given: Any = self.shifts
        if isinstance(given, str):
            check_choice("shifts", given, ("ucv", "bcv"))
        elif given is not None:
            given = counts_for(given, sample, "shifts")
        bins = chosen_bins(
            sample,
            kernel,
            window=None if self.window is None else window_for(self.window, sample),
            shape=None if self.bins is None else np.array(counts_for(self.bins, sample, "bins")),
            shifts=np.array(given) if isinstance(given, list) else None,
        )
        totals = _totals(sample)
        counts = _as_counts(replace(sample, kept=None, faint=None).moved(bins.indices), totals)
        return Histogram(counts, bins, kernel, bool(self.polygon), given, totals)


def _totals(sample: Sample) -> np.ndarray:
    """`Histogram.totals`. A count stands for so many weights of 1."""
    total = sample.total * sample.weight_unit
    return np.array([total, total * (total / sample.size)])


def _as_counts(indices: Sample, totals: np.ndarray) -> Sample:
    """The occupied bins, with counts that add up to the effective size of these totals."""
    counts = merged(indices)
    if not counts.is_weighted:
        return counts
    scale = float(totals[0] / totals[1] * totals[0] / counts.total)
    return counts.with_weights(lambda _, weights: weights * scale, are_counts=True)
