"""An estimate seen as a landscape in whitened coordinates, and the walks that explore it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpukde.data.sample import Sample
from gpukde.data.scattered import MOST_GATHERED
from gpukde.data.stores import OnCluster
from gpukde.engine.field import Field, Shape, Whitened
from gpukde.kernels.gaussian import log_peak
from gpukde.runtime.progress import Progress

#: Points this many bandwidths apart, or fewer, are the same critical point.
SAME = 0.03
#: A `least` that suits walks which start at rows or beside them.
NEAR_ROWS = 0.3
#: A step's length is set so that the slope changes by about this share over it.
_CHANGE = 0.5


class Landscape:
    """Accuracy is needed only where the density is at least `least` times a lone row's peak."""

    def __init__(
        self, sample: Sample, H: np.ndarray, least: float, keeps_bends: bool = False
    ) -> None:
        """`keeps_bends` holds the Hessian's lattice even in 3-D, where it is large."""
        self.sample, self.H, self.space = sample, H, Whitened(sample, H)
        rtol = sample.settings.rtol
        least *= sample.lightest
        self.lowest = log_peak(self.space.frame.matrix) + (np.log(least) if least else -np.inf)
        # A walk needs only its direction. Without a lattice, that saves many distant rows.
        rough = 1e-4 if sample.d <= 3 else 1e-2
        self._rough = Field(sample, H, 1, rough if rtol else 0, least, repeated=True)
        self._fine = Field(
            sample, H, 2, min(rtol, 1e-5), least, repeated=keeps_bends or sample.d <= 2
        )

    @cached_property
    def rows(self) -> np.ndarray:
        """Those that walks start from: all, unless they are on a cluster."""
        return self.space.into(self.starts.rows)

    @cached_property
    def starts(self) -> Sample:
        return self.sample.thinned(
            MOST_GATHERED if isinstance(self.sample.rows, OnCluster) else self.sample.n
        )

    def rough(self, y: np.ndarray) -> Shape:
        return self._rough.at(self.space.back(y))

    def fine(self, y: np.ndarray) -> Shape:
        return self._fine.at(self.space.back(y))

    def walk(self, starts: np.ndarray, arrived: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Follow the mean shift from each start, until it has `arrived` or nearly stops.

        Where the mean shift creeps, one step stands for many, up to a bandwidth in length.
        """
        ends, index = starts.copy(), np.flatnonzero(~arrived(starts))
        y = starts[index]
        slope = self.rough(y).slope
        stride = np.maximum(1, 0.1 / _lengths(slope))
        with Progress("climbing", len(index)) as progress:
            for count in range(500):
                if not len(index):
                    break
                length = _lengths(slope)
                stride = np.maximum(1, np.minimum(stride, 1 / length))
                trial = y + stride[:, None] * slope
                new = self.rough(trial).slope
                change = _lengths(new - slope) / length
                taken = (change < 2.5 * _CHANGE) | (stride == 1)
                y, slope = (np.where(taken[:, None], *pair) for pair in [(trial, y), (new, slope)])
                # The slope would vanish after `left`, if it went on changing as it has.
                left = stride * length / np.maximum(change, 1e-3)
                stride = stride * _CHANGE / np.clip(change, _CHANGE / 3, 4 * _CHANGE)
                going = left > 0.02 * (1 + count / 20)
                if y.shape[1] > 3 or count % 4 == 3:  # On a lattice, a step costs less than this.
                    going &= ~arrived(y)
                ends[index] = y
                progress.advance(len(index) - going.sum())
                index, y, slope, stride = (a[going] for a in (index, y, slope, stride))
        return ends

    def settle(self, starts: np.ndarray, rising: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Newton's method for a level point of log f: the ends, and which of them got there.

        It seeks a point at which `rising` principal directions curve upwards, such as 0 for a
        mode and 1 for a pass, or with None whichever is near.
        """
        y, index, d = starts.copy(), np.arange(len(starts)), starts.shape[1]
        longest, last = np.full(len(y), 0.3), np.zeros_like(y)
        flat = max(0.1 * self._fine.tolerance, 1e-11)
        for _ in range({0: 200, 1: 40, None: 25}[rising]):
            if not len(index):
                break
            shape = self.fine(y[index])
            values, vectors = np.linalg.eigh(log_bend(shape))
            along = np.einsum("mkj,mk->mj", vectors, shape.slope)
            level = _lengths(along) < flat + 1e-15 * np.abs(y[index]).max(axis=1)
            signs = np.where(values > 0 if rising is None else np.arange(d) >= d - rising, -1, 1)
            along *= signs / np.maximum(np.abs(values), flat)
            if rising == 0:  # Symmetry can hold a walk on a pass.
                stuck = level & (values[:, -1] > 1e-3)
                along[stuck, -1], level = SAME, level & ~stuck
            # Each direction has its own limit, so that a flat one does not hold up the others.
            along = np.clip(along, -longest[index, None], longest[index, None])
            step = np.einsum("mkj,mj->mk", vectors, along)
            turned = (step * last[index]).sum(axis=1) < 0
            longest[index] = np.minimum(longest[index] * np.where(turned, 0.5, 1.2), 0.8)
            y[index] += step * (~level | (_lengths(step) < SAME))[:, None]
            last[index] = step
            index = index[~level]
        converged = np.ones(len(y), bool)
        converged[index] = False
        return y, converged


def log_bend(shape: Shape) -> np.ndarray:
    """The Hessian of log f, (m, d, d)."""
    return shape.bend - shape.slope[:, :, None] * shape.slope[:, None, :]


def groups(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each group of points that are the `SAME`, and each point's group."""
    from scipy.spatial import KDTree

    pairs = KDTree(points).query_pairs(SAME, output_type="ndarray")
    return np.unique(components(len(points), pairs), return_index=True, return_inverse=True)[1:]


def components(n: int, pairs: np.ndarray) -> np.ndarray:
    """For each of n things, a label that it shares with those linked to it by pairs, (k, 2)."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (n, n)))[1]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("mk,mk->m", vectors, vectors)) + 1e-100
