"""Arrays in the forms that the Numba kernels take, and space for them to work in."""

import numpy as np

from gpukde.backends.base import TileJob
from gpukde.backends.numba_backend import lattices
from gpukde.backends.numba_backend.buffers import UNROLLED_AXES
from gpukde.backends.numba_backend.simd import Fixed, fixed
from gpukde.kernels.gaussian import Monomial

_CACHE_LINE = 64


def work_items(job: TileJob, chosen: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A row for each chosen tile and each piece of the sources, as `sums.tile_sums` takes them."""
    items: np.ndarray = np.empty((len(chosen), len(edges) - 1, 5), np.int64)
    items[..., 0] = chosen[:, None]
    items[..., 1] = np.arange(len(edges) - 1)
    items[..., 2] = edges[:-1]
    items[..., 3] = edges[1:]
    items[..., 4] = -1 if job.positions is None else job.positions[chosen, None]
    return items.reshape(-1, 5)


def monomial_table(monomials: tuple[Monomial, ...]) -> np.ndarray:
    """The monomials' axes, one row each, followed by at least two of -1."""
    table = np.full((len(monomials), max(map(len, monomials)) + 2), -1, np.int64)
    for row, monomial in zip(table, monomials, strict=True):
        row[: len(monomial)] = monomial
    return table


def fixed_axes(d: int) -> Fixed:
    """An entry for each axis, or none if there are too many to unroll."""
    return fixed(d if d <= UNROLLED_AXES else 0)


def compact(matrix: np.ndarray) -> np.ndarray:
    """The matrix as the kernels take it: a large diagonal one as its diagonal, (1, d)."""
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    if is_diagonal and len(matrix) > UNROLLED_AXES:
        return matrix.diagonal()[None].copy()
    return matrix


def frozen(rows: np.ndarray) -> np.ndarray:
    """A read-only view, so that users' read-only arrays need no compilation of their own."""
    view = rows.view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, int], dtype: type[np.floating] = np.float64) -> np.ndarray:
    """Zeros that start on a cache line."""
    size = shape[0] * shape[1]
    itemsize = np.dtype(dtype).itemsize
    block = np.zeros(size + _CACHE_LINE // itemsize, dtype)
    start = -block.ctypes.data % _CACHE_LINE // itemsize
    return block[start : start + size].reshape(shape)


def space_for_positions(d: int) -> np.ndarray:
    """Space for a lattice kernel to locate a block of rows."""
    return aligned((2 * d, lattices.BLOCK))
