"""Epanechnikov's kernel and its powers in two or three dimensions, from the means of small cells.

The rows of a cell count as one source at their mean. For Epanechnikov's kernel that is exact unless
the kernel's edge crosses the cell, and a bound on the error is summed beside the terms. Targets
whose bound is too large are summed again from the rows. docs/architecture.md derives the bound.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, coordinates
from gpukde.backends.depth_trees import (
    DEPTH_ERROR,
    DOUBT,
    FEWEST_LEAVES,
    LEAF,
    RANGE,
    SQUARED_COVARIANCES,
    SQUARED_RADIUS,
    VARIANCE,
    WEIGHT,
    DepthTree,
)
from gpukde.data.sources import Sources, probe
from gpukde.engine import tiles
from gpukde.engine.curve import Curve, CurveOrder
from gpukde.engine.pricing.jobs import FactorJob
from gpukde.engine.rounding import whitening_error
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.factor_tiles import FactorTiles
from gpukde.engine.routes.node_moments import NodeMoments
from gpukde.kernels.catalogue import sphere_area
from gpukde.runtime.progress import Progress, paced

#: For fewer rows and targets, the exact route takes only a few milliseconds.
LEAST_ROWS = 1 << 15
#: The share of the tolerance that a sum's bound may take.
_BOUNDED_SHARE = 0.95
#: For each power, the finest tolerance that leaves room for the rounding of float32.
_FINEST = {1: 8e-6, 2: 2e-5, 3: 4e-5}
#: By power and dimension: where the density is flat, the bound is about this share of the sum,
#: over the square of a cell's side.
_FLAT_ERRORS = {(1, 2): 0.5, (1, 3): 1.2, (2, 2): 0.6, (2, 3): 1.1, (3, 2): 1.1, (3, 3): 2.0}
#: That may take this share of the tolerance. The rest is for slopes.
_FLAT_SHARE = 0.65
#: No cell's side is longer than this share of the kernel's radius.
_WIDEST_CELL = 0.25
#: Cells repay their doubts if the average row shares its cell with so many, itself included.
_LEAST_CROWD = 2.5
#: Smaller tiles of targets are slower, and round less.
_TILES = (LEAF, 8, 1)
#: A depth is off by at most so many times the error of a coordinate, as there are a target, a
#: source and a mean, and up to three axes.
_DEPTH_PER_MOVE = 16
#: So many rows and targets show whether a kernel holds a large share of the sample. The density
#: on its edge is measured between these radii.
_PROBES = 96
_SHELL = (0.75, 1.25)
#: So many of the nearest probes give the density at a point.
_NEAREST = 3
#: By dimension: with fewer rows in a typical kernel, targets are too far apart to share work.
_LEAST_NEIGHBOURS = {2: 100, 3: 300}
#: For a kernel with N rows, the exact route takes about this times N^(1 - 1/d) pairs, and its tree
#: takes as long as so many more.
_EDGE_PAIRS = 60
_LEAST_PAIRS = 1000
#: By power, the share of such a pair's time that a source inside the kernel takes on a CPU.
_SHARE_OF_PAIR = {1: 0.04, 2: 0.35, 3: 0.35}
#: If more than this share as many targets as rows are left, they repay the moments of a tree.
_MANY_LEFT = 0.01
#: The first batch of targets has about this many pairs before any are skipped.
_FIRST_PAIRS = 1 << 38


class CellMeans(Route[FactorJob]):
    name = "pruned"
    reason = "the means of cells, with a bound on their error"

    def why_not(self) -> str | None:
        job = self.job
        self.exact = NodeMoments(job)
        if job.sources.n + job.m < LEAST_ROWS or not job.request.log:
            return "needs a relative tolerance and many rows"
        if cause := self.exact.why_not():
            return cause
        assert self.exact.kernel
        self.kernel = self.exact.kernel
        self.power = self.kernel.power_of_depth
        # Only Numba's kernel shares work among targets, which it does in float32.
        self.dtype = np.float32 if job.sources.backend.name == "numba" else np.float64
        if job.request.tolerance < _FINEST.get(self.power, math.inf):
            return "needs a power of Epanechnikov's kernel, and a tolerance that suits float32"
        return None

    def price(self) -> float:
        """It only ranks this route beside the exact one."""
        job = self.job
        sources = job.sources
        whiten = job.request.kernel.whiten
        flat_error = _FLAT_ERRORS[self.power, sources.d]
        side = min(math.sqrt(_FLAT_SHARE * job.request.tolerance / flat_error), _WIDEST_CELL)
        farthest = DEPTH_ERROR / (_DEPTH_PER_MOVE * whitening_error(whiten))
        self.curve = Curve(Frame(sources.centre, whiten), side, farthest, max(sources.n, job.m))
        if self.curve.half_width > farthest:
            return math.inf
        return self.exact.price() * self._share_of_exact_time(side**sources.d)

    def _share_of_exact_time(self, cell_volume: float) -> float:
        sources = self.job.sources
        d = sources.d
        rows = coordinates(np, sources.probe(_PROBES), self.curve.frame)
        # Another start, so that a sample's own rows do not find themselves.
        targets = probe(sources.backend, self.job.targets, _PROBES, start=0.5)
        squares = _squared_distances(coordinates(np, targets, self.curve.frame), rows)
        if not np.median(_neighbours(squares, sources)) >= _LEAST_NEIGHBOURS[d]:
            return math.inf
        inner, outer = _SHELL
        in_shell = np.mean((inner**2 < squares) & (squares < outer**2))
        at_edge = sources.n * in_shell / (outer**d - inner**d)
        crowds = np.ones(1)  # the rows in each probe's cell
        if self.curve.has_cells:
            cells_in_kernel = sphere_area(d) / d / cell_volume
            crowds = 1 + _neighbours(_squared_distances(rows, rows), sources) / cells_in_kernel
        else:  # Only the exact route merges identical rows.
            at_edge *= sources.distinct_share
        pairs = sources.n * np.mean((squares < 1) / crowds)
        if self.dtype == np.float32:
            pairs *= _SHARE_OF_PAIR[self.power]
        return float(pairs / (_EDGE_PAIRS * at_edge ** (1 - 1 / d) + _LEAST_PAIRS))

    def run(self) -> Array:
        job = self.job
        backend = job.sources.backend
        xp = backend.xp
        rows = self.curve.order(job.sources)
        is_own = job.sources.has_rows(job.targets)
        targets = rows if is_own else self.curve.order(Sources(backend, job.targets, xp.ones(1)))
        y = targets.table[: job.sources.d]

        passes = self._passes(rows)
        sums = self._sums(*next(passes), y, targets.precise)
        left = xp.flatnonzero(xp.isnan(sums))
        while len(left) and (again := next(passes, None)):
            sums[left] = found = self._sums(*again, y.take(left, axis=1), len(left))
            left = left[xp.flatnonzero(xp.isnan(found))]

        logs = xp.empty(job.m)

        def put_back(part: slice) -> None:
            logs[targets.index[: len(sums)][part]] = xp.log(sums[part] * self.kernel.height)

        backend.by_chunk(put_back, len(sums))
        left = xp.concatenate([targets.index[left], targets.index[len(sums) :]])
        if len(left):
            logs[left] = self._in_float64(rows, job.targets.take(left, axis=0))
        return logs

    def _passes(self, rows: CurveOrder) -> Iterator[tuple[DepthTree, int]]:
        """Ever finer ways to sum: the sources, and the targets in a tile."""
        backend = self.job.sources.backend
        if cells := _cells(backend, rows, self.power):
            yield cells, LEAF
            del cells
        tree = _tree(backend, rows.table, self.power)
        for tile in _TILES:
            yield tree, tile

    def _sums(self, tree: DepthTree, tile: int, targets: Array, m: int) -> Array:
        """At the first m targets; NaN where the bound is too large a part of the sum."""
        backend = self.job.sources.backend
        tolerance = _BOUNDED_SHARE * self.job.request.share_of_found
        sums = backend.xp.empty(m)
        with Progress("kernel sums", m) as progress:
            # Batches are whole runs of targets, so that their sizes do not move any result.
            for runs in paced(-(-m // LEAF), _FIRST_PAIRS // (LEAF * tree.table.shape[1])):
                batch = slice(runs.start * LEAF, min(runs.stop * LEAF, m))
                backend.depth_sums(tree, targets, batch, tolerance, tile, sums)
                progress.advance(batch.stop - batch.start)
        return sums

    def _in_float64(self, rows: CurveOrder, targets: Array) -> Array:
        """The logarithms, exactly. The rows need not be sorted again."""
        job = self.job
        sources = tiles.with_order(job.sources, job.request.kernel.whiten, rows.index)
        rest = replace(job, sources=sources, points=targets, axes=None, algorithm="pruned")
        exact = NodeMoments(rest)
        is_many = rest.m > _MANY_LEFT * sources.n and not exact.why_not()
        return (exact if is_many else FactorTiles(rest)).run()


def _squared_distances(points: np.ndarray, probes: np.ndarray) -> np.ndarray:
    return np.sum((points[:, :, None] - probes[:, None]) ** 2, axis=0)


def _neighbours(squares: np.ndarray, sources: Sources) -> np.ndarray:
    """The rows that each point's kernel would hold, at the density of its nearest probes."""
    rank = min(_NEAREST, squares.shape[1] - 1)
    within = np.partition(squares, rank, axis=1)[:, rank]
    return sources.n * rank / squares.shape[1] / within ** (sources.d / 2)


