"""Drawing each group's density for `kdeplot`: as curves, or as contours and their levels."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukde.data.nodes import grid_nodes
from gpukde.estimators.grid import Grid
from gpukde.plot.canvas import for_contours, swatch
from gpukde.plot.colours import shades

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The opacity of filled curves that lie over each other, and of those that are stacked.
_LAYERED_ALPHA = 0.25
_STACKED_ALPHA = 0.75
#: The keywords of a line or an area that a legend's patch shows too.
_PATCH_STYLE = ("facecolor", "edgecolor", "linewidth", "linestyle", "hatch")


class Layer(NamedTuple):
    """One group's part of the picture."""

    grid: Grid  # in the coordinates of the estimate, which on a log axis are logarithms
    nodes: tuple[np.ndarray, ...]  # in the data's units
    colour: Any


@dataclass
class Curves:
    ax: Axes
    along: str
    fill: bool
    multiple: str
    style: dict[str, Any]

    def draw(self, layers: list[Layer]) -> list[Any]:
        """The first group is drawn last, so that it lies in front, and is on top of a stack."""
        tops = [layer.grid.values for layer in layers]
        bottoms = [np.zeros_like(top) for top in tops]
        if layers and self.multiple != "layer":
            stack = np.cumsum(tops[::-1], axis=0)[::-1]
            if self.multiple == "fill":
                with np.errstate(invalid="ignore"):  # Far from all rows, no group has a share.
                    stack = stack / stack[0]
            tops = list(stack)
            bottoms = [*tops[1:], bottoms[0]]
        parts = list(zip(layers, bottoms, tops, strict=True))
        return [self._draw_one(*part) for part in reversed(parts)][::-1]

    def handle(self, colour: Any) -> Any:
        from matplotlib.lines import Line2D
        from matplotlib.patches import Patch

        style = self._style(colour)
        if self.fill:
            return Patch(**{name: style[name] for name in _PATCH_STYLE if name in style})
        return Line2D([], [], **style)

    def _draw_one(self, layer: Layer, bottom: np.ndarray, top: np.ndarray) -> Any:
        (nodes,) = layer.nodes
        style = self._style(layer.colour)
        is_upright = self.along == "x"
        if self.fill:
            fill_between: Any = self.ax.fill_between if is_upright else self.ax.fill_betweenx
            artist = fill_between(nodes, bottom, top, **style)
        else:
            (artist,) = self.ax.plot(*((nodes, top) if is_upright else (top, nodes)), **style)
        # The axes leave no margin beyond a sticky edge.
        edges = artist.sticky_edges
        of_nodes, of_density = (edges.x, edges.y) if is_upright else (edges.y, edges.x)
        of_density[:] = [0, 1 if self.multiple == "fill" else np.inf]
        of_nodes[:] = nodes[[0, -1]] if self.multiple == "fill" else []
        return artist

    def _style(self, colour: Any) -> dict[str, Any]:
        from matplotlib import cbook, rcParams
        from matplotlib.collections import PolyCollection
        from matplotlib.colors import to_rgba
        from matplotlib.lines import Line2D

        style = cbook.normalize_kwargs(self.style, PolyCollection if self.fill else Line2D)
        if not self.fill:
            alpha = style.pop("alpha", None)
            return style | {"color": to_rgba(colour, alpha)}
        is_layered = self.multiple == "layer"
        alpha = style.pop("alpha", _LAYERED_ALPHA if is_layered else _STACKED_ALPHA)
        edge = to_rgba(colour, 1) if is_layered else rcParams["patch.edgecolor"]
        return {"facecolor": to_rgba(colour, alpha), "edgecolor": edge} | style


@dataclass
class Contours:
    ax: Axes
    along: str
    fill: bool
    has_groups: bool
    style: dict[str, Any]

    def draw(self, layers: list[Layer], heights: list[np.ndarray]) -> list[Any]:
        style = for_contours({}, self.style)
        has_colours = style.get("cmap") is not None or style.get("colors") is not None
        if has_colours and self.has_groups:
            message = "cmap and colors are ignored, as each group has its colour; use palette"
            warnings.warn(message, UserWarning, stacklevel=3)
        drawn = []
        for layer, levels in zip(layers, heights, strict=True):
            if self.has_groups or not has_colours:
                style["cmap"] = shades(layer.colour) if self.fill else None
                style["colors"] = None if self.fill else [layer.colour]
            nodes = layer.nodes
            values = layer.grid.values
            surface = (*nodes, values.T) if self.along == "xy" else (*nodes[::-1], values)
            contour = self.ax.contourf if self.fill else self.ax.contour
            drawn.append(contour(*surface, levels=levels, **style))
        return drawn

    def handle(self, colour: Any) -> Any:
        return swatch(colour, self.fill)


def shares_outside(levels: Any, thresh: float | None) -> np.ndarray:
    """The share of the mass that lies outside each contour."""
    if isinstance(levels, Integral):
        shares = np.linspace(thresh or 0, 1, max(int(levels), 0))
    else:
        shares = np.asarray(levels, np.float64)
    is_valid = shares.ndim == 1 and shares.size and ((shares >= 0) & (shares <= 1)).all()
    if not is_valid or (np.diff(shares) < 0).any():
        raise ValueError(
            f"levels is {levels!r} and thresh is {thresh!r}; levels must be a count or "
            "increasing shares, and shares must be in [0, 1]"
        )
    return shares


def contour_heights(
    layers: list[Layer], outside: np.ndarray, are_common: bool, by_area: bool, on_map: bool
) -> list[np.ndarray]:
    """Each layer's contour levels, which leave these shares of its mass, or of all, below them.

    seaborn counts the nodes of every group alike, however far apart they are. `by_area` does not.
    """

    def of(grids: list[Grid]) -> np.ndarray:
        values = np.concatenate([grid.values.ravel() for grid in grids])
        masses = np.maximum(values, 0)
        if by_area:
            areas = [np.outer(*map(np.gradient, grid.axes)).ravel() for grid in grids]
            masses = masses * np.concatenate(areas)
        if on_map:  # A degree of longitude narrows towards the poles.
            latitudes = np.concatenate([grid_nodes(grid.axes)[:, 1] for grid in grids])
            masses = masses * np.cos(np.radians(latitudes))
        order = np.argsort(-values)
        inside = np.cumsum(masses[order])
        found = values[order].take(np.searchsorted(inside, (1 - outside) * inside[-1]), mode="clip")
        levels = np.unique(np.where(outside > 0, found, values.min()))
        # Shares may have one level, as on a pile, and filled contours need two.
        if len(levels) == 1 < len(outside):
            return np.append(levels, np.nextafter(values.max(), np.inf))
        return levels

    if are_common and layers:
        return [of([layer.grid for layer in layers])] * len(layers)
    return [of([layer.grid]) for layer in layers]
