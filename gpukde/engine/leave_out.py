"""The density at each row from all the other rows, for likelihood cross-validation."""

import math
from dataclasses import replace

import numpy as np

from gpukde.backends.base import Frame
from gpukde.data.sample import Sample
from gpukde.engine import density, tiled, tiles
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import BASE2, Monomial

#: A row's own kernel is subtracted if the others make up at least this share of the sum.
_OTHERS = 0.05


def leave_one_out(
    sample: Sample, H: np.ndarray, tolerance: float, second: tuple[Monomial, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """log f_i, (n,), and the given second derivatives of f_i over f_i, (n, len(second)).

    f_i is the estimate at row i without that row, or with counts without one copy of it.
    """
    question, sources = density.ask(
        sample, H, len(sample.rows), ((), *second), local=True, log=True
    )
    question = replace(question, tolerance=max(tolerance * _OTHERS, 1e-12))
    found = density.solve(question, sources, sample.rows, sample.settings.route)
    logs, ratios = found[:, 0], found[:, 1:]

    share = np.full(len(logs), 1 / sample.size)
    if sample.weights is not None and not sample.are_counts:
        share = sample.weights / sample.weights.sum()
    own = np.minimum(share * np.exp(gaussian.log_peak(question.whiten) - logs), 1 - _OTHERS)
    cosines = question.directions @ question.directions.T
    ratios = (ratios + own[:, None] * [cosines[axes] for axes in second]) / (1 - own[:, None])
    logs = logs + np.log1p(-own)

    # Subtracting would lose the digits of a lonely row, so its sum is taken without it.
    lonely = np.flatnonzero(own >= 1 - _OTHERS)
    if len(lonely):
        backend, whiten = sources.backend, question.whiten * BASE2
        with np.errstate(all="ignore"):
            order = tiles.spatial_order(backend, sources.rows, Frame(sources.centre, whiten))
            place = backend.xp.argsort(order)[backend.to_device(lonely)]
            found = backend.to_host(tiled.sums_of_others(question, sources.take(order), place))
        logs[lonely], ratios[lonely] = found[:, 0], found[:, 1:]
    lengths = np.linalg.norm(question.whiten, axis=0)
    units = [math.prod(lengths[list(axes)]) for axes in second]
    return logs - np.log1p(-share), ratios * units
