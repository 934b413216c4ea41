"""Bandwidths for kernels other than the Gaussian, starting from the Gaussian's."""

import math

import numpy as np

from gpukde.bandwidth import rules
from gpukde.bandwidth.result import Choice
from gpukde.bandwidth.subsample import representative
from gpukde.data import cells
from gpukde.data.sample import Sample
from gpukde.data.whitened import Whitened
from gpukde.engine import OF_PEAK, FactorKernel, KernelSums
from gpukde.kernels.forms import Form
from gpukde.kernels.gaussian import whitener

#: The most points that a kernel's own cross-validation sums over.
_MOST_POINTS = 6000
#: In one or two columns, more rows are merged in cells: the first of these widths, in bandwidths,
#: that leaves few enough.
_CELL_WIDTHS = (1 / 32, 1 / 8, 1 / 4)
#: The logs of the multiples of the converted bandwidth that are tried, from 2.5 down to 0.3.
_LOG_SCALES = np.arange(0.9, -1.3, -0.15)


def converted(H: np.ndarray, form: Form, sample: Sample, r: int) -> np.ndarray:
    """The bandwidth with the least AMISE, for the density at which H has the Gaussian's least.

    For a kernel of order 2 that is exact for the density, and derivatives take the same ratio. For
    other kernels it takes the density to be a normal one.
    """
    d = form.d
    p = form.kernel.order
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
    d = form.d
    whiten = whitener(H) * form.deviation
    once = form.factors(tuple(range(d)))[0]
    twice = form.twice()
    # A row's own kernel adds this at its own place, and is to be left out.
    peak = math.prod(float(factor.profile(0.0)) for factor in once)

    def ucv(log_scale: float) -> float:
        kernels = (FactorKernel(whiten / math.exp(log_scale), each) for each in (twice, once))
        square, cross = (few.shares @ KernelSums(few, k, OF_PEAK).at(few.rows) for k in kernels)
        return float(square - 2 * (cross - peak / size) / (1 - 1 / size)) * math.exp(-d * log_scale)

    # Fewer rows have a larger minimiser, by this in log h.
    offset = math.log(sample.size / size) / (2 * form.kernel.order + d)
    steps = offset + _LOG_SCALES
    values = list[float]()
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
    n = sample.n
    if n > _MOST_POINTS and sample.d <= 2:
        y = Whitened(sample, H).into(sample.rows)
        for size in _CELL_WIDTHS:
            first, place = cells.distinct(np.floor(y / size))
            if len(first) <= _MOST_POINTS:
                shares = np.bincount(place, sample.shares)
                offsets = (sample.rows - sample.rows[first][place]).T * sample.shares
                means = np.column_stack([np.bincount(place, x) / shares for x in offsets])
                merged = sample.with_rows(sample.rows[first] + means, shares)
                return merged, sample.size, (f"UCV merged the rows in cells {size:g} of h wide.",)
    few = representative(sample, _MOST_POINTS)
    note = f"UCV used {_MOST_POINTS:,} of the rows, and its choice was scaled to all of them."
    return few.with_rows(few.rows, few.shares), few.size, (note,) if n > _MOST_POINTS else ()
