"""Polynomials in several variables. A monomial lists its axes: (0, 0, 1) is y0^2 y1."""

from collections import defaultdict

from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.tensors import entries

#: The coefficient of each monomial.
Polynomial = dict[Monomial, float]


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for first, x in a.items():
        for second, y in b.items():
            result[tuple(sorted(first + second))] += x * y
    return dict(result)


def second_moments(d: int, diagonal: bool) -> tuple[Monomial, ...]:
    """The monomials of degree 2, or with `diagonal` only the squares."""
    return tuple(axes for axes in entries(d, 2) if axes[0] == axes[1] or not diagonal)
