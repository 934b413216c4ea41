"""The distance within which a point has a given share of the sample."""

import numpy as np

from gpukde.data.sample import Sample
from gpukde.data.whitened import Whitened
from gpukde.runtime.progress import Progress, paced

#: Distances held at once.
_WORKSPACE = 1 << 23


class Neighbours:
    """A k-d tree over the distinct rows, on the host, in the metric of H."""

    def __init__(self, sample: Sample, H: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self.space, distinct = Whitened(sample, H), sample.merged()
        self.tree, self.shares = KDTree(self.space.into(distinct.rows)), distinct.shares
        self.threads = sample.settings.threads

    def balls(self, points: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The least radius above 0 that holds the share, and the share that it does hold.

        The second is `share` itself, unless more than that lies on the point. Each is (m,).
        """
        y, n = self.space.into(points), len(self.shares)
        radii, held = np.zeros(len(y)), np.zeros(len(y))
        index, k = np.arange(len(y)), int(share * n) + 2
        while len(index):
            k, most = min(k, n), max(1, _WORKSPACE // k)
            with Progress("neighbours", len(index)) as progress:
                for start in range(0, len(index), most):
                    for part in paced(len(some := index[start : start + most]), 1024):
                        radii[some[part]], held[some[part]] = self._among(y[some[part]], k, share)
                        progress.advance(len(some[part]))
            index, k = index[(radii[index] == 0) & (k < n)], 4 * k
        return radii, held

    def _among(self, y: np.ndarray, k: int, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The radius is 0 where the k nearest are not enough."""
        distances, nearest = self.tree.query(y, list(range(1, k + 1)), workers=self.threads)
        enough = (np.cumsum(self.shares[nearest], axis=1) >= share * (1 - 1e-9)) & (distances > 0)
        radii = distances[np.arange(len(y)), enough.argmax(axis=1)] * enough.any(axis=1)
        return radii, np.maximum(share, self.shares[nearest[:, 0]] * (distances[:, 0] == 0))