def _cells(backend: Backend, rows: CurveOrder, power: int) -> DepthTree | None:
    """The rows' cells, if those are crowded enough to be of use."""
    xp = backend.xp
    edges = rows.cell_edges
    counts = edges[1:] - edges[:-1]
    if float((counts * counts).sum()) < _LEAST_CROWD * len(rows.index):
        return None
    d = len(rows.table) - 1
    table = backend.run_moments(rows.table, edges)
    table[:d, len(counts) :] = table[:d, len(counts) - 1, None]
    radii = xp.sqrt(table[d + SQUARED_RADIUS])

    def set_doubts(part: slice) -> None:
        cells = table[d:, part]
        radius = radii[part]
        variance = cells[VARIANCE]
        # No direction has more than this variance.
        uneven = xp.maximum(cells[SQUARED_COVARIANCES] - variance * variance / d, 0)
        widest = variance / d + xp.sqrt(uneven * ((d - 1) / d))
        # These hold for the rows' depths at any target that one of the rows reaches.
        deviation = 2 * (1 + radius) * xp.sqrt(widest) + radius * radius / 2
        cells[RANGE] = _range(radius)
        if power == 1:
            cells[DOUBT] = cells[WEIGHT] * deviation / (4 * cells[RANGE])
        else:
            cells[DOUBT] = cells[WEIGHT] * deviation * deviation * (power * (power - 1) / 4)

    backend.by_chunk(set_doubts, len(radii))
    return _tree(backend, table, power, radii)


