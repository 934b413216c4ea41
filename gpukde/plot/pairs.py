"""A panel for each column of a table, and for each two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.window import rows_within
from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import Grid
from gpukde.estimators.kde import KDE
from gpukde.plot.canvas import (
    date_ticks,
    ends_of,
    group_legend,
    key,
    labelled_axes,
    names_of,
    panels_for,
    showing,
    swatch,
)
from gpukde.plot.colours import group_colours, next_colour
from gpukde.plot.columns import CATEGORY, DATE, Categories, Column, columns_of, named_columns
from gpukde.plot.density import SHARES, draw_levels, draw_rows, widest_first
from gpukde.plot.framing import frame, grid_over, note_hidden, view
from gpukde.plot.smoothing import Smoothing
from gpukde.plot.tables import Group, Table, fitted_table, long_form

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Panels for more columns would be too small to read.
_MOST_COLUMNS = 12
_PANEL_INCHES = 2.1
#: A column's window holds nearly all of its mass.
_MARGINAL_SHARE = [0.998]
#: More contours than these for each group would tangle.
_GROUP_SHARES = (0.5, 0.9)
#: Rows with no spread get this share of their range, or of their one value, as a margin.
_MARGIN = 0.05
_HEADROOM = 1.05
_SHADE_ALPHA = 0.25


def pairs(
    kde: KDE | ArrayLike | Mapping[Any, Any],
    probabilities: ArrayLike | None = None,
    *,
    hue: Any = None,
    weights: Any = None,
    hue_order: Any = None,
    palette: Any = None,
    color: Any = None,
    bw_method: Any = "auto",
    bw_adjust: float = 1,
    log_scale: bool | Sequence[int | str] = False,
    ax: Any = None,
    **style: Any,
) -> np.ndarray:
    """Draw the density of each column, and the contours of each two.

    Each panel has its own bandwidth, since that of all the columns would blur it. Rows with no
    spread in a panel are drawn as dots. A missing value affects only its column's panels.

    Parameters
    ----------
    kde : KDE, a sample, or a mapping of names to a KDE for each group
        With 2 to 12 columns of numbers or dates. Columns of text are left out. A KDE's panels
        are fitted with its settings, and keep a bandwidth that was given as numbers.
    probabilities : array_like of shape (k,), optional
        The shares of the mass inside the contours. For groups the default is 50% and 90%.
    hue, weights : names of columns, or vectors of shape (n,), optional
    hue_order, palette, color, bw_method, bw_adjust : optional
        As for `kdeplot`.
    log_scale : bool or sequence of columns
        Draw all columns of numbers, or these, on log axes.
    ax : array of matplotlib.axes.Axes, shape (d, d), optional
    **style
        For Matplotlib's `contourf`, or with groups `contour`.

    Returns
    -------
    ndarray of Axes, shape (d, d)
    """
    smoothing = Smoothing(bw_method, bw_adjust)
    table = fitted_table(kde, hue_order) or _read(kde, hue, weights, hue_order)
    if table.estimates and (hue is not None or weights is not None or log_scale):
        raise ValueError("hue, weights and log_scale need the rows, and not a fitted estimator")
    d = len(table.measured)
    if not 2 <= d <= _MOST_COLUMNS:
        raise ValueError(f"plot.pairs needs 2 to {_MOST_COLUMNS} columns, and there are {d}")
    (grouping,) = table.groupings or (None,)
    if probabilities is None:
        probabilities = _GROUP_SHARES if grouping else SHARES
    shares = widest_first(probabilities)
    scales = _scales(table, log_scale)
    panels = panels_for(ax, d * d, across=d, inches=_PANEL_INCHES).reshape(d, d)
    _prepare(panels, table, scales)
    if grouping:
        colours = group_colours(grouping, palette)
    else:
        colours = [next_colour(panels[0, 0]) if color is None else color]

    picture = _Picture(table, scales, smoothing, shares, colours)
    margins = [picture.parts([k]) for k in range(d)]
    if empty := [table.measured[k].name for k, parts in enumerate(margins) if not parts]:
        raise ValueError(f"there is nothing to draw in {empty}; drop such columns")
    surfaces = {(j, k): picture.parts([j, k]) for j, k in combinations(range(d), 2)}
    windows = _windows(margins, surfaces)
    for k, parts in enumerate(margins):
        picture.draw_curves(panels[k, k], parts, k, windows[k])
    legend: dict[str, Any] = {}
    for (j, k), parts in surfaces.items():
        legend |= picture.draw_contours(panels[k, j], parts, [j, k], windows[[j, k]], style)

    corner = panels[0, -1]
    if grouping:
        inside = " and ".join(f"{100 * share:g}%" for share in shares[::-1])
        title = f"{grouping.name or ''}\n({inside} of the mass)".strip()
        handles = [swatch(colour, filled=False) for colour in colours]
        group_legend(corner, handles, Categories(title, grouping.levels), frameon=False)
    elif not corner.get_legend():
        key(corner, legend, "mass")
    corner.get_legend().set_loc("upper left")
    corner.get_legend().set_bbox_to_anchor((0, 1))
    return panels


class _Part(NamedTuple):
    """A group's part of one panel, in the coordinates of the estimate."""

    group: Group  # with only the panel's columns
    kde: Estimator | None  # None if the rows have no spread
    window: np.ndarray  # (1, 2) or (2, 2)
    is_cut: bool = False  # whether the window leaves out far tails
    contours: tuple[Grid, np.ndarray] | None = None  # a grid and its levels


