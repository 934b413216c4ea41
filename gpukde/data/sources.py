"""Weighted rows on a backend's device: the whole sample, or what a route has left over."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, coordinates
from gpukde.backends.threads import slices
from gpukde.data.extremes import EXTENT_RUN, joined_extremes
from gpukde.data.thinning import spread_indices

#: The median of so many rows is central enough to measure the others from.
CENTRAL_ROWS = 63
#: Among this many times the root of n rows, tens of twins show if each row has one.
_PROBED_PER_ROOT = 8
#: This many times the root of n rows are enough for a planner's probes of sources and targets.
_GLANCED_PER_ROOT = 3
#: Fewer probed rows than this come from a sample too small to be worth merging.
_LEAST_PROBED = 256
#: Rows on the host are compared so many at a time, which needs little memory.
_COMPARED_ROWS = 1 << 18


def probe(backend: Backend, rows: Array, count: int, start: float = 0.0) -> np.ndarray:
    """Up to `count` of the rows, on the host, from which to judge the rest."""
    return backend.to_host(rows[backend.to_device(spread_indices(len(rows), count, start))])


def central_point(rows: np.ndarray) -> np.ndarray:
    """A point among the rows that outliers do not move, (d,)."""
    few = np.sort(rows[spread_indices(len(rows), CENTRAL_ROWS)], axis=0)
    return few[len(few) // 2]


class Sources:
    """Rows, (n, d), and weights, (n,) or (1,) if shared. The sample's heaviest row weighs 1."""

    is_in_one_place = True

    def __init__(self, backend: Backend, rows: Array, weights: Array) -> None:
        self.backend = backend
        self.rows = rows
        self.weights = weights
        self.n, self.d = rows.shape
        #: The engine keeps its last spatial order of these rows here, under the bytes of a matrix.
        self.orders: dict[bytes, Any] = {}
        #: And the boxes of its last tree over them, which take longer than sums at a few points.
        self.boxes: dict[bytes, Array] = {}
        # What is known without asking the device, if anything:
        self.on_host: np.ndarray | None = rows if isinstance(rows, np.ndarray) else None
        self.limits: np.ndarray | None = None  # each column's lowest and highest value
        self.is_unweighted = False
        self._weight_sums: dict[int, float] = {}

    @property
    def spare_nodes(self) -> int:
        """A lattice of up to this many nodes costs less than another pass over the rows."""
        return self.n // 2

    def weight_sum(self, power: int) -> float:
        """The sum of this power of the weights."""
        if self.is_unweighted:
            return float(self.n)
        if power not in self._weight_sums:
            sharing = self.n if len(self.weights) == 1 else 1
            self._weight_sums[power] = float((self.weights**power).sum()) * sharing
        return self._weight_sums[power]

    @cached_property
    def total(self) -> float:
        return self.weight_sum(1)

    @cached_property
    def heaviest(self) -> float:
        return 1.0 if self.is_unweighted else float(self.weights.max())

    @cached_property
    def lightest(self) -> float:
        return 1.0 if self.is_unweighted else float(self.weights.min())

    def take(self, index: Array) -> "Sources":
        take = self.backend.take
        weights = self.weights if len(self.weights) == 1 else take(self.weights, index)
        taken = Sources(self.backend, take(self.rows, index), weights)
        taken.is_unweighted = self.is_unweighted
        return taken

    def probe(self, count: int, start: float = 0.0) -> np.ndarray:
        """Up to `count` of the rows, on the host, from which to judge the rest."""
        rows = self.on_host
        if rows is None and count > self._glance_size:
            return probe(self.backend, self.rows, count, start)
        rows = self._glanced if rows is None else rows
        return rows[spread_indices(len(rows), count, start)]

    @property
    def _glance_size(self) -> int:
        return max(_GLANCED_PER_ROOT * math.isqrt(self.n), _LEAST_PROBED)

    @cached_property
    def _glanced(self) -> np.ndarray:
        """One copy from the device, which serves all the small probes."""
        return probe(self.backend, self.rows, self._glance_size)

    def has_rows(self, others: Array) -> bool:
        """Whether these points, on the host or the device, are its own rows in the same order."""
        if others is self.rows:
            return True
        own = self.on_host if isinstance(others, np.ndarray) else self.rows
        if own is None or own.shape != others.shape:
            return False
        if not isinstance(own, np.ndarray):
            return bool((own == others).all())

        def is_same(part: slice) -> bool:
            return np.array_equal(own[part], others[part])

        parts = slices(self.n, self.n // _COMPARED_ROWS)
        return is_same(slice(None, None, 1 + self.n // 8)) and all(map(is_same, parts))

    def on_device(self, points: np.ndarray) -> Array:
        """Points from the host. The rows themselves are not copied to a GPU twice."""
        is_uploaded = self.backend.xp is not np and self.has_rows(points)
        return self.rows if is_uploaded else self.backend.to_device(points)

    def extent(self, frame: Frame) -> np.ndarray:
        """The box, (2, d), around the rows."""
        if self.limits is not None and np.array_equal(
            frame.matrix, np.diag(frame.matrix.diagonal())
        ):
            return np.sort(coordinates(np, self.limits, frame).T, axis=0)
        boxes = self.backend.bounds(self.rows, frame, EXTENT_RUN)
        return joined_extremes(self.backend.to_host(boxes))

    def added_up(self, task: Callable[["Sources"], Array]) -> Array:
        """The result of a task that is a sum over the rows."""
        return task(self)

    def split(self, frame: Frame, box: np.ndarray, reach: float) -> list["Sources"]:
        """The four `zones`, which overlap: inside, the inner rim, the outer rim, and outside."""
        return [self.take(index) for index in zones(self, frame, box, reach)]

    def part(self, part: slice) -> tuple[Array, Array]:
        return self.rows[part], self.weights if len(self.weights) == 1 else self.weights[part]

    @cached_property
    def centre(self) -> np.ndarray:
        return central_point(self.probe(CENTRAL_ROWS))

    @cached_property
    def distinct_share(self) -> float:
        """Roughly the share of the rows that is left once identical ones are merged."""
        probed = self.probe(_PROBED_PER_ROOT * math.isqrt(self.n))
        if len(probed) < _LEAST_PROBED:
            return 1.0
        copies = np.unique(_fingerprints(np, probed), return_counts=True)[1]
        twins = float((copies * (copies - 1)).sum()) / len(probed)  # for each probed row
        alone = float((copies == 1).sum()) / len(probed)
        # Rows that were seen once may all differ. The rest merge into the values that were seen,
        # or else into groups of the size that their twins imply.
        group = 1 + twins * self.n / len(probed)
        return min(1.0, alone + len(copies) / self.n, alone + 1 / group)

    def merged(self) -> "Sources":
        """The same distribution, with identical rows made into one of greater weight."""
        xp = self.backend.xp
        ordered = self.take(xp.argsort(_fingerprints(xp, self.rows)))
        # Rows are compared themselves, so a clash of fingerprints only merges less.
        differs = differ_from_last(xp, ordered.rows)
        weights = ordered.weights + xp.zeros(self.n)
        totals = xp.bincount(xp.cumsum(differs) - 1, weights=weights)
        return Sources(self.backend, ordered.rows.take(xp.flatnonzero(differs), axis=0), totals)


def placed(backend: Backend, rows: Array, weights: Array | None) -> Sources:
    """Rows and weights, copied to the backend's device unless they are there."""
    arrays = rows, np.ones(1) if weights is None else weights
    sources = Sources(
        backend, *(backend.to_device(x) if isinstance(x, np.ndarray) else x for x in arrays)
    )
    sources.on_host = rows if isinstance(rows, np.ndarray) else None
    sources.is_unweighted = weights is None
    return sources


def differ_from_last(xp: Array, rows: Array) -> Array:
    """A mask of the rows that begin a run of identical ones, (n,)."""
    differs = xp.ones(len(rows), bool)
    differs[1:] = rows[1:, 0] != rows[:-1, 0]
    for k in range(1, rows.shape[1]):
        differs[1:] |= rows[1:, k] != rows[:-1, k]
    return differs


def _fingerprints(xp: Array, rows: Array) -> Array:
    """One integer for each row, the same for identical rows: a multiplicative hash of its bits."""
    bits = rows.view(np.uint64)
    result = xp.zeros(len(rows), np.uint64)
    for k in range(rows.shape[1]):
        result = (result ^ (result >> np.uint64(29)) ^ bits[:, k]) * np.uint64(0x9E3779B97F4A7C15)
    return result


def box_depths(backend: Backend, rows: Array, frame: Frame, box: np.ndarray) -> Array:
    """How far inside the box, (2, d), each row lies, by its nearest face. Outside is negative."""
    xp = backend.xp
    result = xp.full(len(rows), np.inf)

    def measure(part: slice) -> None:
        y = coordinates(xp, rows[part], frame)
        depth = result[part]
        for k, (low, high) in enumerate(box.T.tolist()):
            if low > -np.inf:
                xp.minimum(depth, y[k] - low, out=depth)
            if high < np.inf:
                xp.minimum(depth, high - y[k], out=depth)

    backend.by_chunk(measure, len(rows))
    return result


def zones(sources: Sources, frame: Frame, box: np.ndarray, reach: float) -> list[Array]:
    """Indices of the rows: inside the box; inside, near a face; outside, near one; outside."""
    depths = box_depths(sources.backend, sources.rows, frame, box)
    inside = depths >= 0
    close = abs(depths) < reach
    masks = inside, inside & close, ~inside & close, ~inside
    return [sources.backend.xp.flatnonzero(mask) for mask in masks]
