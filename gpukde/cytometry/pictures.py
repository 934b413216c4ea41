"""Pictures of populations and comparisons, with axes in the original units."""

from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde import plot
from gpukde.bandwidth.result import Bandwidth
from gpukde.cytometry.batch import Named, Pool
from gpukde.cytometry.comparison import FileComparison
from gpukde.cytometry.gating import Gating
from gpukde.cytometry.scales import Linear, Scale
from gpukde.estimators.kde import KDE
from gpukde.features.compare_local import compare_local
from gpukde.plot.canvas import COLOURS, dots, key, labelled_axes, panels_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Pictures show each pair of the first so many channels.
MOST_CHANNELS = 6


def panel_count(d: int) -> int:
    """How many axes the pictures of d channels take."""
    return len(_views(d))


def plot_gating(result: Gating, *, ax: Any = None) -> np.ndarray:
    """Draw the pooled events with their gates, or in more channels each pair by population.

    Parameters
    ----------
    result : Gating
        From `gate_populations`.
    ax : matplotlib.axes.Axes or an array of them, optional
        One for each pair of the first six channels.
    """
    from matplotlib.colors import ListedColormap

    pool, found = result.pool, result.found
    if pool is None or found is None:
        raise ValueError("plot_gating needs the result of gate_populations")
    (panels, window), d, k = (
        _frames(pool, found.centers, ax),
        len(pool.dimensions),
        len(result.names),
    )
    texts = [
        f"{name}  {share:.1%}" for name, share in zip(result.names, result.shares, strict=True)
    ]
    colours, first = [COLOURS[i % 6] for i in range(k)], panels[0]
    if d == 1:
        (x,), y = found.kde.grid(1024, window)
        for name, colour in zip(result.names, colours, strict=True):
            inside = result.gates[name].contains(x[:, None]).tolist()
            first.fill_between(x, y, where=inside, color=colour, linewidth=0)
        first.set_ylim(0)
    elif d == 2:
        heights = KDE(found.kde.bandwidth_)._fit(found.kde._sample.with_settings(rtol=1e-2))
        dots(first, pool.points, np.cbrt(heights.pdf(pool.points)), cmap="viridis")
        for name in result.names:
            _outline(first, np.asarray(result.gates[name].polygon))
    else:
        for panel, view in zip(panels, _views(d), strict=True):
            style = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": k - 0.5}
            dots(panel, found.kde._sample.rows[:, view], found.labels, **style)
    if d == 2:
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "alpha": 0.85, "linewidth": 0}
        for text, centre in zip(texts, found.centers, strict=True):
            first.annotate(
                text,
                tuple(centre),
                (0, 22),
                textcoords="offset points",
                ha="center",
                bbox=box,
                fontsize="small",
                parse_math=False,
            )
    else:
        key(panels[min(len(panels), 3) - 1], dict(zip(texts, colours, strict=True)))
    _dress(panels, pool, window)
    return panels


def plot_comparison(result: FileComparison, *, ax: Any = None) -> np.ndarray:
    """Draw where the first file's density is higher or lower, for each pair of channels.

    Parameters
    ----------
    result : FileComparison
    ax : matplotlib.axes.Axes or an array of them, optional
        One for each pair of the first six channels.
    """
    pool, H = result.pool, result.test.bandwidths[0].H
    panels, window = _frames(pool, pool.points[:0], ax)
    for panel, view in zip(panels, _views(len(H)), strict=True):
        samples: Any = [
            Named(pool.points[pool.files == k][:, view], [pool.labels[j] for j in view])
            for k in (0, 1)
        ]
        local = compare_local(
            samples[0], samples[1], None, window[view], bandwidth=Bandwidth(H[np.ix_(view, view)])
        )
        plot.difference(local, ax=panel)
    _dress(panels, pool, window)
    return panels


def set_ticks(axis: Any, scale: Scale) -> None:
    """Mark an axis that is on a display scale with the original units."""
    if scale == Linear():
        return
    low, high = axis.get_view_interval()
    decades = 10.0 ** np.arange(-6, 10)
    ends = scale.inverse(np.array([low, high]))
    leading = (1, 5, 2) if 0 < ends[1] < 150 * ends[0] else (1,)  # A short axis has few decades.
    values = np.concatenate([[0], *(lead * decades[::-1] for lead in leading), -decades[::-1]])
    places, major = scale(values), dict[float, str]()
    for value, place in zip(values, places, strict=True):
        # Near 0, decades crowd together. A log scale has no place for 0 or below.
        real = np.isclose(scale.inverse(np.array([place]))[0], value, atol=1e-9)
        if (
            real
            and low <= place <= high
            and all(abs(place - other) > (high - low) / 16 for other in major)
        ):
            power = f"${'-' * int(value < 0)}10^{{{np.log10(abs(value) or 1):.0f}}}$"
            major[place] = power if value and len(leading) == 1 else f"{value:g}"
    axis.set_ticks(list(major), list(major.values()))
    smallest = np.abs(scale.inverse(np.array([*major]))).round(9)
    steps = np.outer(
        decades[decades >= smallest[smallest > 0].min(initial=np.inf) / 10], np.arange(2, 10)
    ).ravel()
    minor = scale(np.concatenate([steps, -steps]))
    axis.set_ticks(minor[(minor > low) & (minor < high)], minor=True)


def _outline(ax: "Axes", polygon: np.ndarray) -> None:
    """Draw a gate's edges, without the bridges to its holes, which run both ways."""
    from matplotlib.collections import LineCollection

    edges = set(pairwise(map(tuple, np.concatenate([polygon, polygon[:1]]))))
    kept = [np.array(edge) for edge in sorted(edges) if edge[::-1] not in edges]
    ax.add_collection(LineCollection(kept, colors=COLOURS[1], linewidths=1), autolim=False)


def _views(d: int) -> list[list[int]]:
    return [list(pair) for pair in combinations(range(min(d, MOST_CHANNELS)), 2)] or [[0]]


def _frames(pool: Pool, centres: np.ndarray, ax: Any) -> tuple[np.ndarray, np.ndarray]:
    """Labelled panels, and the window, (d, 2), that they show."""
    views = _views(len(pool.dimensions))
    some = pool.points[:: len(pool.points) // 100_000 + 1]
    least, low, high, most = np.quantile(some, [0.001, 0.1, 0.9, 0.999], axis=0)
    # A few huge events would leave the rest in a corner, so they are cut off; no population is.
    reach = np.where(high > low, 4 * (high - low), np.inf)
    low = np.minimum(np.maximum(least, low - reach), centres.min(axis=0, initial=np.inf))
    high = np.maximum(np.minimum(most, high + reach), centres.max(axis=0, initial=-np.inf))
    window = np.column_stack([low - 0.06 * (high - low), high + 0.06 * (high - low)])
    panels = panels_for(ax, len(views), 3, 4.5)
    for panel, view in zip(panels, views, strict=True):
        labelled_axes([pool.labels[k] for k in view], len(view), panel)
        panel.set(**dict(zip(("xlim", "ylim"), window[view], strict=False)))
    return panels, window


def _dress(panels: "np.ndarray | list[Axes]", pool: Pool, window: np.ndarray) -> None:
    for panel, view in zip(panels, _views(len(window)), strict=True):
        panel.set(**dict(zip(("xlim", "ylim"), window[view], strict=False)))
        for axis, k in zip((panel.xaxis, panel.yaxis), view, strict=False):
            set_ticks(axis, pool.dimensions[k].scale)
