"""The rows nearest to a point, and the distance within which it has a share of the sample."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpukde.backends import Backend, threads
from gpukde.backends.base import Array, index_mask
from gpukde.data.sample import Sample
from gpukde.data.whitened import Whitened
from gpukde.engine.tiles import identity, spatial_order, tree_in_frame
from gpukde.runtime.progress import Progress, paced

#: Distances held at once.
_WORKSPACE = 1 << 23
#: Points in the first query, whose time then sets the size of the next.
_FIRST_BATCH = 1024
#: The rows in a leaf, for `nearest`. Its balls hold only about as many.
_LEAF = 32
#: Finding one point's nearest rows counts as so many pairs, when a backend is chosen.
_PAIRS_FOR_A_POINT = 64
#: So many batches of `nearest` are shared among the threads between reports of progress.
_BATCHES_AT_ONCE = 32
#: A GPU's batches are handed over about so many points at a time, to bound the caller's memory.
_HANDED_AT_ONCE = 1 << 13
#: Coordinates are held within this, so that squared distances are finite.
_FARTHEST = 1e150


class Nearest(NamedTuple):
    """A batch of b points, and each one's nearest rows from the nearest on."""

    points: np.ndarray  # (b,): which of the points these are
    squares: np.ndarray  # (count, b): squared distances, good to a relative n 2^-51
    weights: np.ndarray | None  # (count, b): the rows' weights; None if all are equal


class Neighbours:
    """Searches of the rows, in the metric of H. They need all the rows on the host."""

    def __init__(self, sample: Sample, H: np.ndarray) -> None:
        self.sample = sample.local
        self.space = Whitened(sample, H)

    def nearest(
        self, points: np.ndarray | None, count: int, use: Callable[[Nearest], object]
    ) -> None:
        """Hand each batch of the points to `use`, on any thread. `count` suits a few dozen.

        If the points are None they are the rows, each of which is its own nearest.
        """
        sample = self.sample
        m = sample.n if points is None else len(points)
        backend = sample.settings.backend_for(_PAIRS_FOR_A_POINT * m)
        rows, origins = self._in_order(backend, sample.rows)
        targets, order = (rows, origins) if points is None else self._in_order(backend, points)
        tree = tree_in_frame(backend, rows, _LEAF)
        weights = None if sample.weights is None else sample.weights[origins]

        def search(own: Backend, batch: slice) -> int:
            keys = own.to_host(own.nearest(tree, targets[batch], count))
            size = keys.shape[1]
            for part in threads.slices(size, size // _HANDED_AT_ONCE):
                found = Nearest(order[batch][part], keys[:, part], None)
                if weights is not None:
                    places = found.squares.view(np.int64) & index_mask(sample.n)
                    found = found._replace(weights=weights[places])
                use(found)
            return size

        # Batches are whole leaves. A search takes far longer in more columns, so they are smaller.
        leaves = threads.slices(-(-m // _LEAF), 2 * math.ceil(m * 3 * sample.d / 2 / backend.chunk))
        batches = [slice(run.start * _LEAF, run.stop * _LEAF) for run in leaves]
        with Progress("neighbours", m) as progress:
            for start in range(0, len(batches), _BATCHES_AT_ONCE):
                some = batches[start : start + _BATCHES_AT_ONCE]
                progress.advance(sum(backend.side_by_side(search, some)))

    def balls(self, points: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The least radius above 0 that holds the share, and the share that it does hold.

        The second is `share` itself, unless more than that lies on the point. Each is (m,).
        """
        y = self.space.into(points)
        n = len(self._distinct[1])
        radii = np.zeros(len(y))
        held = np.zeros(len(y))
        pending = np.arange(len(y))
        k = min(int(share * n) + 2, n)  # enough neighbours, if weights are equal
        while len(pending):
            most = max(1, _WORKSPACE // k)
            with Progress("neighbours", len(pending)) as progress:
                for start in range(0, len(pending), most):
                    batch = pending[start : start + most]
                    for part in paced(len(batch), _FIRST_BATCH):
                        index = batch[part]
                        radii[index], held[index] = self._among(y[index], k, share)
                        progress.advance(len(index))
            pending = pending[(radii[pending] == 0) & (k < n)]
            k = min(4 * k, n)
        return radii, held

    def _among(self, y: np.ndarray, k: int, share: float) -> tuple[np.ndarray, np.ndarray]:
        """As `balls`, from the k nearest rows. The radius is 0 where those are not enough."""
        tree, shares = self._distinct
        distances, nearest = threads.nearest(tree, y, k, self.sample.settings.threads)
        enough = (np.cumsum(shares[nearest], axis=1) >= share * (1 - 1e-9)) & (distances > 0)
        radii = distances[np.arange(len(y)), enough.argmax(axis=1)] * enough.any(axis=1)
        return radii, np.maximum(share, shares[nearest[:, 0]] * (distances[:, 0] == 0))

    def _in_order(self, backend: Backend, points: np.ndarray) -> tuple[Array, np.ndarray]:
        """The whitened points in spatial order, on the backend, and the index that each had."""
        y = np.clip(self.space.into(points), -_FARTHEST, _FARTHEST, order="C")
        on_device = backend.to_device(y)
        order = spatial_order(backend, on_device, identity(self.sample.d), _LEAF)
        return backend.take(on_device, order), backend.to_host(order)

    @cached_property
    def _distinct(self) -> tuple[Any, np.ndarray]:
        """A k-d tree over the distinct rows, and their shares."""
        from scipy.spatial import KDTree

        distinct = self.sample.merged()
        return KDTree(self.space.into(distinct.rows)), distinct.shares
