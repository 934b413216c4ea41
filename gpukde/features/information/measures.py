"""The measures, and the rows that they are worked out from."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.spread import has_spread
from gpukde.bandwidth.subsample import fetched
from gpukde.data.inputs import column_label
from gpukde.data.paired import prepare_paired
from gpukde.data.picking import drawn_rows
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.features.information.log_density import LogDensities
from gpukde.features.two_samples import TwoSamples
from gpukde.runtime.settings import Settings, check_choice

#: With fewer observations, no kernel holds enough of them for its bias to be known.
LEAST_SIZE = 20
#: Counts are expanded to at most so many rows. Any more are drawn from.
_MOST_EXPANDED = 1 << 20
#: Identical rows are repeats of one observation if this share of the others differ in each column.
_MOSTLY = 0.9


@dataclass(frozen=True)
class Information:
    """An estimate from `entropy`, `mutual_information` or `divergence`.

    Attributes
    ----------
    value : float
        In nats, or for an overlap a share of the mass.
    standard_error : float
        For independent rows. It does not include any bias that is left.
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
    given = _observations(prepare(X, sample_weight, counts, settings), "X")
    if constant := np.flatnonzero(np.ptp(given.limits, axis=0) == 0).tolist():
        raise ValueError(
            f"X is constant in {column_label(constant, given.names)}, so its entropy is minus "
            "infinity; drop such columns"
        )
    (sample,) = _untied(given)
    if not has_spread(sample, "full"):
        raise ValueError(
            "the rows of X lie in a plane, so its entropy is minus infinity; drop the columns "
            "that others determine"
        )
    return _mean(-LogDensities(sample).of(list(range(sample.d))), sample)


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
    given = _observations(replace(joint, names=None, units=None), "X")
    varying = np.flatnonzero(np.ptp(given.limits, axis=0)).tolist()
    first = [k for k in varying if k < d]
    second = [k for k in varying if k >= d]
    if not (first and second):
        return Information(0.0, 0.0)
    (sample,) = _untied(given)
    logs = LogDensities(sample)
    found = _mean(logs.of(varying) - logs.of(first) - logs.of(second), sample)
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
    given = TwoSamples(X1, X2, sample_weight, counts, settings).each
    first, second = _untied(*map(_observations, given, ["X1", "X2"]))
    columns = list(range(first.d))

    def log_ratios(own: Sample, other: Sample) -> np.ndarray:
        return LogDensities(own).of(columns) - LogDensities(other, own).of(columns)

    at_first = log_ratios(first, second)
    at_second = log_ratios(second, first)
    if kind == "overlap":
        # Each sample has its share of the overlap where its own density is the lower.
        one = _mean(at_first < 0, first)
        two = _mean(at_second <= 0, second)
        error = math.hypot(one.standard_error, two.standard_error)
        return Information(min(one.value + two.value, 1.0), error)
    found = _mean(at_first, first)
    # A row of X2 sways the estimate by f1 / f2 there, whose mean is 1 and so no more than n2.
    of_second = _mean(np.exp(np.minimum(-at_second, math.log(second.size))), second)
    error = math.hypot(found.standard_error, of_second.standard_error)
    return Information(max(found.value, 0.0), error)


def _mean(values: np.ndarray, sample: Sample) -> Information:
    shares = sample.shares
    mean = float(shares @ values)
    return Information(mean, math.sqrt(shares**2 @ (values - mean) ** 2))


def _observations(sample: Sample, argument: str) -> Sample:
    """In memory, with one row for each independent observation."""
    sample = fetched(sample)
    if sample.are_counts:
        assert sample.weights is not None
        if sample.size > _MOST_EXPANDED:
            rows = drawn_rows(sample, _MOST_EXPANDED, np.random.default_rng(0))
        else:
            rows = np.repeat(sample.rows, sample.weights.astype(int), axis=0)
        sample = sample.with_rows(rows, None, are_counts=False)
    if sample.size < LEAST_SIZE:
        raise ValueError(
            f"{argument} is worth {sample.size:.3g} observation(s); give at least {LEAST_SIZE}"
        )
    merged = sample.merged()
    if sample.d == 1 or merged.n == sample.n or merged.size < LEAST_SIZE:
        return sample
    are_repeats = all(len(np.unique(column)) > _MOSTLY * merged.n for column in merged.rows.T)
    return merged if are_repeats else sample


def _untied(*samples: Sample) -> list[Sample]:
    """With each tied value spread evenly over its unit of rounding, alike in all the samples.

    No two values' stretches meet, so no information is lost or made.
    """
    random = np.random.default_rng(0)
    rows = np.concatenate([sample.rows for sample in samples])
    for column in rows.T:
        values, places, copies = np.unique(column, return_inverse=True, return_counts=True)
        if len(values) == len(column):
            continue
        gaps = np.diff(values)
        unit = float(np.median(gaps)) if len(gaps) else max(abs(values[0]), 1.0)
        halves = np.minimum(np.r_[unit, gaps, unit], unit) / 2
        column += random.uniform(-halves[places], halves[places + 1]) * (copies[places] > 1)
    parts = np.split(rows, np.cumsum([sample.n for sample in samples])[:-1])
    return [each.with_rows(part, each.weights) for each, part in zip(samples, parts, strict=True)]
