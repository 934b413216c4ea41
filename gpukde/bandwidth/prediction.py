"""Bandwidths that predict best: those with the least leave-one-out squared error.

A scan finds the best multiple of the columns' spreads, and a descent from there gives each column
its own bandwidth. A column that tells nothing about y is smoothed away.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukde.bandwidth import rules
from gpukde.bandwidth.left_out import LeftOutError, Observations
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.subsample import representative
from gpukde.data.paired import first_columns
from gpukde.data.sample import Sample
from gpukde.data.stores import RowMap
from gpukde.engine import RowTerms

#: The most rows that are read, where time grows as the rows and where it grows as their pairs.
_MOST_IN_CELLS = 1 << 16
_MOST_IN_PAIRS = 1 << 11
#: In units of a column's spread: the scan's first bandwidth, and the widest and narrowest of all.
_FIRST = 4.0
_WIDEST = 32.0
_NARROWEST = 1e-4
#: Each bandwidth of the scan is so many times narrower than the last.
_STEP = 3.0
#: The scan ends when the error is this share above its least, and by so many rows' worth.
_CLEAR_RISE = 0.02
_CLEAR_ROWS = 30
#: Its cells may be so many times wider than the descent's.
_COARSER = 1.7
#: The descent takes each log h to be this near its start. That only tells for small samples, in
#: which a free bandwidth for each column would fit noise.
_LOG_DEVIATION = 1.5
#: The descent ends when a step gains less than this in log likelihood, or after so many tries.
_SMALL_GAIN = 0.05
_MOST_TRIES = 30
_MOST_TRIES_ON_A_LINE = 5
#: Its first move in log h is this long.
_FIRST_MOVE = 0.4
#: A spread is the standard deviation once this share of the rows at each end is drawn in.
_TAIL = 0.01
#: A gap is no part of the spread if it is so many times all the smaller gaps together.
_CHASM = 10
#: Rows are held within so many spreads, which keeps the digits of their squares.
_FARTHEST = 1e3
#: Errors under this share of y's variance are all as good as none.
_EXACT = 1e-12
#: Identical rows are repeats only if this share of the distinct rows differ in x too, x's rounding
#: leaves so many places for each row, and the distinct rows are many or have few copies.
_MOSTLY = 0.9
_PLACES_EACH = 10
_MANY_SITES = 100
_FEW_COPIES = 4
#: Differences under this share of a spread are only rounding.
_ROUNDING = 1e-8
#: The least that is added to the variance within classes, as a share of the whole variance.
_LEAST_RIDGE = 1e-3


class _Found(NamedTuple):
    h: np.ndarray  # (d,)
    cost: float  # minus a log likelihood: n / 2 times the log of the error


def for_regression(joint: Sample, degree: int, residuals: RowMap) -> Bandwidth:
    """A diagonal H, for a sample whose last column is y. The fit is of residuals(rows)."""
    d = joint.d - 1
    few = representative(joint, _most_rows(d, 1))
    rows, weights, own = _distinct(few)
    y = residuals(rows)[:, None]
    found = _search(Observations(rows[:, :-1], y, weights, own, joint.settings), degree, _EXACT)
    return _for_all_rows(np.diag(found.h**2), "cv", few.size / joint.size, few.n < joint.n)


def for_classes(classes: Sequence[Sample], priors: np.ndarray) -> Bandwidth:
    """One H for all the classes, whose probabilities then have the least squared error.

    Its axes are those of the columns, or the discriminants' if those predict better.
    """
    d = classes[0].d
    most = _most_rows(d, len(classes))
    n = sum(each.n for each in classes)
    # Rare classes keep more than their share of the rows, and weights make up for it.
    least = max(1, most // (4 * len(classes)))
    parts = [representative(each, max(least, most * each.n // n)) for each in classes]
    labels = np.repeat(np.arange(len(parts)), [part.n for part in parts])
    pooled = parts[0].with_rows(
        np.column_stack([np.concatenate([part.rows for part in parts]), labels]),
        np.concatenate([part.shares * part.total for part in parts]),
    )
    table, weights, own = _distinct(pooled)
    labels = table[:, -1].astype(int)
    factors = (priors / np.bincount(labels, weights))[labels]
    y = np.eye(len(parts)).take(labels, axis=1).T
    rows = Observations(table[:, :-1], y, weights * factors, own * factors, pooled.settings)

    # Less than one row's error cannot tell how narrow a kernel should be.
    floor = 1 / rows.size
    found = _search(rows, 0, floor)
    H = np.diag(found.h**2)
    if d > 1 and len(classes) > 1:
        axes = _discriminants(rows)
        x = (rows.x - rows.x[0]) @ axes
        turned = _search(rows._replace(x=x * (np.ptp(x, axis=0) > _ROUNDING)), 0, floor)
        # The discriminants have seen the labels, which flatters them by so many parameters.
        if turned.cost + (d - 1) * min(len(classes) - 1, d) / 2 < found.cost:
            root = np.linalg.inv(axes).T * turned.h
            H = root @ root.T
    share = sum(part.size for part in parts) / sum(each.size for each in classes)
    return _for_all_rows(H, "auto", share, pooled.n < n)


def _most_rows(d: int, k: int) -> int:
    return _MOST_IN_CELLS if RowTerms.are_in_cells(d, 1 + k) else _MOST_IN_PAIRS


def _for_all_rows(H: np.ndarray, method: str, share: float, is_part: bool) -> Bandwidth:
    if not is_part:
        return Bandwidth(H, method)
    note = "The choice was made on a part of the rows, and scaled to all of them."
    return Bandwidth(rules.rescaled(H, share, 1), method, (note,))


def _distinct(joint: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct rows, their weights, and how much of each is left out of its own fit.

    A repeated observation is left out whole, or its copies would vouch for the narrowest kernel.
    """
    merged = joint.merged()
    weights = merged.shares
    if merged.n == joint.observations or _are_repeats(merged, joint.observations):
        return merged.rows, weights, weights
    return merged.rows, weights, np.minimum(weights, 1 / joint.observations)


