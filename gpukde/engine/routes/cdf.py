"""The Gaussian estimate's cdf, from a lattice or pair by pair.

The differences of the cdf's spline coefficients are a smoothing of the sample, which an FFT
gives. Running totals along each axis then undo the differences.

Rows beyond the lattice's box are moved onto its faces. That changes the cdf only at points within
a kernel's reach of those faces or beyond them, which are then put right pair by pair.

A box that is too large for one lattice is cut into cells. The cdf is the sum of what each cell's
rows give, and beyond a cell that no longer changes, so the cell's own lattice serves every point.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial, reduce
from itertools import compress, pairwise, product
from operator import and_, or_
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpukde.backends.base import Array, Frame, coordinates
from gpukde.data import foreign
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources, box_depths
from gpukde.data.stores import Block
from gpukde.engine.patch import Patch, along, grown, has_lattices, most_nodes, opened
from gpukde.engine.pricing.jobs import CdfJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.patches import NO_LATTICE
from gpukde.kernels import gaussian, splines
from gpukde.runtime.progress import Progress
from gpukde.runtime.settings import FINEST

#: The shares of each tail that may be left off the lattice.
_TAILS = np.array([1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 1e-2, 1e-1])
#: The tails are measured on about an eighth as many rows as there are points, within these.
_FEWEST_PROBES = 1 << 10
_MOST_PROBES = 1 << 17
#: The share of the tolerance for the kernels' mass beyond the lattice.
_BEYOND_SHARE = 0.1
#: The nodes and their spectrum are in memory together.
_LATTICES_HELD = 2
#: So many full lattices take several minutes. A box that needs more is nearly all empty space.
_MOST_CELLS = 1024
#: Nanoseconds for any lattice, a node, a node of a row's stencil, and one axis of a lone pair.
_CALL = 1e5
_NODE = 30.0
_STENCIL = 0.25
_PAIR = 4.0

_Kept = TypeVar("_Kept")


class CdfByPairs(Route[CdfJob]):
    name = "direct"

    def is_asked_for(self) -> bool:
        return True

    def price(self) -> float:
        time = self.job.sources.n * self.job.m * _time_for_a_pair(self.job)
        self.ends_search = self.job.algorithm == "auto" and time < _CALL
        # A lattice that was asked for is taken if it fits at all.
        return np.finfo(float).max if self.job.algorithm == "grid" else time

    def run(self) -> Array:
        return self.job.exactly(self.job.sample, self.job.points) / self.job.sample.total

    def report(self, prices: Mapping[Route[Any], float]) -> None:
        """The sums that `exactly` takes report themselves."""


class _Totals(NamedTuple):
    patch: Patch
    coefficients: Array  # of the cdf of one cell's rows, once the rows are all in the box


class _Strays(NamedTuple):
    outside: Sample  # the rows that are beyond the box
    moved: Sample  # the same, on the box's faces


class CdfLattice(Route[CdfJob]):
    name = "grid"
    reason = "totals over a lattice"

    def why_not(self) -> str | None:
        return None if has_lattices(self.job.sources.d) else NO_LATTICE

    def price(self) -> float:
        """Find the box of rows and the spline order that take the least time."""
        job = self.job
        sample = self.job.sample
        n = sample.n
        d = sample.d
        # On a line more digits cost little, and quantiles in the tails need them. Elsewhere the
        # errors at the 2^d corners of a box add up.
        self.tolerance = FINEST if d == 1 else max(sample.settings.rtol / 2 ** (d + 1), FINEST)
        # The axes must stay the data's. In these units the kernel's spectrum is 1 wide on each.
        scales = np.linalg.norm(gaussian.whitener(job.H), axis=0)
        self.frame = Frame(sample.centre, np.diag(scales))
        self.covariance = job.H * scales * scales[:, None]
        deviations = np.sqrt(self.covariance.diagonal())
        self.reach = gaussian.reach(_BEYOND_SHARE * self.tolerance) * deviations
        self.whole = (sample.limits - sample.centre) * scales

        boxes, pairs = self._boxes()
        best = math.inf
        for order in splines.ORDERS:
            if spacing := splines.pair_spacing(order, self.tolerance, d):
                widths = (boxes[:, 1] - boxes[:, 0]) / spacing
                margins = 2 * self.reach / spacing + 3 * order
                cuts = _cuts(widths, margins, most_nodes(job.sources, _LATTICES_HELD))
                cells = cuts.prod(axis=1)
                nodes = cells * (widths / cuts + margins).prod(axis=1)
                times = np.where(cells <= _MOST_CELLS, nodes * _NODE, np.inf)
                times += pairs * _time_for_a_pair(job)
                times += cells * (n + job.m) * _PAIR + (n + cells * job.m) * order**d * _STENCIL
                if times.min() < best:
                    best = float(times.min())
                    self.box = boxes[times.argmin()]
                    self.cuts = cuts[times.argmin()].astype(int)
                    self.order = order
                    self.spacing = spacing
        return best

    def run(self) -> Array:
        job = self.job
        backend = self.job.sources.backend
        xp = backend.xp
        is_on_host = foreign.namespace(job.points) is np
        points = backend.to_device(job.points) if is_on_host else job.points
        found = xp.zeros(job.m)
        cells = self._cells()
        with Progress("the cdf's lattices", len(cells)) as progress:
            for cell in cells:
                found += self._from_cell(cell, points)
                progress.advance(1)
        sums = job.sample.heaviest * (backend.to_host(found) if is_on_host else found)
        if strays := self._kept("strays", self.limits.tobytes(), self._strays):
            unmoved = self._unmoved(self._in_frame(self.limits))
            fringe = xp.flatnonzero(~(box_depths(backend, points, self.frame, unmoved) >= 0))
            fringe = backend.to_host(fringe) if is_on_host else fringe
            if len(fringe):
                near = job.points.take(fringe, axis=0)
                sums[fringe] += job.exactly(strays.outside, near) - job.exactly(strays.moved, near)
        return sums / job.sample.total

    @cached_property
    def limits(self) -> np.ndarray:
        """The box that `price` chose, in the data's units, (2, d)."""
        is_uncut = self.box == self.whole
        return np.where(is_uncut, self.job.sample.limits, self._in_data_units(self.box))

    @property
    def _moves_rows(self) -> bool:
        """Whether any rows may lie beyond the box."""
        return not np.array_equal(self.limits, self.job.sample.limits)

    def _boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Boxes to try, (k, 2, d), and about how many pairs each would leave to be summed."""
        job = self.job
        count = int(np.clip(job.m // 8, _FEWEST_PROBES, _MOST_PROBES))
        rows = coordinates(np, job.sample.thinned(count).rows, self.frame)
        count = rows.shape[1]
        ordered = np.sort(rows, axis=1).T
        cut = (_TAILS * count).astype(int)
        inner = np.stack([ordered[cut], ordered[-1 - cut]], axis=1)
        boxes = np.stack([self.whole, *np.clip(grown(inner, self.reach), *self.whole)])
        cut_sides = (boxes != self.whole).sum(axis=(1, 2))
        # Between the last probe and the next lie about as many rows as a probe stands for.
        rows_outside = (_count_beyond(ordered, boxes) + cut_sides) * job.sample.n / count
        fringe = np.full(len(boxes), job.m)
        if job.m > _FEWEST_PROBES:  # For fewer, every step of a search keeps to one lattice.
            points = coordinates(np, foreign.to_host(job.points[:: job.m // count + 1]), self.frame)
            beyond = _count_beyond(np.sort(points, axis=1).T, self._unmoved(boxes))
            fringe = np.minimum((beyond + cut_sides) * job.m / points.shape[1], job.m)
        return boxes, 2 * rows_outside * fringe

    def _unmoved(self, boxes: np.ndarray) -> np.ndarray:
        """Where the cdf is the same after the rows outside the boxes are moved onto them."""
        is_open = np.isinf(opened(boxes, self.whole))
        return np.where(is_open, opened(boxes, self.whole), grown(boxes, -self.reach))

    def _in_data_units(self, box: np.ndarray) -> np.ndarray:
        return self.frame.origin + box / self.frame.matrix.diagonal()

    def _in_frame(self, limits: np.ndarray) -> np.ndarray:
        return coordinates(np, limits, self.frame).T

    def _cells(self) -> list[np.ndarray]:
        """The limits, (2, d), of each cell that holds rows. The outermost go on to infinity."""
        stretches = []
        for low, high, count in zip(*self.limits, self.cuts, strict=True):
            edges = np.linspace(low, high, count + 1)[1:-1]
            stretches.append(pairwise([-np.inf, *edges, np.inf]))
        cells = [np.transpose(cell) for cell in product(*stretches)]
        if len(cells) == 1:
            return cells

        def counts(own: Sources) -> Array:
            return own.backend.to_device(np.array([len(_within(cell, own.rows)) for cell in cells]))

        sources = self.job.sources
        return list(compress(cells, sources.backend.to_host(sources.added_up(counts))))

    def _kept(self, name: str, key: object, make: Callable[[], _Kept]) -> _Kept:
        """What was last made under this name, if it has this key: a quantile's search repeats."""
        kept = self.job.kept
        last_key, made = kept.pop(name, (None, None))
        if last_key != key:
            del made  # before the next takes its memory
            made = make()
        kept[name] = key, made
        return made

    def _from_cell(self, cell: np.ndarray, points: Array) -> Array:
        """The weight of the cell's rows below each point, in units of the heaviest."""
        backend = self.job.sources.backend
        xp = backend.xp
        key = (self.limits.tobytes(), cell.tobytes(), self.order, backend.key)
        patch, coefficients = self._kept("totals", key, lambda: self._totals(cell))
        low, high = backend.to_device(self._in_data_units(patch.box))
        found = xp.empty(len(points))
        backend.gather(
            xp.clip(points, low, high), coefficients, xp.zeros(1), patch.lattice, self.order, found
        )
        return found

    def _strays(self) -> _Strays | None:
        if not self._moves_rows:
            return None
        limits = self.limits

        def is_outside(rows: Array, _: Array) -> Array:
            low, high = foreign.beside(rows, limits)
            return reduce(or_, ((x < low[k]) | (x > high[k]) for k, x in enumerate(rows.T)))

        outside = self.job.sample.where(is_outside)
        moved = outside and outside.rewritten(partial(_onto_box, limits))
        return _Strays(outside, moved) if outside and moved else None

    def _totals(self, cell: np.ndarray) -> _Totals:
        sources = self.job.sources
        backend = sources.backend
        limits = self.limits
        box = grown(self._in_frame(np.clip(cell, *limits)), self.reach)
        patch = Patch(self.frame, box, self.order * self.spacing, self.order, self.spacing)
        has_all_rows = np.isinf(cell).all()
        moves_rows = self._moves_rows  # `spread` may go to a worker, which must not need the job.

        def spread(own: Sources) -> Array:
            if not has_all_rows:
                own = own.take(_within(cell, own.rows))
            if moves_rows:
                own = Sources(own.backend, *_onto_box(limits, own.rows, own.weights))
            return patch.spread(own)

        spectrum = backend.rfftn(sources.added_up(spread))
        self._smooth(patch, spectrum)
        values = backend.part_of_irfftn(spectrum, patch.shape, (slice(None),) * sources.d)
        del spectrum
        for k in range(sources.d):
            values = backend.xp.cumsum(values, axis=k)
        return _Totals(patch, backend.xp.ascontiguousarray(values))

    def _smooth(self, patch: Patch, spectrum: Array) -> None:
        """Turn the rows' spectrum into that of the differences of the cdf's coefficients."""
        backend = self.job.sources.backend
        d = len(patch.shape)
        w = [along(k, d, each) for k, each in enumerate(patch.frequencies)]
        exponent = backend.xp.zeros(spectrum.shape)
        for j, k in zip(*np.nonzero(np.triu(self.covariance)), strict=True):
            exponent -= backend.to_device(self.covariance[j, k] / (1 + (j == k)) * w[j] * w[k])
        spectrum *= backend.xp.exp(exponent, out=exponent)
        for k, each in enumerate(patch.frequencies):
            # The difference between neighbouring nodes is the integral over one spacing.
            cycles = each * patch.spacing / (2 * math.pi)
            factor = np.exp(-1j * math.pi * cycles) * np.sinc(cycles) / patch.window_power[k]
            spectrum *= backend.to_device(along(k, d, factor))


