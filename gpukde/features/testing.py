"""What the tests at many points share: when there are enough rows, and the adjustment."""

from numbers import Real

import numpy as np

from gpukde.kernels import gaussian

#: With fewer rows nearby than this, a statistic is too far from normal to test.
ENOUGH = 5


def check_alpha(alpha: float) -> None:
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha is {alpha!r}; give a probability between 0 and 1, such as 0.05")


def rows_nearby(logs: np.ndarray, H: np.ndarray, n: float) -> np.ndarray:
    """The effective sample size, n f / K(0), from log densities."""
    return n * np.exp(logs - gaussian.log_peak(gaussian.whitener(H)))


def hochberg(statistics: np.ndarray, degrees: int, tested: np.ndarray, alpha: float) -> np.ndarray:
    """Which chi-squared statistics Hochberg's step-up procedure rejects, among those tested."""
    from scipy.special import chdtrc

    ascending = np.sort(statistics[tested])
    passing = np.flatnonzero(chdtrc(degrees, ascending) * np.arange(1, len(ascending) + 1) <= alpha)
    return tested & (statistics >= (ascending[passing[0]] if len(passing) else np.inf))
