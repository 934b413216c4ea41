"""Slices through an estimate of three columns."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.window import rows_within
from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import Grid
from gpukde.plot.canvas import (
    check_columns,
    date_ticks,
    ends_of,
    key,
    labelled_axes,
    names_of,
    panels_for,
    showing,
)
from gpukde.plot.colours import next_colour
from gpukde.plot.columns import DATE
from gpukde.plot.density import SHARES, draw_levels, widest_first
from gpukde.plot.framing import frame, on_host
from gpukde.plot.given import columns_with_dates, estimate_of

_SLICE_NODES = 160
_SLICES_ACROSS = 3


def slices(
    kde: Estimator | ArrayLike,
    axis: int | str = 2,
    count: int = 6,
    probabilities: ArrayLike = SHARES,
    *,
    color: Any = None,
    window: ArrayLike | None = None,
    ax: Any = None,
    **style: Any,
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
    color : optional
        As for `contour`.
    window : array_like of shape (3, 2), optional
        (low, high) for each column. That of `axis` gives the first slice and the last.
    ax : array of `count` matplotlib.axes.Axes, optional
    **style
        For Matplotlib's `contourf` or `contour`.
    """
    from matplotlib.dates import num2date

    columns = columns_with_dates(kde)
    estimator = estimate_of(kde)
    sample = estimator.estimate_.centres
    shares = widest_first(probabilities)
    check_columns(sample.d, (3,), "slices")
    (fixed,) = sample.columns([axis])
    names = names_of(sample.names, 3)
    ends, levels, _ = frame(estimator, shares, window)
    if window is None:
        shown = rows_within(sample, ends.T) or sample
        ends[fixed] = shown.quantiles([0.05, 0.95])[:, fixed]
        # Even if the rows share one value, the first slice and the last must differ.
        ends[fixed] += np.sqrt(estimator.estimate_.H[fixed, fixed]) * np.array([-0.1, 0.1])
    sizes = [count if k == fixed else _SLICE_NODES for k in range(3)]
    axes, values = on_host(estimator, sizes, ends)
    panels = panels_for(ax, count, _SLICES_ACROSS, inches=3.2)
    free = [k for k in range(3) if k != fixed]
    planes = np.moveaxis(values, fixed, 0)
    for panel, value, plane in zip(panels, axes[fixed], planes, strict=True):
        labelled_axes([names[k] for k in free], 2, panel)
        grid = Grid(tuple(axes[k] for k in free), plane)
        for panel_axis, k in zip((panel.xaxis, panel.yaxis), free if columns else (), strict=False):
            date_ticks(panel_axis, columns[k])
        colour = next_colour(panel) if color is None else color
        filled = not panel.has_data()
        with showing(panel, ends_of(grid.axes)):
            colours = draw_levels(panel, grid, shares, levels, filled, colour, style)
        is_date = columns and columns[fixed].kind == DATE
        place = f"{num2date(value, columns[fixed].time_zone):%F %R}" if is_date else f"{value:.3g}"
        panel.set_title(f"{names[fixed]} = {place}", fontsize="medium", parse_math=False)
    key(panels[min(count, _SLICES_ACROSS) - 1], colours, "mass")
    return panels
