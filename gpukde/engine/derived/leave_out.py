"""Sums at rows, or at their images, from all the other rows."""

from dataclasses import replace

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.left_out import DENSITY_SHARE, LeftOut
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.planning.points import gaussian_sums, over_blocks, sources_for
from gpukde.engine.planning.table import choose, priced
from gpukde.engine.pricing.jobs import FactorJob, GaussianJob, OthersJob
from gpukde.engine.request import FactorRequest, GaussianRequest
from gpukde.engine.routes.factor_tiles import FactorTiles
from gpukde.engine.routes.matmul import Matmul
from gpukde.kernels import gaussian
from gpukde.runtime.settings import FINEST

#: Above three dimensions, summing again for lonely rows makes tiles take this many times as long.
_WITH_LONELY = 1.5


def left_out_part(sample: Sample, H: np.ndarray) -> np.ndarray:
    """The log of what stays of the density at each row once that row is left out, (n,)."""
    request = GaussianRequest.for_density(sample, gaussian.whitener(H))
    log_peak = gaussian.log_peak(request.whiten)
    left_out = LeftOut(sample)
    rows = sample.rows
    route = sample.settings.route

    def other_rows(index: np.ndarray) -> np.ndarray:
        points = rows if len(index) == len(rows) else rows[index]
        return gaussian_sums_without(sample, request, points, index)[:, 0]

    finer = replace(request, tolerance=max(DENSITY_SHARE * request.tolerance, FINEST))
    sources = sources_for(sample, rows)
    own_rows = GaussianJob(request=finer, sources=sources, targets=sources.rows, algorithm=route)
    if _is_for_matmul(own_rows):  # It leaves a row out at no cost.
        every_row = np.arange(sample.n)
        return left_out.with_copies(other_rows(every_row), log_peak, every_row)
    # No sum is below its row's own weight, so none needs a logarithm to keep it in range.
    sums = gaussian_sums(replace(finer, log=False, log_scale=0.0), sources, rows, route)[:, 0]
    return left_out.by_subtracting(sums, request.log_scale, log_peak, other_rows)


def _is_for_matmul(job: GaussianJob) -> bool:
    if not Matmul(job).is_asked_for():
        return False
    with np.errstate(all="ignore"):
        prices = priced(job)
    least = min(prices.values())
    return any(
        isinstance(r, Matmul) and price < _WITH_LONELY * least for r, price in prices.items()
    )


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
        xp = sources.backend.xp
        values = choose(job).run()
        if len(unserved := xp.flatnonzero(xp.isnan(values[:, 0]))):
            rest = {"targets": targets.take(unserved, axis=0), "skips": job.skips[unserved]}
            values[unserved] = choose(
                replace(job, **rest, algorithm="auto", is_leftover=True)
            ).run()
        return values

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
