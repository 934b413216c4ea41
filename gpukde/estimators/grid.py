"""Regular grids: the `Grid` record, and the axes that a size and a window describe."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukde.bandwidth.spread import check_spread, has_spread
from gpukde.data.inputs import as_numbers, per_column
from gpukde.data.sample import Sample
from gpukde.data.window import bulk_limits, bulk_rows

#: The nodes of a default grid for one column.
LINE_NODES = 1024
#: The nodes on each axis of a default grid, by dimension.
_DEFAULT_SIZES = {1: LINE_NODES, 2: 256, 3: 64, 4: 24}
#: The default window reaches this many bandwidths beyond the rows.
MARGIN = 4
#: A grid that needs fewer bytes than this is made without asking how much memory is free.
_SMALL_BYTES = 1 << 28


class Grid(NamedTuple):
    """Values on a regular grid.

    Attributes
    ----------
    axes : tuple of d ndarrays
        The nodes on each axis.
    values : ndarray of shape (len(axes[0]), ..., len(axes[-1]))
        ``values[i, j]`` belongs to the point ``(axes[0][i], axes[1][j])``.
    """

    axes: tuple[np.ndarray, ...]
    values: np.ndarray


def around(limits: np.ndarray, h: np.ndarray) -> np.ndarray:
    """The box, (2, d), that holds all but a trace of a Gaussian estimate."""
    return limits + np.array([[-MARGIN], [MARGIN]]) * h


def enclosing(windows: Any) -> np.ndarray:
    """The least window, (d, 2), that holds all of these, (k, d, 2)."""
    return np.column_stack([np.min(windows, axis=(0, 2)), np.max(windows, axis=(0, 2))])


def shown_limits(sample: Sample, h: np.ndarray) -> np.ndarray:
    """The limits, (2, d), of the rows that a grid of the default size shows at bandwidths h."""
    return bulk_limits(sample, h, _DEFAULT_SIZES.get(sample.d, min(_DEFAULT_SIZES.values())))


def spread_bulk(sample: Sample, nodes: int = 0, form: str = "diagonal") -> Sample:
    """The rows on which to measure a spread: the bulk, unless it has none."""
    bulk = bulk_rows(sample, nodes)
    if has_spread(bulk, form):
        return bulk
    check_spread(sample, form)
    return sample


def grid_axes(sample: Sample, h: np.ndarray, size: Any, window: Any) -> tuple[np.ndarray, ...]:
    """The axes of a grid for a Gaussian estimate with bandwidths h, by default on its bulk."""
    return make_axes(sample, size, window, lambda: around(shown_limits(sample, h), h))


def window_for(window: Any, sample: Sample) -> np.ndarray:
    """A window that a user gave, (d, 2), in the sample's column order and units."""
    window = per_column(window, sample, "window", pairs=True)
    ends = np.atleast_2d(as_numbers(window, "window")).astype(np.float64)
    if ends.shape != (sample.d, 2):
        raise ValueError(f"window has shape {ends.shape}; give {sample.d} pair(s) of (low, high)")
    for k, (low, high) in enumerate(ends):
        if not -np.inf < low < high < np.inf:
            raise ValueError(f"window {k} is ({low}, {high}); give finite ends with low < high")
    return ends


def make_axes(
    sample: Sample, size: Any, window: Any, default_window: Callable[[], np.ndarray]
) -> tuple[np.ndarray, ...]:
    """The axes of a grid. The default window, (2, d), is found only if none is given."""
    d = sample.d
    if size is None and d not in _DEFAULT_SIZES:
        raise ValueError(f"a grid in {d} dimensions has no default size; pass size, or use pdf")
    sizes = counts_for(_DEFAULT_SIZES[d] if size is None else size, sample, "size")
    check_memory(sizes)
    ends = default_window().T if window is None else window_for(window, sample)
    return tuple(np.linspace(low, high, n) for (low, high), n in zip(ends, sizes, strict=True))


def counts_for(given: Any, sample: Sample, argument: str) -> list[int]:
    """A positive integer for each column, from what a user gave."""
    d = sample.d
    given = per_column(given, sample, argument)
    counts = np.asarray(given)
    if counts.shape not in [(), (d,)] or counts.dtype.kind not in "iu" or (counts < 1).any():
        raise ValueError(f"{argument} is {given!r}; give one positive integer, or {d} of them")
    return np.broadcast_to(counts, d).tolist()


def check_memory(sizes: list[int]) -> None:
    """Refuse a grid that would not fit in the free memory."""
    nodes = math.prod(sizes)
    needed = nodes * 8 * (3 * len(sizes) + 4)  # The nodes, their ordered copies, and the values.
    if needed < _SMALL_BYTES:
        return
    import psutil

    available = psutil.virtual_memory().available
    if needed > available:
        raise ValueError(
            f"a grid of {' x '.join(map(str, sizes))} = {nodes:,} nodes needs about "
            f"{needed // 10**9:,} GB of memory and {available / 1e9:.1f} GB is free; "
            "use a smaller size"
        )
