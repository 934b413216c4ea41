"""What the pictures share: axes, labels and colours."""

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


def names_of(names: Sequence[str] | None, d: int) -> Sequence[str]:
    return names or [f"column {k}" for k in range(d)]


def labelled_axes(names: Sequence[str] | None, d: int, ax: "Axes | None", **kind: Any) -> "Axes":
    """The given axes or new ones, labelled for one column and its density, or for two columns."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained", subplot_kw=kind)[1]
    names = names_of(names, d)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1] if d > 1 else "density", parse_math=False)
    return ax


def axes_for(kde: Estimator, d: int, plot: str, ax: "Axes | None", **kind: Any) -> "Axes":
    check_columns(kde._layout.d, (d,), plot)
    return labelled_axes(kde._layout.names, d, ax, **kind)


def panels_for(ax: Any, count: int, across: int, inches: float) -> np.ndarray:
    """The given axes or new ones, shape (count,), laid out with so many across."""
    if ax is None:
        from matplotlib import pyplot

        rows, across = -(-count // across), min(count, across)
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


def key(ax: "Axes", colours: dict[str, Any], title: str | None = None) -> None:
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


def dots(ax: "Axes", rows: np.ndarray, values: np.ndarray, **style: Any) -> Any:
    """Draw each row as a dot coloured by its value, within the axes' present limits.

    Markers take seconds for a million rows, so many rows are set as the pixels of an image.
    """
    window = np.array([ax.get_xlim(), ax.get_ylim()])
    if len(rows) <= 5000:
        order = np.argsort(values)
        size = np.clip(6000 / len(rows), 3, 14)
        drawn: Any = ax.scatter(
            rows[order, 0], rows[order, 1], s=size, c=values[order], linewidths=0, **style
        )
    else:
        # An image with more pixels than the axes would lose rows when it is drawn.
        side = min(320 if len(rows) < 200_000 else 480, int(min(ax.bbox.size)))
        x, y = (
            (c - low) * (side / (high - low)) for c, (low, high) in zip(rows.T, window, strict=True)
        )
        inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
        pixels = np.full((side, side), np.nan)
        pixels[y[inside].astype(int), x[inside].astype(int)] = values[inside]
        drawn = ax.imshow(
            pixels,
            origin="lower",
            extent=tuple(window.ravel()),
            aspect="auto",
            interpolation="nearest",
            **style,
        )
    ax.set(xlim=window[0], ylim=window[1])
    return drawn
