"""What the pictures share: axes, labels and colours."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde.backends.threads import slices
from gpukde.estimators.base import Estimator
from gpukde.plot.columns import DATE, Categories, Column
from gpukde.plot.given import columns_with_dates, estimate_of
from gpukde.plot.tables import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777"]
BLUE, RED, _, _, ORANGE, SKY = COLOURS[:6]
DASHES = ["-", "--", "-.", ":"]
#: Keywords that make `imshow` fill the axes, with y going up.
AS_A_MAP: dict[str, Any] = {"origin": "lower", "aspect": "auto"}
#: Keywords that put a legend beside the axes.
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
#: On a log axis, a window that reaches 0 starts at this share of its upper end.
_LOG_FLOOR = 1e-3
#: The least and the most dates along an axis, and along that of a small panel.
_DATE_TICKS = (3, 8)
_FEW_DATE_TICKS = (2, 5)
#: Up to so many rows are drawn as markers. More would take seconds, and are set as pixels.
_MOST_MARKERS = 5000
#: Markers share this area, in square points, but each stays between the two sizes.
_INK = 6000
_MARKER_SIZES = (3, 14)
#: Keywords that mean nothing once rows are pixels.
_MARKER_STYLE = ("s", "marker", "edgecolor", "edgecolors", "ec", "linewidth", "linewidths", "lw")
#: Pixels along an image of rows. From so many rows up, finer pixels still join into a cloud.
_COARSE_PIXELS = 320
_FINE_PIXELS = 480
_ROWS_FOR_FINE = 200_000
#: Rows are put in their pixels so many at a time, which fit the cache.
_ROWS_AT_ONCE = 1 << 15


def names_of(names: Sequence[str] | None, d: int) -> Sequence[str]:
    return names or [f"column {k}" for k in range(d)]


def labelled_axes(names: Sequence[str] | None, d: int, ax: Axes | None, **kind: Any) -> Axes:
    """The given axes or new ones, labelled for one column and its density, or for two columns."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained", subplot_kw=kind)[1]
    names = names_of(names, d)
    label_axis(ax.xaxis, names[0])
    label_axis(ax.yaxis, names[1] if d > 1 else "density")
    return ax


def current_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gca()


def axis_of(ax: Axes, name: str) -> Axis:
    return ax.xaxis if name == "x" else ax.yaxis


def label_axis(axis: Axis, name: str | None) -> None:
    """Name an axis, unless it has a name."""
    if name and not axis.get_label_text():
        axis.set_label_text(name, parse_math=False)


def date_ticks(axis: Axis, column: Column, few: bool = False) -> None:
    """Mark the axis with dates, if the column holds them and the axis has no units yet."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    if column.kind == DATE and not axis.have_units():
        axis.axis_date(column.time_zone)
        least, most = _FEW_DATE_TICKS if few else _DATE_TICKS
        axis.set_major_locator(AutoDateLocator(column.time_zone, least, most))
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator(), column.time_zone))


def mark_dates(ax: Axes, given: Any) -> None:
    """Date ticks for whichever of a sample's first two columns hold dates."""
    for axis, column in zip((ax.xaxis, ax.yaxis), columns_with_dates(given), strict=False):
        date_ticks(axis, column)


def scales_for(ax: Axes, table: Table, along: str, log_scale: Any) -> list[Any]:
    """Set up the axes, such as "xy", of a table's measured columns. Returns their transforms.

    `log_scale` is a base or True, for those axes, or else a pair of them for x and y.
    """
    from matplotlib.transforms import IdentityTransform

    if np.shape(log_scale) not in [(), (2,)]:
        raise ValueError(f"log_scale is {log_scale!r}; give True, a base, or a pair for x and y")
    is_pair = np.ndim(log_scale) > 0
    bases = dict(zip("xy", log_scale, strict=True)) if is_pair else dict.fromkeys(along, log_scale)
    for name, column in zip(along, table.measured, strict=True):
        if bases[name] and (table.estimates or column.kind == DATE):
            raise ValueError("log_scale is for columns of numbers, not dates or a fitted estimator")
        label_axis(axis_of(ax, name), column.name)
        date_ticks(axis_of(ax, name), column)
    for name, base in bases.items():
        if base:
            set_scale = ax.set_xscale if name == "x" else ax.set_yscale
            set_scale("log", base=10 if base in (True, np.True_) else base, nonpositive="mask")
    if table.estimates:
        return [IdentityTransform() for _ in along]
    return [axis_of(ax, name).get_transform() for name in along]


