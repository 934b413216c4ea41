"""`kdeplot`: seaborn's function of that name, on gpukde's estimates."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import Grid
from gpukde.plot.canvas import (
    add_to_legend,
    axis_of,
    current_axes,
    group_legend,
    label_axis,
    mark_piles,
    scales_for,
)
from gpukde.plot.colours import group_colours, next_colour, shared_colours
from gpukde.plot.columns import Categories, is_vector
from gpukde.plot.layers import Contours, Curves, Layer, contour_heights, shares_outside
from gpukde.plot.maps import Map, keep_shapes
from gpukde.plot.smoothing import Smoothing, density_at, mass_below
from gpukde.plot.tables import Group, Table, long_form, wide_form
from gpukde.runtime.settings import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def kdeplot(
    data: Any = None,
    *columns: Any,
    x: Any = None,
    y: Any = None,
    hue: Any = None,
    weights: Any = None,
    palette: Any = None,
    hue_order: Any = None,
    hue_norm: Any = None,
    color: Any = None,
    label: str | None = None,
    fill: bool | None = None,
    multiple: str = "layer",
    common_norm: bool = True,
    common_grid: bool = False,
    cumulative: bool = False,
    bw_method: Any = "auto",
    bw_adjust: float = 1,
    warn_singular: bool = True,
    log_scale: Any = None,
    levels: Any = 10,
    thresh: float | None = 0.05,
    gridsize: int | None = None,
    cut: float = 3,
    clip: Any = None,
    legend: bool = True,
    cbar: bool = False,
    cbar_ax: Axes | None = None,
    cbar_kws: dict[str, Any] | None = None,
    vertical: bool = False,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the density of one column as a curve, or of two as contours, for each group.

    It takes the arguments of `seaborn.kdeplot`. Rows with a missing value are left out.

    Parameters
    ----------
    data : data frame, mapping, array_like, fitted estimator, or mapping of names to estimators
        Without `x` and `y`, each column of numbers or each estimator is a group.
    *columns
        `x`, `y` and `hue` by position, as seaborn's grids pass them. A vector as `data` is `x`.
    x, y, hue, weights : names in `data`, or vectors of shape (n,)
        `x` and `y` hold numbers or dates. `hue` parts the rows into groups.
    palette : str, list, dict or Colormap, optional
    hue_order : sequence, optional
        The groups to draw, in order.
    hue_norm : (low, high) or Normalize, optional
        The values of `hue` at the two ends of the palette.
    color, label : optional
        Without groups. The default colour is the next of the axes' cycle.
    fill : bool, optional
        Fill under curves or between contours. By default, only stacked curves are filled.
    multiple : {"layer", "stack", "fill"}
        Draw curves over each other, on top of each other, or as shares of their sum.
    common_norm : bool
        Scale each group by its share of the weight, so that together they have a mass of 1.
    common_grid : bool
        Draw all curves at the same nodes.
    cumulative : bool
        Draw the mass from the first node up to each.
    bw_method : str, float or callable
        A method of `select_bandwidth`. "scott", "silverman", a factor and a function mean what
        they do in SciPy, and give seaborn's picture.
    bw_adjust : float
        Multiplies the bandwidth.
    warn_singular : bool
        Warn of a group that is skipped because its rows have no spread.
    log_scale : bool or float, or a pair of them for x and y, optional
        Set a log axis, of base 10 or this base. On any log axis the density is of the logarithms.
    levels : int or increasing shares
        How many contours, or the share of the mass that lies outside each.
    thresh : float
        The share of the mass outside the lowest contour, if `levels` is a number.
    gridsize : int, optional
        Nodes on each axis: by default 200, and more where a selected bandwidth needs them.
    cut : float
        How many bandwidths the nodes reach beyond the rows.
    clip : (low, high), or a pair of them for x and y, optional
        Limits for the nodes. On a log axis they are logarithms.
    legend, cbar : bool
        Add a legend of the groups, or a colour bar of the contours.
    cbar_ax, cbar_kws : optional
        The colour bar's axes, and its keywords.
    vertical : bool
        Swap `x` and `y`.
    ax : matplotlib.axes.Axes, optional
        The default is the current axes.
    **style
        For Matplotlib's `plot`, `fill_between`, `contour` or `contourf`.
    """
    check_choice("multiple", multiple, ("layer", "stack", "fill"))
    smoothing = Smoothing(bw_method, bw_adjust, cut, clip, gridsize)
    outside = shares_outside(levels, thresh)
    table, along = _read(data, columns, {"x": x, "y": y, "hue": hue}, weights, hue_order)
    ax = current_axes(ax)
    if table is None:
        return ax
    if vertical:
        along = along.translate(str.maketrans("xy", "yx"))
    is_curve = len(along) == 1
    is_stacked = is_curve and multiple != "layer"
    fill = is_stacked if fill is None else fill
    scales = scales_for(ax, table, along, log_scale)

    groups, whole = table.split(scales)
    estimates = _estimates(table, groups, smoothing, warn_singular)
    shares_nodes = bool(estimates) and is_curve and (common_grid or is_stacked)
    common = smoothing.common_nodes([kde for _, kde in estimates], whole) if shares_nodes else None
    across = axis_of(ax, "y" if along == "x" else "x")
    # Shares of a sum and a log axis both show the tails, and seaborn's few nodes make them cheap.
    shows_tails = multiple == "fill" or across.get_scale() != "linear"
    with_tails = is_curve and (shows_tails or smoothing.is_seaborns)
    densities = {}
    for group, kde in estimates:
        if axes := common or smoothing.nodes(kde):
            _, values = mass_below(kde, axes) if cumulative else density_at(kde, axes, with_tails)
            densities[group.key] = Grid(axes, values * (group.share if common_norm else 1))

    (grouping,) = table.groupings or (None,)
    colours: dict[tuple[int, ...], Any]
    if grouping:
        is_on_a_scale = grouping.are_numbers or hue_norm is not None
        if grouping.name and hue_order is None and not is_on_a_scale:
            palette = shared_colours(ax, grouping, palette)
        else:
            palette = group_colours(grouping, palette, hue_norm)
        colours = {(k,): colour for k, colour in enumerate(palette)}
    else:
        color = style.pop("c", color)
        colours = {(): next_colour(ax, fill) if color is None else color}
    layers = [Layer(grid, _unscaled(grid, scales), colours[key]) for key, grid in densities.items()]
    if is_curve:
        painter: Any = Curves(ax, along, fill, multiple, style)
        artists = painter.draw(layers)
        label_axis(across, "Density")
        for group, kde in () if cumulative else estimates:
            mark_piles(ax, kde, colours[group.key], along, group.share if common_norm else 1)
    else:
        painter = Contours(ax, along, fill, bool(grouping), style)
        by_area = not smoothing.is_seaborns
        on_map = any(isinstance(kde, Map) for kde in table.estimates)
        heights = contour_heights(layers, outside, common_norm, by_area, on_map)
        artists = painter.draw(layers, heights)
        if on_map:
            keep_shapes(ax, table.estimates[0])
        for contours in artists if cbar else ():
            ax.figure.colorbar(contours, cbar_ax, ax, **cbar_kws or {})

    if grouping and legend:
        handles = [painter.handle(colour) for colour in colours.values()]
        group_legend(ax, handles, grouping)
    for key, artist in zip(densities, artists, strict=True):
        name = grouping.labels[key[0]] if grouping and legend and label is None else label
        # seaborn's grids, and any later call of `legend`, look for artists with labels.
        if name is not None and is_curve:
            artist.set_label(name)
        elif name is not None:
            add_to_legend(ax, painter.handle(colours[key]), name)
    return ax


