"""Near repeats: rows that come in many tight clumps, as when each site is measured many times.

Beyond the frequencies of its density, a sample's power spectrum is a level floor, at 1 / n for
independent rows. Clumps of m rows raise that floor to m / n, up to the frequency of their own
width. So we read the power in ever finer bands, until it falls to 1 / n or stays level.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth.rules import normal_factor
from gpukde.bandwidth.spread import has_spread, in_form, rows_with_spread
from gpukde.bandwidth.subsample import glanced, representative
from gpukde.data.foreign import beside, namespace
from gpukde.data.sample import Sample
from gpukde.engine import KernelSums, PairSums
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.kernels.radial import Radial

#: Fewer clumps than this are taken as real structure.
_LEAST_SITES = 50
#: Clumps that are not very tight must be this many times more than the rows in each. A hundred
#: clumps of 200 rows are clusters, and 300 clumps of 20 rows are sites.
_SITES_PER_TWIN = 2
#: Fewer repeats of each row than this change no bandwidth or test by much.
_LEAST_TWINS = 0.3
#: A band's power is too noisy to read until the sample fills this many of its kernels.
_LEAST_CELLS = 8
#: Clumps stay clumps in a projection, and three dimensions leave room to tell them apart.
_MOST_DIMENSIONS = 3
#: Bands narrower than this share of the spread would show only the floats' own rounding.
_FINEST_SCALE = 1e-9
#: Over two octaves, a floor keeps at least this share of its height. A thin line keeps 1/4.
_LEVEL = 0.5
#: A sample of the first size is first read through so many of its rows.
_WORTH_GLANCE = 1 << 18
_GLANCE = 1 << 16
#: So few rows show whether it has far too much power to be cleared by one band.
_FIRST_GLANCE = 1 << 12
#: Repeats are all over the sample, and a few sharp peaks are not. So the median of this many
#: slices of the rows must show at least this share of the mean power.
_SLICES = 24
_WIDESPREAD = 0.3
_MOST_PROBES = 1 << 16
#: A smooth density has next to no power in the band at this share of its normal reference, by
#: dimension.
_BEYOND_DENSITY = {1: 0.4, 2: 0.4, 3: 0.25}
#: Once a floor is found, so many more bands measure it, while they keep this share of its height.
_MORE_BANDS = 3
_STILL_LEVEL = 0.75
#: For the pair sums: far under the least power that matters.
_TOLERANCE = 1e-2
#: So many octaves are read together, by dimension.
_AT_ONCE = {1: 5, 2: 3, 3: 1}
#: Two Laplacians make a Gaussian into a band of frequencies, which smooth densities hardly reach.
_BAND = Radial(laplacians=2)


class _Octaves:
    """The sums for a few bands, each half as wide as the last, which share one lattice."""

    def __init__(self, sample: Sample, scale: float, count: int) -> None:
        self.size = sample.size
        self._sums = PairSums(sample, _TOLERANCE, searching=False)
        self.scales = scale / 2.0 ** np.arange(count)
        self.twins = self._over_own_pairs(_BAND)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """How many other rows are under a row's kernel. Much power is told from none without it."""
        return np.maximum(self._over_own_pairs(Radial()), 0)

    def _over_own_pairs(self, g: Radial) -> np.ndarray:
        d = self._sums.sample.d
        own_pairs = g.at_zero(d) / (math.sqrt(2 * math.pi) * self.scales) ** d / self.size
        widest = self.scales[0] ** 2 * np.eye(d)
        return (
            self._sums.values(g, widest, ((self.scales / self.scales[0]) ** 2).tolist()) / own_pairs
        )


class _Band(NamedTuple):
    octaves: _Octaves
    place: int

    @property
    def scale(self) -> float:
        return float(self.octaves.scales[self.place])

    @property
    def twins(self) -> float:
        """The power over that of independent rows, less 1."""
        return float(self.octaves.twins[self.place])

    @property
    def error(self) -> float:
        """The standard error of `twins`."""
        return math.sqrt(self.octaves.neighbours[self.place] / self.octaves.size)

    @property
    def cells(self) -> float:
        """How many kernels of this scale the sample fills."""
        return float(self.octaves.size / (1 + self.octaves.neighbours[self.place]))

    @property
    def doubt(self) -> float:
        """How far `twins` might move with another random part of the rows: 3 standard errors."""
        return 3 * self.error * math.sqrt(1 + 2 * max(self.twins, 0))

    def is_under(self, twins: float) -> bool:
        return self.twins < twins and self.twins + 2 * self.error < twins


