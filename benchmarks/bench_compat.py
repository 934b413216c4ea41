"""The replacements beside the originals: fit, then the density at the sample's own rows."""

import numpy as np
import pytest
import scipy.stats
import sklearn.neighbors

from gpukde import compat
from tests.samples import mixture

JOBS = {
    "gaussian_kde": (scipy.stats, lambda kind, X, P: kind(X.T).logpdf(P.T)),
    "KernelDensity": (
        sklearn.neighbors,
        lambda kind, X, P: kind(bandwidth="scott").fit(X).score_samples(P),
    ),
}


@pytest.mark.parametrize("who", ["gpukde", "original"])
@pytest.mark.parametrize(
    ("n", "times"), [(100, None), (1000, 1), (5000, 1), (20_000, 30), (200_000, 500)]
)
@pytest.mark.parametrize("name", JOBS)
def test_replacement(timed, name, n, times, who):
    (home, job), X, group = JOBS[name], mixture(n, 2, seed=23), f"{name}, n = m = {n:,}, d = 2"
    if who == "gpukde":
        timed(
            group,
            who,
            lambda: job(getattr(compat, name), X, X),
            target=None if times else "<= 0.001 s",
            rounds=50 if n < 2000 else 5,
        )
        return
    # The originals take time in proportion to the points, so a part of them is enough.
    P = X[: max(10**8 // n, 1000)]
    ours = job(getattr(compat, name), X, X)[: len(P)]
    timed(
        group,
        who,
        lambda: job(getattr(home, name), X, P),
        error=lambda logs: f"differs by {np.abs(logs - ours).max():.0e}",
        target=times and f">= {times}",
        rounds=20 if n < 2000 else 1,
        scale=n / len(P),
    )
