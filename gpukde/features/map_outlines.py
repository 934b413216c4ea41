"""Regions of a density on a sphere, as polygons in longitude and latitude.

The globe is cut into tiles, in bands of latitude. Only those that a region touches are
evaluated. Each is contoured by itself, and the pieces are joined. Tiles end at the date line and
the poles, so the polygons do too, as GeoJSON asks.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukde.data import cells
from gpukde.data.sphere import DEGREE, east_of
from gpukde.estimators.geo import GeoEstimate
from gpukde.features.cover import Cover

#: A tile is so many bandwidths across, or so many degrees if that is less.
_TILE_BANDWIDTHS = 4
_MOST_DEGREES = 30
#: The first tiles have about this many nodes in all.
_NODES = 200_000
#: Steps across a tile: enough to follow a kernel, and no more than add accuracy.
_FEWEST_STEPS = 12
_MOST_STEPS = 64
#: Vertices are rounded to this share of a step, so that neighbouring tiles meet exactly.
_SNAP = 2.0**-20


class _Tiling:
    """A tile is a row of whole numbers: its band from the south, and its place from the west."""

    def __init__(self, degrees: float) -> None:
        self.bands = math.ceil(180 / min(_TILE_BANDWIDTHS * degrees, _MOST_DEGREES))

    def in_band(self, bands: np.ndarray) -> np.ndarray:
        """How many tiles each band has. They are about square at its longer edge."""
        from_pole = np.minimum(bands + 1, self.bands - bands) / self.bands
        return np.ceil(2 * self.bands * np.sin(np.pi * np.minimum(from_pole, 0.5)))

    def holding(self, places: np.ndarray) -> np.ndarray:
        """The different tiles that hold these places."""
        latitudes, longitudes = east_of(-180, places).T
        bands = np.clip(np.floor((latitudes + 90) / 180 * self.bands), 0, self.bands - 1)
        counts = self.in_band(bands)
        tiles = np.column_stack([bands, np.floor((longitudes + 180) / 360 * counts) % counts])
        return tiles[cells.distinct(tiles)[0]]

    def places(self, tiles: np.ndarray, within: np.ndarray) -> np.ndarray:
        """The places, (..., 2), that lie these shares of the way across these tiles."""
        north, east = np.moveaxis(tiles + within, -1, 0)
        longitudes = east / self.in_band(tiles[..., 0]) * 360 - 180
        return np.stack([north / self.bands * 180 - 90, longitudes], axis=-1)


def outlines(estimate: GeoEstimate, levels: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each level, closed rings of (longitude, latitude), with the region on their left."""
    import shapely

    tiling = _Tiling(estimate.degrees)
    tiles, values = _evaluated(estimate, tiling, float(levels.min()))
    for level in levels:
        reached = values.max(axis=(1, 2)) > level
        pieces = _pieces(tiling, tiles[reached], values[reached], level)
        parts = shapely.get_parts(shapely.orient_polygons(shapely.union_all(pieces)))
        yield [shapely.get_coordinates(ring) for ring in shapely.get_rings(parts)]


def area_within(ring: np.ndarray) -> float:
    """On the unit sphere, for edges that are straight on the map. A hole's is negative."""
    longitudes, latitudes = ring.T * DEGREE
    rises = np.diff(latitudes)
    mean_sines = np.sin(latitudes[:-1] + rises / 2) * np.sinc(rises / (2 * np.pi))
    return float(((np.sin(latitudes[0]) - mean_sines) * np.diff(longitudes)).sum())


def _evaluated(
    estimate: GeoEstimate, tiling: _Tiling, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The tiles that hold rows or that the region spreads to, and the density at their nodes."""
    new = tiling.holding(Cover(estimate.centres, estimate.H).rows)
    steps = int(np.clip(math.sqrt(_NODES / len(new)), _FEWEST_STEPS, _MOST_STEPS))
    nodes = cells.offsets(2, 0, steps) / steps
    rim = np.flatnonzero(((nodes == 0) | (nodes == 1)).any(axis=1))
    beyond_rim = nodes[rim] + (nodes[rim] - 0.5) / steps
    tiles = new[:0]
    values = []
    while len(new):
        places = tiling.places(new[:, None], nodes).reshape(-1, 2)
        values.append(estimate.density_beside(level, places).reshape(len(new), -1))
        tiles = np.concatenate([tiles, new])
        tile, node = np.nonzero(values[-1][:, rim] > level)
        if not len(tile):
            break
        wanted = tiling.holding(tiling.places(new[tile], beyond_rim[node]))
        known_ids, wanted_ids = np.split(cells.distinct(np.r_[tiles, wanted])[1], [len(tiles)])
        new = wanted[~np.isin(wanted_ids, known_ids)]
    return tiles, np.concatenate(values).reshape(-1, steps + 1, steps + 1)


def _pieces(tiling: _Tiling, tiles: np.ndarray, values: np.ndarray, level: float) -> np.ndarray:
    """Valid Shapely polygons, in longitude and latitude, for the region's part in each tile."""
    import shapely
    from contourpy import contour_generator

    rings: list[np.ndarray] = []
    ring_ends = [0]
    polygon_ends = [0]
    owners = []
    for tile, heights in enumerate(values):
        found: Any = contour_generator(z=heights, fill_type="OuterOffset").filled(level, np.inf)
        for vertices, offsets in zip(*found, strict=True):
            rings.append(vertices)
            owners.append(tile)
            ring_ends += (ring_ends[-1] + offsets[1:].astype(int)).tolist()
            polygon_ends.append(len(ring_ends) - 1)
    if not rings:
        return np.empty(0, object)
    within = np.round(np.concatenate(rings)[:, ::-1] / _SNAP) * _SNAP / (values.shape[1] - 1)
    places = tiling.places(np.repeat(tiles[owners], list(map(len, rings)), axis=0), within)
    polygons = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON,
        np.ascontiguousarray(places[:, ::-1]),
        (np.array(ring_ends), np.array(polygon_ends)),
    )
    return shapely.make_valid(polygons, method="structure", keep_collapsed=False)
