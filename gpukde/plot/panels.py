"""Pictures of three or more columns, in several panels."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.window import rows_within
from gpukde.estimators.base import Estimator
from gpukde.estimators.default import fitted
from gpukde.estimators.grid import Grid
from gpukde.estimators.kde import KDE
from gpukde.plot.canvas import check_columns, key, labelled_axes, names_of, panels_for
from gpukde.plot.density import SHARES, curve, draw_levels, widest_first
from gpukde.plot.framing import frame, note_hidden, on_host, view

#: Panels for more columns would be too small to read.
_MOST_COLUMNS = 12
#: A column's window holds nearly all of its mass, so that the windows of two hold their contours.
_MARGINAL_SHARE = [0.998]
_SLICE_NODES = 160
_SLICES_ACROSS = 3


def slices(
    kde: Estimator | ArrayLike,
    axis: int | str = 2,
    count: int = 6,
    probabilities: ArrayLike = SHARES,
    *,
    window: ArrayLike | None = None,
    ax: Any = None,
) -> np.ndarray:
    """Draw parallel slices through the regions that hold given shares of a 3-D estimate's mass.

    Parameters
    ----------
    kde : a fitted estimator, or a sample
    axis : int or str
        The column that is fixed in each slice.
    count : int
        How many slices. They are evenly spaced, over the middle 90% of the rows in view.
    probabilities : array_like of shape (k,)
    window : array_like of shape (3, 2), optional
        (low, high) for each column. That of `axis` gives the first slice and the last.
    ax : array of `count` matplotlib.axes.Axes, optional
    """
    kde = fitted(kde)
    sample = kde.estimate_.centres
    shares = widest_first(probabilities)
    check_columns(sample.d, (3,), "slices")
    (fixed,) = sample.columns([axis])
    names = names_of(sample.names, 3)
    ends, levels, _ = frame(kde, shares, window)
    if window is None:
        shown = rows_within(sample, ends.T) or sample
        ends[fixed] = shown.quantiles([0.05, 0.95])[:, fixed]
        # Even if the rows share one value, the first slice and the last must differ.
        ends[fixed] += np.sqrt(kde.estimate_.H[fixed, fixed]) * np.array([-0.1, 0.1])
    axes, values = on_host(kde, [count if k == fixed else _SLICE_NODES for k in range(3)], ends)
    panels = panels_for(ax, count, _SLICES_ACROSS, inches=3.2)
    free = [k for k in range(3) if k != fixed]
    planes = np.moveaxis(values, fixed, 0)
    for panel, value, plane in zip(panels, axes[fixed], planes, strict=True):
        labelled_axes([names[k] for k in free], 2, panel)
        grid = Grid(tuple(axes[k] for k in free), plane)
        colours = draw_levels(panel, grid, shares, levels, filled=True)
        panel.set_title(f"{names[fixed]} = {value:.3g}", fontsize="medium", parse_math=False)
    key(panels[min(count, _SLICES_ACROSS) - 1], colours, "mass")
    return panels


def pairs(kde: KDE | ArrayLike, probabilities: ArrayLike = SHARES, *, ax: Any = None) -> np.ndarray:
    """Draw the marginal density of each column, and the contours of each two.

    Parameters
    ----------
    kde : KDE, or a sample
        Fitted to 2 to 12 columns.
    probabilities : array_like of shape (k,)
    ax : array of matplotlib.axes.Axes, shape (d, d), optional
    """
    kde = fitted(kde)
    d = kde.estimate_.centres.d
    shares = widest_first(probabilities)
    if not 2 <= d <= _MOST_COLUMNS:
        raise ValueError(f"plot.pairs needs 2 to {_MOST_COLUMNS} columns, and there are {d}")
    panels = panels_for(ax, d * d, across=d, inches=2.1).reshape(d, d)
    names = names_of(kde.estimate_.centres.names, d)
    margins = [kde.marginal([k]) for k in range(d)]
    frames = [frame(each, _MARGINAL_SHARE, None) for each in margins]
    windows = np.concatenate([each.window for each in frames])
    for k, margin in enumerate(margins):
        curve(margin, window=windows[k], ax=panels[k, k]).set(xlim=windows[k], yticks=[])
        labelled_axes([names[k]], 1, panels[k, k])
        note_hidden(panels[k, k], frames[k].hidden)
    for j, k in combinations(range(d), 2):
        grid, levels = view(kde.marginal([j, k]), shares, windows[[j, k]])
        labelled_axes([names[j], names[k]], 2, panels[k, j])
        colours = draw_levels(panels[k, j], grid, shares, levels, filled=True)
        panels[j, k].set_axis_off()
    for (k, j), panel in np.ndenumerate(panels):
        panel.locator_params(axis="x", nbins=3)  # More labels of six digits would overlap.
        panel.tick_params(labelbottom=k == d - 1, labelleft=j == 0)
        panel.xaxis.label.set_visible(k == d - 1)
        panel.yaxis.label.set_visible(j == 0)
    key(panels[0, -1], colours, "mass")
    panels[0, -1].get_legend().set_bbox_to_anchor((0, 1))
    return panels
