"""The local log-quadratic fit at one bandwidth (Hjort and Jones 1996; Loader 1996).

Under a Gaussian kernel it is the normal curve that has the rows' local mass f, mean offset m and
covariance S. With lengths in bandwidths, its height is f exp(-m' S^-1 m / 2) / sqrt(det S).
"""

from typing import NamedTuple

import numpy as np

from gpukde.data import bounds
from gpukde.estimators.local.rows import Rows
from gpukde.kernels.gaussian import whitener

#: S is drawn towards the kernel's own covariance by so many rows' worth.
_PRIOR_ROWS = 4.0
#: The fit is raised by this share of one row's peak, as no sample can show that the density is
#: far under that.
_FLOOR = 0.003


class Fit(NamedTuple):
    """Each is (m,)."""

    density: np.ndarray
    own_part: np.ndarray  # how much of that an observation at the point would owe to itself
    counts: np.ndarray  # the observations under the kernel


class _Moments(NamedTuple):
    """Sums over the observations of the kernel's height times powers of their offsets."""

    mass: np.ndarray  # (m,)
    first: np.ndarray  # (d, m)
    second: np.ndarray  # (d, d, m)


def fit_at(rows: Rows, width: float, points: np.ndarray) -> Fit:
    sums = rows.sums(width, points, order=2)
    _, slope, bend = sums.expansion
    counts = sums.counts
    d = rows.sample.d
    moments = _Moments(counts, counts * slope.T, counts * (bend + np.eye(d)).transpose(1, 2, 0))
    own = _own_moments(rows, width, points)
    # Where the kernel covers next to nothing, there is no whole observation to leave out.
    left_out = np.minimum(1, counts / own.mass / 2)
    others = _Moments(*(whole - left_out * part for whole, part in zip(moments, own, strict=True)))
    height = _height(moments)
    own_part = height - _height(others)
    return Fit((height + _FLOOR) * sums.one_row, own_part * sums.one_row, counts)


def _own_moments(rows: Rows, width: float, points: np.ndarray) -> _Moments:
    """Those of one observation at each point, with its images in the nearest mirrors."""
    m, d = points.shape
    own = _Moments(np.ones(m), np.zeros((d, m)), np.zeros((d, d, m)))
    if not any(axis.is_bounded for axis in rows.box):
        return own
    scales = whitener(rows.kernel(width)).diagonal()
    mass = np.ones((d, m))
    first = np.zeros((d, m))
    second = np.zeros((d, m))
    ends = bounds.limits(rows.box)
    for side, k in np.argwhere(np.isfinite(ends)):
        offsets = 2 * (ends[side, k] - points[:, k]) * scales[k]
        heights = np.exp(-(offsets**2) / 2)
        mass[k] += heights
        first[k] += heights * offsets
        second[k] += heights * offsets**2
    means = first / mass
    products = means * means[:, None]
    products[np.diag_indices(d)] = second / mass
    total = mass.prod(axis=0)
    return _Moments(total, total * means, total * products)


def _height(moments: _Moments) -> np.ndarray:
    """The fit, in units of one observation's peak: (m,)."""
    mass, first, second = moments
    d = len(first)
    mean = first / mass
    scatter = second - first * mean[:, None] + _PRIOR_ROWS * np.eye(d)[:, :, None]
    covariance = scatter / (mass + _PRIOR_ROWS)
    least_variance = _PRIOR_ROWS / (mass + _PRIOR_ROWS)
    # A normal density is the product of each coordinate's, given those before it.
    height = mass.copy()
    for k in range(d):
        variance = np.maximum(covariance[k, k], least_variance)
        height *= np.exp(-(mean[k] ** 2) / variance / 2) / np.sqrt(variance)
        slopes = covariance[k + 1 :, k] / variance
        mean[k + 1 :] -= slopes * mean[k]
        covariance[k + 1 :, k + 1 :] -= slopes * covariance[k + 1 :, k, None]
    return height
