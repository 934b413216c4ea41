"""The search for the box and the spline order with which a lattice takes the least time."""

import math
from abc import abstractmethod

import numpy as np

from gpukde.engine.patch import Patch, grown, most_nodes, opened
from gpukde.engine.pricing.prices import Prices
from gpukde.engine.pricing.probes import Probes, are_inside, share_outside
from gpukde.engine.routes.base import Route, SomeJob
from gpukde.kernels import splines

NO_LATTICE = "needs at most 3 dimensions and a tolerance that FFTs can meet"
#: FFT lengths are rounded up, by about this factor on average.
_PADDING = 1.04
#: A sparse fringe has wide tiles, which need float64 and skip less. They may be this much slower.
_SPARSE_TILES = 2


class PatchRoute(Route[SomeJob]):
    """A route that serves one patch. Its `price` tries boxes, and keeps the best `patch`."""

    name = "grid"
    patch: Patch | None = None
    time = math.inf  # the patch's, with the rest of the job
    _cautious_time = math.inf  # the same, if the rest turns out to be sparse
    _keeps_to_workspace = True

    @property
    def lattices_held(self) -> float:
        """How many are in memory at once: at least the nodes and their spectrum."""
        return 2

    def price(self) -> float:
        self.search()
        if self.patch is None and self.job.algorithm == self.name:
            self._keeps_to_workspace = False  # A lattice that was asked for takes what it needs.
            self.search()
        return self.time

    @abstractmethod
    def search(self) -> None:
        """Try boxes, and set the `placement` of the best patch if there is one."""

    @abstractmethod
    def spacing(self, order: int) -> float | None:
        """The widest spacing at which splines of this order meet the tolerance, if any does."""

    @abstractmethod
    def lattice_time(self, order: int, nodes: np.ndarray) -> np.ndarray:
        """The route's own time, on lattices of so many nodes."""

    def try_boxes(
        self, probes: Probes, boxes: np.ndarray, margin: float, rest: np.ndarray | None = None
    ) -> None:
        """Keep the best of these boxes, if it beats the patch so far. `rest` is `rest_times`."""
        rest = np.zeros((2, 1)) if rest is None else rest
        most = most_nodes(probes.sources, self.lattices_held, self._keeps_to_workspace)
        shares = probes.sources.backend.plans_slowly
        for order in splines.ORDERS:
            if spacing := self.spacing(order):
                sides = (boxes[:, 1] - boxes[:, 0] + 2 * margin) / spacing + order + 2
                nodes = np.minimum(_PADDING * sides, most + 1).prod(axis=1)
                times = np.where(nodes <= most, self.lattice_time(order, nodes) + rest, np.inf)
                best = int(times[1].argmin())
                if times[1, best] < self._cautious_time:
                    self.time, self._cautious_time = times[:, best].tolist()
                    self.patch = Patch(probes.frame, boxes[best], margin, order, spacing, shares)


def rest_times(
    prices: Prices, probes: Probes, boxes: np.ndarray, extent: np.ndarray, uses: float
) -> np.ndarray:
    """The time for the targets that each box leaves, out of those in `extent`: (2, boxes).

    The first row is the prediction. The second allows for a sparse fringe, and ranks the boxes.
    """
    n = probes.sources.n
    d = probes.sources.d
    m = len(probes.targets)
    boxes = opened(boxes, extent)
    left = share_outside(probes.target_probes, boxes, spacings=probes.spacings)
    # One probe says nothing of how far its targets extend. On a coarse grid it may be alone.
    left[are_inside(probes.target_probes, boxes).sum(axis=1) < 2] = 1
    exposed = n * share_outside(probes.source_probes[:, ::4], boxes, probes.reach).mean(axis=1)
    sorting = (exposed + m * left.mean(axis=1)) * prices.order
    splitting = (4 + 2 * uses) * prices.call + (n + m) * prices.order / 8
    by_tiles = uses * prices.pairs(m, probes.visited) * np.array([1, _SPARSE_TILES])[:, None, None]
    # Crowded targets well away from the box are another cluster, and get a patch of their own.
    cluster_nodes = np.array(20 * (6 * probes.reach) ** d)
    by_patch = prices.fft(cluster_nodes) * n / (probes.neighbours + 1)
    is_away = ~are_inside(probes.target_probes, grown(boxes, 2 * probes.reach))
    # But unless this box repays its own lattice, no other cluster will.
    spared = ((1 - left) * by_tiles[0]).mean(axis=1)
    is_away &= (spared > splitting + prices.fft(cluster_nodes))[:, None]
    summing = (left * np.where(is_away, np.minimum(by_tiles, by_patch), by_tiles)).mean(axis=2)
    return splitting + sorting + summing
