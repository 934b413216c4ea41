"""Gaussian estimates whose bandwidth is scaled for each row, or for each point.

Scales are taken a band at a time, as in `routes.bands`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import imul

import numpy as np
from numpy.polynomial import chebyshev

from gpukde.backends.base import Array
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.planning.points import gaussian_sums, over_blocks, sources_for
from gpukde.engine.planning.table import choose
from gpukde.engine.pricing.jobs import BandJob
from gpukde.engine.request import FactorRequest, GaussianRequest
from gpukde.engine.rounding import check_attainable
from gpukde.engine.routes import bands
from gpukde.engine.routes.bands import BAND
from gpukde.kernels import gaussian
from gpukde.runtime.settings import FINEST

#: Across a band, a point's log density is interpolated between these Chebyshev nodes.
_NODES = chebyshev.chebpts1(9)
#: The shares of the tolerance for the sums at those nodes, and for the series' last two terms.
_NODE_SHARE = 1 / 8
_SERIES_SHARE = 1 / 4
#: Where errors are a share of a peak, the sums at the nodes are right down to this share of it.
_LOG_SHARE_OF_PEAK = math.log(1 / 16)
#: Bands suit sums down to this share of an average row's own term at the widest scale.
_LEAST_SHARE = 2.0**-6
#: A band's error may be relative to this share of the wider bands' sum, as bands are few.
_LOG_SHARE_OF_WIDER = math.log(1 / 16)


def logs_by_point(
    sample: Sample, H: np.ndarray, points: np.ndarray, scales: np.ndarray, of_peak: bool
) -> np.ndarray:
    """The log of the estimate with the bandwidth scale^2 H at each point, (m,).

    With `of_peak`, the density's error is a share of its highest value.
    """
    # The whitener is scaled, since scaling a thin H itself would round away its thickness.
    whiten = gaussian.whitener(H)
    result = np.full(len(points), -np.inf)
    for low, index in _bands(scales):
        if sample.settings.rtol and len(index) * sample.n >= bands.LEAST_PAIRS:
            # The narrow bands come first, and they are where the density is high.
            log_peak = result.max() if of_peak else -np.inf
            result[index], has_settled = _interpolated(
                sample, whiten / low, points[index], scales[index] / low, log_peak
            )
            index = index[~has_settled]
        if len(index):
            multipliers = (low * BAND / scales[index]) ** 2
            result[index] = _logs_by_tiles(
                sample, whiten / (low * BAND), points[index], multipliers
            )
    return result


def _interpolated(
    sample: Sample, whiten: np.ndarray, points: np.ndarray, widths: np.ndarray, log_peak: float
) -> tuple[np.ndarray, np.ndarray]:
    """Log densities for widths within a band, from a few fixed widths, and which are accurate.

    A density under exp(log_peak) need only be accurate relative to that.
    """
    nodes = BAND ** ((_NODES + 1) / 2)
    logs = np.array([_logs_for_node(sample, whiten / node, points, log_peak) for node in nodes])
    # In the tails only the logarithm is smooth enough. Beside a peak, the tails need not be right.
    is_low = logs.max(axis=0) < log_peak
    values = logs.copy()
    values[:, is_low] = np.exp(logs[:, is_low] - log_peak)
    series = chebyshev.chebfit(_NODES, values, len(_NODES) - 1)
    result = chebyshev.chebval(2 * np.log(widths) / math.log(BAND) - 1, series, tensor=False)
    with np.errstate(divide="ignore"):
        result[is_low] = np.log(np.maximum(result[is_low], 0)) + log_peak
    has_settled = np.abs(series[-2:]).sum(axis=0) < _SERIES_SHARE * sample.settings.rtol
    has_right_nodes = is_low | (logs.min(axis=0) >= log_peak + _LOG_SHARE_OF_PEAK)
    return result, has_settled & has_right_nodes


def logs_by_row(
    sample: Sample, H: np.ndarray, points: np.ndarray, scales: np.ndarray, of_peak: bool
) -> np.ndarray:
    """As `logs_by_point`, if each row has the bandwidth scale^2 H."""
    whiten = gaussian.whitener(H)
    check_attainable(whiten, sample.settings.rtol)
    heights = sample.shares / scales**sample.d
    highest = heights.max()
    least = heights.mean() * (scales.min() / scales.max()) ** sample.d * _LEAST_SHARE
    del heights  # Lattices need the room.

    def band_of(index: np.ndarray, by: np.ndarray | float) -> Sample:
        """These rows, with their shares divided by the volume of a kernel so many times as wide."""
        return sample.with_rows(sample.rows[index], sample.shares[index] / by**sample.d)

    found = np.zeros((len(points), 2))
    is_summed = sample.settings.route != "direct"
    if is_summed:
        # The wider bands go first. Where their sum is large, a narrower one is cut shorter.
        for low, index in reversed(list(_bands(scales))):
            _add_band(found, band_of(index, low), whiten / low, scales[index] / low, points, least)
    sums, errors = found.T
    with np.errstate(all="ignore"):
        logs = np.log(np.maximum(sums, 0))
    yardstick = np.fmax.reduce(sums - errors, initial=highest) if of_peak else sums
    is_sure = (errors < sample.settings.tolerance * yardstick) & is_summed
    if len(unsure := np.flatnonzero(~is_sure)):
        far_logs = np.full(len(unsure), -np.inf)
        # The widest kernels reach such points best, and let the others be cut short.
        for low, index in reversed(list(_bands(scales))):
            band = band_of(index, scales[index])
            multipliers = (low * BAND / scales[index]) ** 2
            far_logs = _with_band(
                far_logs, band, whiten / (low * BAND), multipliers, points[unsure]
            )
        logs[unsure] = far_logs
    return logs + gaussian.log_peak(whiten)


def _bands(scales: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Each band's lowest scale, and the indices of those in it."""
    lowest = scales.min(initial=np.inf)
    band = (np.log(scales / lowest) / math.log(BAND)).astype(int)
    for k in np.flatnonzero(np.bincount(band)):
        yield float(lowest * BAND**k), np.flatnonzero(band == k)


