"""The kernel along an axis whose ends have boundary kernels, as a sum of simpler parts."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpukde.data import bounds
from gpukde.data.bounds import BY_POINT, BY_ROW, Axis
from gpukde.kernels import boundary
from gpukde.kernels.profile import Profile, quadrature

#: The linear boundary kernel is the plain one where that is below 2^-this at the bound.
_LINE_BITS = 44
#: For more rows than this, fitting a function of the row is quicker than an integral for each.
_FEW_ROWS = 256


class Side(NamedTuple):
    """Which of the targets, or of the rows, take part, and how."""

    which: np.ndarray
    coefficients: np.ndarray | float = 1.0
    moved_to: float | None = None


class Part(NamedTuple):
    """The product of the two sides' coefficients and profile(scale (target - row))."""

    targets: Side
    rows: Side | None  # None for all of them, as they are
    profile: Profile


def parts(
    axis: Axis, kernel: Profile, scale: float, x: np.ndarray, rows: np.ndarray
) -> Iterator[Part]:
    """For targets x and rows on this axis. `scale` takes differences to the standard form."""
    plain = np.ones(len(x), bool)
    for end, inward, kind in axis.ends:
        if kind in BY_POINT:
            index, c = _zone(x, end, inward * scale)
            plain[index] = False
            for coefficients, profile in boundary.scott(kind.split("-")[0], c):
                side = Side(index, coefficients, end + inward / scale)
                yield Part(side, None, profile.mirrored() if inward > 0 else profile)
    if axis.has("linear"):
        index, line = _line(axis, kernel, scale, x, plain)
        plain[index] = False
        for coefficients, profile in line:
            yield Part(Side(index, coefficients), None, profile)

    targets, unchanged = Side(np.flatnonzero(plain)), np.ones(len(rows), bool)
    for end, inward, kind in axis.ends:
        if kind in BY_ROW:
            index, c = _zone(rows, end, inward * scale)
            unchanged[index] = False
            for coefficients, profile in boundary.scott(kind.split("-")[0], c):
                side = Side(index, coefficients, end + inward / scale)
                yield Part(targets, side, profile if inward > 0 else profile.mirrored())
    yield Part(targets, None if unchanged.all() else Side(np.flatnonzero(unchanged)), kernel)


def lines(axis: Axis, kernel: Profile, scale: float, x: np.ndarray) -> np.ndarray:
    """With no other boundary kernel, the linear one's coefficients at every target, (2, m)."""
    result = np.repeat([[1.0], [0.0]], len(x), axis=1)
    index, line = _line(axis, kernel, scale, x, True)
    for row, (coefficients, _) in zip(result, line, strict=True):
        row[index] = coefficients
    return result


def values(axis: Axis, kernel: Profile, scale: float, x: float, rows: np.ndarray) -> np.ndarray:
    """Each row's kernel at x, in the standard form, (n,)."""
    result = np.zeros(len(rows))
    for targets, sources, profile in parts(axis, kernel, scale, np.array([x]), rows):
        if len(targets.which):
            sources = sources or Side(np.arange(len(rows)))
            t = scale * (_placed(np.array([x]), targets) - _placed(rows, sources))
            result[sources.which] += targets.coefficients * sources.coefficients * profile(t)
    return result


def masses(axis: Axis, kernel: Profile, scale: float, rows: np.ndarray) -> np.ndarray:
    """The whole integral along the axis of each row's kernel, with its images, (n,)."""
    images, origins = bounds.images(rows[:, None], (axis,), np.array([scale]), _far(kernel), False)
    found = masses_between(axis, kernel, scale, axis.low, axis.high, images[:, 0])
    return found[: len(rows)] + np.bincount(origins, found[len(rows) :], len(rows))


