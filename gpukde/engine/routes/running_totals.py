"""Sums of a piecewise polynomial on a line, from running totals of the sorted rows' powers.

Powers are taken within cells about as long as the longest piece, which keeps them from cancelling.
"""

import math

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval

from gpukde.backends.base import Array
from gpukde.data.sources import Sources
from gpukde.engine.pricing.jobs import FactorJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.factor_tiles import FactorTiles
from gpukde.kernels.factors import Argument
from gpukde.kernels.profile import Piece, Profile

#: Sorting a row or a target takes as long as so many pairs, if most of those are pruned.
PAIRS_EACH = 2000
#: The share of the tolerance that a sum's bound may take.
_BOUNDED_SHARE = 0.5
#: The rounding of one addition to a total, or of one position.
_ROUNDING = 2e-16
#: Rounding may put a row on the wrong side of a jump that is this near, relative to its position.
_AT_JUMP = 1e-12
#: It moves a row and a point apart by less than this, likewise.
_APART = 4 * _ROUNDING
#: Cells are this many times as long as the longest piece, so that no rounding makes it meet three.
_CELL_ROOM = 1.01


class RunningTotals(Route[FactorJob]):
    name = "pruned"
    reason = "the kernel has no lattice route; running totals serve most targets"

    def is_asked_for(self) -> bool:
        return self.job.algorithm == "auto"

    def why_not(self) -> str | None:
        factor, *others = self.job.request.kernel.factors
        if others or self.job.sources.d > 1 or factor.argument != Argument.COORDINATE:
            return "needs one factor on a line"
        is_polynomial = not factor.profile.decays and all(
            piece.high - piece.low < math.inf or not piece.coefficients[1:].any()
            for piece in factor.profile.pieces
        )
        return None if is_polynomial else "needs pieces of polynomial with constant tails"

    def price(self) -> float:
        job = self.job
        return PAIRS_EACH * (job.sources.n + job.m) * FactorTiles(job).pair_time

    def run(self) -> Array:
        job = self.job
        xp = self.job.sources.backend.xp
        whiten, (factor,) = job.request.kernel
        sums, errors = Line(job.sources, whiten[0, 0], factor.profile).sums_at(job.targets[:, 0])
        unsure = xp.flatnonzero(~(errors <= _BOUNDED_SHARE * job.request.tolerance * xp.abs(sums)))
        sums[unsure] = FactorTiles(job).sums_at(job.targets.take(unsure, axis=0))
        return xp.log(xp.maximum(sums, 0)) if job.request.log else sums


