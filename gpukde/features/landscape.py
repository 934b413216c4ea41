"""An estimate seen as a landscape, and the walks that explore it.

Positions are called y. They are in whitened coordinates, so all lengths here are in bandwidths.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np

from gpukde.data.sample import Sample
from gpukde.data.whitened import Whitened
from gpukde.engine import Accuracy, Expansion, KernelSums
from gpukde.features.cover import Cover
from gpukde.features.gaps import Gaps
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.runtime.progress import Progress
from gpukde.runtime.settings import FINEST

#: Points this close are the same critical point.
SAME = 0.03
#: A walk that starts at or beside a row never meets less than this share of a lone row's peak.
NEAR_ROWS = 0.3
#: Above so many dimensions a lattice of cells has too many corners to be worth laying.
MOST_LATTICE_DIMENSIONS = 3
#: Added to a divisor that may be 0.
TINY = 1e-100

#: A climb needs only its direction, and each digit costs more with each dimension.
_ROUGH_RTOLS = {1: 1e-4, 2: 1e-4, 3: 1e-3}
_ROUGH_RTOL_WITHOUT_LATTICE = 1e-2
#: A test needs errors below the noise of a peak that holds all the rows, within these limits.
_RTOLS_FOR_TESTS = (1e-4, 1e-3)
#: Newton's method needs second derivatives at least this accurate.
_FINE_RTOL = 1e-5
#: Slopes this far apart give second derivatives to about 2%, which is enough to steer it by.
_DIFFERENCE = 0.02
#: A variance this accurate moves a test's statistic by less than 0.01.
_VARIANCE_RTOL = 1e-3

#: A climb's step is set so that the slope changes by about this share over it.
_CHANGE = 0.5
_FIRST_STEP = 0.1
_MOST_CLIMBING_STEPS = 500
#: From beside a top, further steps would only creep along a level ridge.
_MOST_NEAR_STEPS = 12
#: A climb ends this close to its top. The distance doubles after `_PATIENCE` steps, and so on.
_CLOSE_ENOUGH = 0.02
_PATIENCE = 20
#: On a lattice a step costs less than asking whether a climb has arrived, so that is done less.
_STEPS_BETWEEN_CHECKS = 4

#: Newton's steps, by how many directions rise. A mode may lie at the end of a long, flat ridge.
_MOST_NEWTON_STEPS = {0: 200, 1: 40, None: 25}
#: The limit on a Newton step starts at the first, and grows to the second until the walk turns.
_FIRST_LIMIT = 0.3
_LONGEST_LIMIT = 0.8
_LIMIT_GROWTH = 1.2
#: A level point that curves upwards by more than this is a pass, and not a flat top.
_UPWARD = 1e-3
#: float64's rounding leaves this much slope at a level point, and this share of its position.
_LEAST_SLOPE = 1e-11
_POSITION_ROUNDING = 1e-15


class Landscape:
    """The Gaussian estimate of a sample with the bandwidth H.

    It is accurate where the density is at least `least` times a lone row's peak.

    `hessians` says how `fine` is to work:

    - "many": it prepares for many points, which in three dimensions takes much memory;
    - "few": it prepares nothing;
    - "rough": where there is a lattice, it takes differences of `rough` slopes.
    """

    def __init__(
        self,
        sample: Sample,
        H: np.ndarray,
        least: float,
        *,
        hessians: Literal["many", "few", "rough"],
        gaps: Gaps | None = None,
    ) -> None:
        self.sample = sample
        self.H = H
        self.gaps = gaps or Gaps.of(sample, H)
        self._closed = closed = self.gaps.closed_sample(sample)
        self._space = Whitened(closed, H)
        share = least * sample.lightest
        #: The log density below which it need not be accurate.
        self.lowest = log_peak(whitener(H)) + (np.log(share) if share else -np.inf)
        #: The log density that one observation, or else the lightest row, adds at its own place.
        self.log_of_one_row = log_peak(whitener(H)) + np.log(min(sample.lightest, 1 / sample.size))
        self._has_lattice = sample.d <= MOST_LATTICE_DIMENSIONS
        self._takes_differences = hessians == "rough" and self._has_lattice
        rough_rtol = _ROUGH_RTOLS.get(sample.d, _ROUGH_RTOL_WITHOUT_LATTICE)
        if self._takes_differences:
            rough_rtol = float(np.clip(sample.size**-0.5, *_RTOLS_FOR_TESTS))
        rough = Accuracy(rtol=rough_rtol if sample.settings.rtol else 0, least=share)
        self._fine_rtol = min(sample.settings.rtol, _FINE_RTOL)
        if self._takes_differences:
            self._fine_rtol = rough.rtol or 0
        fine = Accuracy(rtol=self._fine_rtol, least=share)
        self._rough = KernelSums(closed, H, rough, reused=True)
        self._fine = KernelSums(closed, H, fine, reused=hessians == "many")

    @cached_property
    def cover(self) -> Cover:
        return Cover(self.sample, self.H)

    @property
    def rows(self) -> np.ndarray:
        """The positions of the cover's rows, which walks start from."""
        return self.into(self.cover.rows)

    def into(self, points: np.ndarray) -> np.ndarray:
        """From the data's units to positions, (m, d)."""
        return self._space.into(self.gaps.close(points))

    def back(self, y: np.ndarray) -> np.ndarray:
        """From positions to the data's units, (m, d)."""
        return self.gaps.reopen(self._space.back(y))

    def rough(self, y: np.ndarray) -> Expansion:
        """The log density and the slope, well enough to steer by."""
        return self._rough.expansion_at(self._space.back(y), 1)

    def fine(self, y: np.ndarray) -> Expansion:
        """The same, more accurately and with second derivatives."""
        if not self._takes_differences:
            return self._fine.expansion_at(self._space.back(y), 2)
        m, d = y.shape
        offsets = _DIFFERENCE * np.eye(d + 1, d, -1)
        logs, slopes, _ = self.rough((y[:, None] + offsets).reshape(-1, d))
        slopes = slopes.reshape(m, d + 1, d)
        slope = slopes[:, 0]
        changes = (slopes[:, 1:] - slope[:, None]) / _DIFFERENCE
        log_hessian = (changes + changes.transpose(0, 2, 1)) / 2
        return Expansion(logs[:: d + 1], slope, log_hessian + slope[:, :, None] * slope[:, None])

    def log_variance(self, y: np.ndarray) -> np.ndarray:
        sums = KernelSums(self._closed, self.H, Accuracy(rtol=_VARIANCE_RTOL))
        return sums.log_variance_at(self._space.back(y))

    def climb(self, starts: np.ndarray, arrived: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The ends of the mean shift from each start, once it has `arrived` or nearly stops."""
        ends = starts.copy()
        index = np.flatnonzero(~arrived(starts))
        within = np.zeros(len(index))
        ends[index] = self._ascend(starts[index], within, _MOST_CLIMBING_STEPS, arrived)[0]
        return ends

    def climb_near(self, starts: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From beside the tops to about `within` of each: the ends, and their log densities."""
        return self._ascend(starts, within, _MOST_NEAR_STEPS, arrived=None)

    def _ascend(
        self,
        y: np.ndarray,
        within: np.ndarray,
        most_steps: int,
        arrived: Callable[[np.ndarray], np.ndarray] | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends of climbs, and their log densities.

        The mean shift's step is the slope. Where it creeps, one step here stands for `stride` of
        them, up to a bandwidth in length.
        """
        ends = y.copy()
        index = np.arange(len(y))
        logs, slope, _ = self.rough(y)
        stride = np.maximum(1, _FIRST_STEP / _lengths(slope))
        with Progress("climbing", len(index)) as progress:
            for count in range(most_steps):
                if not len(index):
                    break
                length = _lengths(slope)
                stride = np.maximum(1, np.minimum(stride, 1 / length))
                trial = y + stride[:, None] * slope
                trial_logs, trial_slope, _ = self.rough(trial)
                change = _lengths(trial_slope - slope) / length
                # A long step over which the slope changed far too much may have crossed a valley.
                is_taken = (change < 2.5 * _CHANGE) | (stride == 1)
                y = np.where(is_taken[:, None], trial, y)
                slope = np.where(is_taken[:, None], trial_slope, slope)
                logs[index[is_taken]] = trial_logs[is_taken]
                # The slope would vanish after this distance, if it went on changing as it has.
                remaining = stride * length / np.maximum(change, 1e-3)
                # A stride at most triples, or falls to a quarter.
                stride = stride * _CHANGE / np.clip(change, _CHANGE / 3, 4 * _CHANGE)
                going = remaining > _CLOSE_ENOUGH * (1 + count / _PATIENCE)
                going &= remaining > within[index]
                if arrived and (not self._has_lattice or (count + 1) % _STEPS_BETWEEN_CHECKS == 0):
                    going &= ~arrived(y)
                ends[index] = y
                progress.advance(len(index) - going.sum())
                index, y, slope, stride = (each[going] for each in (index, y, slope, stride))
        return ends, logs

    def settle(
        self, starts: np.ndarray, upward_curvatures: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Newton's method for a level point of log f: the ends, and which of them got there.

        It seeks a point with so many `upward_curvatures`, such as 0 for a
        mode and 1 for a pass, or with None whichever is near.
        """
        m, d = starts.shape
        y = starts.copy()
        index = np.arange(m)
        limits = np.full(m, _FIRST_LIMIT)
        last_steps = np.zeros_like(y)
        flat = max(0.1 * max(self._fine_rtol, FINEST), _LEAST_SLOPE)
        for _ in range(_MOST_NEWTON_STEPS[upward_curvatures]):
            if not len(index):
                break
            _, slope, bend = self.fine(y[index])
            log_hessian = bend - slope[:, :, None] * slope[:, None, :]
            curvatures, directions = np.linalg.eigh(log_hessian)
            slopes = np.einsum("mkj,mk->mj", directions, slope)
            is_level = _lengths(slopes) < flat + _POSITION_ROUNDING * np.abs(y[index]).max(axis=1)
            descends = (
                curvatures > 0
                if upward_curvatures is None
                else np.arange(d) >= d - upward_curvatures
            )
            moves = slopes * (np.where(descends, -1, 1) / np.maximum(np.abs(curvatures), flat))
            if upward_curvatures == 0:  # Symmetry can hold a walk on a pass, so it is pushed off.
                is_stuck = is_level & (curvatures[:, -1] > _UPWARD)
                moves[is_stuck, -1] = SAME
                is_level &= ~is_stuck
            # Each direction is limited by itself, so that a flat one does not hold up the others.
            moves = np.clip(moves, -limits[index, None], limits[index, None])
            step = np.einsum("mkj,mj->mk", directions, moves)
            has_turned = (step * last_steps[index]).sum(axis=1) < 0
            growth = np.where(has_turned, 0.5, _LIMIT_GROWTH)
            limits[index] = np.minimum(limits[index] * growth, _LONGEST_LIMIT)
            # From a level point, only a short last step is an improvement.
            y[index] += step * (~is_level | (_lengths(step) < SAME))[:, None]
            last_steps[index] = step
            index = index[~is_level]
        converged = np.ones(m, bool)
        converged[index] = False
        return y, converged


def groups(points: np.ndarray, distance: float = SAME) -> tuple[np.ndarray, np.ndarray]:
    """The first of each group of points that are this close, and each point's group."""
    return np.unique(linked(points, distance), return_index=True, return_inverse=True)[1:]


def linked(points: np.ndarray, distance: float) -> np.ndarray:
    """For each point, a label that it shares with all those within this distance."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    pairs = KDTree(points).query_pairs(distance, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points), len(points)))
    return connected_components(links)[1]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("mk,mk->m", vectors, vectors)) + TINY
