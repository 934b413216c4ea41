"""The mass of a spherical kernel below a point, in up to three dimensions, for any correlation.

In the kernel's standard form, the region is a corner bounded by a plane for each axis. Seen from
the kernel's centre, each face casts a shadow, and

    mass = (all of it, if the centre is in the region) - the sum of +-(each face's shadow),

with + where the centre is on the face's inner side. A face is a corner of one dimension less, and
is taken apart in the same way. What is left are shadows of half lines. The angle that they take up
at each radius has a closed form, so each mass is one integral of the kernel along a line.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.polynomial.legendre import leggauss

from gpukde.kernels.profile import Profile

#: Nodes for each integral along a line. They give a mass to about 1e-8.
_NODES = 32
#: A centre on a face is moved off it by this, so that it is on one side.
_NUDGE = 1e-100
#: Integrals done at once, so that their nodes stay in the cache.
_BATCH = 1 << 10


class Orthants:
    """For the density profile(sqrt(|z|^2 + t^2)), which is a section if t > 0."""

    def __init__(
        self, profile: Profile, breaks: list[float], correlation: np.ndarray, reach: float
    ) -> None:
        """The profile is smooth between its `breaks`, and is cut off `reach` beyond t."""
        self.profile = profile
        self.breaks = breaks
        self.correlation = correlation
        self.reach = reach
        self.d = len(correlation)

    def totals(self, t: np.ndarray) -> np.ndarray:
        """The whole mass of each section."""
        return 2 * self._beyond_plane(np.zeros(len(t)), t)

    def radii(self, t: np.ndarray) -> np.ndarray:
        """How far each section reaches."""
        outermost = np.minimum(t + self.reach, self.breaks[-1])
        return np.sqrt(np.maximum((outermost - t) * (outermost + t), 0))

    def shadows(self, p: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The sums of signed shadows, (m,), of faces at the distances p, (m, d), in sections t."""
        radii = self.radii(t)[:, None]
        p = _nudged(np.clip(p, -radii, radii))
        cuts = np.abs(p) < radii
        cuts &= (p > -radii).all(axis=1, keepdims=True)
        alone = cuts.sum(axis=1) == 1
        result = np.zeros(len(p))
        for k in range(self.d):
            whole = np.flatnonzero(cuts[:, k] & alone)
            result[whole] += np.sign(p[whole, k]) * self._half_space(np.abs(p[whole, k]), t[whole])
            part = np.flatnonzero(cuts[:, k] & ~alone)
            if len(part):
                result[part] += np.sign(p[part, k]) * self._shadow(k, p[part], t[part])
        return result

    def _shadow(self, k: int, p: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The mass behind face k."""
        height = np.abs(p[:, k])
        q, correlation = _within_face(k, p, self.correlation)
        if self.d == 2:
            return self._behind_edge(np.zeros(len(p)), height, q[:, 0], t)
        result = (q > 0).all(axis=1) * self._half_space(height, t)
        for j in range(2):
            end = _within_face(j, q, correlation)[0][:, 0]
            result -= np.sign(q[:, j]) * self._behind_edge(height, np.abs(q[:, j]), end, t)
        return result

    def _behind_edge(
        self, p: np.ndarray, q: np.ndarray, end: np.ndarray, t: np.ndarray
    ) -> np.ndarray:
        """For the half line v < end, which is q from the foot of a plane at the distance p."""
        far = self._behind_ray(p, q, np.abs(end), t)
        i = np.flatnonzero(end > 0)
        far[i] = 2 * self._behind_ray(p[i], q[i], np.zeros(len(i)), t[i]) - far[i]
        return far

    def _behind_ray(
        self, p: np.ndarray, q: np.ndarray, start: np.ndarray, t: np.ndarray
    ) -> np.ndarray:
        """For the half line v > start >= 0."""

        def measure(v: np.ndarray, i: np.ndarray) -> np.ndarray:
            # r^(d - 1) dr / dv, times the shadow's angle at the radius r.
            height = p[i, None]
            gap = q[i, None]
            first = start[i, None]
            angle = np.arctan2(v, gap) - np.arctan2(first, gap)
            if self.d == 2:
                return v * angle
            r, nearest = (np.sqrt(height**2 + gap**2 + each**2) for each in (v, first))
            wedge = np.arctan2(height * v, gap * r) - np.arctan2(height * first, gap * nearest)
            return v * (r * wedge - height * angle)

        return self._along(measure, start, p * p + q * q, t)

    def _half_space(self, p: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self._beyond_plane(p, t) if t.any() else self._fitted_half_space(p)

    @cached_property
    def _fitted_half_space(self) -> Profile:
        ends = [0, float(self.radii(np.zeros(1))[0])]
        return Profile.fitted(lambda p: self._beyond_plane(p, np.zeros(len(p))), ends, 1e-11)

    def _beyond_plane(self, p: np.ndarray, t: np.ndarray) -> np.ndarray:
        def measure(r: np.ndarray, i: np.ndarray) -> np.ndarray:
            # The size of the part of a sphere of radius r that lies beyond the plane.
            if self.d == 1:
                return np.ones(1)
            if self.d == 2:
                return 2 * r * np.arccos(np.minimum(p[i, None] / r, 1))
            return 2 * math.pi * r * (r - p[i, None])

        return self._along(measure, p, np.zeros(len(p)), t)

    def _along(
        self,
        measure: Callable[[np.ndarray, np.ndarray], np.ndarray],
        start: np.ndarray,
        offset: np.ndarray,
        t: np.ndarray,
    ) -> np.ndarray:
        """Integrals over v > start of measure(v, which) profile(sqrt(v^2 + offset + t^2))."""
        nodes, weights = _crowded_rule()
        squared = offset + t * t
        result = np.zeros(len(start))
        for radii in pairwise(self.breaks):
            inner, outer = (np.minimum(each, t + self.reach) for each in radii)
            low = np.maximum(np.sqrt(np.maximum(inner**2 - squared, 0)), start)
            length = np.sqrt(np.maximum(outer**2 - squared, 0)) - low
            within = np.flatnonzero(length > 0)
            for first in range(0, len(within), _BATCH):
                i = within[first : first + _BATCH]
                v = low[i, None] + length[i, None] * nodes
                values = self.profile(np.sqrt(v * v + squared[i, None])) * measure(v, i)
                result[i] += length[i] * np.einsum("mj,j->m", values, weights)
        return result


def _within_face(k: int, p: np.ndarray, correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances from the foot of face k to its edges, and the edges' correlation."""
    others = np.arange(len(correlation)) != k
    cosines = correlation[k, others]
    sines = np.sqrt(1 - cosines**2)
    inner = correlation[np.ix_(others, others)] - np.outer(cosines, cosines)
    return _nudged((p[:, others] - cosines * p[:, k, None]) / sines), inner / np.outer(sines, sines)


def _nudged(p: np.ndarray) -> np.ndarray:
    return np.where(p == 0, _NUDGE, p)


@cache
def _crowded_rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes on (0, 1) that crowd at both ends, where the integrands have roots and corners."""
    nodes, weights = leggauss(_NODES)
    angles = math.pi * (1 + nodes) / 2
    return (1 - np.cos(angles)) / 2, weights * np.sin(angles) * math.pi / 4
