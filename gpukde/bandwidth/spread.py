"""The spread that selectors measure, and the errors for samples that have none."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpukde.data.inputs import column_label
from gpukde.data.sample import Sample
from gpukde.kernels.gaussian import ratios, whitener

FORMS = ("scalar", "diagonal", "full")
#: So many rows show how closely the values of a column lie.
_ROWS_FOR_GAPS = 1 << 16
#: Far fewer are enough for an upper bound on that.
_ROWS_FOR_BOUND = 1 << 10
#: With more columns, a full matrix has too many entries to choose well.
_MOST_FOR_FULL = 5
#: A correlation matrix's eigenvalues are good to about this much for each column.
_EIGENVALUE_ERROR = 1e-14
#: A column with less than this share of a flat direction is not named as part of it.
_LEAST_PART = 1e-4
#: With an effective size under this, quantiles do not measure a weighted sample's spread.
_LEAST_FOR_QUANTILES = 10
#: A matrix whose correlations have an eigenvalue under this is singular to float64.
_SINGULAR = 1e-13
_INSTEAD = "give the bandwidth as a number"


def default_form(d: int) -> str:
    return "full" if d <= _MOST_FOR_FULL else "diagonal"


def in_form(matrix: np.ndarray, form: str) -> np.ndarray:
    """The nearest matrix of the form: the same, its diagonal, or its mean diagonal entry."""
    if form == "full":
        return matrix
    variances = matrix.diagonal().mean() if form == "scalar" else matrix.diagonal()
    return np.eye(len(matrix)) * variances


def stretched(
    A: np.ndarray, B: np.ndarray, function: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A, stretched in each principal direction of B over A by a function of that ratio."""
    whiten = whitener(A)
    values, vectors = np.linalg.eigh(whiten @ B @ whiten.T)
    back = np.linalg.solve(whiten, vectors)
    return back * function(values) @ back.T


def at_least(H: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """H, widened in any direction in which `floor` is wider."""
    if ratios(floor, H)[-1] <= 1:
        return H
    return stretched(H, floor, lambda ratio: np.maximum(ratio, 1))


def check_size(sample: Sample) -> None:
    if sample.size < 1 + 1e-9:
        cause = "X has only 1 row" if sample.n == 1 else "only 1 row of X has any weight"
        raise ValueError(f"{cause}, so there is no spread to measure; {_INSTEAD}")


def has_spread(sample: Sample, form: str) -> bool:
    try:
        check_spread(sample, form)
    except ValueError:
        return False
    return True


def check_spread(sample: Sample, form: str) -> None:
    """Raise unless the sample has more than rounding noise in every direction that counts."""
    check_size(sample)
    n = sample.n
    d = sample.d
    if n < d:
        raise ValueError(
            f"X has shape {(n, d)}, with fewer rows than columns; rows are points, "
            f"so try X.T, or {_INSTEAD}"
        )
    noise = sample.precision * np.abs(sample.limits).max(axis=0)
    # Dividing first keeps the range of huge values from overflowing.
    constant = np.flatnonzero(sample.limits[1] / 4 - sample.limits[0] / 4 <= noise).tolist()
    if constant:
        verb = "is" if len(constant) == 1 else "are"
        raise ValueError(
            f"{column_label(constant, sample.names)} of X {verb} constant, so there is no "
            f"spread to measure; drop such columns, or {_INSTEAD}"
        )
    scale = np.sqrt(sample.covariance.diagonal())
    extreme = np.flatnonzero(~((scale > 1e-140) & (scale < 1e140))).tolist()
    if extreme:
        raise ValueError(
            f"the spread of {column_label(extreme, sample.names)} of X is outside 1e-140 to "
            "1e140, where its square can be held; rescale the data"
        )
    if form != "full" or d == 1:
        return
    variances, directions = np.linalg.eigh(sample.covariance / scale / scale[:, None])
    flattest = directions[:, 0]
    if variances[0] <= _EIGENVALUE_ERROR * d + ((flattest * noise / scale) ** 2).sum():
        columns = np.flatnonzero(np.abs(flattest) > _LEAST_PART).tolist()
        raise ValueError(
            f"{column_label(columns, sample.names)} of X are linearly dependent, so a full "
            "bandwidth matrix would be singular; drop one of them, or use form='diagonal'"
        )


def rests_on_few_rows(sample: Sample) -> bool:
    """Whether a few rows hold nearly all the sampling weight, and so all the middle quantiles."""
    return sample.is_weighted and not sample.are_counts and sample.size < _LEAST_FOR_QUANTILES


def rows_with_spread(sample: Sample, form: str) -> Sample | None:
    """The rows that show the sample's spread: all but far outliers, or else all, or None."""
    candidates = [sample] if rests_on_few_rows(sample) else [sample.bulk, sample]
    return next((rows for rows in candidates if has_spread(rows, form)), None)


def narrowness_test(sample: Sample, form: str) -> Callable[[np.ndarray], bool]:
    """A test of whether H is under `finest_gaps` in some direction, or nearly singular."""

    def as_matrix(lengths: np.ndarray) -> np.ndarray:
        # One h for all axes resolves the finest of them.
        return np.diag((np.full_like(lengths, lengths.min()) if form == "scalar" else lengths) ** 2)

    # Most searches stay far above the gaps, which need not then be measured.
    bound = as_matrix(above_finest_gaps(sample))
    limit = cache(lambda: as_matrix(finest_gaps(sample)))

    def test(H: np.ndarray) -> bool:
        if form != "scalar" and ratios(H, in_form(H, "diagonal"))[0] < _SINGULAR:
            return True
        return bool(ratios(bound, H)[-1] > 1 and ratios(limit(), H)[-1] > 1)

    return test


def finest_gaps(sample: Sample) -> np.ndarray:
    """For each column, a sixteenth of a short gap between values. No kernel is so narrow: (d,)."""
    few = sample.thinned(_ROWS_FOR_GAPS)
    lengths = []
    for values, limits in zip(few.rows.T, sample.limits.T, strict=True):
        distinct = np.unique(values)
        gaps = np.diff(distinct if len(distinct) > 1 else limits)
        # More rows bring closer neighbours, unless they only tie with these.
        closer = few.n / sample.n if len(distinct) > 0.9 * few.n else 1
        lengths.append(np.quantile(gaps, 0.25, method="lower") * closer / 16)
    return np.array(lengths)


def above_finest_gaps(sample: Sample) -> np.ndarray:
    """About the most that `finest_gaps` can be, from a few rows: (d,)."""
    few = sample.thinned(_ROWS_FOR_BOUND)
    gaps = np.array([max(len(np.unique(values)) - 1, 1) for values in few.rows.T])
    # Three quarters of the gaps are at least as long as the short one, and they fit in the range.
    return (sample.limits[1] / 16 - sample.limits[0] / 16) / (0.75 * gaps)
