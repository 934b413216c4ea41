"""The public ways to choose a bandwidth and to see the criteria behind the choice."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth import criteria, cross_validation
from gpukde.bandwidth.result import Bandwidth, as_matrix
from gpukde.bandwidth.rules import RULES
from gpukde.bandwidth.spread import FORMS, check_size, check_spread, default_form, in_form
from gpukde.engine.pairs import PairSums
from gpukde.engine.sample import Sample
from gpukde.engine.settings import DEFAULT_RTOL, Settings, check_choice

METHODS = ("auto", *RULES, *criteria.METHODS)


def select_bandwidth(
    X: ArrayLike,
    method: str = "auto",
    *,
    form: str | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    backend: str = "auto",
    rtol: float = DEFAULT_RTOL,
    algorithm: str = "auto",
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> Bandwidth:
    """Choose a bandwidth from the data.

    Parameters
    ----------
    X : array_like of shape (n, d) or (n,)
    method : str
        "auto", "normal", "scott", "silverman", "oversmoothed", "ucv", "bcv" or "bcv2".
    form : {"scalar", "diagonal", "full"}, optional
        The kind of matrix. The default is full up to d = 5 and diagonal above.
    sample_weight, counts : array_like of shape (n,), optional
        Sampling weights, or how often each row occurred.
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`. A minimiser is found to 0.1% whatever `rtol` is.

    Returns
    -------
    Bandwidth
    """
    settings = Settings(backend, rtol, algorithm, n_jobs, nan_policy)
    return select(Sample.prepare(X, sample_weight, counts, settings), method, form)


def select(sample: Sample, method: str, form: str | None) -> Bandwidth:
    check_choice("the bandwidth method", method, METHODS)
    check_choice("form", form, (None, *FORMS))
    form = "scalar" if sample.d == 1 else form or default_form(sample.d)
    check_spread(sample, form)
    notes: tuple[str, ...] = ()
    if method == "ucv":
        H, notes = cross_validation.unbiased(sample, form)
    elif method in criteria.METHODS:
        H, notes = cross_validation.biased(sample, form, method)
    else:
        H = RULES["normal" if method == "auto" else method](sample, form)
    return Bandwidth(in_form((H + H.T) / 2, form), method, notes)


def criterion(
    X: ArrayLike,
    method: str,
    bandwidths: Any,
    *,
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
    method : {"ucv", "bcv", "bcv2"}
    bandwidths : array_like of shape (k,), (k, d) or (k, d, d), or k `Bandwidth`
        The candidates: standard deviations, or covariance matrices.
    sample_weight, counts, backend, rtol, algorithm, n_jobs, nan_policy
        As for `select_bandwidth`.

    Returns
    -------
    ndarray of shape (k,)
    """
    check_choice("method", method, criteria.METHODS)
    settings = Settings(backend, rtol, algorithm, n_jobs, nan_policy)
    sample = Sample.prepare(X, sample_weight, counts, settings)
    check_size(sample)
    if isinstance(bandwidths, str) or not np.iterable(bandwidths):
        raise TypeError(
            "bandwidths must hold one entry for each candidate; put a single one in a list"
        )
    matrices = [as_matrix(each, sample.d, f"bandwidths[{k}]") for k, each in enumerate(bandwidths)]
    result = np.empty(len(matrices))
    for members, scales in _multiples(matrices):
        objective = criteria.make(method, PairSums(sample, rtol, searching=False))
        result[members] = objective.values(matrices[members[0]], scales)
    return result


def _multiples(matrices: list[np.ndarray]) -> list[tuple[list[int], np.ndarray]]:
    """Groups of indices of near multiples of one matrix, which share a pass, and their scales."""
    groups: list[list[int]] = []
    for k in sorted(range(len(matrices)), key=lambda k: matrices[k][0, 0]):
        H = matrices[k]
        for group in groups:
            first = matrices[group[0]]
            scale = H[0, 0] / first[0, 0]
            if len(group) < 32 and scale <= 64 and np.allclose(H, scale * first, 1e-14, 0):
                group.append(k)
                break
        else:
            groups.append([k])
    return [(g, np.array([matrices[k][0, 0] for k in g]) / matrices[g[0]][0, 0]) for g in groups]
