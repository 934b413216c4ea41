"""What a backend is: a few array primitives, and the records that describe their work.

Rows are C-ordered float64 arrays of shape (n, d), in the data's own units. Each primitive
subtracts a nearby centre before it whitens, because whitening first loses digits. Weights
have shape (n,), or (1,) when all rows share one. `Array` lives on the backend's device
and `np.ndarray` on the host.

Sources are the sample's rows, and targets are the points at which sums are wanted. A point sum
is one target's total over the sources. A pair sum is a total over pairs of the sample's own rows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpukde.backends.depth_trees import DepthTree, in_whole_leaves
from gpukde.backends.product_rows import ProductRows
from gpukde.kernels.compact import CompactPolynomial
from gpukde.kernels.factors import Factor
from gpukde.kernels.gaussian import Monomial

Array = Any

#: On its way into a float32 total, a term passes through at most this many additions, or twice
#: as many if it has a monomial. The bound on rounding counts on it, so the backends add short
#: runs of terms, and then the runs' totals.
MOST_ADDITIONS = 24
#: exp2 of minus this is 0 in any precision. Squared distances are capped at it before they enter a
#: polynomial, so that 0 is never multiplied by infinity.
UNDERFLOWS = 2000.0
#: The exponent of a product of factors is capped at this, which leaves float64 room to add terms.
LARGEST_EXPONENT = 900.0
#: With more entries in a frame's matrix than this, a pass over the rows for each is too slow.
_MANY_ENTRIES = 256
#: The most axes that a lattice has. Beyond three, stencils and nodes are too many.
MOST_LATTICE_AXES = 3
#: Float64 counts as slow if a pair takes more than this many times as long as in float32.
_SLOW_FLOAT64 = 4


class Frame(NamedTuple):
    """The coordinates y = matrix (x - origin)."""

    origin: np.ndarray  # (d,)
    matrix: np.ndarray  # (d, d)


class Lattice(NamedTuple):
    """Nodes at the whole-number values of y = matrix (x - origin) + offset, from 0 up."""

    origin: np.ndarray  # (d,)
    matrix: np.ndarray  # (d, d)
    offset: np.ndarray  # (d,)


class Tree(NamedTuple):
    """Sources, with the boxes of a binary tree over runs of `leaf` consecutive rows.

    Node 1 is the root, node i has the children 2i and 2i + 1, and the second half of the
    nodes are the leaves. A box is its middle and its half-widths, in the frame.
    """

    rows: Array  # (n, d)
    weights: Array  # base-2 logarithms, at most 0; plain weights for pair sums and factors
    boxes: Array  # (2 leaves, 2, d)
    leaf: int
    frame: Frame  # with a lower-triangular matrix


class PolynomialTree(NamedTuple):
    """A tree with plain weights, and for each node the sum of its rows' kernels, as a polynomial.

    A node's anchor is its first row, and its box's middle is measured from there. Its polynomial
    is in y = matrix (x - anchor) - middle, and holds wherever the whole box is inside the kernel.
    """

    tree: Tree
    kernel: CompactPolynomial
    coefficients: Array  # (2 leaves, terms): of the monomials in `kernel.powers`


class Tiles(NamedTuple):
    """Targets, in runs of `size` consecutive rows."""

    rows: Array  # (m, d)
    size: int
    centres: np.ndarray  # (tiles, d): the middle of each box, in the data's units
    boxes: np.ndarray  # (tiles, 2, d)
    cuts: np.ndarray  # (tiles,): sources at a larger squared distance from the box may be skipped

    @property
    def radii(self) -> np.ndarray:
        """Half of each box's diagonal, (tiles,)."""
        return (self.boxes[:, 1] ** 2).sum(axis=1) ** 0.5


class Summand(NamedTuple):
    """What is added up for a target x and a source s, with y = matrix (x - s), q = |y|^2.

    For each rate there is one column of `value`, then one column of `factor` times each
    monomial of y.

    Point sums (`radial` is None, and the one rate is 1)::

        value = factor = exp2(weight + shift - q)

    Pair sums, with t = rate q and e = exp2(-t). `value` takes its coefficients c from
    radial[0] and `factor` from radial[1]::

        weight e (c[0] e + c[1] + c[2] t + c[3] t^2 + ...)

    With `factors` there is one column, in float64, for plain weights of either sign. Their
    exponentials are taken together, with the shift, and are capped at `LARGEST_EXPONENT`::

        weight exp2(shift) factors[0](y) factors[1](y) ...
    """

    monomials: tuple[Monomial, ...] = ()
    radial: np.ndarray | None = None  # (2, terms)
    rates: tuple[float, ...] = (1.0,)
    factors: tuple[Factor, ...] = ()

    @property
    def columns(self) -> int:
        return len(self.rates) * (1 + len(self.monomials))


