"""The functions of a pair's difference that cross-validation sums, in space and in frequency."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.kernels.gaussian import laplacian_polynomial

#: A search asks for the same few functions at each step, so this many are kept.
_KEPT = 16


class Radial(NamedTuple):
    """g(u) = p(q) phi_A(u) + half phi_(A/2)(u), with q = u' A^-1 u.

    p(q) phi_A is phi_A after `laplacians` Laplacians in whitened coordinates. Only one of
    `laplacians` and `half` may be non-zero. The second term costs no second exponential.
    `lower` holds the multiples of phi_A after 0, 1, ... Laplacians that are added to the first.
    """

    laplacians: int = 0
    half: float = 0.0
    lower: tuple[float, ...] = ()

    @classmethod
    def of_polynomial(cls, p: Polynomial, d: int) -> tuple["Radial", float]:
        """The g of which p(q) phi_A is a multiple, and that multiple."""
        multiples = np.linalg.solve(_laplacians(d, p.degree()), p.coef.astype(float))
        return cls(p.degree(), lower=tuple(multiples[:-1] / multiples[-1])), float(multiples[-1])

    @property
    def _multiples(self) -> np.ndarray:
        return np.append(self.lower or np.zeros(self.laplacians), 1.0)

    def at_zero(self, d: int) -> float:
        """g(0) / phi_A(0)."""
        return float(self.in_space(d).polynomial[0]) + self.half * 2 ** (d / 2)

    @lru_cache(_KEPT)  # noqa: B019
    def in_space(self, d: int) -> "DecayingPolynomial":
        """g / phi_A(0) as a function of q."""
        polynomial = _laplacians(d, self.laplacians) @ self._multiples
        return DecayingPolynomial(0.5, polynomial, self.half * 2 ** (d / 2))

    @lru_cache(_KEPT)  # noqa: B019
    def in_frequency(self) -> "DecayingPolynomial":
        """g's Fourier transform as a function of q = w' A w."""
        if self.half:
            return DecayingPolynomial(0.25, np.array([self.half]), 1.0)
        signs = (-1.0) ** np.arange(self.laplacians + 1)
        return DecayingPolynomial(0.5, signs * self._multiples, 0.0)


@cache
def _laplacians(d: int, most: int) -> np.ndarray:
    """Column k holds the coefficients of p for k Laplacians."""
    columns = [np.pad(laplacian_polynomial(d, k).coef, (0, most - k)) for k in range(most + 1)]
    return np.column_stack(columns)


@dataclass(frozen=True)
class DecayingPolynomial:
    """f(q) = e (polynomial(q) + square e), with e = exp(-decay q)."""

    decay: float
    polynomial: np.ndarray  # constant first
    square: float

    @property
    def stretch(self) -> float:
        """The backends' variable is t = stretch q, so that e = exp2(-t)."""
        return self.decay / math.log(2)

    @cached_property
    def slope(self) -> np.ndarray:
        """The polynomial of df/dq."""
        derivative = (self.polynomial * np.arange(len(self.polynomial)))[1:]
        return np.append(derivative, 0) - self.decay * self.polynomial

    def table(self) -> np.ndarray:
        """f and df/dq, in the form of `Summand.radial`."""
        powers = np.arange(len(self.polynomial))
        in_t = np.array([self.polynomial, self.slope]) / self.stretch**powers
        return np.column_stack([[self.square, -2 * self.decay * self.square], in_t])
