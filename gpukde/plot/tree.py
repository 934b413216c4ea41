"""The picture of a gating tree: each split, on the density of the events that it parts."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.engine import OF_PEAK, KernelSums
from gpukde.features.tree import GatingTree, Split
from gpukde.plot.canvas import BLUE, RED, labelled_axes, panels_for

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


def tree(result: GatingTree, *, ax: Any = None) -> np.ndarray:
    """Draw every split of a gating tree, with its gate and each side's share of the parent.

    Parameters
    ----------
    result : GatingTree
    ax : matplotlib.axes.Axes or an array of them, optional
        One for each split.

    Returns
    -------
    ndarray of Axes, shape (len(result.splits),)
    """
    if not result.splits:
        raise ValueError("the tree has one population, so there is no split to draw")
    panels = panels_for(ax, len(result.splits), _PANELS_ACROSS, _PANEL_INCHES)
    rows_in = dict(result.nodes(result.sample.rows))
    for panel, split in zip(panels, result.splits, strict=True):
        labelled_axes([result.columns[k] for k in split.columns], len(split.columns), panel)
        _draw_split(panel, split, result.sample, rows_in)
    return panels


def percent(share: float) -> str:
    """A share for people. A small one keeps two digits, and so never reads as 0.0%."""
    if not 0 < share < 0.01:
        return f"{share:.1%}"
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


def _draw_split(ax: "Axes", split: Split, sample: Sample, rows_in: dict[str, np.ndarray]) -> None:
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
        ax.fill_between(axes[0], density, color=BLUE, linewidth=0)
        ax.plot(np.full(2, split.threshold), [0, density.max()], color=RED)
        ax.set_ylim(0)
    else:
        colours = np.ma.masked_less(density.T, _FAINTEST * density.max()) ** _COLOUR_POWER
        ax.imshow(colours, origin="lower", extent=tuple(window.T.flat), aspect="auto", cmap="Blues")
        ax.fill(*split.polygon.T, fill=False, edgecolor=RED)
        ax.set_ylim(*window[:, 1])
    ax.set_xlim(*window[:, 0])
    ax.set_title(textwrap.fill(split.parent, _LETTERS_ACROSS), fontsize="small", parse_math=False)

    for name, share, side in zip(split.children, split.shares, sides, strict=True):
        centre = np.median(side, axis=0)
        height = centre[1] if len(centre) == 2 else np.interp(centre[0], axes[0], density)
        # The title has the parent's markers, so a caption needs only the new ones.
        markers = [
            word for word in name.partition(" #")[0].split() if word not in split.parent.split()
        ]
        ax.annotate(
            f"{' '.join(markers)}\n{percent(share)}".strip(),
            (centre[0], height),
            ha="center",
            va="center",
            fontsize="x-small",
            bbox={"boxstyle": "round,pad=0.2", "facecolor": "white", "alpha": 0.7, "linewidth": 0},
            parse_math=False,
        )