class _Picture(NamedTuple):
    """What all the panels share."""

    table: Table
    scales: list[Any]  # a Matplotlib transform for each column
    smoothing: Smoothing
    shares: np.ndarray
    colours: list[Any]  # one for each group

    def parts(self, columns: list[int]) -> list[_Part]:
        """One for each group that has rows with a value in these columns."""
        table = replace(self.table, measured=[self.table.measured[k] for k in columns])
        parts = []
        groups, _ = table.split([self.scales[k] for k in columns])
        for group in groups:
            if group.estimate:
                group = group._replace(sample=group.sample.projected(columns))
            parts.append(self._part(group, self._fitted(group, columns)))
        return parts

    def draw_curves(self, ax: Axes, parts: list[_Part], column: int, window: np.ndarray) -> None:
        """Each group's density in one column, scaled by its share of the rows."""
        curves = []
        hidden = 0.0
        for part in parts:
            sample = part.group.sample
            share = part.group.share
            if part.kde is None:
                (value,) = self._unscaled([column], sample.limits[:1])
                ax.axvline(value[0], color=self._colour(part))
                continue
            axes, values = grid_over(part.kde, window[None])
            curves.append((*self._unscaled([column], axes), values * share, self._colour(part)))
            if part.is_cut:
                seen = rows_within(sample, window[:, None])
                hidden += share * (1 - (seen.total if seen else 0) / sample.total)
        top = max((heights.max() for _, heights, _ in curves), default=1)
        with showing(ax, [*self._unscaled([column], [window]), (0, _HEADROOM * top)]):
            for nodes, heights, colour in curves:
                ax.plot(nodes, heights, color=colour)
                ax.fill_between(nodes, heights, color=colour, alpha=_SHADE_ALPHA, linewidth=0)
        note_hidden(ax, hidden)

    def draw_contours(
        self,
        ax: Axes,
        parts: list[_Part],
        columns: list[int],
        window: np.ndarray,
        style: dict[str, Any],
    ) -> dict[str, Any]:
        """Each group's density in two columns. Returns the label and the colour of each region."""
        has_groups = bool(self.table.groupings)
        filled = not (has_groups or ax.has_data())
        unscaled = partial(self._unscaled, columns)
        legend = {}
        with showing(ax, unscaled(window)):
            for part in parts:
                colour = self._colour(part)
                if part.contours is None:
                    draw_rows(ax, part.group.sample, colour, unscaled)
                    continue
                (axes, values), levels = part.contours
                grid = Grid(unscaled(axes), values)
                own = {"colors": [colour]} | style if has_groups else style
                legend = draw_levels(ax, grid, self.shares, levels, filled, colour, own)
        return legend

    def _fitted(self, group: Group, columns: list[int]) -> Estimator | None:
        whole = self.smoothing.fit(group) if group.estimate else None
        if not isinstance(whole, KDE):
            return self.smoothing.fit(group._replace(estimate=None))
        marginal = whole.marginal(columns)
        method = whole.bandwidth_.method
        # A conditional's rows are weighted by its own kernel, so another would change its meaning.
        keeps_bandwidth = method == "given" or whole.estimate_.section.fixed
        if keeps_bandwidth or not Smoothing(method).can_choose_for(group.sample):
            return marginal
        return marginal.set_params(bandwidth=method, form=whole.form).fit(group.sample)

    def _part(self, group: Group, kde: Estimator | None) -> _Part:
        if kde is None:
            low, high = group.sample.limits
            margin = _MARGIN * np.where(high > low, high - low, np.maximum(abs(low), 1))
            return _Part(group, None, np.column_stack([low - margin, high + margin]))
        if group.sample.d == 1:
            window, _, hidden = frame(kde, _MARGINAL_SHARE, None)
            return _Part(group, kde, window, is_cut=hidden > 0)
        grid, levels = view(kde, self.shares, None)
        return _Part(group, kde, ends_of(grid.axes), contours=(grid, levels))

    def _colour(self, part: _Part) -> Any:
        return self.colours[part.group.key[0] if part.group.key else 0]

    def _unscaled(self, columns: list[int], axes: Any) -> tuple[np.ndarray, ...]:
        """Values for each of these columns, in the data's units."""
        given = zip(columns, axes, strict=True)
        return tuple(self.scales[k].inverted().transform(axis) for k, axis in given)


