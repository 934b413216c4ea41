"""The narrow bins of an averaged shifted histogram: where they lie, and what they hold."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth import rules
from gpukde.bandwidth.kernels import converted
from gpukde.bandwidth.recording import Recording
from gpukde.data import foreign, scattered
from gpukde.data.picking import gathered
from gpukde.data.sample import Sample
from gpukde.data.stores import Block
from gpukde.data.window import peak_scales
from gpukde.estimators.grid import spread_bulk
from gpukde.kernels import Kernel
from gpukde.kernels.forms import Product

#: The default number of bins on an axis is at most this, in 1, 2, 3 and more dimensions.
_MOST_BINS = (4096, 512, 128, 64)
#: The default bins in a kernel's half-width, in 1, 2 and more dimensions.
_BINS_IN_A_KERNEL = (16, 8, 4)
#: The default window holds the outermost rows' kernels down to 2^-this of their peak.
_TAIL_BITS = 16
#: With more bins than this for each row, nearly every row has its own, and merging saves nothing.
_SPARSE = 64
#: With up to this many bins for each row, a table of all the bins is quicker than sorting.
_DENSE = 8


class Bins(NamedTuple):
    """Equal bins across a window. They go on beyond it, with indices below 0 or above `shape`."""

    window: np.ndarray  # (d, 2)
    shape: np.ndarray  # (d,): the number of bins on each axis

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.window)[:, 0] / self.shape

    def indices(self, points: Array) -> Array:
        """Of the bins that hold the points, (m, d), as floats, because far rows' are huge."""
        xp = foreign.namespace(points)
        return xp.floor((points - xp.asarray(self.window[:, 0])) / xp.asarray(self.widths))

    def centres(self, indices: Array) -> Array:
        xp = foreign.namespace(indices)
        return xp.asarray(self.window[:, 0]) + (indices + 0.5) * xp.asarray(self.widths)


def half_widths(H: np.ndarray, kernel: Kernel, sample: Sample) -> np.ndarray:
    """Those of a product of this kernel that smooths as much as a Gaussian with a diagonal H."""
    return np.sqrt(converted(H, Product(kernel, sample.d), sample, 0).diagonal()) / kernel.deviation


def chosen_bins(
    sample: Sample,
    kernel: Kernel,
    window: np.ndarray | None,
    shape: np.ndarray | None,
    shifts: np.ndarray | None,
) -> Bins:
    """With whichever of the window and the shape is None chosen to suit the bulk of the rows."""
    if window is not None and shape is not None:
        return Bins(window, shape)
    most = _MOST_BINS[min(sample.d, len(_MOST_BINS)) - 1]
    bulk = spread_bulk(sample, most if shape is None else int(shape.min()))
    half = half_widths(_normal_reference(bulk, has_tails=bulk.n < sample.n), kernel, bulk)
    low, high = bulk.limits if window is None else window.T
    if shape is not None:
        # Room for the kernels of the outermost rows, so that the window holds all the mass.
        margin = half
        if shifts is not None:
            margin = (high - low) * shifts / np.maximum(shape - 2 * shifts, shifts)
        return Bins(np.column_stack([low - margin, high + margin]), shape)

    if shifts is None:
        shifts = np.full(sample.d, _BINS_IN_A_KERNEL[min(sample.d, len(_BINS_IN_A_KERNEL)) - 1])
    widths = np.maximum(half / shifts, (high - low) / most)
    if window is not None:
        return Bins(window, np.ceil((high - low) / widths).astype(int))
    # A bin is a whole number of any rounding units, with each value in the middle of its unit.
    units = Recording(bulk).units
    units = np.where(units > 0, units, widths)
    widths = np.maximum(np.round(widths / units), 1) * units
    margin = np.ceil(np.maximum(half / widths, shifts) * kernel.base.reach(_TAIL_BITS)) * widths
    low = low - margin - units / 2
    shape = np.ceil((high + margin - low) / widths).astype(int)
    return Bins(np.column_stack([low, low + shape * widths]), shape)


def _normal_reference(bulk: Sample, has_tails: bool) -> np.ndarray:
    """The diagonal H that suits a normal sample with this spread."""
    if bulk.d == 1:
        scales = rules.robust_scales(bulk, rules.NORMAL_IQR)
    else:
        scales = np.sqrt(bulk.covariance.diagonal())
    if has_tails:
        # What is left of a long tail still makes the spread far wider than the peak.
        peaks = peak_scales(bulk)
        scales = np.where(peaks > 0, np.minimum(scales, 2 * peaks), scales)
    return np.diag(scales**2) * rules.normal_factor(bulk, 0)


def merged(indices: Sample) -> Sample:
    """From a sample of bins' indices, one row for each occupied bin, with all of its weight.

    They are on the host, unless they are too many. Then a bin may have several rows.
    """
    low, high = indices.limits
    spans = high - low + 1
    if np.log(spans).sum() >= math.log(_SPARSE * indices.n):
        return indices
    merge = partial(_merged_block, low.tolist(), spans.tolist())
    result = indices.rewritten(merge) or indices
    if result.in_memory or result.n > scattered.MOST_GATHERED:
        return result
    return gathered(result).rewritten(merge) or result


def _merged_block(low: list[float], spans: list[float], rows: Array, weights: Array) -> Block:
    xp = foreign.namespace(rows)
    if not len(rows):
        return rows, xp.zeros(0)
    places = xp.zeros(len(rows))  # in the array of all the bins, once it is flat
    for k, (start, span) in enumerate(zip(low, spans, strict=True)):
        places *= span
        places += rows[:, k] - start
    keys = places.astype(np.int64)
    if math.prod(spans) > _DENSE * len(rows):  # Number only the occupied bins.
        order = xp.argsort(keys)
        ordered = keys[order]
        keys[order[:1]] = 0
        keys[order[1:]] = xp.cumsum(ordered[1:] > ordered[:-1])
    totals = xp.bincount(keys, weights).astype(np.float64)
    a_row_in = xp.full(len(totals), -1)
    a_row_in[keys] = xp.arange(len(rows))
    occupied = xp.flatnonzero(a_row_in >= 0)
    return rows.take(a_row_in[occupied], axis=0), totals[occupied]