def _read(
    data: Any, columns: tuple[Any, ...], given: dict[str, Any], weights: Any, order: Any
) -> tuple[Table | None, str]:
    """The table, or None if there is nothing to draw, and the axes of its columns, such as "xy"."""
    if is_vector(data):
        columns = (data, *columns)
        data = None
    if len(columns) > len(given):
        raise TypeError("kdeplot takes only data, x, y and hue by position")
    for argument, column in zip(list(given), columns, strict=False):
        if given[argument] is not None:
            raise TypeError(f"{argument} was given both by position and by name")
        given[argument] = column
    along = "".join(axis for axis in "xy" if given[axis] is not None)
    if along:
        found = long_form(data, **given, weights=weights)
        groupings = [Categories.of(found["hue"], order)] if "hue" in found else []
        return Table([found[axis] for axis in along], groupings, found.get("weights")), along
    if data is None:
        return None, ""
    if given["hue"] is not None or weights is not None:
        raise ValueError("hue and weights need x or y, to say which column of data to draw")
    table = wide_form(data, order)
    if (d := len(table.measured)) > 2:
        raise ValueError(f"kdeplot draws 1 or 2 columns, and the estimate has {d}; try plot.pairs")
    return table, "xy"[:d]


def _estimates(
    table: Table, groups: list[Group], smoothing: Smoothing, warn: bool
) -> list[tuple[Group, Estimator]]:
    """The groups that have a density, each with its estimate."""
    estimates = []
    for group in groups:
        if kde := smoothing.fit(group):
            estimates.append((group, kde))
        elif warn:
            name = f"Group {table.groupings[0].labels[group.key[0]]!r}" if group.key else "Dataset"
            line = " or lies on a line" if group.sample.d > 1 else ""
            message = f"{name} has 0 variance{line}, and is not drawn; see warn_singular"
            warnings.warn(message, UserWarning, stacklevel=3)
    return estimates


def _unscaled(grid: Grid, scales: list[Any]) -> tuple[np.ndarray, ...]:
    pairs = zip(scales, grid.axes, strict=True)
    return tuple(scale.inverted().transform(axis) for scale, axis in pairs)