def _are_repeats(merged: Sample, observations: int) -> bool:
    """Whether the rows that were merged were repeats of one observation, and not chance ties."""
    if merged.n < _MANY_SITES and observations > _FEW_COPIES * merged.n:
        return False
    sites = first_columns(merged).merged()
    gaps = [np.diff(np.unique(column)) for column in sites.rows.T]
    log_places = sum(math.log1p(each.sum() / each.min()) for each in gaps if len(each))
    return sites.n >= _MOSTLY * merged.n and log_places > math.log(_PLACES_EACH * observations)


def _search(rows: Observations, degree: int, floor: float) -> _Found:
    """`floor` is the share of y's variance under which errors are not told apart."""
    x, spreads = _standardised(rows.x)
    h = _WIDEST * np.where(spreads > 0, spreads, 1)
    varying = np.flatnonzero(spreads)
    if not (len(varying) and np.ptp(rows.y, axis=0).any()):
        return _Found(h, 0.0)
    y = rows.y - np.average(rows.y, axis=0, weights=rows.weights)
    y /= np.abs(y).max()
    y /= math.sqrt(np.average((y**2).sum(axis=1), weights=rows.weights))
    rows = rows._replace(x=x[:, varying], y=y)

    start = _scan(rows, degree, floor)
    found = [_descent(rows, degree, floor, start)]
    usual = rows.size ** (-1 / (len(varying) + 4))
    if len(varying) > 1 and start < usual / _STEP and len(x) <= _MOST_IN_PAIRS:
        # Nearest neighbours alone may do well by luck, and then no slope leads to anything better.
        found.append(_descent(rows, degree, floor, usual))
    best = min(found, key=lambda each: each.cost + _penalty(np.log(each.h / usual)))
    h[varying] = best.h * spreads[varying]
    return _Found(h, best.cost)


def _scan(rows: Observations, degree: int, floor: float) -> float:
    """The best of a falling series of bandwidths, each the same on every axis."""
    error = LeftOutError(rows, degree, _COARSER)
    rise = 1 + max(_CLEAR_RISE, _CLEAR_ROWS / rows.size)
    losses: dict[float, float] = {}
    h = _FIRST
    while h > max(_NARROWEST, error.sums.finest.max()):
        loss = error.at(np.full(rows.x.shape[1], h), with_gradient=False)[0] + floor
        is_flat = any(math.isclose(loss, earlier, rel_tol=1e-6) for earlier in losses.values())
        if is_flat and h < 1 / _STEP:  # Every row sees only its nearest, or its ties.
            break
        losses[h] = loss
        if loss > rise * min(losses.values()):
            break
        h /= _STEP
    return min(losses, key=losses.__getitem__)


