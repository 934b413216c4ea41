"""Rules of thumb: bandwidths from the sample's size and spread alone."""

import math

import numpy as np

from gpukde.bandwidth.spread import in_form
from gpukde.engine.sample import Sample


def normal(sample: Sample, form: str) -> np.ndarray:
    """H = (4 / ((d + 2) n))^(2 / (d + 4)) S, which is best for normal data."""
    d = sample.d
    return (4 / ((d + 2) * sample.size)) ** (2 / (d + 4)) * in_form(sample.covariance, form)


def scott(sample: Sample, form: str) -> np.ndarray:
    """H = n^(-2 / (d + 4)) S."""
    return sample.size ** (-2 / (sample.d + 4)) * in_form(sample.covariance, form)


def silverman(sample: Sample, form: str) -> np.ndarray:
    """h = 0.9 min(s, IQR / 1.34) n^(-1 / (d + 4)) on each axis, with the sample's correlations."""
    low, high = sample.quantiles([0.25, 0.75])
    ratio = (high - low) / 1.34 / np.sqrt(sample.covariance.diagonal())
    # Quartiles that differ only by rounding say nothing of the spread.
    measured = high - low > 4 * sample.precision * np.maximum(np.abs(low), np.abs(high))
    shrink = 0.9 * np.where(measured, np.minimum(ratio, 1), 1)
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


RULES = {"normal": normal, "scott": scott, "silverman": silverman, "oversmoothed": oversmoothed}
