"""Predict each route's time from the backend's costs, and take the least.

A plan depends on the input and the settings alone: never on the number of threads, nor on
what has been compiled or cached. Times are in nanoseconds until they are reported.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpukde.backends import SMALL
from gpukde.backends.base import Array
from gpukde.data.sources import Sources
from gpukde.engine.gridded import node_steps
from gpukde.engine.patch import Patch
from gpukde.engine.question import Question
from gpukde.engine.survey import Survey, clipped, grown, opened, share_outside
from gpukde.kernels import splines
from gpukde.runtime.report import Step, record

#: The largest lattice, which bounds the workspace at about 1 GB.
MAX_NODES = 1 << 25
#: FFTs round too much for tolerances below this.
_FINEST_GRID = 1e-13
_NO_REST = np.zeros((2, 1))


@dataclass
class Plan:
    route: str = "direct"
    times: dict[str, float] = field(default_factory=dict)
    share: float = 1.0  # of the sources, the most that one tile is expected to visit
    dtype: type[np.floating] = np.float64  # for tiles to try first
    survey: Survey | None = None
    patch: Patch | None = None
    rank: float = math.inf  # the patch's time if its remainder turns out to be sparse
    holds_all: bool = False  # Does the patch leave nothing that needs a sum?
    territory: np.ndarray | None = None  # its box, open on the sides that have no targets
    error: float = 0.0  # the patch's, relative to the envelope
    row_cost: float = 0.0  # of scattering

    def claim(self, whole: np.ndarray, extent: np.ndarray) -> None:
        """Note how the patch lies in the box that needs sums, and in that of the targets."""
        if self.patch:
            self.holds_all = np.array_equal(self.patch.box, whole)
            territory = opened(self.patch.box, extent)
            self.patch, shift = self.patch.recentred()
            self.territory = territory - shift

    def settle(self, asked: str, sources: Sources, m: int | None) -> "Plan":
        self.route = min(self.times, key=self.times.__getitem__) if asked == "auto" else asked
        if self.route not in self.times:
            raise ValueError(f"algorithm={asked!r} {_NEEDS[asked]}; use algorithm='auto'")
        dtype = self.dtype
        reason = "predicted to be fastest" if asked == "auto" else "asked for"
        if self.route == "grid" and self.patch:
            dtype, nodes = np.float64, " x ".join(map(str, self.patch.shape))
            reason += f", with {nodes} nodes and splines of order {self.patch.order}"
        seconds = {route: time / 1e9 for route, time in self.times.items()}
        name = sources.backend.name
        record(Step(self.route, name, np.dtype(dtype).name, sources.n, m, seconds, reason))
        return self


_NEEDS = {
    "grid": "needs at most 3 dimensions and a tolerance that FFTs can meet",
    "scatter": "serves only grid() of the density itself, in at most 3 dimensions",
}


class _Prices:
    """One backend's costs in d dimensions."""

    def __init__(self, sources: Sources, dtype: type[np.floating], columns: int) -> None:
        self.backend, self.costs, d = sources.backend, sources.backend.costs, sources.d
        pair = self.costs.pair32 if dtype == np.float32 else self.costs.pair64
        self.pair = pair[0] + pair[1] * (d + 3 * (columns - 1))
        self.load = self.costs.load[0] + self.costs.load[1] * d
        self.order = self.costs.order[0] + self.costs.order[1] * d
        self.call = self.costs.call

    def pairs(self, m: float, visited: np.ndarray | float) -> np.ndarray | float:
        return (m * self.pair + math.ceil(m / self.backend.tile) * self.load) * visited

    def spline(self, order: int, d: int, nodes: np.ndarray) -> np.ndarray:
        fixed, per_node = self.costs.spline
        missing = np.clip(np.log2(nodes / 2**16) / 6, 0, 1.2)  # As a lattice outgrows the caches.
        return fixed + per_node * order**d + self.costs.line * order ** (d - 1) * missing

    def fft(self, d: int, nodes: np.ndarray) -> np.ndarray:
        # One long transform neither shares threads nor stays in the cache.
        return nodes * self.costs.node * (5 if d == 1 else 1)


