"""The default selector's choice of one bandwidth, for places on a sphere.

Ties are read in latitude and longitude, as those are what was rounded. The plug-in and
cross-validation then sum over chords, so no projection bends the distances.
Their lengths are in radii.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.bandwidth import rules
from gpukde.bandwidth.auto import trust_in
from gpukde.bandwidth.recording import Recording, most_rows
from gpukde.bandwidth.repeats import are_many_sites
from gpukde.bandwidth.result import Bandwidth, Choice
from gpukde.bandwidth.serial import Series
from gpukde.bandwidth.spread import check_spread, finest_gaps, rows_with_spread
from gpukde.bandwidth.subsample import representative
from gpukde.bandwidth.working import search_sums
from gpukde.data.foreign import beside
from gpukde.data.sample import Sample
from gpukde.data.sphere import DEGREE, unit_vectors
from gpukde.kernels.gaussian import laplacian_polynomial
from gpukde.kernels.radial import Radial

#: Cross-validation steps down by this factor, so that each step shares a sum with the last.
_STEP = math.sqrt(2)
#: At a pole a degree of longitude has no length. It counts as this share of one of latitude.
_SHORTEST_DEGREE = 1e-6
#: A roughness is taken as at least this share of what the rows' pairs with themselves add to it.
#: Less is seen only with a kernel about as wide as the sphere, where its formula is poor.
_LEAST_OF_OWN = 0.1
#: For each power of the sphere's Laplacian, the multiples of the plane's Laplacians 0, 1, ... that
#: make it. On a harmonic of degree l, with L = l (l + 1), those give 1, L, L (L - 2), and so on.
_CURVED = {2: (0, 2, 1), 3: (0, 4, 8, 1)}
#: Clumps are towns, and not repeats at sites, if they ask for a kernel wider than so many radii.
#: On the Earth that is 1 km if each has few rows, and 60 m, the scatter of fixes, if it has many.
_SMALL_SITE = 1.6e-4
_BUSY_SITE = 1e-5
#: A clump with fewer distinct places than this has no shape to estimate.
_PLACES_PER_SITE = 2
#: Peaks along a column that outlast a kernel so many times wider are separate places, and no comb.
_MOST_FOR_COMB = 4


@dataclass(frozen=True)
class _OfPlaces(Recording):
    """The account of rows in lengths on the ground, whose notes speak of degrees."""

    per_degree: Any = 1.0  # each column's length for one degree

    @property
    def _units_in_words(self) -> str:
        return ", ".join(f"{unit:.3g}°" for unit in self.units / self.per_degree)


class _WithoutSites(_OfPlaces):
    """The account that takes clumps of rows for real structure."""

    near_twins = 0.0


def select_on_sphere(places: Sample, radius: float, serial: bool) -> Bandwidth:
    """For rows in degrees whose longitudes lie together. The answer is in the radius's unit."""
    check_spread(places, "diagonal")
    latitude = places.centre[0] * DEGREE
    lengths = radius * DEGREE * np.array([1, max(math.cos(latitude), _SHORTEST_DEGREE)])
    flat = places.moved(lambda rows: rows * beside(rows, lengths), places.limits * lengths)

    def on_sphere(sample: Sample) -> Sample:
        vectors = sample.moved(lambda rows: unit_vectors(rows / beside(rows, lengths)))
        return replace(vectors, names=None, units=None)

    with_sites = _OfPlaces(flat, per_degree=lengths, most_read=most_rows(3))

    def choose(most_size: float) -> Choice:
        recording = with_sites.worth(most_size)
        if recording.near_twins and not _are_identical(recording):
            # Beside the globe every town is tight, so a length on the ground must decide.
            towns = _WithoutSites(flat, per_degree=lengths, most_size=most_size, earlier=with_sites)
            as_towns = from_account(towns)
            twins = flat.size / recording.size - 1
            widest = _SMALL_SITE if are_many_sites(recording.size, twins) else _BUSY_SITE
            if as_towns[0][0, 0] > (widest * radius) ** 2:
                return as_towns
        return from_account(recording)

    def from_account(recording: Recording) -> Choice:
        few = recording.restored
        floor = max(math.sqrt(recording.least_bandwidth("scalar")[0, 0]), finest_gaps(few).min())
        spread = _spread(on_sphere(rows_with_spread(few, "diagonal") or few))
        h = radius * _chosen(on_sphere(few), spread, floor / radius)
        H = rules.rescaled(h * h * np.eye(2), few.size, recording.size)
        H = recording.widened(H, "scalar", 0)
        smooth = recording.without_combs(H, "scalar")
        return smooth if smooth[0, 0] < _MOST_FOR_COMB**2 * H[0, 0] else H, recording.notes

    H, notes = Series(flat).settled(choose, 0) if serial else choose(math.inf)
    return Bandwidth(H[0, 0] * np.eye(2), "auto", notes)


