"""The density of places on a sphere."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gpukde.backends.base import Array
from gpukde.bandwidth.result import Bandwidth, adjusted, check_factor
from gpukde.bandwidth.spherical import select_on_sphere
from gpukde.bandwidth.subsample import fetched
from gpukde.data import foreign, sphere
from gpukde.data.picking import drawn_rows
from gpukde.data.sample import Sample
from gpukde.engine import RELATIVE, Accuracy, KernelSums, sphere_means
from gpukde.estimators.base import Estimator
from gpukde.estimators.distribution import check_draws
from gpukde.estimators.draws import even_rows
from gpukde.estimators.estimate import Estimate
from gpukde.estimators.grid import MARGIN, Grid
from gpukde.runtime.settings import DEFAULT_RTOL

#: float64 holds a place to 1e-16 radii, which a kernel under this many radii would begin to show.
_NARROWEST = 1e-9


@dataclass(eq=False)
class GeoEstimate(Estimate):
    """The engine's Gaussian estimate in three dimensions, taken on the sphere."""

    takes_gpu_points: ClassVar[bool] = True

    bandwidth: Bandwidth
    radius: float
    west: float  # the longitude at which maps begin

    def density(self, points: Array, log: bool, accuracy: Accuracy = RELATIVE) -> Array:
        sphere.check_ranges(points, "P")
        if accuracy != RELATIVE or self.sample.settings.algorithm != "auto":
            return self._from_chords(points, log, accuracy)
        xp = foreign.namespace(points)
        rtol = self.sample.settings.rtol
        width = self.h / self.radius

        def kernel(arcs: np.ndarray) -> np.ndarray:
            return np.exp(-2 * (np.sin(arcs / 2) / width) ** 2)

        means, errors = sphere_means(self.sample, points, kernel, width, rtol, unit=sphere.DEGREE)
        is_right = errors < rtol * (means - errors)
        rest = xp.flatnonzero(~is_right)
        if len(rest) == len(points):
            return self._from_chords(points, log, accuracy)
        values = xp.where(is_right, means, 1.0) * self._kernel_peak
        values = xp.log(values) if log else values
        if len(rest):
            values[rest] = self._from_chords(points.take(rest, axis=0), log, accuracy)
        return values

    def density_beside_peak(self, points: Array) -> Array:
        """The density, to a tolerance relative to its peak."""
        # Inside the sphere, the sums may peak nearly twice as high as they do on it.
        accuracy = Accuracy(of_peak=True, rtol=self.sample.settings.rtol / 2)
        return foreign.namespace(points).maximum(self.density(points, False, accuracy), 0)

    def density_beside(self, level: float, points: np.ndarray) -> np.ndarray:
        """The density, to a tolerance relative to this level wherever it is lower."""
        return self.density(points, False, Accuracy(least=level / self._kernel_peak))

    def sums(self, accuracy: Accuracy = RELATIVE) -> KernelSums:
        """Over the rows as points of the unit sphere."""
        return KernelSums(self._vectors, (self.h / self.radius) ** 2 * np.eye(3), accuracy)

    @property
    def h(self) -> float:
        return float(self.bandwidth.h[0])

    @property
    def depth(self) -> float:
        """What turns the `sums` into a density on the sphere."""
        return math.sqrt(2 * math.pi) * self.h / self.radius**3 / self._share_within_diameter

    @property
    def degrees(self) -> float:
        """h, in degrees of latitude."""
        return self.h / self.radius / sphere.DEGREE

    @cached_property
    def centres(self) -> Sample:
        return _on_map(self.sample, self.west)

    @property
    def H(self) -> np.ndarray:
        """In degrees, at the rows' central latitude."""
        return np.diag(np.square([self.degrees, self._degrees_east(self.sample.centre[0])]))

    @property
    def whole_map(self) -> np.ndarray:
        """The box, (2, 2), that holds each place once."""
        return np.array([[-90, self.west], [90, self.west + 360]])

    @property
    def support(self) -> np.ndarray:
        limits = self.centres.limits
        nearest_pole = np.abs(limits[:, 0]).max() + MARGIN * self.degrees
        reach = MARGIN * np.array([self.degrees, self._degrees_east(min(nearest_pole, 90))])
        return np.clip(limits + np.array([-reach, reach]), *self.whole_map)

    def even_draws(self, count: int) -> tuple[np.ndarray, float]:
        rows, uniform = even_rows(fetched(self.centres), self.H, count)
        return sphere.east_of(self.west, self.around(rows, uniform)), 1 / count

    def around(self, places: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """A draw from the kernel at each place, (m, 2), made of two uniform numbers."""
        depths = -np.log1p(-uniform[:, 0] * self._share_within_diameter)
        arcs = sphere.arcs_of(np.sqrt(2 * depths) * self.h / self.radius)
        return sphere.displaced(places, arcs, 2 * math.pi * uniform[:, 1])

    def saved(self) -> dict[str, Any]:
        return {"bandwidth": self.bandwidth, "radius": self.radius, "west": self.west}

    def _from_chords(self, points: Array, log: bool, accuracy: Accuracy) -> Array:
        values = self.sums(accuracy).at(self._vectors_at(points), log=log)
        return values + math.log(self.depth) if log else values * self.depth

    @property
    def _kernel_peak(self) -> float:
        return 1 / (2 * math.pi * self.h**2 * self._share_within_diameter)

    @property
    def _share_within_diameter(self) -> float:
        """The share of a plane's Gaussian that lies within the longest chord."""
        return -math.expm1(-2 * (self.radius / self.h) ** 2)

    def _degrees_east(self, latitude: float) -> float:
        """h in degrees of longitude, up to half a turn."""
        return min(self.degrees / math.cos(latitude * sphere.DEGREE), 180)

    @cached_property
    def _vectors(self) -> Sample:
        return replace(self.sample.moved(sphere.unit_vectors), names=None, units=None)

    def _vectors_at(self, points: Array) -> Array:
        """At the fitted rows they are the sample's own array, which spares the engine work."""
        sample = self.sample
        is_host = sample.in_memory and isinstance(points, np.ndarray)
        if is_host and len(points) == sample.n and np.array_equal(points, sample.rows):
            return self._vectors.rows
        return sphere.unit_vectors(points)


class GeoKDE(Estimator):
    """A density of places on a sphere, per km². Rows are (latitude, longitude) in degrees.

    The kernel is von Mises and Fisher's: exp(-chord² / 2 h²), scaled so that its integral over
    the sphere is 1. Where h is small beside the radius, it is the plane's Gaussian.

    Parameters
    ----------
    bandwidth : float, Bandwidth or "auto"
        h, in km.
    adjust : float
        Multiplies the chosen or given h.
    radius : float
        The sphere's. Its unit takes the place of km, in the bandwidth, densities and areas.
    serial : bool
        The rows are in time order, as along a track, so "auto" allows for their correlation.
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`.

    Attributes
    ----------
    bandwidth_ : Bandwidth
        Set by `fit`. Its `h` is in km, and is the same northwards and eastwards.
    """

    estimate_: GeoEstimate
    _estimate_type = GeoEstimate

    def __init__(
        self,
        bandwidth: float | Bandwidth | str = "auto",
        *,
        adjust: float = 1.0,
        radius: float = sphere.EARTH_RADIUS,
        serial: bool = False,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth = bandwidth
        self.adjust = adjust
        self.radius = radius
        self.serial = serial
        super().__init__(backend, rtol, algorithm, n_jobs, nan_policy)

    @property
    def bandwidth_(self) -> Bandwidth:
        return self.estimate_.bandwidth

    def grid(
        self,
        size: int | Sequence[int] | None = None,
        window: ArrayLike | None = None,
        *,
        log: bool = False,
    ) -> Grid:
        """The density, or its log, on a grid of latitudes and longitudes, as for `KDE.grid`.

        Across the date line, longitudes go on past 180.
        """
        if log:
            return super().grid(size, window, log=True)
        return self._at_nodes(size, window, self.estimate_.density_beside_peak)

    def leave_one_out(self) -> np.ndarray:
        """Each fitted row's log density under the estimate from the other rows, shape (n,)."""
        estimate = self.estimate_
        logs = estimate.sums().at_rows(leave_out=True, log=True) + math.log(estimate.depth)
        return estimate.sample.local.per_row(logs, np.nan)

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Independent draws, shape (n, 2), with longitudes from -180 to 180."""
        check_draws(n)
        estimate = self.estimate_
        random = np.random.default_rng(seed)
        draws = estimate.around(drawn_rows(estimate.sample, n, random), random.random((n, 2)))
        return estimate.like_sample(sphere.east_of(-180, draws))

    def _estimate_of(self, sample: Sample) -> GeoEstimate:
        check_factor("adjust", self.adjust)
        check_factor("radius", self.radius)
        sphere.check_places(sample)
        west = sphere.western_edge(sample)
        chosen = adjusted(self._settled(sample, west), self.adjust)
        if chosen.h[0] < _NARROWEST * self.radius:
            raise ValueError(
                f"a bandwidth of {chosen.h[0]:.3g} is under {_NARROWEST:g} of the radius, which "
                "degrees cannot resolve; give a wider one, or use KDE on local coordinates"
            )
        return GeoEstimate(sample, chosen, float(self.radius), west)

    def _settled(self, sample: Sample, west: float) -> Bandwidth:
        given = self.bandwidth
        if isinstance(given, Bandwidth):
            if not np.array_equal(given.H, given.H[0, 0] * np.eye(2)):
                raise ValueError("on a sphere the kernel is round; give one bandwidth, in km")
            return given
        if not isinstance(given, str):
            check_factor("bandwidth", given)
            return Bandwidth(float(given) ** 2 * np.eye(2))
        if given != "auto":
            raise ValueError(f"bandwidth is {given!r}; give 'auto', or a number of km")
        return select_on_sphere(_on_map(sample, west), self.radius, self.serial)


def _on_map(sample: Sample, west: float) -> Sample:
    low, high = sample.limits[:, 1]
    if west <= low and high <= west + 360:
        return sample
    return sample.moved(partial(sphere.east_of, west))
