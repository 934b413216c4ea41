"""An integral over boxes, from cells that follow the rows, in up to three dimensions.

Cells cover only what the kernels reach, and are halved until the error is small enough. Where a
kernel or clipping puts a corner in a cell, the cell's error is as likely to have either sign, so
most errors add as a root sum of squares. To keep that so, cells are chosen for halving by the rows
near them, not by the values that happen to fall on their nodes.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Legendre
from numpy.polynomial.legendre import leggauss, legvander

from gpukde.backends.base import Array
from gpukde.data import bounds, foreign
from gpukde.data.cells import distinct
from gpukde.data.nodes import grid_nodes
from gpukde.data.sample import Sample
from gpukde.engine import KernelSums
from gpukde.estimators.row_masses import box_mass
from gpukde.estimators.sections import Section

#: Gauss-Legendre nodes on each axis of a cell.
_ORDER = 4
#: The most values of the density that are taken, by dimension.
_MOST_VALUES = {1: 1 << 20, 2: 1 << 23, 3: 1 << 24}
#: The first cells' side, in bandwidths. For compact kernels it is the half-width of Scott's,
#: which change their form at that distance from a bound.
_COMPACT_SIDE = math.sqrt(7)
#: A Gaussian reaches farther, and in three dimensions it would take too many of those.
_SMOOTH_SIDE = 4.0
#: A cell's error is taken as this multiple of its terms of the highest degree, which covers the
#: errors measured on skewed and on tied samples. With fewer dimensions, fewer corners average out.
_MARGINS = {1: 5.0, 2: 2.0, 3: 0.25}
#: While cells are gathered, they may be this many times too many before repeats are dropped.
_MOST_OVERLAP = 16
#: A cell has no negative part if its lowest value is above this share of its highest.
_CLEAR = 0.2
#: Each round halves the cells that are expected to hold this share of the squared error.
_ROUND = 0.9
#: Cells are not halved more often than this, as their indices must stay exact.
_DEEPEST = 24
#: The density of rows near a cell is needed only to this tolerance, and this many blurs away.
_ROUGHLY = 0.1
_BLURS = 4
#: Cells whose values are taken at once.
_CELLS_AT_ONCE = 1 << 15
#: Points that are looked up at once.
_POINTS_AT_ONCE = 1 << 16


class _Cells(NamedTuple):
    """Cell i runs from `indices[i]` to 1 more, in sides that were halved `depths[i]` times."""

    indices: np.ndarray  # (c, d): whole numbers, as floats because far rows' are huge
    depths: np.ndarray  # (c,)
    masses: np.ndarray  # (c, _ORDER ** d): what each node adds to the integral
    errors: np.ndarray  # (c,): as the values show them
    bends: np.ndarray  # (c, d): the part of those that is along one axis alone, with its sign
    expected: np.ndarray  # (c,): squared errors, as the rows foretell them, up to a constant

    def where(self, chosen: np.ndarray) -> "_Cells":
        return _Cells(*(each[chosen] for each in self))

    def error(self) -> float:
        """A product's corners lie in planes, and err in the same way all across a slab of cells."""
        squares = self.errors @ self.errors
        for index, bends in zip(self.indices.T, self.bends.T, strict=True):
            slabs = np.bincount(_labels(np.column_stack([index, self.depths])), bends)
            squares += slabs @ slabs
        return math.sqrt(squares)