def _tree(backend: Backend, table: Array, power: int, radii: Array = None) -> DepthTree:
    """With `radii`, the table is one of cells, whose rows lie so far from their means."""
    d = len(table) - 1 if radii is None else len(table) - 1 - DOUBT
    on_line = tiles.identity(1)

    def leaf_ends(values: Array) -> np.ndarray:
        return backend.to_host(backend.bounds(values.reshape(-1, 1), on_line, LEAF))

    ends = leaf_ends(table[:d]).reshape(d, -1, 2).transpose(1, 2, 0)
    largest_range = DEPTH_ERROR
    if radii is not None:
        widest = leaf_ends(radii)[:, 1]
        ends = np.stack([ends[:, 0] - widest, ends[:, 1] + widest], axis=1)
        largest_range = _range(float(widest.max()))
    if len(ends) < FEWEST_LEAVES:
        ends = ends.take(np.arange(FEWEST_LEAVES), axis=0, mode="clip")
    boxes = tiles.tree_boxes(ends, tiles.identity(d)).transpose(1, 2, 0).copy()
    return DepthTree(table, backend.to_device(boxes), power, largest_range)


def _range(radius: Array) -> Array:
    """The most that a row's depth differs from its cell's, if any row of the cell counts."""
    return (2 + 3 * radius) * radius + DEPTH_ERROR
