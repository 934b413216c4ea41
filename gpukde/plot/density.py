"""Pictures of a fitted estimate in one or two dimensions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.backends.base import Array
from gpukde.data.foreign import namespace
from gpukde.data.sample import Sample
from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import Grid
from gpukde.features.bands import confidence_band
from gpukde.features.cover import Cover
from gpukde.features.levels import check_shares
from gpukde.plot.canvas import (
    AS_A_MAP,
    add_to_legend,
    dots,
    ends_of,
    estimate_and_axes,
    extent,
    for_contours,
    key,
    label_axis,
    mark_piles,
    showing,
    swatch,
)
from gpukde.plot.colours import next_colour, shades
from gpukde.plot.framing import frame, note_hidden, on_host, view
from gpukde.plot.maps import density_label, keep_shapes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHARES = (0.25, 0.5, 0.75, 0.95, 0.99)
#: The share of the mass that a picture shows, and more where it draws the tails or every row.
NEARLY_ALL = [0.995]
_WITH_TAILS = [0.999]
#: More nodes in a band, marks in a rug or rows behind contours than these would not be seen.
_BAND_NODES = 2048
_RUG_SLOTS = 4000
_MOST_POINTS = 20_000
#: A histogram's bins are about so many bandwidths wide, but their number stays in this range.
_BIN_WIDTH = 1.5
_BIN_COUNTS = (10, 200)
#: So many rows show a unit of rounding. With over so many units in a bin, it does not matter.
_ROWS_FOR_UNIT = 1 << 14
_MANY_UNITS = 50
#: Logarithmic colours go down to this share of the peak.
_FAINTEST = 1e-4
#: Each wire of a surface bends at so many nodes between its crossings.
_NODES_PER_WIRE = 4
#: The lightness, out of 100, of the widest region and the narrowest: when filled, and as lines.
_LIGHTNESS = {True: (93, 38), False: (74, 40)}
#: On islands smaller than this share of the window, dark outlines would hide the colours.
_SMALLEST_OUTLINED = 0.04


def curve(
    kde: Estimator | ArrayLike,
    *,
    rug: bool = False,
    band: bool = False,
    histogram: bool = False,
    fill: bool | None = None,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw a 1-D estimate.

    Parameters
    ----------
    kde : a fitted estimator, or a sample
    rug : bool
        Mark the rows along the bottom.
    band : bool
        Shade the simultaneous 95% band of `confidence_band`.
    histogram : bool
        Draw the rows' histogram behind.
    fill : bool, optional
        Shade under the curve. By default it is shaded unless there is a band or a histogram.
    window : (low, high), optional
        The default fits the region that holds 99.5% of the mass, less any far tails.
    ax : matplotlib.axes.Axes, optional
    **style
        For Matplotlib's `plot`.
    """
    estimator, ax = estimate_and_axes(kde, (1,), "curve", ax)
    ((x,), y), _ = view(estimator, NEARLY_ALL, window, ax)
    ends = x[0], x[-1]
    sample = estimator.estimate_.centres
    (line,) = ax.plot(x, y, **style)
    line.sticky_edges.y[:] = [0]  # No margin is left below a density of 0.
    shade: dict[str, Any] = {"color": line.get_color(), "alpha": 0.25, "linewidth": 0}
    mark_piles(ax, estimator, line.get_color())
    if histogram:
        edges = _bin_edges(sample, np.sqrt(estimator.estimate_.H[0, 0]), *ends)
        mass = _histogram(sample, edges)
        ax.stairs(mass / np.diff(edges), edges, fill=True, zorder=0, **shade)
    if band:
        limits = confidence_band(estimator, min(len(x), _BAND_NODES), ends)
        ax.fill_between(limits.axes[0], limits.lower, limits.upper, label="95% band", **shade)
        ax.legend(frameon=False)
    if not (band or histogram) if fill is None else fill:
        ax.fill_between(x, y, **shade)
    if rug:
        edges = np.linspace(*ends, _RUG_SLOTS + 1)
        marks = (edges[:-1] + np.diff(edges) / 2)[_histogram(sample, edges) > 0]
        bottom = ax.get_xaxis_transform()
        ax.vlines(marks, 0, 0.03, [line.get_color()], linewidth=0.5, transform=bottom)
    ax.update_datalim([(x[0], 0)])
    return ax


def _histogram(sample: Sample, edges: np.ndarray) -> np.ndarray:
    """The share of a column's weight in each bin. The last bin holds its upper edge too."""
    limits = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))

    def in_block(rows: Array, weights: Array) -> Array:
        xp = namespace(rows)
        bins = xp.searchsorted(xp.asarray(limits), rows.ravel(), side="right")
        return xp.bincount(bins, weights, len(limits) + 1)

    return sample.summed(in_block)[1:-1] / sample.total


