"""Each group's estimate, and the nodes at which it is drawn, from seaborn's keywords."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpukde.bandwidth.result import check_factor
from gpukde.bandwidth.spread import has_spread, rows_with_spread
from gpukde.bandwidth.subsample import representative
from gpukde.data.inputs import as_numbers
from gpukde.data.nodes import grid_nodes
from gpukde.data.sample import Sample
from gpukde.engine import OF_PEAK, KernelSums
from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import MARGIN, Grid, enclosing
from gpukde.estimators.kde import KDE
from gpukde.kernels.gaussian import widths_along_axes
from gpukde.plot.columns import in_days
from gpukde.plot.framing import on_host
from gpukde.plot.tables import Group

_SCIPY_RULES = ("scott", "silverman")
#: seaborn's nodes on each axis. A narrower bandwidth gets more, up to the most for its dimension.
_USUAL_NODES = 200
_MOST_NODES = {1: 8192, 2: 512}
#: With so many nodes to a bandwidth, straight lines between them miss a peak by 1.4% or 3%.
_NODES_PER_BANDWIDTH = {1: 3, 2: 2}
#: So many rows show which stretches of a long column hold enough mass to be seen.
_ROWS_FOR_NODES = 1 << 15


@dataclass(frozen=True)
class Smoothing:
    """The keywords of `kdeplot` that decide the numbers, checked."""

    bw_method: Any = "auto"
    bw_adjust: float = 1
    cut: float = 3
    clip: Any = None
    gridsize: int | None = None

    def __post_init__(self) -> None:
        check_factor("bw_adjust", self.bw_adjust)
        if not (self.bw_method is None or callable(self.bw_method) or self._is_named):
            check_factor("bw_method", self.bw_method)
        if not (isinstance(self.cut, Real) and 0 <= float(self.cut) < math.inf):
            raise ValueError(f"cut is {self.cut!r}; give a number of bandwidths, 0 or more")
        size = self.gridsize
        if not (size is None or (isinstance(size, Integral) and size > 1)):
            raise ValueError(f"gridsize is {size!r}; give a whole number, 2 or more")

    @property
    def _is_named(self) -> bool:
        return isinstance(self.bw_method, str)

    @property
    def is_seaborns(self) -> bool:
        """Whether the bandwidth is one of SciPy's. Then so are the nodes and the levels."""
        return not self._is_named or self.bw_method in _SCIPY_RULES

    def can_choose_for(self, sample: Sample) -> bool:
        """Whether the rows have spread in every direction. "auto" looks past far outliers."""
        if self.bw_method == "auto":
            return rows_with_spread(sample, "full") is not None
        return has_spread(sample, "full")

    def fit(self, group: Group) -> Estimator | None:
        """The group's estimate; None if its rows have no spread to choose a bandwidth from."""
        if group.estimate is None:
            return self._fitted(group.sample)
        if self.bw_method != "auto" or self.bw_adjust != 1:
            raise ValueError("a fitted estimator has its bandwidth; drop bw_method and bw_adjust")
        return group.estimate

    def nodes(self, kde: Estimator) -> tuple[np.ndarray, ...] | None:
        """The nodes on each axis; None if `clip` leaves none."""
        return self.common_nodes([kde], kde.estimate_.centres)

    def common_nodes(
        self, estimates: Sequence[Estimator], whole: Sample | None
    ) -> tuple[np.ndarray, ...] | None:
        """One set of nodes for all the groups, whose rows together are `whole`."""
        # seaborn's nodes reach as far as one estimate of all the rows would, without their weights.
        first = estimates[0].estimate_.centres
        if self.is_seaborns and whole and (whole.is_weighted or whole.n > first.n):
            pooled = self._fitted(whole.rewritten(lambda rows, _: (rows, None)) or whole)
            estimates = [pooled] if pooled else estimates
        widest = enclosing([self._ends(kde).T for kde in estimates]).T
        return self._nodes_within(widest, estimates)

    def _fitted(self, sample: Sample) -> KDE | None:
        if not self.can_choose_for(sample):
            return None
        if not self.is_seaborns:
            return KDE(self.bw_method, adjust=self.bw_adjust).fit(sample)
        H = self._scipy_factor(sample) ** 2 * sample.covariance
        return KDE(H, adjust=self.bw_adjust).fit(sample)

    def _scipy_factor(self, sample: Sample) -> float:
        """What SciPy multiplies the rows' standard deviations by."""
        method = self.bw_method
        if callable(method):
            from scipy.stats import gaussian_kde

            return float(gaussian_kde(sample.rows.T, method, sample.weights).factor)
        if method is None or self._is_named:
            size = sample.size * ((sample.d + 2) / 4 if method == "silverman" else 1)
            return size ** (-1 / (sample.d + 4))
        return float(method)

    def _ends(self, kde: Estimator) -> np.ndarray:
        """The first node and the last on each axis, (2, d)."""
        estimate = kde.estimate_
        reach = self.cut * np.sqrt(estimate.H.diagonal())
        ends = estimate.centres.limits + np.array([-reach, reach])
        if not estimate.is_plain:  # It may have bounds.
            ends = np.clip(ends, *estimate.support)
        return np.clip(ends, *_clip_limits(self.clip, len(reach)))

    def _nodes_within(
        self, ends: np.ndarray, estimates: Sequence[Estimator]
    ) -> tuple[np.ndarray, ...] | None:
        if (ends[0] >= ends[1]).any():
            return None
        if self.gridsize or self.is_seaborns:
            size = self.gridsize or _USUAL_NODES
            return tuple(np.linspace(low, high, size) for low, high in ends.T)
        return tuple(_resolving_nodes(estimates, k, *pair) for k, pair in enumerate(ends.T))


