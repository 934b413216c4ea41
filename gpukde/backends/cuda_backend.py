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
    Lattice,
    PolynomialTree,
    TileJob,
    Tree,
)
from gpukde.backends.cuda_products import BlockSums
from gpukde.backends.product_rows import ProductRows
from gpukde.kernels import splines
from gpukde.kernels.compact import NEAR_EDGE
from gpukde.kernels.factors import PASSENGER, Factor, packed
from gpukde.kernels.gaussian import exp2_coefficients

#: The threads in a block, which is also the targets in a tile and the sources in a leaf.
THREADS = 256
#: More monomials than this in one launch would not fit in registers.
_MONOMIALS = 24
_TYPES = {np.float32: "float", np.float64: "double"}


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
    cause, process = _first_contact(cupy)
    if cause is None and process != os.getpid():
        return "CUDA does not survive a fork; start child processes with 'spawn'"
    return cause


@cache
def _first_contact(cupy: ModuleType) -> tuple[str | None, int]:
    """Why CuPy cannot use a GPU, or else None and the process that started CUDA."""
    try:
        cupy.cuda.runtime.getDeviceCount()
        float(cupy.ones(2).sum())  # Needs a context and the compiler.
    except Exception as error:  # CuPy's errors for missing parts have no common class.
        detail = " ".join(str(error).split())
        return f"CuPy cannot use a GPU ({detail}); it needs an NVIDIA GPU and its driver", 0
    return None, os.getpid()


