"""What the pictures share: axes, labels and colours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde.estimators.base import Estimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777"]
STYLES = list(zip(COLOURS, ["-", "--", "-.", ":"] * 2, strict=True))
BLUE, RED, GREEN, PINK, ORANGE, SKY = COLOURS[:6]
#: Keywords that make `imshow` fill the axes, with y going up.
AS_A_MAP: dict[str, Any] = {"origin": "lower", "aspect": "auto"}
#: Up to so many rows are drawn as markers. More would take seconds, and are set as pixels.
_MOST_MARKERS = 5000
#: Markers share this area, in square points, but each stays between the two sizes.
_INK = 6000
_MARKER_SIZES = (3, 14)
#: Pixels along an image of rows. From so many rows up, finer pixels still join into a cloud.
_COARSE_PIXELS = 320
_FINE_PIXELS = 480
_ROWS_FOR_FINE = 200_000


def names_of(names: Sequence[str] | None, d: int) -> Sequence[str]:
    return names or [f"column {k}" for k in range(d)]


def labelled_axes(names: Sequence[str] | None, d: int, ax: Axes | None, **kind: Any) -> Axes:
    """The given axes or new ones, labelled for one column and its density, or for two columns."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained", subplot_kw=kind)[1]
    names = names_of(names, d)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1] if d > 1 else "density", parse_math=False)
    return ax


def axes_for(kde: Estimator, d: int, plot: str, ax: Axes | None, **kind: Any) -> Axes:
    """Labelled axes for an estimate, which the named plot needs to have d columns."""
    sample = kde.estimate_.centres
    check_columns(sample.d, (d,), plot)
    return labelled_axes(sample.names, d, ax, **kind)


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
    legend = ax.legend(
        patches, list(colours), title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text in legend.texts:
        text.set_parse_math(False)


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
        drawn: Any = ax.scatter(
            rows[order, 0], rows[order, 1], s=size, c=values[order], linewidths=0, **style
        )
    else:
        # An image with more pixels than the axes would lose rows when it is drawn.
        wanted = _COARSE_PIXELS if len(rows) < _ROWS_FOR_FINE else _FINE_PIXELS
        side = min(wanted, int(min(ax.bbox.size)))
        x, y = (rows.T - window[:, :1]) * (side / np.diff(window))
        inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
        pixels = np.full((side, side), np.nan)
        pixels[y[inside].astype(int), x[inside].astype(int)] = values[inside]
        edges = tuple(window.ravel())
        drawn = ax.imshow(pixels, extent=edges, interpolation="nearest", **AS_A_MAP, **style)
    ax.set(xlim=window[0], ylim=window[1])
    return drawn
