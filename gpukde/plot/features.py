"""Pictures of features and tests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.inputs import as_numbers
from gpukde.estimators.base import Estimator
from gpukde.estimators.kde import KDE
from gpukde.features.compare_local import LocalComparison, compare_local
from gpukde.features.cover import Cover
from gpukde.features.critical import CriticalPoints
from gpukde.features.modes import Modes, find_modes
from gpukde.features.populations import Populations, find_populations
from gpukde.features.ridges import Ridges, find_ridges
from gpukde.features.significance import Significance, Sizer, significance
from gpukde.features.significance import sizer as sizer_map
from gpukde.plot.canvas import (
    AS_A_MAP,
    BESIDE,
    BLUE,
    ORANGE,
    RED,
    SKY,
    check_columns,
    dots,
    ends_of,
    estimate_and_axes,
    extend_legend,
    extent,
    for_contours,
    for_lines,
    key,
    labelled_axes,
    mark_dates,
    names_of,
    showing,
)
from gpukde.plot.colours import cycle_colours, next_colour
from gpukde.plot.density import SHARES, curve
from gpukde.plot.framing import view
from gpukde.plot.given import as_numbers_only, rows_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = {"mode": "^", "saddle": "x", "minimum": "v"}
_DIFFERENCE = "first density less second"
_GREYS = ["0.95", "0.88", "0.8", "0.72", "0.64"]
#: The axes reach this multiple of a curve's height.
_HEADROOM = 1.05
#: The legend lists so many of the largest populations.
_MOST_LISTED = 16
#: Contours behind the significant regions, as shares of the peak.
_SHARES_OF_PEAK = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.9])


def modal_regions(
    result: Significance | Estimator | ArrayLike, *, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw the regions of significant gradient and curvature on the estimate.

    Parameters
    ----------
    result : Significance, or a sample or fitted estimator to test
        On a grid, in one or two dimensions.
    ax : matplotlib.axes.Axes, optional
    **style
        For the estimate's line or contours.
    """
    tests = result if isinstance(result, Significance) else significance(**rows_of(result))
    if tests.axes is None:
        raise ValueError("plot.modal_regions needs a test on a grid, not at given points")
    axes = tests.axes
    density = tests.density
    check_columns(len(axes), (1, 2), "modal_regions")
    ax = labelled_axes(tests.names, len(axes), ax)
    mark_dates(ax, result)
    regions = (tests.gradient_region, SKY), (tests.modal_region, RED)
    with showing(ax, _tested_window(axes, tests.tested, density)):
        if len(axes) == 1:
            for mask, colour in regions:
                ax.fill_between(axes[0], density, where=mask.tolist(), color=colour, linewidth=0)
            ax.plot(axes[0], density, **for_lines({"color": "0.15"}, style))
        else:
            for mask, colour in regions:
                ax.contourf(*axes, mask.T, [0.5, 1.5], colors=[colour])
            own = {"colors": None if "cmap" in style else "0.2", "linewidths": 0.5}
            style = for_contours(own, style)
            ax.contour(*axes, density.T, density.max() * _SHARES_OF_PEAK, **style)
    key(ax, {"curvature": RED, "gradient": SKY}, "significant")
    return ax