def _are_identical(recording: Recording) -> bool:
    """Whether identical rows account for most of the clumping that was found."""
    distinct = representative(recording.sample, most_rows(3)).merged()
    return distinct.size < _PLACES_PER_SITE * recording.size


def _spread(vectors: Sample) -> float:
    """The standard deviation of the von Mises-Fisher density that fits, up to one radius."""
    variance = min(float(vectors.covariance.trace()), 1.0)
    # Banerjee and others' approximation to the concentration is resultant (2 + v) / v.
    resultant = math.sqrt(1 - variance)
    return math.sqrt(variance / max(resultant * (2 + variance), variance))


def _chosen(vectors: Sample, spread: float, floor: float) -> float:
    """As in `auto`, the plug-in's reference moves towards what cross-validation finds."""
    start = _plug_in(vectors, spread)
    sharp, gain = _cross_validated(vectors, start, floor)
    trust = trust_in(gain, "scalar", 2)
    if not trust:
        return start
    implied = sharp * vectors.size ** (1 / 6)
    return _plug_in(vectors, spread * min(implied / spread, 1) ** trust)


def _plug_in(vectors: Sample, spread: float) -> float:
    """The two-stage plug-in's h, from a normal reference with this standard deviation."""
    n = vectors.size
    roughness = _at_zero(4, math.sqrt(2) * spread)
    for power in 3, 2:
        # With this pilot, the rows' pairs with themselves make up for what smoothing takes away.
        pilot = (2 * _at_zero(power, 1) / (n * roughness)) ** (1 / (2 * power + 4))
        pilot = min(pilot, 1.0)
        own = _at_zero(power, pilot) / n
        roughness = max(own + _roughness_of_pairs(vectors, power, pilot), _LEAST_OF_OWN * own)
    return (2 * math.pi * n * roughness) ** (-1 / 6)


def _at_zero(power: int, h: float) -> float:
    """The size, at its centre, of a plane's normal density after so many Laplacians."""
    return 2**power * math.factorial(power) / (2 * math.pi * h ** (2 * power + 2))


def _roughness_of_pairs(vectors: Sample, power: int, h: float) -> float:
    """The mean, over pairs of different rows, of (-Laplacian)^power of the sphere's kernel."""
    polynomial = Polynomial([0.0])
    for k, count in enumerate(_CURVED[power]):
        polynomial += count * laplacian_polynomial(2, k) * (-1 / h**2) ** k
    radial, multiple = Radial.of_polynomial(polynomial, 3)
    return multiple * _over_pairs(vectors, radial, h)


def _over_pairs(vectors: Sample, radial: Radial, h: float) -> float:
    """The mean over pairs of different rows, for a kernel with the mass 1 on the surface."""
    (mean,) = search_sums(vectors, searching=False).values(radial, h * h * np.eye(3), [1.0])
    return float(mean) * math.sqrt(2 * math.pi) * h


def _cross_validated(vectors: Sample, start: float, floor: float) -> tuple[float, float]:
    """The first minimum of UCV below `start`, and how much lower it is, in units of R(f) / n."""
    n = vectors.size
    h = start
    wider = _over_pairs(vectors, Radial(), _STEP * h)
    values: list[float] = []
    while not values or h > floor:
        narrower = _over_pairs(vectors, Radial(), h)
        values.append(1 / (4 * math.pi * n * h * h) + wider - 2 * narrower)
        if len(values) > 1 and values[-1] > values[-2]:
            break
        wider = narrower
        h /= _STEP
    steps = float(best := int(np.argmin(values)))
    if 0 < best < len(values) - 1:  # The lowest point of a parabola through three steps.
        before, lowest, after = values[best - 1 : best + 2]
        steps += (before - after) / (2 * (before - 2 * lowest + after))
    return start / _STEP**steps, (values[0] - values[best]) / abs(values[best]) * n
