"""The limits of a density's support, what is done at each, and the images that mirror rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.extremes import extremes
from gpukde.data.foreign import namespace
from gpukde.data.inputs import column_label, per_column
from gpukde.data.sample import Sample
from gpukde.data.stores import Block
from gpukde.runtime.settings import check_choice

#: Scott's kernels, which vary with the point of estimation or with the row.
BY_POINT = ("floating", "zero-by-point")
BY_ROW = ("zero", "floating-by-row")
BOUNDARIES = ("reflect", "periodic", "linear", *BY_POINT, *BY_ROW)
#: The most numbers that rows and their images may hold, unless that is under 4 times the sample.
_MOST_NUMBERS = 1 << 27
#: The most different combinations of moves, each of which costs a pass in Python.
_MOST_GROUPS = 1 << 16
#: With more points than this, it pays to test their extremes before testing each.
_MANY_POINTS = 1 << 16


class Move(NamedTuple):
    """A mirroring or a shift, which takes x to its image: landing + sign (x - pivot)."""

    sign: int  # -1 for a mirroring
    pivot: float  # the end
    landing: float  # where the end itself goes
    inward: int  # 1 at the low end, and -1 at the high

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.landing + (x - self.pivot if self.sign > 0 else self.pivot - x)


class Axis(NamedTuple):
    """One column's bounds, and what is done at each. An open end is infinite, and has ""."""

    low: float = -math.inf
    high: float = math.inf
    boundaries: tuple[str, str] = ("", "")

    @property
    def is_bounded(self) -> bool:
        return any(self.boundaries)

    def has(self, *kinds: str) -> bool:
        return any(kind in kinds for kind in self.boundaries)

    @property
    def ends(self) -> list[tuple[float, int, str]]:
        """Each end's place, the direction that leads inside from it, and its boundary."""
        return [(self.low, 1, self.boundaries[0]), (self.high, -1, self.boundaries[1])]

    def moves(self, reach: float) -> Iterator[Move]:
        """The mirrorings or shifts that may bring a row within reach of an end, from outside."""
        length = self.high - self.low
        repeats = self.boundaries[0] == self.boundaries[1]  # Then images have images.
        for end, inward, kind in self.ends:
            if kind not in ("reflect", "periodic"):
                continue
            for k in count(1):  # the k-th copy of the axis beyond this end
                if k > 1 and not (repeats and (k - 1) * length <= reach):
                    break
                if kind == "reflect" and k % 2:
                    yield Move(-1, end, end - inward * (k - 1) * length if k > 1 else end, inward)
                else:
                    yield Move(1, end, end - inward * k * length, inward)

    def folded(self, x: np.ndarray) -> np.ndarray:
        """Points that fell outside, brought back as the images are."""
        xp = namespace(x)
        length = self.high - self.low
        if self.has("periodic"):
            return xp.minimum(self.low + (x - self.low) % length, self.high)
        if length < math.inf:
            return self.high - xp.abs((x - self.low) % (2 * length) - length)
        return xp.where(
            x < self.low, 2 * self.low - x, xp.where(x > self.high, 2 * self.high - x, x)
        )


Box = tuple[Axis, ...]


def within_box(bounds: Any, boundary: Any, sample: Sample) -> tuple[Sample, Box]:
    """The rows, with any outside a period moved into it, and the checked bounds that they obey."""
    box = _parsed(bounds, boundary, sample)
    is_periodic = any(axis.has("periodic") for axis in box)
    if is_periodic and (sample.faint or not inside(box, sample.limits).all()):
        sample = sample.moved(partial(wrapped, box))
    check_rows(sample, limits(box), "bounds")
    return sample, box


def _parsed(bounds: Any, boundary: Any, sample: Sample) -> Box:
    d = sample.d
    if bounds is None:
        if boundary is not None:
            raise ValueError("boundary was given without bounds; pass a (low, high) for each axis")
        return (Axis(),) * d
    bounds = per_column(bounds, sample, "bounds", pairs=True)
    if d == 1 and _is_pair(bounds) and not np.iterable(bounds[0]):
        bounds = [bounds]
    if not (_has_length(bounds, d) and all(b is None or _is_pair(b) for b in bounds)):
        raise ValueError(
            f"bounds is {bounds!r}; give {d} pair(s) of (low, high), with None for an open end"
        )
    if boundary is None or isinstance(boundary, str):
        boundary = [boundary] * d
    elif d == 1 and _is_pair(boundary):
        boundary = [boundary]
    if not _has_length(boundary, d):
        raise ValueError(
            f"boundary is {boundary!r}; give one name, or an entry for each of {d} axes"
        )
    box = tuple(_as_axis(k, *given) for k, given in enumerate(zip(bounds, boundary, strict=True)))
    return tuple(
        _allowing_for_rounding(axis, extent, sample.precision)
        for axis, extent in zip(box, sample.limits.T, strict=True)
    )


