"""How many shifted histograms to average: cross-validation on the counts in narrow bins."""

import math

import numpy as np

from gpukde.data.sample import Sample
from gpukde.kernels import Kernel

#: The most bins that cross-validation lays out, once long empty stretches are closed up.
_MOST_BINS = 1 << 24
#: A kernel ends where it has fallen by all the bits of a float.
_FLOAT_BITS = 52
#: How many numbers of shifts are tried, for one column and for more.
_TRIED_ON_A_LINE = 200
_TRIED = 24


def weights(kernel: Kernel, m: int) -> np.ndarray:
    """The shares p of a bin's count that go to the bins around it, centred in an odd length."""
    last = math.ceil(m * kernel.base.reach(_FLOAT_BITS)) - 1
    values = kernel(np.arange(-last, last + 1) / m)
    if not values.sum() > 0:
        raise ValueError(f"the {kernel.name} kernel has no weight at {m} shift(s); use more")
    return values / values.sum()


def criterion(bins: Sample, kernel: Kernel, method: str, candidates: np.ndarray) -> np.ndarray:
    """UCV or BCV, in units of a bin, for each row of shifts. `bins` holds the bins' indices."""
    from scipy.signal import fftconvolve

    shares = _laid_out(bins, [len(weights(kernel, int(m))) + 2 for m in candidates.max(axis=0)])
    values = []
    for shifts in candidates:
        by_axis = [weights(kernel, int(m)) for m in shifts]
        estimate = shares
        for k, p in enumerate(by_axis):
            shape = [-1 if j == k else 1 for j in range(bins.d)]
            estimate = fftconvolve(estimate, p.reshape(shape), "same", axes=k)
        if method == "ucv":
            values.append(_ucv(shares, estimate, by_axis, bins.size))
        else:
            values.append(_bcv(estimate, by_axis[0], bins.size))
    return np.array(values)


def _ucv(shares: np.ndarray, estimate: np.ndarray, by_axis: list[np.ndarray], n: float) -> float:
    own = math.prod(p[len(p) // 2] for p in by_axis)
    left_out = ((shares * estimate).sum() - own / n) / (1 - 1 / n)
    return float((estimate**2).sum() - 2 * left_out)


def _bcv(estimate: np.ndarray, p: np.ndarray, n: float) -> float:
    variance = (p**2).sum() / n
    second_moment = p @ (np.arange(len(p)) - len(p) // 2) ** 2
    roughness = (np.diff(estimate, 2) ** 2).sum() - (np.diff(np.pad(p, 2), 2) ** 2).sum() / n
    return float(variance + second_moment**2 * roughness / 4)


def cross_validated(bins: Sample, kernel: Kernel, method: str, most: np.ndarray) -> np.ndarray:
    """The largest local minimum among the fractions of `most` shifts, (d,).

    With none it is `most`, or the fewest if UCV is lower there.
    """
    if method == "bcv" and bins.d > 1:
        raise ValueError(f"shifts='bcv' is defined for one column, and X has {bins.d}; use 'ucv'")
    top = max(int(most.max()), 1)
    steps = np.unique(np.geomspace(1, top, _TRIED_ON_A_LINE if bins.d == 1 else _TRIED).round())
    candidates = np.maximum(np.round(steps[:, None] * most / top), 1).astype(int)
    values = criterion(bins, kernel, method, candidates)
    dips = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
    if len(dips):
        return candidates[dips[-1] + 1]
    return candidates[0 if method == "ucv" and values[0] < values[-1] else -1]


def _laid_out(bins: Sample, spans: list[int]) -> np.ndarray:
    """The shares as a full array, with room around them, and no gap wider than a kernel."""
    places = []
    for x, span in zip(bins.rows.T, spans, strict=True):
        values, inverse = np.unique(x, return_inverse=True)
        places.append(
            np.cumsum(np.minimum(np.diff(values, prepend=-np.inf), span)).astype(int)[inverse]
        )
    shape = [int(place.max()) + span for place, span in zip(places, spans, strict=True)]
    if math.prod(shape) > _MOST_BINS:
        raise ValueError(
            f"cross-validation would lay out {math.prod(shape):,} bins, and the limit is "
            f"{_MOST_BINS:,}; use fewer bins, or leave shifts at its default"
        )
    return np.bincount(np.ravel_multi_index(places, shape), bins.shares, math.prod(shape)).reshape(
        shape
    )
