"""Ridge lines and valley lines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import as_matrix
from gpukde.data import cells
from gpukde.data.inputs import per_column
from gpukde.data.thinning import spread_indices
from gpukde.estimators.default import fitted
from gpukde.estimators.kde import KDE
from gpukde.features.landscape import Landscape
from gpukde.features.levels import contour_levels

#: The most walks that start from rows, as they do above two dimensions.
_STARTS = 4096
#: Valleys are followed down to this share of the level at which ridges end.
_DEEPER = 1e-3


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
    sample, H = kde._plain("find_ridges")
    if sample.d < 2:
        raise ValueError("find_ridges needs at least 2 columns; for one, use critical_points")
    if scales is None:
        units = np.sqrt(H.diagonal())
    else:
        scales = per_column(scales, sample, "scales")
        units = np.sqrt(as_matrix(scales, sample.d, "scales").diagonal())
    lowest = np.log(contour_levels(kde, probability)[0] * (_DEEPER if valleys else 1))
    landscape = Landscape(sample, H, 1e-4, keeps_bends=True)
    starts = _starts(landscape, valleys)
    starts = starts[landscape.rough(starts).log >= lowest]
    y, tangents = _converge(
        landscape, starts, landscape.space.frame.matrix * units, valleys, lowest
    )
    kept = cells.one_in_each(y, 0.3) if len(y) else np.zeros(0, int)
    y, tangents = y[kept], tangents[kept]
    points = landscape.space.back(y)
    return Ridges(points, [points[path] for path in _paths(y, tangents)] if sample.d == 2 else None)


def _starts(landscape: Landscape, valleys: bool) -> np.ndarray:
    rows = landscape.rows
    if rows.shape[1] == 2:
        margin = 4 if valleys else 2
        return cells.divided(cells.around(cells.occupied(rows, 1), -margin, margin)[0], 2) / 2 + 0.2
    rows = rows[spread_indices(len(rows), _STARTS)]
    return (rows + np.roll(rows, len(rows) // 2, axis=0)) / 2 if valleys else rows


def _converge(
    landscape: Landscape, y: np.ndarray, M: np.ndarray, valleys: bool, lowest: float
) -> tuple[np.ndarray, np.ndarray]:
    """The points that walks across the lines end on, and the lines' directions there.

    M takes a step in the scaled columns to whitened coordinates. This is the subspace-
    constrained mean shift, with Newton's step length.
    """
    sign, d = -1 if valleys else 1, y.shape[1]
    longest, last = np.full(len(y), 0.5), np.zeros_like(y)
    points, tangents = [y[:0]], [y[:0]]
    # In the plane every line has starts beside it, so no walk need go far.
    for _ in range(30 if d == 2 else 100):
        if not len(y):
            break
        shape = landscape.fine(y)
        values, vectors = np.linalg.eigh(sign * M.T @ shape.bend @ M)
        directions = M @ vectors
        lengths = np.linalg.norm(directions, axis=1)
        directions, values = directions / lengths[:, None], values / lengths**2
        across = sign * np.einsum("mkj,mk->mj", directions[..., :-1], shape.slope)
        moves = across / np.maximum(np.abs(values[:, :-1]), 1e-6)
        step = np.einsum("mkj,mj->mk", directions[..., :-1], moves)
        length = np.linalg.norm(step, axis=1)
        ended, high = length < 1e-4, shape.log >= lowest
        on_line = ended & high & (values[:, :-1] < 0).all(axis=1)
        points.append(y[on_line])
        tangents.append(directions[on_line, :, -1])
        # Eigenvectors turn as the walk moves, so Newton's step can overshoot.
        overshot = (step * last).sum(axis=1) < 0
        longest = np.where(overshot, np.linalg.norm(last, axis=1) / 2, longest)
        step *= np.minimum(1, longest / (length + 1e-100))[:, None]
        y, last, longest = (a[high & ~ended] for a in (y + step, step, longest))
    return np.concatenate(points), np.concatenate(tangents)


def _paths(y: np.ndarray, tangents: np.ndarray) -> list[list[int]]:
    """Chains of indices: each point is joined to its nearest neighbour ahead and behind."""
    from scipy.spatial import KDTree

    pairs = KDTree(y).query_pairs(1.2, output_type="ndarray")
    gaps = y[pairs[:, 1]] - y[pairs[:, 0]]
    lengths = np.linalg.norm(gaps, axis=1)
    cosines = np.einsum("pk,pek->pe", gaps, tangents[pairs]) / (lengths[:, None] + 1e-100)
    # A line need not follow the eigenvector closely, but it never runs straight across it.
    usable = np.flatnonzero(np.abs(cosines).min(axis=1) > 0.4)
    links: dict[tuple[int, bool], tuple[int, bool]] = {}
    for p in usable[np.argsort(lengths[usable], kind="stable")]:
        a, b = (
            (int(pairs[p, 0]), bool(cosines[p, 0] > 0)),
            (int(pairs[p, 1]), bool(cosines[p, 1] < 0)),
        )
        if a not in links and b not in links:
            links[a], links[b] = b, a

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