def _bin_edges(sample: Sample, h: float, low: float, high: float) -> np.ndarray:
    """Bins that each hold a whole number of any rounding unit, so that they do not alternate."""
    count = int(np.clip((high - low) / (_BIN_WIDTH * h), *_BIN_COUNTS))
    width = (high - low) / count
    values = np.unique(sample.thinned(_ROWS_FOR_UNIT).rows)
    gaps = np.diff(values[(values >= low) & (values <= high)])
    unit = gaps.min() if len(gaps) > 1 else 0.0
    if unit < width / _MANY_UNITS or not np.allclose(gaps / unit, np.round(gaps / unit), 0, 0.01):
        return np.linspace(low, high, count + 1)
    width = max(round(width / unit), 1) * unit
    start = values[values >= low][0] - unit / 2
    return start + width * np.arange(np.ceil((high - start) / width) + 1)


def contour(
    kde: Estimator | ArrayLike,
    probabilities: ArrayLike = SHARES,
    *,
    points: bool = False,
    fill: bool | None = None,
    color: Any = None,
    label: str | None = None,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the smallest regions that hold the given shares of a 2-D estimate's mass.

    Parameters
    ----------
    kde : a fitted estimator, or a sample
    probabilities : array_like of shape (k,)
    points : bool
        Draw the contours as lines over the rows, of which up to 20,000 are shown.
    fill : bool, optional
        Fill the regions. By default they are filled unless that would hide something.
    color : optional
        The regions take shades of it. The default is the next of the axes' cycle.
    label : str, optional
        For `ax.legend()`, in place of the legend of shares.
    window : array_like of shape (2, 2), optional
        (low, high) for each column. The default fits the widest region, less any far tails.
    ax : matplotlib.axes.Axes, optional
    **style
        For Matplotlib's `contourf` or `contour`.
    """
    shares = widest_first(probabilities)
    estimator, ax = estimate_and_axes(kde, (2,), "contour", ax)
    grid, levels = view(estimator, shares, window, ax)
    fill = not (points or ax.has_data()) if fill is None else fill
    color = next_colour(ax) if color is None else color
    with showing(ax, ends_of(grid.axes)):
        if points:
            draw_rows(ax, estimator.estimate_.centres, "0.7")
        colours = draw_levels(ax, grid, shares, levels, fill, color, style)
    keep_shapes(ax, estimator)
    if label is not None:
        add_to_legend(ax, swatch(color, fill), label)
    elif not ax.get_legend():
        key(ax, colours, "mass")
    return ax


def draw_rows(ax: Axes, sample: Sample, colour: Any, unscaled: Callable = tuple) -> None:
    """Dots for the rows, or some, behind all else. `unscaled` puts columns in the axes' units."""
    rows = sample.thinned(_MOST_POINTS).rows
    size = np.clip(150 / np.sqrt(len(rows)), 1.5, 5)
    style: dict[str, Any] = {"markersize": size, "markeredgewidth": 0, "rasterized": True}
    ax.plot(*unscaled(rows.T), ".", color=colour, zorder=0, **style)


def widest_first(probabilities: ArrayLike) -> np.ndarray:
    return np.unique(check_shares(probabilities))[::-1]


def draw_levels(
    ax: Axes,
    grid: Grid,
    shares: np.ndarray,
    levels: np.ndarray,
    filled: bool,
    colour: Any,
    style: dict[str, Any],
) -> dict[str, Any]:
    """Draw the regions of these shares, which descend. Returns each one's label and colour."""
    from matplotlib import colormaps
    from matplotlib.colors import to_rgba_array

    style = for_contours({}, style)
    scale = colormaps.get_cmap(style.pop("cmap", None) or shades(colour, _LIGHTNESS[filled]))
    steps = np.linspace(0, 1, len(shares)) if len(shares) > 1 else [0.5]
    colours = np.resize(to_rgba_array(style.pop("colors", scale(steps))), (len(shares), 4))
    values = grid.values.T
    top = values.max()
    # Shares that have one level, as on a flat top, are drawn once.
    drawn = np.flatnonzero(np.diff(np.minimum(levels, top), append=top) > 0)
    if len(drawn):
        if filled:
            edge = {"linewidths": style.pop("linewidths", 0.5), "zorder": style.get("zorder", 2)}
            edge["linestyles"] = style.pop("linestyles", None)
            ax.contourf(*grid.axes, values, [*levels[drawn], top], colors=colours[drawn], **style)
            outlines = ax.contour(*grid.axes, values, levels[drawn], colors="0.25", **edge)
            smallest = _SMALLEST_OUTLINED * np.array([np.ptp(axis) for axis in grid.axes])
            outlines.set_paths([_without_specks(path, smallest) for path in outlines.get_paths()])
        else:
            style = {"linewidths": 1.3} | style
            ax.contour(*grid.axes, values, levels[drawn], colors=colours[drawn], **style)
    return {f"{100 * share:g}%": c for share, c in zip(shares[::-1], colours[::-1], strict=True)}


def _without_specks(path: Any, smallest: np.ndarray) -> Any:
    """The parts of a Matplotlib path that are at least this large, (2,), along either axis."""
    if not len(path.vertices):
        return path
    starts = np.flatnonzero(path.codes == path.MOVETO)
    sizes = np.maximum.reduceat(path.vertices, starts) - np.minimum.reduceat(path.vertices, starts)
    kept = np.repeat((sizes >= smallest).any(axis=1), np.diff(starts, append=len(path.codes)))
    return type(path)(path.vertices[kept], path.codes[kept] if kept.any() else None)


def image(
    kde: Estimator | ArrayLike,
    *,
    log: bool = False,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw a 2-D estimate as colours.

    Parameters
    ----------
    kde : a fitted estimator, or a sample
    log : bool
        Colour by the logarithm, over four decades.
    window, ax : optional
        As for `contour`.
    **style
        For Matplotlib's `imshow`.
    """
    estimator, ax = estimate_and_axes(kde, (2,), "image", ax)
    (axes, values), _ = view(estimator, _WITH_TAILS if log else NEARLY_ALL, window, ax)
    lowest = _FAINTEST * values.max() if log else min(values.min(), 0)
    scale: dict[str, Any] = {"norm": "log" if log else "linear", "vmin": lowest}
    style = AS_A_MAP | ({} if "norm" in style else scale) | style
    edges = extent(axes)
    with showing(ax, np.reshape(edges, (2, 2))):
        drawn = ax.imshow(np.maximum(values.T, lowest), extent=edges, **style)
    keep_shapes(ax, estimator)
    extend = "min" if log else "neither"
    ax.figure.colorbar(drawn, ax=ax, label=density_label(estimator), extend=extend)
    return ax


def scatter(
    kde: Estimator | ArrayLike,
    *,
    log: bool = False,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw every row of a 2-D sample, coloured by the density there.

    Parameters
    ----------
    kde : a fitted estimator, or a sample
    log : bool
        Colour by the logarithm.
    window, ax : optional
        As for `contour`.
    **style
        For Matplotlib's `scatter`. Over 5,000 rows are set as pixels, by `imshow`.
    """
    estimator, ax = estimate_and_axes(kde, (2,), "scatter", ax)
    ends, _, hidden = frame(estimator, _WITH_TAILS, window)
    note_hidden(ax, hidden)
    rows = Cover(estimator.estimate_.centres, estimator.estimate_.H).rows
    style = {"norm": "log" if log else "linear"} | style
    with showing(ax, ends):
        drawn = dots(ax, rows, estimator.pdf(rows), **style)
    keep_shapes(ax, estimator)
    ax.figure.colorbar(drawn, ax=ax, label=density_label(estimator))
    return ax


def wireframe(
    kde: Estimator | ArrayLike,
    size: int = 50,
    *,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw a 2-D estimate as a surface of wires.

    Parameters
    ----------
    kde : a fitted estimator, or a sample
    size : int
        Wires in each direction.
    window : optional
        As for `contour`.
    ax : matplotlib.axes.Axes, optional
        Made with ``projection="3d"``.
    **style
        For Matplotlib's `plot_wireframe`.
    """
    if ax is not None and ax.name != "3d":
        raise ValueError("plot.wireframe needs axes made with projection='3d'")
    solid: Any
    estimator, solid = estimate_and_axes(kde, (2,), "wireframe", ax, projection="3d")
    step = _NODES_PER_WIRE
    axes, values = on_host(estimator, step * size + 1, frame(estimator, SHARES[-1:], window).window)
    nodes = np.meshgrid(*axes, indexing="ij")
    style = for_contours({"linewidths": 0.4}, style)
    if "colors" not in style:
        style["colors"] = next_colour(solid)
    solid.plot_wireframe(*nodes, values, rstride=step, cstride=step, **style)
    label_axis(solid.zaxis, density_label(estimator))
    solid.set_box_aspect(None, zoom=0.9)
    return solid
