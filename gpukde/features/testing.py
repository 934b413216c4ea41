"""What the tests at many points share: the rows to test, and the adjustment."""

from numbers import Real
from typing import Any

import numpy as np

from gpukde.bandwidth.recording import Recording
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.bandwidth.selector import Selector
from gpukde.bandwidth.serial import Series
from gpukde.data.sample import Sample
from gpukde.kernels import gaussian

#: With fewer rows nearby than this, a statistic is too far from normal to test.
_ENOUGH_ROWS = 5


def check_alpha(alpha: float) -> None:
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha is {alpha!r}; give a probability between 0 and 1, such as 0.05")


def rows_and_bandwidth(
    sample: Sample, given: Any, form: str | None, serial: bool
) -> tuple[Sample, Bandwidth]:
    """The rows on which to test the density's shape, and the bandwidth for its curvature."""
    recording = Recording(sample, for_tests=True)
    if isinstance(given, str):
        chosen = Selector(given, form or "", r=2, serial=serial).select_for(recording)
    else:
        chosen = settle_bandwidth(sample, given, form)
    return rows_to_test(recording, chosen.H, serial), chosen


def rows_to_test(recording: Recording, H: np.ndarray, serial: bool) -> Sample:
    """`Recording.to_test`, with rows in time order weighted down to what they are worth."""
    if serial:
        size = Series(recording.sample).size(H, for_bandwidth=False)
        recording = recording.worth(size)
    return recording.to_test(H)


def has_enough_rows(logs: np.ndarray, H: np.ndarray, n: float) -> np.ndarray:
    """Where the effective sample size, n f / K(0), allows a test. `logs` are of the density f."""
    return n * np.exp(logs - gaussian.log_peak(gaussian.whitener(H))) >= _ENOUGH_ROWS


def hochberg(statistics: np.ndarray, degrees: int, tested: np.ndarray, alpha: float) -> np.ndarray:
    """Which chi-squared statistics Hochberg's step-up procedure rejects, among those tested."""
    from scipy.special import chdtrc

    ascending = np.sort(statistics[tested])
    passing = np.flatnonzero(chdtrc(degrees, ascending) * np.arange(1, len(ascending) + 1) <= alpha)
    return tested & (statistics >= (ascending[passing[0]] if len(passing) else np.inf))
