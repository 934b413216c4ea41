"""Gaussian estimates whose bandwidth is scaled for each row, or for each target.

Scales are taken half an octave at a time. Within such a band the kernel is a smooth function
of the scale, so a few fixed scales stand for all of them, and lattices can serve those.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from gpukde.backends.base import Array
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources, box_depths
from gpukde.engine import density, gridded
from gpukde.engine.planner import Plan, plan_points
from gpukde.engine.question import Question
from gpukde.engine.shaped import SPARE_BITS, FactorSums
from gpukde.kernels import gaussian, splines
from gpukde.kernels.factors import PASSENGER, Argument, Factor
from gpukde.kernels.profile import Profile
from gpukde.runtime.settings import FINEST

_BAND = math.sqrt(2)
_ENVELOPE = splines.ENVELOPE * _BAND
#: After this many lattices, the rest of a band is summed by tiles.
_MOST_PATCHES = 16
#: Below this many pairs, adding the kernels one by one is as fast as interpolating.
LEAST_PAIRS = 1 << 27


def logs_by_target(
    sample: Sample, H: np.ndarray, points: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """The log of the estimate with the bandwidth scale^2 H at each point, (m,)."""
    if sample.faint:
        return density.including_faint_rows(
            sample, lambda part: logs_by_target(part, H, points, scales)
        )
    result, rtol = np.full(len(points), np.nan), sample.settings.rtol
    nodes = chebyshev.chebpts1(9)
    for low, index in _bands(scales):
        if rtol and len(index) * len(sample.rows) >= LEAST_PAIRS:
            widths = low * _BAND ** ((nodes + 1) / 2)
            logs = [_logs_at_width(sample, H, width, points[index]) for width in widths]
            series = chebyshev.chebfit(nodes, np.array(logs), len(nodes) - 1)
            position = 2 * np.log(scales[index] / low) / math.log(_BAND) - 1
            settled = np.abs(series[-2:]).sum(axis=0) < rtol / 4
            result[index] = chebyshev.chebval(position, series, tensor=False)
            index = index[~settled]
        if len(index):
            whiten = gaussian.whitener(H) / (low * _BAND)
            multipliers = (low * _BAND / scales[index]) ** 2
            sums = _exact(sample, whiten, np.zeros(len(sample.rows)), sample.shares, len(index))
            result[index] = sums.logs_at(np.column_stack([points[index], multipliers]))
            result[index] += gaussian.log_peak(whiten) + sample.d / 2 * np.log(multipliers)
    return result


def _logs_at_width(sample: Sample, H: np.ndarray, width: float, points: np.ndarray) -> np.ndarray:
    """The log of the estimate with the bandwidth width^2 H, finely enough to interpolate."""
    question, sources = density.ask(sample, H, len(points), ((),), local=True, log=True)
    # Scaling a thin H itself would round away its thickness.
    question = question.with_whitener(question.whiten / width)
    question = replace(question, tolerance=max(question.tolerance / 8, FINEST))
    return density.solve(question, sources, points, sample.settings.route)[:, 0]


def logs_by_row(
    sample: Sample, H: np.ndarray, scales: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """The log of the estimate in which each row has the bandwidth scale^2 H, (m,)."""
    whiten, d, rtol = gaussian.whitener(H), sample.d, sample.settings.tolerance
    heights, shares = sample.shares / scales**d, sample.shares
    least = heights.mean() * (scales.min() / scales.max()) ** d * 2.0**-SPARE_BITS * 64
    sums, errors = np.zeros((2, len(points)))
    for low, index in _bands(scales) if sample.settings.route != "direct" else ():
        band = replace(sample.subset(index), weights=shares[index] / low**d)
        _add_band(band, whiten / low, scales[index] / low, points, slice(None), least, sums, errors)
    with np.errstate(all="ignore"):
        logs = np.log(sums)
    if len(unsure := np.flatnonzero(~(errors < rtol * sums))):
        far, found = np.column_stack([points[unsure], np.zeros(len(unsure))]), None
        # The widest kernels reach such points best, and let the others be cut short.
        for low, index in reversed(list(_bands(scales))):
            top, part = low * _BAND, sample.subset(index)
            exact = _exact(part, whiten / top, (top / scales[index]) ** 2, heights[index], len(far))
            found = exact.logs_at(far) if found is None else exact.logs_added(far, found)
        logs[unsure] = found
    return logs + gaussian.log_peak(whiten)


def _bands(scales: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Each band's lowest scale, and the indices of those in it."""
    lowest = scales.min(initial=np.inf)
    band = (np.log(scales / lowest) / math.log(_BAND)).astype(int)
    for k in np.flatnonzero(np.bincount(band)):
        yield float(lowest * _BAND**k), np.flatnonzero(band == k)


def _exact(
    sample: Sample, whiten: np.ndarray, multipliers: np.ndarray, weights: np.ndarray, m: int
) -> FactorSums:
    """Sums of weight exp(-multiplier q / 2). Either the rows or the targets carry multipliers."""
    d, matrix = sample.d, np.eye(sample.d + 1) * PASSENGER
    matrix[:d, :d] = whiten
    normal = Factor(
        Profile.of(lambda q: 1, 0, math.inf, decay=0.5), tuple(range(d)), Argument.SCALED
    )
    rows = np.column_stack([sample.rows, multipliers])
    carrying = replace(sample, rows=rows, weights=weights, faint=None)
    return FactorSums(carrying, matrix, [normal], m)


