"""Whether two samples come from one density."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth import pilots, rules
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.spread import check_spread, default_form
from gpukde.bandwidth.working import Working
from gpukde.data.sample import Sample
from gpukde.engine import columns
from gpukde.engine.field import Field
from gpukde.engine.pairs import PairSums
from gpukde.estimators.grid import LINE_NODES, spread_bulk
from gpukde.features.two_samples import TwoSamples
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.runtime.settings import check_choice


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of a global two-sample test.

    Attributes
    ----------
    statistic : float
        T, an estimate of the integrated squared difference between the densities.
    p_value : float
    method : str
    bandwidths : pair of Bandwidth
    """

    statistic: float
    p_value: float
    method: str
    bandwidths: tuple[Bandwidth, ...]


def compare(
    X1: ArrayLike,
    X2: ArrayLike,
    *,
    bandwidth: ArrayLike | Bandwidth | str = "auto",
    bandwidths: tuple[Any, Any] | None = None,
    method: str = "permutation",
    n_permutations: int = 999,
    seed: int | None = 0,
    form: str | None = None,
    sample_weight: tuple[Any, Any] | None = None,
    counts: tuple[Any, Any] | None = None,
    **settings: Any,
) -> Comparison:
    """Test whether two samples have the same density.

    Parameters
    ----------
    X1, X2 : array_like of shape (n1, d) and (n2, d)
    bandwidth, form : optional
        One for both samples, as for `KDE`. A selector chooses from the pooled rows. For the
        asymptotic test, "auto" gives each sample the one that cancels its bias.
    bandwidths : pair, optional
        One for each sample instead.
    method : {"permutation", "asymptotic"}
        The second is Duong, Goud and Schauer's normal approximation, which is crude.
    n_permutations : int
        The least p-value is 1 / (n_permutations + 1).
    seed : int or None
    sample_weight, counts : pair of array_like or None, optional
        Weighted rows are not exchangeable, so with `sample_weight` random signs take the
        place of permutations.
    **settings
        As for `significance`.

    Returns
    -------
    Comparison
    """
    check_choice("method", method, ("permutation", "asymptotic"))
    if not (isinstance(n_permutations, Integral) and n_permutations > 0):
        raise ValueError(f"n_permutations is {n_permutations!r}; give a positive integer")
    two = TwoSamples(X1, X2, sample_weight, counts, settings)
    if (
        method == "asymptotic"
        and isinstance(bandwidth, str)
        and (bandwidth, bandwidths) == ("auto", None)
    ):
        chosen = tuple(_unbiased_bandwidth(sample, form) for sample in two.each)
    else:
        chosen = two.bandwidths(bandwidth, bandwidths, form)
    first, second = (each.H for each in chosen)
    statistic = _statistic(two, first, second)
    if method == "asymptotic":
        return Comparison(statistic, _normal_p_value(two, first, second, statistic), method, chosen)
    seed = np.random.default_rng(seed).integers(1 << 62)
    observed, *others = _resampled(two, first, second, int(n_permutations), seed)
    # Rounding must not break a tie, such as that of a split with its mirror image.
    reached = int((np.array(others) >= observed - 1e-5 * abs(observed) - 1e-9).sum())
    return Comparison(statistic, (1 + reached) / (1 + len(others)), method, chosen)


def _statistic(two: TwoSamples, first: np.ndarray, second: np.ndarray) -> float:
    """psi_11 - psi_12 with the first matrix, plus psi_22 - psi_21 with the second."""
    halves = np.concatenate([sample.shares for sample in two.each])
    mixed = replace(two.pooled, weights=halves / halves.max(), are_counts=False)

    def terms(H: np.ndarray) -> np.ndarray:
        # The sums nearly cancel, so each is taken to more digits.
        one, other, both = (
            PairSums(sample, 1e-3 * sample.settings.rtol, searching=False).total(H)
            for sample in (*two.each, mixed)
        )
        return np.array([one, other]) - (2 * both - (one + other) / 2)

    return float(terms(first).sum() if first is second else terms(first)[0] + terms(second)[1])


def _without_far_rows(sample: Sample, form: str) -> Sample:
    """The asymptotic test rests on means and covariances, which far rows would take over."""
    return spread_bulk(sample, LINE_NODES, form)