class _Bands:
    """A sample's bands, down to the scale `finest`. Each reading takes a few more octaves too."""

    def __init__(self, sample: Sample, finest: float) -> None:
        self.sample = sample
        self.finest = finest
        self._at_hand: dict[float, _Band] = {}

    def at(self, scale: float) -> _Band:
        if scale not in self._at_hand:
            # With many rows, a band that turns out not to be needed costs more.
            most = _AT_ONCE[self.sample.d] - _has_glance(self.sample)
            count = max(min(most, math.ceil(math.log2(scale / self.finest))), 1)
            octaves = _Octaves(self.sample, scale, count)
            bands = (_Band(octaves, place) for place in range(count))
            self._at_hand = {band.scale: band for band in bands}
        return self._at_hand[scale]


def near_twins(sample: Sample, share: float, blurred: np.ndarray) -> float:
    """How many other rows a row's clump holds, on average; 0 if there are no such clumps.

    The sample is a random `share` of a larger one. Its columns tell nothing about lengths below
    `blurred`, (d,), as they were rounded.
    """
    bulk = rows_with_spread(sample, "diagonal") or sample
    deviations = np.sqrt(bulk.covariance.diagonal())
    # One column stays as it is, which saves a copy. Scales are then multiples of its deviation.
    unit = float(deviations[0]) if sample.d == 1 else 1.0
    sample = sample if sample.d == 1 else _standardised(sample, bulk)
    finest = unit * max((blurred / deviations).min(), _FINEST_SCALE)
    d = sample.d
    negligible = max(_LEAST_TWINS * share, _LEAST_SITES / sample.size / 2)

    # Most samples are cleared by one band, just fine enough for so little power to be measured.
    precise = _scale_for((3 / negligible) ** 2, d)
    smooth = _BEYOND_DENSITY[d] * math.sqrt(normal_factor(sample, 0))
    if _is_quiet(sample, max(unit * min(precise, smooth), finest), negligible):
        return 0.0
    coarsest = _coarsest_to_read(sample, negligible, unit * _scale_for(_LEAST_CELLS, d), finest)
    every = _Bands(sample, finest)
    for bands in _triples(every, negligible, coarsest):
        if _is_floor(sample, bands):
            twins, are_tight = _height(every, bands[1:])
            are_many = are_many_sites(sample.size / (1 + twins), twins)
            return twins if are_tight or are_many else 0.0
    return 0.0


def are_many_sites(sites: float, twins: float) -> bool:
    """Whether clumps are too many, beside the rows in each, to be taken for clusters."""
    return sites > _SITES_PER_TWIN * twins


def _is_quiet(sample: Sample, scale: float, negligible: float) -> bool:
    """Whether the band at this scale has less power than that."""

    def band_of(rows: Sample) -> _Band:
        return _Band(_Octaves(rows, scale, count=1), place=0)

    if _has_glance(sample):
        rough = band_of(glanced(sample, _FIRST_GLANCE))
        if rough.twins > negligible and rough.twins - rough.doubt > negligible:
            return False
    return band_of(sample).is_under(negligible)


def _has_glance(sample: Sample) -> bool:
    """Whether a random part of the rows is worth reading first."""
    return sample.n >= _WORTH_GLANCE and sample.in_memory and not sample.is_weighted


def _triples(every: _Bands, negligible: float, coarsest: float) -> Iterator[list[_Band]]:
    """Each three bands in a row, an octave apart and ever finer, until one has no power."""
    d = every.sample.d
    bands: list[_Band] = []
    scale = coarsest
    is_legible = False  # Finer bands fill more kernels, so once one is, they all are.
    while scale > every.finest:
        band = every.at(scale)
        if band.is_under(negligible):
            return
        bands = [*bands[-2:], band]
        if len(bands) == 3:
            yield bands
        is_legible = is_legible or band.cells >= _LEAST_CELLS / 2**d
        if is_legible:
            scale /= 2
        else:  # Go straight to where the next could be read.
            bands = []
            scale /= 2 ** round(math.log2(_LEAST_CELLS / band.cells) / d)


