"""The kernel along an axis whose ends have boundary kernels, as a sum of simpler parts."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import bounds, foreign
from gpukde.data.bounds import BY_POINT, BY_ROW, Axis
from gpukde.kernels import boundary
from gpukde.kernels.profile import Profile, quadrature

#: The linear boundary kernel is the plain one where that is below 2^-this at the bound.
_LINE_BITS = 44
#: At points, it is enough for the kernel at the bound to be 2^-this of the tolerance.
_SPARE_BITS = 5
#: For more rows than this, fitting a function of the row is quicker than an integral for each.
_FEW_ROWS = 256
#: The error of that fit.
_FIT_ERROR = 1e-9


class Side(NamedTuple):
    """Which of the points, or of the rows, take part in a sum, and how."""

    which: Array
    coefficients: Array | float = 1.0
    moved_to: float | None = None  # Scott's kernels are centred here, wherever they are asked for.

    def of(self, points: Array, k: int) -> Array:
        """The chosen ones among the points, (m, d), with any move made on axis k."""
        chosen = points.take(self.which, axis=0)
        if self.moved_to is not None:
            chosen[:, k] = self.moved_to
        return chosen


class Part(NamedTuple):
    """The product of the two sides' coefficients and profile(scale (point - row))."""

    points: Side
    #: Gives the side from the rows' values on the axis. None stands for all the rows, as they are.
    rows: Callable[[Array], Side] | None
    profile: Profile

    def for_rows(self, rows: np.ndarray) -> tuple[Side, np.ndarray]:
        """The side for these values, (n,), and the centres of its kernels."""
        side = self.rows(rows) if self.rows else Side(np.arange(len(rows)))
        return side, side.of(rows[:, None], 0)[:, 0]


