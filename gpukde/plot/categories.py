"""Pictures that give each group's density its own place along an axis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukde.bandwidth.result import check_factor
from gpukde.data.sample import Sample
from gpukde.data.window import rows_within
from gpukde.plot.canvas import (
    axis_of,
    current_axes,
    group_legend,
    label_axis,
    piles_of,
    scales_for,
    swatch,
)
from gpukde.plot.colours import group_colours, next_colour
from gpukde.plot.columns import CATEGORY, Categories, Column, is_vector
from gpukde.plot.smoothing import Smoothing, density_at
from gpukde.plot.tables import Table, long_form, wide_form
from gpukde.runtime.settings import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OTHER_AXIS = {"x": "y", "y": "x"}
_OUTLINE = "0.25"
#: Tukey's whiskers reach the furthest rows within so many interquartile ranges of the box.
_WHISKER = 1.5
#: A violin is paler than its colour, so that its box stands out.
_VIOLIN_ALPHA = 0.7
#: A ridge lets a little of the one behind show through, and more if groups share its baseline.
_RIDGE_ALPHA = 0.85
_SHARED_RIDGE_ALPHA = 0.55


def violin(
    data: Any = None,
    *,
    x: Any = None,
    y: Any = None,
    hue: Any = None,
    weights: Any = None,
    order: Any = None,
    hue_order: Any = None,
    palette: Any = None,
    color: Any = None,
    width: float = 0.8,
    density_norm: str = "area",
    inner: str | None = "box",
    bw_method: Any = "auto",
    bw_adjust: float = 1,
    cut: float = 2,
    log_scale: Any = None,
    legend: bool = True,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw each group's density, mirrored about its place on an axis.

    Parameters
    ----------
    data, weights, hue_order, palette, color : optional
        As for `kdeplot`.
    x, y : names in `data`, or vectors of shape (n,)
        One holds the values, and the other the groups. If both are numbers, `x` holds the groups.
    hue : name in `data`, or vector of shape (n,), optional
        Colours the violins, and parts each group into several.
    order : sequence, optional
        The groups to draw, in order.
    width : float
        Of the widest violin, or of a group's violins together. Groups are 1 apart.
    density_norm : {"area", "count", "width"}
        Give all violins one area, a width in proportion to their weight, or one width.
    inner : {"box", None}
        Draw the median, the quartiles and Tukey's whiskers inside.
    bw_method, bw_adjust, cut, log_scale, legend, ax : optional
        As for `kdeplot`. A group with no spread is drawn as a line.
    **style
        For Matplotlib's `fill_between`.
    """
    check_factor("width", width)
    check_choice("inner", inner, ("box", None))
    smoothing = Smoothing(bw_method, bw_adjust, cut)
    table, along = _read(data, {"x": x, "y": y}, hue, weights, order, hue_order, along="y")
    picture = _Picture(table, along, log_scale, current_axes(ax))
    shapes = picture.shapes(smoothing, density_norm, palette, color, legend)
    side_by_side = len(table.groupings[1].levels) if _share_places(shapes) else 1
    style = {"alpha": _VIOLIN_ALPHA} | style
    own_width = width / side_by_side
    for shape in shapes:
        offset = (shape.hue - (side_by_side - 1) / 2) * own_width if side_by_side > 1 else 0
        middle = shape.place + offset
        half = shape.heights * own_width / 2
        picture.fill(shape, middle - half, middle + half, style)
        if inner and shape.has_spread:
            _draw_box(picture, shape.sample, middle)
    return picture.ax