def density_at(kde: Estimator, axes: tuple[np.ndarray, ...], with_tails: bool = False) -> Grid:
    """The estimate at the nodes, which need not be evenly spaced.

    The error is a share of the peak. `with_tails` makes it a share of each value, which is slower.
    """
    estimate = kde.estimate_
    shape = [len(axis) for axis in axes]
    if estimate.is_one_sum and not with_tails:
        sums = KernelSums(estimate.sample, estimate.H, OF_PEAK).at(grid_nodes(axes))
        return Grid(axes, np.maximum(as_numbers(sums, "values"), 0).reshape(shape))
    are_even = all(np.array_equal(axis, np.linspace(axis[0], axis[-1], len(axis))) for axis in axes)
    if are_even and not with_tails:
        return on_host(kde, shape, [axis[[0, -1]] for axis in axes])
    return Grid(axes, as_numbers(kde.pdf(grid_nodes(axes)), "values").reshape(shape))


def mass_below(kde: Estimator, axes: tuple[np.ndarray, ...]) -> Grid:
    """The mass of the box from the first node to each node."""
    if not hasattr(kde, "cdf"):
        raise ValueError(f"cumulative needs an estimator with a cdf, and {kde!r} has none")
    # The box starts just below the first node, so as to hold any pile on it.
    corners = tuple(np.append(np.nextafter(axis[0], -np.inf), axis[1:]) for axis in axes)
    values = kde.cdf(grid_nodes(corners)).reshape([len(axis) for axis in axes])
    for k in range(len(axes)):
        values = values - values.take([0], axis=k)
    return Grid(axes, values)


def _clip_limits(clip: Any, d: int) -> np.ndarray:
    """The lowest and highest values allowed, (2, d), from one pair or a pair for each axis."""
    try:
        pairs = np.array((None, None) if clip is None else in_days(clip), np.float64)
        pairs = np.broadcast_to(pairs if pairs.shape[-1:] == (2,) else [], (d, 2))
    except (TypeError, ValueError):
        raise ValueError(f"clip is {clip!r}; give (low, high), or a pair for each axis") from None
    limits = np.where(np.isnan(pairs), [-np.inf, np.inf], pairs).T
    if (limits[0] >= limits[1]).any():
        raise ValueError(f"clip is {clip!r}; low must be less than high")
    return limits


def _resolving_nodes(estimates: Sequence[Estimator], k: int, low: float, high: float) -> np.ndarray:
    """Nodes on axis k that show every bump: even ones if few enough do, or else more near rows."""
    d = len(estimates[0].estimate_.H)
    widths = [widths_along_axes(kde.estimate_.H)[k] for kde in estimates]
    steps = np.array(widths) / _NODES_PER_BANDWIDTH[d]
    needed = (high - low) / steps.min()
    if needed <= _MOST_NODES[d]:
        return np.linspace(low, high, max(math.ceil(needed), _USUAL_NODES))
    near = [_nodes_near_rows(*each, k, low, high) for each in zip(estimates, steps, strict=True)]
    nodes = np.unique(np.concatenate([np.linspace(low, high, _USUAL_NODES), *near]))
    return nodes[(nodes >= low) & (nodes <= high)]


def _nodes_near_rows(kde: Estimator, step: float, k: int, low: float, high: float) -> np.ndarray:
    """Nodes a step apart, over the stretches from low to high that have the most weight nearby."""
    estimate = kde.estimate_
    sample = representative(estimate.centres, _ROWS_FOR_NODES)
    most = _MOST_NODES[sample.d]
    # A stretch is as long as a kernel's reach, so a row needs its own and the two beside it.
    length = MARGIN * math.sqrt(estimate.H[k, k])
    per_stretch = min(math.ceil(length / step), most // 3)
    values = sample.rows[:, k]
    in_view = (values > low - length) & (values < high + length)
    touched = np.floor(values[in_view] / length)[:, None] + [-1, 0, 1]
    stretches, index = np.unique(touched.ravel(), return_inverse=True)
    masses = np.bincount(index, sample.shares[in_view].repeat(3))
    heaviest = stretches[np.argsort(-masses)[: most // per_stretch]]
    return ((heaviest[:, None] + np.arange(per_stretch + 1) / per_stretch) * length).ravel()
