"""The Gaussian kernel: its normalisation, derivatives and tail bounds.

phi_A is the N(0, A) density. Distances are in bandwidths: y = W u, with W' W = A^-1.
"""

import math
import sys
from collections import defaultdict
from functools import cache, lru_cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

#: A product of coordinates, as their sorted axes: (0, 0, 2) is y_0^2 y_2 and () is 1.
Monomial = tuple[int, ...]

#: Backends work in base 2: exp(-|y|^2 / 2) = exp2(-|BASE2 y|^2).
BASE2 = math.sqrt(0.5 / math.log(2))
#: A whitener with more `cancellation` than this would have lost over 3 digits, and is refined.
_THIN = 30.0
#: The bounds on a tail hold only beyond the kernel's last wave, so no looser tolerance is used.
_LOOSEST = 0.1


def whitener(covariance: np.ndarray) -> np.ndarray:
    """The lower-triangular W, shape (d, d), with W' W = covariance^-1."""
    if len(covariance) == 1 and covariance[0, 0] > 0:  # A search on a line asks hundreds of times.
        return 1 / np.sqrt(covariance, dtype=float)
    return _whitener(np.asarray(covariance, float).tobytes(), len(covariance)).copy()


def widths_along_axes(H: np.ndarray) -> np.ndarray:
    """The kernel's standard deviation along each axis, with the other coordinates held: (d,)."""
    return 1 / np.linalg.norm(whitener(H), axis=0)


@lru_cache(16)  # A search asks for the same few many times at each step.
def _whitener(entries: bytes, d: int) -> np.ndarray:
    covariance = np.frombuffer(entries).reshape(d, d)
    # Inverting the correlation's factor keeps axes with very different units accurate.
    scale = np.sqrt(covariance.diagonal())
    factor = np.linalg.cholesky(covariance / scale / scale[:, None])
    whiten = np.tril(np.linalg.inv(factor)) / scale
    if cancellation(whiten) > _THIN:
        # That lost twice the digits that whitening does. What is left of the covariance is
        # nearly the identity, whose factor loses none.
        remainder = np.linalg.cholesky(in_coordinates(whiten, covariance))
        whiten = np.tril(np.linalg.inv(remainder)) @ whiten
    return whiten


def cancellation(whiten: np.ndarray) -> float:
    """The most by which the products in y = whiten u can outweigh y, in length.

    It is 1 for a diagonal matrix, and about (2 / (1 - r))^(1/2) for a correlation r near 1.
    """
    if np.count_nonzero(whiten) == len(whiten):
        return 1.0
    whiten = whiten / np.abs(whiten).max(axis=0)  # The data's units play no part.
    products = np.abs(whiten) @ np.abs(np.linalg.inv(whiten))
    # The largest sums of a column and of a row bound the largest singular value.
    return math.sqrt(products.sum(axis=0).max() * products.sum(axis=1).max())