@contextmanager
def showing(ax: Axes, window: Any) -> Iterator[None]:
    """Draw in a window, (2, 2). Afterwards the axes show it beside whatever they showed before.

    Within the block their limits are the window. Limits that the user fixed then come back.
    """
    window = np.array(window, np.float64)
    for ends, scale in zip(window, (ax.get_xscale(), ax.get_yscale()), strict=True):
        if scale == "log" and ends[0] <= 0:
            ends[0] = _LOG_FLOOR * ends[1]
    earlier_data = ax.dataLim.frozen()
    earlier_artists = set(ax.get_children())
    earlier_limits = ax.get_xlim(), ax.get_ylim()
    ax.set_xlim(window[0], auto=None)
    ax.set_ylim(window[1], auto=None)
    yield
    for artist in set(ax.get_children()) - earlier_artists:
        # The axes leave no margin beyond a sticky edge.
        artist.sticky_edges.x[:] = window[0]
        artist.sticky_edges.y[:] = window[1]
    ax.dataLim.set(earlier_data)
    ax.update_datalim(np.transpose(window))
    ax.set_xlim(earlier_limits[0], auto=None)
    ax.set_ylim(earlier_limits[1], auto=None)
    ax.autoscale_view()


def piles_of(kde: Estimator | None) -> list[tuple[float, float]]:
    """Each single value that holds a share of the mass apart from the density, and that share."""
    return list(zip(*getattr(kde, "piles_", ()), strict=True))


def mark_piles(ax: Axes, kde: Estimator, colour: Any, along: str = "x", share: float = 1) -> None:
    """A line across the axes at each pile, with its share of the mass, as no curve can show one."""
    for value, mass in piles_of(kde):
        (ax.axvline if along == "x" else ax.axhline)(value, color=colour, linestyle=":")
        ax.annotate(
            f" {mass * share:.1%}",
            (value, 1) if along == "x" else (0, value),
            xycoords=ax.get_xaxis_transform() if along == "x" else ax.get_yaxis_transform(),
            xytext=(0, -4),
            textcoords="offset points",
            color=colour,
            fontsize="small",
            verticalalignment="top",
        )


def ends_of(axes: Sequence[np.ndarray]) -> np.ndarray:
    """The window, (d, 2), from a grid's first nodes to its last."""
    return np.array([axis[[0, -1]] for axis in axes])


def for_contours(defaults: dict[str, Any], style: dict[str, Any]) -> dict[str, Any]:
    """The keywords of contours: the user's, with a line's in the plural, and then the defaults."""
    from matplotlib import cbook
    from matplotlib.collections import Collection

    plural = {"linewidth": "linewidths", "linestyle": "linestyles", "color": "colors"}
    spelled_out = cbook.normalize_kwargs(style, Collection)
    return defaults | {plural.get(name, name): value for name, value in spelled_out.items()}


