"""Regular grids: the `Grid` record, and the axes that a size and a window describe."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukde.bandwidth.spread import check_spread, has_spread
from gpukde.data.inputs import as_numbers, per_column
from gpukde.data.sample import Sample
from gpukde.data.window import bulk_limits, bulk_rows

#: The nodes of a default grid for one column.
LINE_NODES = 1024
_DEFAULT_SIZES = {1: LINE_NODES, 2: 256, 3: 64, 4: 24}
#: The default window reaches this many bandwidths beyond the rows.
_MARGIN = 4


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
    return limits + np.array([[-_MARGIN], [_MARGIN]]) * h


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
    limits = shown_limits(sample, h) if window is None else sample.limits
    return make_axes(*in_order(size, window, sample), around(limits, h))


def in_order(size: Any, window: Any, sample: Sample) -> tuple[Any, Any]:
    """A size and a window that a user gave, in the sample's column order and units."""
    return per_column(size, sample, "size"), per_column(window, sample, "window", pairs=True)


def window_for(window: Any, sample: Sample) -> np.ndarray:
    """A window that a user gave, (d, 2), in the sample's column order and units."""
    return as_window(per_column(window, sample, "window", pairs=True), sample.d)


def make_axes(size: Any, window: Any, default: np.ndarray) -> tuple[np.ndarray, ...]:
    """The axes of a grid. With no window they span the box `default`, (2, d)."""
    d = default.shape[1]
    if size is None and d not in _DEFAULT_SIZES:
        raise ValueError(f"a grid in {d} dimensions has no default size; pass size, or use pdf")
    sizes = as_counts(_DEFAULT_SIZES[d] if size is None else size, d, "size")
    check_memory(sizes)
    ends = default.T if window is None else as_window(window, d)
    return tuple(np.linspace(low, high, n) for (low, high), n in zip(ends, sizes, strict=True))


def as_window(window: Any, d: int) -> np.ndarray:
    """(d, 2)."""
    ends = np.atleast_2d(as_numbers(window, "window")).astype(np.float64)
    if ends.shape != (d, 2):
        raise ValueError(f"window has shape {ends.shape}; give {d} pair(s) of (low, high)")
    for k, (low, high) in enumerate(ends):
        if not -np.inf < low < high < np.inf:
            raise ValueError(f"window {k} is ({low}, {high}); give finite ends with low < high")
    return ends


def as_counts(given: Any, d: int, argument: str) -> list[int]:
    counts = np.asarray(given)
    if counts.shape not in [(), (d,)] or counts.dtype.kind not in "iu" or (counts < 1).any():
        raise ValueError(f"{argument} is {given!r}; give one positive integer, or {d} of them")
    return np.broadcast_to(counts, d).tolist()


def check_memory(sizes: list[int]) -> None:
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
