"""The public way to see the criterion behind a choice of bandwidth."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth import criteria, plugin
from gpukde.bandwidth.likelihood import Likelihood
from gpukde.bandwidth.one_dimension import SecondOrderAmise
from gpukde.bandwidth.result import as_matrix
from gpukde.bandwidth.selector import Selector
from gpukde.bandwidth.spread import check_size, check_spread
from gpukde.bandwidth.working import Working
from gpukde.data.inputs import per_column
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.engine import PairSums
from gpukde.runtime.settings import DEFAULT_RTOL, Settings, check_choice

METHODS = ("ucv", *criteria.CAPPED, "scv", "likelihood", "plugin", "hsjm")
#: More candidates than this share sums that serve a range of bandwidths.
_FEW = 8
#: One pass over the pairs takes so many multiples of a matrix, up to this many times it.
_MOST_IN_A_PASS = 32
_WIDEST_IN_A_PASS = 64
#: The share of rtol for rounding. The sizes of a criterion's terms add up to twice the largest.
_ROUNDING_SHARE = 0.5


def criterion(
    X: ArrayLike,
    method: str,
    bandwidths: Any,
    *,
    form: str | None = None,
    derivative_order: int = 0,
    stages: int = 2,
    pilot: str | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    backend: str = "auto",
    rtol: float = DEFAULT_RTOL,
    algorithm: str = "auto",
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> np.ndarray:
    """Evaluate the criterion that a selector minimises.

    Parameters
    ----------
    X : array_like of shape (n, d) or (n,)
    method : str
        "ucv", "bcv", "bcv2", "bootstrap" or "scv"; "likelihood", for minus the mean
        leave-one-out log density; or "plugin" or "hsjm", for the estimated AMISE.
    bandwidths : array_like of shape (k,), (k, d) or (k, d, d), or k `Bandwidth`
        The candidates: standard deviations, or covariance matrices.
    form : {"scalar", "diagonal", "full"}, optional
        The selector's form, which decides how pilots and derivatives scale the columns.
    derivative_order, stages, pilot, sample_weight, counts, backend, rtol, algorithm, n_jobs, \\
nan_policy
        As for `select_bandwidth`.

    Returns
    -------
    ndarray of shape (k,)
    """
    settings = Settings(backend, rtol, algorithm, n_jobs, nan_policy)
    sample = prepare(X, sample_weight, counts, settings)
    if isinstance(bandwidths, str) or not np.iterable(bandwidths):
        raise TypeError(
            "bandwidths must hold one entry for each candidate; put a single one in a list"
        )
    ordered = [per_column(each, sample, "bandwidths") for each in bandwidths]
    matrices = [as_matrix(each, sample.d, f"bandwidths[{k}]") for k, each in enumerate(ordered)]
    return evaluate(
        sample, Selector(method, form or "", derivative_order, stages, pilot or ""), matrices
    )


def evaluate(sample: Sample, selector: Selector, matrices: list[np.ndarray]) -> np.ndarray:
    """The selector's criterion at each of the matrices."""
    check_choice("method", selector.method, METHODS)
    check_size(sample)
    groups = _multiples(matrices)
    values = _curve(sample, selector.checked(sample.d), many=len(matrices) > _FEW)
    result = np.empty(len(matrices))
    for members, scales in groups:
        result[members] = values(matrices[members[0]], scales)
    return result


def _curve(
    sample: Sample, selector: Selector, many: bool
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function of a matrix and of scales that gives the criterion at each product."""
    method = selector.method
    r = selector.r
    rtol = sample.settings.rtol
    if method == "likelihood":
        return Likelihood(sample.local, rtol).values
    if method in criteria.CAPPED or (method == "ucv" and not r):
        return criteria.CAPPED.get(method, criteria.ucv)(_sums(sample, many)).values

    check_spread(sample, selector.form)
    robust = method in ("plugin", "hsjm")
    working = (plugin.plugin_working if robust else Working.of)(sample, selector.form)
    if method == "plugin":
        values = plugin.estimated_amise(working, r, selector.stages, selector.pilot).values
    elif method == "hsjm":
        values = SecondOrderAmise.of(working.sample).values
    elif method == "scv":
        values = plugin.scv_criterion(
            working, _sums(working.sample, many), r, selector.pilot, True
        ).values
    else:
        values = criteria.ucv(_sums(working.sample, many), r).values
    return lambda H, scales: values(working.into(H), scales) * working.units(r)


def _sums(sample: Sample, many: bool) -> PairSums:
    # A search's sums serve a range of bandwidths, on a lattice allowed 20 times the error.
    rtol = sample.settings.rtol
    if not many:
        return PairSums(sample, rtol, searching=False)
    return PairSums(sample, rtol / 20, searching=True, rounding=_ROUNDING_SHARE * rtol)


def _multiples(matrices: list[np.ndarray]) -> list[tuple[list[int], np.ndarray]]:
    """Groups of indices of near multiples of one matrix, which share a pass, and their scales."""
    groups: list[list[int]] = []
    for k in sorted(range(len(matrices)), key=lambda k: matrices[k][0, 0]):
        H = matrices[k]
        for group in groups:
            first = matrices[group[0]]
            scale = H[0, 0] / first[0, 0]
            if (
                len(group) < _MOST_IN_A_PASS
                and scale <= _WIDEST_IN_A_PASS
                and (np.abs(H - scale * first) <= 1e-14 * np.abs(H)).all()
            ):
                group.append(k)
                break
        else:
            groups.append([k])
    return [(g, np.array([matrices[k][0, 0] for k in g]) / matrices[g[0]][0, 0]) for g in groups]
