"""The averaged shifted histogram, and the frequency polygon."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde import kernels
from gpukde.bandwidth import rules, shifts
from gpukde.bandwidth.kernels import converted
from gpukde.bandwidth.recording import Recording
from gpukde.bandwidth.select import Selector
from gpukde.data import cells, inputs
from gpukde.data.sample import Sample
from gpukde.data.window import peak_scales
from gpukde.engine.density import grid_nodes
from gpukde.engine.shaped import FactorSums
from gpukde.estimators.base import Estimator, logarithm
from gpukde.estimators.grid import Grid, as_counts, check_memory, spread_bulk, window_for
from gpukde.kernels.factors import Factor
from gpukde.kernels.forms import Product
from gpukde.runtime.settings import DEFAULT_RTOL, check_choice

#: The default number of bins on an axis is at most this, by dimension.
_MOST_BINS = {1: 4096, 2: 512, 3: 128}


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
        self.bins, self.shifts, self.window = bins, shifts, window
        self.kernel, self.polygon = kernel, polygon
        self.backend, self.rtol, self.algorithm = backend, rtol, algorithm
        self.n_jobs, self.nan_policy = n_jobs, nan_policy

    def partial_fit(
        self,
        X: ArrayLike,
        y: Any = None,
        *,
        sample_weight: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> Self:
        """Add more rows, as for `fit`. The first call sets the bins; shifts suit all the rows."""
        if not hasattr(self, "_fitted"):
            return self._fit(Sample.prepare(X, sample_weight, counts, self._settings()))
        old = self._fitted
        sample = Sample.prepare(
            inputs.matched(X, old, "X"), sample_weight, counts, self._settings()
        )
        if sample.d != old.d:
            raise ValueError(f"X has {sample.d} column(s), and the rows before had {old.d}")
        rows = np.concatenate([old.rows, self._indices(sample.rows, self.window_, self.bins_)])
        weights, totals = _raw(sample)
        earlier = old.shares * self._totals[0]
        totals += self._totals
        merged = _merged(
            old, rows, np.concatenate([earlier, np.broadcast_to(weights, len(sample.rows))]), totals
        )
        saved = self._saved()
        saved.update(totals=totals, chosen=None)
        return self._restore(merged, **saved)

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
        bins, fixed = self._sample, inputs.as_fixed(self._sample, values) if values else {}
        free = [k for k in range(bins.d) if k not in fixed]
        check_memory(self.bins_[free].tolist())
        axes = tuple(
            self.window_[k, 0] + (np.arange(self.bins_[k]) + 0.5) * self._widths[k] for k in free
        )
        if fixed:
            index, weights = self._near_plane(fixed)
            if not weights.any():
                return Grid(axes, np.zeros(self.bins_[free]))
            bins = _merged(bins, bins.rows[index][:, free], weights, None)
        nodes = grid_nodes([np.arange(float(self.bins_[k])) for k in free])
        return Grid(axes, self._smoothed(bins, free, nodes).reshape(self.bins_[free]))

    @cached_property
    def shifts_(self) -> np.ndarray:
        bins, given, kernel = self._sample, self._given, kernels.get(self._kernel)
        if given is not None and not isinstance(given, str):
            return np.array(given)
        if given is None and bins.d <= 3:
            H = Selector("auto", "diagonal").select(bins).H
        else:
            bins = spread_bulk(bins, int(self.bins_.min()))
            H = (rules.oversmoothed if given else rules.normal)(bins, "diagonal")
        most = np.sqrt(converted(H, Product(kernel, bins.d), bins, 0).diagonal()) / kernel.deviation
        if given:
            return shifts.cross_validated(bins, kernel, given, np.ceil(most))
        return np.maximum(np.round(most), 1).astype(int)

    def _near_plane(self, fixed: dict[int, float]) -> tuple[np.ndarray, np.ndarray]:
        """The bins whose kernels reach the fixed values, and the counts that they bring there."""
        bins, kernel = self._sample, kernels.get(self._kernel)
        tables = {k: np.pad(shifts.weights(kernel, self.shifts_[k]), 1) for k in fixed}
        places = {k: (value - self.window_[k, 0]) / self._widths[k] for k, value in fixed.items()}
        places = {k: at - 0.5 if self._polygon else math.floor(at) for k, at in places.items()}
        found = []
        for start in range(0, len(bins.rows), 1 << 14):  # A block stays in the cache.
            rows = bins.rows[start : start + (1 << 14)]
            near = [np.abs(rows[:, k] - at) < len(tables[k]) // 2 for k, at in places.items()]
            found.append(start + np.flatnonzero(np.logical_and.reduce(near)))
        index = np.concatenate(found)
        weights = np.ones(len(index)) if bins.weights is None else bins.weights[index]
        for k, p in tables.items():
            weights *= np.interp(
                places[k] - bins.rows[index, k], np.arange(len(p)) - len(p) // 2, p
            )
        return index, weights

    def _fit(self, sample: Sample) -> Self:
        kernel, given = kernels.get(self.kernel), self.shifts
        if isinstance(given, str):
            check_choice("shifts", given, ("ucv", "bcv"))
        elif given is not None:
            given = as_counts(inputs.per_column(given, sample, "shifts"), sample.d, "shifts")
        window, bins = self._bins_for(sample, kernel, given)
        weights, totals = _raw(sample)
        merged = _merged(sample, self._indices(sample.rows, window, bins), weights, totals)
        return self._restore(merged, window, bins, given, totals, kernel.name, bool(self.polygon))

    def _bins_for(
        self, sample: Sample, kernel: kernels.Kernel, given: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        d = sample.d
        window = None if self.window is None else window_for(self.window, sample)
        bins = inputs.per_column(self.bins, sample, "bins")
        bins = None if bins is None else np.array(as_counts(bins, d, "bins"))
        if window is not None and bins is not None:
            return window, bins
        # The bins suit the bulk. Far rows fall in bins beyond the window, where they still count.
        n = sample.n
        sample = spread_bulk(sample, _MOST_BINS.get(d, 64) if bins is None else int(bins.min()))
        scales = (
            rules.robust_scales(sample, 1.349) if d == 1 else np.sqrt(sample.covariance.diagonal())
        )
        if sample.n < n:
            # What is left of a long tail still makes the spread far wider than the peak.
            peaks = peak_scales(sample)
            scales = np.where(peaks > 0, np.minimum(scales, 2 * peaks), scales)
        H = converted(
            np.diag(scales**2) * rules.normal_factor(sample, 0), Product(kernel, d), sample, 0
        )
        half = np.sqrt(H.diagonal()) / kernel.deviation
        m = np.array(given) if isinstance(given, list) else np.full(d, {1: 16, 2: 8}.get(d, 4))
        if window is None and bins is not None:
            # Room for the kernels of the outermost rows, so that the window holds all the mass.
            margin = (
                np.ptp(sample.limits, axis=0) * m / np.maximum(bins - 2 * m, m)
                if isinstance(given, list)
                else half
            )
            return (sample.limits + np.array([[-1], [1]]) * margin).T, bins
        low, high = sample.limits if window is None else window.T
        widths = np.maximum(half / m, (high - low) / _MOST_BINS.get(d, 64))
        if window is not None:
            return window, np.ceil((high - low) / widths).astype(int)
        # Rounded values go in the middle of their share of a bin.
        units = Recording(sample).units
        widths = np.where(
            units > 0, np.maximum(np.round(widths / (units + (units == 0))), 1) * units, widths
        )
        margin = np.ceil(np.maximum(half / widths, m) * kernel.base.reach(16)) * widths
        low = low - margin - np.where(units > 0, units, widths) / 2
        bins = np.ceil((high + margin - low) / widths).astype(int)
        return np.column_stack([low, low + bins * widths]), bins

    @staticmethod
    def _indices(points: np.ndarray, window: np.ndarray, bins: np.ndarray) -> np.ndarray:
        place = points - window[:, 0]
        place /= np.diff(window)[:, 0] / bins
        return np.floor(place, out=place)

    def _saved(self) -> dict[str, Any]:
        return {
            "window": self.window_,
            "bins": self.bins_,
            "given": self._given,
            "totals": self._totals,
            "kernel": self._kernel,
            "polygon": self._polygon,
            "chosen": vars(self).get("shifts_"),
        }

    def _restore(
        self,
        sample: Sample,
        window: np.ndarray,
        bins: np.ndarray,
        given: Any,
        totals: np.ndarray,
        kernel: str,
        polygon: bool,
        chosen: np.ndarray | None = None,
    ) -> Self:
        """`sample` holds the indices of the occupied bins."""
        self._fitted, self.window_, self.bins_, self._given = sample, window, bins, given
        self._totals, self._kernel, self._polygon = totals, kernel, polygon
        self._widths = np.diff(window)[:, 0] / bins
        for name in "shifts_", "_layout":
            vars(self).pop(name, None)
        if chosen is not None:
            self.shifts_ = chosen
        return self

    @cached_property
    def _layout(self) -> Sample:
        bins = self._sample
        rows, limits = (
            self.window_[:, 0] + (a + 0.5) * self._widths for a in (bins.rows, bins.limits)
        )
        return replace(bins, rows=rows, limits=limits)

    @property
    def _scale(self) -> np.ndarray:
        variances = (self.shifts_ * kernels.get(self._kernel).deviation) ** 2 + 1 / 12
        return np.diag(variances * self._widths**2)

    @property
    def _support(self) -> np.ndarray:
        assert self._sample  # It raises if there has been no fit.
        return self.window_.T

    @property
    def _window(self) -> np.ndarray:
        return self._support

    def _density(self, points: np.ndarray, log: bool) -> np.ndarray:
        d, m = self._sample.d, len(points)
        if not m:
            return np.zeros(0)
        shift = self._widths / 2 * self._polygon
        corner = self._indices(points - shift, self.window_, self.bins_)
        first, place = cells.distinct(corner)
        nodes, of_cell = cells.around(corner[first], 0, int(self._polygon))
        values = self._smoothed(self._sample, list(range(d)), nodes)[of_cell]
        if self._polygon:
            along = (points - shift - self.window_[:, 0]) / self._widths - corner
            values = values[place]
            for t in along.T:
                low, high = np.split(values, 2, axis=1)
                values = low + t[:, None] * (high - low)
        values = values[:, 0] if self._polygon else values[place, 0]
        return logarithm(values) if log else values

    def _smoothed(self, bins: Sample, axes: list[int], nodes: np.ndarray) -> np.ndarray:
        """The estimate in the bins with the indices `nodes`, from counts on these axes."""
        kernel, factors = kernels.get(self._kernel), []
        for place, m in enumerate(self.shifts_[axes].tolist()):
            last = len(shifts.weights(kernel, m)) // 2
            profile = kernel.profile.stretched(m).on_whole_numbers(last)
            factors.append(
                Factor(profile.scaled(1 / profile(np.arange(-last, last + 1)).sum()), (place,))
            )
        sums = FactorSums(bins, np.eye(len(axes)), factors, len(nodes)).at(nodes)
        total = len(self._sample.rows) if self._sample.weights is None else self._sample.size
        return (sums if kernel.order > 2 else np.maximum(sums, 0)) / (total * self._widths.prod())


def _raw(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The weights as they were given, and their sum and the sum of their squares."""
    if sample.weights is None:
        return np.ones(1), np.full(2, float(len(sample.rows)))
    weights = sample.weights * sample.weight_unit
    return weights, np.array([weights.sum(), (weights if sample.are_counts else weights**2).sum()])


def _merged(
    like: Sample, indices: np.ndarray, weights: np.ndarray, totals: np.ndarray | None
) -> Sample:
    """Bins as a sample of counts, scaled to the effective size that `totals` gives."""
    limits = np.array([[x.min(), x.max()] for x in indices.T]).T
    # Where nearly every row has a bin of its own, merging would cost much and save nothing.
    if np.log(np.ptp(limits, axis=0) + 1).sum() < math.log(64 * len(indices)):
        first, place = cells.distinct(indices)
        indices, weights = indices[first], np.bincount(place, np.broadcast_to(weights, len(place)))
    elif len(weights) < len(indices):
        return replace(like, rows=indices, limits=limits, weights=None, are_counts=False, kept=None)
    scale = 1 if totals is None else totals[0] / totals[1]
    return replace(
        like, rows=indices, limits=limits, weights=weights * scale, are_counts=True, kept=None
    )
