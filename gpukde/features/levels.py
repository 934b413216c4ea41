"""The density levels whose regions hold given shares of the mass or of the rows."""

import numpy as np
from numpy.typing import ArrayLike

from gpukde.engine.inputs import as_numbers
from gpukde.engine.settings import check_choice
from gpukde.estimators.kde import KDE

#: With this many even draws, a region's mass is right to about 0.002.
_DRAWS = 1 << 16


def contour_levels(kde: KDE, probabilities: ArrayLike, *, of: str = "mass") -> np.ndarray:
    """The levels t for which the regions {density >= t} hold the given shares.

    Parameters
    ----------
    kde : KDE
        A fitted estimate.
    probabilities : array_like of shape (k,)
        Shares between 0 and 1.
    of : {"mass", "sample"}
        Shares of the estimate's own mass, to about 0.002, or of the rows. Each row's own
        kernel raises the second kind of level when n is small or d is large.

    Returns
    -------
    ndarray of shape (k,)
    """
    check_choice("of", of, ("mass", "sample"))
    shares = check_shares(probabilities)
    if of == "sample":
        return kde._sample.quantiles_of(kde.pdf(kde._sample.rows), 1 - shares)
    return np.quantile(kde.pdf(even_draws(kde)), 1 - shares)


def check_shares(probabilities: ArrayLike) -> np.ndarray:
    shares = np.atleast_1d(as_numbers(probabilities, "probabilities")).astype(np.float64)
    if shares.ndim != 1 or not shares.size or not ((shares > 0) & (shares < 1)).all():
        raise ValueError(
            f"probabilities is {shares.tolist()}; give shares between 0 and 1, such as [0.5, 0.95]"
        )
    return shares


def even_draws(kde: KDE) -> np.ndarray:
    """Points, (draws, d), that follow the estimate more evenly than random ones would."""
    from scipy.special import ndtri

    sample = kde._sample
    # Steps of irrational lengths fill the unit cube evenly.
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (sample.d + 1))
    steps = root ** -np.arange(1.0, sample.d + 1)
    noise = ndtri((0.5 + np.arange(1, _DRAWS + 1)[:, None] * steps) % 1)
    # Sorted along one direction, the rows give the same draws however they were ordered.
    along = np.einsum("nk,k->n", sample.rows - sample.limits[0], steps / kde.bandwidth_.h)
    order = np.argsort(along)
    mass = np.cumsum(np.ones(len(order)) if sample.weights is None else sample.weights[order])
    chosen = order[np.searchsorted(mass, (np.arange(_DRAWS) + 0.618) / _DRAWS * mass[-1])]
    return sample.rows[chosen] + np.einsum("nk,jk->nj", noise, np.linalg.cholesky(kde.bandwidth_.H))
