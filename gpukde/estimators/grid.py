"""Regular grids: the `Grid` record, and the axes that a size and a window describe."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukde.engine.inputs import as_numbers

_DEFAULT_SIZES = {1: 1024, 2: 256, 3: 64, 4: 24}
#: The default window reaches this many bandwidths beyond the rows.
_MARGIN = 4


class Grid(NamedTuple):
    """Values on a regular grid.

    Attributes
    ----------
    axes : tuple of d ndarrays
        The nodes on each axis.
    values : ndarray of shape (len(axes[0]), ..., len(axes[-1]))
        values[i, j] belongs to the point (axes[0][i], axes[1][j]).
    """

    axes: tuple[np.ndarray, ...]
    values: np.ndarray


def make_axes(size: Any, window: Any, limits: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, ...]:
    """The axes of a grid. `limits`, (2, d), and `h`, (d,), give the default window."""
    d = len(h)
    sizes = _sizes(size, d)
    _check_memory(sizes)
    if window is None:
        ends = np.stack([limits[0] - _MARGIN * h, limits[1] + _MARGIN * h], axis=1)
    else:
        ends = np.atleast_2d(as_numbers(window, "window")).astype(np.float64)
        if ends.shape != (d, 2):
            raise ValueError(f"window has shape {ends.shape}; give {d} pair(s) of (low, high)")
        for k, (low, high) in enumerate(ends):
            if not -np.inf < low < high < np.inf:
                raise ValueError(f"window {k} is ({low}, {high}); give finite ends with low < high")
    return tuple(np.linspace(low, high, n) for (low, high), n in zip(ends, sizes, strict=True))


def _sizes(size: Any, d: int) -> list[int]:
    if size is None:
        if d not in _DEFAULT_SIZES:
            raise ValueError(f"a grid in {d} dimensions has no default size; pass size, or use pdf")
        size = _DEFAULT_SIZES[d]
    sizes = np.asarray(size)
    if sizes.shape not in [(), (d,)] or sizes.dtype.kind not in "iu" or (sizes < 1).any():
        raise ValueError(f"size is {size!r}; give one positive integer, or {d} of them")
    return np.broadcast_to(sizes, d).tolist()


def _check_memory(sizes: list[int]) -> None:
    nodes = math.prod(sizes)
    needed = nodes * 8 * (3 * len(sizes) + 4)  # The nodes, their ordered copies, and the values.
    if needed < 1 << 28:
        return
    import psutil

    available = psutil.virtual_memory().available
    if needed > available:
        raise ValueError(
            f"a grid of {' x '.join(map(str, sizes))} = {nodes:,} nodes needs about "
            f"{needed // 10**9:,} GB of memory and {available / 1e9:.1f} GB is free; "
            "use a smaller size"
        )
