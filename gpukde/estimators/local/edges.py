"""Finds the hard edges of a sample: the ends of a column at which its rows do not thin out."""

import math

import numpy as np

from gpukde.data.sample import Sample
from gpukde.kernels.gaussian import whitener

#: An end is judged by its outermost rows, of which there are this many times the root of n.
_ROWS_PER_ROOT = 1.5
#: They are compared with a run this many times as long, and with one as many times shorter.
_RUN = 4
#: The share of a run's length that its outer quarter covers is 1/4 under a level density, 1/2
#: under one that falls straight to 0, and more in a tail. The shorter run's share is the noisier.
_LONG_RUN_SHARE = 0.35
_SHORT_RUN_SHARE = 0.45
#: A kernel at an edge cannot be tilted. That must leave it this share of its width at least.
_LEAST_WIDTH_LEFT = 0.5


def strips_at_edges(sample: Sample, H: np.ndarray) -> np.ndarray:
    """For the low and the high end of each column, the rows' spacing at an edge, or 0: (2, d)."""
    count = min(_ROWS_PER_ROOT * math.sqrt(sample.size), sample.size / (2 * _RUN))
    shares = np.array([1 / _RUN, 1, _RUN]) * count / sample.size
    marks = sample.quantiles(np.r_[shares, 1 - shares]).reshape(2, len(shares), sample.d)
    short, middle, long = np.abs(marks - sample.limits[:, None]).transpose(1, 0, 2)
    is_edge = (middle < _LONG_RUN_SHARE * long) & (short < _SHORT_RUN_SHARE * middle)
    width_left = 1 / np.linalg.norm(whitener(H), axis=0) / np.sqrt(H.diagonal())
    return np.where(is_edge & (width_left > _LEAST_WIDTH_LEFT), middle / count, 0)
