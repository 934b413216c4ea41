"""Sums over all pairs of a polynomial with compact support, in one dimension."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.engine.sample import Sample


def polynomial_pair_sum(sample: Sample, kernel: Polynomial, half_width: float) -> float:
    """The sum of v_i v_j kernel(u_ij / half_width) over all i and j with |u_ij| < half_width.

    The kernel must be even. Running totals of powers make this exact in O(n log n); taking
    the powers within cells one half-width long keeps them from cancelling.
    """
    x, weights = sample.local.rows[:, 0], sample.local.weights
    if weights is None:
        x, v = np.sort(x), np.full(len(x), 1 / len(x))
    else:
        order = np.argsort(x)
        x, v = x[order], weights[order] / weights.sum()
    position = (x - x[len(x) // 2]) / half_width
    cell = np.floor(position)
    t = position - cell - 0.5
    # The rows after row i that it reaches are the rest of its cell and the start of the next.
    cell_end = np.searchsorted(cell, cell, "right")
    reach_end = np.maximum(np.searchsorted(position, position + 1), cell_end)

    total, powers = 0.0, v.copy()
    for k in range(kernel.degree() + 1):
        running = np.concatenate([[0], np.cumsum(powers)])
        taylor = kernel.deriv(k) / math.factorial(k)
        same, following = running[cell_end] - running[1:], running[reach_end] - running[cell_end]
        total += float((v * (taylor(-t) * same + taylor(1 - t) * following)).sum())
        powers *= t
    return 2 * total + float(kernel(0) * (v * v).sum())
