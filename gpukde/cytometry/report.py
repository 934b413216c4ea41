"""One HTML page of a batch's gates. It holds its own pictures, and has no script."""

import base64
import io
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukde.cytometry.outliers import outlying_files
from gpukde.cytometry.results import Count, Gating, hierarchy
from gpukde.cytometry.scales import Linear, Scale
from gpukde.cytometry.ticks import major_labels
from gpukde.cytometry.views import HEIGHT_LABEL, Frame, View, by_gates, pooled
from gpukde.plot.tree import beyond_parent, percent

#: The page starts with this, by which an earlier report is recognised.
OPENING = "<!DOCTYPE html>\n<!-- gpukde report -->\n"
#: The side of a plot's frame, in the units of its SVG.
_SIDE = 200
#: Cells along a picture of many events, and of few.
_FINE_CELLS = 200
_COARSE_CELLS = 80
_EVENTS_FOR_FINE = 20_000
_CURVE_POINTS = 100
#: A curve's peak reaches this share of the frame's height.
_CURVE_HEIGHT = 0.9
#: Few colours make small files. One more stands for no event.
_COLOURS = 15
_ROOM_FOR_TICKS = 8
_LINEAR_INTERVALS = 7
#: A caption's size, in the units of the SVG: the width of a letter, and the height of both lines.
_LETTER_WIDTH = 6.4
_CAPTION_HEIGHT = 23
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class _Caption(NamedTuple):
    x: float
    y: float
    name: str
    share: str


class _Plot(NamedTuple):
    title: str
    frame: int  # its place among the page's frames
    image: str  # a PNG in base 64, on two axes
    curve: str  # a polygon's points, on one
    captions: list[_Caption]


def html_report(result: Gating) -> str:
    """A page with the hierarchy, each gate on its parent's events, and each file's own pictures.

    It starts with the files that stand out. Write it as UTF-8.

    Parameters
    ----------
    result : Gating
        From `autogate`, `apply_gates`, or the functions that define a gate.
    """
    from jinja2 import Environment, StrictUndefined

    if not result.views:
        raise ValueError("the result has no events to draw; pass its gates to apply_gates")
    page = _Page()
    shares = dict(zip(result.names, result.shares, strict=True))
    overview: list[_Plot] = []
    for alike in by_gates(result.views):
        everything = pooled(alike.values())
        page.add_frames(everything)
        if len(alike) == len(result.views):  # Gates that differ by file are shown only by file.
            overview += page.plots(everything, shares)

    reasons = outlying_files(result)
    wells = []
    for counts, views in zip(result.counts, result.views, strict=True):
        own_shares = {count.population: count.share for count in counts}
        plots = [plot for view in views for plot in page.plots(view, own_shares)]
        file = counts[0].file
        wells.append(
            {
                "file": file,
                "events": counts[0].parent_events,
                "reasons": reasons.get(file, []),
                "rows": _rows({count.population: [count] for count in counts}),
                "plots": plots,
            }
        )
    environment = Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined
    )
    environment.filters["percent"] = percent
    environment.filters["thousands"] = "{:,}".format
    template = files("gpukde.cytometry").joinpath("report.html").read_text("utf-8")
    text = environment.from_string(template).render(
        title=Path(result.files[0]).name if len(wells) == 1 else f"{len(wells)} files",
        side=_SIDE,
        frames=page.drawn_frames,
        rows=_rows(result.counts_by_population),
        overview=overview,
        wells=wells,
        errors=result.errors,
        notes=list(dict.fromkeys(result.notes)),
    )
    return OPENING + text.encode(errors="replace").decode()  # A file's name may not be Unicode.


def _rows(counts_by_population: dict[str, list[Count]]) -> list[dict[str, Any]]:
    """The hierarchy, with each population followed by those within it."""
    parents = {name: counts[0].parent for name, counts in counts_by_population.items()}
    rows = []
    for name, depth in hierarchy(parents).items():
        counts = counts_by_population[name]
        events = sum(count.events for count in counts)
        shares = [count.share for count in counts if count.parent_events] or [np.nan]
        rows.append(
            {
                "name": name,
                "depth": depth,
                "is_leaf": name not in parents.values(),
                "events": events,
                "share": events / (sum(count.parent_events for count in counts) or np.nan),
                "range": (min(shares), max(shares)),
                "at_limit": sum(count.at_limit for count in counts) / (events or 1),
            }
        )
    return rows


