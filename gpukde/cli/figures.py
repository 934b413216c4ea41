"""The pictures that --plot writes: their formats, their sizes, and how to recognise one."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations_with_replacement
from pathlib import Path
from typing import IO, Any

import numpy as np

import gpukde
from gpukde.cytometry.scales import Scale
from gpukde.cytometry.ticks import set_ticks

_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_DOTS_PER_INCH = 130
_POINTS_PER_INCH = 72
_PANELS_ACROSS = 3
_PANEL_HEIGHT = 4
#: The picture of a density in three or more columns, in inches.
_PAIRS_SIZE = (11.3, 10.4)
#: With more columns than this, each pair's panel would be too small to read.
_MOST_PAIRED_COLUMNS = 8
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
    rows = math.ceil(count / _PANELS_ACROSS)
    columns = min(count, _PANELS_ACROSS)
    with _figure(file, path, title, _size_for_panels(count)) as figure:
        yield [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def write_density(
    file: IO[bytes],
    path: Path,
    title: str,
    fits: Mapping[str, gpukde.KDE],
    scales: Sequence[Scale],
    by: str | None = None,
) -> None:
    """A curve for one column, contours for two, and for more a panel for each pair.

    `fits` has an estimate for each group of the column `by`, or else only one.
    """
    (kde, *_) = fits.values()
    if len(scales) <= 2:
        draw = gpukde.plot.curve if len(scales) == 1 else gpukde.plot.contour
        with panels(file, path, title, 1) as (ax,):
            draw(kde, ax=ax)
            for axis, scale in zip((ax.xaxis, ax.yaxis), scales, strict=False):
                set_ticks(axis, scale)
        return
    shown = min(len(scales), _MOST_PAIRED_COLUMNS)
    if shown < len(scales):
        title += f": the first {shown} of {len(scales)} columns; choose others with -c"
        kde = kde.marginal(list(range(shown)))
    with _figure(file, path, title, _PAIRS_SIZE) as figure:
        axes = figure.subplots(shown, shown)
        gpukde.plot.pairs(kde, ax=axes)
        room = _LABELS_ACROSS_PAIRS // shown
        for column, row in combinations_with_replacement(range(shown), 2):
            set_ticks(axes[row, column].xaxis, scales[column], room)
            if row != column:  # On the diagonal, the height is a density.
                set_ticks(axes[row, column].yaxis, scales[row], room)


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


def _size_for_panels(count: int) -> tuple[float, float]:
    """Width and height in inches."""
    if count == 1:
        return 7, 5.8
    legend_width = 1
    return 4.6 * min(count, _PANELS_ACROSS) + legend_width, _PANEL_HEIGHT * math.ceil(
        count / _PANELS_ACROSS
    )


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
