"""A `GeoKDE` as pictures draw it: with longitude on x and latitude on y."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data.sample import Sample
from gpukde.data.sphere import DEGREE, EARTH_RADIUS
from gpukde.estimators.base import Estimator
from gpukde.estimators.estimate import Estimate
from gpukde.estimators.geo import GeoEstimate, GeoKDE
from gpukde.estimators.grid import Grid, window_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Longitudes have many digits, so only this many fit along a map.
_TICKS = 5
#: With more bandwidths across a picture, a kernel is under a pixel or so.
_MOST_BANDWIDTHS = 700
#: The Earth's radii differ by this share.
_FLATTENING = 1 / 298


@dataclass(eq=False)
class _Transposed(Estimate):
    places: GeoEstimate

    def density(self, points: np.ndarray, log: bool) -> np.ndarray:
        return self.places.density(points[:, ::-1], log)

    @cached_property
    def centres(self) -> Sample:
        rows = self.places.centres.projected([1, 0])
        return replace(rows, names=rows.names or ("longitude", "latitude"))

    @property
    def H(self) -> np.ndarray:
        return self.places.H[::-1, ::-1]

    @property
    def support(self) -> np.ndarray:
        return self.places.support[:, ::-1]

    def even_draws(self, count: int) -> tuple[np.ndarray, float]:
        points, mass = self.places.even_draws(count)
        return points[:, ::-1], mass

    def saved(self) -> dict[str, Any]:
        raise TypeError("a map is made only to be drawn; save its GeoKDE")


class Map(Estimator):
    """The same densities, per km², at points that are (longitude, latitude)."""

    def __init__(self, kde: GeoKDE) -> None:
        self.kde = kde
        self.radius = kde.estimate_.radius
        self.estimate_ = _Transposed(kde.estimate_.sample, kde.estimate_)

    def grid(
        self,
        size: int | Sequence[int] | None = None,
        window: ArrayLike | None = None,
        *,
        log: bool = False,
    ) -> Grid:
        north, east = self.estimate_.grid_axes(size, window)[::-1]
        ends = [north[[0, -1]], east[[0, -1]]]
        return Grid((east, north), self.kde.grid([len(north), len(east)], ends, log=log).values.T)

    def visible_in(self, window: np.ndarray) -> Map:
        """Itself, or with a wider kernel if its own would fall between the picture's pixels."""
        estimate = self.kde.estimate_
        bandwidths = (np.ptp(window, axis=1) / np.sqrt(self.estimate_.H.diagonal())).max()
        if bandwidths <= _MOST_BANDWIDTHS:
            return self
        wider = estimate.h * bandwidths / _MOST_BANDWIDTHS
        return Map(GeoKDE(wider, radius=estimate.radius).fit(estimate.sample))

    def window_for(self, given: ArrayLike) -> np.ndarray:
        """A user's window, which has latitude first as the rows do, for x and y: (2, 2)."""
        return window_for(given, self.kde.estimate_.centres)[::-1]

    def on_globe(self, box: np.ndarray) -> np.ndarray:
        """The part of a box, (2, 2), that is past no pole and shows no place twice."""
        return np.clip(box, *self.kde.estimate_.whole_map[:, ::-1])

    @property
    def is_renumbered(self) -> bool:
        """Whether longitudes that came within 180 degrees lie past that on the map."""
        estimate = self.kde.estimate_
        given, drawn = (
            abs(each.limits[:, 1]).max() for each in (estimate.sample, estimate.centres)
        )
        return bool(given <= 180 < drawn)

    @property
    def square_degree(self) -> float:
        """Its area in km², where the estimate's H holds."""
        return float(self.kde.estimate_.h**2 / np.sqrt(self.estimate_.H.diagonal()).prod())


def keep_shapes(ax: Axes, kde: Estimator) -> None:
    """On a map, give a km the same length along both axes, in the middle of the picture."""
    if not (isinstance(kde, Map) and ax.name == "rectilinear"):
        return
    ax.locator_params("x", nbins=_TICKS)
    if kde.is_renumbered:
        ax.xaxis.set_major_formatter(_usual_longitude)
    ends = np.clip(ax.get_ylim(), -90, 90)
    # Around a pole no ratio of the sides keeps shapes true.
    if np.abs(ends).max() < 90 or ends[0] < 0 < ends[1]:
        ax.set_aspect(1 / math.cos(ends.mean() * DEGREE))


def _usual_longitude(longitude: float, _: float) -> str:
    """A tick's label, from -180 to 180."""
    return f"{180 - (180 - longitude) % 360:.10g}".replace("-", "\N{MINUS SIGN}")


def density_label(kde: Estimator) -> str:
    is_earth = isinstance(kde, Map) and math.isclose(kde.radius, EARTH_RADIUS, rel_tol=_FLATTENING)
    return "density per km²" if is_earth else "density"


def as_drawn(kde: Estimator) -> Estimator:
    return Map(kde) if isinstance(kde, GeoKDE) else kde
