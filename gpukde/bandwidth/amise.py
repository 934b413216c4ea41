"""The asymptotic mean integrated squared error of the r-th derivatives, and its minimiser."""

from typing import NamedTuple

import numpy as np

from gpukde.bandwidth import search
from gpukde.bandwidth.charts import Above
from gpukde.kernels.tensors import Tensor, variance_term


class Amise(NamedTuple):
    """V_r(H) + (-1)^r Psi : H : H : I ... : I / 4, where Psi has the order 2 r + 4."""

    curvature: Tensor  # (-1)^r Psi with r traces taken
    r: int
    n: float

    @classmethod
    def of(cls, functionals: Tensor, n: float) -> "Amise":
        r = functionals.order // 2 - 2
        return cls(functionals.traced(r).scaled((-1) ** r), r, n)

    def variance(self, H: np.ndarray) -> float:
        return variance_term(H, self.r, self.n)[0]

    def values(self, H: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return np.array([self.with_gradient(scale * H)[0] for scale in scales])

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = variance_term(H, self.r, self.n)
        half = self.curvature.contracted(H).as_matrices()[0] / 2
        return value + float((half * H).sum()) / 2, gradient + half

    def minimiser(self, form: str) -> np.ndarray | None:
        """None if the bias is not positive in every direction, so that there is no minimum."""
        identity = np.eye(d := self.curvature.d)
        variance = self.variance(identity)
        bias = self.curvature.traced(2).values[0] / 4
        if not bias > 0:
            return None
        power = d + 2 * self.r
        scalar = identity * (power * variance / (4 * bias)) ** (2 / (power + 4))
        if form == "scalar":
            return scalar

        def diverged(H: np.ndarray) -> bool:
            return self.with_gradient(H)[0] <= self.variance(H)

        return search.descend(self, Above.at(scalar, form), diverged, flat=1e-7)