def modes(
    kde: KDE | ArrayLike,
    found: Modes | CriticalPoints | None = None,
    *,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Mark modes, or all critical points, on a 1-D or 2-D estimate.

    Parameters
    ----------
    kde : KDE, or a sample
    found : Modes or CriticalPoints, optional
        The default is ``find_modes(kde)``.
    window, ax : optional
        As for `contour`.
    **style
        For the markers, as in Matplotlib's `plot`.
    """
    from matplotlib.lines import Line2D

    estimator, ax = estimate_and_axes(kde, (1, 2), "modes", ax)
    found = find_modes(estimator) if found is None else found
    if estimator.estimate_.centres.d == 1:
        colour = curve(estimator, window=window, ax=ax).lines[-1].get_color()
    else:
        colour = next_colour(ax)
        _backdrop(estimator, window, ax)
    points = np.column_stack([found.points, found.density])[:, :2]
    kinds = getattr(found, "kinds", np.full(len(points), "mode"))
    marks = {}
    for kind, marker in _MARKERS.items():
        if (kinds == kind).any():
            own = {"marker": marker, "linestyle": "none", "color": colour, "label": kind}
            # Unlike `plot`, this leaves the limits alone, as far modes are out of view.
            mark = ax.add_artist(Line2D(*points[kinds == kind].T, **for_lines(own, style)))
            marks[str(mark.get_label())] = mark
    extend_legend(ax, marks, None, **BESIDE)
    return ax


def ridges(
    kde: KDE | ArrayLike,
    found: Ridges | None = None,
    *,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw ridges or valleys on a 2-D estimate.

    Parameters
    ----------
    kde : KDE, or a sample
    found : Ridges, optional
        The default is ``find_ridges(kde)``.
    window, ax : optional
        As for `contour`.
    **style
        For Matplotlib's `LineCollection`.
    """
    from matplotlib.collections import LineCollection

    estimator, ax = estimate_and_axes(kde, (2,), "ridges", ax)
    _backdrop(estimator, window, ax)
    curves = (found or find_ridges(estimator)).curves or []
    style = for_contours({"colors": next_colour(ax), "linewidths": 1.6}, style)
    ax.add_collection(LineCollection(curves, **style), autolim=False)
    return ax


def populations(
    found: Populations | Estimator | ArrayLike,
    *,
    window: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Colour a 1-D or 2-D sample by population.

    Parameters
    ----------
    found : Populations, or a sample or fitted estimator to find them in
    window, ax : optional
        As for `contour`.
    **style
        For Matplotlib's `fill_between` or `scatter`.
    """
    from matplotlib.colors import ListedColormap

    given = found
    found = given if isinstance(given, Populations) else find_populations(**rows_of(given))
    kde, ax = estimate_and_axes(found.kde, (1, 2), "populations", ax)
    mark_dates(ax, given)
    k = len(found.shares)
    d = kde.estimate_.centres.d
    colours = cycle_colours(k)
    # The first share sets the window, and the others are drawn as contours.
    (axes, values), levels = view(kde, [0.999, 0.95, 0.75, 0.5, 0.25], window, ax)
    if d == 1:
        owners = found.predict(axes[0])
        for i, colour in enumerate(colours):
            own = {"color": colour, "edgecolor": "none"} | style
            area = ax.fill_between(axes[0], values, where=(owners == i).tolist(), **own)
            area.sticky_edges.y[:] = [0]  # No margin is left below a density of 0.
    else:
        sample, H = kde.estimate_.plain("plot.populations")
        rows = Cover(sample, H).rows
        labels = as_numbers(found.labels, "labels") if sample.in_memory else found.predict(rows)
        own = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": k - 0.5} | style
        with showing(ax, ends_of(axes)):
            colours = list(dots(ax, rows, labels[labels >= 0], **own).to_rgba(np.arange(k)))
            ax.contour(*axes, values.T, np.unique(levels[1:]), colors="0.1", linewidths=0.5)
    box = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.5}
    for i, centre in enumerate(np.column_stack([found.centers, kde.pdf(found.centers) / 2])):
        ax.annotate(str(i), tuple(centre[:2]), ha="center", va="center", bbox=box)
    listed = range(min(k, _MOST_LISTED))
    key(ax, {f"{i}: {found.shares[i]:.1%}": colours[i] for i in listed}, "population")
    return ax


def sizer(result: Sizer | Estimator | ArrayLike, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw a SiZer map.

    Parameters
    ----------
    result : Sizer, or a column or fitted estimator to map
    ax : matplotlib.axes.Axes, optional
    **style
        For Matplotlib's `pcolormesh`.
    """
    from matplotlib.colors import ListedColormap

    given = result
    if not isinstance(result, Sizer):
        arguments = rows_of(given)
        result = sizer_map(arguments.pop("X"), **arguments)
    ax = labelled_axes([*names_of(result.names, 1), "bandwidth"], 2, ax)
    mark_dates(ax, given)
    colours = {"increasing": BLUE, "decreasing": ORANGE, "flat": "0.65", "sparse": "0.93"}
    order = np.argsort(result.bandwidths)
    codes = sum(k * (result.labels[order] == label) for k, label in enumerate(colours))
    logs = np.log(result.bandwidths[order])
    # Rows of the map meet halfway between bandwidths. A lone one still gets a little height.
    padded = np.pad(logs, 1, "reflect", reflect_type="odd") + np.r_[-0.01, 0 * logs, 0.01]
    x = np.linspace(*extent([result.positions] * 2)[:2], len(result.positions) + 1)
    y = np.exp((padded[1:] + padded[:-1]) / 2)
    own: dict[str, Any] = {"cmap": ListedColormap(list(colours.values())), "rasterized": True}
    mesh = ax.pcolormesh(x, y, codes, vmin=-0.5, vmax=3.5, **own | style)
    ax.set_yscale("log")
    key(ax, {label: mesh.to_rgba(np.array(k)) for k, label in enumerate(colours)})
    return ax


def difference(
    result: LocalComparison | ArrayLike,
    second: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the first density less the second, and mark where that is significant.

    Parameters
    ----------
    result : LocalComparison, or the first sample
        In one or two dimensions.
    second : array_like, optional
        The second sample.
    ax : matplotlib.axes.Axes, optional
    **style
        For Matplotlib's `plot` or `imshow`.
    """
    from matplotlib.lines import Line2D

    given = result
    if isinstance(result, LocalComparison) != (second is None):
        raise TypeError("plot.difference takes the result of compare_local, or else two samples")
    if not isinstance(result, LocalComparison):
        result = compare_local(as_numbers_only(given), as_numbers_only(second), nan_policy="omit")
    axes = result.axes
    values = result.difference
    check_columns(len(axes), (1, 2), "difference")
    ax = labelled_axes([*names_of(result.names, len(axes)), _DIFFERENCE], 2, ax)
    mark_dates(ax, given)
    window = _tested_window(axes, result.tested, values)
    regions: list[Any] = [(result.first_higher, RED, "-"), (result.second_higher, BLUE, "--")]
    if len(axes) == 1:
        with showing(ax, window):
            for mask, colour, _ in regions:
                ax.fill_between(axes[0], values, where=mask.tolist(), color=colour, linewidth=0)
            ax.plot(axes[0], values, **for_lines({"color": "0.15"}, style))
        ax.axhline(0, color="0.6", linewidth=0.5)
        key(ax, {"first": RED, "second": BLUE}, "significantly\nhigher")
    else:
        top = np.abs(values).max() or 1
        scale = {} if "norm" in style else {"vmin": -top, "vmax": top}
        style = AS_A_MAP | {"cmap": "RdBu_r"} | scale | style
        with showing(ax, window):
            drawn = ax.imshow(values.T, extent=extent(axes), **style)
            for mask, _, dash in regions:
                if mask.any():
                    ax.contour(*axes, mask.T, [0.5], colors="0.1", linestyles=dash, linewidths=1)
        ax.figure.colorbar(drawn, ax=ax, label=_DIFFERENCE)
        lines = [Line2D([], [], color="0.1", linestyle=dash) for *_, dash in regions]
        labels = ["first significantly higher", "second"]
        ax.legend(lines, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def _backdrop(kde: KDE, window: ArrayLike | None, ax: Axes) -> None:
    """The estimate in greys, behind whatever else is drawn."""
    (axes, values), levels = view(kde, SHARES[::-1], window, ax)
    levels = np.unique(np.append(levels, 1.01 * max(values.max(), levels.max())))
    with showing(ax, ends_of(axes)):
        ax.contourf(*axes, values.T, levels, colors=_GREYS, zorder=0)


def _tested_window(
    axes: tuple[np.ndarray, ...], tested: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The tested nodes with a margin, (2, 2), as a grid reaches well beyond them.

    For one column, the second axis shows the values.
    """
    window = ends_of(axes)
    for k, index in enumerate(np.nonzero(tested)):
        if len(index) and np.ptp(index):
            margin = np.ptp(index) // 10 + 1
            ends = np.clip([index.min() - margin, index.max() + margin], 0, len(axes[k]) - 1)
            window[k] = axes[k][ends]
    if len(axes) == 2:
        return window
    heights = _HEADROOM * np.array([min(values.min(), 0), max(values.max(), 0)])
    return np.array([window[0], heights if heights.any() else [-1, 1]])
