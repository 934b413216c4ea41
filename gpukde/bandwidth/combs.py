"""Tells a comb from fine structure, in the estimate of one column.

Rows that depend on each other, as the levels of a time series do, bunch at every scale. Cross-
validation takes the bunches for structure, and draws a tooth for each. Teeth are only as wide as
the kernel, so a kernel twice as wide draws fewer. Real peaks are wider, and stay.
"""

import math

import numpy as np

from gpukde.bandwidth.column import Column

#: So many peaks are believed without a check. The roughest of Marron and Wand's densities has 8.
_MOST_PEAKS = 8
#: A peak counts if it rises by this share of its height, and has this share of the typical density.
_PROMINENCE = 0.25
_LEAST_HEIGHT = 0.1
#: Peaks are real if this share of them is still there under a kernel twice as wide.
_LASTING = 0.9
#: So many quantiles stand for a column's rows. A peak that counts holds dozens of them.
_QUANTILES = 1 << 14
#: A kernel reaches this many bandwidths, and has so many nodes in each.
_REACH = 4
_NODES = 3
_STEP = 1.1


def without_comb(column: Column, h: float, widest: float) -> float:
    """h; or, if it draws a comb, the least that draws only a few peaks, up to `widest`."""
    count = min(_QUANTILES, math.ceil(column.n))
    points = column.quantiles((np.arange(count) + 0.5) / count)
    peaks = _peaks(points, h)
    if peaks <= _MOST_PEAKS or _peaks(points, 2 * h) >= _LASTING * peaks:
        return h
    while h < widest and _peaks(points, h) >= _MOST_PEAKS:
        h *= _STEP
    return h


def _peaks(points: np.ndarray, h: float) -> int:
    """How many prominent peaks the estimate from these ascending points has, if that is many."""
    from scipy.ndimage import gaussian_filter1d

    # A gap that no kernel spans is shortened, so that far rows need no more nodes.
    gaps = np.minimum(np.diff(points) / h, 2 * _REACH)
    places = _NODES * (_REACH + np.append(0, np.cumsum(gaps)))
    below = places.astype(int)
    size = below[-1] + _NODES * _REACH
    binned = np.bincount(below, 1 - places % 1, size) + np.bincount(below + 1, places % 1, size)
    density = gaussian_filter1d(binned, _NODES, truncate=_REACH)
    tops = 1 + np.flatnonzero((density[1:-1] > density[:-2]) & (density[1:-1] > density[2:]))
    tops = tops[density[tops] > _LEAST_HEIGHT * np.median(density[below])]
    if len(tops) < _MOST_PEAKS:  # Then the exact count is not worth this slow import.
        return len(tops)
    from scipy.signal import peak_prominences

    return int((peak_prominences(density, tops)[0] > _PROMINENCE * density[tops]).sum())
