"""The functions of a pair's difference that cross-validation sums, in space and in frequency."""

import math
from typing import NamedTuple

import numpy as np

from gpukde.kernels.gaussian import laplacian_polynomial


class Radial(NamedTuple):
    """g(u) = p(q) phi_A(u) + half phi_(A/2)(u), with q = u' A^-1 u.

    p(q) phi_A is phi_A after `laplacians` Laplacians in whitened coordinates. Only one of
    `laplacians` and `half` may be non-zero. The second term costs no second exponential.
    """

    laplacians: int = 0
    half: float = 0.0

    def at_zero(self, d: int) -> float:
        """g(0) / phi_A(0)."""
        return float(laplacian_polynomial(d, self.laplacians).coef[0]) + self.half * 2 ** (d / 2)

    def in_space(self, d: int) -> "DecayingPolynomial":
        """g / phi_A(0) as a function of q."""
        return DecayingPolynomial(
            0.5, laplacian_polynomial(d, self.laplacians).coef, self.half * 2 ** (d / 2)
        )

    def in_frequency(self) -> "DecayingPolynomial":
        """g's Fourier transform as a function of q = w' A w."""
        if self.half:
            return DecayingPolynomial(0.25, np.array([self.half]), 1.0)
        return DecayingPolynomial(
            0.5, np.append(np.zeros(self.laplacians), (-1.0) ** self.laplacians), 0.0
        )


class DecayingPolynomial(NamedTuple):
    """f(q) = e (polynomial(q) + square e), with e = exp(-decay q)."""

    decay: float
    polynomial: np.ndarray  # constant first
    square: float

    @property
    def stretch(self) -> float:
        """The backends' variable is t = stretch q, so that e = exp2(-t)."""
        return self.decay / math.log(2)

    def table(self) -> np.ndarray:
        """f and df/dq, in the form of `Summand.radial`."""
        powers = np.arange(len(self.polynomial))
        slope = np.append((self.polynomial * powers)[1:], 0) - self.decay * self.polynomial
        in_t = np.array([self.polynomial, slope]) / self.stretch**powers
        return np.column_stack([[self.square, -2 * self.decay * self.square], in_t])
