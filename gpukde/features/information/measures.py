"""The measures, and the rows that they are worked out from."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.inputs import column_label
from gpukde.data.paired import prepare_paired
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.features.information.balls import FEWER
from gpukde.features.information.log_density import LogDensities
from gpukde.features.information.observations import (
    MixedDensities,
    differently_ordered,
    free_columns,
    observations,
    untied,
)
from gpukde.features.information.twins import twins
from gpukde.features.two_samples import TwoSamples
from gpukde.runtime.settings import Settings, check_choice

#: Smaller balls show a bias if they change the mean by more than so many standard errors.
_CLEAR = 2.5
#: Bias grows as this power of a ball's radius: 2 where a density is smooth, and 1 at an edge.
_BIAS_POWER = 1.5
#: An overlap compares densities row by row, so noise does not average out. It takes fuller balls.
_FULLNESS_FOR_OVERLAP = 5
#: Kullback and Leibler's divergence reads the second density in its tails, where bias is larger.
_FULLNESS_FOR_KL = 2 / 3


@dataclass(frozen=True)
class Information:
    """An estimate from `entropy`, `mutual_information` or `divergence`.

    Attributes
    ----------
    value : float
        In nats, or for an overlap a share of the mass.
    standard_error : float
        For independent rows. In nats, it includes an estimate of the bias that is left.
    """

    __module__ = "gpukde"  # Pickles then name no inner module, which might move.

    value: float
    standard_error: float

    def __float__(self) -> float:
        return self.value


def entropy(
    X: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    backend: str = "auto",
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> Information:
    """The differential entropy, the mean of -log f. Tied values are taken to be rounded.

    Parameters
    ----------
    X : array_like of shape (n, d) or (n,)
    sample_weight, counts : array_like of shape (n,), optional
        Sampling weights, or how often each row occurred.
    backend, n_jobs, nan_policy
        As for `KDE`.
    """
    settings = Settings(backend, n_jobs=n_jobs, nan_policy=nan_policy)
    sample = observations(prepare(X, sample_weight, counts, settings), "X")
    columns = range(sample.d)
    if determined := sorted(set(columns) - set(free_columns(sample, columns))):
        raise ValueError(
            f"in {column_label(determined, sample.names)}, X is constant or a linear function of "
            "other columns, so its entropy is minus infinity; drop such columns"
        )
    return _mean(-MixedDensities(sample).of(columns), sample.shares, sample.d)


def mutual_information(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    backend: str = "auto",
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> Information:
    """How much X tells about Y: the mean of log f(x, y) / (f(x) f(y)). It is at least 0.

    Parameters
    ----------
    X, Y : array_like of shapes (n, d) or (n,), and (n, e) or (n,)
        Columns may be continuous or discrete.
    sample_weight, counts, backend, n_jobs, nan_policy
        As for `entropy`.
    """
    settings = Settings(backend, n_jobs=n_jobs, nan_policy=nan_policy)
    joint, d = prepare_paired(X, Y, "Y", sample_weight, counts, settings)
    sample = observations(replace(joint, names=None, units=None), "X")
    first = differently_ordered(sample, free_columns(sample, range(d)))
    second = differently_ordered(sample, free_columns(sample, range(d, sample.d)))
    if not (first and second):
        return Information(0.0, 0.0)
    logs = MixedDensities(sample.projected(first + second))
    both = range(len(first + second))
    log_ratios = logs.of(both) - logs.of(both[: len(first)]) - logs.of(both[len(first) :])
    found = _mean(log_ratios, sample.shares, len(both))
    return replace(found, value=max(found.value, 0.0))


def divergence(
    X1: ArrayLike,
    X2: ArrayLike,
    kind: str = "kl",
    *,
    sample_weight: Any = None,
    counts: Any = None,
    backend: str = "auto",
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> Information:
    """How far one sample's density is from another's.

    Parameters
    ----------
    X1, X2 : array_like of shapes (n1, d) and (n2, d)
    kind : {"kl", "overlap"}
        "kl" is Kullback and Leibler's, the mean over X1 of log f1 / f2, and is at least 0.
        "overlap" is the integral of min(f1, f2), from 0 to 1.
    sample_weight, counts : pair of array_like, optional
        One array, or None, for each sample.
    backend, n_jobs, nan_policy
        As for `KDE`.
    """
    check_choice("kind", kind, ("kl", "overlap"))
    settings = {"backend": backend, "n_jobs": n_jobs, "nan_policy": nan_policy}
    given = TwoSamples(X1, X2, sample_weight, counts, settings)
    first, second = map(observations, given.each, ["X1", "X2"])
    weights = None
    if first.is_weighted or second.is_weighted:
        weights = np.concatenate([each.shares * each.size for each in (first, second)])
    rows = np.concatenate([first.rows, second.rows])
    pooled = first.with_rows(rows, weights, precision=max(first.precision, second.precision))
    columns = free_columns(pooled, range(first.d))
    if not columns:  # All the rows of both are one point.
        return Information(float(kind == "overlap"), 0.0)
    parts = slice(first.n), slice(first.n, None)
    if kind == "overlap":
        logs = LogDensities(untied(pooled), _FULLNESS_FOR_OVERLAP)
        every = slice(None)
        return _overlap(logs.ratio(columns, parts, at=(every, every)) < 0, first, second)
    logs = LogDensities(untied(pooled), _FULLNESS_FOR_KL)
    # A row that is in both samples is left out of both densities.
    log_ratios = logs.ratio(columns, parts, at=(parts[0], twins(rows, first.n)))
    return _kullback_leibler(log_ratios, first, second, len(columns))


def _kullback_leibler(log_ratios: np.ndarray, first: Sample, second: Sample, d: int) -> Information:
    """From log f1 / f2 at the first sample's rows, (2, n1)."""
    found = _mean(log_ratios, first.shares, d)
    log_size = math.log(second.size)
    # Ratios above the root of the second sample's size lie beyond its rows, and may be short by as
    # much again. That is a bias of the same sign as any other there, so the two add.
    beyond = np.average(np.maximum(log_ratios[0] - log_size / 2, 0), weights=first.weights)
    # A row of X2 sways the estimate by f1 / f2 there, whose mean square is its mean over X1.
    mean_square = np.average(np.exp(np.minimum(log_ratios[0], log_size)), weights=first.weights)
    sway = math.sqrt(max(mean_square - 1, 0) / second.size)
    return Information(max(found.value, 0.0), math.hypot(found.standard_error + beyond, sway))


