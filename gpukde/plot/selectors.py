"""Pictures of the criteria that selectors minimise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth import curves, rules
from gpukde.bandwidth.selector import Selector
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.estimators.base import Estimator
from gpukde.estimators.kde import KDE
from gpukde.kernels.tensors import variance_term
from gpukde.plot.canvas import (
    DASHES,
    for_contours,
    for_lines,
    label_axis,
    labelled_axes,
    mark_dates,
    names_of,
)
from gpukde.plot.colours import next_colour
from gpukde.plot.density import NEARLY_ALL
from gpukde.plot.framing import view
from gpukde.plot.given import rows_of
from gpukde.runtime.settings import Settings, check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Candidates along each axis, by dimension. Criteria are costly, so a surface is interpolated.
_CANDIDATES = {1: 60, 2: 12}
#: They run from the least choice over the first factor, to the greatest or the oversmoothed bound
#: times the second. A bound over the third times the greatest choice is left out of view.
_BELOW = 2.5
_ABOVE = 1.3
_FAR_BOUND = 8
#: Rises are a small part of a criterion, so they need more digits than the density does.
_RTOL = 1e-6
#: The contours of a criterion's rise, in units of its variance term.
_RISES = (0.03, 0.15, 0.5)


def criteria(
    X: Estimator | ArrayLike,
    methods: str | Sequence[str] = ("ucv", "bcv2", "plugin"),
    *,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    ax: Sequence[Axes] | None = None,
    **keywords: Any,
) -> Sequence[Axes]:
    """Draw selectors' criteria and the oversmoothed bound, beside the estimates they give.

    With two columns the criteria are contours over the two bandwidths of a diagonal H.

    Parameters
    ----------
    X : array_like of shape (n,), (n, 1) or (n, 2), or a fitted estimator
    methods : str or sequence of str
        Any that `criterion` takes.
    sample_weight, counts : array_like of shape (n,), optional
    ax : pair of matplotlib.axes.Axes, optional
        For the criteria and for the estimates.
    **keywords
        `backend`, `rtol`, `n_jobs` or `nan_policy`, as for `KDE`.
        Others are for Matplotlib's `plot`.
    """
    given: dict[str, Any] = (
        {"sample_weight": sample_weight, "counts": counts} | rows_of(X) | keywords
    )
    weights = given.pop("sample_weight"), given.pop("counts")
    settings = {each.name: given.pop(each.name) for each in fields(Settings) if each.name in given}
    sample = prepare(given.pop("X"), *weights, Settings(**settings))
    if sample.d > 2:
        raise ValueError(f"plot.criteria needs 1 or 2 columns, and X has {sample.d}")
    names = list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    for name in names or [""]:
        check_choice("method", name, curves.METHODS)
    selectors = [Selector(name, "diagonal") for name in names]
    estimates = [KDE(selector.select(sample)).fit(sample) for selector in selectors]
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(1, 2, figsize=(11, 4.6), layout="constrained")[1]
    bound = np.sqrt(rules.oversmoothed(sample, "diagonal").diagonal())
    chosen = np.array([kde.bandwidth_.h for kde in estimates])
    greatest = chosen.max(axis=0)
    low = chosen.min(axis=0) / _BELOW
    high = _ABOVE * np.clip(bound, greatest, _FAR_BOUND * greatest)
    axes = list(np.geomspace(low, high, _CANDIDATES[sample.d]).T)
    windows = []
    is_empty = not ax[1].has_data()
    for selector, kde, dash in zip(selectors, estimates, cycle(DASHES), strict=False):
        style = for_lines({"color": next_colour(ax[1]), "linestyle": dash}, given)
        _draw_criterion(ax[0], sample, selector, kde.bandwidth_.H, axes, style)
        windows.append(_draw_estimate(ax[1], kde, style))
    if is_empty:
        _keep_narrowest_visible(ax[1], np.array(windows))
    _decorate(ax[0], sample, bound, axes)
    labelled_axes(sample.names, sample.d, ax[1])
    mark_dates(ax[1], X)
    if sample.d == 2:
        ax[1].set_title("regions that hold 50% and 90% of the mass", fontsize="medium")
    return ax


def _draw_criterion(
    ax: Axes,
    sample: Sample,
    selector: Selector,
    H: np.ndarray,
    axes: list[np.ndarray],
    style: dict[str, Any],
) -> None:
    candidates = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, sample.d)
    exact = sample.with_settings(rtol=min(sample.settings.rtol, _RTOL))
    values = curves.evaluate(exact, selector, [H, *(np.diag(h**2) for h in candidates)])
    rise = values[1:] - values[0]
    h = np.sqrt(H.diagonal())
    if selector.method == "likelihood":  # It has no variance term, so its rise at h / 2 serves.
        unit = abs(rise[np.abs(np.log(2 * candidates / h)).sum(axis=1).argmin()]) / sample.d
    else:
        unit = variance_term(H, 0, sample.size)[0]
    label = f"{selector.method}: h = {', '.join(f'{each:.3g}' for each in h)}"
    if sample.d == 1:
        ax.plot(axes[0], rise / unit, **for_lines({"label": label}, style))
        ax.plot(h, [0], "o", color=style["color"])
        return
    from scipy.interpolate import RectBivariateSpline

    spline = RectBivariateSpline(*np.log(axes), (rise / unit).reshape(len(axes[0]), -1))
    fine = [np.geomspace(axis[0], axis[-1], 100) for axis in axes]
    heights = spline(*np.log(fine)).T
    ax.contour(*fine, heights, _RISES, **for_contours({"linewidths": 1}, style))
    ax.plot(*h, **for_lines({"marker": "o", "label": label}, style))


def _draw_estimate(ax: Axes, kde: KDE, style: dict[str, Any]) -> list[np.ndarray]:
    """Returns the ends of what was drawn, on each axis."""
    if kde.estimate_.centres.d == 1:
        grid, _ = view(kde, NEARLY_ALL, None)
        ax.plot(grid.axes[0], grid.values, **style)
    else:
        # The first share sets the window, and the others are drawn.
        grid, levels = view(kde, [0.95, 0.9, 0.5], None)
        drawn = np.unique(levels[1:])
        ax.contour(*grid.axes, grid.values.T, drawn, **for_contours({"linewidths": 1.2}, style))
    return [axis[[0, -1]] for axis in grid.axes]


def _keep_narrowest_visible(ax: Axes, windows: np.ndarray) -> None:
    """Far rows can make one selector's estimate so wide that the others would be a line."""
    for name, ends in zip(("xlim", "ylim"), windows.swapaxes(0, 1), strict=False):
        low, high = ends[np.ptp(ends, axis=1).argmin()]
        room = (high - low) / 2
        ax.set(**{name: np.clip([ends.min(), ends.max()], low - room, high + room)})


def _decorate(ax: Axes, sample: Sample, bound: np.ndarray, axes: list[np.ndarray]) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    names = names_of(sample.names, sample.d)
    ax.axvline(bound[0], color="0.5", linewidth=1, label="oversmoothed bound")
    ax.set(xscale="log", xlim=axes[0][[0, -1]])
    label_axis(ax.xaxis, f"h for {names[0]}")
    if sample.d == 1:
        ax.set(ylabel="rise above the choice, in units of its variance term", ylim=(-0.5, 1.5))
    else:
        ax.axhline(bound[1], color="0.5", linewidth=1)
        ax.set(yscale="log", ylim=axes[1][[0, -1]])
        label_axis(ax.yaxis, f"h for {names[1]}")
        ax.set_title("rises of {}, {} and {} variance terms".format(*_RISES), fontsize="medium")
    for axis in [ax.xaxis, ax.yaxis][: sample.d]:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    ax.legend(fontsize="small", loc="best" if sample.d == 1 else "upper left")
