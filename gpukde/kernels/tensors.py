"""Symmetric tensors, such as all the derivatives of one order, held as their distinct entries."""

import math
from collections import Counter
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from gpukde.kernels.gaussian import Monomial, log_peak, times_axis, whitener


@cache
def entries(d: int, order: int) -> tuple[Monomial, ...]:
    """The sorted indices of the distinct entries, in the order that they are stored."""
    return tuple(combinations_with_replacement(range(d), order))


@cache
def multiplicities(d: int, order: int) -> np.ndarray:
    """How often each distinct entry occurs in the whole tensor."""
    repeats = [math.prod(map(math.factorial, Counter(e).values())) for e in entries(d, order)]
    return math.factorial(order) / np.array(repeats, float)


@cache
def _raised(d: int, order: int) -> np.ndarray:
    """(entries, d): where each entry is stored, one order up, once index k is added to it."""
    place = {entry: i for i, entry in enumerate(entries(d, order + 1))}
    return np.array([[place[times_axis(e, k)] for k in range(d)] for e in entries(d, order)])


@cache
def _lowered(d: int, order: int) -> np.ndarray:
    """(entries, order): where each entry is stored, one order down, without its i-th index."""
    place = {entry: i for i, entry in enumerate(entries(d, order - 1))}
    return np.array([[place[e[:i] + e[i + 1 :]] for i in range(order)] for e in entries(d, order)])


@cache
def _indices(d: int, order: int) -> np.ndarray:
    return np.array(entries(d, order))


class Tensor(NamedTuple):
    values: np.ndarray  # one for each of entries(d, order)
    d: int
    order: int

    def as_matrices(self) -> np.ndarray:
        """(entries two orders down, d, d): the tensor with its last two indices spelled out."""
        return self.values[_raised(self.d, self.order - 1)[_raised(self.d, self.order - 2)]]

    def contracted(self, A: np.ndarray) -> "Tensor":
        """T : A, which sums two indices against a matrix."""
        return Tensor(np.einsum("ejk,jk->e", self.as_matrices(), A), self.d, self.order - 2)

    def traced(self, times: int) -> "Tensor":
        """T : I : ... : I. For derivatives, that is so many Laplacians."""
        return self.contracted(np.eye(self.d)).traced(times - 1) if times else self

    def transformed(self, M: np.ndarray) -> "Tensor":
        """The tensor with the matrix applied to every index."""
        d = self.d
        if d == 1:
            return self.scaled(M[0, 0] ** self.order)
        # One index is turned at a time. Rows run over those turned, and columns over the rest.
        mixed = self.values[None]
        for done in range(1, self.order + 1):
            turned = np.einsum("abl,kl->abk", mixed[:, _raised(d, self.order - done)], M)
            mixed = turned[_lowered(d, done)[:, 0], :, _indices(d, done)[:, 0]]
        return Tensor(mixed[:, 0], d, self.order)

    def scaled(self, factor: float) -> "Tensor":
        return self._replace(values=self.values * factor)


def normal_derivatives(A: np.ndarray, order: int, u: np.ndarray | None = None) -> Tensor:
    """The derivatives of phi_A at u, by default at 0.

    With P = A^-1 and z = P u, T[k, rest] = -z_k T[rest] - sum over l in rest of P_kl T[rest - l].
    """
    d = len(A)
    whiten = whitener(A)
    u = np.zeros(d) if u is None else u
    precision = whiten.T @ whiten
    z = precision @ u
    values = np.array([math.exp(log_peak(whiten) - u @ z / 2)])  # of the order reached
    before = np.zeros(0)  # of the order below it
    for j in range(1, order + 1):
        index = _indices(d, j)
        rest = _lowered(d, j)[:, 0]
        result = -z[index[:, 0]] * values[rest]
        if j > 1:
            lower = before[_lowered(d, j - 1)[rest]]
            result -= (precision[index[:, :1], index[:, 1:]] * lower).sum(axis=1)
        before = values
        values = result
    return Tensor(values, d, order)


def laplacian_with_gradient(lower: Tensor, upper: Tensor) -> tuple[float, np.ndarray]:
    """(-1)^r Laplacian^r of a sum of phi_A, and its derivative in A.

    `lower` and `upper` are the sum's derivatives of orders 2 r and 2 r + 2. The heat
    equation, d phi_A / dA = D^2 phi_A / 2, gives the derivative.
    """
    r = lower.order // 2
    value = lower.traced(r).values[0]
    hessian = upper.traced(r).as_matrices()[0]
    return (-1) ** r * float(value), (-1) ** r * hessian / 2


def variance_term(H: np.ndarray, r: int, n: float) -> tuple[float, np.ndarray]:
    """V_r(H), the integrated variance of an estimate's r-th derivatives, and its derivative."""
    if not r:  # A search asks at every step, and this needs no tensors.
        whiten = whitener(2 * H)
        value = math.exp(log_peak(whiten)) / n
        return value, -value * whiten.T @ whiten
    value, gradient = laplacian_with_gradient(
        normal_derivatives(2 * H, 2 * r), normal_derivatives(2 * H, 2 * r + 2)
    )
    return value / n, 2 * gradient / n
