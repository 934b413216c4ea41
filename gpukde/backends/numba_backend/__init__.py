"""The Numba backend: vectorised kernels on plain threads.

Numba's own thread pools abort on concurrent calls or kill forked children, so the kernels
release the GIL and run on threads that live for one call. The order in which terms are
added depends on the input alone, never on the number of threads.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpukde.backends.base import (
    Backend,
    Costs,
    Frame,
    Lattice,
    TileJob,
    Tree,
    coordinates,
)
from gpukde.backends.numba_backend import lattices, sums
from gpukde.backends.numba_backend.buffers import BLOCK, UNROLLED_AXES
from gpukde.backends.numba_backend.simd import Fixed, fixed
from gpukde.backends.threads import run_all, slices
from gpukde.kernels import splines
from gpukde.kernels.factors import Argument, Factor, packed
from gpukde.kernels.gaussian import Monomial

#: Rows below which a cheap pass is not worth another thread.
_GRAIN = 1 << 15


class NumbaBackend(Backend):
    name = "numba"
    xp = np
    tile, direct_tile, leaf, width = 128, 256, 64, 32
    costs = Costs(
        pair32=(0.11, 0.025),
        pair64=(0.35, 0.04),
        load=(0.6, 0.45),
        order=(10, 25),
        spline=(3.5, 0.1),
        line=1.4,
        scatter=(10, 0.55),
        node=8,
        call=150e3,
    )

    def __init__(self, n_jobs: int) -> None:
        self.n_jobs = n_jobs

    def by_chunk(self, task: Callable[[slice], object], n: int) -> None:
        run_all(task, slices(n, n // (2 * self.chunk)), self.n_jobs)

    def side_by_side(self, task: Callable[[Backend, Any], Any], items: list[Any]) -> list[Any]:
        return run_all(partial(task, NumbaBackend(1)), items, self.n_jobs)

    def take(self, array: np.ndarray, index: np.ndarray) -> np.ndarray:
        out = np.empty((len(index), *array.shape[1:]), array.dtype)
        # In its default mode, take writes to a buffer first.
        self.by_chunk(lambda part: array.take(index[part], 0, out[part], "clip"), len(index))
        return out

    def sort(self, keys: np.ndarray) -> None:
        parts = min(self.n_jobs, keys.size // _GRAIN)
        if len(keys) > 1:
            run_all(lambda part: keys[part].sort(axis=1), slices(len(keys), parts), self.n_jobs)
            return
        pieces = slices(keys.size, parts)
        if len(pieces) > 1:
            keys[0].partition([piece.start for piece in pieces[1:]])
        run_all(lambda piece: keys[0, piece].sort(), pieces, self.n_jobs)

    def rfftn(self, values: np.ndarray) -> np.ndarray:
        import scipy.fft

        return scipy.fft.rfftn(values, workers=self.n_jobs)

    def irfftn(self, spectrum: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        import scipy.fft

        return scipy.fft.irfftn(spectrum, shape, workers=self.n_jobs, overwrite_x=True)

    def bounds(self, rows: np.ndarray, frame: Frame, run: int) -> np.ndarray:
        d = rows.shape[1]
        out = np.empty((-(-len(rows) // run), 2, d))
        matrix = _compact(frame.matrix)

        def task(part: slice) -> None:
            own = _frozen(rows[part.start * run : part.stop * run])
            lattices.bounds(
                own, frame.origin, matrix, run, out[part], _axes(d), np.zeros(d), _positions(d)
            )

        run_all(task, slices(len(out), min(self.n_jobs, len(rows) // (4 * _GRAIN))), self.n_jobs)
        return out

    def tile_sums(self, job: TileJob, chosen: np.ndarray, edges: np.ndarray) -> None:
        tree, tiles, (monomials, radial, rates, factors) = job.tree, job.tiles, job.summand
        d, itemsize = tree.rows.shape[1], np.dtype(job.dtype).itemsize
        items: np.ndarray = np.empty((len(chosen), len(edges) - 1, 5), np.int64)
        items[..., 0], items[..., 1] = chosen[:, None], np.arange(len(edges) - 1)
        items[..., 2], items[..., 3] = edges[:-1], edges[1:]
        items[..., 4] = -1 if job.positions is None else job.positions[chosen, None]
        items = items.reshape(-1, 5)
        table = _monomial_table(monomials) if monomials else None
        coefficients = None if radial is None else tuple(map(tuple, radial.astype(job.dtype)))
        # Rows an odd number of cache lines long do not compete for the same cache sets.
        room = int(np.clip(26_000 // ((d + 3) * itemsize), 256, 1024)) // 32 * 32 + 16

        formula = packed(factors, d) if factors else None
        matrix = _compact(tree.frame.matrix)

        def task(part: slice) -> None:
            sums.tile_sums(
                items[part],
                _frozen(tree.rows),
                tree.weights,
                tree.boxes,
                tree.leaf,
                matrix,
                _frozen(tiles.rows),
                tiles.size,
                tiles.centres,
                tiles.boxes,
                tiles.cuts,
                job.shifts,
                job.skips,
                table,
                coefficients,
                None if factors else np.array(rates, job.dtype),
                formula,
                job.sums,
                job.radii,
                job.square_sums,
                _axes(0 if factors and d != 2 else d),
                fixed(128 // itemsize),
                _aligned((d + 1, BLOCK)),
                _aligned((d, tiles.size + 8), job.dtype),
                _aligned((d + 3, room + 2 * BLOCK), job.dtype),
            )

        work = len(chosen) * (tiles.size + 8) * int(edges[-1] - edges[0]) * job.summand.columns
        run_all(task, slices(len(items), min(32 * self.n_jobs, work >> 22)), self.n_jobs)

    def largest_terms(self, tree: Tree, targets: np.ndarray, skips: np.ndarray) -> np.ndarray:
        d = targets.shape[1]
        out = np.empty(len(targets))
        matrix = _compact(tree.frame.matrix)
        places = np.ascontiguousarray(coordinates(np, targets, tree.frame).T)

        def task(part: slice) -> None:
            sums.largest_terms(
                _frozen(tree.rows),
                tree.weights,
                tree.boxes,
                tree.leaf,
                matrix,
                _frozen(targets[part]),
                places[part],
                skips[part],
                out[part],
                _axes(d),
                _aligned((d + 1, BLOCK)),
                _aligned((d, BLOCK)),
                np.zeros(d),
                np.empty(128, np.int64),
            )

        parts = min(4 * self.n_jobs, len(targets) * len(tree.rows) >> 20)
        run_all(task, slices(len(targets), parts), self.n_jobs)
        return out

    def spread(
        self, rows: np.ndarray, weights: np.ndarray, lattice: Lattice, order: int, out: np.ndarray
    ) -> None:
        def add(rows: np.ndarray, weights: np.ndarray, low: int, high: int, to: np.ndarray) -> None:
            lattices.spread(
                rows,
                weights,
                *lattice,
                splines.coefficients(order),
                low,
                high,
                to,
                fixed(order),
                _positions(out.ndim),
            )

        self._accumulate(
            add, rows, weights, lattice if out.ndim > 1 else None, order**out.ndim, out
        )

    def gather(
        self,
        rows: np.ndarray,
        values: np.ndarray,
        guard: np.ndarray,
        lattice: Lattice,
        order: int,
        out: np.ndarray,
    ) -> None:
        def task(part: slice) -> None:
            lattices.gather(
                _frozen(rows[part]),
                values,
                guard.ravel(),
                *lattice,
                splines.coefficients(order),
                out[part],
                fixed(order),
                _positions(values.ndim),
            )

        run_all(task, slices(len(rows), min(4 * self.n_jobs, len(rows) // _GRAIN)), self.n_jobs)

    def scatter(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        lattice: Lattice,
        whiten: np.ndarray,
        cut: float,
        dtype: type[np.floating],
        factor: Factor | None,
        out: np.ndarray,
    ) -> None:
        d = out.ndim
        matrix = np.eye(3)
        matrix[-d:, -d:] = whiten
        padded = np.zeros((*(1,) * (3 - d), *out.shape[:-1], out.shape[-1] + 8))

        def add(rows: np.ndarray, weights: np.ndarray, low: int, high: int, to: np.ndarray) -> None:
            lattices.scatter(
                rows,
                weights,
                *lattice,
                matrix,
                cut,
                np.arange(8, dtype=dtype),
                tuple(map(tuple, factor.profile.table)) if factor else None,
                factor is not None and factor.argument == Argument.LENGTH,
                low,
                high,
                to,
                fixed(d),
                _positions(d),
            )

        self._accumulate(add, rows, weights, lattice if d == 3 else None, 8**d, padded)
        out += padded[..., :-8].reshape(out.shape)

    def moments(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        origin: float,
        scale: float,
        splits: np.ndarray,
        out: np.ndarray,
    ) -> None:
        def add(rows: np.ndarray, weights: np.ndarray, low: int, high: int, to: np.ndarray) -> None:
            lattices.moments(rows, weights, origin, scale, tuple(splits), to, fixed(out.shape[2]))

        self._accumulate(add, rows, weights, None, out.shape[2], out)

    def _accumulate(
        self,
        add: Callable[[np.ndarray, np.ndarray, int, int, np.ndarray], None],
        rows: np.ndarray,
        weights: np.ndarray,
        lattice: Lattice | None,
        stencil: int,
        out: np.ndarray,
    ) -> None:
        """Run `add` on several threads without two of them writing to one node.

        Rows are split among private copies of a small lattice, whose number is set by the
        input. With `lattice`, further threads take slabs of a copy, which changes no node's sum.
        """
        most = min(16, len(rows) // _GRAIN, len(rows) * stencil // (48 * out.size))
        most = min(most, (1 << 24) // out.size)
        parts = slices(len(rows), 1 << max(most, 1).bit_length() - 1)
        edges = [0, len(out)]
        n_slabs = min(self.n_jobs // len(parts), len(rows) * stencil >> 20)
        if lattice is not None and n_slabs > 1:
            y = coordinates(np, rows[:: len(rows) // 1000 + 1], Frame(*lattice[:2]))[0]
            inner = np.quantile(y + lattice.offset[0], np.arange(1, n_slabs) / n_slabs) + 2
            edges[1:1] = np.clip(inner, 0, len(out)).astype(int).tolist()
        copies = [out] + [np.zeros(out.shape) for _ in parts[1:]]

        def task(job: tuple[slice, np.ndarray, tuple[int, int]]) -> None:
            part, copy, (low, high) = job
            add(
                _frozen(rows[part]), weights[part] if len(weights) > 1 else weights, low, high, copy
            )

        jobs = [
            (*pair, slab) for pair in zip(parts, copies, strict=True) for slab in pairwise(edges)
        ]
        run_all(task, jobs, self.n_jobs)
        for copy in copies[1:]:
            out += copy


def _monomial_table(monomials: tuple[Monomial, ...]) -> np.ndarray:
    """The monomials' axes, one row each, followed by at least two of -1."""
    table = np.full((len(monomials), max(map(len, monomials)) + 2), -1, np.int64)
    for row, monomial in zip(table, monomials, strict=True):
        row[: len(monomial)] = monomial
    return table


def _axes(d: int) -> Fixed:
    return fixed(d if d <= UNROLLED_AXES else 0)


def _compact(matrix: np.ndarray) -> np.ndarray:
    """The matrix as the kernels take it: a large diagonal one as its diagonal, (1, d)."""
    if len(matrix) > UNROLLED_AXES and np.count_nonzero(matrix) == np.count_nonzero(
        matrix.diagonal()
    ):
        return matrix.diagonal()[None].copy()
    return matrix


def _frozen(rows: np.ndarray) -> np.ndarray:
    """A read-only view, so that users' read-only arrays need no compilation of their own."""
    view = rows.view()
    view.flags.writeable = False
    return view


def _aligned(shape: tuple[int, int], dtype: type[np.floating] = np.float64) -> np.ndarray:
    """Zeros that start on a cache line."""
    size, itemsize = shape[0] * shape[1], np.dtype(dtype).itemsize
    block = np.zeros(size + 16, dtype)
    start = -block.ctypes.data % 64 // itemsize
    return block[start : start + size].reshape(shape)


def _positions(d: int) -> np.ndarray:
    return _aligned((2 * d, lattices.BLOCK))