def plan_points(
    question: Question,
    sources: Sources,
    targets: Array,
    asked: str,
    axes: Sequence[np.ndarray] | None,
    tightening: float | None,
    leftovers: bool,
) -> Plan:
    """The route for sums at targets, which with `axes` are the nodes of a regular grid.

    The grid route's error is `tightening` times what a typical target needs; None bars it.
    `leftovers` from other routes are sparse or hard, so they are priced in float64.
    """
    n, m, d, results = sources.n, len(targets), sources.d, len(question.orders)
    prices = _Prices(
        sources, np.float64 if leftovers else question.dtype, math.comb(d + question.order, d)
    )
    plan = Plan(times={"direct": prices.call + m * prices.order + prices.pairs(m, n)})
    # For a few targets float32 would save less than ordering them and redoing some costs.
    plan.dtype = np.float64 if m < (4096 if leftovers else 16) or n * m <= SMALL else question.dtype
    if asked == "direct" or (asked == "auto" and plan.times["direct"] < 5 * prices.call):
        return plan.settle(asked, sources, m)

    if axes is not None and (row_cost := _scatter_cost(question, axes, prices)):
        plan.row_cost = row_cost
        plan.times["scatter"] = prices.call + n * row_cost + m * prices.costs.node
        if asked == "auto" and n * row_cost < 5 * prices.call:  # A survey would take longer.
            return plan.settle(asked, sources, m)

    survey = plan.survey = Survey(sources, targets, question.whiten, question.reach)
    ordering = 4 * prices.call + (n / question.uses + m) * prices.order

    def consider_pruning() -> None:
        plan.share = float(survey.visited.max()) / n
        plan.times["pruned"] = ordering + prices.pairs(m, float(survey.visited.mean()))

    # A flat density has an envelope of ENVELOPE^d times itself; local sums need room for slopes.
    error = 0.8 * question.tolerance / splines.ENVELOPE**d / (2 if question.local else 1)
    if tightening is None or d > 3 or error < _FINEST_GRID or asked in ("pruned", "scatter"):
        consider_pruning()
        return plan.settle(asked, sources, m)
    plan.error = max(error * tightening, _FINEST_GRID)

    def spacing(order: int) -> float | None:
        widest = splines.point_spacing(order, plan.error, d, question.order)
        # Beyond this the lattice's cut-off spreads the peak's error into the tails.
        return widest and min(widest, 0.4 if question.local else 1)

    def time(order: int, nodes: np.ndarray, rest: np.ndarray) -> np.ndarray:
        ffts = 1 + results + question.local
        rows = (n + results * m) * prices.spline(order, d, nodes)
        own = 4 * prices.call + ffts * prices.fft(d, nodes) + rows
        return own * (1 if tightening == 1 else 3) + rest  # A second try may fail again.

    reached = grown(survey.source_extent, question.reach)
    extent = survey.target_extent
    whole = clipped(extent, reached)[None]
    _consider_grid(plan, survey, whole, _NO_REST, question.reach, spacing, time)
    least = 4 * prices.call + (n + results * m) * prices.spline(6, d, np.ones(1))[0]
    if plan.times.get("grid", math.inf) > min(2 * least, ordering):
        consider_pruning()
        boxes = clipped(survey.boxes(), whole[0])
        rest = _rest(prices, survey, opened(boxes, extent), 1)
        _consider_grid(plan, survey, boxes, rest, question.reach, spacing, time)
    plan.claim(whole[0], extent)
    return plan.settle(asked, sources, m)


def plan_pairs(
    sources: Sources,
    whiten: np.ndarray,
    reach: float,
    tolerance: float,
    derivative: int,
    columns: int,
    uses: float,
    asked: str,
    dtype_for: Callable[[float], type[np.floating]],
) -> Plan:
    """The route for `uses` sums over pairs. `whiten` is that of the narrowest kernel.

    `reach` is the widest kernel's, in the narrowest one's bandwidths.
    """
    n, d = sources.n, sources.d
    prices = _Prices(sources, np.float64, columns)
    plan = Plan(times={"direct": uses * (prices.call + prices.pairs(n, n / 2))})
    if asked == "auto" and plan.times["direct"] < 6 * uses * prices.call:
        return plan.settle(asked, sources, None)

    survey = Survey(sources, sources.rows, whiten, reach)
    frequency = prices.pair + prices.load
    plan.dtype = dtype_for(float(survey.neighbours.mean()))
    prices = _Prices(sources, plan.dtype, columns)
    plan.times["direct"] = n * prices.order + uses * (prices.call + prices.pairs(n, n / 2))
    if asked == "direct":
        return plan.settle(asked, sources, None)
    # Pruning loses nothing once the rows are in order, which float32 needs in any case.
    plan.share = float(survey.visited.max()) / n
    visited = float(survey.visited.mean()) * sources.distinct_share
    plan.times["pruned"] = n * prices.order + uses * (prices.call + prices.pairs(n, visited / 2))
    if d > 3 or tolerance < 10 * _FINEST_GRID or asked == "pruned":
        return plan.settle(asked, sources, None)

    def spacing(order: int) -> float | None:
        return splines.pair_spacing(order, tolerance, d, derivative)

    def time(order: int, nodes: np.ndarray, rest: np.ndarray) -> np.ndarray:
        lattice = 2.5 * prices.fft(d, nodes) + nodes * uses * frequency / 2**d
        return (4 + uses) * prices.call + lattice + n * prices.spline(order, d, nodes) + rest

    whole = survey.source_extent[None]
    _consider_grid(plan, survey, whole, _NO_REST, reach / 2, spacing, time)
    boxes = clipped(survey.boxes(), whole[0])
    rest = _rest(prices, survey, opened(boxes, whole[0]), uses)
    _consider_grid(plan, survey, boxes, rest, reach / 2, spacing, time)
    plan.claim(whole[0], whole[0])
    return plan.settle(asked, sources, None)


