"""Likelihood cross-validation."""

import math
from functools import cached_property

import numpy as np

from gpukde.data.sample import Sample
from gpukde.engine import Accuracy, KernelSums
from gpukde.kernels.gaussian import Monomial, log_peak, whitener
from gpukde.kernels.polynomials import second_moments

#: So many rows show how often rows coincide. Fewer are quick to sum at any tolerance.
_ROWS_COUNTED = 1 << 13
#: A row's bound is over this many times its usual error, and the mean's falls as the root of n.
_BOUND_OVER_USUAL = 10
#: Planning and its bounds are made for tolerances up to this.
_LOOSEST = 1e-2


class Likelihood:
    """Minus the mean log density of each row under the estimate from the others."""

    def __init__(self, sample: Sample, tolerance: float, diagonal: bool = False) -> None:
        self.sample = sample
        self.tolerance = tolerance
        self.second = second_moments(sample.d, diagonal)
        self._variances: dict[bytes, float] = {}

    def variance(self, H: np.ndarray) -> float:
        """The estimate's mean relative variance, at an H that has been evaluated."""
        return self._variances[H.tobytes()]

    def values(self, H: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return np.array([self._evaluate(scale * H, ())[0] for scale in scales])

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        return self._evaluate(H, self.second)

    @cached_property
    def _cancelling(self) -> float:
        """How many times smaller the mean's error is than the bound on a row's."""
        if self.sample.n <= _ROWS_COUNTED:
            return 1.0
        few = self.sample.thinned(_ROWS_COUNTED).merged()
        # A value that several of a few rows have is one that many of all the rows have.
        coinciding = float(few.shares @ few.shares) - 1 / _ROWS_COUNTED
        shares = self.sample.shares
        return _BOUND_OVER_USUAL / math.sqrt(max(coinciding, float(shares @ shares)))

    def _evaluate(self, H: np.ndarray, second: tuple[Monomial, ...]) -> tuple[float, np.ndarray]:
        sample = self.sample
        # A search reads only means over the rows, in which the errors of distinct rows cancel.
        rtol = min(self.tolerance * self._cancelling, _LOOSEST) if second else self.tolerance
        logs, means = KernelSums(sample, H, Accuracy(rtol=rtol)).left_out_curvature(second)
        relative = np.minimum(log_peak(whitener(2 * H)) - math.log(sample.size) - logs, 0)
        self._variances[H.tobytes()] = float(np.average(np.exp(relative), weights=sample.weights))
        gradient = np.zeros_like(H)
        for axes, mean in zip(second, means, strict=True):  # d phi_H / dH = D^2 phi_H / 2
            gradient[axes] = gradient[axes[::-1]] = -mean / 2
        return -float(np.average(logs, weights=sample.weights)), gradient
