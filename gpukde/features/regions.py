"""Highest-density regions, as intervals or polygons."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data import cells
from gpukde.data.whitened import Whitened
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.base import Estimator
from gpukde.estimators.default import fitted
from gpukde.estimators.geo import GeoEstimate, GeoKDE
from gpukde.features import map_outlines
from gpukde.features.cover import Cover
from gpukde.features.gaps import with_gaps_closed
from gpukde.features.landscape import linked
from gpukde.features.levels import Draws, check_shares, contour_levels
from gpukde.kernels import gaussian

#: Space is searched in blocks this many bandwidths wide.
_BLOCK = 2.0
#: With about so many nodes in all, a Gaussian estimate's outlines err by far less than its levels.
_NODES_IF_SMOOTH = 1 << 16
#: Any other may have steps, which are placed only to within a node.
_NODES = 200_000
#: Nodes along a block: enough to follow a kernel, and no more than add accuracy, by dimension.
_FEWEST_ACROSS = 6
_MOST_ACROSS = {1: 1024, 2: 64}
#: Blocks whose corners are this close touch, if only at a corner.
_TOUCHING = 1.5


@dataclass(frozen=True, eq=False)
class Region:
    """The set on which the density is at least `level`.

    Attributes
    ----------
    probability, level : float
    area : float
        Its length, area or volume. Above two dimensions this is good to a few percent.
        For a `GeoKDE` it is in km².
    intervals : ndarray of shape (k, 2), or None unless d = 1
    polygons : list of ndarrays of shape (length, 2), or None unless d = 2
        Closed rings: anticlockwise around a part of the region, clockwise around a hole.
    is_geographic : bool
        Whether the rings' columns are latitude and longitude. They then end at the date line.
    """

    probability: float
    level: float
    area: float
    intervals: np.ndarray | None = None
    polygons: list[np.ndarray] | None = None
    is_geographic: bool = False

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """A GeoJSON MultiPolygon, with its holes. For a `GeoKDE`, longitude comes first."""
        if self.polygons is None:
            raise AttributeError("only a region in two dimensions has polygons")
        rings = list(map(_transposed, self.polygons)) if self.is_geographic else self.polygons
        parts = [[ring.tolist() for ring in part] for part in _with_their_holes(rings)]
        return {"type": "MultiPolygon", "coordinates": parts}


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
    kde, gaps = with_gaps_closed(fitted(kde))
    levels = contour_levels(kde, probabilities, of=of)
    wanted = list(zip(check_shares(probabilities).tolist(), levels.tolist(), strict=True))
    if isinstance(kde, GeoKDE):
        return _on_sphere(kde.estimate_, wanted)
    sample = kde.estimate_.centres
    if sample.d > 2:
        draws = Draws.of(kde)
        return [Region(share, level, draws.volume_above(level)) for share, level in wanted]
    space = Whitened(sample, kde.estimate_.H)
    islands = list(_islands(kde, space, levels.min()))
    regions = []
    for share, level in wanted:
        parts = [space.back(part) for island in islands for part in _outlines(*island, level)]
        if sample.d == 1:
            ends = np.sort(np.concatenate([np.zeros((0, 1)), *parts]), axis=0)
            length = float((ends[1::2] - ends[::2]).sum())
            regions.append(Region(share, level, length, intervals=gaps.reopen(ends).reshape(-1, 2)))
        else:
            area = sum(map(signed_area, parts))
            regions.append(Region(share, level, area, polygons=list(map(gaps.reopen, parts))))
    return regions


def signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float((x[:-1] * y[1:] - x[1:] * y[:-1]).sum() / 2)


def _on_sphere(estimate: GeoEstimate, wanted: list[tuple[float, float]]) -> list[Region]:
    regions = []
    outlines = map_outlines.outlines(estimate, np.array(wanted)[:, 1])
    for (share, level), rings in zip(wanted, outlines, strict=True):
        area = sum(map(map_outlines.area_within, rings)) * estimate.radius**2
        polygons = list(map(_transposed, rings))
        regions.append(Region(share, level, area, polygons=polygons, is_geographic=True))
    return regions


def _transposed(ring: np.ndarray) -> np.ndarray:
    """With its columns swapped, and still turning the same way."""
    return ring[::-1, ::-1].copy()


def _with_their_holes(rings: list[np.ndarray]) -> list[list[np.ndarray]]:
    """Each outer ring, followed by the holes for which it is the smallest one around them."""
    import shapely

    areas = np.array([signed_area(ring) for ring in rings])
    outer = np.flatnonzero(areas > 0)
    parts = {k: [rings[k]] for k in outer}
    tree = shapely.STRtree([shapely.Polygon(rings[k]) for k in outer])
    for k in np.flatnonzero(areas < 0):
        around = outer[tree.query(shapely.LineString(rings[k]), "covered_by")]
        if len(around):
            parts[around[areas[around].argmin()]].append(rings[k])
    return list(parts.values())


def _islands(kde: Estimator, space: Whitened, level: float) -> Iterator[tuple[list, np.ndarray]]:
    """Whitened axes and densities for each group of touching blocks that rise above the level."""
    sample = kde.estimate_.centres
    d = sample.d
    new = cells.occupied(space.into(Cover(sample, kde.estimate_.H).rows), _BLOCK)
    nodes_each = (_NODES_IF_SMOOTH if kde.estimate_.is_plain else _NODES) / (len(new) + 3**d)
    across = int(np.clip(nodes_each ** (1 / d), _FEWEST_ACROSS, _MOST_ACROSS[d]))
    from_corner = cells.offsets(d, 0, across - 1) @ space.root.T * (_BLOCK / across)
    density = _density_above(kde, level)
    blocks = new[:0]
    values = np.zeros((0, across**d))
    while len(new):  # A region may reach beyond the blocks that hold rows.
        nodes = np.tile(space.back(new * _BLOCK), across**d) + from_corner.ravel()
        blocks = np.concatenate([blocks, new])
        values = np.concatenate([values, density(nodes.reshape(-1, d)).reshape(len(new), -1)])
        is_high = values.max(axis=1) >= level
        if not is_high.any():
            return
        wanted = cells.around(blocks[is_high], -1, 1)[0]
        ids = cells.distinct(np.concatenate([blocks, wanted]))[1]
        block_ids, wanted_ids = np.split(ids, [len(blocks)])
        new = wanted[~np.isin(wanted_ids, block_ids)]
    is_wanted = np.isin(block_ids, wanted_ids)
    blocks = blocks[is_wanted]
    values = values[is_wanted]
    island = linked(blocks, _TOUCHING)
    order = np.argsort(island, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(island[order])) + 1):
        corner = blocks[members].min(axis=0)
        grid = _laid_out((blocks[members] - corner).astype(int), values[members], across)
        yield [(corner[k] + np.arange(grid.shape[k]) / across) * _BLOCK for k in range(d)], grid


def _density_above(kde: Estimator, level: float) -> Callable[[np.ndarray], np.ndarray]:
    """The density, which need be accurate only from the level up."""
    estimate = kde.estimate_
    if not estimate.is_one_sum:
        return kde.pdf
    least = np.exp(np.log(level) - gaussian.log_peak(gaussian.whitener(estimate.H)))
    return KernelSums(estimate.sample, estimate.H, Accuracy(least=least)).at


def _laid_out(blocks: np.ndarray, values: np.ndarray, across: int) -> np.ndarray:
    """One grid of the blocks' values, (k, across^d), with zeros where there is no block."""
    d = blocks.shape[1]
    counts = blocks.max(axis=0) + 1
    within = (across,) * d
    grid = np.zeros((*counts, *within))
    grid[tuple(blocks.T)] = values.reshape(-1, *within)
    if d == 2:  # Put each axis within a block beside the blocks' own.
        grid = grid.swapaxes(1, 2)
    return grid.reshape(counts * across)


def _outlines(axes: list[np.ndarray], values: np.ndarray, level: float) -> list[np.ndarray]:
    """The points at which a curve crosses the level, or the rings on which a surface does."""
    if len(axes) == 1:
        x = axes[0]
        at = np.flatnonzero(np.diff(values >= level))
        return [(x[at] + (level - values[at]) / np.diff(values)[at] * (x[1] - x[0]))[:, None]]
    from contourpy import contour_generator

    rings: Any = contour_generator(axes[0], axes[1], values.T, line_type="Separate").lines(level)
    return list(rings)