def _unbiased_bandwidth(sample: Sample, form: str | None) -> Bandwidth:
    """The H at which a row's own kernel makes up for what smoothing takes from psi."""
    d, form = sample.d, form or default_form(sample.d)
    check_spread(sample, form)
    working = Working.of(_without_far_rows(sample, form), form)
    roughness = -pilots.functionals(working, 2, 1, "unconstrained").traced(1).values[0]
    squared = (2 * (2 * math.pi) ** (-d / 2) / (working.sample.size * roughness)) ** (2 / (d + 2))
    return Bandwidth(working.back(squared * np.eye(d)), "functional")


def _normal_p_value(two: TwoSamples, first: np.ndarray, second: np.ndarray, T: float) -> float:
    mean, variance = 0.0, 0.0
    for sample, H in zip(two.each, (first, second), strict=True):
        check_spread(sample, "full")
        mean += math.exp(log_peak(whitener(H))) / sample.size
        bulk = _without_far_rows(sample, "full")
        centre = np.average(bulk.rows, axis=0, weights=bulk.weights)[None]
        field = Field(bulk, rules.normal(bulk, "full", 1), 1, 1e-9, 0.0, repeated=False)
        log, slope, _ = field.at(centre)
        # g' S g, where the kernel's covariance is a multiple of S.
        spread = math.exp(2 * log[0]) * (slope**2).sum() / rules.normal_factor(bulk, 1)
        variance += 3 * (1 / two.sizes).sum() * sample.size * spread / two.sizes.sum()
    return math.erfc((T - mean) / max(math.sqrt(2 * variance), 1e-300)) / 2


def _resampled(
    two: TwoSamples, first: np.ndarray, second: np.ndarray, count: int, seed: Any
) -> np.ndarray:
    """T, in units of one row's own term, for the samples as they are and then reshuffled."""
    scale = math.sqrt(1 / (1 / two.sizes).sum())
    if first is second:
        differences = _differences(two, count, seed)
        return scale**2 * columns.quadratic_forms(two.pooled, first, differences, count + 1)
    # With each sample's weights a and b, a'K(a - b) is a difference of two quadratic forms.
    result, pooled = np.zeros(count + 1), two.pooled.shares
    for H, own in (first, two.sizes[1]), (second, -two.sizes[0]):
        share = own / two.sizes.sum()
        both = (
            scale * (sign * each + pooled + share * each) / 2
            for each in _differences(two, count, seed)
            for sign in (1, -1)
        )
        plus, minus = columns.quadratic_forms(two.pooled, H, both, 2 * count + 2).reshape(-1, 2).T
        peak = log_peak(whitener(H)) - log_peak(whitener(first))
        result += np.sign(own) * (plus - minus) * math.exp(peak)
    return result


def _differences(two: TwoSamples, count: int, seed: Any) -> Iterator[np.ndarray]:
    """Each pooled row's share of the first sample less that of the second, for each split."""
    random, (n1, n2) = np.random.default_rng(seed), two.sizes
    first, second = (sample.shares for sample in two.each)
    observed, copies = np.concatenate([first, -second]), two.pooled.weights
    yield observed
    for _ in range(count):
        if two.are_weighted:
            flipped = observed * (2 * random.integers(2, size=len(observed)) - 1)
            for part, shares in (flipped[: len(first)], first), (flipped[len(first) :], second):
                part -= part.sum() * shares
            yield flipped
        elif copies is not None:
            drawn = random.multivariate_hypergeometric(copies.astype(np.int64), round(n1))
            yield drawn * (1 / n1 + 1 / n2) - copies / n2
        else:
            column = _subset(random, len(observed), len(first)) * (1 / n1 + 1 / n2)
            yield np.subtract(column, 1 / n2, out=column)


def _subset(random: np.random.Generator, n: int, size: int) -> np.ndarray:
    """A uniformly random mask with `size` true entries. Mending a rough one beats shuffling."""
    mask = np.frombuffer(random.bytes(n), np.uint8) < 256 * size // n
    surplus = np.count_nonzero(mask) - size
    wrong = np.flatnonzero(mask if surplus > 0 else ~mask)
    mask[random.choice(wrong, abs(surplus), replace=False)] = surplus < 0
    return mask