def _descent(rows: Observations, degree: int, floor: float, start: float) -> _Found:
    """A bandwidth for each column, from this one for all."""
    from scipy.optimize import minimize

    error = LeftOutError(rows, degree)
    half_size = rows.size / 2

    def widths(steps: np.ndarray) -> np.ndarray:
        return np.clip(start * np.exp(_FIRST_MOVE * steps), _NARROWEST, _WIDEST)

    def cost(steps: np.ndarray) -> tuple[float, np.ndarray]:
        tried = widths(steps)
        loss, gradient = error.at(tried, with_gradient=True)
        gradient *= (tried > _NARROWEST) & (tried < _WIDEST)
        moves = _FIRST_MOVE * steps
        return (
            half_size * math.log(loss + floor) + _penalty(moves),
            _FIRST_MOVE * (half_size * gradient / (loss + floor) + moves / _LOG_DEVIATION**2),
        )

    costs = [math.inf]

    def stop_if_flat(intermediate_result: Any) -> None:
        costs.append(intermediate_result.fun)
        if costs[-2] - costs[-1] < _SMALL_GAIN:
            raise StopIteration

    # Given bounds, the optimiser would jump to them first. Without, its first step has length 1.
    best = minimize(
        cost,
        np.zeros(rows.x.shape[1]),
        jac=True,
        method="L-BFGS-B",
        callback=stop_if_flat,
        options={"maxfun": _MOST_TRIES, "maxls": _MOST_TRIES_ON_A_LINE},
    )
    h = np.maximum(widths(best.x), error.sums.finest)
    return _Found(h, float(best.fun) - _penalty(_FIRST_MOVE * best.x))


def _penalty(moves: np.ndarray) -> float:
    """Minus the log of a normal prior on these moves in log h."""
    return float(moves @ moves) / _LOG_DEVIATION**2 / 2


def _standardised(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows about their medians and in units of the spreads, and those: 0 if constant, (d,)."""
    columns = np.sort(x.T)
    n = len(x)
    tail = int(_TAIL * n)
    middle = columns[:, n // 2]
    columns = np.array(list(map(_without_chasms, columns)))
    drawn_in = np.clip(columns, columns[:, tail, None], columns[:, n - 1 - tail, None]).std(axis=1)
    spreads = np.where(drawn_in > 0, drawn_in, columns.std(axis=1))
    scaled = (x - middle) / np.where(spreads > 0, spreads, 1)
    return np.clip(scaled, -_FARTHEST, _FARTHEST), spreads


def _without_chasms(values: np.ndarray) -> np.ndarray:
    """Sorted values, from 0, with any vast gaps closed, such as that to a code for "missing"."""
    gaps = np.diff(values, prepend=values[0])
    ordered = np.sort(gaps[gaps > 0])
    smaller = (np.cumsum(ordered) - ordered)[max(2, len(ordered) // 2) :]
    is_chasm = ordered[len(ordered) - len(smaller) :] > _CHASM * smaller
    is_chasm &= smaller > _ROUNDING * ordered.sum()
    return np.cumsum(np.minimum(gaps, smaller[is_chasm].min(initial=np.inf)))


def _discriminants(rows: Observations) -> np.ndarray:
    """Fisher's directions, as columns, (d, d). Along each, classes have a deviation near 1."""
    from scipy.linalg import eigh

    x, spreads = _standardised(rows.x)
    d = x.shape[1]
    members = rows.y * (rows.weights / rows.weights.sum())[:, None]
    shares = members.sum(axis=0)
    means = members.T @ x / shares[:, None]
    deviations = x - rows.y @ means
    within = deviations.T * members.sum(axis=1) @ deviations
    means -= shares @ means
    between = means.T * shares @ means
    ridge = np.eye(d) * max(_LEAST_RIDGE, d / rows.size / 4)
    # A trace of the ridge settles the directions in which the classes' means do not differ.
    axes = eigh(between + ridge / 100, within + ridge)[1]
    return axes / np.where(spreads > 0, spreads, 1)[:, None]
