"""The NumPy backend: the reference for the other two, and the one for small inputs."""

from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from gpukde.backends import depth_trees
from gpukde.backends.base import (
    LARGEST_EXPONENT,
    UNDERFLOWS,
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
from gpukde.backends.product_rows import HALF_SQUARE, SKIP, SUM, TOP, WEIGHT, ProductRows
from gpukde.kernels import hilbert, splines
from gpukde.kernels.compact import NEAR_EDGE
from gpukde.kernels.factors import Factor

#: Temporary arrays hold about this many numbers, so that they stay in the cache.
_WORKSPACE = 1 << 15


class NumpyBackend(Backend):
    name = "numpy"
    xp = np
    tile = 64
    direct_tile = 512
    leaf = 64
    width = 1
    product_block = (192, 192)
    #: The last tree that `nearest` was given, with SciPy's own over its rows.
    _searched: tuple[Tree, Any] | None = None
    costs = Costs(
        pair32=(5.0, 1.2),
        pair64=(5.0, 1.2),
        product=(8.0, 0.4),
        load=(20, 10),
        order=(20, 30),
        spline=(100, 7),
        line=3,
        scatter=(50, 40),
        node=8,
        call=150e3,
    )

    def tile_sums(self, job: TileJob, chosen: np.ndarray, edges: np.ndarray) -> None:
        tree = job.tree
        tiles = job.tiles
        weights = np.broadcast_to(tree.weights, len(tree.rows))
        for tile in chosen:
            own = slice(tile * tiles.size, (tile + 1) * tiles.size)
            frame = Frame(tiles.centres[tile], tree.frame.matrix)
            x = coordinates(np, tiles.rows[own], frame)
            job.squared_radii[own] = (x * x).sum(axis=0)
            x = x.astype(job.dtype)
            near = _near_sources(tree, tiles.boxes[tile], tiles.cuts[tile])
            if job.skips[tile] >= 0:
                near = near[near != job.skips[tile]]
            for piece in range(len(edges) - 1):
                low = edges[piece]
                if job.positions is not None:
                    low = max(low, job.positions[tile] + 1)
                sources = near[near.searchsorted(low) : near.searchsorted(edges[piece + 1])]
                for part in _parts(len(sources), x.shape[1]):
                    index = sources[part]
                    s = coordinates(np, tree.rows[index], frame).astype(job.dtype)
                    y = x[:, :, None] - s[:, None, :]
                    if factors := job.summand.factors:
                        terms = weights[index] * _product(factors, y, job.shifts[tile])
                        job.sums[piece, own, 0] += terms.sum(axis=1)
                        continue
                    w = (weights[index] + job.shifts[tile]).astype(job.dtype)
                    if job.positions is not None:
                        after = index > job.positions[tile] + np.arange(x.shape[1])[:, None]
                        w = np.where(after, w, -np.inf if job.summand.radial is None else 0)
                    sums, square_sums = _columns(job, y, w)
                    job.sums[piece, own] += sums
                    job.square_sums[piece, own] += square_sums

    def largest_terms(self, tree: Tree, targets: np.ndarray, skips: np.ndarray) -> np.ndarray:
        weights = np.broadcast_to(tree.weights, len(tree.rows))
        result = np.empty(len(targets))
        for i, target in enumerate(targets):
            y = coordinates(np, tree.rows, Frame(target, tree.frame.matrix))
            exponents = weights - (y * y).sum(axis=0)
            result[i] = exponents.max(where=np.arange(y.shape[1]) != skips[i], initial=-np.inf)
        return result

    def nearest(self, tree: Tree, targets: np.ndarray, count: int) -> np.ndarray:
        from scipy.spatial import KDTree

        if self._searched is None or self._searched[0] is not tree:
            self._searched = tree, KDTree(tree.rows)
        distances, index = self._searched[1].query(targets, list(range(1, count + 1)))
        keys = (distances**2).view(np.int64) & ~index_mask(len(tree.rows)) | index
        return np.ascontiguousarray(keys.view(np.float64).T)

    def polynomial_sums(self, nodes: PolynomialTree, targets: np.ndarray) -> np.ndarray:
        tree, kernel, coefficients = nodes
        weights = np.broadcast_to(tree.weights, len(tree.rows))
        result = np.zeros(len(targets))

        def visit(node: int, begin: int, size: int, index: np.ndarray) -> None:
            """Add the node, with its `size` rows from `begin` on, to the targets in `index`."""
            if begin >= len(tree.rows) or not len(index):
                return
            middle, half = tree.boxes[node, :, :, None]
            y = coordinates(np, targets[index], Frame(tree.rows[begin], tree.frame.matrix)) - middle
            length = np.inf if kernel.is_product else 2
            is_inside = np.linalg.norm(np.abs(y) + half, length, axis=0) ** 2 < 1 - NEAR_EDGE
            gaps = np.fmax(np.abs(y) - half, 0)
            is_near = np.linalg.norm(gaps, length, axis=0) ** 2 <= 1 + NEAR_EDGE
            monomials = (y[:, is_inside] ** kernel.powers[:, :, None]).prod(axis=1)
            result[index[is_inside]] += np.einsum("j,jt->t", coefficients[node], monomials)
            crossed = index[is_near & ~is_inside]
            if size > tree.leaf:
                visit(2 * node, begin, size // 2, crossed)
                visit(2 * node + 1, begin + size // 2, size // 2, crossed)
                return
            own = slice(begin, begin + size)
            for part in _parts(len(crossed), size):
                differences = targets[crossed[part], None] - tree.rows[own]
                y = np.einsum("kj,tsj->kts", tree.frame.matrix, differences)
                result[crossed[part]] += (kernel(y) * weights[own]).sum(axis=1)

        visit(1, 0, len(tree.boxes) // 2 * tree.leaf, np.arange(len(targets)))
        return result

    def curve_keys(
        self, rows: np.ndarray, lattice: Lattice, bits: int, index_bits: int
    ) -> np.ndarray:
        y = _position(rows, lattice)
        is_inside = ((y >= 0) & (y < 1 << bits)).all(axis=0)
        positions = hilbert.positions(np.where(is_inside, y, 0).astype(np.int64), bits)
        positions[~is_inside] = 1 << len(y) * bits
        return positions << index_bits | np.arange(len(rows))

    def run_moments(self, table: np.ndarray, edges: np.ndarray) -> np.ndarray:
        return depth_trees.plain_moments(table, edges)

    def depth_sums(
        self,
        tree: depth_trees.DepthTree,
        targets: np.ndarray,
        part: slice,
        tolerance: float,
        tile: int,
        out: np.ndarray,
    ) -> None:
        for start in range(part.start, part.stop, self.tile):
            own = slice(start, min(start + self.tile, part.stop))
            sums, bounds = depth_trees.plain_sums(tree, targets[:, own])
            out[own] = np.where(bounds <= tolerance * sums, sums, np.nan)

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ik,jk->ij", a, b)

    def product_sums(
        self,
        targets: ProductRows,
        sources: ProductRows,
        blocks: np.ndarray,
        cut: float,
        is_mutual: bool,
    ) -> None:
        for block in blocks:
            x, s = slice(*block[:2]), slice(*block[2:])
            products = self.product(targets.rows[x], sources.rows[s])
            _add_terms(targets.notes[:, x], sources.notes[:, s], s.start, products)
            if is_mutual:
                _add_terms(sources.notes[:, s], targets.notes[:, x], x.start, products.T)

    def spread(
        self, rows: np.ndarray, weights: np.ndarray, lattice: Lattice, order: int, out: np.ndarray
    ) -> None:
        weights = np.broadcast_to(weights, len(rows))
        for part in _parts(len(rows), order**out.ndim // 4):
            inside, nodes, window = _stencils(rows[part], lattice, order, out.shape)
            np.add.at(out.ravel(), nodes.ravel(), (window * weights[part][inside, None]).ravel())

    def gather(
        self,
        rows: np.ndarray,
        values: np.ndarray,
        guard: np.ndarray,
        lattice: Lattice,
        order: int,
        out: np.ndarray,
    ) -> None:
        out[:] = np.nan
        for part in _parts(len(rows), order**values.ndim // 4):
            inside, nodes, window = _stencils(rows[part], lattice, order, values.shape)
            out[part][inside] = (values.ravel()[nodes] * window).sum(axis=1)
            out[part][inside] += np.broadcast_to(guard.ravel(), values.size)[nodes[:, 0]]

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
        weights = np.broadcast_to(weights, len(rows))
        shape = np.array(out.shape)[:, None]
        # The half-widths of a box around each row that holds every node within the cut.
        half = np.sqrt(cut * (np.linalg.inv(whiten) ** 2).sum(axis=1))[:, None]
        span = np.minimum(np.floor(2 * half) + 1, shape).astype(int)
        stencil = np.indices(tuple(span.ravel())).reshape(out.ndim, 1, -1)
        for part in _parts(len(rows), stencil.size // 4):
            y = _position(rows[part], lattice)
            nodes = np.clip(np.ceil(y - half), 0, shape - span).astype(int)[:, :, None] + stencil
            z = np.einsum("kj,jns->kns", whiten, nodes - y[:, :, None])
            terms = weights[part, None] * (
                factor.profile(factor.argument_of(z)) if factor else np.exp2(-(z * z).sum(axis=0))
            )
            np.add.at(out.ravel(), np.ravel_multi_index(tuple(nodes), out.shape), terms)

    def moments(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        origin: float,
        scale: float,
        splits: np.ndarray,
        out: np.ndarray,
    ) -> None:
        y = (rows[:, 0] - origin) * scale
        inside = (y >= 0) & (y < len(out))
        cell, t = np.divmod(y[inside], 1)
        terms = np.broadcast_to(weights, len(rows))[inside, None] * t[:, None] ** np.arange(
            out.shape[2]
        )
        np.add.at(out, (cell.astype(int), np.searchsorted(splits, t)), terms)


def _parts(n: int, numbers_each: int) -> list[slice]:
    """Slices of range(n) whose temporary arrays fit the workspace."""
    step = max(1, _WORKSPACE // max(1, numbers_each))
    return [slice(start, start + step) for start in range(0, n, step)]


def _near_sources(tree: Tree, box: np.ndarray, cut: float) -> np.ndarray:
    """The indices, in order, of the sources in the leaves within reach of the box."""
    if cut == np.inf:
        return np.arange(len(tree.rows))
    leaves = tree.boxes[len(tree.boxes) // 2 :]
    gap = np.maximum(np.abs(leaves[:, 0] - box[0]) - leaves[:, 1] - box[1], 0)
    near = np.flatnonzero((gap * gap).sum(axis=1) <= cut)
    index = (near[:, None] * tree.leaf + np.arange(tree.leaf)).ravel()
    return index[index < len(tree.rows)]


def _columns(
    job: TileJob, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    """The job's `sums` and `square_sums`, from differences y: (d, targets, sources)."""
    q = np.einsum("kts,kts->ts", y, y)
    monomials, radial, rates, _ = job.summand
    columns = []
    square_sums = 0.0
    for rate in rates:
        if radial is None:
            value = factor = _exp2(weights - q)
            if job.dtype == np.float32:
                square_sums = np.einsum("ts,ts->t", value, np.minimum(q, UNDERFLOWS))
        else:
            t = np.minimum(rate * q, UNDERFLOWS)
            e = _exp2(-t)
            value, factor = (
                weights * e * (c[0] * e + (polyval(t, c[1:]) if len(c) > 2 else c[1]))
                for c in radial.astype(job.dtype)
            )
        columns.append(value.sum(axis=1, dtype=np.float64))
        for monomial in monomials:
            term = factor
            for axis in monomial:
                term = term * y[axis]
            columns.append(term.sum(axis=1, dtype=np.float64))
    return np.stack(columns, axis=1), square_sums


def _add_terms(x: np.ndarray, s: np.ndarray, first_source: int, products: np.ndarray) -> None:
    """Add to the notes x of some targets, from the notes s of some sources."""
    exponents = products - s[HALF_SQUARE] - x[HALF_SQUARE, :, None] + s[WEIGHT]
    exponents[x[SKIP, :, None] == first_source + np.arange(s.shape[1])] = -np.inf
    tops = np.maximum(x[TOP], exponents.max(axis=1))
    x[SUM] = x[SUM] * _exp2(x[TOP] - tops) + _exp2(exponents - tops[:, None]).sum(axis=1)
    x[TOP] = tops


def _product(factors: tuple[Factor, ...], y: np.ndarray, shift: float) -> np.ndarray:
    product = np.ones(y.shape[1:])
    exponent = np.full(y.shape[1:], shift)
    for factor in factors:
        argument = factor.argument_of(y)
        product *= factor.profile.polynomial(argument)
        if factor.profile.decays:
            exponent += factor.profile.exponent(argument) / np.log(2)
    return product * _exp2(np.minimum(exponent, LARGEST_EXPONENT))


def _exp2(t: np.ndarray) -> np.ndarray:
    # NumPy is many times slower where the result underflows.
    return np.exp2(t, out=np.zeros_like(t), where=t > np.finfo(t.dtype).minexp + 10)


def _position(rows: np.ndarray, lattice: Lattice) -> np.ndarray:
    return coordinates(np, rows, Frame(lattice.origin, lattice.matrix)) + lattice.offset[:, None]


def _stencils(
    rows: np.ndarray, lattice: Lattice, order: int, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows fit, then their flat nodes and window weights, each (rows, order^d)."""
    y = _position(rows, lattice)
    inside = ((y >= 0) & (y < np.array(shape)[:, None] - order + 1)).all(axis=0)
    count = int(inside.sum())
    nodes = np.zeros((count, 1), int)
    window = np.ones((count, 1))
    for axis, size in zip(y[:, inside], shape, strict=True):
        first = axis.astype(int)
        along = polyval(axis - first, splines.coefficients(order)).T
        flat = (count, window.shape[1] * order)
        nodes = (nodes[:, :, None] * size + first[:, None, None] + np.arange(order)).reshape(flat)
        window = (window[:, :, None] * along[:, None, :]).reshape(flat)
    return inside, nodes, window
