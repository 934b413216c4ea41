"""Estimates of the density functionals Psi_j = E D^j f(X), and the pilots that they need.

The estimate with pilot G is n^-2 times the sum of D^j phi_G over all pairs. Its leading bias,
D^j phi_G(0) / n + Psi_(j+2) : G / 2, is what each kind of pilot makes small. That needs the
functionals two orders up, and so on, until a normal reference ends the chain.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukde.bandwidth import search
from gpukde.bandwidth.charts import Above
from gpukde.bandwidth.working import Working
from gpukde.kernels.gaussian import derivative_at_zero
from gpukde.kernels.tensors import Tensor, entries, multiplicities, normal_derivatives

#: The most distinct entries that the highest functional of a chain may have.
MAX_ENTRIES = 30_000


def functionals(working: Working, order: int, stages: int, pilot: str) -> Tensor:
    """Psi of this order, after `stages` estimates."""
    if stages == 0:
        return normal_derivatives(2 * working.covariance, order)
    if pilot == "unconstrained":
        return working.functional(unconstrained_pilot(working, order, stages), order)
    higher = functionals(working, order + 2, stages - 1, pilot)
    if pilot == "amse":
        return _entry_by_entry(working, higher)
    d = higher.d
    n = working.given.size
    k = normal_derivatives(np.eye(d), order).values
    b = higher.traced(1).values
    weights = np.sqrt(multiplicities(d, order)) if pilot == "scalar" else 1
    g = common_pilot(weights * k, weights * b, order + d, n)
    return working.functional(np.eye(d) * g**2, order)


def check_size(d: int, order: int, method: str) -> None:
    if (count := math.comb(d + order - 1, order)) > MAX_ENTRIES:
        raise ValueError(
            f"{method} needs {count:,} derivatives of order {order} in {d} dimensions, and the "
            f"limit is {MAX_ENTRIES:,}; use the method 'auto' or 'normal'"
        )


def common_pilot(k: np.ndarray, b: np.ndarray, power: int, n: float) -> float:
    """The g at which |k / (n g^power) + g^2 b / 2| is least."""
    A = k @ k
    B = (power - 2) * (k @ b)
    C = b @ b
    return float(4 * power * A / (n * (math.sqrt(B * B + 8 * power * A * C) - B))) ** (
        1 / (power + 2)
    )


def unconstrained_pilot(
    working: Working, order: int, stages: int, first_scale: float = 1
) -> np.ndarray:
    """The full matrix that minimises the bias. `first_scale` multiplies the first stage's pilot."""
    n = working.given.size
    S = working.covariance
    d = len(S)

    def reference(j: int) -> np.ndarray:
        return 2 * (2 / (n * (d + j))) ** (2 / (d + j + 2)) * S

    if stages == 1:  # Under the normal reference this is the minimiser.
        return reference(order)
    bias = _SquaredBias(working.functional(first_scale * reference(order + 2), order + 2), n)
    G = search.descend(bias, Above.at(reference(order), "full"), lambda G: False, flat=1e-8)
    return reference(order) if G is None else G


class _SquaredBias(NamedTuple):
    """As a function of the pilot G, for the functionals two orders below `higher`."""

    higher: Tensor
    n: float

    def _squared(self, values: np.ndarray) -> float:
        return float(multiplicities(self.higher.d, self.higher.order - 2) @ values**2)

    def _own(self, G: np.ndarray, lower: int) -> Tensor:
        return normal_derivatives(G, self.higher.order - lower).scaled(1 / self.n)

    def variance(self, G: np.ndarray) -> float:
        return self._squared(self._own(G, 2).values)

    def with_gradient(self, G: np.ndarray) -> tuple[float, np.ndarray]:
        bias = self._own(G, 2).values + self.higher.contracted(G).values / 2
        slopes = self._own(G, 0).as_matrices() + self.higher.as_matrices()
        counts = multiplicities(self.higher.d, self.higher.order - 2)
        return self._squared(bias), np.einsum("e,ejk->jk", counts * bias, slopes)


def _entry_by_entry(working: Working, higher: Tensor) -> Tensor:
    """Wand and Jones's estimates, each entry with the scalar pilot that is best for it."""
    d = higher.d
    j = higher.order - 2
    n = working.given.size
    peak = (2 * math.pi) ** (-d / 2)
    b = higher.traced(1).values
    psi0 = normal_derivatives(2 * working.covariance, 0).values[0]
    values = np.zeros(len(b))
    for i, axes in enumerate(entries(d, j)):
        if abs(b[i]) < 1e-12 * np.abs(b).max():
            continue  # With no bias to balance, the pilot is infinite and the estimate 0.
        if k := peak * derivative_at_zero(axes):
            g = abs(2 * k / (n * b[i])) ** (1 / (j + d + 2))
        else:  # The two biases cannot cancel, so the variance is traded against one.
            roughness = peak * abs(derivative_at_zero(axes * 2)) / 2 ** (j + d / 2)
            g = (2 * psi0 * (2 * j + d) * roughness / (n * b[i]) ** 2) ** (1 / (2 * j + d + 4))
        sums = working.pilot_sums()
        values[i] = sums.derivatives(g * g * np.eye(d), (axes,), own=True)[0] / g**j
    return Tensor(values, d, j)