class TileJob(NamedTuple):
    """A sum of tiles of targets against a tree of sources, and where its results go."""

    tree: Tree
    tiles: Tiles
    summand: Summand
    dtype: type[np.floating]  # of the arithmetic; totals are always float64
    shifts: np.ndarray  # (tiles,): added to exponents, to keep far float64 point sums in range
    #: If not None, (tiles,): each tile's position among the sources, which hold its rows.
    #: Only the sources after a target then count, so that each pair is visited once.
    positions: np.ndarray | None
    skips: np.ndarray  # (tiles,): a source for a tile of one target to leave out, or -1
    sums: Array  # (pieces, m, columns), added to. The results are the totals over the pieces.
    squared_radii: Array  # (m,): receives each target's squared distance from its tile's centre
    #: (pieces, m), added to by float32 point sums: at least the sum of value times q. The
    #: rounding of a term grows with q, so this bounds that of the sum.
    square_sums: Array


class Costs(NamedTuple):
    """Nanoseconds for each unit of work, for the planner. A pair (a, b) means a + b d."""

    pair32: tuple[float, float]
    pair64: tuple[float, float]
    product: tuple[float, float]  # one pair of `product_sums`, if a few in ten matter
    load: tuple[float, float]  # bring one source to one tile
    order: tuple[float, float]  # sort one row into a tree
    spline: tuple[float, float]  # spread or gather one row: a + b (nodes in its stencil)
    line: float  # fetch one line of a stencil from memory
    scatter: tuple[float, float]  # scatter one row: a + b (nodes within its reach)
    node: float  # one lattice node through one FFT
    call: float  # start one step
    ordering: float = 0.0  # start to sort rows into a tree, for a sum over pairs

    @property
    def is_float64_slow(self) -> bool:
        """As on a GPU, most of all outside data centres. It then pays to find ways round it."""
        return self.pair64[0] > _SLOW_FLOAT64 * self.pair32[0]