def for_lines(defaults: dict[str, Any], style: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a line: the user's, by any of their names, and then the defaults."""
    from matplotlib import cbook
    from matplotlib.lines import Line2D

    return defaults | cbook.normalize_kwargs(style, Line2D)


def estimate_and_axes(
    given: Any, allowed: tuple[int, ...], plot: str, ax: Axes | None, **kind: Any
) -> tuple[Any, Axes]:
    """The estimator that was given, or that of a sample, and labelled axes for the named plot."""
    kde: Estimator = estimate_of(given)
    sample = kde.estimate_.centres
    check_columns(sample.d, allowed, plot)
    ax = labelled_axes(sample.names, sample.d, ax, **kind)
    mark_dates(ax, given)
    return kde, ax


def panels_for(ax: Any, count: int, across: int, inches: float) -> np.ndarray:
    """The given axes or new ones, shape (count,), laid out with so many across."""
    if ax is None:
        from matplotlib import pyplot

        across = min(count, across)
        rows = math.ceil(count / across)
        figure = pyplot.figure(figsize=(inches * across + 0.6, inches * rows), layout="constrained")
        ax = [figure.add_subplot(rows, across, k + 1) for k in range(count)]
    if np.size(ax) != count:
        raise ValueError(f"ax holds {np.size(ax)} axes, and this plot needs {count}")
    return np.ravel(ax)


def check_columns(d: int, allowed: tuple[int, ...], plot: str) -> None:
    if d not in allowed:
        raise ValueError(
            f"plot.{plot} needs {' or '.join(map(str, allowed))} column(s), and there are {d}"
        )


def key(ax: Axes, colours: dict[str, Any], title: str | None = None) -> None:
    """A legend of coloured patches, beside the axes."""
    from matplotlib.patches import Patch

    patches = [Patch(facecolor=c, edgecolor="0.25", linewidth=0.5) for c in colours.values()]
    extend_legend(ax, dict(zip(colours, patches, strict=True)), title, **BESIDE)


def group_legend(ax: Axes, handles: list[Any], groups: Categories, **place: Any) -> None:
    """A legend of the groups, in place of any other."""
    _plain_legend(ax, handles, groups.labels, groups.name, place)


def extend_legend(ax: Axes, handles: dict[str, Any], title: str | None, **place: Any) -> None:
    """A legend with these entries, after those of any legend that the axes have."""
    if earlier := ax.get_legend():
        labels = [text.get_text() for text in earlier.texts]
        handles = dict(zip(labels, earlier.legend_handles, strict=True)) | handles
    _plain_legend(ax, list(handles.values()), list(handles), title, place)


def _plain_legend(
    ax: Axes, handles: list[Any], labels: list[str], title: str | None, place: dict[str, Any]
) -> None:
    legend = ax.legend(handles, labels, title=title, **place)
    for text in [*legend.texts, legend.get_title()]:
        text.set_parse_math(False)


def swatch(colour: Any, filled: bool) -> Any:
    """An artist with no extent that stands for this colour in a legend."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle

    if filled:
        return Rectangle((0, 0), 0, 0, color=colour, linewidth=0)
    return Line2D([], [], color=colour)


def add_to_legend(ax: Axes, handle: Any, label: str) -> None:
    """Give a later `ax.legend()` an entry for contours or an image, which cannot have their own."""
    handle.set(label=label, in_layout=False)
    ax.add_artist(handle)


def extent(axes: Sequence[np.ndarray]) -> tuple[float, float, float, float]:
    """The edges of an image whose pixels are centred on the nodes."""
    (x, dx), (y, dy) = ((axis, np.ptp(axis) / max(len(axis) - 1, 1) / 2) for axis in axes)
    return x[0] - dx, x[-1] + dx, y[0] - dy, y[-1] + dy


def dots(ax: Axes, rows: np.ndarray, values: np.ndarray, **style: Any) -> Any:
    """Draw each row as a dot coloured by its value, within the axes' present limits."""
    window = np.array([ax.get_xlim(), ax.get_ylim()])
    if len(rows) <= _MOST_MARKERS:
        order = np.argsort(values)
        size = np.clip(_INK / len(rows), *_MARKER_SIZES)
        style = {"s": size, "edgecolors": "none"} | style
        drawn: Any = ax.scatter(rows[order, 0], rows[order, 1], c=values[order], **style)
    else:
        # An image with more pixels than the axes would lose rows when it is drawn.
        wanted = _COARSE_PIXELS if len(rows) < _ROWS_FOR_FINE else _FINE_PIXELS
        side = min(wanted, int(min(ax.bbox.size)))
        pixels = np.full((side, side), np.nan)
        for part in slices(len(rows), len(rows) // _ROWS_AT_ONCE):
            x, y = (rows[part].T - window[:, :1]) * (side / np.diff(window))
            inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
            pixels[y[inside].astype(int), x[inside].astype(int)] = values[part][inside]
        edges = tuple(window.ravel())
        style = {name: value for name, value in style.items() if name not in _MARKER_STYLE}
        # Colouring the pixels after they are resized takes far less memory.
        style = {"interpolation_stage": "data"} | style
        drawn = ax.imshow(pixels, extent=edges, interpolation="nearest", **AS_A_MAP, **style)
    ax.set_xlim(window[0], auto=None)
    ax.set_ylim(window[1], auto=None)
    return drawn