class Edge(NamedTuple):
    """An axis with boundary kernels. Points and rows are their values on it, (m,) and (n,)."""

    axis: Axis
    kernel: Profile  # the one that it has far from its ends
    scale: float  # takes differences to the kernel's standard form

    @property
    def has_scott(self) -> bool:
        return self.axis.has(*BY_POINT, *BY_ROW)

    def parts(self, x: np.ndarray) -> Iterator[Part]:
        """The parts that serve any of the points x."""
        return (part for part in self._parts(x) if len(part.points.which))

    def line_coefficients(self, x: np.ndarray, tolerance: float) -> tuple[np.ndarray, ...]:
        """With only linear boundary kernels, which x have (a + b t) kernel(t), then a and b."""
        index, ((a, _), (b, _)) = self._line(x, among=None, tolerance=tolerance)
        return index, a, b

    def plain_stretch(self, tolerance: float = 0.0) -> tuple[float, float]:
        """Strictly between these points, the linear boundary kernel is the plain one."""
        low, high = self._cuts
        bits = min(_SPARE_BITS - math.log2(tolerance), _LINE_BITS) if tolerance else _LINE_BITS
        reach = self.kernel.reach(bits) / self.scale
        return low + reach, high - reach

    def magnification(self, tolerance: float) -> float:
        """The most by which the `line_coefficients` multiply errors, which is at an end."""
        ends = np.array([end for end, _, kind in self.axis.ends if kind])
        _, a, b = self.line_coefficients(ends, tolerance)
        return float((np.abs(a) + np.abs(b)).max())

    def values(self, x: float, rows: np.ndarray) -> np.ndarray:
        """Each row's kernel at x, in the standard form."""
        result = np.zeros(len(rows))
        for part in self.parts(np.array([x])):
            side, centres = part.for_rows(rows)
            place = x if part.points.moved_to is None else part.points.moved_to
            heights = part.profile(self.scale * (place - centres))
            result[side.which] += part.points.coefficients * side.coefficients * heights
        return result

    def masses(self, rows: np.ndarray) -> np.ndarray:
        """The whole integral of each row's kernel, with its images."""
        n = len(rows)
        scales = np.array([self.scale])
        images, origins = bounds.images(rows[:, None], (self.axis,), scales, self._far, every=False)
        found = self.masses_between(self.axis.low, self.axis.high, images[:, 0])
        return found[:n] + np.bincount(origins, found[n:], n)

    def masses_between(self, low: float, high: float, rows: np.ndarray) -> np.ndarray:
        """The integral of each row's kernel from low to high, which are within the bounds."""
        # Beyond every row's kernel, any finite point stands for an infinite one.
        margin = 2 * self._far / self.scale
        low = max(low, np.nextafter(rows.min() - margin, -np.inf))
        high = min(high, np.nextafter(rows.max() + margin, np.inf))
        result = np.zeros(len(rows))
        if low < high:
            for start, stop in pairwise(np.unique(np.clip([low, *self._changes, high], low, high))):
                result += self._stretch_masses(start, stop, rows)
        return result

    def _parts(self, x: np.ndarray) -> Iterator[Part]:
        is_plain = np.ones(len(x), bool)
        for end, inward, kind in self._ends(BY_POINT):
            for term, profile in enumerate(_scott_profiles(kind)):
                side = self._scott_side(end, inward, kind, term, x)
                is_plain[side.which] = False
                yield Part(side, None, profile.mirrored() if inward > 0 else profile)
        if self.axis.has("linear"):
            index, line = self._line(x, among=is_plain)
            is_plain[index] = False
            for coefficients, profile in line:
                yield Part(Side(index, coefficients), None, profile)

        plain = Side(np.flatnonzero(is_plain))
        for end, inward, kind in self._ends(BY_ROW):
            for term, profile in enumerate(_scott_profiles(kind)):
                rows = partial(self._scott_side, end, inward, kind, term)
                yield Part(plain, rows, profile if inward > 0 else profile.mirrored())
        yield Part(plain, self._inner_rows if self.axis.has(*BY_ROW) else None, self.kernel)

    def _ends(self, kinds: tuple[str, ...]) -> list[tuple[float, int, str]]:
        return [(end, inward, kind) for end, inward, kind in self.axis.ends if kind in kinds]

    def _scott_side(self, end: float, inward: int, kind: str, term: int, x: Array) -> Side:
        """The values within a half-width of the end, for one of the two terms of Scott's kernel."""
        depths = (x - end) * (inward * self.scale)
        index = foreign.namespace(x).flatnonzero(depths < 1)
        # A coefficient is a straight line in Scott's c, which is minus the depth.
        at_end, at_one = boundary.scott(_family(kind), np.array([0.0, -1.0]))[term][0].tolist()
        return Side(index, at_end + (at_one - at_end) * depths[index], end + inward / self.scale)

    def _inner_rows(self, rows: Array) -> Side:
        """Those that are too far from the ends to have a boundary kernel of their own."""
        xp = foreign.namespace(rows)
        is_inner = xp.ones(len(rows), bool)
        for end, inward, _ in self._ends(BY_ROW):
            is_inner &= (rows - end) * (inward * self.scale) >= 1
        return Side(xp.flatnonzero(is_inner))

    @property
    def _far(self) -> float:
        """A distance in the standard form that no kernel passes. Scott's reach two half-widths."""
        return max(self.kernel.reach(_LINE_BITS), 2.0)

    @property
    def _changes(self) -> list[float]:
        """The points at which the kernel changes from one sort to another."""
        changes = [end + inward / self.scale for end, inward, _ in self._ends(BY_POINT)]
        if self.axis.has("linear"):
            changes += self.plain_stretch()
        return changes

    @property
    def _cuts(self) -> list[float]:
        """Where the linear boundary kernel is cut off, below and above."""
        # Beyond a reflecting end there are images, as far as the other end's own.
        beyond = {"linear": 0, "reflect": self.axis.high - self.axis.low}
        return [end - inward * beyond.get(kind, np.inf) for end, inward, kind in self.axis.ends]

    def _line(
        self, x: np.ndarray, among: np.ndarray | None, tolerance: float = 0.0
    ) -> tuple[np.ndarray, list[tuple[np.ndarray, Profile]]]:
        """Which points the linear boundary kernel changes, and its two terms there."""
        first, last = self.plain_stretch(tolerance)
        is_near = (x <= first) | (x >= last)
        index = np.flatnonzero(is_near if among is None else is_near & among)
        near = x[index]
        low, high = self._cuts
        ends = (near - high) * self.scale, (near - low) * self.scale
        return index, boundary.linear(self.kernel, *ends)

    def _stretch_masses(self, start: float, stop: float, rows: np.ndarray) -> np.ndarray:
        """`masses_between`, where none of `_changes` is between."""
        middle = np.array([(start + stop) / 2])
        parts = list(self.parts(middle))
        is_scott = parts[0].points.moved_to is not None
        if self.axis.has("linear") and not is_scott and len(self._line(middle, among=None)[0]):
            return self._line_masses(start, stop, rows)
        result = np.zeros(len(rows))
        for part in parts:
            side, centres = part.for_rows(rows)
            if is_scott:
                # Only the coefficients vary with the point, and they are straight lines.
                heights = part.profile(self.scale * (part.points.moved_to - centres))
                mass = self.scale * (stop - start) * part.points.coefficients * heights
            else:
                ends = self.scale * (start - centres), self.scale * (stop - centres)
                mass = part.profile.mass_between(*ends)
            result[side.which] += side.coefficients * mass
        return result

    def _line_masses(self, start: float, stop: float, rows: np.ndarray) -> np.ndarray:
        """The integral of each row's linear boundary kernel from start to stop."""
        # These are in the standard form, and measured from the start.
        length = self.scale * (stop - start)
        low, high = (self.scale * (end - start) for end in self._cuts)
        centres = self.scale * (rows - start)
        breaks = self.kernel.finite_breaks(_LINE_BITS)

        def integrals(centres: np.ndarray) -> np.ndarray:
            x, weights = quadrature(np.clip(centres[:, None] + breaks, 0, length))
            line = boundary.linear(self.kernel, x - high, x - low)
            heights = sum(c * profile(x - centres[:, None]) for c, profile in line)
            return (weights * heights).sum(axis=1)

        near = np.flatnonzero((centres > -breaks[-1]) & (centres < length - breaks[0]))
        result = np.zeros(len(rows))
        if len(near) <= _FEW_ROWS:
            result[near] = integrals(centres[near]) if len(near) else 0
            return result
        # The integral is a smooth function of the row, except where a kernel's piece meets an end.
        unit = min(1.0, high - low)  # Powers of a much shorter length would underflow.
        places = centres[near] / unit
        first = places.min()
        last = places.max() + _FIT_ERROR  # A profile leaves out its upper end.
        corners = np.subtract.outer([0, length], self.kernel.breaks).ravel() / unit
        pieces = np.unique(np.clip([first, *corners, last], first, last)).tolist()
        fitted = Profile.fitted(lambda each: integrals(unit * each), pieces, _FIT_ERROR)
        result[near] = fitted(places)
        return result


def _family(kind: str) -> str:
    """ "floating" or "zero", whether it is chosen by the point or by the row."""
    return kind.split("-")[0]


def _scott_profiles(kind: str) -> list[Profile]:
    return [profile for _, profile in boundary.scott(_family(kind), np.zeros(1))]