def in_coordinates(matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """matrix covariance matrix', keeping the digits of a thin covariance that `matrix` whitens."""
    widths = np.sqrt(covariance.diagonal())
    plain = matrix @ covariance @ matrix.T
    if ((np.abs(matrix) @ widths / _THIN) ** 2 <= plain.diagonal()).all():  # Little has cancelled.
        return plain
    units = np.ldexp(1.0, np.frexp(widths)[1])  # Powers of 2 are exact.
    matrix = matrix * units
    covariance = covariance / units / units[:, None]
    # The first product cancels. That of the leading bits is exact, and the rest is small.
    matrix_lead = _leading_bits(matrix)
    covariance_lead = _leading_bits(covariance)
    rest = matrix_lead @ (covariance - covariance_lead).T + (matrix - matrix_lead) @ covariance.T
    return (matrix_lead @ covariance_lead.T + rest) @ matrix.T


def _leading_bits(matrix: np.ndarray) -> np.ndarray:
    """Each row, rounded to so few bits that the inner product of two such rows is exact."""
    bits = (sys.float_info.mant_dig - len(matrix).bit_length()) // 2
    step = np.ldexp(1.0, np.frexp(np.abs(matrix).max(axis=1, keepdims=True))[1] - bits)
    return np.round(matrix / step) * step


def ratios(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """The variances of A over those of B in their principal directions, ascending."""
    if len(A) == 1:
        return A[0] / B[0]
    return np.linalg.eigvalsh(in_coordinates(whitener(B), A))


def log_peak(whiten: np.ndarray) -> float:
    """log phi_A(0), from the whitener of A."""
    return float(np.log(whiten.diagonal()).sum()) - 0.5 * len(whiten) * math.log(2 * math.pi)


def times_axis(monomial: Monomial, k: int) -> Monomial:
    return tuple(sorted((*monomial, k)))


def over_axis(monomial: Monomial, k: int) -> Monomial:
    at = monomial.index(k)
    return monomial[:at] + monomial[at + 1 :]


def derivative_polynomial(directions: np.ndarray) -> dict[Monomial, float]:
    """The polynomial p for which differentiating exp(-|y|^2 / 2) gives p(y) exp(-|y|^2 / 2).

    One derivative is taken along each row of `directions`, shape (order, d).
    """
    polynomial: dict[Monomial, float] = {(): 1.0}
    for direction in directions:
        # d/dy_k turns p into dp/dy_k - y_k p.
        result: dict[Monomial, float] = defaultdict(float)
        for k in np.flatnonzero(direction).tolist():
            for monomial, coefficient in polynomial.items():
                result[times_axis(monomial, k)] -= direction[k] * coefficient
                if k in monomial:
                    result[over_axis(monomial, k)] += direction[k] * coefficient * monomial.count(k)
        polynomial = dict(result)
    return polynomial


def derivative_at_zero(axes: Monomial) -> float:
    """The derivative of exp(-|y|^2 / 2) along these axes, at 0."""
    counts = [axes.count(k) for k in set(axes)]
    return float(math.prod(0 if c % 2 else math.prod(range(-1, -c, -2)) for c in counts))


@cache
def laplacian_polynomial(d: int, power: int) -> Polynomial:
    """The polynomial p with Laplacian^power exp(-q / 2) = p(q) exp(-q / 2), q = |y|^2."""
    q = Polynomial([0.0, 1.0])
    p = Polynomial([1.0])
    for _ in range(power):
        first = p.deriv() - p / 2
        p = 4 * q * (first.deriv() - first / 2) + 2 * d * first
    return p


def reach(tolerance: float, order: int = 0) -> float:
    """The distance beyond which a derivative of exp(-|y|^2 / 2) is below `tolerance`."""
    return _reach(math.log(min(tolerance, _LOOSEST)), order)


def _reach(log_tolerance: float, order: int) -> float:
    # A derivative is below (q + order)^(order / 2) exp(-q / 2). A few steps solve that for q.
    squared = base = -2 * log_tolerance
    for _ in range(3):
        squared = base + order * math.log(squared + order)
    return math.sqrt(squared)


def reach_for_peak(tolerance: float, d: int, order: int = 0) -> float:
    """The distance beyond which all sources together add under `tolerance` of the peak sum.

    Beyond r, exp(-q / 2) <= exp(-r^2 (1 - 1/s^2) / 2) exp(-q / (2 s^2)). The sum of the
    last factor is a smoothing of the estimate, so it is at most s^d times the peak.
    """
    # Any s above 1 gives a true bound, and this one gives nearly the shortest.
    s = max(reach(tolerance, order) / math.sqrt(d), 1) + 0.5
    log_tolerance = min(math.log(tolerance) - d * math.log(s), math.log(_LOOSEST))
    return _reach(log_tolerance, order) / math.sqrt(1 - 1 / s**2)


@cache
def exp2_coefficients(bits: int) -> tuple[float, ...]:
    """A polynomial for 2^t on [-1/2, 1/2], constant first, for floats of 32 or 64 bits.

    The relative errors are 1e-7 and 2e-14.
    """
    fit = Chebyshev.interpolate(np.exp2, {32: 5, 64: 9}[bits], domain=[-0.5, 0.5])
    return tuple(float(c.real) for c in fit.convert(kind=Polynomial).coef)
