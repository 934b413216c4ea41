"""Ridge lines and valley lines."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import as_matrix
from gpukde.data import cells
from gpukde.data.inputs import per_column
from gpukde.estimators.default import fitted
from gpukde.estimators.kde import KDE
from gpukde.features.landscape import TINY, Landscape
from gpukde.features.levels import contour_levels
from gpukde.kernels.gaussian import whitener
from gpukde.runtime.progress import expecting

#: The most walks that start from rows, as they do above two dimensions.
_STARTS = 4096
#: Valleys are followed down to this share of the level at which ridges end.
_DEEPER = 1e-3
#: Sums are accurate down to this share of a lone row's peak, which such valleys reach.
_LEAST = 1e-4
#: Starts in the plane are moved by this much, off the lines of symmetry that would hold them.
_OFF_LATTICE = 0.2
#: A walk's longest and shortest steps, in bandwidths. A shorter one means that it is on a line.
_LONGEST_STEP = 0.5
_SHORTEST_STEP = 1e-4
#: In the plane every line has starts beside it, so no walk need go far.
_MOST_STEPS_IN_PLANE = 30
_MOST_STEPS = 100
#: All the steps take about this many times as long as the first, as walks end along the way.
_PASSES = 50
#: A second derivative below this is no guide to a step's length.
_FLAT = 1e-6
#: One point is kept in each cell of the first side, and points within the second are joined.
_SPACING = 0.3
_JOINED = 1.2
#: A line need not follow the eigenvector closely, but the cosine between them is above this.
_LEAST_COSINE = 0.4


@dataclass(frozen=True, eq=False)
class Ridges:
    """Points on ridge lines or valley lines.

    Attributes
    ----------
    points : ndarray of shape (k, d)
    curves : list of ndarrays of shape (length, 2), or None unless d = 2
        The points joined in order, longest curve first. A loop ends on its first point.
    """

    points: np.ndarray
    curves: list[np.ndarray] | None


def find_ridges(
    kde: KDE | ArrayLike,
    *,
    valleys: bool = False,
    probability: float = 0.95,
    scales: ArrayLike | None = None,
) -> Ridges:
    """Find the lines along which the density is a maximum in every direction but one.

    At a ridge point, the gradient lies along the top eigenvector of the density's Hessian, and
    the other eigenvalues are negative.

    Parameters
    ----------
    kde : KDE, or a sample
        Fitted to two or more columns, with the Gaussian kernel and no bounds.
    valleys : bool
        Find the lines of minima instead.
    probability : float
        Ridges are kept within the highest-density region that holds this share of the mass.
        Valleys go on down to a thousandth of its level.
    scales : float or array_like of shape (d,), optional
        Eigenvectors depend on units, so each column is first divided by its scale. The default
        is its bandwidth. Give 1 if the columns share a unit, as on a map.

    Returns
    -------
    Ridges
    """
    kde = fitted(kde)
    sample, H = kde.estimate_.plain("find_ridges")
    if sample.d < 2:
        raise ValueError("find_ridges needs at least 2 columns; for one, use critical_points")
    if scales is None:
        units = np.sqrt(H.diagonal())
    else:
        scales = per_column(scales, sample, "scales")
        units = np.sqrt(as_matrix(scales, sample.d, "scales").diagonal())
    lowest = np.log(contour_levels(kde, probability)[0] * (_DEEPER if valleys else 1))
    landscape = Landscape(sample, H, _LEAST, hessians="many")
    starts = _starts(landscape, valleys)
    starts = starts[landscape.fine(starts).log >= lowest]
    with expecting("the ridges", _PASSES, of="kernel sums"):
        y, tangents = _converge(landscape, starts, whitener(H) * units, valleys, lowest)
    kept = cells.one_in_each(y, _SPACING) if len(y) else np.zeros(0, int)
    points = landscape.back(y[kept])
    if sample.d > 2:
        return Ridges(points, None)
    return Ridges(points, [points[path] for path in _paths(y[kept], tangents[kept])])


def _starts(landscape: Landscape, valleys: bool) -> np.ndarray:
    """In the plane, a lattice around the rows. Otherwise rows, or for valleys points between."""
    if landscape.sample.d == 2:
        reach = 4 if valleys else 2  # bandwidths
        near_rows = cells.around(cells.occupied(landscape.rows, 1), -reach, reach)[0]
        return cells.divided(near_rows, 2) / 2 + _OFF_LATTICE
    rows = landscape.into(landscape.sample.thinned(_STARTS).rows)
    return (rows + np.roll(rows, len(rows) // 2, axis=0)) / 2 if valleys else rows


def _converge(
    landscape: Landscape, y: np.ndarray, M: np.ndarray, valleys: bool, lowest: float
) -> tuple[np.ndarray, np.ndarray]:
    """The points that walks across the lines end on, and the lines' directions there.

    M takes a step in the scaled columns to whitened coordinates. This is the subspace-
    constrained mean shift, with Newton's step length.
    """
    sign = -1 if valleys else 1
    limits = np.full(len(y), _LONGEST_STEP)
    last_step = np.zeros_like(y)
    points = [y[:0]]
    tangents = [y[:0]]
    for _ in range(_MOST_STEPS_IN_PLANE if y.shape[1] == 2 else _MOST_STEPS):
        if not len(y):
            break
        logs, slope, bend = landscape.fine(y)
        curvatures, vectors = np.linalg.eigh(sign * M.T @ bend @ M)
        directions = M @ vectors
        lengths = np.linalg.norm(directions, axis=1)
        directions /= lengths[:, None]
        # The last direction is along the line, and the walk takes only those across it.
        across = directions[..., :-1]
        curvatures = (curvatures / lengths**2)[:, :-1]
        slopes = sign * np.einsum("mkj,mk->mj", across, slope)
        step = np.einsum("mkj,mj->mk", across, slopes / np.maximum(np.abs(curvatures), _FLAT))
        length = np.linalg.norm(step, axis=1)
        has_ended = length < _SHORTEST_STEP
        is_high = logs >= lowest
        on_line = has_ended & is_high & (curvatures < 0).all(axis=1)
        points.append(y[on_line])
        tangents.append(directions[on_line, :, -1])
        # Eigenvectors turn as the walk moves, so Newton's step can overshoot.
        overshot = (step * last_step).sum(axis=1) < 0
        limits = np.where(overshot, np.linalg.norm(last_step, axis=1) / 2, limits)
        step *= np.minimum(1, limits / (length + TINY))[:, None]
        y, last_step, limits = (each[is_high & ~has_ended] for each in (y + step, step, limits))
    return np.concatenate(points), np.concatenate(tangents)


def _paths(y: np.ndarray, tangents: np.ndarray) -> list[list[int]]:
    """Chains of indices: each point is joined to its nearest neighbour ahead and behind."""
    from scipy.spatial import KDTree

    pairs = KDTree(y).query_pairs(_JOINED, output_type="ndarray")
    gaps = y[pairs[:, 1]] - y[pairs[:, 0]]
    lengths = np.linalg.norm(gaps, axis=1)
    cosines = np.einsum("pk,pek->pe", gaps, tangents[pairs]) / (lengths[:, None] + TINY)
    usable = np.flatnonzero(np.abs(cosines).min(axis=1) > _LEAST_COSINE)
    # Each point has two ends, named (point, whether it is the one ahead). Short links go first.
    links: dict[tuple[int, bool], tuple[int, bool]] = {}
    for pair in usable[np.argsort(lengths[usable], kind="stable")]:
        one = int(pairs[pair, 0]), bool(cosines[pair, 0] > 0)
        other = int(pairs[pair, 1]), bool(cosines[pair, 1] < 0)
        if one not in links and other not in links:
            links[one] = other
            links[other] = one

    paths = []
    loose = [end for end in links if (end[0], not end[1]) not in links]
    for end in [*loose, *links]:  # What is left after the open chains is loops.
        path = [end[0]]
        while end in links:
            point, side = links.pop(end)
            del links[point, side]
            path.append(point)
            end = point, not side
        if len(path) > 2:
            paths.append(path)
    return sorted(paths, key=len, reverse=True)
