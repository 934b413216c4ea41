"""The distance within which a point has a given share of the sample."""

import numpy as np

from gpukde.backends import threads
from gpukde.data.sample import Sample
from gpukde.data.whitened import Whitened
from gpukde.runtime.progress import Progress, paced

#: Distances held at once.
_WORKSPACE = 1 << 23
#: Points in the first query, whose time then sets the size of the next.
_FIRST_BATCH = 1024


class Neighbours:
    """A k-d tree over the distinct rows, on the host, in the metric of H.

    It needs all the rows in one place, and copies them from a GPU.
    """

    def __init__(self, sample: Sample, H: np.ndarray) -> None:
        from scipy.spatial import KDTree

        distinct = sample.local.merged()
        self.space = Whitened(sample, H)
        self.tree = KDTree(self.space.into(distinct.rows))
        self.shares = distinct.shares
        self.threads = sample.settings.threads

    def balls(self, points: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The least radius above 0 that holds the share, and the share that it does hold.

        The second is `share` itself, unless more than that lies on the point. Each is (m,).
        """
        y = self.space.into(points)
        n = len(self.shares)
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
        distances, nearest = threads.nearest(self.tree, y, k, self.threads)
        enough = (np.cumsum(self.shares[nearest], axis=1) >= share * (1 - 1e-9)) & (distances > 0)
        radii = distances[np.arange(len(y)), enough.argmax(axis=1)] * enough.any(axis=1)
        return radii, np.maximum(share, self.shares[nearest[:, 0]] * (distances[:, 0] == 0))
