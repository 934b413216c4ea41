"""Pictures of populations and comparisons, with axes in the original units."""

import textwrap
from collections.abc import Sequence
from itertools import combinations, cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde import plot
from gpukde.bandwidth.result import Bandwidth
from gpukde.cytometry.comparison import FileComparison
from gpukde.cytometry.pool import Pool
from gpukde.cytometry.results import Gating
from gpukde.cytometry.ticks import set_ticks
from gpukde.cytometry.views import HEIGHT_LABEL, Frame, View, by_gates, one_way_edges, pooled
from gpukde.data.labels import NamedRows
from gpukde.data.preparing import prepare
from gpukde.data.window import bulk_limits
from gpukde.estimators.kde import KDE
from gpukde.features.compare_local import compare_local
from gpukde.features.populations import Populations
from gpukde.plot.canvas import AS_A_MAP, COLOURS, RED, SKY, dots, key, labelled_axes, panels_for
from gpukde.plot.tree import beyond_parent, draw_caption, note_not_shown, percent
from gpukde.runtime.settings import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Pictures show each pair of the first so many channels, which makes 15 panels.
MOST_CHANNELS = 6
_PANELS_ACROSS = 3
_PANEL_INCHES = 4.5
#: The palette without its black and grey.
_POPULATION_COLOURS = COLOURS[:6]
#: About one for each pixel across.
_CURVE_NODES = 1024
#: Cells along a picture of saved gates.
_CELLS = 200
_LETTERS_ACROSS = 50
#: The eye cannot tell colours apart more finely than this.
_COLOUR_RTOL = 1e-2
#: The window is the default one for so many nodes: 13 standard deviations of a normal bulk.
_WINDOW_NODES = 160
#: The blank space at each side, as a share of the window.
_MARGIN = 0.04


def panel_count(d: int) -> int:
    """How many axes the pictures of d channels take."""
    return len(_panel_channels(d))


def gating_panel_count(result: Gating) -> int:
    """How many axes `plot_gating` takes."""
    if result.pool:
        return panel_count(len(result.pool.dimensions))
    return len(_frames(result))


def plot_gating(result: Gating, *, ax: Any = None) -> np.ndarray:
    """Draw the pooled events with their gates.

    Populations that `gate_populations` found in three or more channels have no gates, and each
    pair of the first six channels is drawn by population.

    Parameters
    ----------
    result : Gating
    ax : matplotlib.axes.Axes or an array of them, optional
        One for each of those pairs, or else for each parent and the channels that it is gated on.
    """
    pool = result.pool
    found = result.found
    if pool is None or found is None:
        return _plot_views(result, ax)
    window = _window(pool.points, found.centers)
    panels = _labelled_panels(pool, window, ax)
    captions = [
        f"{name}  {percent(share)}" for name, share in zip(result.names, result.shares, strict=True)
    ]
    if len(pool.dimensions) == 2:
        _draw_events_by_density(panels[0], pool, found)
        for name, caption, centre in zip(result.names, captions, found.centers, strict=True):
            _draw_edges(panels[0], one_way_edges(np.asarray(result.gates[name].polygon)))
            draw_caption(panels[0], caption, centre)
    else:
        colours = _colours(len(result.names))
        if len(pool.dimensions) == 1:
            (x,), density = found.kde.grid(_CURVE_NODES, window)
            panels[0].plot(x, density, color="0.3", linewidth=0.5)
            for name, colour in zip(result.names, colours, strict=True):
                inside = result.gates[name].contains(x[:, None]).tolist()
                panels[0].fill_between(x, density, where=inside, color=colour, linewidth=0)
            for caption, (centre,) in zip(captions, found.centers, strict=True):
                draw_caption(panels[0], caption, (centre, np.interp(centre, x, density)))
            panels[0].set_ylim(0)
        else:
            _draw_events_by_population(panels, pool, found, colours)
            top_right = panels[:_PANELS_ACROSS][-1]
            key(top_right, dict(zip(captions, colours, strict=True)))
    _finish_panels(panels, pool, window)
    return panels


def plot_comparison(result: FileComparison, *, ax: Any = None) -> np.ndarray:
    """Draw where the first file's density is higher or lower, for each pair of channels.

    Parameters
    ----------
    result : FileComparison
    ax : matplotlib.axes.Axes or an array of them, optional
        One for each pair of the first six channels.
    """
    pool = result.pool
    H = result.test.bandwidths[0].H
    window = _window(pool.points, centres=np.empty((0, len(H))))
    panels = _labelled_panels(pool, window, ax)
    for panel, shown in zip(panels, _panel_channels(len(H)), strict=True):
        labels = [pool.labels[k] for k in shown]
        first = NamedRows(pool.points[pool.files == 0][:, shown], labels)
        second = NamedRows(pool.points[pool.files == 1][:, shown], labels)
        bandwidth = Bandwidth(H[np.ix_(shown, shown)])
        differences = compare_local(first, second, None, window[shown], bandwidth=bandwidth)
        plot.difference(differences, ax=panel)
    _finish_panels(panels, pool, window)
    return panels


def _draw_events_by_density(ax: "Axes", pool: Pool, found: Populations) -> None:
    settings: dict[str, Any] = found.kde.get_params() | {"rtol": _COLOUR_RTOL}
    density = KDE(**settings).fit(pool.within_limits()).pdf(pool.points)
    # The cube root keeps sparse populations from all getting the darkest colour.
    dots(ax, pool.points, np.cbrt(density), cmap="viridis")


