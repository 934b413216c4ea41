"""The estimate and its slope at many bandwidths."""

import numpy as np
import pytest

import gpukde
from gpukde.data.preparing import prepare
from gpukde.engine import scale_space
from gpukde.runtime.settings import Settings

WIDTHS = np.geomspace(0.01, 2, 6)


@pytest.mark.parametrize(
    ("window", "origin", "rtol", "is_one_pass"),
    [
        ((-1, 30), 0, 1e-5, True),  # Some rows lie far beyond it.
        ((0.5, 0.9), 0, 1e-2, True),
        ((-90, -80), 0, 1e-5, True),  # No row is near.
        ((-1, 30), 1e3, 1e-7, True),
        ((-1, 30), 1e12, 1e-5, False),
        ((-1, 30), 0, 1e-11, False),
        ((-1, 1e5), 0, 1e-5, False),
    ],
)
def test_errors_are_a_share_of_the_local_density(window, origin, rtol, is_one_pass, backend):
    random = np.random.default_rng(3)
    x = origin + random.lognormal(0, 1.5, 2000)
    weights = random.exponential(size=len(x))
    sample = prepare(x, weights, None, Settings(backend=backend, rtol=rtol))
    positions = origin + np.linspace(*window, 101)
    with gpukde.explain() as steps:
        found = list(scale_space(sample, positions, WIDTHS))
    assert (not steps) == is_one_pass
    for h, (logs, slopes, _) in zip(WIDTHS, found, strict=True):
        z = (x - positions[:, None]) / h
        terms = np.exp(-z * z / 2) * weights / weights.sum()
        allowed = rtol * np.maximum(terms.sum(axis=1), 1 / sample.size)
        shares = np.exp(logs) * h * np.sqrt(2 * np.pi)
        assert (abs(shares - terms.sum(axis=1)) <= allowed).all()
        assert (abs(shares * slopes[:, 0] - (terms * z).sum(axis=1)) <= allowed).all()
