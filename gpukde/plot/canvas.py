"""What the pictures share: axes, labels, colours, and a window that shows the mass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpukde.engine.inputs import as_numbers
from gpukde.engine.sample import Sample
from gpukde.engine.window import bulk_limits
from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import Grid, around, window_for
from gpukde.features.levels import Draws
from gpukde.kernels.gaussian import whitener

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777"]
STYLES = list(zip(COLOURS, ["-", "--", "-.", ":"] * 2, strict=True))
BLUE, RED, GREEN, PINK, ORANGE, SKY = COLOURS[:6]

#: A picture shows the window that the default rule gives for the first number of nodes: 13 standard
#: deviations of a normal bulk. It goes on to that for the second, 61, where there is more to see.
_NEAR_NODES, _FAR_NODES = 160, 768
#: A bump must be several pixels wide to be seen, where one node is enough for a grid.
_PIXELS_PER_NODE = 8
#: A density under this share of the peak is within a pixel or two of the axis.
_VISIBLE = 0.005
#: A picture that leaves out this share of the mass, or more, says so.
_WORTH_A_NOTE = 0.015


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


class Frame(NamedTuple):
    """What a picture of an estimate shows."""

    window: np.ndarray  # (d, 2)
    levels: np.ndarray  # of the regions that hold the shares asked for
    hidden: float  # the share of the mass in those regions that a default window leaves out


def frame(kde: Estimator, shares: np.ndarray, window: ArrayLike | None) -> Frame:
    """A window that shows the regions of these shares, less any tails that would dwarf the bulk."""
    draws, h = Draws.of(kde), np.sqrt(kde._scale.diagonal())
    levels = draws.levels(shares)
    if window is not None:
        return Frame(window_for(window, kde._layout), levels, 0.0)
    wanted = draws.heights >= levels.min()
    in_view = _worth_showing(kde._layout, h, draws)
    # A pile on a far value may be all that is above the lowest level.
    shown = draws.points[in_view & wanted if (in_view & wanted).any() else in_view]
    margin = h + 0.04 * np.ptp(shown, axis=0)
    box = np.array([shown.min(axis=0) - margin, shown.max(axis=0) + margin])
    mass, outside = np.abs(draws.heights) * draws.volumes, ~_are_inside(draws.points, box)
    hidden = mass[outside].sum() / mass.sum() if (outside & wanted).any() else 0.0
    return Frame(box.T, levels, float(hidden))


def _worth_showing(rows: Sample, h: np.ndarray, draws: Draws) -> np.ndarray:
    """Which draws are near the bulk, or farther off and high enough to see."""
    near, far = (
        _are_inside(draws.points, around(bulk_limits(rows, h / _PIXELS_PER_NODE, nodes), h))
        for nodes in (_NEAR_NODES, _FAR_NODES)
    )
    return near | (far & (draws.heights >= _VISIBLE * draws.heights[far].max(initial=0)))


def _are_inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    return ((points >= box[0]) & (points <= box[1])).all(axis=1)


def note_hidden(ax: "Axes", share: float) -> None:
    if share >= _WORTH_A_NOTE:
        ax.set_title(f"{share:.0%} is out of view", loc="right", fontsize="small", color="0.4")


def view(
    kde: Estimator, shares: np.ndarray, window: ArrayLike | None, ax: "Axes | None" = None
) -> tuple[Grid, np.ndarray]:
    """A grid that shows the regions of these shares in full detail, and their levels.

    The axes, if given, say how much a default window leaves out.
    """
    window, levels, hidden = frame(kde, shares, window)
    if ax is not None:
        note_hidden(ax, hidden)
    most_nodes = 16384 if len(window) == 1 else 1024
    # Along an axis, a tilted kernel is narrower than its standard deviation.
    widths = np.ptp(window, axis=1) * np.linalg.norm(whitener(kde._scale), axis=0)
    size = np.clip(3 * widths, most_nodes // 4, most_nodes).astype(int)
    return on_host(kde, size.tolist(), window), levels


def on_host(kde: Estimator, size: Any, window: ArrayLike) -> Grid:
    """The estimate's grid as NumPy arrays, whatever kind was fitted."""
    axes, values = kde.grid(size, window)
    return Grid(axes, as_numbers(values, "values"))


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
        side = 320 if len(rows) < 200_000 else 480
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
