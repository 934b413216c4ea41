"""Find a criterion's minimum: by a scan when only the size of H is free, else by descent.

Both work in logarithms of H and measure slopes against the variance term V(H), so neither
depends on the data's units. They return None when H collapses without meeting a minimum.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np

from gpukde.bandwidth.charts import Chart
from gpukde.runtime.progress import Progress

#: The tolerance for a search's pair sums, which holds its slopes to about this share of V.
TOLERANCE = 1e-4
#: By default a descent ends where the slope is this share of V.
FLAT = 1e-5
#: The scan's step in log h. A dip narrower than this is too shallow to mean anything.
_STEP = 0.12
#: The longest step in log H of a descent that is near its end.
_STRIDE = 0.7
#: A descent ends after so many steps, or when no step in log H longer than this goes down.
_MOST_STEPS = 500
_SHORTEST_STEP = 1e-6
#: Its last step, if it is this short in log H, is taken without a look at the criterion.
_UNCHECKED_STEP = 1e-3
#: A criterion's value is good to this share of itself, beside the tolerance of its sums.
_VALUE_ERROR = 1e-7

Collapsed = Callable[[np.ndarray], bool]


class Objective(Protocol):
    """A criterion, with its gradient in H and the variance term that slopes are set against."""

    def variance(self, H: np.ndarray) -> float: ...
    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]: ...


class Curve(Objective, Protocol):
    """A criterion that can also be evaluated at many multiples of one H."""

    def values(self, H: np.ndarray, scales: np.ndarray) -> np.ndarray: ...


def scan(
    criterion: Objective,
    start: np.ndarray,
    collapsed: Collapsed,
    capped: bool,
    safe_step: Callable[[float], float] = lambda slope: 0.0,
) -> np.ndarray | None:
    """The largest multiple of `start` at which the criterion has a local minimum.

    If `capped`, multiples above 1 are not tried. `safe_step` may say, from the slope in
    log h over V, how far down in log h there can be no minimum.
    """

    def slope(log_h: float) -> float:
        return slope_in_log_h(criterion, start * math.exp(2 * log_h))

    log_h = largest_root(
        slope, 0.0, lambda x: collapsed(start * math.exp(2 * x)), capped, safe_step
    )
    return None if log_h is None else start * math.exp(2 * log_h)


def slope_in_log_h(criterion: Objective, H: np.ndarray) -> float:
    """As H keeps its shape, and over V."""
    return 2 * float((criterion.with_gradient(H)[1] * H).sum()) / criterion.variance(H)


def largest_root(
    function: Callable[[float], float],
    upper: float,
    too_low: Callable[[float], bool],
    capped: bool,
    safe_step: Callable[[float], float],
) -> float | None:
    """The largest log h at which the function rises through 0; if `capped`, below `upper`."""
    from scipy.optimize import brentq

    with Progress("choosing a bandwidth") as progress:

        @cache
        def value(log_h: float) -> float:
            progress.advance()
            return function(log_h)

        while not capped and value(upper) <= 0:
            upper += 0.5
        while not too_low(upper):
            lower = upper - max(_STEP, safe_step(value(upper)))
            if value(lower) <= 0 < value(upper):
                return float(brentq(value, lower, upper, xtol=_SHORTEST_STEP))
            upper = lower
    return None


def descend(
    criterion: Objective,
    chart: Chart,
    collapsed: Collapsed,
    flat: float = FLAT,
    is_near: bool = False,
) -> np.ndarray | None:
    """The local minimum below a chart's point: where the slope is under `flat` times V.

    This is BFGS with two things that SciPy's lacks: short steps, as an extreme H is costly
    and may lie in another basin, and coordinates that move with H. If the start `is_near` the
    minimum, the first step is the one that would reach it if the AMISE held.
    """

    def evaluate(chart: Chart) -> tuple[float, np.ndarray]:
        value, gradient = criterion.with_gradient(chart.H)
        return value, chart.slopes(gradient)

    value, slopes = evaluate(chart)
    identity = np.eye(len(slopes))
    d = len(chart.H)
    V = criterion.variance(chart.H)
    slope = float(np.linalg.norm(slopes))
    curvature = (d + 4) / 4 * V + slope if is_near else V
    inverse_hessian = identity / max(curvature, slope / _STRIDE)
    with Progress("choosing a bandwidth") as progress:
        for _ in range(_MOST_STEPS):
            V = criterion.variance(chart.H)
            steepness = float(np.linalg.norm(slopes)) / V
            step = -inverse_hessian @ slopes
            is_short = np.linalg.norm(step) * chart.speed < _UNCHECKED_STEP
            # Beside a sharp edge a criterion curves little, so a small slope may leave a long step.
            if steepness < (FLAT if is_near and not is_short else flat):
                return chart.moved(step).H if is_short else chart.H
            # A slope far above V cannot vanish soon, as bias falls no faster than H^2.
            stride = max(_STRIDE, 2 * math.log(steepness / 4) / (d + 4)) / chart.speed
            step *= min(1, stride / np.linalg.norm(step))
            while np.linalg.norm(step) > _SHORTEST_STEP:
                progress.advance()
                trial = chart.moved(step)
                new_value, new_slopes = evaluate(trial)
                change = new_value - value
                # Near the minimum the values differ by less than their error; slopes do not.
                if abs(change) < TOLERANCE * V + _VALUE_ERROR * abs(value):
                    change = (slopes + new_slopes) @ step / 2
                if change < 0:
                    break
                step /= 3
            else:
                break
            if collapsed(trial.H):
                return None
            inverse_hessian = _updated(inverse_hessian, step, slopes, new_slopes)
            chart = trial
            value = new_value
            slopes = new_slopes
    return chart.H


def _updated(
    inverse_hessian: np.ndarray, step: np.ndarray, slopes: np.ndarray, new_slopes: np.ndarray
) -> np.ndarray:
    """BFGS's estimate of the inverse Hessian, after a step that changed the slopes."""
    identity = np.eye(len(step))
    change = new_slopes - slopes
    curvature = step @ change
    if curvature <= 1e-8 * np.linalg.norm(step) * np.linalg.norm(change):
        # The criterion does not curve up here, so go on downhill with a longer step.
        return identity * 3 * np.linalg.norm(step) / np.linalg.norm(new_slopes)
    # The criterion flattens by orders of magnitude on the way down.
    inverse_hessian = inverse_hessian * max(1, curvature / (change @ inverse_hessian @ change))
    turn = identity - np.outer(step, change) / curvature
    return turn @ inverse_hessian @ turn.T + np.outer(step, step) / curvature
