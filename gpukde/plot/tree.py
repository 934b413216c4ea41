"""The picture of a gating tree: each split, on the density of the events that it parts."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.engine import OF_PEAK, KernelSums
from gpukde.features.tree import GatingTree, Split, gating_tree
from gpukde.plot.canvas import AS_A_MAP, RED, labelled_axes, panels_for
from gpukde.plot.colours import next_colour
from gpukde.plot.given import rows_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS_ACROSS = 4
_PANEL_INCHES = 3.4
_NODES = 160
#: A panel shows each side of its split between these quantiles, and a margin beyond.
_SHOWN = (0.002, 0.998)
_MARGIN = 0.08
#: The kernel's width, as a share of the panel's.
_SMOOTHING = 0.012
#: Colours follow this power of the density, so that rare populations show. The faintest are white.
_COLOUR_POWER = 0.3
_FAINTEST = 1e-4
_LETTERS_ACROSS = 40
#: A longer caption would reach across the gate.
_LETTERS_IN_CAPTION = 16
_IMAGE_STYLE = {"cmap", "alpha"}


def tree(result: GatingTree | ArrayLike, *, ax: Any = None, **style: Any) -> np.ndarray:
    """Draw every split of a gating tree, with its gate and each side's share of the parent.

    Parameters
    ----------
    result : GatingTree, or a sample
    ax : matplotlib.axes.Axes or an array of them, optional
        One for each split.
    **style
        For Matplotlib's `fill_between`, under a threshold. The image under a polygon takes
        `cmap` and `alpha`.

    Returns
    -------
    ndarray of Axes, shape (len(result.splits),)
    """
    if not isinstance(result, GatingTree):
        result = gating_tree(**rows_of(result))
    if not result.splits:
        raise ValueError("the tree has one population, so there is no split to draw")
    panels = panels_for(ax, len(result.splits), _PANELS_ACROSS, _PANEL_INCHES)
    rows_in = dict(result.nodes(result.sample.rows))
    for panel, split in zip(panels, result.splits, strict=True):
        labelled_axes([result.columns[k] for k in split.columns], len(split.columns), panel)
        _draw_split(panel, split, result.sample, rows_in, style)
    note_not_shown(panels[-1], "no split is on", result.unused_columns)
    return panels


def percent(share: float, decimals: int = 1) -> str:
    """A share for people. A small one keeps two digits, and so never reads as 0.0%."""
    if np.isnan(share):
        return "-"
    if not 0 < share < 10.0 ** -(decimals + 1):
        return f"{share:.{decimals}%}"
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


def beyond_parent(name: str, parent: str) -> str:
    """The start of a population's name, without the markers that it has from its parent."""
    inherited = parent.partition(" #")[0].split()
    words = name.removeprefix(f"{parent}/").partition(" #")[0].split()
    pairs = zip_longest(words, inherited)
    own = [word for word, theirs in pairs if word and word != theirs] or ["the rest"]
    first, *others = textwrap.wrap(
        " ".join(own), _LETTERS_IN_CAPTION, break_long_words=False, break_on_hyphens=False
    )
    return f"{first} …" if others else first


def draw_caption(ax: Axes, caption: str, centre: Iterable[float]) -> None:
    """Write a population's name and share on it."""
    x, y = centre
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "alpha": 0.7, "linewidth": 0}
    ax.annotate(
        caption, (x, y), ha="center", va="center", fontsize="x-small", bbox=box, parse_math=False
    )


def note_not_shown(ax: Axes, heading: str, channels: Sequence[str]) -> None:
    """List under an axis's label the channels that no panel shows, if there are any."""
    if channels:
        text = textwrap.fill(f"{heading}: {', '.join(channels)}", _LETTERS_ACROSS)
        below: dict[str, Any] = {
            "xycoords": ax.xaxis.label,
            "xytext": (0, -6),
            "textcoords": "offset points",
        }
        ax.annotate(
            text, (0.5, 0), ha="center", va="top", fontsize="small", parse_math=False, **below
        )


def _draw_split(
    ax: Axes, split: Split, sample: Sample, rows_in: dict[str, np.ndarray], style: dict[str, Any]
) -> None:
    sides = [sample.rows[rows_in[name][:, None], list(split.columns)] for name in split.children]
    ends = np.concatenate([np.quantile(side, _SHOWN, axis=0) for side in sides])
    lengths = np.ptp(ends, axis=0)
    window = np.array([ends.min(axis=0) - _MARGIN * lengths, ends.max(axis=0) + _MARGIN * lengths])
    axes = list(np.linspace(window[0], window[1], _NODES).T)
    rows = rows_in[split.parent]
    weights = None if sample.weights is None else sample.weights[rows]
    shown = prepare(sample.rows[rows[:, None], list(split.columns)], weights, None, sample.settings)
    density = KernelSums(shown, np.diag((_SMOOTHING * lengths) ** 2), OF_PEAK).on_grid(axes)

    if split.polygon is None:
        ax.fill_between(axes[0], density, **{"color": next_colour(ax), "linewidth": 0} | style)
        ax.plot(np.full(2, split.threshold), [0, density.max()], color=RED)
        ax.set_ylim(0)
    else:
        colours = np.ma.masked_less(density.T, _FAINTEST * density.max()) ** _COLOUR_POWER
        image_style = {key: style[key] for key in style.keys() & _IMAGE_STYLE}
        image_style.setdefault("cmap", "Blues")
        ax.imshow(colours, extent=tuple(window.T.flat), **AS_A_MAP, **image_style)
        ax.fill(*split.polygon.T, fill=False, edgecolor=RED)
        ax.set_ylim(*window[:, 1])
    ax.set_xlim(*window[:, 0])
    ax.set_title(textwrap.fill(split.parent, _LETTERS_ACROSS), fontsize="small", parse_math=False)

    for name, share, side in zip(split.children, split.shares, sides, strict=True):
        # The median of a curved population may lie outside it, so the nearest event is taken.
        centre = side[(np.abs(side - np.median(side, axis=0)) / lengths).sum(axis=1).argmin()]
        height = centre[1] if len(centre) == 2 else np.interp(centre[0], axes[0], density)
        draw_caption(
            ax, f"{beyond_parent(name, split.parent)}\n{percent(share)}", (centre[0], height)
        )