def _add_band(
    band: Sample,
    whiten: np.ndarray,
    widths: np.ndarray,
    points: np.ndarray,
    where: np.ndarray | slice,
    least: float,
    sums: np.ndarray,
    errors: np.ndarray,
    patches: int = 0,
) -> None:
    """Add the sums of weight width^-d exp(-q / (2 width^2)) at `points[where]`, and errors."""
    assert band.weights is not None
    chosen, d, rtol = points[where], band.d, band.settings.tolerance
    sources = band.sources(band.settings.backend_for(len(widths) * len(chosen)))
    unit = band.heaviest
    backend, plan = sources.backend, Plan()
    question = Question(
        whiten,
        orders=((),),
        tolerance=rtol,
        local=True,
        log=False,
        log_scale=0.0,
        total=sources.total,
        count=sources.n,
        least=least / unit,
        widest=_BAND,
    )
    targets, route = backend.to_device(chosen), "auto" if patches else band.settings.route
    if (
        d <= 3
        and patches < _MOST_PATCHES
        and (route == "grid" or len(widths) * len(chosen) >= LEAST_PAIRS)
    ):
        with np.errstate(all="ignore"):
            plan = plan_points(question, sources, targets, route, None, 0.7 / _BAND**d, False)
    if plan.route != "grid" or plan.patch is None or plan.territory is None:
        weights = band.weights / widths**d
        exact = _exact(band, whiten / _BAND, (_BAND / widths) ** 2, weights, len(chosen))
        exact.least = least / exact.unit
        sums[where] += exact.at(np.column_stack([chosen, np.zeros(len(chosen))]))
        errors[where] += 0.2 * rtol * least
        return

    with np.errstate(all="ignore"):
        found, bounds = (unit * a for a in _on_lattice(question, plan, sources, widths, targets))
    missed = np.flatnonzero(np.isnan(found))
    found[missed] = bounds[missed] = 0
    sums[where] += found
    errors[where] += bounds + 0.2 * rtol * least
    if plan.holds_all or not len(missed):
        return
    depths = [
        backend.to_host(box_depths(backend, rows, plan.patch.frame, plan.territory))
        for rows in (sources.rows, backend.to_device(chosen[missed]))
    ]
    exposed, beyond = np.flatnonzero(depths[0] < question.reach), missed[depths[1] < 0]
    if len(exposed) and len(beyond):
        rest = np.arange(len(points))[where][beyond]
        _add_band(
            band.subset(exposed),
            whiten,
            widths[exposed],
            points,
            rest,
            least,
            sums,
            errors,
            patches + 1,
        )


def _on_lattice(
    question: Question, plan: Plan, sources: Sources, widths: np.ndarray, targets: Array
) -> tuple[np.ndarray, np.ndarray]:
    """The band's sums and error bounds; NaN outside the patch."""
    backend, patch, d = sources.backend, plan.patch, sources.d
    assert patch is not None
    nodes = _nodes(d, 0.3 * plan.error)
    product: Array = 0
    plain: Array = 0
    for node, share in zip(nodes, _shares(nodes, backend.to_device(np.log(widths))), strict=True):
        spectrum = patch.transform(Sources(backend, sources.rows, sources.weights * share))
        plain = plain + spectrum
        product = product + gridded.smoothed(
            backend, patch, spectrum, math.exp(node), math.exp(-node * d)
        )
    envelope = gridded.smoothed(backend, patch, plain, _ENVELOPE, 1.3 * plan.error)
    values, bound = (gridded.coefficients(backend, patch, each) for each in (product, envelope))
    bound += 3 * gridded.noise(patch, values, sources, 0)
    none, both = backend.xp.zeros(1), replace(question, orders=((), ()), local=False, least=0.0)
    found = gridded.gathered(both, patch, [(values, none), (bound, none)], sources, targets)
    return backend.to_host(found[:, 0]), backend.to_host(found[:, 1])


def _shares(nodes: np.ndarray, u: Array) -> Iterator[Array]:
    """Lagrange's weights at u, one node at a time."""
    # The offset is far below any gap but 0, and keeps that one from being divided by.
    gaps = [u - float(node) + 1e-30 for node in nodes]
    whole = math.prod(gaps)
    for k, gap in enumerate(gaps):
        yield whole / gap * float(1 / np.delete(nodes[k] - nodes, k).prod())


@cache
def _nodes(d: int, error: float) -> np.ndarray:
    """Log widths between which a kernel is interpolated to within `error` times the envelope."""
    u, q = np.linspace(0, math.log(_BAND), 41)[:, None], np.linspace(0, 9, 91) ** 2

    def kernel(log_width: np.ndarray) -> np.ndarray:
        return np.exp(q / (2 * _ENVELOPE**2) - q / 2 * np.exp(-2 * log_width) - d * log_width)

    for count in range(2, 25):
        nodes = (chebyshev.chebpts1(count) + 1) / 2 * math.log(_BAND)
        fitted = sum(
            share * kernel(node) for node, share in zip(nodes, _shares(nodes, u), strict=True)
        )
        if np.abs(fitted - kernel(u)).max() < error:
            break
    return nodes