def ridgeline(
    data: Any = None,
    *,
    x: Any = None,
    y: Any = None,
    hue: Any = None,
    weights: Any = None,
    order: Any = None,
    hue_order: Any = None,
    palette: Any = None,
    color: Any = None,
    height: float = 1.8,
    density_norm: str = "area",
    bw_method: Any = "auto",
    bw_adjust: float = 1,
    cut: float = 3,
    log_scale: Any = None,
    legend: bool = True,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw each group's density on its own baseline, with the first at the top.

    Parameters
    ----------
    x, y : names in `data`, or vectors of shape (n,)
        One holds the values, and the other the groups. If both are numbers, `y` holds the groups.
    hue : name in `data`, or vector of shape (n,), optional
        Colours the ridges, and parts each group into several on one baseline.
    height : float
        Of the highest ridge. Baselines are 1 apart, so above 1 the ridges overlap.
    data, weights, order, hue_order, palette, color, density_norm : optional
        As for `violin`.
    bw_method, bw_adjust, cut, log_scale, legend, ax, **style : optional
        As for `violin`.
    """
    check_factor("height", height)
    smoothing = Smoothing(bw_method, bw_adjust, cut)
    table, along = _read(data, {"x": x, "y": y}, hue, weights, order, hue_order, along="x")
    picture = _Picture(table, along, log_scale, current_axes(ax))
    shapes = picture.shapes(smoothing, density_norm, palette, color, legend)
    style = {"alpha": _SHARED_RIDGE_ALPHA if _share_places(shapes) else _RIDGE_ALPHA} | style
    for shape in shapes:
        baseline = np.full_like(shape.heights, shape.place)
        # Ridges rise towards the earlier groups. A mark for one value stays within its own row.
        rise = shape.heights * (height if shape.has_spread else min(height, 1) / 2)
        picture.fill(shape, baseline, baseline - rise, style)
    return picture.ax


class _Shape(NamedTuple):
    """One group's density, ready to draw."""

    place: float  # on the axis of the groups
    hue: int
    colour: Any
    sample: Sample
    nodes: np.ndarray  # in the data's units. A group with no spread has its one value.
    heights: np.ndarray  # the greatest of any group is 1

    @property
    def has_spread(self) -> bool:
        return len(self.nodes) > 1


class _Picture:
    """Axes with a table's values along one axis, and its first grouping along the other."""

    def __init__(self, table: Table, along: str, log_scale: Any, ax: Axes) -> None:
        self.table = table
        self.along = along
        self.ax = ax
        (self.scale,) = scales_for(ax, table, along, log_scale)
        self.places = self._mark_places()
        self._has_filled = False

    def shapes(
        self, smoothing: Smoothing, density_norm: str, palette: Any, color: Any, legend: bool
    ) -> list[_Shape]:
        check_choice("density_norm", density_norm, ("area", "count", "width"))
        colours = self._colours(palette, color)
        shapes = []
        groups, _ = self.table.split([self.scale])
        for group in groups:
            kde = smoothing.fit(group)
            if kde and (axes := smoothing.nodes(kde)):
                (nodes,), heights = density_at(kde, axes)
                if density_norm != "area":
                    heights = heights / heights.max()
                    heights *= group.share if density_norm == "count" else 1
            else:
                nodes = group.sample.limits[0]
                heights = np.ones(1)
            levels = group.key or (0,)  # of the grouping by place, and then of any by hue
            place = self.places[levels[0]]
            hue = levels[-1]
            nodes = self.scale.inverted().transform(nodes)
            shape = _Shape(place, hue, colours[hue], group.sample, nodes, heights)
            shapes.append(shape)
            for value, mass in piles_of(kde):  # The length of its line is its share.
                shapes.append(shape._replace(nodes=np.array([value]), heights=np.array([mass])))
        groupings = self.table.groupings
        has_other_names = groupings and {*groupings[0].labels} != {*groupings[-1].labels}
        # If the colours only repeat the names on the axis, they need no legend.
        if legend and (_share_places(shapes) or has_other_names):
            group_legend(self.ax, [swatch(colour, True) for colour in colours], groupings[1])
        top = max((each.heights.max() for each in shapes if each.has_spread), default=1)
        return [s._replace(heights=s.heights / top) if s.has_spread else s for s in shapes]

    def fill(
        self, shape: _Shape, start: np.ndarray, end: np.ndarray, style: dict[str, Any]
    ) -> None:
        """Fill the shape between two curves on the axis of the groups."""
        from matplotlib import cbook
        from matplotlib.collections import PolyCollection

        if not shape.has_spread:
            self.line(shape.nodes.repeat(2), [*start, *end], color=shape.colour, linewidth=2)
            return
        own = {"facecolor": shape.colour, "edgecolor": _OUTLINE, "linewidth": 0.8}
        if self._has_filled:  # A legend should list the label once, and not for each group.
            style = style | {"label": None}
        self._has_filled = True
        fill_between: Any = self.ax.fill_between if self.along == "x" else self.ax.fill_betweenx
        fill_between(shape.nodes, start, end, **own | cbook.normalize_kwargs(style, PolyCollection))

    def line(self, values: Any, places: Any, **style: Any) -> None:
        self.ax.plot(*((values, places) if self.along == "x" else (places, values)), **style)

    def _colours(self, palette: Any, color: Any) -> list[Any]:
        """One for each level of the last grouping."""
        groupings = self.table.groupings
        if len(groupings) > 1 or (groupings and palette is not None):
            return group_colours(groupings[-1], palette)
        return [next_colour(self.ax, filled=True) if color is None else color] * len(self.places)

    def _mark_places(self) -> np.ndarray:
        """Name the groups on their axis. One that is there already keeps its place."""
        axis = axis_of(self.ax, _OTHER_AXIS[self.along])
        grouping = self.table.groupings[0] if self.table.groupings else Categories(None, [""])
        names = np.array(grouping.labels)
        if not len(names):
            return np.zeros(0)
        axis.update_units(names)
        places = np.asarray(axis.convert_units(names), np.float64)
        # Half a place is kept free at each end, whatever the shapes' widths.
        corners = np.column_stack([[places.min() - 0.5, places.max() + 0.5]] * 2)
        self.ax.update_datalim(corners, updatex=self.along == "y", updatey=self.along == "x")
        if self.along == "x":
            axis.set_inverted(True)
        label_axis(axis, grouping.name)
        for text in axis.get_ticklabels():
            text.set_parse_math(False)
        return places


def _read(
    data: Any, given: dict[str, Any], hue: Any, weights: Any, order: Any, hue_order: Any, along: str
) -> tuple[Table, str]:
    """The table, grouped by place and then by any hue, and the axis of its values.

    `along` is that axis unless the columns show otherwise.
    """
    if is_vector(data) and given[along] is None:
        given = given | {along: data}
        data = None
    if all(value is None for value in given.values()):
        if data is None or hue is not None or weights is not None:
            raise ValueError("give x or y, or else only data with a column for each group")
        table = wide_form(data, order)
        if (d := len(table.measured)) > 1:
            raise ValueError(f"this plot draws 1 column, and the estimate has {d}")
        return table, along
    found = long_form(data, **given, hue=hue, weights=weights)
    across = _OTHER_AXIS[along]
    if along not in found or (
        across in found and _suits_groups_better(found[along], found[across])
    ):
        along, across = across, along
    groupings = []
    if across in found:
        groupings.append(Categories.of(found[across], order))
    elif "hue" in found:
        groupings.append(Categories.of(found["hue"], hue_order if order is None else order))
    if "hue" in found:
        groupings.append(Categories.of(found["hue"], hue_order))
    return Table([found[along]], groupings, found.get("weights")), along


def _suits_groups_better(column: Column, other: Column) -> bool:
    return column.kind == CATEGORY or (column.holds_truth_values and other.kind != CATEGORY)


def _share_places(shapes: list[_Shape]) -> bool:
    """Whether any place on the axis has shapes of several hues."""
    places = {shape.place for shape in shapes}
    places_and_hues = {(shape.place, shape.hue) for shape in shapes}
    return len(places_and_hues) > len(places)


def _draw_box(picture: _Picture, sample: Sample, place: float) -> None:
    lower, median, upper = sample.quantiles([0.25, 0.5, 0.75])[:, 0]
    reach = _WHISKER * (upper - lower)
    near = rows_within(sample, np.array([[lower - reach], [upper + reach]])) or sample
    parts: list[tuple[Any, dict[str, Any]]] = [
        (near.limits[:, 0], {"color": _OUTLINE, "linewidth": 1.2}),
        ([lower, upper], {"color": _OUTLINE, "linewidth": 3.5, "solid_capstyle": "butt"}),
        ([median], {"color": "white", "marker": "o", "markersize": 2}),
    ]
    for values, style in parts:
        picture.line(picture.scale.inverted().transform(values), [place] * len(values), **style)
