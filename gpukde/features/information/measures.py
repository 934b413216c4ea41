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
from gpukde.features.information.ladder import mean_and_error
from gpukde.features.information.log_density import LogDensities
from gpukde.features.information.observations import (
    MixedDensities,
    free_columns,
    observations,
    untied,
)
from gpukde.features.two_samples import TwoSamples
from gpukde.runtime.settings import Settings, check_choice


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
    return _mean(-MixedDensities(sample).of(columns), sample)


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
    first = free_columns(sample, range(d))
    second = free_columns(sample, range(d, sample.d))
    if not (first and second):
        return Information(0.0, 0.0)
    logs = MixedDensities(sample)
    found = _mean(logs.of(first + second) - logs.of(first) - logs.of(second), sample)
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
    first, second = untied(*map(observations, given.each, ["X1", "X2"]))
    columns = free_columns(given.pooled, range(first.d))
    if not columns:  # All the rows of both are one point.
        return Information(float(kind == "overlap"), 0.0)
    f1 = LogDensities(first)
    f2 = LogDensities(second)
    log_ratios = f1.of(columns) - f2.of(columns, first)
    if kind == "overlap":
        # Each sample has its part of the overlap where its own density is the lower.
        reverse = f2.of(columns) - f1.of(columns, second)
        one, first_error = mean_and_error(log_ratios[0] < 0, first.shares)
        two, second_error = mean_and_error(reverse[0] <= 0, second.shares)
        return Information(min(one + two, 1.0), math.hypot(first_error, second_error))
    found = _mean(log_ratios, first)
    # A row of X2 sways the estimate by f1 / f2 there, whose mean square is its mean over X1.
    mean_square = first.shares @ np.exp(np.minimum(log_ratios[0], math.log(second.size)))
    error = math.sqrt(found.standard_error**2 + max(mean_square - 1, 0) / second.size)
    return Information(max(found.value, 0.0), error)


def _mean(values: np.ndarray, sample: Sample) -> Information:
    """From values for each row, (2, n), of which the second have about twice the bias."""
    mean, error = mean_and_error(values[0], sample.shares)
    bias = float(values[1] @ sample.shares) - mean
    return Information(mean, math.hypot(error, bias))
