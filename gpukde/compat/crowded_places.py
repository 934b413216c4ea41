"""The Gaussian and the exponential of the arc, from the engine's lattices on a sphere.

A lattice needs a kernel that is smooth everywhere. A function of the arc has a corner at the
antipode, and the exponential has another at 0. So one lattice takes the kernel with its corners
rounded off, and each corner's tip is then added in layers of ever narrower Gaussians.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukde.data.sample import Sample
from gpukde.data.sphere import arcs_of
from gpukde.engine import sphere_means
from gpukde.kernels import exponential
from gpukde.kernels.profile import Profile

#: Corners are first rounded off to this width, in bandwidths or if it is less in radians.
_FIRST_WIDTH = 1.5
_FIRST_RADIANS = 0.1
#: Each layer's Gaussians are so many times narrower than the last's.
_LAYER_RATIO = 2.5
#: The share of the tolerance for the rounded kernel. Its corners divide the remainder.
_ROUNDED_SHARE = 0.2
#: The shares of a corner's tolerance for its first layer, and for what is left below the last.
_LAYER_SHARE = 0.25
_REST_SHARE = 0.5
#: Each layer has this part of the last one's share, so that any number stay within the tolerance.
_SHARE_RATIO = 0.7
#: Beside a pair of the chord's Gaussian, the time for one of the arc's, and of the exponential.
_ARC_COST = 3
_TAIL_COST = 10
#: A kernel that is above this at the antipode is aimed to be right even there. Any pairs that
#: are left take all their terms one by one, at this cost.
_FELT_AT_ANTIPODE = 1e-9
_TERM_COST = 30
#: No part is summed more loosely than this.
_LOOSEST = 0.05
#: A corner lower than this is lost in any lattice's rounding.
_LOWEST_CORNER = 1e-17

#: A kernel's weighted means at some points, and bounds on their errors.
Means = tuple[np.ndarray, np.ndarray]


class _Corner(NamedTuple):
    """height * exp(-a / scale) * exp(-a^2 / 2 taper^2), at the arc a from its own place.

    The kernel less this is smooth there. It is a mixture of Gaussians, as the exponential is.
    Widths and arcs are in radians.
    """

    height: float
    scale: float
    taper: float = math.inf
    is_antipodal: bool = False

    def tip(self, width: float, arcs: np.ndarray) -> np.ndarray:
        """The part from the exponential's Gaussians up to this width, for a height of 1."""
        tapering = np.exp(-((arcs / self.taper) ** 2) / 2)
        return tapering * exponential.below(width / self.scale, arcs / self.scale)

    def tip_height(self, width: float) -> float:
        return exponential.height_below(width / self.scale)

    def tapered(self, width: float) -> float:
        """The width of one of those Gaussians, times the taper."""
        return width / math.hypot(1, width / self.taper)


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
        self.first_width = min(_FIRST_WIDTH * h, _FIRST_RADIANS)

    def gaussian(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        def kernel(arcs: np.ndarray) -> np.ndarray:
            return np.exp(-((arcs / self.h) ** 2) / 2)

        # Going on past the antipode, the kernel at pi + a is this corner, but for its sign.
        far = float(kernel(np.array(math.pi)))
        corners = [_Corner(-far, self.h**2 / math.pi, taper=self.h, is_antipodal=True)]
        return self._logs(points, kernel, corners, tolerance, _ARC_COST)

    def exponential(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        def kernel(arcs: np.ndarray) -> np.ndarray:
            return np.exp(-arcs / self.h)

        far = math.exp(-math.pi / self.h)
        corners = [_Corner(1.0, self.h), _Corner(-far, self.h, is_antipodal=True)]
        return self._logs(points, kernel, corners, tolerance, _TAIL_COST)

    def _logs(
        self,
        points: np.ndarray,
        kernel: Callable[[np.ndarray], np.ndarray],
        corners: list[_Corner],
        tolerance: float,
        pair_cost: float,
    ) -> np.ndarray:
        corners = [corner for corner in corners if abs(corner.height) > _LOWEST_CORNER]

        def rounded(arcs: np.ndarray) -> np.ndarray:
            values = kernel(arcs)
            for corner in corners:
                from_corner = math.pi - arcs if corner.is_antipodal else arcs
                values -= corner.height * corner.tip(self.first_width, from_corner)
            return values

        far = float(kernel(np.array(math.pi)))
        is_wide = far > _FELT_AT_ANTIPODE
        means, errors = sphere_means(
            self.places,
            points,
            rounded,
            width=min((corner.tapered(self.first_width) for corner in corners), default=self.h),
            rtol=_ROUNDED_SHARE * tolerance,
            least=far if is_wide else 0.0,
            pair_cost=_TERM_COST if is_wide else pair_cost,
        )
        for corner in corners:
            share = (1 - _ROUNDED_SHARE) / len(corners)
            self._add_tip(corner, points, means, errors, share * tolerance)
        return np.log(np.where(errors <= tolerance * (means - errors), means, np.nan))

    def _add_tip(
        self,
        corner: _Corner,
        points: np.ndarray,
        means: np.ndarray,
        errors: np.ndarray,
        tolerance: float,
    ) -> None:
        """Add to the means and their errors, in place.

        A point takes layers until what is left is slight, or so few rows are near that pairs
        are quicker.
        """
        if corner.is_antipodal:
            points = points * [-1, 1] + [0, math.pi]
        size = abs(corner.height)
        wide = self.first_width
        layer_tolerance = _LAYER_SHARE * tolerance
        pending = np.flatnonzero(errors < means)
        most_left = np.full(len(pending), corner.tip_height(wide))
        while True:
            # What is left is between 0 and its bound, so half of that errs by at most as much.
            is_done = size * most_left / 2 <= _REST_SHARE * tolerance * means[pending]
            means[pending[is_done]] += corner.height * most_left[is_done] / 2
            errors[pending[is_done]] += size * most_left[is_done] / 2
            if not len(pending := pending[~is_done]):
                return
            narrow = wide / _LAYER_RATIO
            some = points.take(pending, axis=0)
            least = means[pending].min() / size
            layer, layer_errors = self._layer(corner, some, narrow, wide, layer_tolerance, least)
            is_served = np.isfinite(layer_errors)
            if len(sparse := pending[~is_served]):
                rest = self._by_pairs(corner, points.take(sparse, axis=0), wide, tolerance)
                means[sparse] += corner.height * rest
                errors[sparse] += _REST_SHARE * tolerance * means[sparse]
            pending = pending[is_served]
            means[pending] += corner.height * layer[is_served]
            errors[pending] += size * layer_errors[is_served]
            ratio = exponential.most_below(narrow / corner.scale, wide / corner.scale)
            most_left = ratio * (layer + layer_errors)[is_served]
            wide = narrow
            layer_tolerance *= _SHARE_RATIO

    def _layer(
        self,
        corner: _Corner,
        points: np.ndarray,
        narrow: float,
        wide: float,
        tolerance: float,
        least: float,
    ) -> Means:
        """Of the Gaussians between these widths, to be added to means of at least `least`."""

        def kernel(arcs: np.ndarray) -> np.ndarray:
            return corner.tip(wide, arcs) - corner.tip(narrow, arcs)

        # A low layer has a small part in the sum, so it needs fewer digits.
        rtol = min(tolerance * max(least, 1) / corner.tip_height(wide), _LOOSEST)
        width = corner.tapered(narrow)
        least = min(max(least, 1 / self.places.n), 1)
        return sphere_means(self.places, points, kernel, width, rtol, least=least)

    def _by_pairs(
        self, corner: _Corner, points: np.ndarray, wide: float, tolerance: float
    ) -> np.ndarray:
        """The means of the tip up to this width, with each term right beside the kernel's own."""
        error = _REST_SHARE * tolerance / 2  # for the cut, and again for the fit
        reach = exponential.reach_below(wide / corner.scale, error)

        def lifted(chords: np.ndarray) -> np.ndarray:
            return math.exp(reach) * corner.tip(wide, arcs_of(self.h * chords))

        end = 2 * math.sin(corner.scale * reach / 2) / self.h
        profile = Profile.fitted(lifted, [0, end], error / 2)
        return self.by_pairs(points, profile.scaled(math.exp(-reach)))
