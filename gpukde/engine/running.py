"""Sums of a piecewise polynomial on a line, from running totals of the sorted rows' powers.

Powers are taken within cells as long as the longest piece, which keeps them from cancelling.
"""

import math

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval

from gpukde.backends.threads import run_all, slices
from gpukde.engine.sample import Sample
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
    rows, weights = sample.rows[:, 0], sample.weights
    if weights is None:
        rows, weights = np.sort(rows), np.ones(1)
    else:
        order = np.argsort(rows)
        rows, weights = rows[order], weights[order]
    centre, pieces = rows[len(rows) // 2], profile.pieces
    width = max((p.high - p.low for p in pieces if p.high - p.low < math.inf), default=1.0)
    x = (rows - centre) * scale
    cell = np.floor(x / width)
    totals = np.zeros((max(len(piece.coefficients) for piece in pieces), len(x) + 1))
    powers, offsets = weights + np.zeros(len(x)), x - (cell + 0.5) * width
    mass, heaviest = np.abs(powers).sum(), np.abs(weights).max()
    for total in totals:
        np.cumsum(powers, out=total[1:])
        powers *= offsets
    starts = np.append(np.flatnonzero(np.diff(cell)) + 1, len(x))
    cell_ends = np.repeat(starts, np.diff(starts, prepend=0))

    order, (values, errors) = np.argsort(points), np.zeros((2, len(points)))

    def task(part: slice) -> None:
        y = (points[order[part]] - centre) * scale
        value, error = np.zeros((2, len(y)))
        ends = {edge: np.searchsorted(x, y - edge, "right") for edge in profile.breaks}
        for piece in pieces:
            first, last = ends[piece.high], ends[piece.low]
            if piece.high - piece.low == math.inf:
                value += piece.coefficients[0] * (totals[0, last] - totals[0, first])
            else:
                split = np.minimum(cell_ends.take(first, mode="clip"), last)
                for a, b in (first, split), (split, last):
                    place = y - (cell.take(a, mode="clip") + 0.5) * width - piece.origin
                    value += _polynomial_sum(
                        piece, totals, a, b, np.clip(place, -2 * width, 2 * width)
                    )
            # Each addition to a total rounds, and so does each position.
            size = polyval(2.5 * width, np.abs(piece.coefficients))
            error += (last - first) * size * 2e-16 * (mass + 8 * np.abs(y) * heaviest)
        for edge, end in ends.items():
            if _jumps(profile, edge):  # Rounding decides which side a row on the jump is on.
                near = np.abs(x.take([end - 1, end], mode="clip") - (y - edge)).min(axis=0)
                error[near < 1e-12 * (1 + np.abs(y))] = math.inf
        values[order[part]], errors[order[part]] = value, error

    run_all(task, slices(len(points), len(points) >> 15), sample.settings.threads)
    return values, errors


def polynomial_pair_sum(sample: Sample, kernel: Polynomial, half_width: float) -> float:
    """The sum of v_i v_j kernel(u_ij / half_width), for an even kernel that ends at 1."""
    local, profile = sample.local, Profile.of(kernel, 0, 1).two_sided()
    total = local.n if local.weights is None else local.weights.sum()
    found = sums(local, 1 / half_width, profile, local.rows[:, 0])[0]
    return float((local.shares * found).sum() / total)


def _jumps(profile: Profile, edge: float) -> bool:
    return math.isfinite(edge) and bool(abs(profile(edge + 1e-9) - profile(edge - 1e-9)) > 1e-7)


def _polynomial_sum(
    piece: Piece, totals: np.ndarray, a: np.ndarray, b: np.ndarray, place: np.ndarray
) -> np.ndarray:
    """Over the rows from a to b of one cell, whose middle the piece sees at `place`."""
    polynomial, result = Polynomial(piece.coefficients), np.zeros(len(a))
    for k in range(len(piece.coefficients)):
        taylor = polynomial.deriv(k).coef * (-1) ** k / math.factorial(k)
        result += polyval(place, taylor) * (totals[k].take(b) - totals[k].take(a))
    return result