class Line:
    """The sorted rows x, in the kernel's units. totals[k, i] adds weight offset^k before row i."""

    def __init__(self, sources: Sources, scale: float, profile: Profile) -> None:
        self.backend = sources.backend
        self.profile = profile
        self.scale = float(scale)
        xp = sources.backend.xp
        n = sources.n
        if len(sources.weights) == 1:  # Sorting is far faster than finding the order.
            rows = sources.rows[:, 0].copy()
            rows.sort()
            powers = xp.zeros(n) + sources.weights
        else:
            order = xp.argsort(sources.rows[:, 0])
            rows = sources.rows[:, 0][order]
            powers = sources.weights[order]
        self.centre = float(rows[n // 2])
        self.mass = float(xp.abs(powers).sum())
        self.heaviest = float(xp.abs(sources.weights).max())
        lengths = [piece.high - piece.low for piece in profile.pieces]
        longest = max((length for length in lengths if length < math.inf), default=1.0)
        self.width = _CELL_ROOM * float(longest)
        self.x = (rows - self.centre) * self.scale
        middles = (xp.floor(self.x / self.width) + 0.5) * self.width  # of each row's cell
        # A far row's may be rounded many cells away, and such an offset would swamp the totals.
        self.middles = xp.where(xp.abs(self.x - middles) <= self.width, middles, self.x)
        ends_cell = xp.ones(n, bool)
        ends_cell[:-1] = self.middles[1:] != self.middles[:-1]
        cell = xp.zeros(n, np.int64)
        cell[1:] = xp.cumsum(ends_cell[:-1])
        self.cell_ends = (xp.flatnonzero(ends_cell) + 1).take(cell)  # the row after its cell
        offsets = self.x - self.middles
        self.totals = xp.zeros((profile.terms, n + 1))
        for k in range(profile.terms):
            self.totals[k, 1:] = xp.cumsum(powers)
            powers *= offsets

    def sums_at(self, points: Array) -> tuple[Array, Array]:
        """Sums of weight times profile(scale (point - row)), and their error bounds, each (m,)."""
        xp = self.backend.xp
        order = xp.argsort(points)
        sums = xp.zeros(len(points))
        errors = xp.zeros(len(points))

        def task(part: slice) -> None:
            index = order[part]
            sums[index], errors[index] = self._sums_in_order(points[index])

        self.backend.by_chunk(task, len(points))
        return sums, errors

    def _sums_in_order(self, points: Array) -> tuple[Array, Array]:
        xp = self.backend.xp
        y = (points - self.centre) * self.scale
        sums = xp.zeros(len(y))
        errors = xp.zeros(len(y))
        breaks = self.profile.breaks
        places = {edge: y - float(edge) for edge in breaks}
        # Rows that rounding may have put out of reach are taken in, and so count in the errors.
        slack = _APART * xp.abs(y)
        places[breaks[0]] += slack
        places[breaks[-1]] -= slack
        ends = {edge: xp.searchsorted(self.x, place, "right") for edge, place in places.items()}
        for piece in self.profile.pieces:
            # low <= y - x < high, so the piece's high end meets the first of its rows.
            first = ends[piece.high]
            last = ends[piece.low]
            if piece.high - piece.low == math.inf:
                weight = self.totals[0].take(last) - self.totals[0].take(first)
                sums += float(piece.coefficients[0]) * weight
            else:  # A piece is no longer than a cell, so it meets at most two.
                split = xp.minimum(self._of_rows(self.cell_ends, first), last)
                sums += self._in_cell(piece, y, first, split) + self._in_cell(piece, y, split, last)
            # The powers of the distances within two cells bound the sizes of the terms.
            size = float(polyval(2.5 * self.width, np.abs(piece.coefficients)))
            errors += (
                (last - first) * size * _ROUNDING * (self.mass + 8 * xp.abs(y) * self.heaviest)
            )
        for edge, end in ends.items():
            if self.profile.jumps_at(edge):
                before = xp.abs(self._of_rows(self.x, xp.maximum(end - 1, 0)) - (y - float(edge)))
                after = xp.abs(self._of_rows(self.x, end) - (y - float(edge)))
                errors[xp.minimum(before, after) < _AT_JUMP * (1 + xp.abs(y))] = math.inf
        return sums, errors

    def _in_cell(self, piece: Piece, y: Array, first: Array, last: Array) -> Array:
        """Over some rows of one cell: p(u - offset) = sum of p^(k)(u) (-offset)^k / k!."""
        xp = self.backend.xp
        u = y - self._of_rows(self.middles, first) - float(piece.origin)
        u = xp.clip(u, -2 * self.width, 2 * self.width)  # It is larger only if there are no rows.
        polynomial = Polynomial(piece.coefficients)
        result = xp.zeros(len(y))
        for k in range(len(piece.coefficients)):
            *lower, taylor = (polynomial.deriv(k).coef * (-1) ** k / math.factorial(k)).tolist()
            for coefficient in reversed(lower):
                taylor = taylor * u + coefficient
            result += taylor * (self.totals[k].take(last) - self.totals[k].take(first))
        return result

    def _of_rows(self, values: Array, index: Array) -> Array:
        """The rows' values at these indices. One past the end stands for the last row."""
        return values.take(self.backend.xp.minimum(index, len(values) - 1))
