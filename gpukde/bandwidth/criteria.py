"""The criteria that are sums over pairs, and their gradients.

Each is the variance term V(H) = (4 pi)^(-d/2) |H|^(-1/2) / n plus sums over pairs i != j:

    ucv       = V + n^-2 sum phi_2H - 2 / (n (n - 1)) sum phi_H
    bcv       = V + 1 / (16 n^2) sum p(q) phi_2H,        q = u' (2H)^-1 u
    bcv2      = V + 1 / (4 n (n - 1)) sum p(q) phi_H,    q = u' H^-1 u
    bootstrap = V + n^-2 sum (phi_4H - 2 phi_3H + phi_2H)
    scv       = V + n^-2 sum (phi_(2H+2G) - 2 phi_(H+2G) + phi_2G),  with i = j included

where p(q) = q^2 - 2 (d + 2) q + d (d + 2) and G is a pilot. For the derivatives of order r,
every phi, the one in V too, becomes (-1)^r Laplacian^r phi.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukde.engine import PairSums
from gpukde.kernels.radial import Radial
from gpukde.kernels.tensors import laplacian_with_gradient, variance_term


class Term(NamedTuple):
    """weight times the sum over pairs of g, with A = multiple H + added."""

    weight: float
    multiple: float
    added: np.ndarray | float = 0.0
    g: Radial = Radial()


@dataclass(frozen=True)
class Criterion:
    sums: PairSums
    terms: tuple[Term, ...]  # from the widest kernel to the narrowest
    r: int = 0
    own: bool = False  # Do the pairs i = j count?

    def variance(self, H: np.ndarray) -> float:
        return variance_term(H, self.r, self.sums.sample.size)[0]

    def values(self, H: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The criterion at each of the matrices scale * H."""
        if self.r or any(np.any(term.added) for term in self.terms):
            return np.array([self.with_gradient(scale * H)[0] for scale in scales])
        result = self.variance(H) / scales ** (len(H) / 2)
        for weight, multiple, _, g in self.terms:
            result += weight * self.sums.values(g, multiple * H, scales.tolist())
        return result

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        """The criterion C, and the symmetric (d, d) matrix G with dC = trace(G dH)."""
        value, gradient = variance_term(H, self.r, self.sums.sample.size)
        for term, (part, slope) in zip(self.terms, self.term_sums(H), strict=True):
            value += term.weight * part
            gradient += term.weight * term.multiple * slope
        return value, gradient

    def term_sums(self, H: np.ndarray) -> list[tuple[float, np.ndarray]]:
        """Each term's sum, and its derivative in the term's own matrix."""
        matrices = [term.multiple * H + term.added for term in self.terms]
        if len(matrices) > 1:
            narrowest = matrices[0] / 2 if self.terms[0].g.half else matrices[-1]
            self.sums.expect(narrowest, matrices[0], 2 * self.r + 2)
        if self.r:
            orders = 2 * self.r, 2 * self.r + 2
            return [
                laplacian_with_gradient(*self.sums.tensors(A, orders, self.own)) for A in matrices
            ]
        return [
            self.sums.with_gradient(t.g, A, self.own)
            for t, A in zip(self.terms, matrices, strict=True)
        ]


def ucv(sums: PairSums, r: int = 0) -> Criterion:
    cross = -2 / (1 - 1 / sums.sample.size)
    if r == 0:  # `half` adds the cross term, whose kernel has half the covariance, in one pass.
        return Criterion(sums, (Term(1, 2, g=Radial(half=cross)),))
    return Criterion(sums, (Term(1, 2), Term(cross, 1)), r)


def bcv(sums: PairSums) -> Criterion:
    return Criterion(sums, (Term(1 / 16, 2, g=Radial(laplacians=2)),))


def bcv2(sums: PairSums) -> Criterion:
    return Criterion(sums, (Term(0.25 / (1 - 1 / sums.sample.size), 1, g=Radial(laplacians=2)),))


def bootstrap(sums: PairSums) -> Criterion:
    return Criterion(sums, (Term(1, 4, g=Radial(half=1)), Term(-2, 3)))


def scv(sums: PairSums, G: np.ndarray, r: int, whole: bool) -> Criterion:
    """Unless `whole`, the term that does not depend on H is left out."""
    terms = Term(1, 2, 2 * G), Term(-2, 1, 2 * G), Term(1, 0, 2 * G)
    return Criterion(sums, terms if whole else terms[:2], r, own=True)


#: These tend to 0 as H grows, so only their minima up to the oversmoothed bandwidth count.
CAPPED = {"bcv": bcv, "bcv2": bcv2, "bootstrap": bootstrap}
