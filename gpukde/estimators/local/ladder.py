"""Blends local fits of ever wider bandwidths, as far as cross-validation allows at each place.

Let b be the blend so far, and D the change to the next fit. Near each node, the share s of D that
minimises the leave-one-out squared error of b + s D is a ratio of two integrals: that of D times
the rows' excess over b, less what each row adds to D at its own place, and that of D^2.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpukde.data import cells
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.local.merging import PHASE
from gpukde.estimators.local.mesh import Lattice
from gpukde.estimators.local.quadratic import Fit, fit_at
from gpukde.estimators.local.rows import Rows
from gpukde.kernels.gaussian import log_peak, whitener

#: Each bandwidth is this many times the last.
_STEP = math.sqrt(2)
#: The integrals are over a Gaussian window of so many bandwidths. A larger sample can afford a
#: smaller one. That would often chase noise, so a row's own part counts so many times.
_SIZES = (1e3, 1e4, 1e5)
_WINDOWS = (2.5, 1.5, 1.3)
_PENALTIES = (1.4, 1.7, 1.9)
#: Detail under this share of the fixed bandwidth is seldom real, so it needs more evidence.
_FINE = 0.9
_FINE_PENALTY = 2
#: A fit to the first count of observations is not used, and one to the second is used in full.
#: They are counted by the kernel's height, which is lower at a typical row in more dimensions.
_ENOUGH = {1: (6.0, 16.0), 2: (3.0, 8.0), 3: (2.0, 6.0)}
#: Once a kernel covers this much of the sample, wider ones fade out, as they would add nothing.
_NEARLY_ALL = (0.7, 0.85)
#: A kernel spans at most so many of a node's cells, by dimension. Wider ones gain next to nothing.
_MOST_CELLS = {1: 500, 2: 40, 3: 20}
#: Before they are summed over a window, nodes are merged in cells of this share of its width.
_MERGED = 1 / 3
#: A window's sum need not be accurate under this share of the total.
_LEAST_IN_WINDOW = 1e-9
#: A rise this small is shared out alike on either scale.
_NO_RISE = 1e-9
#: Products of lengths that should be equal may differ by this factor.
_ROUNDING = 1 + 1e-9


class Blend(NamedTuple):
    """At each node of the mesh, (m,)."""

    density: np.ndarray
    widths: np.ndarray  # the geometric mean of the bandwidths in the blend, over the fixed one


class Rung(NamedTuple):
    """The fit of one bandwidth, at the nodes that need it."""

    width: float
    nodes: np.ndarray  # (k,): their indices
    fit: Fit
    forced: np.ndarray  # (k,): the share that it gets because narrower fits had too few rows
    openness: np.ndarray  # (k,): the most of the rest that it may get


class Ladder:
    """The fits at a mesh's nodes, from a bandwidth of `narrowest` up."""

    def __init__(self, rows: Rows, mesh: list[Lattice], narrowest: float) -> None:
        self.rows = rows
        self.nodes = np.concatenate([each.nodes for each in mesh])
        self.volumes = np.concatenate([each.volumes for each in mesh])
        self._whitened = np.einsum("mk,jk->mj", self.nodes, rows.whiten)
        self._observed = np.concatenate([each.observed for each in mesh])
        self._mesh = mesh
        self._narrowest = narrowest

    def blend(self, rungs: Iterable[Rung], strictness: float = 1.0) -> Blend:
        """The penalty is multiplied by `strictness`."""
        penalty = strictness * self._for_size(_PENALTIES)
        # The blend's density, its own part and its log width all mix in the same shares.
        blend = np.zeros((3, len(self.nodes)))
        for rung in rungs:
            log_widths = np.full(len(rung.nodes), math.log(rung.width))
            wider = np.array([rung.fit.density, rung.fit.own_part, log_widths])
            before = blend[:, rung.nodes]
            before += rung.forced * (wider - before)
            change = rung.openness * (wider - before)
            shares = self._shares(rung, before, change, penalty)
            # A rise is shared out on the log scale, or a small share would swamp an empty place.
            rise = np.maximum(change[0] / before[0], _NO_RISE)
            shares = np.expm1(shares * np.log1p(rise)) / rise
            blend[:, rung.nodes] = before + change * shares
        return Blend(blend[0], np.exp(blend[2]))

    def rungs(self) -> Iterator[Rung]:
        """Each is fitted when it is asked for, as together they would take much memory."""
        d = self.rows.sample.d
        mesh = self._mesh
        narrowest = self._narrowest
        # A lattice holds no fit that is much narrower than its cells.
        spacings = np.concatenate([np.full(len(each.nodes), each.spacing) for each in mesh])
        starts = np.maximum(spacings / _STEP, narrowest)
        ends = _MOST_CELLS[d] * spacings
        widest = max(np.ptp(self._whitened, axis=0).max() / 4, _STEP * starts.max())
        is_new = np.ones(len(self.nodes), bool)
        openness = np.ones(len(self.nodes))
        for step in range(int(math.log(widest / narrowest, _STEP)) + 2):
            width = narrowest * _STEP**step
            nodes = np.flatnonzero((starts <= width * _ROUNDING) & (width < ends) & (openness > 0))
            if not len(nodes):
                continue
            fit = fit_at(self.rows, width, self.nodes[nodes])
            # Counted from this fit, a narrower one has enough rows wherever many lie close by.
            # So an empty gap between two peaks is not filled in.
            narrower = fit.counts / _STEP**d
            forced = np.maximum(np.interp(narrower, _ENOUGH[d], (1, 0)), is_new[nodes])
            yield Rung(width, nodes, fit, forced, openness[nodes])
            is_new[nodes] = False
            covered = fit.counts / self.rows.sample.size
            openness[nodes] = np.interp(covered, _NEARLY_ALL, (1, 0))

    def _for_size(self, values: tuple[float, ...]) -> float:
        return float(np.interp(math.log(self.rows.sample.size), np.log(_SIZES), values))

    def _shares(
        self, rung: Rung, before: np.ndarray, change: np.ndarray, penalty: float
    ) -> np.ndarray:
        """How much of the change to make at each of the rung's nodes."""
        density = before[0]
        difference, own_difference, _ = change
        # Plain squared error would let a peak decide for the tails beside it.
        weights = self.volumes[rung.nodes] / np.sqrt(density + rung.fit.density)
        excess = self._observed[rung.nodes] - density
        if rung.width < _FINE:
            penalty *= _FINE_PENALTY
        gains = weights * (excess * difference - penalty * density * own_difference)
        costs = weights * difference**2
        if not costs.any():
            return np.zeros(len(costs))
        gain, cost = self._in_windows(rung, gains, costs)
        return np.clip(gain / cost, 0, 1)

    def _in_windows(
        self, rung: Rung, gains: np.ndarray, costs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sums of each over a window around each of the rung's nodes."""
        window = self._for_size(_WINDOWS) * rung.width
        points = self._whitened[rung.nodes] / window
        place = cells.distinct(np.floor(points / _MERGED + PHASE))[1]
        volumes = self.volumes[rung.nodes]
        moments = np.column_stack([np.bincount(place, volumes * x) for x in points.T])
        centres = moments / np.bincount(place, volumes)[:, None]
        gains = np.bincount(place, gains)
        costs = np.bincount(place, costs)
        H = np.eye(points.shape[1])
        accuracy = Accuracy(rtol=self.rows.tolerance, least=_LEAST_IN_WINDOW)

        def summed(values: np.ndarray) -> np.ndarray:
            is_used = values > 0
            if not is_used.any():
                return np.zeros(len(points))
            sample = self.rows.sample.with_rows(centres[is_used], values[is_used] / values.max())
            return values.sum() * KernelSums(sample, H, accuracy).at(points)

        # Where a window holds next to nothing, the wider fit is taken.
        trace = _LEAST_IN_WINDOW * costs.sum() * math.exp(log_peak(whitener(H)))
        gain = summed(np.maximum(gains, 0)) - summed(np.maximum(-gains, 0))
        return gain + trace, summed(costs) + trace
