"""A rough normal mixture for a sample, which shows what averaging over a ball does to a density."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from gpukde.kernels import gaussian

#: The steps of EM with 1, 2, 4, 8 and 16 components.
_STEPS = (1, 2, 4, 7, 7)
#: A mixture has at most so many parameters, times the root of the number of rows.
_MOST_PARAMETERS = 4
#: These shares of the variances are added to the whole sample's, and then to each component's, so
#: that neither can collapse.
_WHOLE_RIDGE = 1e-4
_RIDGE = 1e-9


class Guide(NamedTuple):
    shares: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # (k, d, d)
    score: float  # the mean log likelihood, less a price for each parameter
    strain: float = 1.0  # its components, as a share of the most that were tried

    @property
    def within(self) -> np.ndarray:
        """A typical component's shape, (d, d), in which narrow ones count as much as wide ones."""
        sizes = np.exp(np.linalg.slogdet(self.covariances)[1] / self.means.shape[1])
        return np.einsum("k,kij->ij", self.shares / sizes, self.covariances)

    def densities(self, points: np.ndarray, whiten: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """At the points, and then in balls about them with each row of squared radii: (1 + r, m).

        Lengths and volumes are whitened. A Gaussian kernel of the same variance stands for a ball.
        """
        d = points.shape[1]
        # Along a component's own axes, its smoothed covariance is diagonal for every radius.
        variances, axes = np.linalg.eigh(whiten @ self.covariances @ whiten.T)
        turns = axes.transpose(0, 2, 1) @ whiten / np.sqrt(2 * variances)[..., None]
        moves = np.concatenate([turns, -turns @ self.means[..., None]], axis=2)
        peaks = self.shares / np.sqrt((2 * math.pi * variances).prod(axis=1))
        # Float32 is ample for a correction, and twice as fast.
        padded = np.vstack([points.T, np.ones(len(points))], dtype=np.float32)
        # A product for each component is too small for BLAS's threads, which would crowd out ours.
        depths = moves.astype(np.float32) @ padded
        depths *= depths
        variances = variances[..., None].astype(np.float32)
        found = [peaks @ np.exp(-depths.sum(axis=1)).astype(float)]
        kept = np.empty_like(depths)  # the component's share of each smoothed variance
        for kernel in (squares / (d + 2)).astype(np.float32):
            np.add(variances, kernel, out=kept)
            np.divide(variances, kept, out=kept)
            heights = np.sqrt(kept.prod(axis=1))
            kept *= depths
            found.append(peaks @ (heights * np.exp(-kept.sum(axis=1))).astype(float))
        return np.array(found)


def guide_for(rows: np.ndarray, shares: np.ndarray) -> Guide:
    """Every component is split in two, again and again, and the best of the mixtures is taken."""
    m, d = rows.shape
    centre = shares @ rows
    centred = (rows - centre).T
    covariance = centred * shares @ centred.T
    whiten = gaussian.whitener(covariance + _WHOLE_RIDGE * np.diag(covariance.diagonal()))
    # With a 1 before each row, one product gives every component's moments, or its exponents.
    padded = np.vstack([np.ones(m), whiten @ centred])
    products = np.vstack([padded[k] * padded[k:] for k in range(d + 1)])
    parameters = len(products)
    # Half the Bayesian information criterion's price, as a component too many does little harm.
    price = parameters * math.log(m) / (4 * m)
    back = np.linalg.inv(whiten)
    scales = np.sqrt(covariance.diagonal())
    members = shares[None]
    found = []
    for steps in _STEPS:
        totals, moments, members, likelihood = _improved(products, shares, members, steps)
        firsts = moments[:, 0, 1:]
        means = firsts @ back.T
        covariances = back @ (moments[:, 1:, 1:] - firsts[:, None] * firsts[..., None]) @ back.T
        score = likelihood + gaussian.log_peak(whiten) - len(totals) * price
        found.append(Guide(totals, means + centre, covariances, score))
        if 2 * len(totals) * parameters > _MOST_PARAMETERS * math.sqrt(m):
            break
        # Each is cut across its longest axis. Whitening would hide a line of clusters.
        longest = np.linalg.eigh(covariances / np.outer(scales, scales))[1][..., -1] / scales
        is_beyond = longest @ centred > (longest * means).sum(axis=1)[:, None]
        members = np.vstack([members * is_beyond, members * ~is_beyond])
    best = max(found, key=lambda guide: guide.score)
    return best._replace(strain=len(best.shares) / max(len(guide.shares) for guide in found))


def _improved(
    products: np.ndarray, shares: np.ndarray, members: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """EM from each component's part of the rows' shares, (k, m).

    It gives the components' shares, their mean products, their parts, and the log likelihood.
    """
    size = math.isqrt(2 * len(products))
    places, firsts, copies = _layout(size)
    ridge = np.diag([0] + [_RIDGE] * (size - 1))
    for _ in range(steps):
        sums = members @ products.T
        # A covariance needs more rows than it has columns.
        sums = sums[sums[:, 0] >= min(2 * size / len(shares), sums[:, 0].max())]
        totals = sums[:, 0]
        moments = (sums / totals[:, None])[:, places] + ridge
        # As a quadratic form in a padded row, their inverse gives 1 + the row's squared distance.
        forms = np.linalg.inv(moments) / -2
        forms[:, 0, 0] += np.log(totals) + (1 - np.linalg.slogdet(moments)[1]) / 2
        logs = forms.reshape(len(forms), -1)[:, firsts] * copies @ products
        largest = logs.max(axis=0)
        logs -= largest
        terms = np.exp(logs, dtype=np.float32)
        total = terms.sum(axis=0)
        members = terms * (shares / total)
    return totals, moments, members, float(shares @ (largest + np.log(total)))


@cache
def _layout(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which product each entry of a symmetric matrix is, and each one's first place and copies."""
    upper = np.triu_indices(size)
    places = np.zeros((size, size), int)
    places[upper] = places.T[upper] = np.arange(len(upper[0]))
    _, firsts, copies = np.unique(places, return_index=True, return_counts=True)
    return places, firsts, copies