def _logs_for_node(
    sample: Sample, whiten: np.ndarray, points: np.ndarray, log_peak: float
) -> np.ndarray:
    request = GaussianRequest.for_density(sample, whiten)
    request = replace(
        request,
        tolerance=max(_NODE_SHARE * request.tolerance, FINEST),
        least=math.exp(log_peak + _LOG_SHARE_OF_PEAK - request.log_scale),
    )
    return gaussian_sums(request, sources_for(sample, points), points, sample.settings.route)[:, 0]


def _logs_by_tiles(
    sample: Sample, whiten: np.ndarray, points: np.ndarray, multipliers: np.ndarray
) -> np.ndarray:
    """The log of the estimate in which each point multiplies its squared distances."""
    log_scale = GaussianRequest.for_density(sample, whiten).log_scale
    settings = sample.settings
    request = FactorRequest(bands.scaled_kernel(whiten), settings.tolerance, log=True)

    def task(own: Sources, targets: Array) -> Array:
        by_target = own.backend.to_device(multipliers)
        route = bands.scaled_tiles(request, own, targets, settings.route, by_target=by_target)
        route.report({})
        return route.run()

    logs = over_blocks(sources_for(sample, points), points, task, np.logaddexp)
    return logs + log_scale + sample.d / 2 * np.log(multipliers)


def _add_band(
    found: np.ndarray,
    band: Sample,
    whiten: np.ndarray,
    widths: np.ndarray,
    points: np.ndarray,
    least: float,
) -> None:
    """Add the results of a `BandJob`, in the band's own weights, to those of the wider bands."""
    unit = band.heaviest
    request = replace(
        GaussianRequest.for_density(band, whiten),
        log=False,
        log_scale=0.0,
        least=least / unit,
        widest=BAND,
    )
    leasts = np.maximum(found[:, 0] * math.exp(_LOG_SHARE_OF_WIDER), least) / unit
    sources = sources_for(band, points)
    backend = sources.backend
    job: BandJob | None = BandJob(
        request=request,
        sources=sources,
        targets=sources.on_device(points),
        widths=backend.to_device(widths),
        leasts=backend.to_device(leasts),
        algorithm=band.settings.route,
        tightening=bands.lattice_tightening(band.d),
    )
    found[:, 1] += unit * bands.cut_error(request)
    # Distances may overflow and sums underflow; the routes expect both.
    with np.errstate(all="ignore"):
        while job:
            route = choose(job)
            found += imul(backend.to_host(route.run()), unit)
            job = route.rest() if isinstance(route, bands.BandLattice) else None


def _with_band(
    logs: np.ndarray, band: Sample, whiten: np.ndarray, multipliers: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Log sums with one more band's added, in which each row multiplies its squared distances."""
    request = FactorRequest(bands.scaled_kernel(whiten), band.settings.tolerance, log=True)
    log_unit = math.log(band.heaviest)

    def task(sources: Sources, targets: Array) -> Array:
        to_device = sources.backend.to_device
        by_row = to_device(multipliers)
        route = bands.scaled_tiles(request, sources, targets, band.settings.route, by_row=by_row)
        route.report({})
        return route.logs_beside(
            route.job.targets, to_device(logs + _LOG_SHARE_OF_WIDER - log_unit)
        )

    return np.logaddexp(logs, over_blocks(sources_for(band, points), points, task) + log_unit)
