"""Colours for groups and for levels of density, chosen as seaborn chooses them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from gpukde.plot.columns import Categories

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap

#: seaborn's palettes for categories, as RGB in hexadecimal.
_NAMED = {
    "deep": "4c72b0 dd8452 55a868 c44e52 8172b3 937860 da8bc3 8c8c8c ccb974 64b5cd",
    "muted": "4878d0 ee854a 6acc64 d65f5f 956cb4 8c613c dc7ec0 797979 d5bb67 82c6e2",
    "pastel": "a1c9f4 ffb482 8de5a1 ff9f9b d0bbff debb9b fab0e4 cfcfcf fffea3 b9f2f0",
    "bright": "023eff ff7c00 1ac938 e8000b 8b2be2 9f4800 f14cc1 a3a3a3 ffc400 00d7ff",
    "dark": "001c7f b1400d 12711c 8c0800 591e71 592f0d a23582 3c3c3c b8850a 006374",
    "colorblind": "0173b2 de8f05 029e73 d55e00 cc78bc ca9161 fbafe4 949494 ece133 56b4e9",
}
#: A Matplotlib colour map with no more colours than this is for categories, and is not a scale.
_MOST_IN_A_PALETTE = 20
_COLOURS_IN_A_MAP = 256
#: The first hue in degrees, the saturation and the lightness of the "husl" wheel.
_WHEEL = (3.59, 0.891, 64.35)
#: The lightness of the faintest filled contour, and of the strongest.
_FILLED_LIGHTNESS = (80, 35)
#: Shades are most saturated at this place from the darkest to the lightest, and fall as a cosine
#: that turns by so many radians over them all.
_MOST_SATURATED = 0.575
_SATURATION_TURN = 1.74
#: Green's cubehelix: what the cosine and the sine of its angle add to red, green and blue.
_HELIX = np.array([[-0.14861, -0.29227, 1.97294], [1.78277, -0.90649, 0]])
#: The default scale for numbers: its brightness at each end, its turns and its saturation.
_HELIX_BRIGHTNESS = (0.85, 0.15)
_HELIX_TURNS = 0.4
_HELIX_SATURATION = 0.8
#: The sRGB standard's matrix from CIE XYZ, and the chromaticity (u', v') of its white.
_XYZ_TO_RGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
_WHITE = np.array([0.19784, 0.46834])
#: (X, Y, Z) is Y / (4 v') times this matrix times (u', v', 1).
_CHROMATICITY_TO_XYZ = np.array([[9, 0, 0], [0, 4, 0], [-3, -20, 12]])

#: For each axes: the column and palette that coloured its groups, and each level's colour.
_COLOURED: WeakKeyDictionary[Axes, tuple[str, dict[Any, Any]]] = WeakKeyDictionary()


def next_colour(ax: Axes, filled: bool = False) -> Any:
    """Take the next colour of the axes' cycle. Lines and filled areas each have their own."""
    if filled:
        area = ax.fill([], [])[0]
        area.remove()
        return area.get_facecolor()[:3]
    (line,) = ax.plot([], [], scalex=False, scaley=False)
    line.remove()
    return line.get_color()


def cycle_colours(count: int) -> list[Any]:
    """The first colours of Matplotlib's cycle, or if it has too few, hues around a wheel."""
    from matplotlib import rcParams

    colours = rcParams["axes.prop_cycle"].by_key().get("color", [])
    return colours[:count] if count <= len(colours) else _wheel(count)


def group_colours(groups: Categories, palette: Any, norm: Any = None) -> list[Any]:
    """A colour for each level. Numbers go along a scale, unless the palette is for categories."""
    from matplotlib.colors import Colormap, Normalize

    count = len(groups.levels)
    if isinstance(palette, Mapping):
        if missing := [level for level in groups.levels if level not in palette]:
            raise ValueError(f"palette has no colour for {missing}")
        return [palette[level] for level in groups.levels]
    is_numeric = groups.are_numbers or norm is not None
    if palette is None:
        palette = _helix() if is_numeric else cycle_colours(count)
    elif isinstance(palette, str):
        palette = _named(palette, count, is_numeric)
    if not isinstance(palette, Colormap):
        if count and not len(palette):
            raise ValueError("palette has no colours")
        return list(islice(cycle(palette), count))
    if not is_numeric:
        return list(map(tuple, palette(np.linspace(0, 1, count + 2)[1:-1])))
    scale = norm if isinstance(norm, Normalize) else Normalize(*norm or ())
    return list(map(tuple, palette(scale(np.array(groups.levels, np.float64)))))


