"""The pictures that --plot writes: their formats, their sizes, and how to recognise one."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations_with_replacement, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

import gpukde
from gpukde.cytometry.scales import Scale
from gpukde.cytometry.ticks import set_ticks
from gpukde.estimators.grid import enclosing

_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_DOTS_PER_INCH = 130
_POINTS_PER_INCH = 72
_PANELS_ACROSS = 3
#: In inches: each of several panels, the legend beside them, and a picture of one panel.
_PANEL_WIDTH = 4.6
_PANEL_HEIGHT = 4
_LEGEND_WIDTH = 1
_ONE_PANEL_SIZE = (7, 5.8)
#: The picture of a density in three or more columns.
_PAIRS_SIZE = (11.3, 10.4)
#: With more columns than this, each pair's panel would be too small to read.
_MOST_PAIRED_COLUMNS = 8
#: Matplotlib has so many colours for groups. More groups get a ridge each, while their names fit.
_MOST_COLOURS = 10
_MOST_RIDGES = 30
#: The shares of a group's mass outside its contours. More than two would tangle.
_OUTSIDE_CONTOURS = [0.1, 0.5]
#: So many tick labels fit across that picture, for its panels to share.
_LABELS_ACROSS_PAIRS = 30
_PDF_SIZE = re.compile(rb"/MediaBox \[ 0 0 (\d+\.?\d*) (\d+\.?\d*) \]")
_SVG_SIZE = re.compile(rb'<svg [^>]*width="(\d+\.?\d*)pt" height="(\d+\.?\d*)pt"')


def check_format(path: Path | None) -> None:
    if path and path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--plot {path} must end in .png, .pdf, .svg or .jpg")


@contextmanager
def panels(file: IO[bytes], path: Path, title: str, count: int) -> Iterator[list[Any]]:
    """So many axes, which are saved to `file` in the format of `path` when the block ends."""
    rows, columns = _layout(count)
    with _figure(file, path, title, _size_for_panels(count)) as figure:
        yield [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def write_density(
    file: IO[bytes],
    path: Path,
    title: str,
    fits: Mapping[str, Any],
    scales: Sequence[Scale],
    by: str | None = None,
) -> None:
    """A curve for one column, contours for two, and for more a panel for each pair.

    `fits` has an estimate for each group of the column `by`, or else only one.
    """
    most_groups = _MOST_RIDGES if len(scales) == 1 else _MOST_COLOURS
    if len(fits) > most_groups:
        title += f"\nthe first {most_groups} of {len(fits)} groups"
        fits = dict(islice(fits.items(), most_groups))
    if len(scales) <= 2:
        with panels(file, path, title, 1) as (ax,):
            _draw_one_panel(ax, fits, len(scales), by)
            for axis, scale in zip((ax.xaxis, ax.yaxis), scales, strict=False):
                set_ticks(axis, scale)
        return
    shown = min(len(scales), _MOST_PAIRED_COLUMNS)
    if shown < len(scales):
        title += f"\nthe first {shown} of {len(scales)} columns; choose others with -c"
        fits = {group: fit.marginal(list(range(shown))) for group, fit in fits.items()}
    with _figure(file, path, title, _PAIRS_SIZE) as figure:
        axes = figure.subplots(shown, shown)
        drawn: Any = fits if by else fits[""]
        gpukde.plot.pairs(drawn, ax=axes)
        if by:
            legend = axes[0, -1].get_legend()
            legend.set_title(f"{by}\n{legend.get_title().get_text()}")
        room = _LABELS_ACROSS_PAIRS // shown
        for column, row in combinations_with_replacement(range(shown), 2):
            set_ticks(axes[row, column].xaxis, scales[column], room)
            if row != column:  # On the diagonal, the height is a density.
                set_ticks(axes[row, column].yaxis, scales[row], room)


def _draw_one_panel(ax: Any, fits: Mapping[str, Any], d: int, by: str | None) -> None:
    if not by:
        draw = gpukde.plot.curve if d == 1 else gpukde.plot.contour
        draw(fits[""], ax=ax)
        return
    from gpukde.plot.density import NEARLY_ALL
    from gpukde.plot.framing import frame, note_hidden
    from gpukde.plot.maps import as_drawn

    # These plots reach to the farthest row, as seaborn's do, and one stray would dwarf the rest.
    frames = [frame(as_drawn(fit), NEARLY_ALL, None) for fit in fits.values()]
    window = enclosing([each.window for each in frames])
    if len(fits) > _MOST_COLOURS:
        # On one scale, a narrow group would flatten all the others.
        gpukde.plot.ridgeline(fits, density_norm="width", ax=ax)
        ax.set_xlim(window[0])
        ax.set_ylabel(by, parse_math=False)
    else:
        style: dict[str, Any] = {"fill": True} if d == 1 else {"levels": _OUTSIDE_CONTOURS}
        gpukde.plot.kdeplot(fits, common_norm=False, clip=window.squeeze(), ax=ax, **style)
        ax.get_legend().set_title(by if d == 1 else f"{by}\n(50% and 90% of the mass)")
    note_hidden(ax, max(each.hidden for each in frames))


def is_picture(path: Path) -> bool:
    """Whether this is a picture of ours, going by its size, which few others have exactly."""
    size = _size_in_inches(path)
    if size is None:
        return False
    rows = round(size[1] / _PANEL_HEIGHT)
    our_sizes = [_PAIRS_SIZE, *map(_size_for_panels, [1, 2, rows * _PANELS_ACROSS])]
    one_dot = 1.01 / _DOTS_PER_INCH  # A size in pixels is rounded down.
    return any(np.allclose(size, ours, 0, one_dot) for ours in our_sizes)


@contextmanager
def _figure(file: IO[bytes], path: Path, title: str, size: tuple[float, float]) -> Iterator[Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, parse_math=False)
    yield figure
    # A user's own Matplotlib settings may crop figures, and `is_picture` needs the whole page.
    figure.savefig(
        file, format=path.suffix[1:].lower(), dpi=_DOTS_PER_INCH, bbox_inches=figure.bbox_inches
    )


def _layout(count: int) -> tuple[int, int]:
    """The rows and the columns of so many panels."""
    return math.ceil(count / _PANELS_ACROSS), min(count, _PANELS_ACROSS)


def _size_for_panels(count: int) -> tuple[float, float]:
    """Width and height in inches."""
    if count == 1:
        return _ONE_PANEL_SIZE
    rows, columns = _layout(count)
    return _PANEL_WIDTH * columns + _LEGEND_WIDTH, _PANEL_HEIGHT * rows


def _size_in_inches(path: Path) -> np.ndarray | None:
    from PIL import Image

    if path.suffix.lower() in (".pdf", ".svg"):
        content = path.read_bytes()
        found = _PDF_SIZE.search(content) or _SVG_SIZE.search(content)
        if not found or b"Matplotlib" not in content:
            return None
        return np.array(found.groups(), float) / _POINTS_PER_INCH
    try:
        with Image.open(path) as image:
            return np.array(image.size) / _DOTS_PER_INCH
    except (OSError, Image.DecompressionBombError):
        return None
