"""Pictures of features and tests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.inputs import as_numbers
from gpukde.estimators.default import fitted
from gpukde.estimators.kde import KDE
from gpukde.features.compare_local import LocalComparison
from gpukde.features.cover import Cover
from gpukde.features.critical import CriticalPoints
from gpukde.features.modes import Modes
from gpukde.features.populations import Populations
from gpukde.features.ridges import Ridges, find_ridges
from gpukde.features.significance import Significance, Sizer
from gpukde.plot.canvas import (
    AS_A_MAP,
    BLUE,
    COLOURS,
    ORANGE,
    RED,
    SKY,
    axes_for,
    check_columns,
    dots,
    extent,
    key,
    labelled_axes,
)
from gpukde.plot.density import SHARES, curve
from gpukde.plot.framing import view

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Populations take the colours in turn, without black and grey. The legend lists the largest.
_POPULATION_COLOURS = COLOURS[:6]
_MOST_LISTED = 16
#: Contours behind the significant regions, as shares of the peak.
_SHARES_OF_PEAK = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.9])


def modal_regions(result: Significance, *, ax: Axes | None = None) -> Axes:
    """Draw the regions of significant gradient and curvature on the estimate.

    Parameters
    ----------
    result : Significance
        On a grid, in one or two dimensions.
    ax : matplotlib.axes.Axes, optional
    """
    if result.axes is None:
        raise ValueError("plot.modal_regions needs a test on a grid, not at given points")
    axes = result.axes
    density = result.density
    check_columns(len(axes), (1, 2), "modal_regions")
    ax = labelled_axes(result.names, len(axes), ax)
    for mask, colour in (result.gradient_region, SKY), (result.modal_region, RED):
        if len(axes) == 1:
            ax.fill_between(axes[0], density, where=mask.tolist(), color=colour, linewidth=0)
        else:
            ax.contourf(*axes, mask.T, [0.5, 1.5], colors=[colour])
    if len(axes) == 1:
        ax.plot(axes[0], density, color="0.15")
        ax.set_ylim(0)
    else:
        levels = density.max() * _SHARES_OF_PEAK
        ax.contour(*axes, density.T, levels, colors="0.2", linewidths=0.5)
    _zoom(ax, axes, result.tested)
    key(ax, {"curvature": RED, "gradient": SKY}, "significant")
    return ax


def modes(
    kde: KDE | ArrayLike,
    found: Modes | CriticalPoints,
    *,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Mark modes, or all critical points, on a 1-D or 2-D estimate.

    Parameters
    ----------
    kde : KDE, or a sample
    found : Modes or CriticalPoints
    window, ax : optional
        As for `contour`.
    """
    kde = fitted(kde)
    d = kde.estimate_.centres.d
    check_columns(d, (1, 2), "modes")
    ax = curve(kde, window=window, ax=ax) if d == 1 else _backdrop(kde, "modes", window, ax)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    points = np.column_stack([found.points, found.density])[:, :2]
    kinds = getattr(found, "kinds", np.full(len(points), "mode"))
    for kind, marker, colour in ("mode", "^", RED), ("saddle", "x", "0.1"), ("minimum", "v", BLUE):
        if (kinds == kind).any():
            ax.plot(*points[kinds == kind].T, marker, color=colour, label=kind)
    ax.set(**limits)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def ridges(
    kde: KDE | ArrayLike,
    found: Ridges | None = None,
    *,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw ridges or valleys on a 2-D estimate.

    Parameters
    ----------
    kde : KDE, or a sample
    found : Ridges, optional
        The default is ``find_ridges(kde)``.
    window, ax : optional
        As for `contour`.
    """
    from matplotlib.collections import LineCollection

    kde = fitted(kde)
    ax = _backdrop(kde, "ridges", window, ax)
    curves = (found or find_ridges(kde)).curves or []
    ax.add_collection(LineCollection(curves, colors=RED, linewidths=1.6), autolim=False)
    return ax


def populations(
    found: Populations, *, window: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Colour a 1-D or 2-D sample by population.

    Parameters
    ----------
    found : Populations
    window, ax : optional
        As for `contour`.
    """
    from matplotlib.colors import ListedColormap

    kde = found.kde
    k = len(found.shares)
    d = kde.estimate_.centres.d
    colours = [_POPULATION_COLOURS[i % len(_POPULATION_COLOURS)] for i in range(k)]
    check_columns(d, (1, 2), "populations")
    ax = axes_for(kde, d, "populations", ax)
    # The first share sets the window, and the others are drawn as contours.
    (axes, values), levels = view(kde, [0.999, 0.95, 0.75, 0.5, 0.25], window, ax)
    if d == 1:
        owners = found.predict(axes[0])
        for i, colour in enumerate(colours):
            ax.fill_between(
                axes[0], values, where=(owners == i).tolist(), color=colour, linewidth=0
            )
        ax.set_ylim(0)
    else:
        ax.set(xlim=axes[0][[0, -1]], ylim=axes[1][[0, -1]])
        sample, H = kde.estimate_.plain("plot.populations")
        rows = Cover(sample, H).rows
        labels = as_numbers(found.labels, "labels") if sample.in_memory else found.predict(rows)
        palette = ListedColormap(colours)
        dots(ax, rows, labels[labels >= 0], cmap=palette, vmin=-0.5, vmax=k - 0.5)
        ax.contour(*axes, values.T, np.unique(levels[1:]), colors="0.1", linewidths=0.5)
    box = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.5}
    for i, centre in enumerate(np.column_stack([found.centers, kde.pdf(found.centers) / 2])):
        ax.annotate(str(i), tuple(centre[:2]), ha="center", va="center", bbox=box)
    listed = range(min(k, _MOST_LISTED))
    key(ax, {f"{i}: {found.shares[i]:.1%}": colours[i] for i in listed}, "population")
    return ax


