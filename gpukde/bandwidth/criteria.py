"""Cross-validation criteria and their gradients.

Each is the variance term V(H) = (4 pi)^(-d/2) |H|^(-1/2) / n plus sums over pairs i != j:

    ucv  = V + n^-2 sum phi_2H - 2 / (n (n - 1)) sum phi_H
    bcv  = V + 1 / (16 n^2) sum p(q) phi_2H,        q = u' (2H)^-1 u
    bcv2 = V + 1 / (4 n (n - 1)) sum p(q) phi_H,    q = u' H^-1 u

where p(q) = q^2 - 2 (d + 2) q + d (d + 2).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukde.engine.pairs import PairSums
from gpukde.engine.radial import Radial
from gpukde.kernels import gaussian

METHODS = ("ucv", "bcv", "bcv2")


class Term(NamedTuple):
    """weight times the sum over pairs of g, with A = multiple H + added."""

    sums: PairSums
    weight: float
    g: Radial
    multiple: float
    added: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Criterion:
    size: float
    terms: tuple[Term, ...]

    def variance(self, H: np.ndarray) -> float:
        return math.exp(gaussian.log_peak(gaussian.whitener(2 * H))) / self.size

    def values(self, H: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The criterion at each of the matrices scale * H. No term may have an `added`."""
        result = self.variance(H) / scales ** (len(H) / 2)
        for sums, weight, g, multiple, _ in self.terms:
            result += weight * sums.values(g, multiple * H, scales.tolist())
        return result

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        """The criterion C, and the symmetric (d, d) matrix G with dC = trace(G dH)."""
        value, whiten = self.variance(H), gaussian.whitener(H)
        gradient = -value / 2 * whiten.T @ whiten
        for sums, weight, g, multiple, added in self.terms:
            part, slope = sums.with_gradient(g, multiple * H + added)
            value += weight * part
            gradient += weight * multiple * slope
        return value, gradient


def make(method: str, sums: PairSums) -> Criterion:
    n = sums.sample.size
    unbiased = n / (n - 1)
    term = {
        "ucv": Term(sums, 1.0, Radial(half=-2 * unbiased), 2.0),
        "bcv": Term(sums, 1 / 16, Radial(laplacians=2), 2.0),
        "bcv2": Term(sums, unbiased / 4, Radial(laplacians=2), 1.0),
    }[method]
    return Criterion(n, (term,))


def rounded_ucv(sums: PairSums, units: np.ndarray) -> Criterion:
    """UCV averaged over the errors of rounding each column to its unit.

    A difference of two such errors has the variance unit^2 / 6, which widens both kernels.
    """
    n, added = sums.sample.size, np.diag(units**2 / 6)
    wide = Term(sums, 1.0, Radial(), 2.0, added)
    narrow = Term(sums.twin(), -2 * n / (n - 1), Radial(), 1.0, added)
    return Criterion(n, (wide, narrow))
