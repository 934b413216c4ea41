"""scikit-learn's kernels as functions of the arc between two places, in radians.

Where places are crowded, a kernel with tails is summed on a lattice of latitudes and longitudes.
Elsewhere each kernel is written as a function of the chord, in the quickest way that can be shown
to meet the tolerance at a point. Points that no way serves get their terms one by one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gpukde.compat.crowded_places import CrowdedPlaces
from gpukde.data.sample import Sample
from gpukde.data.sphere import arcs_of, unit_vectors
from gpukde.engine import Accuracy, FactorKernel, KernelSums
from gpukde.kernels.factors import Argument, Factor
from gpukde.kernels.profile import Piece, Profile
from gpukde.runtime.progress import Progress, paced
from gpukde.runtime.settings import FINEST

#: Each kernel's log at u bandwidths, and its integral over a plane, by which scikit-learn divides.
_KERNELS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float]] = {
    "gaussian": (lambda u: -u * u / 2, 2 * math.pi),
    "exponential": (lambda u: -u, 2 * math.pi),
    "tophat": (lambda u: np.log(1.0 * (u < 1)), math.pi),
    "epanechnikov": (lambda u: np.log(np.maximum(1 - u * u, 0)), math.pi / 2),
    "linear": (lambda u: np.log(np.maximum(1 - u, 0)), math.pi / 3),
    "cosine": (lambda u: np.log(np.sin(math.pi / 2 * np.maximum(1 - u, 0))), 4 - 8 / math.pi),
}
#: Towards the antipode the chord stops growing, and tells too little about longer arcs.
_LONGEST_ARC = 2.5
#: A kernel with tails is fitted by polynomials until its log is this far below 0.
_FITTED_DEPTH = 80
#: `Profile.fitted` holds values above 1 to a relative error, so they are fitted times this.
_LIFT = math.exp(_FITTED_DEPTH)
#: The arcs' own rounding leaves no closer fit than this.
_CLOSEST_FIT = 2.5e-13
#: A compact kernel's polynomial has less than this degree, or its coefficients would cancel.
_MOST_DEGREE = 14
#: The Gaussian of the arc is fitted by the chord's Gaussians with exponents 1 + step * spacing
#: times its own, for the first few of these steps and one of these spacings.
_STEPS = np.array([0, 1, -1, 2, 3, -2, 4, 5, 6, -3, 7, 8])
_SPACINGS = 0.3 * 0.75 ** np.arange(14)
#: The fit is checked at so many chords, out to where the kernel's log is this far below 0.
_FITTED_CHORDS = 1500
_DEEPEST = 600
#: It need not serve points whose sum is below one row's term at this depth.
_NEAR_DEPTH = 8
#: The shares of the tolerance for the first Gaussian's sums, for the others', and for the fit.
_FIRST_SHARE = 0.25
_OTHERS_SHARE = 0.2
_FIT_SHARE = 0.35
#: A correction is so small that it may need no more than this accuracy.
_LOOSEST = 0.05
#: Below this tolerance, the Gaussians would need more precision than they save.
_FINEST_FOR_GAUSSIANS = 1e-9
#: Up to so many pairs, adding all the terms is quicker than preparing any other way.
_FEW_PAIRS = 1 << 15
#: Terms held at once.
_WORKSPACE = 1 << 18
#: Adding a term takes about this share of the time to find it in a tree.
_SHARE_OF_SEARCH = 1 / 4


def check_radians(rows: np.ndarray) -> None:
    if rows.shape[1] != 2:
        raise ValueError(f"Haversine distance only valid in 2 dimensions; X has {rows.shape[1]}")
    # In float32, pi / 2 rounds upwards.
    latitude = np.abs(rows[:, 0]).max()
    if latitude > np.float32(math.pi / 2):
        cause = "the columns may be swapped" if latitude <= math.pi else "it seems to be in degrees"
        raise ValueError(
            f"X has a latitude of size {latitude:.6g}, past pi / 2, so {cause}; the haversine "
            "metric takes (latitude, longitude) in radians, which numpy.radians gives"
        )


class _Mixture(NamedTuple):
    """The sum of multiple * exp(-rate * chord^2 / 2 h^2), for the Gaussian of the arc."""

    rates: np.ndarray
    multiples: np.ndarray
    least: float  # the lowest mean of the chord's Gaussian G at which it meets the tolerance

    @classmethod
    def fitted(cls, h: float, tolerance: float, least: float) -> "_Mixture | None":
        """The one with the fewest terms that serves means down to `least`.

        If it errs by at most tolerance (G + S) / 2 at every chord, then wherever G has a mean of
        S or more, its own mean errs by at most that share of G's.
        """
        chords = np.linspace(0, min(2, h * math.sqrt(2 * _DEEPEST)), _FITTED_CHORDS)
        depths = (chords / h) ** 2 / 2
        wanted = np.exp(-((arcs_of(chords) / h) ** 2) / 2)
        weights = 1 / (np.exp(-depths) + least)
        for count, spacing in product(range(1, len(_STEPS) + 1), _SPACINGS):
            rates = 1 + spacing * _STEPS[:count]
            basis = np.exp(-np.outer(depths, rates))
            multiples = np.linalg.lstsq(basis * weights[:, None], wanted * weights)[0]
            lacking = 2 * np.abs(basis @ multiples - wanted) / tolerance - np.exp(-depths)
            beyond = 2 * (basis[-1] @ np.abs(multiples) + wanted[-1]) / tolerance * (chords[-1] < 2)
            served = max(lacking.max(), beyond, math.exp(-_DEEPEST))
            if served <= least and abs(multiples[0]) * _FIRST_SHARE < _FIT_SHARE:
                return cls(rates, multiples, float(served))
        return None


class GreatCircleSums:
    """Inside, a result is the log of the kernel's weighted mean, or NaN where it is not known."""

    def __init__(self, places: Sample, kernel: str, h: float) -> None:
        self.places = places
        self.kernel = kernel
        self.h = h

    def log_densities(self, points: np.ndarray, rtol: float) -> np.ndarray:
        """As scikit-learn defines them, (m,), at (latitude, longitude) in radians, (m, 2)."""
        tolerance = max(rtol, FINEST)
        logs = np.full(len(points), np.nan)
        unknown = np.arange(len(points))
        with np.errstate(divide="ignore"):
            for way in self._ways(points, tolerance):
                logs[unknown] = found = way(points.take(unknown, axis=0), tolerance)
                if not len(unknown := unknown[np.isnan(found)]):
                    break
        return logs - math.log(_KERNELS[self.kernel][1] * self.h**2)

    def _ways(
        self, points: np.ndarray, tolerance: float
    ) -> list[Callable[[np.ndarray, float], np.ndarray]]:
        """The ways to try in turn. The last serves every point."""
        if len(points) * self.places.n <= _FEW_PAIRS:
            return [self._by_all_terms]
        crowded = CrowdedPlaces(
            self.places, self.h, partial(self._means_of_chords, tolerance=tolerance)
        )
        with_tails = partial(self._with_tails, are_rows=np.array_equal(points, self.places.rows))
        if self.kernel == "exponential":
            return [crowded.exponential, with_tails]
        if self.kernel != "gaussian":
            return [self._compact if self.h < _LONGEST_ARC else self._by_all_terms]
        if tolerance < _FINEST_FOR_GAUSSIANS:
            return [with_tails]
        return [crowded.gaussian, self._by_gaussians, with_tails]

    def _means_of_chords(
        self, points: np.ndarray, profile: Profile, tolerance: float
    ) -> np.ndarray:
        """Of a compact function of the chord in bandwidths, which may take either sign."""
        kernel = FactorKernel(np.eye(3) / self.h, [Factor(profile, (0, 1, 2), Argument.LENGTH)])
        sums = KernelSums(self._vectors, kernel, Accuracy(of_peak=True, rtol=tolerance))
        return sums.at(self._vectors_at(points)) / self.places.total

    def _by_gaussians(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        """The chord's Gaussian, and where the curvature shows, small multiples of others."""
        targets = self._vectors_at(points)
        first = self._gaussian(targets, 1, _FIRST_SHARE * tolerance)
        log_least = max(first.min(), -math.log(self.places.n) - _NEAR_DEPTH)
        logs = np.full(len(targets), np.nan)
        fit = partial(_Mixture.fitted, self.h, _FIT_SHARE * tolerance)
        # A very wide kernel can be fitted only where its sums are high.
        mixture = fit(math.exp(log_least)) or fit(math.exp(max(np.median(first), log_least)))
        if mixture is None or not len(near := np.flatnonzero(first >= math.log(mixture.least))):
            return logs
        targets = targets if len(near) == len(targets) else targets[near]
        first = first[near]
        rates, multiples, _ = mixture
        ratios = np.full(len(near), multiples[0])
        errors = np.full(len(near), (abs(multiples[0]) * _FIRST_SHARE + _FIT_SHARE) * tolerance)
        for rate, multiple in zip(rates[1:], multiples[1:], strict=True):
            rtol = min(_OTHERS_SHARE * tolerance / np.abs(multiples[1:]).sum(), _LOOSEST)
            part = multiple * np.exp(self._gaussian(targets, rate, rtol) - first)
            ratios += part
            errors += np.abs(part) * rtol / (1 - rtol)
        is_right = errors < tolerance * ratios
        logs[near[is_right]] = first[is_right] + np.log(ratios[is_right])
        return logs

    def _gaussian(self, targets: np.ndarray, rate: float, rtol: float) -> np.ndarray:
        variance = self.h**2 / rate
        sums = KernelSums(self._vectors, variance * np.eye(3), Accuracy(rtol=rtol))
        return sums.at(targets, log=True) + 1.5 * math.log(2 * math.pi * variance)

    def _compact(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        """A polynomial that is 0 at the kernel's edge is fitted to a relative error up to there."""
        radius = 2 * math.sin(self.h / 2)
        is_even = self.kernel != "linear"

        def over_depth(a: np.ndarray) -> np.ndarray:
            return np.exp(self._log_kernel(arcs_of(radius * a ** (0.5 if is_even else 1)))) / (
                1 - a
            )

        if self.kernel == "tophat":
            polynomial = Polynomial([1.0])
            radius *= 1 - FINEST  # A row exactly on the edge does not count.
        else:
            for degree in range(_MOST_DEGREE):
                series = Chebyshev.interpolate(over_depth, degree + 2, domain=[0, 1])
                if np.abs(series.coef[-2:]).sum() < max(tolerance / 8, _CLOSEST_FIT):
                    break
            else:
                return self._by_all_terms(points, tolerance)
            polynomial = series.cutdeg(degree).convert(kind=Polynomial) * Polynomial([1, -1])
        profile = Profile((Piece(0, 1, 0, polynomial.coef),))
        return self._by_profile(self._vectors_at(points), profile, radius, is_even, tolerance)

    def _with_tails(self, points: np.ndarray, tolerance: float, are_rows: bool) -> np.ndarray:
        """The nearest row shows how far the terms that matter can lie."""
        is_even = self.kernel == "gaussian"
        power = 2 if is_even else 1
        if len(points) * self.places.n <= _WORKSPACE:
            return self._by_all_terms(points, tolerance)
        targets = self._vectors_at(points)
        if are_rows and not self.places.is_weighted:  # Each is its own nearest.
            least = np.full(len(targets), -math.log(self.places.n))
        else:
            rows, log_shares = self._every_row
            _, nearest = self._tree.query(targets)
            least = log_shares[nearest] + self._log_kernel(_arcs_between(targets, rows[nearest]))
        reaches = self.h * (power * (math.log(4 / tolerance) - least)) ** (1 / power)
        fitted_reach = min(self.h * (power * _FITTED_DEPTH) ** (1 / power), _LONGEST_ARC)
        are_near = reaches < fitted_reach
        logs = np.empty(len(targets))
        if are_near.any():
            profile = self._tailed_profile(power, reaches[are_near].max(), tolerance)
            logs[are_near] = self._by_profile(
                targets[are_near], profile, self.h, is_even, tolerance
            )
        if not are_near.all():
            far = ~are_near
            logs[far] = _with_progress(self._by_terms_within, targets[far], reaches[far])
        return logs

    def _tailed_profile(self, power: int, reach: float, tolerance: float) -> Profile:
        """In a, the chord in bandwidths to this power: exp(-a / power), times a correction."""

        def lifted(a: np.ndarray) -> np.ndarray:
            return _LIFT * np.exp(a / power + self._log_kernel(arcs_of(self.h * a ** (1 / power))))

        end = (2 * math.sin(reach / 2) / self.h) ** power
        fitted = Profile.fitted(lifted, [0, end], max(tolerance / 8, _CLOSEST_FIT))
        return replace(fitted.scaled(1 / _LIFT), decay=1 / power)

    def _by_profile(
        self, targets: np.ndarray, profile: Profile, unit: float, is_even: bool, tolerance: float
    ) -> np.ndarray:
        factor = Factor(profile, (0, 1, 2), Argument.SQUARE if is_even else Argument.LENGTH)
        kernel = FactorKernel(np.eye(3) / unit, [factor])
        sums = KernelSums(self._vectors, kernel, Accuracy(rtol=tolerance / 2))
        return sums.at(targets, log=True) - math.log(self.places.total)

    def _by_terms_within(self, targets: np.ndarray, reaches: np.ndarray) -> np.ndarray:
        """From at least the rows within these arcs of the targets."""
        rows, log_shares = self._every_row
        chords = 2 * np.sin(np.minimum(reaches, math.pi) / 2) * (1 + FINEST)
        counts = self._tree.query_ball_point(targets, chords, return_length=True)
        sizes = 2 ** np.ceil(np.log2(np.maximum(counts, 2))).astype(int)
        logs = np.empty(len(targets))
        are_wide = sizes > _SHARE_OF_SEARCH * len(rows)
        logs[are_wide] = self._all_terms(targets[are_wide])
        for size in np.unique(sizes[~are_wide]):
            alike = np.flatnonzero(sizes == size)
            for batch in np.array_split(
                alike, min(len(alike) * size // _WORKSPACE + 1, len(alike))
            ):
                _, index = self._tree.query(targets[batch], size)
                logs[batch] = self._log_sums(targets[batch], rows[index], log_shares[index])
        return logs

    def _by_all_terms(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        return _with_progress(self._all_terms, self._vectors_at(points))

    def _all_terms(self, targets: np.ndarray) -> np.ndarray:
        rows, log_shares = self._every_row
        batches = np.array_split(targets, len(targets) * len(rows) // _WORKSPACE + 1)
        parts = [self._log_sums(batch, rows, log_shares) for batch in batches if len(batch)]
        return np.concatenate([np.zeros(0), *parts])

    def _log_sums(
        self, targets: np.ndarray, rows: np.ndarray, log_shares: np.ndarray
    ) -> np.ndarray:
        terms = self._log_kernel(_arcs_between(targets[:, None], rows)) + log_shares
        largest = np.nan_to_num(terms.max(axis=1), neginf=0)
        return np.log(np.exp(terms - largest[:, None]).sum(axis=1)) + largest

    def _log_kernel(self, arcs: np.ndarray) -> np.ndarray:
        return _KERNELS[self.kernel][0](arcs / self.h)

    def _vectors_at(self, points: np.ndarray) -> np.ndarray:
        """At the fitted rows they are the sample's own array, which spares the engine work."""
        is_own = np.array_equal(points, self.places.rows)
        return self._vectors.rows if is_own else unit_vectors(points, 1)

    @cached_property
    def _vectors(self) -> Sample:
        return self.places.moved(partial(unit_vectors, unit=1))

    @cached_property
    def _every_row(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows, faint ones too, and the logs of their shares of the weight."""
        sample = self._vectors
        faint_rows, faint_logs = sample.faint or (np.zeros((0, 3)), np.zeros(0))
        log_shares = np.r_[np.log(sample.shares), faint_logs - math.log(sample.total)]
        return np.r_[sample.rows, faint_rows], log_shares

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._every_row[0], balanced_tree=False)


def _with_progress(logs_at: Callable[..., np.ndarray], *columns: np.ndarray) -> np.ndarray:
    """logs_at(*columns), for a few targets at a time, so that long work says how long it is."""
    logs = np.empty(len(columns[0]))
    with Progress("kernel sums", len(logs)) as progress:
        for batch in paced(len(logs), first=1):
            logs[batch] = logs_at(*(column[batch] for column in columns))
            progress.advance(batch.stop - batch.start)
    return logs


def _arcs_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For unit vectors along the last axis. It is accurate up to the antipode."""
    apart = sum((a[..., k] - b[..., k]) ** 2 for k in range(3))
    together = sum((a[..., k] + b[..., k]) ** 2 for k in range(3))
    return 2 * np.arctan2(np.sqrt(apart), np.sqrt(together))