class _Page:
    """The frames of a page's plots. Files with the same gates share their axes and outlines."""

    def __init__(self) -> None:
        self.drawn_frames: list[dict[str, Any]] = []
        self._frames: dict[Any, list[tuple[int, Frame]]] = {}  # by a view's key

    def add_frames(self, view: View) -> None:
        frames = Frame.all_of(view)
        self._frames[view.key] = list(enumerate(frames, len(self.drawn_frames)))
        for frame in frames:
            ticks = [*map(_ticks, frame.scales, frame.window), []]
            edges = _in_svg(frame.edges()).reshape(-1, 4)
            self.drawn_frames.append(
                {
                    "labels": [*frame.labels, HEIGHT_LABEL],
                    "x_ticks": ticks[0],
                    "y_ticks": ticks[1],
                    "outline": "".join(f"M{a:.1f} {b:.1f}L{c:.1f} {d:.1f}" for a, b, c, d in edges),
                }
            )

    def plots(self, view: View, shares: dict[str, float]) -> Iterator[_Plot]:
        for number, frame in self._frames[view.key]:
            centres = dict(frame.centres(view))
            image = ""
            curve = ""
            if len(frame.columns) == 2:
                cells = _FINE_CELLS if len(view.points) >= _EVENTS_FOR_FINE else _COARSE_CELLS
                image = _png(frame.heights(view, cells))
            else:
                x = (np.arange(_CURVE_POINTS) + 0.5) / _CURVE_POINTS
                heights = _CURVE_HEIGHT * frame.heights(view, _CURVE_POINTS)
                vertices = _in_svg(np.column_stack([[0, *x, 1], [0, *heights, 0]]))
                curve = " ".join(f"{a:.0f},{b:.1f}" for a, b in vertices.tolist())
                for name, (place,) in centres.items():
                    centres[name] = np.array([place, np.interp(place, x, heights)])
            captions: list[_Caption] = []
            for name, centre in centres.items():
                words = beyond_parent(name, view.parent or "")
                captions.append(_placed(centre, words, percent(shares[name]), captions))
            yield _Plot(view.parent or "all events", number, image, curve, captions)


def _placed(centre: np.ndarray, name: str, share: str, others: list[_Caption]) -> _Caption:
    """A caption at a population's centre, moved only to stay in the frame and off the others."""

    def half_width(name: str, share: str) -> float:
        return min(_LETTER_WIDTH * max(len(name), len(share)), _SIDE) / 2

    x, y = _in_svg(centre)
    half = half_width(name, share)
    x = np.clip(x, half, _SIDE - half)
    y = np.clip(y, _CAPTION_HEIGHT / 2, _SIDE - _CAPTION_HEIGHT / 2)
    for other in others:
        is_near = abs(x - other.x) < half + half_width(other.name, other.share)
        if is_near and abs(y - other.y) < _CAPTION_HEIGHT:
            has_room_below = other.y + 1.5 * _CAPTION_HEIGHT < _SIDE
            goes_below = has_room_below and (y > other.y or other.y < 1.5 * _CAPTION_HEIGHT)
            y = other.y + (_CAPTION_HEIGHT if goes_below else -_CAPTION_HEIGHT)
    return _Caption(round(x), round(y), name, share)


def _in_svg(places: np.ndarray) -> np.ndarray:
    """From shares of the way across a frame to the SVG's units, in which y goes down."""
    return _SIDE * (places * [1, -1] + [0, 1])


def _ticks(scale: Scale, window: np.ndarray) -> list[tuple[float, str]]:
    """Each tick's distance along its axis, and its label in the original units."""
    from matplotlib.ticker import EngFormatter, MaxNLocator

    low, high = window
    if isinstance(scale, Linear):
        locator = MaxNLocator(_LINEAR_INTERVALS, steps=[1, 2, 5, 10])
        values = np.asarray(locator.tick_values(*scale.inverse(window)))
        spell = EngFormatter(sep="").format_data if np.ptp(values) >= 1000 else "{:g}".format
        labels = dict(zip(scale(values), map(spell, values.tolist()), strict=True))
    else:
        labels = major_labels(scale, low, high, _ROOM_FOR_TICKS, _spell_power)
    return [
        (round(_SIDE * (position - low) / (high - low), 1), label)
        for position, label in labels.items()
        if low <= position <= high
    ]


def _spell_power(sign: str, exponent: int) -> str:
    return f"{sign}10{str(exponent).translate(_SUPERSCRIPTS)}"


def _png(density: np.ndarray) -> str:
    """A picture of densities up to 1, (x, y), in base 64."""
    from PIL import Image

    levels = np.nan_to_num(np.ceil(density * _COLOURS)).astype(np.uint8)
    image = Image.fromarray(levels.T[::-1])
    image.putpalette(_palette())
    file = io.BytesIO()
    image.save(file, "png")
    return base64.b64encode(file.getvalue()).decode()


@cache
def _palette() -> bytes:
    """White for no event, and then the colours from sparse to dense."""
    from matplotlib import colormaps

    colours = colormaps["viridis"](np.linspace(0.1, 1, _COLOURS), bytes=True)
    return bytes([255, 255, 255]) + colours[:, :3].tobytes()