def masses_between(
    axis: Axis, kernel: Profile, scale: float, low: float, high: float, rows: np.ndarray
) -> np.ndarray:
    """The integral of each row's kernel from low to high, which are within the bounds, (n,)."""
    # The kernel is of one sort between these cuts.
    zones = [end + inward / scale for end, inward, kind in axis.ends if kind in BY_POINT]
    if axis.has("linear"):
        zones += list(_cuts(axis) + np.array([1, -1]) * kernel.reach(_LINE_BITS) / scale)
    # Beyond every row's kernel, any finite point stands for an infinite one.
    margin = 2 * _far(kernel) / scale
    low = max(low, np.nextafter(rows.min() - margin, -np.inf))
    high = min(high, np.nextafter(rows.max() + margin, np.inf))
    result = np.zeros(len(rows))
    if low >= high:
        return result
    for start, stop in pairwise(np.unique(np.clip([low, *zones, high], low, high))):
        middle = np.array([(start + stop) / 2])
        if axis.has("linear") and _is_on_line(axis, kernel, scale, middle):
            result += _line_masses(axis, kernel, scale, start, stop, rows)
            continue
        for targets, sources, profile in parts(axis, kernel, scale, middle, rows):
            if not len(targets.which):
                continue
            sources = sources or Side(np.arange(len(rows)))
            centres = _placed(rows, sources)
            if targets.moved_to is None:
                mass = profile.mass_between(scale * (start - centres), scale * (stop - centres))
            else:
                # Only the coefficients vary with the point, and they are straight lines.
                height = targets.coefficients * profile(scale * (targets.moved_to - centres))
                mass = scale * (stop - start) * height
            result[sources.which] += sources.coefficients * mass
    return result


def _far(kernel: Profile) -> float:
    """A distance in the standard form that no kernel passes. Scott's reach two half-widths."""
    return max(kernel.reach(_LINE_BITS), 2.0)


def _is_on_line(axis: Axis, kernel: Profile, scale: float, x: np.ndarray) -> bool:
    """Whether the linear boundary kernel serves the one target x."""
    by_point = any(
        kind in BY_POINT and len(_zone(x, end, inward * scale)[0])
        for end, inward, kind in axis.ends
    )
    return bool(len(_line(axis, kernel, scale, x, not by_point)[0]))


def _line_masses(
    axis: Axis, kernel: Profile, scale: float, start: float, stop: float, rows: np.ndarray
) -> np.ndarray:
    """The integral of each row's linear boundary kernel from start to stop."""
    breaks, length = kernel.finite_breaks(_LINE_BITS), scale * (stop - start)
    low, high = (scale * (end - start) for end in _cuts(axis))

    def integrals(centres: np.ndarray) -> np.ndarray:
        x, weights = quadrature(np.clip(centres[:, None] + breaks, 0, length))
        line = boundary.linear(kernel, x - high, x - low)
        return (weights * sum(c * profile(x - centres[:, None]) for c, profile in line)).sum(axis=1)

    centres = scale * (rows - start)
    near = np.flatnonzero((centres > -breaks[-1]) & (centres < length - breaks[0]))
    result = np.zeros(len(rows))
    if len(near) <= _FEW_ROWS:
        result[near] = integrals(centres[near]) if len(near) else 0
        return result
    # The integral is a smooth function of the row, except where a kernel's piece meets an end.
    unit = min(1.0, high - low)  # Powers of a much shorter length would underflow.
    places = centres[near] / unit
    first, last = places.min(), places.max() + 1e-9  # A profile leaves out its upper end.
    corners = np.subtract.outer([0, length], kernel.breaks).ravel() / unit
    pieces = np.unique(np.clip([first, *corners, last], first, last)).tolist()
    result[near] = Profile.fitted(lambda each: integrals(unit * each), pieces, 1e-9)(places)
    return result


def _cuts(axis: Axis) -> list[float]:
    """Where the linear boundary kernel is cut off, below and above."""
    # Beyond a reflecting end there are images, as far as the other end's own.
    length = axis.high - axis.low
    return [
        end - inward * {"linear": 0, "reflect": length}.get(kind, np.inf)
        for end, inward, kind in axis.ends
    ]


def _line(
    axis: Axis, kernel: Profile, scale: float, x: np.ndarray, among: np.ndarray | bool
) -> tuple[np.ndarray, list[tuple[np.ndarray, Profile]]]:
    """Which targets the linear boundary kernel changes, and its two parts there."""
    low, high = _cuts(axis)
    depths = np.minimum(x - low, high - x) * scale
    index = np.flatnonzero(among & (depths < kernel.reach(_LINE_BITS)))
    near = x[index]
    return index, boundary.linear(kernel, (near - high) * scale, (near - low) * scale)


def _placed(x: np.ndarray, side: Side) -> np.ndarray:
    return x[side.which] if side.moved_to is None else np.full(len(side.which), side.moved_to)


def _zone(x: np.ndarray, end: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Which lie within a half-width of the end, and Scott's c for each."""
    depth = (x - end) * scale
    index = np.flatnonzero(depth < 1)
    return index, -depth[index]
