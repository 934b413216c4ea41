"""Sums at rows, or at their images, from all the other rows."""

from dataclasses import replace

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.left_out import DENSITY_SHARE, LeftOut
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.planning.points import gaussian_sums, over_blocks, sources_for
from gpukde.engine.planning.table import choose
from gpukde.engine.pricing.jobs import FactorJob, OthersJob
from gpukde.engine.request import FactorRequest, GaussianRequest
from gpukde.engine.routes.factor_tiles import FactorTiles
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial
from gpukde.runtime.settings import FINEST

#: With derivatives, a row's own kernel is subtracted if the others make up this share of the sum.
_OTHERS = 0.05


def left_out_part(sample: Sample, H: np.ndarray) -> np.ndarray:
    """The log of what stays of the density at each row once that row is left out, (n,)."""
    request = GaussianRequest.for_density(sample, gaussian.whitener(H))
    rows = sample.rows

    def other_rows(index: np.ndarray) -> np.ndarray:
        return gaussian_sums_without(sample, request, rows[index], index)[:, 0]

    finer = replace(request, tolerance=max(DENSITY_SHARE * request.tolerance, FINEST))
    logs = gaussian_sums(finer, sources_for(sample, rows), rows, sample.settings.route)[:, 0]
    return LeftOut(sample).by_subtracting(logs, gaussian.log_peak(request.whiten), other_rows)


def left_out_derivatives(
    sample: Sample, H: np.ndarray, second: tuple[Monomial, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """log f_i, (n,), and the given second derivatives of f_i over f_i, (n, len(second)).

    f_i is the estimate at row i without that row, or with counts without one copy of it.
    """
    left_out = LeftOut(sample)
    request = GaussianRequest.for_density(sample, gaussian.whitener(H))
    tolerance = max(sample.settings.rtol * _OTHERS, FINEST)
    request = replace(request, orders=((), *second), tolerance=tolerance)
    rows = sample.rows
    found = gaussian_sums(request, sources_for(sample, rows), rows, sample.settings.route)
    logs = found[:, 0]
    ratios = found[:, 1:]

    # What is left out, as a share of the row's own density.
    own = np.exp(left_out.log_shares + gaussian.log_peak(request.whiten) - logs)
    own = np.minimum(own, 1 - _OTHERS)
    cosines = request.directions @ request.directions.T
    ratios = (ratios + own[:, None] * [cosines[axes] for axes in second]) / (1 - own[:, None])
    logs = logs + np.log1p(-own)

    # Subtracting would lose the digits of a lonely row. It has no copies, as they would count.
    lonely = np.flatnonzero(own >= 1 - _OTHERS)
    if len(lonely):
        found = gaussian_sums_without(sample, request, rows[lonely], lonely)
        logs[lonely] = found[:, 0]
        ratios[lonely] = found[:, 1:]
    return logs - left_out.log_rest, ratios * request.units[1:]


def gaussian_sums_without(
    sample: Sample, request: GaussianRequest, points: np.ndarray, skips: np.ndarray
) -> np.ndarray:
    """The results, (m, len(request.orders)). Point j leaves out the row with the index skips[j]."""

    def task(sources: Sources, targets: Array) -> Array:
        job = OthersJob(
            request=request,
            sources=sources,
            targets=targets,
            skips=sources.backend.to_device(skips),
            algorithm=sample.settings.route,
        )
        return choose(job).run()

    return over_blocks(sources_for(sample, points), points, task)


def factor_logs_without(
    sample: Sample, request: FactorRequest, points: np.ndarray, skips: np.ndarray
) -> np.ndarray:
    """The same for a product of factors, (m,), in the unit of the sample's heaviest weight."""

    def task(sources: Sources, targets: Array) -> Array:
        route = sample.settings.route
        job = FactorJob(request=request, sources=sources, points=targets, algorithm=route)
        return FactorTiles(job).logs_without(sources.backend.to_device(skips))

    return over_blocks(sources_for(sample, points), points, task)