def _draw_events_by_population(
    panels: np.ndarray, pool: Pool, found: Populations, colours: list[str]
) -> None:
    from matplotlib.colors import ListedColormap

    points = found.kde.estimate_.centres.rows
    colour_by_label = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
    for panel, shown in zip(panels, _panel_channels(len(pool.dimensions)), strict=True):
        dots(panel, points[:, shown], found.labels, **colour_by_label)


def _colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    if count <= len(_POPULATION_COLOURS):
        return _POPULATION_COLOURS[:count]
    # The darker of each of this palette's ten hues, and then the lighter.
    return list(islice(cycle(colormaps["tab20"](np.r_[0:20:2, 1:20:2])), count))


def _draw_edges(ax: "Axes", edges: Sequence[np.ndarray], **style: Any) -> None:
    from matplotlib.collections import LineCollection

    ax.add_collection(LineCollection(edges, colors=RED, linewidths=1, **style), autolim=False)


def _frames(result: Gating) -> list[tuple[Frame, View, list[int]]]:
    """What each panel shows, and from which files.

    Gates that differ from file to file are shown as the first file has them.
    """
    frames = []
    for views in by_gates(result.views):
        if 0 in views:
            view = pooled(views.values())
            frames += [(frame, view, list(views)) for frame in Frame.all_of(view)]
    if not frames:
        raise ValueError("none of these gates has a shape to draw")
    return frames


def _plot_views(result: Gating, ax: Any) -> np.ndarray:
    frames = _frames(result)
    panels = panels_for(ax, len(frames), _PANELS_ACROSS, _PANEL_INCHES)
    for panel, (frame, view, files) in zip(panels, frames, strict=True):
        labelled_axes(frame.labels, len(frame.labels), panel)
        heights = frame.heights(view, _CELLS)
        x = (np.arange(_CELLS) + 0.5) / _CELLS
        if len(frame.labels) == 2:
            extent = tuple(frame.window.flat)
            panel.imshow(heights.T, extent=extent, interpolation="nearest", **AS_A_MAP)
        else:
            panel.fill_between(frame.window[0, 0] + x * np.ptp(frame.window), heights, color=SKY)
            panel.set(ylabel=HEIGHT_LABEL, yticks=[])
            panel.set_ylim(0)
        _set_limits(panel, frame.window)
        for axis, scale in zip((panel.xaxis, panel.yaxis), frame.scales, strict=False):
            set_ticks(axis, scale)
        _draw_edges(panel, list(frame.edges()), transform=panel.transAxes)
        for name, place in frame.centres(view):
            counts = [each for k in files for each in result.counts[k] if each.population == name]
            share = sum(each.events for each in counts) / sum(each.parent_events for each in counts)
            centre = list(frame.window[:, 0] + place * np.ptp(frame.window, axis=1))
            if len(centre) == 1:
                centre.append(np.interp(place[0], x, heights))
            draw_caption(
                panel, f"{beyond_parent(name, view.parent or '')}\n{percent(share)}", centre
            )
        title = view.parent or "all events"
        if len(files) < len(result.counts):
            others = f" and {len(files) - 1} more" if len(files) > 1 else ""
            title += f", in {result.files[0]}{others}"
        panel.set_title(textwrap.fill(title, _LETTERS_ACROSS), fontsize="small", parse_math=False)
    return panels


def _panel_channels(d: int) -> list[list[int]]:
    """The channels that each panel shows: a pair, or the only one."""
    return [list(pair) for pair in combinations(range(min(d, MOST_CHANNELS)), 2)] or [[0]]


def _window(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The range to show of each channel, (d, 2), which holds all the `centres`."""
    rows = prepare(points, None, None, Settings())
    shown = np.vstack([bulk_limits(rows, np.zeros(rows.d), _WINDOW_NODES), centres])
    low = shown.min(axis=0)
    high = shown.max(axis=0)
    margin = _MARGIN * (high - low)
    return np.column_stack([low - margin, high + margin])


def _labelled_panels(pool: Pool, window: np.ndarray, ax: Any) -> np.ndarray:
    """The given axes or new ones, with their labels and limits."""
    channels = _panel_channels(len(pool.dimensions))
    panels = panels_for(ax, len(channels), _PANELS_ACROSS, _PANEL_INCHES)
    for panel, shown in zip(panels, channels, strict=True):
        labelled_axes([pool.labels[k] for k in shown], len(shown), panel)
        _set_limits(panel, window[shown])
    return panels


def _finish_panels(panels: np.ndarray, pool: Pool, window: np.ndarray) -> None:
    """Restore the limits, which drawing may have moved, and mark the original units."""
    for panel, shown in zip(panels, _panel_channels(len(pool.dimensions)), strict=True):
        _set_limits(panel, window[shown])
        for axis, k in zip((panel.xaxis, panel.yaxis), shown, strict=False):
            set_ticks(axis, pool.dimensions[k].scale)
    note_not_shown(panels[-1], "not shown", pool.labels[MOST_CHANNELS:])


def _set_limits(ax: "Axes", window: np.ndarray) -> None:
    ax.set_xlim(*window[0])
    if len(window) == 2:
        ax.set_ylim(*window[1])
