"""Likelihood cross-validation."""

import math

import numpy as np

from gpukde.data.sample import Sample
from gpukde.engine import Accuracy, KernelSums
from gpukde.kernels.gaussian import Monomial, log_peak, whitener
from gpukde.kernels.polynomials import second_moments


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

    def _evaluate(self, H: np.ndarray, second: tuple[Monomial, ...]) -> tuple[float, np.ndarray]:
        sample = self.sample
        sums = KernelSums(sample, H, Accuracy(rtol=self.tolerance))
        logs, ratios = sums.left_out_derivatives(second)
        relative = np.minimum(log_peak(whitener(2 * H)) - math.log(sample.size) - logs, 0)
        self._variances[H.tobytes()] = float(np.average(np.exp(relative), weights=sample.weights))
        gradient = np.zeros_like(H)
        for axes, ratio in zip(second, ratios.T, strict=True):  # d phi_H / dH = D^2 phi_H / 2
            gradient[axes] = gradient[axes[::-1]] = -np.average(ratio, weights=sample.weights) / 2
        return -float(np.average(logs, weights=sample.weights)), gradient
