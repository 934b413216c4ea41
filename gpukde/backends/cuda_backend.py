"""The CUDA backend: the templates in kernels_cuda/, compiled by CuPy on first use."""

import ctypes
import os
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from gpukde.backends.base import (
    LARGEST_EXPONENT,
    UNDERFLOWS,
    Array,
    Backend,
    Costs,
    Frame,
    Lattice,
    PolynomialTree,
    TileJob,
    Tree,
    index_mask,
)
from gpukde.backends.cuda_instances import TYPES, batches, listed, sums_instance
from gpukde.backends.cuda_products import BlockSums
from gpukde.backends.depth_trees import DEPTH_ERROR, LEAF, DepthTree, moments_shape
from gpukde.backends.product_rows import ProductRows
from gpukde.backends.rates import ESTIMATED, costs_of
from gpukde.kernels import hilbert, splines
from gpukde.kernels.compact import NEAR_EDGE
from gpukde.kernels.factors import PASSENGER, Factor, packed
from gpukde.kernels.gaussian import exp2_coefficients

#: The threads in a block, which is also the targets in a tile and the sources in a leaf.
THREADS = 256
#: A block takes at least so many sources for a tile, or for a lone target.
_LEAST_PIECE = THREADS
_LEAST_LONE_PIECE = 8 * THREADS
#: cuFFT's plans hold work areas as large as their arrays. Those kept take at most so many bytes.
MOST_PLAN_BYTES = 1 << 28
#: The headers that each file needs, besides common.cuh.
_HEADERS = {"sums.cu": ["totals.cuh"]}


def load_cupy() -> ModuleType:
    # CuPy takes up to a second to import, which a machine with no driver should not pay.
    ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    import cupy

    return cupy


def why_unavailable() -> str | None:
    try:
        cupy = load_cupy()
    except OSError as error:
        return f"no NVIDIA driver loads ({error}); it needs an NVIDIA GPU and its driver"
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else "does not import"
        return f"CuPy {state}; install gpukde with the extra cuda12 or cuda13, to suit the driver"
    try:
        process = _first_contact(cupy)
    except Exception as error:  # CuPy's errors for missing parts have no common class.
        detail = " ".join(str(error).split())
        return f"CuPy cannot use a GPU ({detail}); it needs an NVIDIA GPU and its driver"
    if process != os.getpid():
        return "CUDA does not survive a fork; start child processes with 'spawn'"
    return None


@cache
def _first_contact(cupy: ModuleType) -> int:
    """The process that started CUDA. A failure raises, and so is not remembered: it may pass."""
    cupy.cuda.runtime.getDeviceCount()
    float(cupy.ones(2).sum())  # Needs a context and the compiler.
    return os.getpid()


def is_out_of_memory(error: Exception) -> bool:
    """CuPy's pool, CUDA, cuFFT and cuBLAS each have their own class of error for it."""
    return any(words in str(error).lower() for words in ("out of memory", "alloc_failed"))


def source_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    # A wheel holds the folder inside the package, and a checkout beside it.
    folders = package / "kernels_cuda", package.parent / "kernels_cuda"
    return next(folder for folder in folders if folder.is_dir())


def source(file: str) -> str:
    """The whole text to compile for one of the .cu files."""
    constants = {
        "THREADS": THREADS,
        "UNDERFLOWS": UNDERFLOWS,
        "LARGEST_EXPONENT": LARGEST_EXPONENT,
        "NEAR_EDGE": NEAR_EDGE,
        "DEPTH_LEAF": LEAF,
        "DEPTH_ERROR": DEPTH_ERROR,
        "PASSENGER": PASSENGER,
        "EXP2_COEFFICIENTS": listed(*exp2_coefficients(64)),
    }
    defines = [f"#define {name} {value}" for name, value in constants.items()]
    names = "common.cuh", *_HEADERS.get(file, ()), file
    texts = [(source_folder() / name).read_text(encoding="utf-8") for name in names]
    return "\n".join(defines + texts)


@cache
def _kernel(cupy: ModuleType, device: int, file: str, name: str) -> Any:
    module = cupy.RawModule(code=source(file), options=("--std=c++17",), name_expressions=[name])
    return module.get_function(name)


