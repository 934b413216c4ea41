"""The estimate and its first two derivatives, with errors relative to the local density."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.data.sample import Sample
from gpukde.data.scattered import on_worker
from gpukde.data.whitened import Whitened as Whitened
from gpukde.engine import density, gridded
from gpukde.engine.patch import Patch
from gpukde.engine.planner import MAX_NODES, plan_points
from gpukde.engine.survey import grown
from gpukde.kernels.tensors import entries
from gpukde.kernels.variance import log_variance_factor
from gpukde.runtime.settings import FINEST

#: A kept lattice reaches this many bandwidths beyond the rows.
_BEYOND = 7.0
variance_factor = log_variance_factor


class Shape(NamedTuple):
    """Derivatives are along the whitened axes, and divided by the density."""

    log: np.ndarray  # (m,): of the density
    slope: np.ndarray  # (m, d); it is also the mean shift
    bend: np.ndarray  # (m, d, d)


class Field:
    """An estimate's `Shape`, with derivatives up to `order`; higher ones are left as zeros.

    The error is at most `tolerance` times the density, or times the density that a share
    `least` of the weight would give at its own place, if that is larger. With `repeated`,
    one lattice over the rows is kept for all calls.
    """

    def __init__(
        self,
        sample: Sample,
        H: np.ndarray,
        order: int,
        tolerance: float,
        least: float,
        repeated: bool,
    ) -> None:
        self.sample, self.H, self.order, self.repeated = sample, H, order, repeated
        self.tolerance, self.least = max(tolerance, FINEST), least
        self.orders = tuple(axes for k in range(order + 1) for axes in entries(sample.d, k))

    def at(self, points: np.ndarray) -> Shape:
        """The shape at points, (m, d), in the data's units."""
        (m, d), route = points.shape, self.sample.settings.route
        question, sources = self._asked if self.repeated else self._ask(m)
        if self.repeated and self._lattice and m:
            patch, surfaces, route = self._lattice
            with np.errstate(all="ignore"):
                targets = sources.backend.to_device(points)
                found = gridded.gathered(question, patch, surfaces, sources, targets)
            found = sources.backend.to_host(found)
            rest = np.flatnonzero(np.isnan(found[:, 0]))
            found[rest] = density.solve(question, sources, points[rest], route)
        else:
            found = density.solve(question, sources, points, route)

        slope, bend = np.zeros((m, d)), np.zeros((m, d, d) if self.order == 2 else (0, d, d))
        if self.order:
            slope = found[:, 1 : d + 1]
        if self.order == 2:
            j, k = np.triu_indices(d)
            bend[:, j, k] = bend[:, k, j] = found[:, d + 1 :]
        return Shape(found[:, 0], slope, bend)

    def portable(self) -> Callable[[np.ndarray], np.ndarray]:
        """The lattice's log densities, or NaN, as a function that a worker can take."""
        if self._lattice is None:
            return lambda points: np.full(len(points), np.nan)
        (question, sources), (patch, surfaces, _) = self._asked, self._lattice
        held = [[sources.backend.to_host(each) for each in surface] for surface in surfaces]
        settings = self.sample.settings

        def logs(points: np.ndarray) -> np.ndarray:
            if not len(points):
                return np.zeros(0)
            own = on_worker(settings, points, None)
            placed = [(own.backend.to_device(a), own.backend.to_device(b)) for a, b in held]
            return own.backend.to_host(gridded.gathered(question, patch, placed, own, own.rows))[
                :, 0
            ]

        return logs

    def _ask(self, m: int) -> tuple[density.Question, density.Sources]:
        question, sources = density.ask(self.sample, self.H, m, self.orders, local=True, log=True)
        question = replace(
            question,
            tolerance=self.tolerance,
            least=self.least * sources.total,
            uses=20 if self.repeated else 1,
            along_whitened_axes=True,
        )
        return question, sources

    @cached_property
    def _asked(self) -> tuple[density.Question, density.Sources]:
        return self._ask(self.sample.n)

    @cached_property
    def _lattice(self) -> tuple[Patch, list[gridded.Surface], str] | None:
        """The patch and its surfaces, and the route for the points that they cannot serve."""
        question, sources = self._asked
        route = self.sample.settings.route
        with np.errstate(all="ignore"):
            plan = plan_points(question, sources, sources.rows, route, None, 1.0, False)
            if not plan.patch or route not in ("auto", "grid"):
                return None
            too_large = math.prod(plan.patch.served) * len(self.orders) > 2 * MAX_NODES
            if too_large or plan.times["grid"] > 4 * plan.times[plan.route]:
                return None
            patch = replace(plan.patch, box=grown(plan.patch.box, _BEYOND))
            surfaces = list(gridded.surfaces(question, patch, plan.error, sources))
        return patch, surfaces, "pruned" if plan.holds_all else "auto"


def log_variance(sample: Sample, H: np.ndarray, points: np.ndarray, least: float) -> np.ndarray:
    """log of the sum of squared terms: the estimate's variance if n were Poisson, (m,)."""
    squared = sample
    if sample.weights is not None and not sample.are_counts:
        squared = sample.rewritten(lambda rows, weights: (rows, weights**2 + 1e-300)) or sample
    field = Field(squared, H / 2, 0, sample.settings.rtol, least, repeated=False)
    return field.at(points).log + variance_factor(H, sample.size)