class Table:
    """The integrals of an estimate or, with `negative`, of max(-estimate, 0)."""

    def __init__(self, section: Section, negative: bool) -> None:
        self.section = section
        self.negative = negative
        self.d = len(section.H)
        low, high = bounds.limits(section.box)
        self.origin = np.where(np.isfinite(high), high, section.rows.centre)
        self.origin = np.where(np.isfinite(low), low, self.origin)
        # A correlated kernel is this thin along each axis.
        h = 1 / np.sqrt(np.linalg.inv(section.H).diagonal())
        is_smooth = section.smoother.kernel.base.gauss and self.d == 3
        self.sides = h * (_SMOOTH_SIDE if is_smooth else _COMPACT_SIDE)
        for k in np.flatnonzero(np.isfinite(high - low)):
            self.sides[k] = (high[k] - low[k]) / math.ceil((high[k] - low[k]) / self.sides[k])
        self.margin = _MARGINS[self.d]
        has_factors = section.smoother.is_product or bool(section.smoother.edges)
        #: Whether the integrand may have corners in planes across the axes.
        self.has_planes = has_factors and (negative or not section.smoother.kernel.base.gauss)
        #: The estimated error of any box's mass.
        self.error = math.inf

    @classmethod
    def of(cls, section: Section, tolerance: float, negative: bool) -> "Table | None":
        """As near to the tolerance as a few seconds allow; None if the cells would be too many."""
        if len(section.H) not in _MOST_VALUES:
            return None
        table = cls(section, negative)
        return table if table.fill(tolerance) else None

    def fill(self, tolerance: float) -> bool:
        """Make the cells, unless there are too many from the start."""
        spare = _MOST_VALUES[self.d] // _ORDER**self.d
        if (indices := self._cover(tolerance, spare // 2)) is None:
            return False
        halves = grid_nodes([np.arange(2.0)] * self.d)
        cells = self._measured(indices, np.zeros(len(indices), int))
        spare -= len(indices)
        while cells.error() > tolerance:
            expected = cells.expected * (cells.depths < _DEEPEST)
            order = np.argsort(-expected, kind="stable")
            count = np.searchsorted(np.cumsum(expected[order]), _ROUND * expected.sum()) + 1
            count = min(count, spare // len(halves))
            if not (count and expected.any()):
                break
            split = cells.where(order[:count])
            indices = (2 * split.indices[:, None] + halves).reshape(-1, self.d)
            finer = self._measured(indices, np.repeat(split.depths + 1, len(halves)))
            cells = _Cells(
                *map(np.concatenate, zip(cells.where(order[count:]), finer, strict=True))
            )
            spare -= len(indices)
        self.error = cells.error()
        cells = cells.where(np.flatnonzero(cells.masses.any(axis=1)))
        self._levels = {k: cells.where(cells.depths == k) for k in np.unique(cells.depths).tolist()}
        vars(self).pop("_squares", None)  # It is as large as the sample.
        return True

    def masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For boxes, from their corners, each (m, d)."""
        # Nothing lies below a bound, so a corner there need not be looked up.
        is_inside = low > bounds.limits(self.section.box)[0]
        return box_mass(self._below, np.where(is_inside, low, -np.inf), high)

    def _cover(self, tolerance: float, most: int) -> np.ndarray | None:
        """The indices of the first cells, (c, d): all that a kernel reaches."""
        down, up = self.section.extent(-math.log2(tolerance))
        origin = self.origin
        sides = self.sides

        def lowest_cells(rows: Array) -> Array:
            xp = foreign.namespace(rows)
            return xp.floor((rows - xp.asarray(origin) + xp.asarray(down)) / xp.asarray(sides))

        occupied = self.section.rows.moved(lowest_cells).merged()
        if occupied.n > _MOST_OVERLAP * most:
            return None
        indices = _distinct(occupied.thinned(occupied.n).rows)
        first, last = np.round((bounds.limits(self.section.box) - self.origin) / self.sides)
        for k, axis in enumerate(self.section.box):
            count = math.ceil((up[k] - down[k]) / self.sides[k]) + 1
            if count > last[k] - first[k]:  # A kernel is wider than the bounds are apart.
                count = last[k] - first[k]
                indices[:, k] = first[k]
                indices = _distinct(indices)
            if len(indices) > most or len(indices) * count > _MOST_OVERLAP * most:
                return None
            steps = np.outer(np.arange(count), np.eye(self.d)[k])
            indices = (indices[:, None] + steps).reshape(-1, self.d)
            if axis.has("periodic"):
                indices[:, k] %= last[k]
            indices[:, k] = np.clip(indices[:, k], first[k], last[k] - 1)
            indices = _distinct(indices)
        return indices if len(indices) <= most else None

    def _measured(self, indices: np.ndarray, depths: np.ndarray) -> _Cells:
        """These cells, less any that are clear of a negative part that is being integrated."""
        parts = []
        for depth in np.unique(depths).tolist():
            level = indices[depths == depth]
            for start in range(0, len(level), _CELLS_AT_ONCE):
                parts.append(self._measured_at(level[start : start + _CELLS_AT_ONCE], depth))
        return _Cells(*map(np.concatenate, zip(*parts, strict=True)))

    def _measured_at(self, indices: np.ndarray, depth: int) -> _Cells:
        sides = self.sides / 2**depth
        rule = _rule(self.d)
        points = self.origin + (indices[:, None] + rule.nodes) * sides
        values = self.section.density(points.reshape(-1, self.d), log=False).reshape(
            len(indices), -1
        )
        values *= sides.prod()
        missed = np.zeros(len(values))
        if self.negative:
            unclear = ~(values.min(axis=1) > _CLEAR * values.max(axis=1))
            indices = indices[unclear]
            values = values[unclear]
            # The negative part may lie between the outer nodes and the cell's faces.
            missed = np.maximum(-values @ rule.to_even_nodes, 0) @ rule.even_weights
            values = np.maximum(-values, 0)
            missed -= values @ rule.weights
        highest = np.linalg.norm(values @ rule.to_highest_terms, axis=1)
        errors = self.margin * np.hypot(highest, missed)
        depths = np.full(len(indices), depth)
        bends = self.margin * self.has_planes * values @ rule.to_bends
        expected = self._expected(indices, depth)
        return _Cells(indices, depths, values * rule.weights, errors, bends, expected)

    def _expected(self, indices: np.ndarray, depth: int) -> np.ndarray:
        """Each row near a cell adds its squared weight, times a power of the cell's side."""
        sides = self.sides / 2**depth
        centres = self.origin + (indices + 0.5) * sides
        blur = 2 * self.section.H + np.diag(sides**2 / 4)
        squares = self._squares
        if any(axis.has("periodic") for axis in self.section.box):
            scales = blur.diagonal() ** -0.5
            squares = bounds.with_images(squares, self.section.box, scales, _BLURS, every=False)
        nearby = KernelSums(squares, blur).at(centres) * self.sides.prod()
        return nearby * 2.0 ** (-depth * (2 * self.d + 3))

    @cached_property
    def _squares(self) -> Sample:
        """The distinct rows, with their weights squared."""
        rows = self.section.rows.merged()
        if rows.is_weighted:
            rows = rows.with_weights(lambda _, weights: weights * weights)
        return rows.with_settings(rtol=_ROUGHLY, algorithm="auto")

    def _below(self, points: np.ndarray) -> np.ndarray:
        result = np.zeros(len(points))
        with np.errstate(over="ignore"):
            places = (points - self.origin) / self.sides
            for start in range(0, len(points), _POINTS_AT_ONCE):
                part = slice(start, start + _POINTS_AT_ONCE)
                for depth, cells in self._levels.items():
                    result[part] += _below_in(cells, places[part] * 2**depth)
        return result


class _Rule(NamedTuple):
    """Gauss-Legendre quadrature on the unit cube."""

    nodes: np.ndarray
    weights: np.ndarray
    to_highest_terms: np.ndarray  # from values, to the terms of the highest degree on some axis
    to_bends: np.ndarray  # to those of them that are constant on the other axes, (nodes, d)
    to_even_nodes: np.ndarray  # from values, to the polynomial at evenly spaced nodes
    even_weights: np.ndarray


@cache
def _rule(d: int) -> _Rule:
    def cubed(array: np.ndarray) -> np.ndarray:
        return reduce(np.kron, [array] * d)

    nodes, weights = leggauss(_ORDER)
    to_terms = np.linalg.inv(legvander(nodes, _ORDER - 1)).T
    degrees = grid_nodes([np.arange(_ORDER)] * d)
    # In the mean, a Legendre polynomial's square is 1 / (2 degree + 1).
    sizes = cubed(to_terms) / np.sqrt(2 * degrees + 1).prod(axis=1)
    boole = np.array([7, 32, 12, 32, 7]) / 90  # Boole's rule, for five evenly spaced nodes
    return _Rule(
        nodes=grid_nodes([(1 + nodes) / 2] * d),
        weights=cubed(weights / 2),
        to_highest_terms=sizes[:, degrees.max(axis=1) == _ORDER - 1],
        to_bends=sizes[:, (_ORDER - 1) * _ORDER ** np.arange(d)[::-1]],
        to_even_nodes=cubed(to_terms @ legvander(np.linspace(-1, 1, len(boole)), _ORDER - 1).T),
        even_weights=cubed(boole),
    )


@cache
def _shares_below() -> list[Callable[[np.ndarray], np.ndarray]]:
    """For each node on a line, the share of its mass that lies below a place in the cell."""
    nodes = leggauss(_ORDER)[0]
    shares = []
    for j in range(_ORDER):
        rising = Legendre.fromroots(np.delete(nodes, j)).integ(lbnd=-1)
        shares.append(Legendre((rising / rising(1)).coef, domain=[0, 1]))
    return list(shares)


def _below_in(cells: _Cells, places: np.ndarray) -> np.ndarray:
    """The mass of cells of one size below the places, (m, d), which are in cells."""
    d = places.shape[1]
    beyond = np.nextafter(cells.indices.max(axis=0) + 1, np.inf)
    limits, within = np.divmod(np.clip(places, cells.indices.min(axis=0), beyond), 1)
    shares = np.stack([share(within) for share in _shares_below()], axis=-1)
    masses = cells.masses.reshape(-1, *[_ORDER] * d)
    result = np.zeros(len(places))
    # On each axis, a cell that counts is either cut by the place or wholly below it.
    for is_cut in map(np.array, itertools.product([False, True], repeat=d)):
        groups = _labels(np.concatenate([cells.indices, limits])[:, is_cut])
        of_cells, of_places = np.split(groups, [len(masses)])
        values = masses.sum(axis=tuple(1 + np.flatnonzero(~is_cut))).reshape(len(masses), -1)
        keys = cells.indices[:, ~is_cut]
        ends = limits[:, ~is_cut]
        sums = _dominated(values, of_cells, keys, of_places, ends)
        for k in np.flatnonzero(is_cut):
            sums = np.einsum("mj,mjr->mr", shares[:, k], sums.reshape(len(places), _ORDER, -1))
        result += sums[:, 0]
    return result


def _dominated(
    values: np.ndarray, groups: np.ndarray, keys: np.ndarray, asked: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """For each query, the sum of its group's values whose keys are all below its ends.

    Value i, a row of `values`, is in `groups[i]` and has `keys[i]`. Query j is about the group
    `asked[j]` and has `ends[j]`. The work is that of sorting, not of every value for every query.
    """
    names, asked = np.unique(asked, return_inverse=True)
    places = np.searchsorted(names, groups)
    wanted = names.take(places, mode="clip") == groups
    values = values[wanted]
    groups = places[wanted]
    keys = keys[wanted]
    result = np.zeros((len(asked), values.shape[1]))
    if not len(values):
        return result
    # Ranks among the ends stand for the keys. With no keys, every value counts.
    span = 2
    ranks = np.zeros(len(values), int)
    tops = np.ones(len(asked), int)
    if keys.shape[1]:
        different, places = np.unique(ends[:, 0], return_inverse=True)
        span = len(different) + 1
        ranks = different.searchsorted(keys[:, 0], "right")
        tops = places + 1
    if keys.shape[1] <= 1:
        codes = groups * span + ranks
        order = np.argsort(codes)
        totals = np.concatenate([np.zeros_like(values[:1]), values[order].cumsum(axis=0)])
        first, last = codes[order].searchsorted([asked * span, asked * span + tops])
        return totals[last] - totals[first]
    # As in a Fenwick tree, the ranks below a top are one block for each of its bits.
    for bit in range(span.bit_length()):
        i = np.flatnonzero((tops >> bit) & 1)
        if len(i):
            blocks = groups * span + (ranks >> bit)
            needed = asked[i] * span + (tops[i] >> bit) - 1
            result[i] += _dominated(values, blocks, keys[:, 1:], needed, ends[i, 1:])
    return result


def _labels(rows: np.ndarray) -> np.ndarray:
    """Whole numbers from 0 that are equal just where the rows are."""
    return distinct(rows)[1] if rows.size else np.zeros(len(rows), int)


def _distinct(rows: np.ndarray) -> np.ndarray:
    return rows[distinct(rows)[0]]