class CudaBackend(Backend):
    name = "cuda"
    tile = direct_tile = leaf = THREADS
    width = 2048
    product_block = (6144, 6144)  # Its float64 products take 300 MB.
    chunk = 1 << 22
    workspace = 1 << 27
    adds_atomically = True
    plans_slowly = True

    def __init__(self, costs: Costs | None = None) -> None:
        self.costs = costs or costs_of(ESTIMATED)
        self.xp = load_cupy()

    @property
    def key(self) -> str:
        return f"cuda:{self.xp.cuda.runtime.getDevice()}"

    def to_device(self, array: np.ndarray) -> Array:
        return self.xp.asarray(np.ascontiguousarray(array))

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def free_bytes(self) -> float:
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        limit = pool.get_limit()
        return min(free, limit - pool.used_bytes()) if limit else free

    def wait(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def rfftn(self, values: Array) -> Array:
        spectrum = super().rfftn(values)
        self.drop_plans(MOST_PLAN_BYTES)
        return spectrum

    def irfftn(self, spectrum: Array, shape: tuple[int, ...]) -> Array:
        spectrum = self.xp.ascontiguousarray(spectrum)
        height, width, length = (1, 1, *spectrum.shape)[-3:]
        planes = 1 if shape[-1] % 2 else 2  # An odd length has no frequency of half a cycle.
        grid = *_blocks(height * width), planes
        arguments = spectrum.view(np.float64), height, width, length
        self._queue("arrays.cu", "make_hermitian", grid, arguments)
        values = super().irfftn(spectrum, shape)
        self.drop_plans(MOST_PLAN_BYTES)
        return values

    def drop_plans(self, most_bytes: int = 1) -> None:
        """Drop the oldest FFT plans until the rest fit."""
        plans = self.xp.fft.config.get_plan_cache()
        if plans.get_curr_memsize() > most_bytes:
            # A limit that stayed would make CuPy refuse any larger transform, the user's too.
            limit = plans.get_memsize()
            plans.set_memsize(most_bytes)
            plans.set_memsize(limit)

    def power_spectrum(
        self,
        spectrum: Array,
        frequencies: list[np.ndarray],
        factors: list[np.ndarray],
        highest: float,
    ) -> tuple[Array, Array]:
        d = spectrum.ndim
        *leading, last = frequencies
        # Frequencies rise along the last axis, so each line keeps its first few.
        firsts = np.stack(np.meshgrid(*leading, [0.0], indexing="ij"), axis=-1).reshape(-1, d)
        counts = np.searchsorted(last**2, highest**2 - (firsts**2).sum(axis=1), side="right")
        starts = np.append(0, np.cumsum(counts))
        line_factors = np.prod(np.meshgrid(*factors[:-1], [1.0], indexing="ij"), axis=0)
        rows = self.xp.empty((int(starts[-1]), d))
        power = self.xp.empty(len(rows))
        numbers = self.xp.ascontiguousarray(spectrum).view(np.float64)
        given = numbers, int(spectrum.dtype.kind == "c"), len(firsts), len(last), d
        arguments = *given, starts, firsts, line_factors, last, factors[-1], rows, power
        self._queue("arrays.cu", "powers", _blocks(spectrum.size), arguments)
        return rows, power

    def bounds(self, rows: Array, frame: Frame, run: int) -> Array:
        n, d = rows.shape
        out = self.xp.empty((-(-n // run), 2, d))
        self._queue("arrays.cu", "bounds", (len(out),), (rows, n, d, *frame, run, out))
        return out

    def tile_sums(self, job: TileJob, chosen: np.ndarray, edges: np.ndarray) -> None:
        tree = job.tree
        tiles = job.tiles
        summand = job.summand
        d = tree.rows.shape[1]
        positions = np.full(len(tiles.cuts), -1) if job.positions is None else job.positions
        if summand.factors:
            table = packed(summand.factors, d)
        else:
            table = np.zeros(1) if summand.radial is None else summand.radial
        edges = self._pieces(int(edges[0]), int(edges[-1]), len(chosen), tiles.size)
        stride = 1 + len(summand.monomials)
        for first_rate, offset, batch in batches(summand, d):
            # The lines of SUM_PARAMETERS in sums.cu.
            whitener = _whitener(tree.frame.matrix)
            sources = tree.rows, *_with_step(tree.weights), *_boxes(tree), *whitener
            targets = tiles.rows, len(tiles.rows), tiles.centres, tiles.boxes, tiles.cuts
            work = job.shifts, positions, job.skips, chosen, edges
            terms = table, np.array(batch.rates)
            layout = first_rate * stride, stride, offset, summand.columns
            results = job.sums, job.squared_radii, job.square_sums
            arguments = *sources, *targets, *work, *terms, *layout, *results
            grid = len(chosen), len(edges) - 1
            self._queue("sums.cu", sums_instance(job._replace(summand=batch)), grid, arguments)

    def largest_terms(self, tree: Tree, targets: Array, skips: Array) -> Array:
        m, d = targets.shape
        out = self.xp.empty(m)
        sources = *_weighted(tree.rows, tree.weights), *_boxes(tree), tree.frame.origin
        arguments = *sources, *_whitener(tree.frame.matrix), targets, skips, m, out
        self._launch("sums.cu", f"largest_terms<{d}>", _blocks(m), arguments)
        return out

    def nearest(self, tree: Tree, targets: Array, count: int) -> Array:
        m, d = targets.shape
        n = len(tree.rows)
        out = self.xp.empty((count, m))
        arguments = tree.rows, n, *_boxes(tree), targets, m, index_mask(n), count, out
        self._launch("sums.cu", f"nearest<{d}>", _blocks(m), arguments)
        return out

    def polynomial_sums(self, nodes: PolynomialTree, targets: Array) -> Array:
        tree, kernel, coefficients = nodes
        m = len(targets)
        out = self.xp.empty(m)
        sources = *_weighted(tree.rows, tree.weights), *_boxes(tree), tree.frame.matrix
        polynomials = coefficients, kernel.powers, len(kernel.powers)
        arguments = *sources, *polynomials, np.array(kernel.in_depth or [1.0]), targets, m, out
        form = listed(kernel.d, len(kernel.in_depth), str(kernel.is_product).lower())
        self._launch("polynomials.cu", f"polynomial_sums<{form}>", _blocks(m), arguments)
        return out

    def curve_keys(self, rows: Array, lattice: Lattice, bits: int, index_bits: int) -> Array:
        n, d = rows.shape
        out = self.xp.zeros(n, np.int64)
        arguments = rows, n, *lattice, hilbert.table(d), bits, index_bits, out
        name = f"curve_keys<{d}, {hilbert.levels_per_step(d)}>"
        self._queue("depths.cu", name, _blocks(n), arguments)
        return out

    def run_moments(self, table: Array, edges: Array) -> Array:
        out = self.xp.zeros(moments_shape(table, edges))
        runs = len(edges) - 1
        arguments = table, table.shape[1], edges, runs, out, out.shape[1]
        self._queue("depths.cu", f"run_moments<{len(table) - 1}>", _blocks(runs), arguments)
        return out

    def depth_sums(
        self, tree: DepthTree, targets: Array, part: slice, tolerance: float, tile: int, out: Array
    ) -> None:
        sources = tree.table, tree.table.shape[1], tree.boxes, tree.boxes.shape[2] // 2
        arguments = *sources, targets, targets.shape[1], part.start, part.stop, tolerance, out
        form = listed(len(targets), tree.power, str(tree.has_cells).lower())
        self._launch("depths.cu", f"depth_sums<{form}>", _blocks(part.stop - part.start), arguments)

    def product(self, a: Array, b: Array) -> Array:
        return a @ b.T

    def product_sums(
        self,
        targets: ProductRows,
        sources: ProductRows,
        blocks: np.ndarray,
        cut: float,
        is_mutual: bool,
    ) -> None:
        sums = BlockSums(self.xp, self._launch, THREADS, targets, sources, cut)
        for block in blocks.tolist():
            sums.add(block, is_mutual)

    def spread(self, rows: Array, weights: Array, lattice: Lattice, order: int, out: Array) -> None:
        window = splines.coefficients(order)
        arguments = *_weighted(rows, weights), *_nodes(lattice, out), window, out
        self._queue("lattices.cu", f"spread<{out.ndim}, {order}>", _blocks(len(rows)), arguments)

    def gather(
        self, rows: Array, values: Array, guard: Array, lattice: Lattice, order: int, out: Array
    ) -> None:
        window = splines.coefficients(order)
        source = values, *_with_step(guard.ravel()), *_nodes(lattice, values)
        arguments = rows, len(rows), *source, window, out
        name = f"gather<{values.ndim}, {order}>"
        self._queue("lattices.cu", name, _blocks(len(rows)), arguments)

    def scatter(
        self,
        rows: Array,
        weights: Array,
        lattice: Lattice,
        whiten: np.ndarray,
        cut: float,
        dtype: type[np.floating],
        factor: Factor | None,
        out: Array,
    ) -> None:
        kernel = whiten, float(cut), packed([factor] if factor else [], 0)
        arguments = *_weighted(rows, weights), *_nodes(lattice, out), *kernel, out
        name = f"scatter<{TYPES[dtype]}, {out.ndim}>"
        self._queue("lattices.cu", name, _blocks(len(rows)), arguments)

    def moments(
        self,
        rows: Array,
        weights: Array,
        origin: float,
        scale: float,
        splits: np.ndarray,
        out: Array,
    ) -> None:
        cells, parts, powers = out.shape
        arguments = *_weighted(rows, weights), origin, scale, splits, parts, cells, out
        self._queue("lattices.cu", f"moments<{powers}>", _blocks(len(rows)), arguments)

    def _pieces(self, low: int, high: int, tiles: int, size: int) -> np.ndarray:
        """Edges that cut these sources into enough pieces for so many tiles to fill the card."""
        least = _LEAST_LONE_PIECE if size == 1 else _LEAST_PIECE
        pieces = max(1, min(self.width // tiles, (high - low) // least))
        return low + np.arange(pieces + 1) * (high - low) // pieces

    def _launch(
        self, file: str, name: str, grid: tuple[int, ...], arguments: tuple[Any, ...]
    ) -> None:
        """Run a kernel and wait, so that Ctrl-C is seen between launches."""
        self._queue(file, name, grid, arguments)
        self.wait()

    def _queue(
        self, file: str, name: str, grid: tuple[int, ...], arguments: tuple[Any, ...]
    ) -> None:
        """Start a kernel on the current stream. The arrays from the host go up in one copy."""
        kernel = _kernel(self.xp, self.xp.cuda.runtime.getDevice(), file, name)
        values = list(map(_checked, arguments))
        on_host = {k: value for k, value in enumerate(values) if isinstance(value, np.ndarray)}
        if on_host:
            words = [value.ravel().view(np.int64) for value in on_host.values()]
            rest = self.to_device(np.concatenate(words))
            for k, value in on_host.items():
                values[k] = rest[: value.size].view(value.dtype)
                rest = rest[value.size :]
        kernel(grid, (THREADS,), tuple(values))


def _checked(argument: Any) -> Any:
    """Raw launches check nothing. Every parameter is a 64-bit number or points to them."""
    if isinstance(argument, int | float):
        return np.int64(argument) if isinstance(argument, int) else np.float64(argument)
    is_strided = not (isinstance(argument, np.ndarray) or argument.flags.c_contiguous)
    if is_strided or argument.dtype not in (np.float64, np.int64):
        raise TypeError(f"a kernel was given a strided or {argument.dtype} array")
    return argument


def _whitener(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """A lower-triangular matrix, and how far below its diagonal it has entries."""
    rows, columns = np.nonzero(matrix)
    return matrix, int((rows - columns).max(initial=0))


def _blocks(threads: int) -> tuple[int]:
    return (-(-threads // THREADS),)


def _with_step(values: Array) -> tuple[Array, int]:
    """With the step from one row's value to the next, which is 0 if they share one."""
    return values, int(len(values) > 1)


def _weighted(rows: Array, weights: Array) -> tuple[Array, int, Array, int]:
    return rows, len(rows), *_with_step(weights)


def _boxes(tree: Tree) -> tuple[Array, int, int]:
    """The boxes, the number of leaves, and the rows in a leaf."""
    return tree.boxes, len(tree.boxes) // 2, tree.leaf


def _nodes(lattice: Lattice, values: Array) -> tuple[np.ndarray, np.ndarray]:
    """The lattice's numbers in one array, and its shape."""
    return np.concatenate([part.ravel() for part in lattice]), np.array(values.shape, np.int64)
