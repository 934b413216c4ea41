"""The window that a picture shows, and the grid that it is drawn from."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.inputs import as_numbers
from gpukde.data.sample import Sample
from gpukde.data.window import bulk_limits
from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import Grid, around, window_for
from gpukde.features.levels import Draws
from gpukde.kernels.gaussian import log_peak, whitener

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A picture shows at least the default window for so many nodes, which is 13 standard deviations of
#: a normal bulk. The bandwidth counts for an eighth, as a bump takes several pixels to be seen.
_NEAR_NODES, _NEAR_BANDWIDTHS = 160, 1 / 8
#: Where there is more to see, it goes on to the window for about as many nodes as it has pixels.
_FAR_NODES, _FAR_BANDWIDTHS = 768, 1 / 2
#: A tail under this share of the peak is within a pixel or two of the axis.
_VISIBLE = 0.005
#: Fewer rows than this, if they are also under this share of the sample, are strays.
_GROUP_ROWS, _GROUP_SHARE = 4, 0.02
#: Groups are looked for in this many bins on each side of the bulk.
_BINS = 16
#: A picture that leaves out this share of the mass, or more, says so.
_WORTH_A_NOTE = 0.015


class Frame(NamedTuple):
    """What a picture of an estimate shows."""

    window: np.ndarray  # (d, 2)
    levels: np.ndarray  # of the regions that hold the shares asked for
    hidden: float  # the share of the mass outside a default window that cuts those regions


def frame(kde: Estimator, shares: np.ndarray, window: ArrayLike | None) -> Frame:
    """A window that shows the regions of these shares, less any tails that would dwarf the bulk."""
    draws, h = Draws.of(kde), np.sqrt(kde._scale.diagonal())
    levels = draws.levels(shares)
    if window is not None:
        return Frame(window_for(window, kde._layout), levels, 0.0)
    wanted = draws.heights >= levels.min()
    in_view = _worth_showing(kde._layout, kde._scale, draws)
    # A pile on a far value may be all that is above the lowest level.
    shown = draws.points[in_view & wanted if (in_view & wanted).any() else in_view]
    margin = h + 0.04 * np.ptp(shown, axis=0)
    box = np.array([shown.min(axis=0) - margin, shown.max(axis=0) + margin])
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
    # Beyond their number, the draws are noisier than the rows.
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


def note_hidden(ax: "Axes", share: float) -> None:
    if share >= _WORTH_A_NOTE:
        ax.set_title(f"{share:.0%} is out of view", loc="right", fontsize="small", color="0.4")


def view(
    kde: Estimator, shares: np.ndarray, window: ArrayLike | None, ax: "Axes | None" = None
) -> tuple[Grid, np.ndarray]:
    """A grid that shows the regions of these shares in full detail, and their levels.

    The axes, if given, say how much a default window leaves out.
    """
    window, levels, hidden = frame(kde, shares, window)
    if ax is not None:
        note_hidden(ax, hidden)
    most_nodes = 16384 if len(window) == 1 else 1024
    # Along an axis, a tilted kernel is narrower than its standard deviation.
    widths = np.ptp(window, axis=1) * np.linalg.norm(whitener(kde._scale), axis=0)
    size = np.clip(3 * widths, most_nodes // 4, most_nodes).astype(int)
    return on_host(kde, size.tolist(), window), levels


def on_host(kde: Estimator, size: Any, window: ArrayLike) -> Grid:
    """The estimate's grid as NumPy arrays, whatever kind was fitted."""
    axes, values = kde.grid(size, window)
    return Grid(axes, as_numbers(values, "values"))
