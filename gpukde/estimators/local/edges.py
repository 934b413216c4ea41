"""Finds the hard edges of a sample: the ends of a column at which its rows do not thin out.

Take the outermost k rows, and the distance of each from the end. The mean log of the last distance
over the others is their *crowding* (Hill 1975). It is 1 under a level density, 1/2 under one that
falls straight to 0, and less in a tail. Its standard error is at most about 1 / sqrt(k).
"""

import math

import numpy as np

from gpukde.data.sample import Sample
from gpukde.kernels.gaussian import widths_along_axes

#: k is this many times the root of n, but no more than this share of n.
_ROWS_PER_ROOT = 2.5
_MOST_SHARE = 1 / 6
#: So many quantiles stand for the k rows.
_MARKS = 16
#: An edge is more crowded than this, by so many standard errors.
_SOFT_CROWDING = 0.65
_STANDARD_ERRORS = 1.8
#: A run this many times shorter must be crowded too, or the k rows may be a peak and then a gap.
_SHORTER = 4
#: A kernel at an edge cannot be tilted. That must leave it this share of its width at least.
_LEAST_WIDTH_LEFT = 0.5


def strips_at_edges(sample: Sample, H: np.ndarray) -> np.ndarray:
    """For the low and the high end of each column, the rows' spacing at an edge, or 0: (2, d)."""
    if sample.is_weighted and not sample.are_counts:
        # Weights do not move an edge, but a few heavy rows in a tail would pass for one.
        sample = sample.rewritten(lambda rows, _: (rows, None)) or sample
    count = min(_ROWS_PER_ROOT * math.sqrt(sample.size), _MOST_SHARE * sample.size)
    steps = np.append((np.arange(_MARKS) + 0.5) / _MARKS, 1)
    shares = np.outer([1, 1 / _SHORTER], steps).ravel() * count / sample.size
    marks = sample.quantiles(np.r_[shares, 1 - shares]).reshape(2, 2, len(steps), sample.d)
    # By end, run, step and column.
    distances = np.abs(marks - sample.limits[:, None, None])
    with np.errstate(divide="ignore", invalid="ignore"):
        crowding = np.log(distances[:, :, -1:] / distances[:, :, :-1]).mean(axis=2)
    is_edge = crowding[:, 0] > _SOFT_CROWDING + _STANDARD_ERRORS / math.sqrt(count)
    is_edge &= crowding[:, 1] > _SOFT_CROWDING
    width_left = widths_along_axes(H) / np.sqrt(H.diagonal())
    return np.where(is_edge & (width_left > _LEAST_WIDTH_LEFT), distances[:, 0, -1] / count, 0)
