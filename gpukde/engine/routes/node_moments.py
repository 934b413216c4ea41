"""Sums of a compact polynomial kernel, exactly, from the moments of a tree's nodes.

Where a node lies wholly inside a target's kernel, its rows' kernels add up to one polynomial in
the target, which their moments give. Only the leaves that the kernel's edge crosses need pairs, so
the time grows as that edge and not as what it encloses.
"""

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, PolynomialTree, Tree, coordinates
from gpukde.engine import tiles
from gpukde.engine.pricing.jobs import FactorJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.factor_tiles import FactorTiles, route_name
from gpukde.kernels.compact import CompactPolynomial
from gpukde.runtime.progress import Progress, paced

#: A line has running totals. In more dimensions than these, a kernel's edge crosses most leaves.
_DIMENSIONS = (2, 3)
#: With more terms, a node's polynomial takes longer than a leaf's pairs, and too much memory.
_MOST_TERMS = 512
#: Even if no node is inside a kernel, pairs take about this share of their time in tiles.
_SHARE_OF_TILES = 0.5
#: Boxes grow by this factor, for the rounding of positions that are measured from their anchors.
_BOX_SLACK = 1 + 1e-6
#: The first batch of targets has about this many pairs before any are skipped.
_FIRST_PAIRS = 1 << 32


class NodeMoments(Route[FactorJob]):
    name = "pruned"
    reason = "moments of the nodes inside each kernel"

    def why_not(self) -> str | None:
        d = self.job.sources.d
        if d not in _DIMENSIONS or route_name(self.job) != self.name:
            return "needs many targets in two or three dimensions"
        self.kernel = CompactPolynomial.of(self.job.request.kernel.factors, d)
        if self.kernel is None or len(self.kernel.powers) > _MOST_TERMS:
            return "needs a compact kernel that is one polynomial of low degree"
        return None

    def price(self) -> float:
        return _SHARE_OF_TILES * FactorTiles(self.job).price()

    def run(self) -> Array:
        assert self.kernel
        job = self.job
        backend = job.sources.backend
        xp = backend.xp
        if not job.m:
            return xp.zeros(0)
        whiten = job.request.kernel.whiten
        sources, order = tiles.in_order(job.sources, whiten)
        tree = tiles.tree_over(sources, whiten, sources.weights, is_ordered=True)
        nodes = _with_polynomials(backend, tree, self.kernel)
        if order is not None and job.sources.has_rows(job.targets):
            targets = sources.rows
        else:
            order = tiles.spatial_order(backend, job.targets, tree.frame)
            targets = backend.take(job.targets, order)

        sums = xp.empty(job.m)
        leaf = backend.leaf
        with Progress("kernel sums", job.m) as progress:
            # Batches are whole runs of targets, so that their sizes do not move any result.
            for runs in paced(-(-job.m // leaf), _FIRST_PAIRS // (leaf * sources.n)):
                batch = slice(runs.start * leaf, runs.stop * leaf)
                found = backend.polynomial_sums(nodes, targets[batch])
                sums[order[batch]] = found * self.kernel.height
                progress.advance(len(found))
        return xp.log(xp.maximum(sums, 0)) if job.request.log else sums


def _with_polynomials(backend: Backend, tree: Tree, kernel: CompactPolynomial) -> PolynomialTree:
    xp = backend.xp
    leaves = len(tree.boxes) // 2
    levels = [1 << level for level in range(leaves.bit_length())]
    firsts = np.concatenate([[0], *(np.arange(0, leaves, leaves // size) for size in levels)])
    firsts = np.minimum(firsts * tree.leaf, len(tree.rows) - 1)
    anchors = tree.rows.take(backend.to_device(firsts), axis=0)
    middles = tree.boxes[:, 0].T - coordinates(xp, anchors, tree.frame)
    about_zero = Frame(np.zeros(kernel.d), tree.frame.matrix)

    moments = xp.zeros((len(kernel.powers), 2 * leaves))
    step = backend.chunk // tree.leaf

    def of_leaves(own: Backend, first: int) -> None:
        part = slice(first * tree.leaf, (first + step) * tree.leaf)
        rows = tree.rows[part]
        count = -(-len(rows) // tree.leaf)
        nodes = slice(leaves + first, leaves + first + count)
        # The last leaf is filled up with rows of no weight at its anchor.
        offsets = xp.zeros((count, tree.leaf, kernel.d)) + anchors[nodes, None]
        offsets.reshape(-1, kernel.d)[: len(rows)] = rows
        offsets -= anchors[nodes, None]
        y = coordinates(xp, offsets.reshape(-1, kernel.d), about_zero).reshape(kernel.d, count, -1)
        weights = xp.zeros(count * tree.leaf)
        weights[: len(rows)] = tree.weights[part] if len(tree.weights) > 1 else tree.weights
        y -= middles[:, nodes, None]
        _set_moments(moments[:, nodes], kernel.powers, y, weights.reshape(count, -1))

    backend.side_by_side(of_leaves, list(range(0, -(-len(tree.rows) // tree.leaf), step)))
    steps = [(k, *map(backend.to_device, pair)) for k, *pair in _shifting_steps(kernel.powers)]
    for size in reversed(levels[1:]):
        children = slice(size, 2 * size)
        parents = xp.arange(size, 2 * size) // 2
        shifts = coordinates(xp, anchors[children] - anchors.take(parents, axis=0), about_zero)
        shifts += middles[:, children] - middles.take(parents, axis=1)
        shifted = moments[:, children].copy()
        for k, higher, lower in steps:
            shifted[higher] += shifts[k] * shifted.take(lower, axis=0)
        moments[:, size // 2 : size] = shifted[:, ::2] + shifted[:, 1::2]

    boxes = xp.stack([middles.T, tree.boxes[:, 1] * _BOX_SLACK], axis=1)
    coefficients = xp.einsum("ab,bn->an", backend.to_device(kernel.from_moments), moments)
    return PolynomialTree(
        tree._replace(boxes=xp.ascontiguousarray(boxes)),
        kernel,
        xp.ascontiguousarray(coefficients.T),
    )


def _set_moments(out: Array, powers: np.ndarray, y: Array, weights: Array) -> None:
    """Write the sums of weight times y^power to `out`, from y of shape (d, leaves, rows)."""
    d = len(y)
    # Entry k holds the last monomial's factors on the axes up to k.
    products = [weights] * d
    for j, power in enumerate(powers):
        if power.any():
            k = int(np.flatnonzero(power)[-1])
            products[k:] = [products[k] * y[k]] * (d - k)
        out[j] = products[-1].sum(axis=1)


def _shifting_steps(powers: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Pascal's triangle, as steps that take the moments of y to those of y + shift.

    A step is an axis, the moments that change, and those that are added to them, times its shift.
    """
    place = {power: j for j, power in enumerate(map(tuple, powers.tolist()))}
    steps = []
    for k, unit in enumerate(np.eye(powers.shape[1], dtype=int)):
        for least in range(1, powers.max() + 1):
            higher = np.flatnonzero(powers[:, k] >= least)
            lower = np.array([place[tuple(power)] for power in (powers[higher] - unit).tolist()])
            steps.append((k, higher, lower))
    return steps