class Backend(ABC):
    """The primitives. `NumpyBackend` is their plainest statement."""

    name: str
    xp: ModuleType  # NumPy or CuPy
    costs: Costs
    tile: int  # targets in a tile; a multiple of `leaf`
    direct_tile: int  # the same when nothing is skipped, so that compactness matters less
    leaf: int  # sources in a leaf
    width: int  # how many tiles keep the device busy. Sums depend on it, so n_jobs must not.
    product_block = (384, 1536)  # the least and the most rows in a block of `product_sums`
    chunk = 1 << 15  # rows in one step of plain array arithmetic
    workspace = 1 << 23  # numbers that lattices may hold at once, however small the sample
    #: Whether many threads may add to one number. A `TileJob` then needs only one piece.
    adds_atomically = False
    #: Whether each new shape of FFT takes long to plan, so that few should be used.
    plans_slowly = False
    #: Whether `rfftn_of` writes a large spectrum over its nodes, if they have several axes.
    transforms_in_place = False

    @property
    def key(self) -> str:
        """The same for backends that can share their arrays."""
        return self.name

    def to_device(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def free_bytes(self) -> float:
        """The room that is left on the device. The host's is not looked into."""
        return math.inf

    def wait(self) -> None:  # noqa: B027
        """Return once the device has done all the work that it was given."""

    def by_chunk(self, task: Callable[[slice], object], n: int) -> None:
        """Run a task on each `chunk` of range(n), in any order."""
        for start in range(0, n, self.chunk):
            task(slice(start, start + self.chunk))

    def side_by_side(self, task: Callable[["Backend", Any], Any], items: list[Any]) -> list[Any]:
        """Each item's result, for tasks too small to share out. A task is given its backend."""
        return [task(self, item) for item in items]

    def take(self, array: Array, index: Array) -> Array:
        """The rows with these indices."""
        return array.take(index, axis=0)

    def sort(self, keys: Array) -> None:
        """Sort each row of a matrix of distinct numbers, in place."""
        keys.sort(axis=1)

    def rfftn(self, values: Array) -> Array:
        return self.xp.fft.rfftn(values)

    def rfftn_of(self, add: Callable[[Array], object], shape: tuple[int, ...]) -> Array:
        """`rfftn` of an array of zeros, once `add` has added to it."""
        values = self.xp.zeros(shape)
        add(values)
        return self.rfftn(values)

    def irfftn(self, spectrum: Array, shape: tuple[int, ...]) -> Array:
        """The inverse of `rfftn`. It may overwrite `spectrum`."""
        return self.xp.fft.irfftn(spectrum, shape, axes=tuple(range(len(shape))))

    def part_of_irfftn(
        self, spectrum: Array, shape: tuple[int, ...], part: tuple[slice, ...]
    ) -> Array:
        """These slices of `irfftn`, as a C-ordered array."""
        return self.xp.ascontiguousarray(self.irfftn(spectrum, shape)[part])

    def power_spectrum(
        self,
        spectrum: Array,
        frequencies: list[np.ndarray],
        factors: list[np.ndarray],
        highest: float,
    ) -> tuple[Array, Array]:
        """The frequencies of an `rfftn` up to the length `highest`, (k, d), and their powers, (k,).

        Each axis has its `frequencies`, and `factors` that multiply the powers at those. A real
        `spectrum` holds the powers themselves.
        """
        d = spectrum.ndim
        *leading, last = np.ix_(*(w * w for w in frequencies))
        kept = np.flatnonzero(last <= highest**2 - sum(leading))
        entries = spectrum.ravel()
        rows = np.empty((len(kept), d))
        power = np.empty(len(kept))

        def task(part: slice) -> None:
            index = kept[part]
            entry = entries.take(index)
            power[part] = entry.real**2 + entry.imag**2 if np.iscomplexobj(entry) else entry
            for k in reversed(range(d)):
                rest = index // len(frequencies[k])
                place = index - rest * len(frequencies[k])
                index = rest
                power[part] *= factors[k].take(place)
                rows[part, k] = frequencies[k].take(place)

        self.by_chunk(task, len(kept))
        return rows, power

    def bounds(self, rows: Array, frame: Frame, run: int) -> Array:
        """The lowest and highest coordinates of each `run` consecutive rows: (runs, 2, d)."""
        step = max(1, self.chunk // run) * run
        parts = []
        for start in range(0, len(rows), step):
            y = coordinates(np, rows[start : start + step], frame)
            whole = y.shape[1] // run * run
            full_runs = y[:, :whole].reshape(len(y), whole // run, run)
            last_run = y[:, None, whole:]
            for runs in full_runs, last_run:
                if runs.size:
                    parts.append(np.stack([runs.min(axis=2).T, runs.max(axis=2).T], axis=1))
        return np.concatenate(parts)

    @abstractmethod
    def tile_sums(self, job: TileJob, chosen: np.ndarray, edges: np.ndarray) -> None:
        """Add the sums of the chosen tiles to `job.sums`. It may return before they are done.

        Piece k takes the sources from edges[k] up to edges[k + 1].
        """

    @abstractmethod
    def largest_terms(self, tree: Tree, targets: Array, skips: Array) -> Array:
        """For each target the largest exponent, weight - q, of its point sum: (m,)."""

    @abstractmethod
    def nearest(self, tree: Tree, targets: Array, count: int) -> Array:
        """Each target's least squared distances to the rows, ascending: (count, m).

        Each holds its row's index in the bits of `index_mask`, so that one sort orders both. The
        rows and targets must be in the tree's frame already. It is fastest if the targets are in
        spatial order.
        """

    @abstractmethod
    def polynomial_sums(self, nodes: PolynomialTree, targets: Array) -> Array:
        """The sums of weight times `nodes.kernel`, (m,), for d of 2 or 3.

        It is fastest if the targets are in spatial order.
        """

    @abstractmethod
    def curve_keys(self, rows: Array, lattice: Lattice, bits: int, index_bits: int) -> Array:
        """Each row's position along Hilbert's curve, followed by the bits of its index: (n,).

        The curve fills 2^bits cells on each of 2 or 3 axes. Rows beyond get the next position.
        """

    def row_table(self, rows: Array, weights: Array, index: Array, frame: Frame) -> Array:
        """The rows with these indices, as the table of a `DepthTree`. Spare columns are 0."""
        d = rows.shape[1]
        table = self.xp.zeros((d + 1, in_whole_leaves(len(index))))
        table[:d, : len(index)] = coordinates(self.xp, self.take(rows, index), frame)
        table[d, : len(index)] = self.take(weights, index) if len(weights) > 1 else weights
        return table

    @abstractmethod
    def run_moments(self, table: Array, edges: Array) -> Array:
        """A table whose column j sums up those from edges[j] to edges[j + 1]. Spare ones are 0.

        It has the mean's coordinates, and then the four rows that `depth_trees` names.
        """

    @abstractmethod
    def depth_sums(
        self, tree: DepthTree, targets: Array, part: slice, tolerance: float, tile: int, out: Array
    ) -> None:
        """Write to out[part] the sums of the tree's terms at that part of the targets, (d, m).

        A sum is NaN unless its doubts and its rounding are within the share `tolerance` of it.
        Up to `tile` nearby targets, which divides a leaf, may share work. That adds rounding.
        """

    @abstractmethod
    def product(self, a: Array, b: Array) -> Array:
        """a b' in float64, (len(a), len(b)). Its bits do not depend on the number of threads."""

    @abstractmethod
    def product_sums(
        self,
        targets: ProductRows,
        sources: ProductRows,
        blocks: np.ndarray,
        cut: float,
        is_mutual: bool,
    ) -> None:
        """Add the blocks' terms to the targets' notes, in float64.

        A block is the start and the end of some targets, and of some sources. Terms more than
        `cut` bits below a target's top may be skipped. If it `is_mutual`, the targets are the
        sources, and each pair adds to both of its rows. No two blocks add to the same row.
        """

    @abstractmethod
    def spread(self, rows: Array, weights: Array, lattice: Lattice, order: int, out: Array) -> None:
        """Add each row's weight to `out`, through a B-spline on the nodes floor(y) + 0..order-1.

        Rows whose stencil leaves the array are skipped. d is at most 3.
        """

    @abstractmethod
    def gather(
        self, rows: Array, values: Array, guard: Array, lattice: Lattice, order: int, out: Array
    ) -> None:
        """The transpose of `spread`, into `out`, shape (m,). Skipped rows get NaN.

        Each result also gets the entry of `guard` at its stencil's first node, so that a NaN
        there marks the result as unreliable. `guard` is shaped like `values`, or is (1,).
        """

    @abstractmethod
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
        """Add weight exp2(-q) to each node of `out`, where q = |whiten (node - y)|^2.

        A `factor` of q or its root, with no exponential, takes the place of exp2(-q).
        Nodes with q above `cut` may be skipped. `whiten` is lower-triangular, the lattice's
        matrix is diagonal, and d is at most 3.
        """

    @abstractmethod
    def moments(
        self,
        rows: Array,
        weights: Array,
        origin: float,
        scale: float,
        splits: np.ndarray,
        out: Array,
    ) -> None:
        """Add weight t^j to out[cell, part, j], for rows (n, 1) at (x - origin) scale = cell + t.

        The part is the number of `splits` below t. Rows outside the cells are skipped.
        """


def index_mask(n: int) -> int:
    """The lowest bits of a float64: enough of them to hold the index of one of n rows."""
    return (1 << n.bit_length()) - 1


def coordinates(xp: ModuleType, rows: Array, frame: Frame) -> Array:
    """The rows in the frame, one axis after another: (d, n)."""
    # Not a matrix product: BLAS would start threads of its own, and its bits depend on them.
    if np.count_nonzero(frame.matrix) > max(_MANY_ENTRIES, len(frame.matrix)):
        return xp.einsum("kj,nj->kn", xp.asarray(frame.matrix), rows - xp.asarray(frame.origin))
    centred = [rows[:, k] - float(centre) for k, centre in enumerate(frame.origin)]
    result = xp.zeros((len(centred), len(rows)))
    for k, j in zip(*np.nonzero(frame.matrix), strict=True):
        result[k] += centred[j] * float(frame.matrix[k, j])
    return result
