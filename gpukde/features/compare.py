"""Whether two samples come from one density."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth import pilots, rules
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.spread import check_spread, default_form
from gpukde.bandwidth.working import Working
from gpukde.data.sample import Sample
from gpukde.engine import Accuracy, KernelSums, PairSums
from gpukde.estimators.grid import LINE_NODES, spread_bulk
from gpukde.features.splits import splits_of
from gpukde.features.two_samples import TwoSamples, is_auto
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.runtime.progress import expecting
from gpukde.runtime.settings import check_choice

#: The statistic's three sums nearly cancel, so each is taken to this share of `rtol`.
_FINER = 1e-3
#: With one bandwidth it is one signed sum, taken to this share.
_SIGNED_FINER = 0.1
#: The asymptotic variance rests on one gradient, which is small and so needs many digits.
_GRADIENT_RTOL = 1e-9
#: A reshuffled statistic this close to the observed one ties with it, as its mirror image does.
_RELATIVE_TIE = 1e-5
_ABSOLUTE_TIE = 1e-9
#: The asymptotic test takes about this many times as long as its first sum over one sample.
_ASYMPTOTIC_PASSES = 7
#: With its statistic, the permutation test takes about this many times as long as its resampling.
_PERMUTATION_PASSES = 1.7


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
    """Test whether two samples have the same density. It needs all their rows in memory.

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
    two.each = [sample.local for sample in two.each]
    if method == "asymptotic":
        return _asymptotic(two, bandwidth, bandwidths, form)
    chosen = two.bandwidths(bandwidth, bandwidths, form)
    H1, H2 = (each.H for each in chosen)
    # The splits may be drawn twice, so even a seed of None becomes a number.
    fixed_seed = np.random.default_rng(seed).integers(1 << 62)
    # They take the longest, so they come first. Each bandwidth needs its own.
    passes = _PERMUTATION_PASSES * (1 if H1 is H2 else 2)
    with expecting("the permutation test", passes, of="resampling"):
        observed, *others = _resampled(two, H1, H2, int(n_permutations), fixed_seed)
        statistic = _statistic(two, H1, H2)
    least = observed - _RELATIVE_TIE * abs(observed) - _ABSOLUTE_TIE
    as_large = int((np.array(others) >= least).sum())
    return Comparison(statistic, (1 + as_large) / (1 + len(others)), method, chosen)


def _asymptotic(two: TwoSamples, bandwidth: Any, bandwidths: Any, form: str | None) -> Comparison:
    with expecting("the asymptotic test", _ASYMPTOTIC_PASSES, of="pair sums"):
        if is_auto(bandwidth) and bandwidths is None:
            chosen = tuple(_unbiased_bandwidth(sample, form) for sample in two.each)
        else:
            chosen = two.bandwidths(bandwidth, bandwidths, form)
        H1, H2 = (each.H for each in chosen)
        statistic = _statistic(two, H1, H2)
    return Comparison(statistic, _normal_p_value(two, H1, H2, statistic), "asymptotic", chosen)


def _statistic(two: TwoSamples, H1: np.ndarray, H2: np.ndarray) -> float:
    """psi_11 - psi_12 with H1, plus psi_22 - psi_21 with H2.

    psi_ab is the mean of the kernel over all pairs of a row of sample a and a row of sample b.
    """
    halves = np.concatenate([sample.shares for sample in two.each])
    mixed = two.pooled.with_weights(halves / halves.max())
    if H1 is H2:
        signs = np.repeat([1.0, -1.0], [sample.n for sample in two.each])
        tolerance = _SIGNED_FINER * mixed.settings.rtol
        return max(4 * PairSums(mixed, tolerance, searching=False, signs=signs).total(H1), 0.0)

    def terms(H: np.ndarray) -> np.ndarray:
        one, other, both = (
            PairSums(sample, _FINER * sample.settings.rtol, searching=False).total(H)
            for sample in (*two.each, mixed)
        )
        between = 2 * both - (one + other) / 2
        return np.array([one, other]) - between

    return float(terms(H1)[0] + terms(H2)[1])


def _without_far_rows(sample: Sample, form: str) -> Sample:
    """The asymptotic test rests on means and covariances, which far rows would take over."""
    return spread_bulk(sample, LINE_NODES, form)


def _unbiased_bandwidth(sample: Sample, form: str | None) -> Bandwidth:
    """The H at which a row's own kernel makes up for what smoothing takes from psi."""
    d = sample.d
    form = form or default_form(d)
    check_spread(sample, form)
    working = Working.of(_without_far_rows(sample, form), form)
    roughness = -pilots.functionals(working, 2, 1, "unconstrained").traced(1).values[0]
    squared = (2 * (2 * math.pi) ** (-d / 2) / (working.sample.size * roughness)) ** (2 / (d + 2))
    return Bandwidth(working.back(squared * np.eye(d)), "functional")


def _normal_p_value(two: TwoSamples, H1: np.ndarray, H2: np.ndarray, T: float) -> float:
    """From the mean and the variance that T would have if the densities were the same."""
    mean = variance = 0.0
    for sample, H in zip(two.each, (H1, H2), strict=True):
        check_spread(sample, "full")
        mean += math.exp(log_peak(whitener(H))) / sample.size
        bulk = _without_far_rows(sample, "full")
        centre = np.average(bulk.rows, axis=0, weights=bulk.weights)[None]
        sums = KernelSums(bulk, rules.normal(bulk, "full", 1), Accuracy(rtol=_GRADIENT_RTOL))
        log, slope, _ = sums.expansion_at(centre, 1)
        # g' S g for the gradient g and the covariance S, of which the kernel's is a multiple.
        spread = math.exp(2 * log[0]) * (slope**2).sum() / rules.normal_factor(bulk, 1)
        variance += 3 * (1 / two.sizes).sum() * sample.size * spread / two.sizes.sum()
    return math.erfc((T - mean) / max(math.sqrt(2 * variance), 1e-300)) / 2


def _resampled(
    two: TwoSamples, H1: np.ndarray, H2: np.ndarray, count: int, seed: Any
) -> np.ndarray:
    """T, in units of one row's own term, for the samples as they are and then reshuffled."""
    scale = math.sqrt(1 / (1 / two.sizes).sum())
    splits = splits_of(two, count, seed)
    if H1 is H2:
        return scale**2 * splits.forms(H1, splits.differences(), count + 1)
    # With each sample's weights a and b, a'K(a - b) is a difference of two quadratic forms.
    result = np.zeros(count + 1)
    n1, n2 = two.sizes
    for H, signed_share in (H1, n2 / (n1 + n2)), (H2, -n1 / (n1 + n2)):
        halves = (
            scale * (sign * difference + splits.pooled_shares + signed_share * difference) / 2
            for difference in splits.differences()
            for sign in (1, -1)
        )
        forms = splits.forms(H, halves, 2 * (count + 1))
        relative_peak = math.exp(log_peak(whitener(H)) - log_peak(whitener(H1)))
        result += np.sign(signed_share) * (forms[::2] - forms[1::2]) * relative_peak
    return result
