"""Highest-density regions, as intervals or polygons."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data import cells
from gpukde.engine.field import Whitened
from gpukde.estimators.base import Estimator
from gpukde.estimators.default import fitted
from gpukde.features.landscape import components
from gpukde.features.levels import Draws, check_shares, contour_levels

#: Space is searched in blocks this many bandwidths wide, with about this many nodes in all.
_BLOCK, _NODES = 2.0, 200_000


@dataclass(frozen=True, eq=False)
class Region:
    """The set on which the density is at least `level`.

    Attributes
    ----------
    probability, level : float
    area : float
        Its length, area or volume. Above two dimensions this is good to a few percent.
    intervals : ndarray of shape (k, 2), or None unless d = 1
    polygons : list of ndarrays of shape (length, 2), or None unless d = 2
        Closed rings: anticlockwise around a part of the region, clockwise around a hole.
    """

    probability: float
    level: float
    area: float
    intervals: np.ndarray | None = None
    polygons: list[np.ndarray] | None = None


def density_regions(
    kde: Estimator | ArrayLike, probabilities: ArrayLike, *, of: str = "mass"
) -> list[Region]:
    """The smallest regions that hold the given shares.

    Parameters
    ----------
    kde : a fitted estimator, or a sample
    probabilities : array_like of shape (k,)
    of : {"mass", "sample"}
        As for `contour_levels`.

    Returns
    -------
    list of k Region
    """
    kde = fitted(kde)
    shares, levels = check_shares(probabilities), contour_levels(kde, probabilities, of=of)
    pairs, d = list(zip(shares.tolist(), levels.tolist(), strict=True)), kde._rows.d
    if d > 2:
        draws = Draws.of(kde)
        return [Region(share, level, draws.volume_above(level)) for share, level in pairs]
    space = Whitened(kde._rows, kde._scale)
    islands = list(_islands(kde, space, levels.min()))
    regions = []
    for share, level in pairs:
        parts = [space.back(p) for island in islands for p in _outlines(*island, level)]
        if d == 1:
            ends = np.sort(np.concatenate([np.zeros((0, 1)), *parts]), axis=0).reshape(-1, 2)
            regions.append(Region(share, level, float(np.diff(ends).sum()), intervals=ends))
        else:
            regions.append(Region(share, level, sum(map(signed_area, parts)), polygons=parts))
    return regions


def signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float((x[:-1] * y[1:] - x[1:] * y[:-1]).sum() / 2)


def _islands(kde: Estimator, space: Whitened, level: float) -> Iterator[tuple[list, np.ndarray]]:
    """Whitened axes and densities for each group of touching blocks that rise above the level."""
    from scipy.spatial import KDTree

    d, new = kde._rows.d, cells.occupied(space.into(kde._rows.rows), _BLOCK)
    side = int(np.clip((_NODES / (len(new) + 3**d)) ** (1 / d), 6, 1024 if d == 1 else 64))
    blocks, values = new[:0], np.zeros((0, side**d))
    while len(new):  # A region may reach beyond the blocks that hold rows.
        nodes = space.back(cells.divided(new, side) * (_BLOCK / side))
        blocks = np.concatenate([blocks, new])
        values = np.concatenate([values, kde.pdf(nodes).reshape(len(new), -1)])
        high = values.max(axis=1) >= level
        if not high.any():
            return
        wanted = cells.around(blocks[high], -1, 1)[0]
        place = cells.distinct(np.concatenate([blocks, wanted]))[1]
        new = wanted[~np.isin(place[len(blocks) :], place[: len(blocks)])]
    kept = np.isin(place[: len(blocks)], place[len(blocks) :])
    blocks, values = blocks[kept], values[kept]
    labels = components(len(blocks), KDTree(blocks).query_pairs(1.5, output_type="ndarray"))
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        low = blocks[members].min(axis=0)
        where = cells.divided(blocks[members] - low, side).astype(int)
        grid = np.zeros(where.max(axis=0) + 1)
        grid[tuple(where.T)] = values[members].ravel()
        yield (
            [(a + np.arange(n) / side) * _BLOCK for a, n in zip(low, grid.shape, strict=True)],
            grid,
        )


def _outlines(axes: list[np.ndarray], values: np.ndarray, level: float) -> list[np.ndarray]:
    """The points at which a curve crosses the level, or the rings on which a surface does."""
    if len(axes) == 1:
        (x,), at = axes, np.flatnonzero(np.diff(values >= level))
        return [(x[at] + (level - values[at]) / np.diff(values)[at] * (x[1] - x[0]))[:, None]]
    from contourpy import contour_generator

    rings: Any = contour_generator(axes[0], axes[1], values.T, line_type="Separate").lines(level)
    return list(rings)