def source(file: str) -> str:
    """The whole text to compile for one of the .cu files."""
    package = Path(__file__).resolve().parents[1]
    # A wheel holds the folder inside the package, and a checkout beside it.
    folder = next(
        p / "kernels_cuda" for p in (package, package.parent) if (p / "kernels_cuda").is_dir()
    )
    constants = {
        "THREADS": THREADS,
        "UNDERFLOWS": UNDERFLOWS,
        "LARGEST_EXPONENT": LARGEST_EXPONENT,
        "NEAR_EDGE": NEAR_EDGE,
        "PASSENGER": PASSENGER,
        "EXP2_COEFFICIENTS": _listed(*exp2_coefficients(64)),
    }
    defines = [f"#define {name} {value}" for name, value in constants.items()]
    texts = [(folder / name).read_text(encoding="utf-8") for name in ("common.cuh", file)]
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
    # Estimates from a data-centre GPU's published rates. They have not been measured.
    costs = Costs(
        pair32=(2e-4, 6e-5),
        pair64=(1.4e-3, 1.3e-4),
        product=(1e-2, 5e-5),
        load=(5e-3, 3e-3),
        order=(0.3, 0.5),
        spline=(0.05, 4e-3),
        line=0.02,
        scatter=(0.1, 0.01),
        node=0.05,
        call=300e3,
    )

    def __init__(self) -> None:
        self.xp = load_cupy()

    @property
    def key(self) -> str:
        return f"cuda:{self.xp.cuda.runtime.getDevice()}"

    def to_device(self, array: np.ndarray) -> Array:
        return self.xp.asarray(np.ascontiguousarray(array))

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def tile_sums(self, job: TileJob, chosen: np.ndarray, edges: np.ndarray) -> None:
        tree = job.tree
        tiles = job.tiles
        summand = job.summand
        positions = job.positions
        if positions is None:
            positions = self.xp.full(len(tiles.cuts), -1, np.int64)
        if summand.factors:
            table = packed(summand.factors, tree.rows.shape[1])
        else:
            table = np.zeros(1) if summand.radial is None else summand.radial
        for offset in range(0, max(len(summand.monomials), 1), _MONOMIALS):
            # The lines of SUM_PARAMETERS in sums.cu.
            sources = tree.rows, *_with_step(tree.weights), *_boxes(tree), tree.frame.matrix
            targets = tiles.rows, len(tiles.rows), tiles.centres, tiles.boxes, tiles.cuts
            work = job.shifts, positions, job.skips, chosen, edges
            terms = table, np.array(summand.rates)
            layout = 1 + len(summand.monomials), offset, summand.columns
            results = job.sums, job.squared_radii, job.square_sums
            arguments = *sources, *targets, *work, *terms, *layout, *results
            grid = len(chosen), len(edges) - 1
            self._launch("sums.cu", _sums_instance(job, offset), grid, arguments)

    def largest_terms(self, tree: Tree, targets: Array, skips: Array) -> Array:
        m, d = targets.shape
        out = self.xp.empty(m)
        sources = *_weighted(tree.rows, tree.weights), *_boxes(tree), *tree.frame
        arguments = *sources, targets, skips, m, out
        self._launch("sums.cu", f"largest_terms<{d}>", _blocks(m), arguments)
        return out

    def polynomial_sums(self, nodes: PolynomialTree, targets: Array) -> Array:
        tree, kernel, coefficients = nodes
        m = len(targets)
        out = self.xp.empty(m)
        sources = *_weighted(tree.rows, tree.weights), *_boxes(tree), tree.frame.matrix
        polynomials = coefficients, kernel.powers, len(kernel.powers)
        arguments = *sources, *polynomials, np.array(kernel.in_depth or [1.0]), targets, m, out
        form = _listed(kernel.d, len(kernel.in_depth), str(kernel.is_product).lower())
        self._launch("polynomials.cu", f"polynomial_sums<{form}>", _blocks(m), arguments)
        return out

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
        self._launch("lattices.cu", f"spread<{out.ndim}, {order}>", _blocks(len(rows)), arguments)

    def gather(
        self, rows: Array, values: Array, guard: Array, lattice: Lattice, order: int, out: Array
    ) -> None:
        window = splines.coefficients(order)
        source = values, *_with_step(guard.ravel()), *_nodes(lattice, values)
        arguments = rows, len(rows), *source, window, out
        name = f"gather<{values.ndim}, {order}>"
        self._launch("lattices.cu", name, _blocks(len(rows)), arguments)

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
        name = f"scatter<{_TYPES[dtype]}, {out.ndim}>"
        self._launch("lattices.cu", name, _blocks(len(rows)), arguments)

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
        self._launch("lattices.cu", f"moments<{powers}>", _blocks(len(rows)), arguments)

    def _launch(
        self, file: str, name: str, grid: tuple[int, ...], arguments: tuple[Any, ...]
    ) -> None:
        """Run a kernel on the current stream and wait, so that Ctrl-C is seen between launches."""
        kernel = _kernel(self.xp, self.xp.cuda.runtime.getDevice(), file, name)
        kernel(grid, (THREADS,), tuple(map(self._argument, arguments)))
        self.xp.cuda.get_current_stream().synchronize()

    def _argument(self, value: Any) -> Any:
        """Raw launches check nothing. Every parameter is a 64-bit number or points to them."""
        if isinstance(value, int | float):
            return np.int64(value) if isinstance(value, int) else np.float64(value)
        array = self.to_device(value) if isinstance(value, np.ndarray) else value
        if array.dtype not in (np.float64, np.int64) or not array.flags.c_contiguous:
            raise TypeError(f"a kernel was given a strided or {array.dtype} array")
        return array


def _sums_instance(job: TileJob, offset: int) -> str:
    """The name of the template instance that does a job, for the monomials from `offset` on."""
    monomials, radial, rates, factors = job.summand
    d = job.tree.rows.shape[1]
    if factors:
        totals = f"FactorTotals<{d}>"
    else:
        terms = 0 if radial is None else radial.shape[1]
        batch = [f"Monomial<{_listed(*axes)}>" for axes in monomials[offset:][:_MONOMIALS]]
        totals = f"Totals<{_listed(_TYPES[job.dtype], d, terms, len(rates), *batch)}>"
    if job.tiles.size == 1:
        return f"lone_sums<{totals}>"
    prune = "true" if len(job.tree.boxes) > 2 else "false"
    return f"tile_sums<{totals}, {prune}>"


def _listed(*items: object) -> str:
    return ", ".join(map(str, items))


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
