"""Bandwidths for kernels other than the Gaussian, starting from the Gaussian's."""

import math
from dataclasses import replace

import numpy as np

from gpukde.bandwidth import rules
from gpukde.bandwidth.result import Choice
from gpukde.data import cells
from gpukde.data.sample import Sample
from gpukde.data.thinning import spread_indices
from gpukde.engine.field import Whitened
from gpukde.engine.shaped import FactorSums
from gpukde.kernels.forms import Form
from gpukde.kernels.gaussian import whitener

#: The most points that a kernel's own cross-validation sums over.
_MOST_POINTS = 6000


def converted(H: np.ndarray, form: Form, sample: Sample, r: int) -> np.ndarray:
    """The bandwidth with the least AMISE, for the density at which H has the Gaussian's least.

    For a kernel of order 2 that is exact. For others it takes the density to be a normal one.
    """
    d, p = form.d, form.kernel.order
    if p == 2:
        return H * (form.roughness * (2 * math.sqrt(math.pi) * form.deviation) ** d) ** (
            2 / (d + 4)
        )
    scale = (d * form.roughness / (2 * p * sample.size * form.normal_bias())) ** (1 / (2 * p + d))
    return H / rules.normal_factor(sample, r) * (scale * form.deviation) ** 2


def cross_validated(H: np.ndarray, form: Form, sample: Sample) -> Choice:
    """The largest multiple of H at which the kernel's own UCV has a local minimum."""
    from scipy.optimize import minimize_scalar

    few, size, notes = _reduced(sample, H)
    d, whiten = form.d, whitener(H) * form.deviation
    once, twice = form.factors(tuple(range(d)))[0], form.twice()
    # The backward difference counts a row at its own place, as it does any that ties with it.
    peak = math.prod(float(factor.profile(0.0)) for factor in once)

    def ucv(log_scale: float) -> float:
        square, cross = (
            few.shares
            @ FactorSums(few, whiten / math.exp(log_scale), each, len(few.rows)).at(few.rows)
            for each in (twice, once)
        )
        return float(square - 2 * (cross - peak / size) / (1 - 1 / size)) * math.exp(-d * log_scale)

    # Fewer rows have a larger minimiser, by this in log h.
    offset = math.log(sample.size / size) / (2 * form.kernel.order + d)
    steps, values = offset + np.arange(0.9, -1.3, -0.15), list[float]()
    for k, step in enumerate(steps):
        values.append(ucv(step))
        if k > 1 and values[-3] >= values[-2] < values[-1]:
            best = minimize_scalar(ucv, bounds=(step, steps[k - 2]), options={"xatol": 3e-4}).x
            return H * math.exp(2 * (best - offset)), notes
    return H, (
        f"UCV for {form.kernel.name} has no minimum near the Gaussian's, which is converted.",
    )


def _reduced(sample: Sample, H: np.ndarray) -> tuple[Sample, float, tuple[str, ...]]:
    """Points whose weights add to 1, the number of rows that they stand for, and notes."""
    n = len(sample.rows)
    if n > _MOST_POINTS and sample.d <= 2:
        y = Whitened(sample, H).into(sample.rows)
        for size in 1 / 32, 1 / 8, 1 / 4:
            first, place = cells.distinct(np.floor(y / size))
            if len(first) <= _MOST_POINTS:
                shares = np.bincount(place, sample.shares)
                offsets = (sample.rows - sample.rows[first][place]).T * sample.shares
                means = np.column_stack([np.bincount(place, x) / shares for x in offsets])
                merged = replace(sample, rows=sample.rows[first] + means, weights=shares)
                return merged, sample.size, (f"UCV merged the rows in cells {size:g} of h wide.",)
    few = sample.subset(spread_indices(n, _MOST_POINTS))
    note = (
        f"UCV used {_MOST_POINTS:,} evenly spaced rows, and its choice was scaled to all of them."
    )
    return replace(few, weights=few.shares), few.size, (note,) * (n > _MOST_POINTS)
