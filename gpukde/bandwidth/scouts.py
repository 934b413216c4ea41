"""Where cross-validation's search on a large sample starts, from the searches of a few of its rows.

Outliers or clusters may put the normal reference far too high. While the slope is well above the
noise of a few rows, those scouts show the way down as well as all the rows would.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukde.bandwidth import criteria, rules, search
from gpukde.bandwidth.charts import Above
from gpukde.bandwidth.likelihood import Likelihood
from gpukde.data.sample import Sample
from gpukde.engine import PairSums
from gpukde.kernels.gaussian import ratios

#: The rows in the first party, and the least sample that is worth one.
_SCOUTS = 1024
_LEAST_ROWS = 64 * _SCOUTS
#: A slope of this many times the variance's is beyond that party's noise.
_STEEP = 2
#: For their pair sums. It is still far under the noise of so few rows.
_TOLERANCE = 1e-3
#: The bias's slope is compared at two bandwidths in this ratio, to see how fast it falls.
_APART = 1.3
#: It falls as h^4 at most. Under this power, noise or ties are the likelier cause.
_LEAST_POWER = 1.5
#: That power holds for up to so many times the rows. Narrower kernels resolve more, and raise it.
_MOST_TIMES = 32
#: The search starts this many times above the bandwidth that is predicted.
_CAUTION = 1.1
#: The likelihood follows the tails, which a party of fewer rows than this hardly shows.
_LEAST_FOR_LIKELIHOOD = 8 * _SCOUTS


class Start(NamedTuple):
    H: np.ndarray
    is_near: bool = False  # to the minimum


def scouted(
    sample: Sample, form: str, r: int, start: np.ndarray, collapsed: search.Collapsed
) -> Start:
    """For a search for derivatives of order r, which would otherwise begin at `start`."""
    n = sample.n
    d = sample.d
    if n <= _LEAST_ROWS:
        return Start(start)

    def ucv_of(rows: int) -> criteria.Criterion:
        tolerance = _TOLERANCE if sample.settings.rtol else 0
        few = PairSums(sample.thinned(rows), tolerance, searching=True, diagonal=form != "full")
        return criteria.ucv(few, r)

    def scaled(H: np.ndarray, rows: int, to: int) -> np.ndarray:
        """More rows need a smaller H. Nine tenths of the way stays above their minimum."""
        return rules.rescaled(H, rows**0.9, to**0.9, r)

    first = ucv_of(_SCOUTS)
    H = search.descend(first, Above.at(start, form), collapsed, flat=4 * d)
    if H is None or form == "scalar":
        return Start(start if H is None else H)
    # A second, larger party goes further down. Above two dimensions it must still be small,
    # as a lattice there costs as much for few rows as for all.
    more = 8 * _SCOUTS
    if d <= 2 and n >= 256 * _SCOUTS:
        more = int(np.clip(n // 32, 16 * _SCOUTS, 256 * _SCOUTS))
    # If the scouts moved, or would have with less noise, H is at least the one for their number.
    if ratios(H, start)[-1] < 0.5 or search.slope_in_log_h(first, H) > _STEEP * (d + 2 * r):
        H = scaled(H, _SCOUTS, more)
    if n < 15 * more:  # The second party would save too little.
        return Start(H)
    ucv = ucv_of(more)
    nearer = search.descend(ucv, Above.at(H, form), collapsed, flat=d / 4)
    if nearer is None:
        return Start(H)
    by_rule = scaled(nearer, more, n)
    predicted = nearer * (_CAUTION * _shrinkage(ucv, nearer, n / more)) ** 2
    return Start(min(by_rule, predicted, key=np.trace), is_near=True)


def scouted_likelihood(
    sample: Sample, form: str, start: np.ndarray, collapsed: search.Collapsed
) -> np.ndarray:
    """A start for the likelihood's descent. Its tails may still move it some way."""
    rows = sample.n // _MOST_TIMES
    if form == "scalar" or rows < _LEAST_FOR_LIKELIHOOD:
        return start
    tolerance = _TOLERANCE if sample.settings.rtol else 0
    few = Likelihood(sample.thinned(rows), tolerance, diagonal=form != "full")
    H = search.descend(few, Above.at(start, form), collapsed, flat=sample.d / 10)
    return start if H is None else rules.rescaled(H, rows, sample.n)


def _shrinkage(ucv: criteria.Criterion, H: np.ndarray, times: float) -> float:
    """The multiple of h, which is near the minimum, that suits so many times the rows.

    At the minimum the bias's slope cancels the variance's. Beside a sharp edge or peak the bias
    falls more slowly than h^4, so that more rows take h further down than the usual rule says.
    """
    p = len(H) + 2 * ucv.r

    def bias_slope(H: np.ndarray) -> float:
        """In log h, as a multiple of the slope that the variance has the other way."""
        return max(1 + search.slope_in_log_h(ucv, H) / p, 1e-3)

    here = bias_slope(H)
    power = math.log(bias_slope(_APART**2 * H) / here) / math.log(_APART)
    power = min(max(power, p + _LEAST_POWER), p + 4)
    nearby = min(times, _MOST_TIMES)
    return float((nearby * here) ** (-1 / power) * (times / nearby) ** (-1 / (p + 4)))
