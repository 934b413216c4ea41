"""B-spline windows, which carry points to a lattice and back, and the error they cause.

Spacings are in bandwidths. Spreading with a window of order p leaves a copy of each
frequency w at w +- 2 pi / spacing, smaller by (w / (2 pi / spacing -+ w))^p. Every bound
here is that alias, weighted by the Gaussian's transform.
"""

import math
from functools import cache

import numpy as np

#: The widths of window, in nodes, that the planner chooses among.
ORDERS = (4, 6, 8, 12)

#: The local error bound is a multiple of the sum taken with a kernel this much wider.
ENVELOPE = 1.25

#: The spacings that are tried.
_SPACINGS = np.geomspace(0.004, 0.8, 96)
#: Nodes for integrals over the Gaussian's transform, which is below 1e-31 beyond them.
_FREQUENCIES = np.linspace(-12, 12, 121)
#: The distances from a source at which its error is held to the envelope.
_DISTANCES = np.arange(0, 7.6, 0.25)
#: Each axis has an alias on both sides, at both ends of a pair. A tenth more is for further copies.
ALIASES_PER_AXIS = 4.4


@cache
def coefficients(order: int) -> np.ndarray:
    """Table, shape (order, order): node j gets the weight sum_k table[k, j] t^k.

    t in [0, 1) is the point's offset in its cell, and node 0 is the first of the stencil.
    """
    table = np.zeros((order, order))
    for node, power in np.ndindex(order, order):
        start = order - 1 - node
        table[power, node] = (
            math.comb(order - 1, power)
            * sum(
                (-1) ** i * math.comb(order, i) * (start - i) ** (order - 1 - power)
                for i in range(start + 1)
            )
            / math.factorial(order - 1)
        )
    return table


def transform(order: int, cycles_per_node: np.ndarray) -> np.ndarray:
    """The window's Fourier transform."""
    return np.sinc(cycles_per_node) ** order


def cut_off_error(spacing: float, derivative: int = 0) -> float:
    """The share of the kernel's transform that lies beyond the lattice's frequencies."""
    nyquist = math.pi / spacing
    return nyquist**derivative * math.exp(-(nyquist**2) / 2)


def point_spacing(order: int, tolerance: float, d: int, derivative: int = 0) -> float | None:
    """The widest spacing at which a sum errs by under `tolerance` times its envelope."""
    return _widest(_point_errors(order, d, derivative), tolerance)


def point_error(order: int, spacing: float, d: int, derivative: int = 0) -> float:
    """The share of its envelope by which a sum may err, up to this spacing."""
    return float(_point_errors(order, d, derivative)[np.searchsorted(_SPACINGS, spacing)])


def spacing_for_cut_off(error: float, derivative: int = 0) -> float | None:
    """The widest spacing whose `cut_off_error` is below this."""
    return _widest(_cut_off_errors(derivative), error)


def pair_spacing(order: int, tolerance: float, d: int, derivative: int = 0) -> float | None:
    """The widest spacing at which a sum over pairs errs by under `tolerance` of itself."""
    return _widest(_pair_errors(order, d, derivative), tolerance)


def _widest(errors: np.ndarray, tolerance: float) -> float | None:
    fits = int(np.searchsorted(errors, tolerance))
    return float(_SPACINGS[fits - 1]) if fits else None


def _aliases(order: int, d: int, derivative: int) -> np.ndarray:
    """Quadrature terms, shape (spacings, frequencies), of the alias on one side."""
    w = _FREQUENCIES
    cycles = np.clip(_SPACINGS[:, None] * w / (2 * math.pi), -0.5, 0.5)
    gaussian = np.exp(-(w**2) / 2) * (w[1] - w[0]) / math.sqrt(2 * math.pi)
    shares = (cycles / (1 - cycles)) ** order
    return ALIASES_PER_AXIS * d * gaussian * shares * (w**2 + d) ** (derivative / 2)


@cache
def _cut_off_errors(derivative: int) -> np.ndarray:
    return np.array([cut_off_error(spacing, derivative) for spacing in _SPACINGS])


@cache
def _pair_errors(order: int, d: int, derivative: int) -> np.ndarray:
    return _aliases(order, d, derivative).sum(axis=1)


@cache
def _point_errors(order: int, d: int, derivative: int) -> np.ndarray:
    waves = np.exp(1j * _FREQUENCIES[:, None] * _DISTANCES)
    error = np.abs(np.einsum("sw,wx->sx", _aliases(order, d, derivative), waves))
    # What the cut-off adds does not fall with distance, and is allowed for separately.
    error -= ALIASES_PER_AXIS * d * _cut_off_errors(derivative)[:, None]
    worst = (error * np.exp(_DISTANCES**2 / (2 * ENVELOPE**2))).max(axis=1)
    return np.maximum.accumulate(np.maximum(worst, _pair_errors(order, d, derivative)))
