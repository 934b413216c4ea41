"""Tells a comb from fine structure, in the estimate along one line.

Rows that depend on each other, as the levels of a time series do, bunch at every scale. Cross-
validation takes the bunches for structure, and draws a tooth for each. Teeth are only as wide as
the kernel, so a kernel twice as wide draws fewer. Real peaks are wider, and stay.
"""

import math

import numpy as np

from gpukde.bandwidth.column import Column
from gpukde.bandwidth.subsample import fetched
from gpukde.data.sample import Sample
from gpukde.kernels.gaussian import whitener

#: So many peaks are believed without a check. The roughest of Marron and Wand's densities has 8.
MOST_PEAKS = 8
#: A peak counts if it rises by this share of its height, and has this share of the typical density.
_PROMINENCE = 0.25
_LEAST_HEIGHT = 0.1
#: Peaks are real if this share of them is still there under a kernel twice as wide.
LASTING = 0.9
#: So many quantiles stand for a column's rows. A peak that counts holds dozens of them.
_QUANTILES = 1 << 14
#: A kernel reaches this many bandwidths, and has so many nodes in each.
_REACH = 4
_NODES = 3
_STEP = 1.1
#: A kernel is a needle if it has shrunk this many times more in one direction than in another.
_NEEDLE = 5
#: It resolves something if the mean density along that direction is this many times higher for it.
_SHARPER = 1.05


def without_comb(column: Column, h: float, widest: float) -> float:
    """h; or, if it draws a comb, the least that draws only a few peaks, up to `widest`."""
    points = _points(column)
    peaks = _peaks(points, h)
    if peaks <= MOST_PEAKS or _peaks(points, 2 * h) >= LASTING * peaks:
        return h
    # Steps are counted down from the widest, so that a small change in h changes nothing.
    steps = math.floor(math.log(widest / h, _STEP))
    widths = (widest / _STEP**k for k in range(steps, 0, -1))
    return next((each for each in widths if _peaks(points, each) < MOST_PEAKS), max(h, widest))


def without_needle(sample: Sample, H: np.ndarray, start: np.ndarray) -> np.ndarray:
    """H, which has shrunk from `start`; or thicker, where it is a needle with no good cause.

    A needle is right across a few clusters or thin streaks, which show as a few sharp peaks.
    """
    whiten = whitener(start)
    variances, vectors = np.linalg.eigh(whiten @ H @ whiten.T)
    widths = np.sqrt(np.maximum(variances, 0))
    thick = widths[-1] / _NEEDLE
    if widths[0] >= thick:
        return H
    sample = fetched(sample)
    counts = None if sample.weights is None else sample.shares * sample.n
    lines = vectors.T @ whiten
    for k in np.flatnonzero((widths > 0) & (widths < thick)):
        along = np.einsum("nk,k->n", sample.rows - sample.rows[0], lines[k])
        column = Column.of(along, counts)
        is_sharp = _mean_density(column, widths[k]) > _SHARPER * _mean_density(column, thick)
        wider = without_comb(column, widths[k], thick) if is_sharp else thick
        direction = np.linalg.solve(whiten, vectors[:, k])
        H = H + (wider**2 - widths[k] ** 2) * np.outer(direction, direction)
    return H


def _points(column: Column) -> np.ndarray:
    count = min(_QUANTILES, math.ceil(column.n))
    return column.quantiles((np.arange(count) + 0.5) / count)


def _estimate(points: np.ndarray, h: float) -> tuple[np.ndarray, np.ndarray]:
    """The density of these ascending points on a row of nodes, and at each of the points."""
    from scipy.ndimage import gaussian_filter1d

    # A gap that no kernel spans is shortened, so that far rows need no more nodes.
    gaps = np.minimum(np.diff(points) / h, 2 * _REACH)
    places = _NODES * (_REACH + np.append(0, np.cumsum(gaps)))
    below = places.astype(int)
    size = below[-1] + _NODES * _REACH
    binned = np.bincount(below, 1 - places % 1, size) + np.bincount(below + 1, places % 1, size)
    density = gaussian_filter1d(binned, _NODES, truncate=_REACH) * (_NODES / h / len(points))
    return density, np.interp(places, np.arange(size), density)


def _mean_density(column: Column, h: float) -> float:
    """At the rows, without each row's own kernel."""
    own = 1 / (math.sqrt(2 * math.pi) * h * column.n)
    return float(_estimate(_points(column), h)[1].mean()) - own


def _peaks(points: np.ndarray, h: float) -> int:
    """How many prominent peaks the estimate from these ascending points has."""
    density, at_points = _estimate(points, h)
    return prominent_peaks(density, float(np.median(at_points)))


def prominent_peaks(density: np.ndarray, typical: float) -> int:
    """How many there are along a line, on which the median row has the density `typical`."""
    turns = 1 + np.flatnonzero(np.diff(np.sign(np.diff(density))))
    heights = density[np.r_[0, turns, -1]]
    bases = np.maximum(_bases_before(heights), _bases_before(heights[::-1])[::-1])
    is_high = heights > _LEAST_HEIGHT * typical
    return int((is_high & (heights - bases > _PROMINENCE * heights)).sum())


def _bases_before(heights: np.ndarray) -> np.ndarray:
    """For each height, the lowest one since the last that was higher.

    `scipy.signal` has this, but importing it takes longer than choosing the bandwidth.
    """
    bases: list[float] = []
    unpassed: list[tuple[float, float]] = []  # falling heights, each with its base
    for height in heights.tolist():
        base = height
        while unpassed and unpassed[-1][0] <= height:
            base = min(base, unpassed.pop()[1])
        unpassed.append((height, base))
        bases.append(base)
    return np.array(bases)