def _cuts(widths: np.ndarray, margins: np.ndarray, most: int) -> np.ndarray:
    """Into how many parts to cut each side, (boxes, d), so that a cell has at most so many nodes.

    Lengths are in nodes. Infinite where the margins alone take too many.
    """
    boxes, d = widths.shape
    each = np.arange(boxes)
    cuts = np.ones((boxes, d))
    room = np.full(boxes, float(most))
    # Short sides go first, and leave to the others what they do not need of an equal share.
    for done, axis in enumerate((widths + margins).argsort(axis=1).T):
        width = widths[each, axis]
        longest = room ** (1 / (d - done)) - margins[axis]
        cuts[each, axis] = np.where(longest > 0, np.maximum(np.ceil(width / longest), 1), np.inf)
        room /= width / cuts[each, axis] + margins[axis]
    return cuts


def _within(cell: np.ndarray, rows: Array) -> Array:
    """The indices of the rows in a cell. A row on a face belongs to the cell above it."""
    low, high = foreign.beside(rows, cell)
    is_within = reduce(and_, ((x >= low[k]) & (x < high[k]) for k, x in enumerate(rows.T)))
    return foreign.namespace(rows).flatnonzero(is_within)


def _onto_box(limits: np.ndarray, rows: Array, weights: Array) -> Block:
    return foreign.namespace(rows).clip(rows, *foreign.beside(rows, limits)), weights


def _count_beyond(ordered: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """For each box, how many values are beyond it in all, among sorted columns, (count, d)."""
    return np.sum(
        [
            x.searchsorted(boxes[:, 0, k]) + len(x) - x.searchsorted(boxes[:, 1, k], "right")
            for k, x in enumerate(ordered.T)
        ],
        axis=0,
    )


def _time_for_a_pair(job: CdfJob) -> float:
    """To find one row's mass below one point."""
    return job.cost * job.sources.d * _PAIR