def _read(data: Any, hue: Any, weights: Any, order: Any) -> Table:
    vectors = named_columns(data)
    if vectors is None:
        columns = columns_of(data)
        vectors = dict(zip(names_of(None, len(columns)), columns, strict=True))
    taken = [each for each in (hue, weights) if np.isscalar(each)]
    names = [k for k, v in vectors.items() if k not in taken and Column.of(v).kind != CATEGORY]
    measured = {f"column {name!r}": name for name in names}
    found = long_form(vectors, **measured, hue=hue, weights=weights)
    groupings = [Categories.of(found["hue"], order)] if "hue" in found else []
    return Table([found[each] for each in measured], groupings, found.get("weights"))


def _scales(table: Table, log_scale: bool | Sequence[int | str]) -> list[Any]:
    """A Matplotlib transform for each column."""
    from matplotlib.scale import LogTransform
    from matplotlib.transforms import IdentityTransform

    names = [column.name for column in table.measured]
    of_numbers = [k for k, column in enumerate(table.measured) if column.kind != DATE]
    chosen: list[Any]
    if log_scale is None or isinstance(log_scale, bool | np.bool_):
        chosen = of_numbers if log_scale else []
    else:
        chosen = [log_scale] if isinstance(log_scale, str | int) else list(log_scale)
    allowed = [names[k] for k in of_numbers]
    if unknown := [each for each in chosen if each not in [*allowed, *of_numbers]]:
        raise ValueError(f"log_scale has {unknown}, and the columns of numbers are {allowed}")
    return [
        LogTransform(10, "mask") if k in chosen or name in chosen else IdentityTransform()
        for k, name in enumerate(names)
    ]


def _prepare(panels: np.ndarray, table: Table, scales: list[Any]) -> None:
    """Give the panels their scales, and label the outer ones."""
    columns = table.measured
    names = [column.name or f"column {k}" for k, column in enumerate(columns)]
    for (k, j), panel in np.ndenumerate(panels):
        if j > k:
            panel.set_axis_off()
            continue
        shown = [j] if j == k else [j, k]
        labelled_axes([names[each] for each in shown], len(shown), panel)
        for name, axis, each in zip("xy", (panel.xaxis, panel.yaxis), shown, strict=False):
            date_ticks(axis, columns[each], few=True)
            if not scales[each].is_affine:
                panel.set(**{f"{name}scale": "log"})
                panel.tick_params(name, which="minor", labelbottom=False, labelleft=False)
            elif name == "x" and not axis.have_units():
                panel.locator_params(axis="x", nbins=3)  # More labels of six digits would overlap.
        if j == k:
            panel.set_yticks([])
        panel.tick_params(labelbottom=k == len(columns) - 1, labelleft=j == 0)
        panel.xaxis.label.set_visible(k == len(columns) - 1)
        panel.yaxis.label.set_visible(j == 0)


def _windows(
    margins: list[list[_Part]], surfaces: dict[tuple[int, int], list[_Part]]
) -> np.ndarray:
    """Each column's window, (d, 2), which holds those of all its panels."""
    ends = [[part.window[0] for part in parts] for parts in margins]
    for columns, parts in surfaces.items():
        for place, k in enumerate(columns):
            ends[k] += [part.window[place] for part in parts if part.kde]
    return np.array([(np.min(each), np.max(each)) for each in ends])
