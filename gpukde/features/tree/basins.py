"""A density on a grid of one or two axes: its basins, and the best way to part them in two."""

from itertools import product
from typing import NamedTuple

import numpy as np

#: A cell that belongs to no basin.
EMPTY = -1
#: A valley parts two populations only if it is below this share of the lower peak. With very
#: many events, ripples that no analyst would gate on are significant.
SHALLOWEST_VALLEY = 0.9
#: Every way to part so many populations in two is tried. Any more go with their neighbours.
_MOST_PARTED = 10
#: Which neighbours a cell touches, on one axis and on two.
_SIDE_BY_SIDE = {1: np.ones(3, bool), 2: np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)}


class PeakTest(NamedTuple):
    """What a peak must show to be a population's."""

    standard_errors: float  # by which it stands above the valley
    valley_share: float = SHALLOWEST_VALLEY  # of its height, that the valley may reach

    def highest_valley(self, height: np.ndarray, events: np.ndarray) -> np.ndarray:
        """For peaks that are as precise as counts of so many events. It is 0 if none will do."""
        # The root of a count has the variance 1/4, so a difference of two has 1/2.
        root_share = np.maximum(1 - self.standard_errors / np.sqrt(2 * events), 0)
        return height * np.minimum(root_share**2, self.valley_share)


def climb(density: np.ndarray) -> np.ndarray:
    """For each cell, the flat index of the peak that it climbs to. Where there is 0, EMPTY."""
    cells = np.arange(density.size).reshape(density.shape)
    heights = np.pad(density, 1)
    numbers = np.pad(cells, 1)
    uphill = cells.copy()
    steepest = np.zeros(density.shape)
    for offset in product(range(3), repeat=density.ndim):
        if distance := np.linalg.norm(np.subtract(offset, 1)):
            beside = tuple(slice(k, k + n) for k, n in zip(offset, density.shape, strict=True))
            slope = (heights[beside] - density) / distance
            np.copyto(uphill, numbers[beside], where=slope > steepest)
            np.maximum(steepest, slope, out=steepest)
    while not np.array_equal(further := uphill.take(uphill), uphill):
        uphill = further
    return np.where(density > 0, uphill, EMPTY)


def peaks_of(density: np.ndarray) -> np.ndarray:
    """The flat indices of the cells above 0 that no neighbour exceeds."""
    highest_near = density
    for axis in range(density.ndim):
        near = highest_near.swapaxes(axis, 0)
        wider = near.copy()
        np.maximum(wider[1:], near[:-1], out=wider[1:])
        np.maximum(wider[:-1], near[1:], out=wider[:-1])
        highest_near = wider.swapaxes(0, axis)
    return np.flatnonzero((density == highest_near) & (density > 0))


def populations_of(density: np.ndarray, events: np.ndarray, test: PeakTest) -> np.ndarray | None:
    """Each cell's population, numbered from 0; None if only one peak passes the test.

    `events` says how many events each cell's density is as precise as.
    """
    peaks = peaks_of(density)
    heights = density.take(peaks)
    valleys = test.highest_valley(heights, events.take(peaks))
    if np.count_nonzero(valleys) < 2 or _all_join_a_higher_peak(density, peaks, valleys):
        return None
    climbed = climb(density)
    basins = np.where(climbed == EMPTY, EMPTY, np.searchsorted(peaks, climbed))
    tops = np.arange(len(peaks))
    for first, second, height in _passes(basins, density):
        lower, higher = sorted((tops[first], tops[second]), key=heights.__getitem__)
        if height > valleys[lower]:
            tops[tops == lower] = higher
    standing = np.unique(tops)
    standing = standing[valleys[standing] > 0]
    if len(standing) < 2:
        return None
    standing = np.sort(standing[np.argsort(-heights[standing])[:_MOST_PARTED]])
    numbers = np.where(np.isin(tops, standing), np.searchsorted(standing, tops), EMPTY)
    return filled_from_nearest(np.where(basins == EMPTY, EMPTY, numbers[basins]))


def _all_join_a_higher_peak(density: np.ndarray, peaks: np.ndarray, valleys: np.ndarray) -> bool:
    """Whether each peak but the highest does so above its valley. This is quicker than climbing."""
    from scipy.ndimage import label

    heights = density.take(peaks)
    for k in np.argsort(-heights)[1:]:
        if valleys[k] > 0:
            islands = label(density > valleys[k], _SIDE_BY_SIDE[density.ndim])[0].take(peaks)
            if heights[islands == islands[k]].max() == heights[k]:
                return False
    return True


def filled_from_nearest(owners: np.ndarray) -> np.ndarray:
    """Give each EMPTY cell to the owner of the nearest cell that has one."""
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(owners == EMPTY, return_distances=False, return_indices=True)
    return owners[tuple(nearest)]


def best_parting(
    owners: np.ndarray, density: np.ndarray, counts: np.ndarray, widths: np.ndarray, least: float
) -> tuple[float, np.ndarray]:
    """The parting with the fewest events near its border, for its sides' sizes.

    Returns that ratio, and which cells are on one side. `widths` are the kernel's, in cells.
    The ratio is infinite if no parting leaves each side the `least` share of the events.
    """
    k = owners.max() + 1
    near_border = np.zeros((k, k))
    for axis, width in enumerate(widths):
        first, second, heights = _borders(owners, density, axis)
        np.add.at(near_border, (first, second), width * heights / density.sum())
    near_border += near_border.T
    if owners.ndim == 1:  # One threshold has to do it.
        sides = np.arange(k) > np.arange(k - 1)[:, None]
    else:
        sides = (np.arange(1, 2 ** (k - 1))[:, None] >> np.arange(k)) % 2 == 1
    shares = sides @ np.bincount(owners.ravel(), counts.ravel(), k) / counts.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        costs = ((sides @ near_border) * ~sides).sum(axis=1) / (shares * (1 - shares))
    costs = np.where((costs >= 0) & (np.minimum(shares, 1 - shares) >= least), costs, np.inf)
    best = np.argmin(costs)
    return float(costs[best]), sides[best][owners]


def _borders(owners: np.ndarray, density: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """Where neighbours along an axis have different owners: those two, and the lower density."""
    owners = owners.swapaxes(axis, 0)
    density = density.swapaxes(axis, 0)
    differ = (owners[:-1] != owners[1:]) & (np.minimum(owners[:-1], owners[1:]) != EMPTY)
    heights = np.minimum(density[:-1][differ], density[1:][differ])
    return owners[:-1][differ], owners[1:][differ], heights


def _passes(basins: np.ndarray, density: np.ndarray) -> list[tuple[int, int, float]]:
    """Each two basins that touch, and the greatest density on their border. Highest first."""
    borders = (_borders(basins, density, axis) for axis in range(basins.ndim))
    first, second, heights = map(np.concatenate, zip(*borders, strict=True))
    order = np.argsort(-heights)
    _, highest = np.unique((first * basins.size + second)[order], return_index=True)
    chosen = order[np.sort(highest)]
    return list(zip(first[chosen], second[chosen], heights[chosen], strict=True))
