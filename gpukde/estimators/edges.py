"""The kernel along an axis whose ends have boundary kernels, as a sum of simpler parts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukde.engine.bounds import BY_POINT, BY_ROW, Axis
from gpukde.kernels import boundary
from gpukde.kernels.profile import Profile, quadrature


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


def masses(axis: Axis, kernel: Profile, scale: float, rows: np.ndarray) -> np.ndarray:
    """The integral of each row's kernel along the axis, if it varies with the point, to 1e-6."""
    reach, result = kernel.reach(24) / scale, np.ones(len(rows))
    for end, inward, _ in [each for each in axis.ends if each[2] in (*BY_POINT, "linear")]:
        depths = np.linspace(0, min(3 * reach, axis.high - axis.low), 1025)
        edges = np.linspace(0, min(4 * reach, axis.high - axis.low), 129)
        x, weights = quadrature(edges)
        x, probes, total = end + inward * x, end + inward * depths, np.zeros(len(depths))
        images = [probes, *(move(probes) for move in axis.moves(reach))]
        for each in images:
            for targets, sources, profile in parts(axis, kernel, scale, x, each):
                sources = sources or Side(np.arange(len(each)))
                y = scale * (_placed(x, targets)[:, None] - _placed(each, sources))
                along = weights[targets.which] * targets.coefficients
                total[sources.which] += scale * (along @ profile(y)) * sources.coefficients
        near = inward * (rows - end) <= depths[-1]
        result[near] = np.interp(inward * (rows[near] - end), depths, total)
    return result


def _line(
    axis: Axis, kernel: Profile, scale: float, x: np.ndarray, among: np.ndarray | bool
) -> tuple[np.ndarray, list[tuple[np.ndarray, Profile]]]:
    """Which targets the linear boundary kernel changes, and its two parts there."""
    # Beyond a reflecting end there are images, as far as the other end's own.
    length = axis.high - axis.low
    low, high = (
        end - inward * {"linear": 0, "reflect": length}.get(kind, np.inf)
        for end, inward, kind in axis.ends
    )
    index = np.flatnonzero(among & (np.minimum(x - low, high - x) * scale < kernel.reach(44)))
    near = x[index]
    return index, boundary.linear(kernel, (near - high) * scale, (near - low) * scale)


def _placed(x: np.ndarray, side: Side) -> np.ndarray:
    return x[side.which] if side.moved_to is None else np.full(len(side.which), side.moved_to)


def _zone(x: np.ndarray, end: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Which lie within a half-width of the end, and Scott's c for each."""
    depth = (x - end) * scale
    index = np.flatnonzero(depth < 1)
    return index, -depth[index]