def sizer(result: Sizer, *, ax: Axes | None = None) -> Axes:
    """Draw a SiZer map.

    Parameters
    ----------
    result : Sizer
    ax : matplotlib.axes.Axes, optional
    """
    from matplotlib.colors import ListedColormap

    ax = labelled_axes(result.names, 1, ax)
    colours = {"increasing": BLUE, "decreasing": ORANGE, "flat": "0.65", "sparse": "0.93"}
    order = np.argsort(result.bandwidths)
    codes = sum(k * (result.labels[order] == label) for k, label in enumerate(colours))
    logs = np.log(result.bandwidths[order])
    # Rows of the map meet halfway between bandwidths. A lone one still gets a little height.
    padded = np.pad(logs, 1, "reflect", reflect_type="odd") + np.r_[-0.01, 0 * logs, 0.01]
    x = np.linspace(*extent([result.positions] * 2)[:2], len(result.positions) + 1)
    y = np.exp((padded[1:] + padded[:-1]) / 2)
    palette = ListedColormap(list(colours.values()))
    ax.pcolormesh(x, y, codes, cmap=palette, vmin=-0.5, vmax=3.5, rasterized=True)
    ax.set(yscale="log", ylabel="bandwidth")
    key(ax, colours)
    return ax


def difference(result: LocalComparison, *, ax: Axes | None = None) -> Axes:
    """Draw the first density less the second, and mark where that is significant.

    Parameters
    ----------
    result : LocalComparison
        In one or two dimensions.
    ax : matplotlib.axes.Axes, optional
    """
    from matplotlib.lines import Line2D

    axes = result.axes
    values = result.difference
    check_columns(len(axes), (1, 2), "difference")
    ax = labelled_axes(result.names, len(axes), ax)
    regions: list[Any] = [(result.first_higher, RED, "-"), (result.second_higher, BLUE, "--")]
    if len(axes) == 1:
        for mask, colour, _ in regions:
            ax.fill_between(axes[0], values, where=mask.tolist(), color=colour, linewidth=0)
        ax.plot(axes[0], values, color="0.15")
        ax.axhline(0, color="0.6", linewidth=0.5)
        ax.set_ylabel("first density less second")
        key(ax, {"first": RED, "second": BLUE}, "significantly\nhigher")
    else:
        top = np.abs(values).max() or 1
        colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -top, "vmax": top}
        drawn = ax.imshow(values.T, extent=extent(axes), **AS_A_MAP, **colours)
        ax.figure.colorbar(drawn, ax=ax, label="first density less second")
        for mask, _, dash in regions:
            if mask.any():
                ax.contour(*axes, mask.T, [0.5], colors="0.1", linestyles=dash, linewidths=1)
        lines = [Line2D([], [], color="0.1", linestyle=dash) for *_, dash in regions]
        labels = ["first significantly higher", "second"]
        ax.legend(lines, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    _zoom(ax, axes, result.tested)
    return ax


def _backdrop(kde: KDE, plot: str, window: ArrayLike | None, ax: Axes | None) -> Axes:
    """The estimate in greys."""
    ax = axes_for(kde, 2, plot, ax)
    (axes, values), levels = view(kde, SHARES[::-1], window, ax)
    levels = np.unique(np.append(levels, 1.01 * max(values.max(), levels.max())))
    ax.contourf(*axes, values.T, levels, colors=["0.95", "0.88", "0.8", "0.72", "0.64"])
    return ax


def _zoom(ax: Axes, axes: tuple[np.ndarray, ...], tested: np.ndarray) -> None:
    """Show the tested nodes with a margin, as a grid reaches well beyond them."""
    for name, axis, index in zip(("xlim", "ylim"), axes, np.nonzero(tested), strict=False):
        if len(index) and np.ptp(index):
            margin = np.ptp(index) // 10 + 1
            ends = np.clip([index.min() - margin, index.max() + margin], 0, len(axis) - 1)
            ax.set(**{name: axis[ends]})
