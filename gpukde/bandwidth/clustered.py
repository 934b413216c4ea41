"""A bandwidth for each cluster of rows, chosen together by unbiased cross-validation."""

import math
import warnings
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from gpukde.bandwidth import rules
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.selector import Selector
from gpukde.bandwidth.spread import check_spread
from gpukde.bandwidth.subsample import representative_indices
from gpukde.bandwidth.working import Working
from gpukde.data.sample import Sample
from gpukde.data.whitened import Whitened
from gpukde.engine import Accuracy, KernelSums
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.runtime.progress import Progress

#: The most rows that the search looks at.
_MOST_ROWS = 4000
#: A cluster's scale is kept within these, as UCV on its few rows is noisy.
LIMITS = (0.5, 10.0)
#: The search stops at this slope, in units of the estimate's variance, or after so many steps.
_SEARCH = {"gtol": 1e-4, "ftol": 0, "maxfun": 150}
#: UCV is a small difference of large sums, which must be this accurate.
_TOLERANCE = 1e-7
#: Clusters are found among so many rows.
_ROWS_CLUSTERED = 2048


def start(sample: Sample, form: str | None) -> Bandwidth:
    """The fixed UCV bandwidth: by default, one h for the standardised columns."""
    if form:
        return Selector("ucv", form).select(sample)
    check_spread(sample, "diagonal")
    working = Working.of(sample, "diagonal")
    chosen = Selector("ucv", "scalar").select(working.sample)
    return replace(chosen, H=working.back(chosen.H))


def scales(sample: Sample, H: np.ndarray, count: int) -> np.ndarray:
    """For each row, the factor by which its cluster's bandwidth is wider than H."""
    from scipy.optimize import minimize

    labels = _clusters(sample, H, count)
    index = representative_indices(sample, _MOST_ROWS)
    few = sample.subset(index)
    # Fewer rows need a wider H, and about the same scales.
    wider = rules.rescaled(H, sample.size, few.size)
    present = np.unique(labels[index])
    groups = [np.flatnonzero(labels[index] == label) for label in present]
    with Progress("choosing bandwidths") as progress:

        def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
            progress.advance()
            value, slopes = ucv(few, wider, groups, np.exp(2 * logs))
            unit = few.size / math.exp(log_peak(whitener(2 * wider)))
            return unit * value, unit * slopes

        limits = [tuple(np.log(LIMITS))] * len(groups)
        found = minimize(objective, np.zeros(len(groups)), jac=True, bounds=limits, options=_SEARCH)
    result = np.ones(count)
    result[present] = np.exp(found.x)
    return result[labels]


def ucv(
    sample: Sample, H: np.ndarray, groups: list[np.ndarray], variances: np.ndarray
) -> tuple[float, np.ndarray]:
    """UCV when group c has the bandwidth variances[c] H, and its slopes in the log scales."""
    shares = sample.shares
    n = sample.size
    d = sample.d
    parts = [sample.subset(g) for g in groups]
    masses = [shares[g].sum() for g in groups]

    def cross(c: int, targets: np.ndarray | slice, variance: float) -> np.ndarray:
        """The sum over pairs with group c, and its derivative in the variance."""
        sums = KernelSums(parts[c], variance * H, Accuracy(rtol=_TOLERANCE, least=1 / len(shares)))
        log, _, bend = sums.expansion_at(sample.rows[targets], order=2)
        terms = masses[c] * shares[targets] * np.exp(log)
        return np.array([terms.sum(), terms @ np.einsum("mkk->m", bend) / (2 * variance)])

    value = 0.0
    slopes = np.zeros(len(groups))
    for a, b in combinations_with_replacement(range(len(groups)), 2):
        part, slope = cross(a, groups[b], variances[a] + variances[b]) * (1 if a == b else 2)
        value += part
        np.add.at(slopes, [a, b], slope)
    for c, variance in enumerate(variances):
        own = masses[c] / n if sample.are_counts else (shares[groups[c]] ** 2).sum()
        own *= math.exp(log_peak(whitener(variance * H)))
        others = cross(c, slice(None), variance) - own * np.array([1, -d / (2 * variance)])
        value -= 2 * others[0] / (1 - 1 / n)
        slopes[c] -= 2 * others[1] / (1 - 1 / n)
    return float(value), 2 * variances * slopes


def _clusters(sample: Sample, H: np.ndarray, count: int) -> np.ndarray:
    """Each row's cluster, by k-means in the metric of H."""
    from scipy.cluster.vq import kmeans, vq

    y = np.ascontiguousarray(Whitened(sample, H).into(sample.rows))
    # Evenly spaced by weight along the first column, so that the rows' order does not matter.
    order = np.lexsort(y.T[::-1]) if len(y) <= _MOST_ROWS else np.argsort(y[:, 0])
    # The offset keeps the steps off the borders between rows of equal weight.
    steps = (np.arange(_ROWS_CLUSTERED) + 0.382) / _ROWS_CLUSTERED
    chosen = np.searchsorted(np.cumsum(sample.shares[order]), steps)
    with warnings.catch_warnings(action="ignore"):
        centres = kmeans(y[order[chosen]], count, iter=10, seed=0)[0]
    return vq(y, centres)[0]
