"""Sums of a piecewise polynomial on a line, from running totals of the sorted rows' powers.

Powers are taken within cells as long as the longest piece, which keeps them from cancelling.
"""

import math

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval

from gpukde.backends.threads import run_all, slices
from gpukde.data.sample import Sample
from gpukde.kernels.profile import Piece, Profile


def can_serve(profile: Profile) -> bool:
    """Only a constant may go on for ever."""
    return not profile.decays and all(
        piece.high - piece.low < math.inf or not piece.coefficients[1:].any()
        for piece in profile.pieces
    )


def sums(
    sample: Sample, scale: float, profile: Profile, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sums of weight times profile(scale (point - row)), and bounds on their errors, each (m,)."""
    line, order = _Line(sample, scale, profile), np.argsort(points)
    values, errors = np.zeros((2, len(points)))

    def task(part: slice) -> None:
        values[order[part]], errors[order[part]] = line.sums_at(points[order[part]])

    run_all(task, slices(len(points), len(points) >> 15), sample.settings.threads)
    return values, errors


def polynomial_pair_sum(sample: Sample, kernel: Polynomial, half_width: float) -> float:
    """The sum of v_i v_j kernel(u_ij / half_width), for an even kernel that ends at 1."""
    local, profile = sample.local, Profile.of(kernel, 0, 1).two_sided()
    found = sums(local, 1 / half_width, profile, local.rows[:, 0])[0]
    return float((local.shares * found).sum() / local.total)


class _Line:
    """The sorted rows x, in the kernel's units. totals[k, i] adds weight offset^k before row i."""

    def __init__(self, sample: Sample, scale: float, profile: Profile) -> None:
        if sample.weights is None:
            rows, powers = np.sort(sample.rows[:, 0]), np.ones(sample.n)
        else:
            order = np.argsort(sample.rows[:, 0])
            rows, powers = sample.rows[order, 0], sample.weights[order]
        self.profile, self.scale, self.centre = profile, scale, rows[len(rows) // 2]
        self.mass, self.heaviest = np.abs(powers).sum(), sample.heaviest
        lengths = [piece.high - piece.low for piece in profile.pieces]
        self.width = max((length for length in lengths if length < math.inf), default=1.0)
        self.x = (rows - self.centre) * scale
        self.middles = (np.floor(self.x / self.width) + 0.5) * self.width  # of each row's cell
        ends = np.append(np.flatnonzero(np.diff(self.middles)) + 1, len(rows))
        self.cell_ends = np.repeat(ends, np.diff(ends, prepend=0))
        offsets = self.x - self.middles
        self.totals = np.zeros((profile.terms, len(rows) + 1))
        for total in self.totals:
            np.cumsum(powers, out=total[1:])
            powers *= offsets

    def sums_at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.x, (points - self.centre) * self.scale
        values, errors = np.zeros((2, len(y)))
        ends = {edge: np.searchsorted(x, y - edge, "right") for edge in self.profile.breaks}
        for piece in self.profile.pieces:
            # low <= y - x < high, so the piece's high end meets the first of its rows.
            first, last = ends[piece.high], ends[piece.low]
            if piece.high - piece.low == math.inf:
                values += piece.coefficients[0] * (self.totals[0, last] - self.totals[0, first])
            else:
                split = np.minimum(self.cell_ends.take(first, mode="clip"), last)
                values += self._in_cell(piece, y, first, split) + self._in_cell(
                    piece, y, split, last
                )
            # Each addition to a total rounds, and so does each position.
            size = polyval(2.5 * self.width, np.abs(piece.coefficients))
            errors += (last - first) * size * 2e-16 * (self.mass + 8 * np.abs(y) * self.heaviest)
        for edge, end in ends.items():
            if _jumps(self.profile, edge):  # Rounding decides which side a row on the jump is on.
                near = np.abs(x.take([end - 1, end], mode="clip") - (y - edge)).min(axis=0)
                errors[near < 1e-12 * (1 + np.abs(y))] = math.inf
        return values, errors

    def _in_cell(self, piece: Piece, y: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Over the rows a to b of one cell: p(u - offset) = sum of p^(k)(u) (-offset)^k / k!."""
        u = y - self.middles.take(a, mode="clip") - piece.origin
        u = np.clip(u, -2 * self.width, 2 * self.width)  # It is larger only if there are no rows.
        polynomial, result = Polynomial(piece.coefficients), np.zeros(len(y))
        for k, total in enumerate(self.totals[: len(piece.coefficients)]):
            taylor = polynomial.deriv(k).coef * (-1) ** k / math.factorial(k)
            result += polyval(u, taylor) * (total.take(b) - total.take(a))
        return result


def _jumps(profile: Profile, edge: float) -> bool:
    return math.isfinite(edge) and bool(abs(profile(edge + 1e-9) - profile(edge - 1e-9)) > 1e-7)
