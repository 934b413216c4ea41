"""The Gaussian and the exponential of the arc, from the engine's lattices on a sphere.

A lattice needs a kernel that is smooth everywhere. A function of the arc has a corner at the
antipode unless it is wrapped round the sphere, and the exponential has another at 0.
"""

import math
from collections.abc import Callable

import numpy as np

from gpukde.data.sample import Sample
from gpukde.data.sphere import arcs_of
from gpukde.engine import sphere_means
from gpukde.kernels import exponential
from gpukde.kernels.profile import Profile

#: The exponential's first layer has the Gaussians from this width up, in bandwidths or if it is
#: less in radians. Each further layer's are so many times narrower.
_FIRST_WIDTH = 1.5
_FIRST_RADIANS = 0.1
_LAYER_RATIO = 2.5
#: The shares of the tolerance for each layer's lattice, and for what is left below the last.
_LAYER_SHARE = 0.2
_REST_SHARE = 0.3
#: Beside a pair of the chord's Gaussian, the time for one of the arc's, and of the exponential.
_ARC_COST = 3
_TAIL_COST = 10
#: No part is summed more loosely than this.
_LOOSEST = 0.05

#: A kernel's weighted means at some points, and bounds on their errors.
Means = tuple[np.ndarray, np.ndarray]


class CrowdedPlaces:
    """Its results are the logs of the kernel's means, or NaN where lattices do not serve.

    by_pairs(points, profile) must give the means of a function of the chord in bandwidths.
    """

    def __init__(
        self, places: Sample, h: float, by_pairs: Callable[[np.ndarray, Profile], np.ndarray]
    ) -> None:
        self.places = places
        self.h = h
        self.by_pairs = by_pairs

    def gaussian(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        """Wrapping adds a little to each term, which counts as error."""
        added = 2 * math.exp(-((math.pi / self.h) ** 2) / 2)
        if added > tolerance:
            return np.full(len(points), np.nan)

        def wrapped(arcs: np.ndarray) -> np.ndarray:
            both_ways = np.array([arcs, 2 * math.pi - arcs]) / self.h
            return np.exp(-(both_ways**2) / 2).sum(axis=0)

        means, errors = sphere_means(
            self.places, points, wrapped, self.h, tolerance, pair_cost=_ARC_COST
        )
        return _logs_within(means, errors + added, tolerance)

    def exponential(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        """exp(-arc / h) is its wrapped form, less exp(-pi / h) times that at the antipode."""
        means, errors = self._wrapped_exponential(points, tolerance / 2)
        far = math.exp(-math.pi / self.h)
        most_added = far / math.tanh(math.pi / self.h)
        is_felt = (most_added > tolerance / 2 * means) & np.isfinite(errors)
        errors[~is_felt] += most_added
        if is_felt.any():
            antipodes = points[is_felt] * [-1, 1] + [0, math.pi]
            rtol = np.clip(tolerance * means[is_felt].min() / most_added, tolerance, _LOOSEST) / 2
            across, across_errors = self._wrapped_exponential(antipodes, rtol)
            means[is_felt] -= far * across
            errors[is_felt] += far * across_errors
        return _logs_within(means, errors, tolerance)

    def _wrapped_exponential(self, points: np.ndarray, tolerance: float) -> Means:
        """A point takes ever narrower layers while its place is crowded, and the rest by pairs."""
        wide = min(_FIRST_WIDTH, _FIRST_RADIANS / self.h)
        means, errors = self._first_layer(points, wide, tolerance)
        pending = np.flatnonzero(np.isfinite(errors))
        while len(pending):
            narrow = wide / _LAYER_RATIO
            some = points.take(pending, axis=0)
            layer, layer_errors = self._layer(some, narrow, wide, tolerance, means[pending].min())
            is_served = np.isfinite(layer_errors)
            if len(sparse := pending[~is_served]):
                means[sparse] += self._rest(points.take(sparse, axis=0), wide, tolerance)
                errors[sparse] += _REST_SHARE * tolerance * means[sparse]
            pending = pending[is_served]
            means[pending] += layer[is_served]
            errors[pending] += layer_errors[is_served]
            most_left = (layer + layer_errors)[is_served] * exponential.most_below(narrow, wide)
            is_done = most_left <= _REST_SHARE * tolerance * means[pending]
            errors[pending[is_done]] += most_left[is_done]
            pending = pending[~is_done]
            wide = narrow
        return means, errors

    def _first_layer(self, points: np.ndarray, narrow: float, tolerance: float) -> Means:
        """Of its Gaussians from this width up. Only these reach round the sphere."""
        turn = 2 * math.pi / self.h

        def kernel(arcs: np.ndarray) -> np.ndarray:
            u = arcs / self.h
            wrapped = (np.exp(-u) + np.exp(u - turn)) / -math.expm1(-turn)
            return wrapped - exponential.below(narrow, u)

        rtol = _LAYER_SHARE * tolerance
        return sphere_means(
            self.places, points, kernel, narrow * self.h, rtol, pair_cost=_TAIL_COST
        )

    def _layer(
        self, points: np.ndarray, narrow: float, wide: float, tolerance: float, least: float
    ) -> Means:
        """Of its Gaussians between these widths, to be added to means of at least `least`."""

        def kernel(arcs: np.ndarray) -> np.ndarray:
            return exponential.below(wide, arcs / self.h) - exponential.below(narrow, arcs / self.h)

        # A low layer has a small part in the sum, so it needs fewer digits.
        rtol = min(_LAYER_SHARE * tolerance / exponential.height_below(wide), _LOOSEST)
        return sphere_means(self.places, points, kernel, narrow * self.h, rtol, least=least)

    def _rest(self, points: np.ndarray, wide: float, tolerance: float) -> np.ndarray:
        """The means of its Gaussians below this width, with each term right beside exp(-u)."""
        error = _REST_SHARE * tolerance / 2  # for the cut, and again for the fit
        reach = exponential.reach_below(wide, error)

        def lifted(chords: np.ndarray) -> np.ndarray:
            return math.exp(reach) * exponential.below(wide, arcs_of(self.h * chords) / self.h)

        end = 2 * math.sin(self.h * reach / 2) / self.h
        profile = Profile.fitted(lifted, [0, end], error / 2)
        return self.by_pairs(points, profile.scaled(math.exp(-reach)))


def _logs_within(means: np.ndarray, errors: np.ndarray, tolerance: float) -> np.ndarray:
    """The means' logs; NaN where the errors are too large a part of them."""
    return np.log(np.where(errors <= tolerance * (means - errors), means, np.nan))