def _rest(prices: _Prices, survey: Survey, boxes: np.ndarray, uses: float) -> np.ndarray:
    """For each box, the time for the targets that it leaves and the sources that they see.

    The first row is the prediction. Boxes are ranked by the second, which allows for a
    sparse fringe, whose wide tiles need float64 and skip less.
    """
    n, m, d = survey.sources.n, len(survey.targets), survey.sources.d
    left = share_outside(survey.target_probes, boxes)
    exposed = n * share_outside(survey.source_probes[:, ::4], boxes, survey.reach).mean(axis=1)
    sorting = (exposed + m * left.mean(axis=1)) * prices.order
    fixed = (4 + 2 * uses) * prices.call + (n + m) * prices.order / 8 + sorting
    by_tiles = uses * prices.pairs(m, survey.visited) * np.array([1, 5])[:, None, None]
    # Crowded targets well away from the box are another cluster, and get a patch of their own.
    by_patch = prices.fft(d, np.array(20 * (6 * survey.reach) ** d)) * n / (survey.neighbours + 1)
    away = share_outside(survey.target_probes, boxes, -2 * survey.reach) == 1
    return fixed + (left * np.where(away, np.minimum(by_tiles, by_patch), by_tiles)).mean(axis=2)


def _consider_grid(
    plan: Plan,
    survey: Survey,
    boxes: np.ndarray,
    rest: np.ndarray,
    margin: float,
    spacing_for: Callable[[int], float | None],
    time: Callable[[int, np.ndarray, np.ndarray], np.ndarray],
) -> None:
    """Keep the best pairing of a box with a spline order, if it beats the plan's."""
    for order in splines.ORDERS:
        if spacing := spacing_for(order):
            sides = (boxes[:, 1] - boxes[:, 0] + 2 * margin) / spacing + order + 2
            nodes = np.minimum(1.04 * sides, MAX_NODES + 1).prod(axis=1)
            times = np.where(nodes <= MAX_NODES, time(order, nodes, rest), np.inf)
            best = int(times[1].argmin())
            if times[1, best] < plan.rank:
                plan.times["grid"], plan.rank = times[:, best].tolist()
                plan.patch = Patch(survey.frame, boxes[best], margin, order, spacing)


def _scatter_cost(question: Question, axes: Sequence[np.ndarray], prices: _Prices) -> float | None:
    """The time to scatter one source, or None if the route cannot serve."""
    d = question.d
    if question.local or question.order or d > 3:
        return None
    # The route places nodes by their index, so they must not have been moved by rounding.
    largest = np.array([np.abs(axis[[0, -1]]).max() for axis in axes])
    if 4e-16 * (np.abs(question.whiten) @ largest).max() > 0.05 * question.tolerance:
        return None
    steps = node_steps(axes, question.whiten)
    across = 2 * question.reach / (question.whiten.diagonal() * steps)
    across = np.minimum(across, [len(axis) for axis in axes]) * (1, 0.89, 0.81)[d - 1]
    lines = np.cumprod(np.append(1, across[:-1]))
    fixed, per_node = prices.costs.scatter
    per_node *= 1 if question.dtype == np.float32 else 2
    return float(fixed + per_node * 8 * (lines.sum() + lines[-1] * across[-1] / 8))
