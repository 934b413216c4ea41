"""Pictures of populations and comparisons, with axes in the original units."""

from itertools import combinations, cycle, islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde import plot
from gpukde.bandwidth.result import Bandwidth
from gpukde.cytometry.comparison import FileComparison
from gpukde.cytometry.gating import Gating
from gpukde.cytometry.pool import NamedRows, Pool
from gpukde.cytometry.ticks import set_ticks
from gpukde.data.preparing import prepare
from gpukde.data.window import bulk_limits
from gpukde.estimators.kde import KDE
from gpukde.features.compare_local import compare_local
from gpukde.features.populations import Populations
from gpukde.plot.canvas import COLOURS, RED, dots, key, labelled_axes, panels_for
from gpukde.plot.tree import percent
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
#: The eye cannot tell colours apart more finely than this.
_COLOUR_RTOL = 1e-2
#: The window is the default one for so many nodes: 13 standard deviations of a normal bulk.
_WINDOW_NODES = 160
#: The blank space at each side, as a share of the window.
_MARGIN = 0.04


def panel_count(d: int) -> int:
    """How many axes the pictures of d channels take."""
    return len(_panel_channels(d))


def plot_gating(result: Gating, *, ax: Any = None) -> np.ndarray:
    """Draw the pooled events with their gates, or in more channels each pair by population.

    Parameters
    ----------
    result : Gating
        From `gate_populations`.
    ax : matplotlib.axes.Axes or an array of them, optional
        One for each pair of the first six channels.
    """
    pool = result.pool
    found = result.found
    if pool is None or found is None:
        raise ValueError("plot_gating needs the result of gate_populations")
    window = _window(pool.points, found.centers)
    panels = _labelled_panels(pool, window, ax)
    captions = [
        f"{name}  {percent(share)}" for name, share in zip(result.names, result.shares, strict=True)
    ]
    if len(pool.dimensions) == 2:
        _draw_events_by_density(panels[0], pool, found)
        for name, caption, centre in zip(result.names, captions, found.centers, strict=True):
            _draw_outline(panels[0], np.asarray(result.gates[name].polygon))
            _draw_caption(panels[0], caption, centre)
    else:
        colours = list(islice(cycle(_POPULATION_COLOURS), len(result.names)))
        if len(pool.dimensions) == 1:
            (x,), density = found.kde.grid(_CURVE_NODES, window)
            for name, colour in zip(result.names, colours, strict=True):
                inside = result.gates[name].contains(x[:, None]).tolist()
                panels[0].fill_between(x, density, where=inside, color=colour, linewidth=0)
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

    points = pool.within_limits().values
    colour_by_label = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
    for panel, shown in zip(panels, _panel_channels(len(pool.dimensions)), strict=True):
        dots(panel, points[:, shown], found.labels, **colour_by_label)


def _draw_outline(ax: "Axes", polygon: np.ndarray) -> None:
    """Draw a gate's edges, without the bridges to its holes, which run both ways."""
    from matplotlib.collections import LineCollection

    edges = set(pairwise(map(tuple, np.concatenate([polygon, polygon[:1]]))))
    one_way = [np.array(edge) for edge in sorted(edges) if edge[::-1] not in edges]
    ax.add_collection(LineCollection(one_way, colors=RED, linewidths=1), autolim=False)


def _draw_caption(ax: "Axes", caption: str, centre: np.ndarray) -> None:
    ax.annotate(
        caption,
        tuple(centre),
        xytext=(0, 22),  # Above the centre, which it would otherwise hide.
        textcoords="offset points",
        ha="center",
        bbox={"boxstyle": "round,pad=0.2", "facecolor": "white", "alpha": 0.85, "linewidth": 0},
        fontsize="small",
        parse_math=False,
    )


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


def _set_limits(ax: "Axes", window: np.ndarray) -> None:
    ax.set_xlim(*window[0])
    if len(window) == 2:
        ax.set_ylim(*window[1])
