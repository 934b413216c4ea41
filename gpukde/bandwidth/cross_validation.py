"""Which minimum of a cross-validation criterion to take, and what to do if it has none."""

import math
from collections.abc import Callable

import numpy as np

from gpukde.bandwidth import criteria, rules, search
from gpukde.bandwidth.charts import Above, Below
from gpukde.bandwidth.spread import check_spread, in_form
from gpukde.bandwidth.ties import Recording
from gpukde.engine.pairs import PairSums
from gpukde.engine.sample import Sample
from gpukde.engine.sources import spread_indices
from gpukde.kernels.gaussian import ratios

Choice = tuple[np.ndarray, tuple[str, ...]]
_SCOUTS = 1024
#: At this many rounding units, the ripple that rounding leaves in an estimate is 0.16%.
_LEAST_UNITS = 0.6


def biased(sample: Sample, form: str, method: str) -> Choice:
    """BCV tends to 0 as H grows, so only minima up to the oversmoothed bandwidth count."""
    criterion = criteria.make(method, _sums(sample, form))
    bound, collapsed = rules.oversmoothed(sample, form), _below(Recording(sample).finest, form)
    if form == "scalar":
        H = search.scan(criterion, bound, collapsed, capped=True)
    else:
        H = search.descend(criterion, Below.at(rules.normal(sample, form), form, bound), collapsed)
    if H is None:
        return bound, (
            f"{method} has no minimum below the oversmoothed bandwidth, so that is used.",
        )
    if ratios(H, bound)[-1] > 0.999:
        return H, (f"{method} reached the oversmoothed bound in at least one direction.",)
    return H, ()


def unbiased(sample: Sample, form: str) -> Choice:
    """UCV's minimum. Ties can send it to minus infinity, so each kind has a remedy."""
    recording = Recording(sample)
    units = recording.units
    H = _minimum(criteria.make("ucv", _sums(sample, form)), sample, form, recording.finest, None)
    if H is not None and not _below(units, form)(H):
        return H, _singular(H, sample, form)

    if (rest := recording.without_piles()) and _has_spread(rest, form):
        H, notes = unbiased(rest, form)
        left_out = len(sample.rows) - len(rest.rows)
        note = f"{left_out:,} rows piled on single values were left out of the choice of bandwidth."
        return H, (note, *notes)

    if units.any():
        criterion = criteria.rounded_ucv(_sums(sample, form), units)
        floor = (
            np.eye(sample.d) * (_LEAST_UNITS * (units.max() if form == "scalar" else units)) ** 2
        )
        H = _minimum(criterion, sample, form, recording.finest, floor)
        if H is not None:
            shown = ", ".join(f"{unit:.3g}" for unit in units)
            notes = (f"Ties were allowed for, taking the columns as rounded to {shown}.",)
            if ratios(floor, H)[-1] > 0.99:
                notes += (
                    f"h is held at {_LEAST_UNITS} of the rounding unit, to hide the rounding.",
                )
            return H, notes

    if (distinct := recording.without_repeats()) and _has_spread(distinct, form):
        H, notes = unbiased(distinct, form)
        return H, ("Identical rows were taken as repeats of one observation.", *notes)
    return rules.normal(sample, form), ("ucv has no minimum, so the normal reference is used.",)


def _minimum(
    criterion: criteria.Criterion,
    sample: Sample,
    form: str,
    finest: np.ndarray,
    floor: np.ndarray | None,
) -> np.ndarray | None:
    collapsed = _below(finest, form)
    start = 9 * rules.oversmoothed(sample, form) if form == "scalar" else rules.normal(sample, form)
    if len(sample.rows) > 64 * _SCOUTS:
        # Outliers or clusters put the start far too high. While the slope is many times the
        # noise of a few rows, they show the way down as well as all rows would.
        scouts = criteria.make(
            "ucv", _sums(sample.subset(spread_indices(len(sample.rows), _SCOUTS)), form)
        )
        nearer = search.descend(scouts, Above.at(start, form), collapsed, flat=4 * sample.d)
        start = start if nearer is None else nearer
    if form != "scalar":
        return search.descend(
            criterion, Above.at(start, form, 0 if floor is None else floor), collapsed
        )
    if floor is None:
        return search.scan(criterion, start, collapsed, False, _safe_step(sample))
    H = search.scan(criterion, start + floor, lambda H: H[0, 0] < floor[0, 0], capped=False)
    return floor if H is None or H[0, 0] < floor[0, 0] else H


def _safe_step(sample: Sample) -> Callable[[float], float]:
    """How far down in log h UCV's slope must stay positive.

    In the frequency domain the slope is a positive sum, which falls no faster than h^4,
    less 2^(d/2 + 1) d V, which grows as h^-d. Terms of order 1/n are covered by the 0.8.
    """
    d = sample.d
    if sample.size < 50 or d > 20:
        return lambda slope: 0.0
    return lambda slope: 0.8 * math.log1p(max(slope, 0) / (2 ** (d / 2 + 1) * d)) / (d + 4)


def _sums(sample: Sample, form: str) -> PairSums:
    tolerance = search.TOLERANCE if sample.settings.rtol else 0
    return PairSums(sample, tolerance, searching=True, diagonal=form != "full")


def _below(lengths: np.ndarray, form: str) -> Callable[[np.ndarray], bool]:
    """A test of whether H is narrower than `lengths` in some direction, or nearly singular."""
    # One h for all axes resolves the finest of them.
    limit = np.diag((np.full_like(lengths, lengths.min()) if form == "scalar" else lengths) ** 2)

    def test(H: np.ndarray) -> bool:
        flat = ratios(H, in_form(H, "diagonal"))[0] < 1e-13
        return bool(flat or ratios(limit, H)[-1] > 1)

    return test


def _singular(H: np.ndarray, sample: Sample, form: str) -> tuple[str, ...]:
    relative = ratios(H, in_form(sample.covariance, form))
    if relative[0] < 1e-4 * relative[-1]:
        return ("The bandwidth matrix is nearly singular, measured against the sample's spread.",)
    return ()


def _has_spread(sample: Sample, form: str) -> bool:
    try:
        check_spread(sample, form)
    except ValueError:
        return False
    return True