def _allowing_for_rounding(axis: Axis, extent: np.ndarray, precision: float) -> Axis:
    """Move a bound out to a row that is that bound in the rows' own type, as 0.1 in float32 is."""
    if axis.has("periodic"):
        return axis
    lowest, highest = extent.tolist()
    if 0 < axis.low - lowest <= precision / 2 * abs(lowest):
        axis = axis._replace(low=lowest)
    if 0 < highest - axis.high <= precision / 2 * abs(highest):
        axis = axis._replace(high=highest)
    return axis


def held_within(box: Box, ends: np.ndarray) -> np.ndarray:
    """The part of the bounds, (2, d), that holds a box once what lies outside is brought back."""
    held = np.clip(ends, *limits(box))
    wraps = [axis.has("periodic") for axis in box] & (held != ends).any(axis=0)
    return np.where(wraps, limits(box), held)


def as_mirrors(box: Box) -> Box:
    """The same bounds, with reflection in place of any boundary kernel."""
    same = {"": "", "periodic": "periodic"}
    return tuple(
        Axis(low, high, (same.get(below, "reflect"), same.get(above, "reflect")))
        for low, high, (below, above) in box
    )


def pieces_within(box: Box, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
    """Boxes, each (m, d), as pieces within the bounds: their corners, and the box each is from.

    On a periodic axis, a box with finite ends is an arc, which may cross from one bound to the
    other. It goes round at most once.
    """
    low, high = low.copy(), high.copy()
    origins = np.arange(len(low))
    for k, axis in enumerate(box):
        if axis.has("periodic"):
            period = axis.high - axis.low
            leaves = (low[:, k] < axis.low) | (high[:, k] > axis.high)
            arcs = np.flatnonzero(leaves & np.isfinite(low[:, k]) & np.isfinite(high[:, k]))
            lengths = np.minimum(high[arcs, k] - low[arcs, k], period)
            low[arcs, k] = axis.folded(low[arcs, k])
            high[arcs, k] = low[arcs, k] + lengths
            back = period * np.eye(len(box))[k]
            low, high = (np.concatenate([each, each[arcs] - back]) for each in (low, high))
            origins = np.concatenate([origins, origins[arcs]])
    return np.clip(low, *limits(box)), np.clip(high, *limits(box)), origins


def wrapped(box: Box, points: np.ndarray) -> np.ndarray:
    """The points, (m, d), with any value outside an axis's period moved into it."""
    result = points
    for k, axis in enumerate(box):
        if axis.has("periodic"):
            x = points[:, k]
            outside = (x < axis.low) | (x > axis.high)
            if bool(outside.any()):
                result = result.copy()
                result[:, k] = namespace(x).where(outside, axis.folded(x), x)
    return result


def check_rows(sample: Sample, ends: np.ndarray, argument: str) -> None:
    """Raise for the first row outside the ends, (2, d)."""
    for k in np.flatnonzero((sample.limits[0] < ends[0]) | (sample.limits[1] > ends[1])).tolist():
        low, high = ends[:, k].tolist()
        row = sample.store.first(partial(_are_outside, k, low, high))
        assert row is not None
        value = sample.subset(np.array([row])).rows[0, k]
        raise ValueError(
            f"row {sample.given_index(row)} of X has the value {value} in "
            f"{column_label([k], sample.names)}, outside ({low}, {high}); "
            f"fix it, or widen the {argument}"
        )
    if sample.faint and ((sample.faint[0] < ends[0]) | (sample.faint[0] > ends[1])).any():
        raise ValueError(f"a row of X with next to no weight lies outside the {argument}; fix it")


def _are_outside(k: int, low: float, high: float, rows: Array, weights: Array) -> Array:
    return (rows[:, k] < low) | (rows[:, k] > high)


def _has_length(value: Any, length: int) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and len(value) == length


def _is_pair(value: Any) -> bool:
    return _has_length(value, 2)


def _as_axis(k: int, ends: Any, kinds: Any) -> Axis:
    low, high = (None, None) if ends is None else ends
    low = -math.inf if low is None else float(low)
    high = math.inf if high is None else float(high)
    if not low < high:
        raise ValueError(f"bounds {k} is ({low}, {high}); give low < high")
    kinds = [kind or "reflect" for kind in (kinds if _is_pair(kinds) else (kinds, kinds))]
    for kind in kinds:
        check_choice("boundary", kind, BOUNDARIES)
    below = kinds[0] if low > -math.inf else ""
    above = kinds[1] if high < math.inf else ""
    axis = Axis(low, high, (below, above))
    if axis.has("periodic") and axis.boundaries != ("periodic", "periodic"):
        raise ValueError(
            f"axis {k} is periodic at only one end; it needs two bounds, both periodic"
        )
    return axis


def limits(box: Box) -> np.ndarray:
    """The low bounds and the high ones, (2, d)."""
    return np.array([axis[:2] for axis in box]).T


def inside(box: Box, points: np.ndarray) -> np.ndarray:
    """Which points, (m, d), are within the bounds or on them."""
    xp = namespace(points)
    if len(points) > _MANY_POINTS and inside(box, extremes(points)).all():
        return xp.ones(len(points), bool)
    result = xp.ones(len(points), bool)
    for k, axis in enumerate(box):
        if axis.is_bounded:
            result &= (points[:, k] >= axis.low) & (points[:, k] <= axis.high)
    return result


def images(
    rows: np.ndarray, box: Box, scales: np.ndarray, reach: float, every: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows followed by their images near the box, and the row that each image comes from.

    An image is near if it is within reach / scales[k] of the box on each axis k. With
    `every`, all the images beside the box are there, however far from it they lie.
    """
    xp = namespace(rows)
    n, d = rows.shape
    # Each group is the indices of some rows, or None for all, and their moves on each axis.
    groups: list[tuple[Any, list[tuple[int, Move]]]] = [(None, [])]
    total = n
    for k, (axis, scale) in enumerate(zip(box, scales, strict=True)):
        before = list(groups)
        distance = float(reach / scale)
        for move in axis.moves(distance):
            near = xp.ones(n, bool) if every else _land_near(rows[:, k], axis, move, distance)
            for index, moves in before:
                kept = xp.flatnonzero(near) if index is None else index[near[index]]
                if len(kept):
                    groups.append((kept, [*moves, (k, move)]))
                total += len(kept)
                if total * d > max(_MOST_NUMBERS, 4 * rows.size) or len(groups) > _MOST_GROUPS:
                    raise ValueError(
                        "the rows have too many images beyond the bounds to hold in memory; "
                        "bound fewer axes, or use a smaller bandwidth"
                    )
    origins = xp.concatenate([xp.zeros(0, int), *(index for index, _ in groups[1:])])
    result = xp.empty((total, d))
    result[:n] = rows
    start = n
    for index, moves in groups[1:]:
        part = result[start : start + len(index)]
        part[:] = rows.take(index, axis=0)
        for k, move in moves:
            part[:, k] = move(part[:, k])
        start += len(index)
    return result, origins


def _land_near(x: Array, axis: Axis, move: Move, distance: float) -> Array:
    """Which values the move takes to within this distance of its end of the axis."""
    farthest = axis.low - distance if move.inward > 0 else axis.high + distance
    threshold = move.pivot + move.sign * (farthest - move.landing)
    return x >= threshold if move.sign == move.inward else x <= threshold


def with_images(sample: Sample, box: Box, scales: np.ndarray, reach: float, every: bool) -> Sample:
    """The sample with its `images`, wherever its rows are. Each has the weight of its row."""
    if not any(axis.has("reflect", "periodic") for axis in box):
        return sample

    def add_images(rows: Array, weights: Array, every: bool = every) -> Block:
        rows, origins = images(rows, box, scales, reach, every)
        if weights is None:
            return rows, None
        return rows, namespace(rows).concatenate([weights, weights[origins]])

    faint = sample.faint and add_images(*sample.faint, every=True)
    return replace(sample, store=sample.store.rewritten(add_images), faint=faint, kept=None)
