"""The Numba backend: vectorised kernels on plain threads.

Numba's own thread pools abort on concurrent calls or kill forked children, so the kernels
release the GIL and run on those of `backends.threads`. The order in which terms are
added depends on the input alone, never on the number of threads.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpukde.backends.base import (
    Backend,
    Costs,
    Frame,
    Lattice,
    PolynomialTree,
    TileJob,
    Tree,
    coordinates,
    index_mask,
)
from gpukde.backends.depth_trees import DepthTree, in_whole_leaves, moments_shape
from gpukde.backends.numba_backend import (
    cells,
    depths,
    lattices,
    nearest,
    polynomials,
    products,
    sums,
)
from gpukde.backends.numba_backend.arguments import (
    aligned,
    compact,
    fixed_axes,
    frozen,
    monomial_table,
    space_for_positions,
    work_items,
)
from gpukde.backends.numba_backend.buffers import BLOCK
from gpukde.backends.numba_backend.lattice_primitives import LatticePrimitives
from gpukde.backends.numba_backend.sharing import (
    GRAIN,
    STEPS_GRAIN,
    TERMS_GRAIN,
)
from gpukde.backends.numba_backend.simd import fixed
from gpukde.backends.product_rows import ProductRows, rounded_up, screen_slack
from gpukde.backends.threads import run_all, slices
from gpukde.kernels import hilbert
from gpukde.kernels.compact import NEAR_EDGE
from gpukde.kernels.factors import packed

#: The buffer of sources takes about this many bytes, which leave room in a cache of 32 KiB.
_BUFFER_BYTES = 26_000
#: The bytes in a vector: two of the widest registers, so that their work overlaps.
_VECTOR_BYTES = 128
#: Searching a tree keeps one node for each level, and no tree has this many levels.
_MOST_LEVELS = 128
#: An FFT in place takes slabs of about so many nodes. A smaller lattice's copy costs little.
_SLAB_NODES = 1 << 18


class NumbaBackend(LatticePrimitives):
    name = "numba"
    xp = np
    tile = 128
    direct_tile = 256
    leaf = 64
    width = 32
    transforms_in_place = True
    costs = Costs(
        pair32=(0.11, 0.025),
        pair64=(0.35, 0.04),
        product=(0.05, 0.012),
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
        parts = min(self.n_jobs, keys.size // GRAIN)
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

    def rfftn_of(self, add: Callable[[np.ndarray], object], shape: tuple[int, ...]) -> np.ndarray:
        """The nodes borrow the memory of their spectrum, which is a little longer."""
        import scipy.fft

        nodes = math.prod(shape)
        if len(shape) == 1 or nodes < 2 * _SLAB_NODES:
            return super().rfftn_of(add, shape)
        spectrum = np.zeros((*shape[:-1], shape[-1] // 2 + 1), np.complex128)
        values = spectrum.view(np.float64).ravel()[:nodes].reshape(shape)
        add(values)
        # A slab's spectrum overwrites its own nodes and later ones, so the last slab goes first.
        for slab in reversed(slices(shape[0], nodes // _SLAB_NODES)):
            spectrum[slab] = scipy.fft.rfft(values[slab], workers=self.n_jobs)
        leading = range(len(shape) - 1)
        return scipy.fft.fftn(spectrum, axes=leading, workers=self.n_jobs, overwrite_x=True)

    def irfftn(self, spectrum: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        import scipy.fft

        return scipy.fft.irfftn(spectrum, shape, workers=self.n_jobs, overwrite_x=True)

    def part_of_irfftn(
        self, spectrum: np.ndarray, shape: tuple[int, ...], part: tuple[slice, ...]
    ) -> np.ndarray:
        """Axis by axis and in place, so that what is cut away takes neither time nor memory."""
        import scipy.fft

        if len(shape) == 1 or spectrum.size < GRAIN:
            return super().part_of_irfftn(spectrum, shape, part)
        for k, kept in enumerate(part[:-1]):
            spectrum = scipy.fft.ifft(spectrum, axis=k, workers=self.n_jobs, overwrite_x=True)
            spectrum = spectrum[*[slice(None)] * k, kept]
        out = np.empty((*spectrum.shape[:-1], len(range(shape[-1])[part[-1]])))

        def task(slab: slice) -> None:
            out[slab] = scipy.fft.irfft(spectrum[slab], shape[-1])[..., part[-1]]

        run_all(task, slices(len(out), out.size // (4 * GRAIN)), self.n_jobs)
        return out

    def bounds(self, rows: np.ndarray, frame: Frame, run: int) -> np.ndarray:
        d = rows.shape[1]
        out = np.empty((-(-len(rows) // run), 2, d))
        matrix = compact(frame.matrix)

        def task(part: slice) -> None:
            own = frozen(rows[part.start * run : part.stop * run])
            y = space_for_positions(d)
            lattices.bounds(
                own, frame.origin, matrix, run, out[part], fixed_axes(d), np.zeros(d), y
            )

        run_all(task, slices(len(out), min(self.n_jobs, len(rows) // (4 * GRAIN))), self.n_jobs)
        return out

    def tile_sums(self, job: TileJob, chosen: np.ndarray, edges: np.ndarray) -> None:
        tree, tiles = job.tree, job.tiles
        monomials, radial, rates, factors = job.summand
        d = tree.rows.shape[1]
        items = work_items(job, chosen, edges)
        itemsize = np.dtype(job.dtype).itemsize
        room = int(np.clip(_BUFFER_BYTES // ((d + 3) * itemsize), 256, 1024))
        # Rows an odd number of cache lines long do not compete for the same cache sets.
        room = room // 32 * 32 + 16
        run = partial(
            sums.tile_sums,
            rows=frozen(tree.rows),
            weights=tree.weights,
            boxes=tree.boxes,
            leaf=tree.leaf,
            matrix=compact(tree.frame.matrix),
            targets=frozen(tiles.rows),
            size=tiles.size,
            centres=tiles.centres,
            tile_boxes=tiles.boxes,
            cuts=tiles.cuts,
            shifts=job.shifts,
            skips=job.skips,
            monomials=monomial_table(monomials) if monomials else None,
            radial=None if radial is None else tuple(map(tuple, radial.astype(job.dtype))),
            rates=None if factors else np.array(rates, job.dtype),
            factors=packed(factors, d) if factors else None,
            sums=job.sums,
            radii=job.squared_radii,
            square_sums=job.square_sums,
            # Factors are slow to compile, so only the commonest d gets code of its own.
            axes=fixed_axes(0 if factors and d != 2 else d),
            lanes=fixed(_VECTOR_BYTES // itemsize),
        )

        def task(part: slice) -> None:
            run(
                items[part],
                scratch=aligned((d + 1, BLOCK)),
                x=aligned((d, tiles.size + 8), job.dtype),
                buffer=aligned((d + 3, room + 2 * BLOCK), job.dtype),
            )

        terms = len(chosen) * (tiles.size + 8) * int(edges[-1] - edges[0]) * job.summand.columns
        # Tiles differ widely in their work, so each thread gets many parts.
        parts = min(32 * self.n_jobs, terms // TERMS_GRAIN)
        run_all(task, slices(len(items), parts), self.n_jobs)

    def largest_terms(self, tree: Tree, targets: np.ndarray, skips: np.ndarray) -> np.ndarray:
        d = targets.shape[1]
        out = np.empty(len(targets))
        matrix = compact(tree.frame.matrix)
        places = np.ascontiguousarray(coordinates(np, targets, tree.frame).T)

        def task(part: slice) -> None:
            sums.largest_terms(
                rows=frozen(tree.rows),
                weights=tree.weights,
                boxes=tree.boxes,
                leaf=tree.leaf,
                matrix=matrix,
                targets=frozen(targets[part]),
                places=places[part],
                skips=skips[part],
                out=out[part],
                axes=fixed_axes(d),
                scratch=aligned((d + 1, BLOCK)),
                y=aligned((d, BLOCK)),
                half=np.zeros(d),
                stack=np.empty(_MOST_LEVELS, np.int64),
            )

        parts = min(4 * self.n_jobs, len(targets) * len(tree.rows) // STEPS_GRAIN)
        run_all(task, slices(len(targets), parts), self.n_jobs)
        return out

    def nearest(self, tree: Tree, targets: np.ndarray, count: int) -> np.ndarray:
        m, d = targets.shape
        width = _VECTOR_BYTES // targets.itemsize
        out = np.empty((count, m))

        def task(runs: slice) -> None:
            nearest.nearest(
                rows=frozen(tree.rows),
                boxes=tree.boxes,
                leaf=tree.leaf,
                targets=frozen(targets),
                first=runs.start * width,
                last=min(runs.stop * width, m),
                mask=index_mask(len(tree.rows)),
                out=out,
                axes=fixed_axes(d),
                lanes=fixed(width),
                x=aligned((d, width)),
                best=aligned((count, width)),
                fresh=aligned((tree.leaf, width)),
                stack=np.empty(_MOST_LEVELS, np.int64),
            )

        parts = min(4 * self.n_jobs, out.size // GRAIN)
        run_all(task, slices(-(-m // width), parts), self.n_jobs)
        return out

    def polynomial_sums(self, nodes: PolynomialTree, targets: np.ndarray) -> np.ndarray:
        tree, kernel, coefficients = nodes
        run = self.leaf  # Spatial order makes runs of this many targets compact.
        out = np.empty(len(targets))

        def task(runs: slice) -> None:
            part = slice(runs.start * run, runs.stop * run)
            polynomials.polynomial_sums(
                rows=frozen(tree.rows),
                weights=tree.weights,
                boxes=tree.boxes,
                leaf=tree.leaf,
                matrix=tree.frame.matrix,
                coefficients=coefficients,
                powers=kernel.powers,
                profile=kernel.in_depth or None,
                product=kernel.is_product or None,
                near_edge=NEAR_EDGE,
                targets=frozen(targets[part]),
                out=out[part],
                axes=fixed(kernel.d),
                lanes=fixed(run),
                x=aligned((kernel.d, run)),
                y=aligned((kernel.d, run)),
            )

        parts = min(8 * self.n_jobs, len(targets) * len(tree.rows) // TERMS_GRAIN)
        run_all(task, slices(-(-len(targets) // run), parts), self.n_jobs)
        return out

    def curve_keys(
        self, rows: np.ndarray, lattice: Lattice, bits: int, index_bits: int
    ) -> np.ndarray:
        n, d = rows.shape
        out = np.empty(n, np.int64)
        curve = *lattice, hilbert.table(d), bits, index_bits
        sizes = fixed(d), fixed(hilbert.levels_per_step(d))

        def task(part: slice) -> None:
            cells.curve_keys(frozen(rows[part]), part.start, *curve, out[part], *sizes)

        run_all(task, slices(n, min(self.n_jobs, n // GRAIN)), self.n_jobs)
        return out

    def row_table(
        self, rows: np.ndarray, weights: np.ndarray, index: np.ndarray, frame: Frame
    ) -> np.ndarray:
        d = rows.shape[1]
        out = aligned((d + 1, in_whole_leaves(len(index))))

        def task(part: slice) -> None:
            cells.row_table(frozen(rows), weights, index[part], part.start, *frame, out, fixed(d))

        self.by_chunk(task, len(index))
        return out

    def run_moments(self, table: np.ndarray, edges: np.ndarray) -> np.ndarray:
        out = aligned(moments_shape(table, edges))

        def task(runs: slice) -> None:
            cells.run_moments(table, edges, runs.start, runs.stop, out, fixed(len(table) - 1))

        run_all(task, slices(len(edges) - 1, table.shape[1] // (2 * GRAIN)), self.n_jobs)
        return out

    def depth_sums(
        self,
        tree: DepthTree,
        targets: np.ndarray,
        part: slice,
        tolerance: float,
        tile: int,
        out: np.ndarray,
    ) -> None:
        d = len(targets)
        m = part.stop - part.start

        def task(runs: slice) -> None:
            depths.depth_sums(
                tree.table,
                tree.boxes,
                tree.largest_range,
                targets,
                first=part.start + runs.start * depths.TILE,
                last=min(part.start + runs.stop * depths.TILE, part.stop),
                tile=tile,
                tolerance=tolerance,
                out=out,
                axes=fixed(d),
                powers=fixed(tree.power),
                scratch=aligned((2 * d + 7, depths.TILE)),
                rough=aligned((2 * d + 6, depths.TILE), np.float32),
            )

        # Tiles differ widely in their work, so each thread gets many parts.
        parts = min(32 * self.n_jobs, m * math.isqrt(tree.table.shape[1]) // STEPS_GRAIN)
        run_all(task, slices(-(-m // depths.TILE), parts), self.n_jobs)

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        width = products.PANEL // 2
        out = np.empty((rounded_up(len(a), products.STRIP), rounded_up(len(b), width)))
        factors = (frozen(np.ascontiguousarray(each)) for each in (a, b))
        products.product(*factors, out, fixed(width), aligned((a.shape[1], width)))
        return out[: len(a), : len(b)]

    def product_sums(
        self,
        targets: ProductRows,
        sources: ProductRows,
        blocks: np.ndarray,
        cut: float,
        is_mutual: bool,
    ) -> None:
        d = targets.d
        width = products.PANEL
        most_sources = int((blocks[:, 3] - blocks[:, 2]).max())

        def task(part: slice) -> None:
            products.product_sums(
                blocks[part],
                *(targets.rows, targets.rough, targets.notes),
                *(sources.rows, sources.rough, sources.notes),
                cut=cut,
                slack=screen_slack(d),
                is_mutual=is_mutual,
                lanes=fixed(width),
                half_lanes=fixed(width // 2),
                rough_panel=aligned((d, width), np.float32),
                rough_products=aligned((products.STRIP, width), np.float32),
                left_panel=aligned((d, width // 2)),
                right_panel=aligned((d, width // 2)),
                products=aligned((products.STRIP, width)),
                x_limits=aligned((2, width), np.float32),
                s_limits=aligned((2, most_sources), np.float32),
                passed=np.zeros(products.STRIP, np.int64),
                spare=np.zeros(width),
            )

        # A crowded block takes several times as long, so each thread gets many parts.
        run_all(task, slices(len(blocks), 8 * self.n_jobs), self.n_jobs)
