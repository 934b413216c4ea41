"""Pictures of a fitted estimate."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gpukde.estimators.grid import Grid
from gpukde.estimators.kde import KDE
from gpukde.features.levels import check_shares, even_draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def contour(
    kde: KDE,
    probabilities: ArrayLike = (0.25, 0.5, 0.75, 0.95, 0.99),
    *,
    window: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the smallest regions that hold the given shares of a 2-D estimate's mass.

    Parameters
    ----------
    kde : KDE
        Fitted to two columns.
    probabilities : array_like of shape (k,)
    window : array_like of shape (2, 2), optional
        (low, high) for each axis. The default fits the widest region.
    ax : matplotlib.axes.Axes, optional
    """
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    _check_dimensions(kde, 2, "contour")
    shares = np.unique(check_shares(probabilities))[::-1]
    grid, levels = view(kde, shares, window)
    ax = labelled_axes(kde, ax)
    colours = colormaps["YlGnBu"](np.linspace(0.18, 0.9, len(shares)))
    values, top = grid.values.T, grid.values.max()
    for level, colour in zip(levels, colours, strict=True):
        if level < top:
            ax.contourf(*grid.axes, values, [level, top], colors=[colour])
            ax.contour(*grid.axes, values, [level], colors="0.25", linewidths=0.5)
    ax.set(xlim=grid.axes[0][[0, -1]], ylim=grid.axes[1][[0, -1]])
    keys = [
        Patch(facecolor=colour, edgecolor="0.25", linewidth=0.5, label=f"{100 * share:g}%")
        for share, colour in zip(shares, colours, strict=True)
    ]
    ax.legend(
        handles=keys[::-1], title="mass", loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    return ax


def curve(kde: KDE, *, window: ArrayLike | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw a 1-D estimate.

    Parameters
    ----------
    kde : KDE
        Fitted to one column.
    window : (low, high), optional
        The default fits the region that holds 99.5% of the mass.
    ax : matplotlib.axes.Axes, optional
    """
    _check_dimensions(kde, 1, "curve")
    grid, _ = view(kde, np.array([0.995]), window)
    ax = labelled_axes(kde, ax)
    (line,) = ax.plot(grid.axes[0], grid.values)
    ax.fill_between(grid.axes[0], grid.values, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set_ylim(0, auto=None)
    return ax


def view(kde: KDE, shares: np.ndarray, window: ArrayLike | None) -> tuple[Grid, np.ndarray]:
    """A grid that shows the regions of these shares in full detail, and their levels."""
    draws, h = even_draws(kde), kde.bandwidth_.h
    heights = kde.pdf(draws)
    levels = np.quantile(heights, 1 - shares)
    shown = draws[heights >= levels.min()]
    margin = h + 0.04 * np.ptp(shown, axis=0)
    if window is None:
        window = np.stack([shown.min(axis=0) - margin, shown.max(axis=0) + margin], axis=1)
    widths = np.ptp(kde.grid(2, window).axes, axis=1)
    most_nodes = 16384 if len(h) == 1 else 1024
    size = np.clip(3 * widths / h, most_nodes // 4, most_nodes).astype(int)
    return kde.grid(size.tolist(), window), levels


def _check_dimensions(kde: KDE, d: int, name: str) -> None:
    if kde._sample.d != d:
        raise ValueError(f"plot.{name} needs {d} column(s), and the estimate has {kde._sample.d}")


def labelled_axes(kde: KDE, ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    names = kde._sample.names or [f"column {k}" for k in range(kde._sample.d)]
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1] if len(names) > 1 else "density", parse_math=False)
    return ax
