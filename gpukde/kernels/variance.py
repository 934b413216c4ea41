"""The variance of a Gaussian estimate where the density is flat."""

import math

import numpy as np

from gpukde.kernels import gaussian


def log_variance_factor(H: np.ndarray, n: float) -> float:
    """log V(H). Where the density f is flat, an estimate from n rows has the variance f V."""
    return gaussian.log_peak(gaussian.whitener(2 * H)) - math.log(n)