def shared_colours(ax: Axes, groups: Categories, palette: Any) -> list[Any]:
    """As `group_colours`, but a level keeps any colour that it has in the figure's other panels.

    The rows of each panel have their own order, and one legend may stand for them all.
    """
    from matplotlib.colors import to_rgba_array

    scheme = repr((groups.name, palette))
    known: dict[Any, Any] = {}
    for panel in ax.figure.axes:
        if panel is not ax and panel in _COLOURED and _COLOURED[panel][0] == scheme:
            known |= _COLOURED[panel][1]
    levels = list(dict.fromkeys([*known, *groups.levels]))
    fresh = group_colours(replace(groups, levels=levels), palette)
    colours = dict(zip(levels, fresh, strict=True)) | known
    own = [colours[level] for level in groups.levels]
    # Colours from a map depend on how many there are, so a new one may repeat a known one.
    if len(np.unique(to_rgba_array(own), axis=0)) < len(own):
        own = group_colours(groups, palette)
    _COLOURED[ax] = scheme, dict(zip(groups.levels, own, strict=True))
    return own


def shades(colour: Any, lightness: tuple[float, float] = _FILLED_LIGHTNESS) -> Colormap:
    """A colour map in the colour's hue, from the first lightness to the second, out of 100."""
    from matplotlib.colors import ListedColormap

    hue, saturation = _hue_and_saturation(colour)
    from_darkest = np.linspace(1, 0, _COLOURS_IN_A_MAP)
    saturations = saturation * np.cos(_SATURATION_TURN * (from_darkest - _MOST_SATURATED))
    return ListedColormap(_rgb(hue, saturations, np.linspace(*lightness, _COLOURS_IN_A_MAP)))


def _named(name: str, count: int, is_numeric: bool) -> Any:
    """A list of colours, or a colour map."""
    from matplotlib import colormaps

    if name in _NAMED:
        return [f"#{digits}" for digits in _NAMED[name].split()]
    if name == "husl":
        return _wheel(count)
    if name in colormaps:
        found = colormaps[name]
        return found if found.N > _MOST_IN_A_PALETTE else list(map(tuple, found(range(found.N))))
    try:
        import seaborn
    except ImportError:
        raise ValueError(
            f"palette {name!r} is not a Matplotlib colour map or one of {[*_NAMED, 'husl']}; "
            "seaborn's other palettes need seaborn to be installed"
        ) from None
    return seaborn.color_palette(name, count, as_cmap=is_numeric)


def _wheel(count: int) -> list[Any]:
    first, saturation, lightness = _WHEEL
    hues = np.radians(first + np.linspace(0, 359, count, endpoint=False))
    return list(map(tuple, _rgb(hues, saturation, lightness)))


def _helix() -> Colormap:
    from matplotlib.colors import ListedColormap

    grey = np.linspace(*_HELIX_BRIGHTNESS, _COLOURS_IN_A_MAP)[:, None]
    angle = 2 * np.pi * _HELIX_TURNS * grey
    tint = np.hstack([np.cos(angle), np.sin(angle)]) @ _HELIX
    return ListedColormap(grey + _HELIX_SATURATION * grey * (1 - grey) / 2 * tint)


# In HSLuv, a hue is a direction away from white in the CIE's plane of chromaticity. Saturation is
# the share of the way to the edge of what a screen can show at that luminance.


def _rgb(hue: ArrayLike, saturation: ArrayLike, lightness: ArrayLike) -> np.ndarray:
    """sRGB colours, (k, 3), from HSLuv's hues in radians, saturations and lightnesses above 8."""
    hues, saturations, lightnesses = np.broadcast_arrays(hue, saturation, lightness)
    luminance = ((lightnesses + 16) / 116) ** 3
    direction = np.column_stack([np.cos(hues), np.sin(hues)])
    u, v = (_WHITE + direction * (saturations * _to_the_edge(direction, luminance))[:, None]).T
    xyz = _CHROMATICITY_TO_XYZ @ np.array([u, v, np.ones_like(u)]) * luminance / (4 * v)
    linear = np.clip(_XYZ_TO_RGB @ xyz, 0, 1).T
    return np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


def _hue_and_saturation(colour: Any) -> tuple[float, float]:
    from matplotlib.colors import to_rgb

    rgb = np.array(to_rgb(colour))
    if np.ptp(rgb) == 0:  # A grey has no hue.
        return 0.0, 0.0
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = np.linalg.solve(_XYZ_TO_RGB, linear)
    u, v, scale = np.linalg.solve(_CHROMATICITY_TO_XYZ, xyz)
    offset = np.array([u, v]) / scale - _WHITE
    distance = np.linalg.norm(offset)
    (edge,) = _to_the_edge(offset[None] / distance, xyz[1:2])
    return float(np.arctan2(offset[1], offset[0])), float(min(distance / edge, 1))


def _to_the_edge(direction: np.ndarray, luminance: np.ndarray) -> np.ndarray:
    """How far from white, (k,), each direction goes before red, green or blue reaches 0 or 1."""
    # A channel is 0 or 1 along a line: the (u', v', 1) whose product with these is 0.
    at_zero = luminance[:, None, None] * (_XYZ_TO_RGB @ _CHROMATICITY_TO_XYZ)
    lines = np.concatenate([at_zero, at_zero - [0, 4, 0]], axis=1)
    distances = -(lines @ [*_WHITE, 1]) / np.einsum("klc,kc->kl", lines[..., :2], direction)
    return np.where(distances > 0, distances, np.inf).min(axis=1)
