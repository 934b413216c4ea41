"""The density at each row from all the other rows."""

from dataclasses import replace

import numpy as np

from gpukde.data.sample import Sample
from gpukde.engine.planning.points import gaussian_sums, sources_for
from gpukde.engine.request import GaussianRequest
from gpukde.engine.routes.tiles import sums_of_others
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial
from gpukde.runtime.settings import FINEST

#: A row's own kernel is subtracted if the others make up at least this share of the sum.
_OTHERS = 0.05


def leave_one_out(
    sample: Sample, H: np.ndarray, rtol: float, second: tuple[Monomial, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """log f_i, (n,), and the given second derivatives of f_i over f_i, (n, len(second)).

    f_i is the estimate at row i without that row, or with counts without one copy of it.
    """
    request = GaussianRequest.for_density(sample, gaussian.whitener(H))
    request = replace(request, orders=((), *second), tolerance=max(rtol * _OTHERS, FINEST))
    sources = sources_for(sample, sample.rows)
    found = gaussian_sums(request, sources, sample.rows, sample.settings.route)
    logs = found[:, 0]
    ratios = found[:, 1:]

    # What is left out, as a share of all the weight and of the row's own density.
    of_weight = 1 / sample.size if sample.are_counts else sample.shares
    own = np.minimum(of_weight * np.exp(gaussian.log_peak(request.whiten) - logs), 1 - _OTHERS)
    cosines = request.directions @ request.directions.T
    ratios = (ratios + own[:, None] * [cosines[axes] for axes in second]) / (1 - own[:, None])
    logs = logs + np.log1p(-own)

    # Subtracting would lose the digits of a lonely row, so its sum is taken without it.
    lonely = np.flatnonzero(own >= 1 - _OTHERS)
    if len(lonely):
        backend = sources.backend
        with np.errstate(all="ignore"):
            found = backend.to_host(sums_of_others(request, sources, backend.to_device(lonely)))
        logs[lonely] = found[:, 0]
        ratios[lonely] = found[:, 1:]
    return logs - np.log1p(-of_weight), ratios * request.units[1:]
