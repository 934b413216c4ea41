"""Rules of thumb: bandwidths from the sample's size and spread alone."""

import math

import numpy as np

from gpukde.bandwidth.spread import in_form, rests_on_few_rows
from gpukde.data.sample import Sample

#: The interquartile range of a standard normal.
NORMAL_IQR = 1.349


def normal_factor(sample: Sample, r: int) -> float:
    """(4 / ((p + 2) n))^(2 / (p + 4)), with p = d + 2 r for derivatives of order r."""
    p = sample.d + 2 * r
    return float((4 / ((p + 2) * sample.size)) ** (2 / (p + 4)))


def rescaled(H: np.ndarray, size: float, new_size: float, r: int = 0) -> np.ndarray:
    """H, which suits `size` observations, for `new_size` from the same density."""
    return H * (size / new_size) ** (2 / (len(H) + 2 * r + 4))


def normal(sample: Sample, form: str, r: int = 0) -> np.ndarray:
    """The multiple of S that is best for normal data."""
    return normal_factor(sample, r) * in_form(sample.covariance, form)


def scott(sample: Sample, form: str) -> np.ndarray:
    """H = n^(-2 / (d + 4)) S."""
    return sample.size ** (-2 / (sample.d + 4)) * in_form(sample.covariance, form)


def silverman(sample: Sample, form: str) -> np.ndarray:
    """h = 0.9 min(s, IQR / 1.34) n^(-1 / (d + 4)) on each axis, with the sample's correlations."""
    shrink = 0.9 * robust_scales(sample, 1.34) / np.sqrt(sample.covariance.diagonal())
    return in_form(scott(sample, "full") * shrink * shrink[:, None], form)


def oversmoothed(sample: Sample, form: str) -> np.ndarray:
    """Terrell's bound: the best H for the smoothest density with covariance S."""
    d = sample.d
    log_constant = (
        (d + 6) / 2 * math.log(d + 8)
        - d * math.log(2)
        - math.lgamma(d / 2 + 4)
        - math.log(16 * (d + 2) * sample.size)
    )
    return math.exp(2 / (d + 4) * log_constant) * in_form(sample.covariance, form)


def interquartile_ranges(sample: Sample) -> np.ndarray:
    """(d,). Quartiles that differ only by rounding give 0."""
    low, high = sample.quantiles([0.25, 0.75])
    rounding = 4 * sample.precision * np.maximum(np.abs(low), np.abs(high))
    return np.where(high - low > rounding, high - low, 0)


def robust_scales(sample: Sample, divisor: float) -> np.ndarray:
    """min(s, IQR / divisor) for each column, or s where the IQR is 0."""
    if rests_on_few_rows(sample):
        return np.sqrt(sample.covariance.diagonal())
    s = np.sqrt(sample.covariance.diagonal())
    ranges = interquartile_ranges(sample)
    return np.where(ranges > 0, np.minimum(s, ranges / divisor), s)


RULES = {"scott": scott, "silverman": silverman, "oversmoothed": oversmoothed}
