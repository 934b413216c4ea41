"""What the routes for pairs make: parts of the pairs, ready to be summed for many kernels."""

from typing import Protocol

import numpy as np

from gpukde.backends.base import Summand
from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.radial import DecayingPolynomial, Radial

#: The radial table for exp2(-t) alone.
PLAIN = np.array([[0.0, 1.0], [0.0, 1.0]])


class Part(Protocol):
    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weighted sums of g over ordered pairs, i = j included, for each scale of A.

        Also the derivative in A at the first scale, right in the entries that `moments` lists.
        """

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        """The same sums of derivatives of exp(-|y|^2 / 2), of even order, in y = whitener(A) u."""


def values_and_moments(
    totals: np.ndarray, summand: Summand, profile: DecayingPolynomial, d: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sums of f for each rate, and for the first rate the sum of f'(q) y y', (d, d)."""
    columns = totals.reshape(len(summand.rates), -1)
    moments = np.zeros((d, d))
    for (j, k), total in zip(summand.monomials, columns[0, 1:], strict=True):
        moments[j, k] = moments[k, j] = total / profile.stretch
    return columns[:, 0], moments
