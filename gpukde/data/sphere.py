"""Places on a sphere. A place is a row of (latitude, longitude), in degrees unless said."""

import math
import re

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.foreign import namespace
from gpukde.data.sample import Sample

#: The Earth's mean radius, in km.
EARTH_RADIUS = 6371.0088
DEGREE = math.pi / 180
#: An unwrapped track may go round twice. A longitude beyond that is a code, or in other units.
_MOST_LONGITUDE = 720
#: Fewer places than this may all lie within a few degrees of (0, 0) by design, as in an example.
_FEWEST_FOR_RADIANS = 10
#: A map is cut open somewhere new only if that makes it so many degrees narrower.
_WORTH_TURNING = 30
#: A column's name is a sign of what it holds if it has one of these words.
LATITUDE = re.compile(r"latitude|(?<![a-z])lat(?![a-z])")
LONGITUDE = re.compile(r"longitude|(?<![a-z])(lon|lng|long)(?![a-z])")


def unit_vectors(places: Array, unit: float = DEGREE) -> Array:
    """Points on the unit sphere, (m, 3), for places whose angles are in this many radians."""
    xp = namespace(places)
    latitudes = places[:, 0] * unit
    longitudes = places[:, 1] * unit
    from_axis = xp.cos(latitudes)
    columns = [from_axis * xp.cos(longitudes), from_axis * xp.sin(longitudes), xp.sin(latitudes)]
    return xp.stack(columns, axis=1)


def arcs_of(chords: np.ndarray) -> np.ndarray:
    """The arcs, in radians, over these chords of the unit sphere."""
    return 2 * np.arcsin(np.minimum(chords / 2, 1))


def displaced(places: np.ndarray, arcs: np.ndarray, bearings: np.ndarray) -> np.ndarray:
    """The places, (m, 2), that lie these arcs away along these bearings, both in radians."""
    latitudes = places[:, 0] * DEGREE
    east = np.sin(arcs) * np.sin(bearings)
    north = np.sin(arcs) * np.cos(bearings)
    outward = np.cos(arcs) * np.cos(latitudes) - north * np.sin(latitudes)
    upward = np.cos(arcs) * np.sin(latitudes) + north * np.cos(latitudes)
    new_latitudes = np.arctan2(upward, np.hypot(outward, east)) / DEGREE
    return np.column_stack([new_latitudes, places[:, 1] + np.arctan2(east, outward) / DEGREE])


def east_of(west: float, places: Array) -> Array:
    """The same places, with longitudes from `west` up to 360 degrees more."""
    xp = namespace(places)
    turns = xp.floor((places[:, 1] - west) / 360)
    return xp.stack([places[:, 0], places[:, 1] - 360 * turns], axis=1)


def western_edge(sample: Sample) -> float:
    """The longitude at which to cut the globe open, so that the rows lie together on a map."""
    low, high = sample.limits[:, 1].tolist()
    span = high - low
    if span > 180:

        def in_each_degree(rows: Array, _: Array) -> Array:
            xp = namespace(rows)
            return xp.bincount(xp.floor(rows[:, 1]).astype(np.int64) % 360, None, 360)

        occupied = np.flatnonzero(sample.summed(in_each_degree))
        gaps = np.diff(occupied, append=occupied[0] + 360)
        if gaps.max() > max(360 - span, 0) + _WORTH_TURNING:
            middle = occupied[gaps.argmax()] + (gaps.max() + 1) / 2
            # Most rows keep the longitudes that they came with.
            return float(middle + 360 * np.floor((sample.centre[1] - middle) / 360))
    if span > 360 - _WORTH_TURNING:
        return 0.0 if low >= 0 else -180.0
    return (low + high) / 2 - 180


def check_places(sample: Sample) -> None:
    """Raise unless the rows could be latitudes and longitudes, in that order and in degrees."""
    if sample.d != 2:
        raise ValueError(f"X has {sample.d} column(s); give two, latitude and longitude")
    if sample.names:
        first, second = (str(name).lower() for name in sample.names)
        is_swapped = LONGITUDE.search(first) or LATITUDE.search(second)
        if is_swapped and not (LATITUDE.search(first) or LONGITUDE.search(second)):
            raise ValueError(
                f"the columns {list(sample.names)} of X are swapped; give latitude first"
            )
    if sample.units and not all(unit.startswith("deg") for unit in sample.units if unit):
        raise ValueError(f"X is in {list(sample.units)}; convert both columns to degrees")
    check_ranges(sample.limits, "X")
    if _look_like_radians(sample):
        raise ValueError(
            "X seems to be in radians, as no latitude is past pi / 2 and no longitude past 2 pi; "
            "convert it with numpy.degrees. If these are degrees, in the Gulf of Guinea, add 360 "
            "to the longitudes"
        )


def check_ranges(places: Array, argument: str) -> None:
    """Raise if a latitude is past a pole, or a longitude is far too large."""
    if not len(places):
        return
    latitude, longitude = (float(abs(places[:, k]).max()) for k in range(2))
    if latitude > 90:
        is_swapped = latitude <= 360 and longitude <= 90
        remedy = (
            "the columns seem to be swapped, so give latitude first"
            if is_swapped
            else "give degrees, and leave out any codes for missing values"
        )
        raise ValueError(f"{argument} has a latitude of size {latitude:.12g}, past 90; {remedy}")
    if longitude > _MOST_LONGITUDE:
        raise ValueError(
            f"{argument} has a longitude of size {longitude:.12g}, past {_MOST_LONGITUDE}; give "
            "degrees, and leave out any codes for missing values"
        )


def _look_like_radians(sample: Sample) -> bool:
    """As degrees, such rows would all be in open sea. Simulated ones around (0, 0) are let pass."""
    low, high = sample.limits
    # In float32, pi / 2 rounds upwards.
    latitude, longitude = np.abs(sample.limits).max(axis=0) * (1 - sample.precision)
    if sample.n < _FEWEST_FOR_RADIANS or latitude > math.pi / 2 or longitude > 2 * math.pi:
        return False
    surround_origin = (low <= 0).all() and (high >= 0).all() and longitude < 3
    return not surround_origin
