"""The window that a picture shows, and the grid that it is drawn from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.inputs import as_numbers
from gpukde.data.sample import Sample
from gpukde.data.window import bulk_limits
from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import Grid, around, window_for
from gpukde.features.levels import Draws
from gpukde.kernels.gaussian import log_peak, whitener, widths_along_axes
from gpukde.plot.columns import in_days
from gpukde.plot.maps import Map

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A picture shows at least the default window for so many nodes, which is 13 standard deviations of
#: a normal bulk. The bandwidth counts for an eighth, as a bump takes several pixels to be seen.
_NEAR_NODES = 160
_NEAR_BANDWIDTHS = 1 / 8
#: Where there is more to see, it goes on to the window for about as many nodes as it has pixels.
_FAR_NODES = 768
_FAR_BANDWIDTHS = 1 / 2
#: A tail under this share of the peak is within a pixel or two of the axis.
_VISIBLE = 0.005
#: Fewer rows than this, if they are also under this share of the sample, are strays.
_GROUP_ROWS = 4
_GROUP_SHARE = 0.02
#: Groups are looked for in this many bins on each side of the bulk.
_BINS = 16
#: A picture that leaves out this share of the mass, or more, says so.
_WORTH_A_NOTE = 0.015
#: A window reaches a bandwidth, and this share of its width, beyond what it shows.
_PADDING = 0.04
#: Curves look smooth with so many nodes to a bandwidth. Each axis has from a quarter of the most
#: nodes, which depend on the dimension, up to all of them.
_NODES_PER_BANDWIDTH = 3
_MOST_NODES = {1: 16384, 2: 1024}


class Frame(NamedTuple):
    """What a picture of an estimate shows."""

    window: np.ndarray  # (d, 2)
    levels: np.ndarray  # of the regions that hold the shares asked for
    hidden: float  # the share of the mass outside a default window that cuts those regions


def frame(kde: Estimator, shares: ArrayLike, window: ArrayLike | None) -> Frame:
    """A window that shows the regions of these shares, less any tails that would dwarf the bulk."""
    estimate = kde.estimate_
    draws = Draws.of(kde)
    levels = draws.levels(np.asarray(shares))
    if window is not None and isinstance(kde, Map):
        return Frame(kde.window_for(window), levels, 0.0)
    if window is not None:
        return Frame(window_for(in_days(window), estimate.centres), levels, 0.0)
    wanted = draws.heights >= levels.min()
    if isinstance(kde, Map):  # Its H is in degrees, so its heights must be too.
        draws = draws._replace(
            heights=draws.heights * kde.square_degree, volumes=draws.volumes / kde.square_degree
        )
    in_view = _worth_showing(estimate.centres, estimate.H, draws)
    # A pile on a far value may be all that is above the lowest level.
    shown = draws.points[in_view & wanted if (in_view & wanted).any() else in_view]
    margin = np.sqrt(estimate.H.diagonal()) + _PADDING * np.ptp(shown, axis=0)
    box = np.array([shown.min(axis=0) - margin, shown.max(axis=0) + margin])
    if isinstance(kde, Map):
        box = kde.on_globe(box)
    outside = ~_are_inside(draws.points, box)
    hidden = draws.shares[outside].sum() if (outside & wanted).any() else 0.0
    return Frame(box.T, levels, float(hidden))


def _worth_showing(rows: Sample, H: np.ndarray, draws: Draws) -> np.ndarray:
    """Which draws are near the bulk, in a tail high enough to see, or in a further group."""
    h = np.sqrt(H.diagonal())
    near = around(bulk_limits(rows, _NEAR_BANDWIDTHS * h, _NEAR_NODES), h)
    if _are_inside(draws.points, near).all():
        return np.ones(len(draws.points), bool)
    far = around(bulk_limits(rows, _FAR_BANDWIDTHS * h, _FAR_NODES), h)
    in_reach = _are_inside(draws.points, far)
    # The least share that makes a group. It is counted in draws if they are fewer than the rows.
    group = min(_GROUP_ROWS / min(rows.size, len(in_reach)), _GROUP_SHARE)
    for k, values in enumerate(draws.points[in_reach].T):
        low, high = (_last_group(side * values, draws.shares[in_reach] / group) for side in (-1, 1))
        near[:, k] = min(near[0, k], -low), max(near[1, k], high)
    lowest = max(
        _VISIBLE * draws.heights[in_reach].max(initial=0), group * np.exp(log_peak(whitener(H)))
    )
    return _are_inside(draws.points, near) | (in_reach & (draws.heights >= lowest))


def _last_group(values: np.ndarray, masses: np.ndarray) -> float:
    """Where the highest group of values ends, or -inf. The least group has a mass of 1.

    Going up from the median, a tail only thins out, whereas a group comes after a dip.
    """
    if not len(values) or np.median(values) == values.max():
        return -np.inf
    counts, edges = np.histogram(values, _BINS, (np.median(values), values.max()), weights=masses)
    roots = np.sqrt(np.maximum(counts, 0))  # The root of a count is as noisy at any size.
    (rises,) = np.nonzero(roots - np.minimum.accumulate(roots) >= 1)
    return float(edges[min(rises[-1] + 2, _BINS)]) if len(rises) else -np.inf


def _are_inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    return ((points >= box[0]) & (points <= box[1])).all(axis=1)


def note_hidden(ax: Axes, share: float) -> None:
    """Say above the axes how much of the mass they leave out, unless that is very little."""
    if share >= _WORTH_A_NOTE:
        ax.set_title(f"{share:.0%} is out of view", loc="right", fontsize="small", color="0.4")


def view(
    kde: Estimator, shares: ArrayLike, window: ArrayLike | None, ax: Axes | None = None
) -> tuple[Grid, np.ndarray]:
    """A grid that shows the regions of these shares in full detail, and their levels.

    The axes, if given, say how much a default window leaves out.
    """
    window, levels, hidden = frame(kde, shares, window)
    if ax is not None:
        note_hidden(ax, hidden)
    if isinstance(kde, Map) and (wider := kde.visible_in(window)) is not kde:
        kde = wider
        levels = Draws.of(kde).levels(np.asarray(shares))
        if ax is not None:
            note = f"drawn with h = {wider.kde.estimate_.h:.3g}"
            ax.set_title(note, loc="left", fontsize="small", color="0.4")
    return grid_over(kde, window), levels


def grid_over(kde: Estimator, window: np.ndarray) -> Grid:
    """A grid that shows the estimate in full detail in this window, (d, 2)."""
    most_nodes = _MOST_NODES[len(window)]
    # Along an axis, a tilted kernel is narrower than its standard deviation.
    widths = np.ptp(window, axis=1) / widths_along_axes(kde.estimate_.H)
    size = np.clip(_NODES_PER_BANDWIDTH * widths, most_nodes // 4, most_nodes).astype(int)
    return on_host(kde, size.tolist(), window)


def on_host(kde: Estimator, size: Any, window: ArrayLike) -> Grid:
    """The estimate's grid as NumPy arrays, whatever kind was fitted."""
    axes, values = kde.grid(size, window)
    return Grid(axes, as_numbers(values, "values"))
