"""Piecewise polynomial kernels on a regular grid in one dimension, exactly, from cell moments.

The ends of the kernel's pieces fall at the same few places in every cell of the grid. Between
those places the kernel at any node is one polynomial, so the rows' powers there are enough.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.engine.report import Step, record
from gpukde.engine.sample import Sample
from gpukde.kernels.profile import Profile

#: The most cells that a kernel may span.
_MOST_CELLS = 2048


def serves(sample: Sample, scale: float, profile: Profile, axis: np.ndarray) -> bool:
    if profile.decays or sample.settings.route not in ("auto", "scatter") or len(axis) < 2:
        return False
    step = scale * (axis[-1] - axis[0]) / (len(axis) - 1)
    cells = np.ptp(profile.breaks) / step
    # Nodes are placed by their index, and powers across a cell must not cancel.
    steady = 1e-14 * scale * np.abs(axis).max() < sample.settings.rtol
    worthwhile = sample.settings.route == "scatter" or len(sample.rows) > 8 * len(axis)
    return bool(2 < cells < _MOST_CELLS and steady and worthwhile)


def sums_on_grid(sample: Sample, scale: float, profile: Profile, axis: np.ndarray) -> np.ndarray:
    """At each node, the sum over the rows of weight times profile(scale (node - row))."""
    sources = sample.sources(sample.settings.backend_for(len(sample.rows) * len(axis) / 64))
    backend, spacing = sources.backend, (axis[-1] - axis[0]) / (len(axis) - 1)
    step = scale * spacing
    # Node j sees the rows from j + breaks[-1] to j + breaks[0], in cells. Cells start a little
    # off the nodes, so that no piece ends on the edge of one.
    breaks = -np.array(profile.breaks) / step
    offset = next(
        o for o in np.arange(0.5, 1, 0.07) if (np.abs((breaks + o) % 1 - 0.5) < 0.49).all()
    )
    breaks += offset
    first, last = math.floor(breaks[-1]), math.floor(breaks[0])
    splits, terms = np.unique(breaks % 1), max(len(piece.coefficients) for piece in profile.pieces)
    found = backend.xp.zeros((len(axis) + last - first, len(splits) + 1, terms))
    origin = float(axis[0] + (first - offset) * spacing)
    backend.moments(sources.rows, sources.weights, origin, float(1 / spacing), splits, found)
    record(Step("scatter", backend.name, "float64", sources.n, len(axis), {}, "moments of cells"))

    found, result = backend.to_host(found), np.zeros(len(axis))
    at_start = (offset - np.arange(first, last + 1)) * step
    for part, (low, high) in enumerate(pairwise([0, *splits, 1])):
        middle, taps = at_start - (low + high) / 2 * step, np.zeros((terms, len(at_start)))
        for piece in profile.pieces:
            own, taylor = (
                (piece.low <= middle) & (middle < piece.high),
                Polynomial(piece.coefficients),
            )
            for power in range(terms):
                taps[power, own] = taylor(at_start[own] - piece.origin)
                taylor = taylor.deriv() * (-step / (power + 1))
        for power in range(terms):
            result += np.correlate(found[:, part, power], taps[power])
    return result * (1.0 if sample.weights is None else np.abs(sample.weights).max())
