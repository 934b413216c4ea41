"""Sums of any kernel that is a product of factors, added one by one in float64."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpukde.backends import SMALL
from gpukde.backends.base import Array, Summand, Tree
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine import running
from gpukde.engine import tiles as tiling
from gpukde.engine.ordering import in_order, tree_over
from gpukde.engine.rounding import check_attainable
from gpukde.engine.walker import WORKSPACE, Walker
from gpukde.kernels.factors import Argument, Factor, squared_reach
from gpukde.runtime.progress import Progress
from gpukde.runtime.report import Step, record

#: Centring on a wider tile than this would cost a compact kernel's edge too many digits.
_WIDEST = 300.0
#: A first cut suits sums down to 2^-this of an average row's own term.
SPARE_BITS = 12
#: With this many pairs for each row and target, sorting them takes less time than tiles.
_PAIRS_EACH = 2000
#: Ordering the rows takes as long as summing them all for this many targets.
_FEW = 32
#: A sum is trusted from 2^-this, where no term that matters has underflowed, up to 2^this.
_RANGE = 700
#: The backends hold a shifted exponential at 2^900. A sum below this times the lightest weight
#: has no such term, with room for the factors' polynomials.
_HELD = 2.0**800


class FactorSums:
    """Sums over the rows of weight times the factors at whiten (x - row). Weights may be signed."""

    def __init__(
        self, sample: Sample, whiten: np.ndarray, factors: Sequence[Factor], m: int
    ) -> None:
        settings, n = sample.settings, len(sample.rows)
        check_attainable(whiten, settings.rtol)
        self.factors, self.tolerance = tuple(factors), settings.tolerance
        self.unit = sample.heaviest
        given = sample.sources(settings.backend_for(n * m))
        self.backend, self.total = given.backend, float(given.backend.xp.abs(given.weights).sum())
        self.total *= n if len(given.weights) == 1 else 1
        self.least = self.total / n * 2.0**-SPARE_BITS
        repays = n * m > SMALL and m > _FEW
        self.prune = settings.route != "direct" and (repays or settings.route != "auto")
        self.sample, self.whiten, self.given = sample, whiten, given
        on_a_line = sample.d == len(factors) == 1 and factors[0].argument == Argument.COORDINATE
        is_large = settings.route == "auto" and n * m > _PAIRS_EACH * (n + m)
        self.runs = on_a_line and is_large and running.can_serve(factors[0].profile)
        route, reason = "pruned" if self.prune else "direct", "the kernel has no lattice route"
        if self.runs:
            reason += "; running totals serve most targets"
        record(Step(route, self.backend.name, "float64", n, m, {}, reason))

    @cached_property
    def sources(self) -> Sources:
        with np.errstate(all="ignore"):
            return in_order(self.given, self.whiten).sources if self.prune else self.given

    @cached_property
    def tree(self) -> Tree:
        with np.errstate(all="ignore"):
            return tree_over(self.sources, self.whiten, self.sources.weights, self.prune)

    def at(self, points: np.ndarray) -> np.ndarray:
        """The sums, (m,). A kernel with tails is cut where they cannot matter to `least`."""
        return self.unit * self._first(points)

    def logs_at(self, points: np.ndarray) -> np.ndarray:
        """Their logarithms, to a relative tolerance, for weights and kernels that are positive."""
        sums, shifts = self._first(points), np.zeros(len(points))
        if any(factor.profile.decays for factor in self.factors):
            low = np.flatnonzero((sums < self.least) & (sums > 2.0**-_RANGE) & self.prune)
            sums[low] = self._tiled(points[low], sums[low])
            far = np.flatnonzero(sums <= 2.0**-_RANGE)
            sums[far], shifts[far] = self._shifted(points[far])
        with np.errstate(divide="ignore"):
            logs = np.log(np.maximum(sums, 0)) - shifts * math.log(2) + math.log(self.unit)
        if faint := self.sample.faint_part():
            part, log_unit = faint
            light = FactorSums(part, self.whiten, self.factors, len(points)).logs_at(points)
            logs = np.logaddexp(logs, light + log_unit)
        return logs

    def logs_added(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The logarithms of the sums plus exp(others), which may spare much of the work."""
        least = np.exp(np.minimum(others - math.log(16 * self.unit), 700))
        known, logs = least > 2.0**-_RANGE, np.empty(len(points))
        with np.errstate(divide="ignore"):
            logs[known] = np.log(self._tiled(points[known], least[known])) + math.log(self.unit)
        logs[~known] = self.logs_at(points[~known])
        return np.logaddexp(logs, others)

    def _first(self, points: np.ndarray) -> np.ndarray:
        least = np.full(1, self.least)
        if not self.runs:
            return self._tiled(points, least)
        profile, scale = self.factors[0].profile, self.whiten[0, 0]
        with np.errstate(all="ignore"):
            sums, errors = running.sums(self.sample, scale, profile, points[:, 0])
        unsure = np.flatnonzero(~(errors <= 0.5 * self.tolerance * np.abs(sums)))
        sums /= self.unit
        sums[unsure] = self._tiled(points[unsure], least)
        return sums

    def _cuts(self, least_log2: np.ndarray) -> np.ndarray:
        bits = math.log2(self.total / (0.2 * self.tolerance)) - least_log2
        cuts = squared_reach(self.factors, bits) * 1.000001 if self.prune else np.inf
        return np.full(bits.shape, cuts)

    def _tiled(self, points: np.ndarray, least: np.ndarray) -> np.ndarray:
        backend, m = self.backend, len(points)
        result, cuts = np.zeros(m), np.broadcast_to(self._cuts(np.log2(least)), m)
        for start in range(0, m, WORKSPACE):
            index = np.arange(start, min(start + WORKSPACE, m))
            targets = backend.to_device(points[start : start + WORKSPACE])
            if len(index) > backend.tile and len(index) * self.sources.n > SMALL:
                with np.errstate(all="ignore"):
                    order = tiling.spatial_order(backend, targets, self.tree.frame)
                targets, index = backend.take(targets, order), index[backend.to_host(order)]
            result[index], wide = self._run(targets, backend.tile, cuts[index], None)
            if len(index := index[wide]):
                result[index] = self._run(backend.to_device(points[index]), 1, cuts[index], None)[0]
        return result

    def _run(
        self, targets: Array, size: int, cuts: np.ndarray, shifts: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sums, and which targets were left out because their tiles are too wide."""
        backend, m = self.backend, len(targets)
        with np.errstate(all="ignore"), Progress("kernel sums", m) as progress:
            walker = Walker(backend, self.tree, Summand(factors=self.factors), 1.0, progress)
            tiles = tiling.make_tiles(
                backend, targets, size, self.tree.frame, backend.to_device(cuts)
            )
            narrow = (backend.to_host(tiles.radii) <= _WIDEST) | (size == 1)
            job = walker.job(tiles)
            if shifts is not None:
                job = job._replace(shifts=backend.to_device(shifts))
            walker.run(job, narrow, np.float64)
        return backend.to_host(job.sums.sum(axis=0))[:, 0], np.repeat(~narrow, size)[:m]

    def _shifted(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sums that would underflow, times 2^shift, and the shifts, which a search finds."""
        m, frame = len(points), self.tree.frame
        sums, shifts = np.zeros(m), np.full(m, float(_RANGE))
        low, high, index = np.zeros(m), np.full(m, np.inf), np.arange(m)
        # No source is farther than this, so a sum that is still 0 there has none in its support.
        corners = self.backend.to_host(
            self.backend.bounds(self.sources.rows, frame, self.sources.n)
        )
        with np.errstate(all="ignore"):
            farthest = (
                (np.abs((points - frame.origin) @ frame.matrix.T) + np.abs(corners).max()) ** 2
            ).sum(axis=1)
        weights = self.sources.weights
        lightest = float(self.backend.xp.where(weights > 0, weights, 1.0).min())
        trusted = min(2.0**_RANGE, _HELD * lightest)
        while len(index):
            now = shifts[index]
            targets = self.backend.to_device(points[index])
            found = sums[index] = self._run(targets, 1, self._cuts(-now - _RANGE), now)[0]
            small = found < 2.0**-_RANGE
            # The first shift, or a smaller one, is too small for any exponential to be held.
            large = found > np.where(now > _RANGE, trusted, 2.0**_RANGE)
            low[index], high[index] = (
                np.where(small, now, low[index]),
                np.where(large, now, high[index]),
            )
            # Once the exponents' rounding exceeds the range, any shift nearby is as good.
            coarse = high[index] - low[index] < 1e-14 * now
            sums[index[coarse]] = 1.0
            hopeless = (
                small
                & (np.isinf(high[index]))
                & ~(now < np.minimum(1e4 * (1 + farthest[index]), 1e300))
            )
            index = index[(small | large) & ~coarse & ~hopeless]
            shifts[index] = np.where(np.isinf(high), 4 * low, (low + high) / 2)[index]
        return sums, shifts
