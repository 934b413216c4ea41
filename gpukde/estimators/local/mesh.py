"""Nodes that follow the rows: lattices, each twice as fine as the last, where rows are denser.

Each node stands for a B-spline, and the splines add up to 1 everywhere. A spline is exactly a sum
of splines on the next lattice, so a node can hand any part of its volume down to those nodes.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukde.data import bounds, cells
from gpukde.data.nodes import grid_nodes
from gpukde.estimators.local.rows import Rows

#: The splines' order, by dimension. Gaussians of the same variance ripple by 2e-5 at order 7, and
#: by 5e-4 at order 5, which takes fewer nodes. At an odd order, nodes are the centres of cells.
_ORDERS = {1: 7, 2: 7, 3: 5}
#: The coarsest lattice has up to so many cells across the rows, and so many more on each side.
_CELLS_ACROSS = 8
_MARGIN = 3
#: Rows near a node are counted with a kernel this many cells wide, so that sizes change gradually.
_NEARBY = 1.2
#: With the first count of rows near it a node starts to hand down its volume, and with the second
#: it keeps none. In 3-D a cell splits in eight, so lower counts would make many empty nodes.
_SPLITTING = {1: (5.0, 10.0), 2: (5.0, 10.0), 3: (10.0, 20.0)}
#: Beyond so many observations, by dimension, those counts grow with the sample, so that the number
#: of nodes does not. Otherwise most nodes would lie in tails, where only wide fits are chosen.
_FULL_DETAIL = {1: 1e7, 2: 2e5, 3: 1e4}
#: The rows themselves are seen through a kernel that is this many cells wide.
_SHARP = 0.5
#: A node that stands for less than this share of its cell is left out, by dimension. In more
#: dimensions such nodes are many, and the weights of the others are corrected more often.
_LEAST_PARTS = {1: 1e-5, 2: 1e-3, 3: 1e-2}


class Lattice(NamedTuple):
    """The nodes that are kept from one lattice."""

    nodes: np.ndarray  # (m, d)
    volumes: np.ndarray  # (m,): of the space that each stands for
    spacing: float  # in fixed bandwidths, on an axis whose bounds are far enough apart
    H: np.ndarray  # the covariance of a node's spline
    #: (m,): the rows' own density, as little smoothed as the lattice can hold
    row_density: np.ndarray
    #: (m,): the same with a fourth-order kernel, which has next to no bias but may be negative
    observed: np.ndarray


def mesh_over(rows: Rows, finest: float) -> list[Lattice]:
    """The lattices, from the coarsest down to the one whose spacing is `finest`."""
    layout = _Layout(rows, finest)
    indices = layout.covering()
    parts = np.ones(len(indices))
    d = rows.sample.d
    splitting = np.array(_SPLITTING[d]) * max(rows.sample.size / _FULL_DETAIL[d], 1)
    lattices = []
    for level in range(layout.top, -1, -1):
        sides = layout.sides(level)
        spacing = finest * 2**level
        nodes = layout.origin + np.einsum("mk,jk->mj", (indices + 0.5) * sides, rows.colour)
        handed = np.zeros(len(nodes))
        if level:
            counts = rows.sums(_NEARBY * spacing, nodes, order=0).counts
            handed = parts * np.interp(counts, splitting, (0, 1))
        is_kept = parts - handed > layout.least_part
        if is_kept.any():
            volumes = (parts - handed)[is_kept] * np.prod(sides * rows.colour.diagonal())
            H = rows.covariance(sides * math.sqrt(layout.order / 12))
            log, _, bend = rows.sums(_SHARP * spacing, nodes[is_kept], order=2).expansion
            observed = np.exp(log) * (1 - np.einsum("mkk->m", bend) / 2)
            lattices.append(Lattice(nodes[is_kept], volumes, spacing, H, np.exp(log), observed))
        if not (handed > layout.least_part).any():
            break
        indices, parts = layout.halved(indices, handed, level)
    return lattices


class _Layout:
    """Where the cells lie. Cell i runs from i to i + 1 sides past the origin, on whitened axes."""

    def __init__(self, rows: Rows, finest: float) -> None:
        self.order = _ORDERS[rows.sample.d]
        self.least_part = _LEAST_PARTS[rows.sample.d]
        low, high = bounds.limits(rows.box)
        self.has_low = np.isfinite(low)
        self.has_high = np.isfinite(high)
        self.origin = np.select([self.has_low, self.has_high], [low, high], 0)
        # Between two bounds, the cells of every level must fit exactly.
        self.most_doublings = np.maximum(np.round(np.log2(rows.lengths / finest)), 0)
        self.finest_sides = np.full(len(low), finest)
        for k in np.flatnonzero(np.isfinite(rows.lengths)):
            self.finest_sides[k] = rows.lengths[k] / 2 ** self.most_doublings[k]
        self.extent = rows.extent - rows.whiten @ self.origin
        longest = np.ptp(self.extent, axis=0).max()
        self.top = max(math.ceil(math.log2(longest / _CELLS_ACROSS / finest)), 0)

    def sides(self, level: int) -> np.ndarray:
        return self.finest_sides * 2 ** np.minimum(level, self.most_doublings)

    def covering(self) -> np.ndarray:
        """The cells of the coarsest lattice, (m, d)."""
        ends = np.floor(self.extent / self.sides(self.top)) + np.array([[-_MARGIN], [_MARGIN + 1]])
        ends = np.clip(ends, *self._ends(self.top))
        return grid_nodes([np.arange(first, last) for first, last in ends.T])

    def halved(
        self, indices: np.ndarray, parts: np.ndarray, level: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cells of the next finer lattice, and the part of each that these hand down to it."""
        shares = np.array([math.comb(self.order, j) for j in range(self.order + 1)])
        shares = shares / 2 ** (self.order - 1)
        steps = np.arange(self.order + 1) - self.order // 2
        first, last = self._ends(level - 1)
        for k in np.flatnonzero(level <= self.most_doublings):
            is_worth_it = parts > self.least_part
            indices = indices[is_worth_it]
            places = (2 * indices[:, k, None] + steps).ravel()
            indices = np.repeat(indices, len(steps), axis=0)
            indices[:, k] = _mirrored(places, first[k], last[k])
            own, place = cells.distinct(indices)
            parts = np.bincount(place, np.outer(parts[is_worth_it], shares).ravel())
            indices = indices[own]
        return indices, parts

    def _ends(self, level: int) -> np.ndarray:
        """The indices at the bounds, (2, d)."""
        across = 2 ** np.maximum(self.most_doublings - level, 0)
        first = np.where(self.has_low, 0, -np.inf)
        return np.array([first, np.where(self.has_high & ~self.has_low, 0, across)])


def _mirrored(places: np.ndarray, first: float, last: float) -> np.ndarray:
    """The cells within the bounds that these are images of."""
    return bounds.Axis(first, last, ("reflect", "reflect")).folded(places + 0.5) - 0.5
