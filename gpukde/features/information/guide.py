"""A rough normal mixture for a sample. What a kernel does to it is known exactly."""

import math
from typing import NamedTuple

import numpy as np

from gpukde.bandwidth.rules import NORMAL_IQR, robust_scales
from gpukde.bandwidth.subsample import representative
from gpukde.data.sample import Sample
from gpukde.kernels import gaussian

#: The mixture is fitted to so many rows, and has at most so many components.
_ROWS = 3000
_MOST_COMPONENTS = 8
#: EM ends after so many steps, or when one gains less than this in the mean log likelihood.
_MOST_STEPS = 30
_SMALL_GAIN = 3e-4
#: Splitting ends when so many in a row have not paid for their parameters.
_PATIENCE = 2
#: Rows beyond so many robust deviations are left out, as one would stretch a whole component.
_FARTHEST = 100
#: A component has this share of the robust variance added, so that it cannot collapse.
_RIDGE = 1e-6


class Guide(NamedTuple):
    shares: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # (k, d, d)

    def logpdf(self, points: np.ndarray, H: np.ndarray | float = 0.0) -> np.ndarray:
        """The log density, (m,), once it is smoothed by the kernel with covariance H."""
        return _normalised(self.component_logs(points, H))[0]

    def component_logs(self, points: np.ndarray, H: np.ndarray | float = 0.0) -> np.ndarray:
        """The log of each share times its density, (k, m)."""
        logs = np.empty((len(self.shares), len(points)))
        for k, (share, mean, covariance) in enumerate(zip(*self, strict=True)):
            whiten = gaussian.whitener(covariance + H)
            z = whiten @ (points - mean).T
            logs[k] = math.log(share) + gaussian.log_peak(whiten) - (z * z).sum(axis=0) / 2
        return logs

    @property
    def within(self) -> np.ndarray:
        """A typical component's shape, (d, d), in which narrow ones count as much as wide ones."""
        sizes = np.exp(np.linalg.slogdet(self.covariances)[1] / self.means.shape[1])
        shape = np.einsum("k,kij->ij", self.shares / sizes, self.covariances)
        return shape * np.exp(self.shares @ np.log(sizes))


def guide_for(sample: Sample) -> Guide:
    """Components are split one at a time, and the Bayesian information criterion picks how many."""
    few = representative(sample, _ROWS)
    d = few.d
    scales = robust_scales(few, NORMAL_IQR)
    few = few.subset((np.abs(few.rows - few.quantiles([0.5])) <= _FARTHEST * scales).all(axis=1))
    cost_each = (d + 1) * (d + 2) / 4 * math.log(few.size) / few.size
    ridge = _RIDGE * np.diag(scales**2)
    members = np.ones((1, few.n))
    found = []
    for count in range(1, _MOST_COMPONENTS + 1):
        guide, members, likelihood = _improved(few, members, ridge)
        found.append((likelihood - count * cost_each, guide))
        best = int(np.argmax([score for score, _ in found]))
        if best < len(found) - _PATIENCE:
            break
        members = _split(few, guide, members)
    return found[best][1]


def _improved(
    sample: Sample, members: np.ndarray, ridge: np.ndarray
) -> tuple[Guide, np.ndarray, float]:
    """EM from these memberships, (k, n): the mixture, its memberships and its log likelihood."""
    rows = sample.rows
    row_shares = sample.shares
    likelihood = -math.inf
    for _ in range(_MOST_STEPS):
        weights = members * row_shares
        # A covariance needs more rows than it has columns.
        is_kept = weights.sum(axis=1) * sample.size > 2 * sample.d + 2
        is_kept[weights.sum(axis=1).argmax()] = True
        weights = weights[is_kept]
        shares = weights.sum(axis=1)
        means = weights @ rows / shares[:, None]
        deviations = rows.T - means[:, :, None]
        scatters = deviations * weights[:, None] @ deviations.transpose(0, 2, 1)
        guide = Guide(shares / shares.sum(), means, scatters / shares[:, None, None] + ridge)
        logs, members = _normalised(guide.component_logs(rows))
        gain = row_shares @ logs - likelihood
        likelihood = float(row_shares @ logs)
        if gain < _SMALL_GAIN and is_kept.all():
            break
    return guide, members, likelihood


def _split(sample: Sample, guide: Guide, members: np.ndarray) -> np.ndarray:
    """Memberships with the most spread-out component cut in two, across its longest axis."""
    scales = np.sqrt(sample.covariance.diagonal())
    variances, axes = np.linalg.eigh(guide.covariances / np.outer(scales, scales))
    k = int(np.argmax(guide.shares * np.sqrt(variances[:, -1])))
    is_beyond = (sample.rows - guide.means[k]) @ (axes[k, :, -1] / scales) > 0
    return np.vstack([np.delete(members, k, axis=0), members[k] * [is_beyond, ~is_beyond]])


def _normalised(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For logs of terms, (k, m): the log of their sum, (m,), and each one's share of it."""
    largest = logs.max(axis=0)
    terms = np.exp(logs - largest)
    total = terms.sum(axis=0)
    return largest + np.log(total), terms / total