def _coarsest_to_read(sample: Sample, negligible: float, coarsest: float, finest: float) -> float:
    """The scale at which a floor could first begin, or 0 if there can be none.

    A sharp edge has power in many bands, which falls from each to the next. A random part of a
    large sample has that part of the power in every band, so it shows the fall for less work.
    """
    if not _has_glance(sample):
        return coarsest
    few = glanced(sample, _GLANCE)
    for coarse, middle, fine in _triples(
        _Bands(few, finest), negligible * few.n / sample.n, coarsest
    ):
        before = max(coarse.twins - coarse.doubt, middle.twins - middle.doubt)
        falls = fine.twins + fine.doubt < _LEVEL * before
        if not falls and fine.cells >= _LEAST_SITES / 4:
            return coarse.scale
    return 0.0


def _scale_for(cells: float, d: int) -> float:
    """The scale at which a standard normal sample fills so many kernels."""
    return math.sqrt(2) * cells ** (-1 / d)


def _standardised(sample: Sample, bulk: Sample) -> Sample:
    """The rows in at most three coordinates, in which their bulk has the variance 1."""
    if sample.d <= _MOST_DIMENSIONS:
        form = "full" if has_spread(bulk, "full") else "diagonal"
        return sample.transformed(whitener(in_form(bulk.covariance, form)))
    directions = np.random.default_rng(0).normal(size=(sample.d, _MOST_DIMENSIONS))
    matrix = np.linalg.qr(directions)[0].T / np.sqrt(bulk.covariance.diagonal())
    origin = np.clip(0, *bulk.limits)

    def project(rows: Array) -> Array:
        return namespace(rows).einsum(
            "nk,jk->nj", rows - beside(rows, origin), beside(rows, matrix)
        )

    return sample.moved(project)


def _is_floor(sample: Sample, bands: list[_Band]) -> bool:
    """Whether three bands, an octave apart, show the level power of many clumps."""
    coarse, middle, fine = bands
    # Power that rises towards the fine band is that of a regular pattern.
    is_level = _LEVEL * max(coarse.twins, middle.twins) < fine.twins < coarse.twins / _LEVEL
    if not is_level:
        return False
    is_clear = fine.twins > 4 * fine.error
    sites = sample.size / (1 + max(fine.twins, 0))
    are_many = sites >= _LEAST_SITES and fine.cells >= _LEAST_SITES / 2
    return is_clear and are_many and _is_widespread(sample, fine)


def _height(every: _Bands, level: list[_Band]) -> tuple[float, bool]:
    """The height of a floor that these bands begin, and whether it lasts through finer ones."""

    def mean() -> float:
        weights = [1 / band.scale for band in level]
        return float(np.average([band.twins for band in level], weights=weights))

    for _ in range(_MORE_BANDS):
        if level[-1].scale / 2 < every.finest:
            break
        band = every.at(level[-1].scale / 2)
        if band.twins < _STILL_LEVEL * mean():
            # The clumps' own width has begun to show, so the last band read low as well.
            return max(mean(), *(band.twins for band in level[-2:])), False
        level = [*level, band]
    return mean(), True


def _is_widespread(sample: Sample, band: _Band) -> bool:
    """Whether most of the sample shows the band's power, and not just a few places."""
    points = representative(sample, _MOST_PROBES).thinned(_MOST_PROBES).rows
    points = points[np.argsort(points[:, 0])]
    kernel = band.scale**2 * np.eye(sample.d)
    near, wide = (KernelSums(sample, H).at(points) for H in (kernel, 4 * kernel))
    # A smooth density gives the same at both scales, and each row of a clump does not.
    own_row = math.exp(log_peak(whitener(kernel))) * (1 - 0.5**sample.d) / sample.size
    twins = [part.mean() - 1 for part in np.array_split((near - wide) / own_row, _SLICES)]
    return bool(np.median(twins) > _WIDESPREAD * band.twins)