def _overlap(is_lower: np.ndarray, first: Sample, second: Sample) -> Information:
    """From whether the first density is the lower at each row of both samples, (2, n1 + n2)."""
    # Noise adds to the overlap, and `FEWER` times as much in the smaller balls.
    lower = (FEWER * is_lower[0] - is_lower[1]) / (FEWER - 1)
    # Each sample has its part of the overlap where its own density is the lower.
    one, first_error = _mean_and_error(lower[: first.n], first.shares)
    two, second_error = _mean_and_error(1 - lower[first.n :], second.shares)
    return Information(float(np.clip(one + two, 0, 1)), math.hypot(first_error, second_error))


def _mean(values: np.ndarray, shares: np.ndarray, d: int) -> Information:
    """From each row's values, (2, n), of which the second have the smaller balls in d columns.

    If those clearly differ, the mean is carried on towards balls of no size.
    """
    changes = values[1] - values[0]
    change, noise = _mean_and_error(changes, shares)
    noise *= math.sqrt(2)  # Two rows that are close have the same luck.
    step = 0.0
    if abs(change) > _CLEAR * noise:
        step = (1 - (_CLEAR * noise / change) ** 2) / (1 - FEWER ** (-_BIAS_POWER / d))
    mean, error = _mean_and_error(values[0] + step * changes, shares)
    # The bias that is left may be as large as the change, or as a longer step.
    bias = math.sqrt(max(change**2 - noise**2, 0)) * max(1, step)
    # The larger balls' shared luck is about a third of the change's noise.
    return Information(mean, math.hypot(error, noise / 3, bias))


def _mean_and_error(values: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """The weighted mean of independent values, and its standard error."""
    mean = float((shares * values).sum())
    return mean, math.sqrt(((shares * (values - mean)) ** 2).sum())
