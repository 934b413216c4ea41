"""Which minimum of a cross-validation criterion to take, and what to do if it has none."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpukde.bandwidth import criteria, rules, scouts, search
from gpukde.bandwidth.charts import Above, Below
from gpukde.bandwidth.likelihood import Likelihood
from gpukde.bandwidth.result import Choice
from gpukde.bandwidth.spread import in_form, narrowness_test
from gpukde.bandwidth.working import Working
from gpukde.data.sample import Sample
from gpukde.engine import PairSums
from gpukde.kernels.gaussian import ratios

#: From a start that is near, a descent changes H by less than this factor in any direction.
#: Above two dimensions, room to spare costs much more.
_LEFT_TO_GO = 1.85
_LEFT_TO_GO_IN_SPACE = 1.6
#: With so many rows, a criterion usually curves in log H by at least half of V. So a descent can
#: end at this slope, which leaves H within half of the error that is promised.
_MANY_ROWS = 1 << 16
_FLAT_FOR_MANY = 5e-4
#: A scan for one bandwidth starts this far above the normal reference, in variance.
_SCAN_FROM = 10
#: A matrix is nearly singular if its variances, against the sample's, differ by this ratio.
_NEARLY_SINGULAR = 1e-4
#: The likelihood's slopes need its log densities to this accuracy.
_LIKELIHOOD_TOLERANCE = 1e-6
#: Up to three columns, a gain from fewer close pairs than this is not believed. In small real
#: tables they are near twins, such as two cars with one engine. With more columns, close pairs are
#: rare even at the best bandwidth.
_LEAST_PAIRS = 50
#: Above this, the terms of a criterion span more orders of magnitude than floats do.
MAX_COLUMNS = 64


def _working(sample: Sample, form: str, H: np.ndarray) -> Working:
    """Coordinates in which V(H) is 1 / n, so that no product of d units can overflow.

    The 4 pi cancels the constant of the variance term V.
    """
    if sample.d > MAX_COLUMNS:
        raise ValueError(
            f"cross-validation takes up to {MAX_COLUMNS} columns, and X has {sample.d}; "
            "use the method 'auto' or 'normal'"
        )
    return Working(sample, form, 4 * math.pi * H)


def capped(sample: Sample, form: str, method: str) -> Choice:
    """The largest minimum up to the oversmoothed bandwidth."""
    bound = rules.oversmoothed(sample, form)
    working = _working(sample, form, bound)
    too_narrow = narrowness_test(sample, form)
    criterion = criteria.CAPPED[method](working.search_sums())
    ceiling = working.into(bound)

    def collapsed(H: np.ndarray) -> bool:
        return too_narrow(working.back(H))

    if form == "scalar":
        H = search.scan(criterion, ceiling, collapsed, capped=True)
    else:
        start = working.into(rules.normal(sample, form))
        H = search.descend(criterion, Below.at(start, form, ceiling), collapsed)
    if H is None:
        return bound, (
            f"{method} has no minimum below the oversmoothed bandwidth, so that is used.",
        )
    note = f"{method} reached the oversmoothed bound in at least one direction."
    is_at_bound = ratios(H, ceiling)[-1] > 0.999
    return working.back(H), (note,) if is_at_bound else ()


@dataclass(frozen=True)
class Uncapped:
    """UCV or the likelihood, either of which ties can send to minus infinity."""

    sample: Sample
    form: str
    method: str
    r: int = 0
    spread: np.ndarray | None = None  # to use in place of the sample's covariance
    floor: np.ndarray | None = None  # the least H to consider

    @property
    def reference(self) -> np.ndarray:
        S = self.sample.covariance if self.spread is None else self.spread
        return rules.normal_factor(self.sample, self.r) * in_form(S, self.form)

    @cached_property
    def working(self) -> Working:
        return _working(self.sample, self.form, self.reference)

    @cached_property
    def sums(self) -> PairSums:
        return self.working.search_sums()

    def gain(self, H: np.ndarray, over: np.ndarray) -> float:
        """How much lower UCV is at H than at `over`, in units of R(f) / n.

        With few rows or many columns, UCV can fit its few closest pairs alone, which is no gain.
        """
        ucv = criteria.ucv(self.sums)
        better, worse = (ucv.values(self.working.into(each), np.ones(1))[0] for each in (H, over))
        n = self.sample.size
        d = self.sample.d
        # UCV is about minus the mean density, which so many pairs of coinciding rows would give.
        pairs = -n * better / ucv.variance(self.working.into(H)) / 2 ** (d / 2)
        if pairs < (_LEAST_PAIRS if d <= 3 else 4 + d):
            return 0.0
        return float((worse - better) / abs(better) * n)

    def minimum(self) -> np.ndarray | None:
        """The largest H with a local minimum, or None if the criterion falls without end."""
        working = self.working
        too_narrow = narrowness_test(self.sample, self.form)
        start = working.into(self.reference) * (_SCAN_FROM if self.form == "scalar" else 1)
        floor = np.zeros_like(start) if self.floor is None else working.into(self.floor)
        H = self._search(start, floor, lambda H: too_narrow(working.back(H)))
        return None if H is None else working.back(H)

    def choose(self) -> Choice | None:
        """The minimum, with a note if it is nearly singular."""
        H = self.minimum()
        if H is None:
            return None
        relative = ratios(H, self.reference)
        note = "The bandwidth matrix is nearly singular, measured against the sample's spread."
        return H, (note,) if relative[0] < _NEARLY_SINGULAR * relative[-1] else ()

    def _search(
        self, start: np.ndarray, floor: np.ndarray, collapsed: search.Collapsed
    ) -> np.ndarray | None:
        sample = self.working.sample
        form = self.form
        criterion: search.Objective
        if self.method == "likelihood":
            tolerance = _LIKELIHOOD_TOLERANCE if sample.settings.rtol else 0
            criterion = Likelihood(sample.local, tolerance, diagonal=form != "full")
        else:
            criterion = criteria.ucv(self.sums, self.r)
        is_near = False
        if self.method == "ucv":
            start, is_near = scouts.scouted(sample, form, self.r, start, collapsed)
        else:
            start = scouts.scouted_likelihood(sample, form, start, collapsed)
        if is_near:
            room = _LEFT_TO_GO if sample.d <= 2 else _LEFT_TO_GO_IN_SPACE
            # UCV's kernels are H and 2 H.
            self.sums.expect_end(start / room + floor, 2 * (start * room + floor), 2 * self.r + 2)
        if form != "scalar":
            is_steady = is_near or (self.method == "likelihood" and sample.n >= _MANY_ROWS)
            flat = _FLAT_FOR_MANY if is_steady else search.FLAT
            chart = Above.at(start, form, floor)
            return search.descend(criterion, chart, collapsed, flat, is_near)
        if not floor.any():
            return search.scan(criterion, start, collapsed, capped=False, safe_step=self._safe_step)

        def is_below_floor(H: np.ndarray) -> bool:
            return bool(H[0, 0] < floor[0, 0])

        H = search.scan(
            criterion, start + floor, is_below_floor, capped=False, safe_step=self._safe_step
        )
        return floor if H is None or is_below_floor(H) else H

    def _safe_step(self, slope: float) -> float:
        """How far down in log h UCV's slope must stay positive.

        In the frequency domain the slope is a positive sum, which falls no faster than h^4, less
        2^(p/2 + 1) p V, which grows as h^-p for p = d + 2 r. The 0.8 covers terms of order 1/n.
        """
        p = self.sample.d + 2 * self.r
        if self.method != "ucv" or self.sample.size < 50 or p > 20:
            return 0.0
        return 0.8 * math.log1p(max(slope, 0) / (2 ** (p / 2 + 1) * p)) / (p + 4)
