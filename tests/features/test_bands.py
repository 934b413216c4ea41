"""Confidence bands."""

import numpy as np
import pytest

import gpukde
from tests import oracle


@pytest.mark.parametrize("weighted", [False, True])
def test_a_pointwise_band_has_the_estimates_standard_error(weighted):
    r = np.random.default_rng(0)
    x, weights = r.normal(size=(20_000, 1)), r.exponential(size=20_000) if weighted else None
    kde = gpukde.KDE(0.3).fit(x, sample_weight=weights)
    band = gpukde.confidence_band(kde, 5, (-1, 1), simultaneous=False)
    terms = np.exp(oracle.log_phi(band.axes[0][:, None, None] - x, kde.bandwidth_.H))
    errors = np.sqrt((terms - band.density[:, None]) ** 2 @ oracle.shares(x, weights) ** 2)
    np.testing.assert_allclose(band.upper - band.lower, 2 * 1.96 * errors, rtol=0.03)


def test_a_simultaneous_band_has_rices_width(backend):
    kde = gpukde.KDE(0.01, backend=backend).fit(np.linspace(-0.2, 1.2, 4000))
    whole, each = (gpukde.confidence_band(kde, 500, (0, 1), simultaneous=s) for s in (True, False))
    # A smooth normal process crosses +-z at the rate exp(-z^2 / 2) / (pi sqrt(2) h).
    z = np.sqrt(2 * np.log(100 / (np.pi * 2**0.5) / 0.0513))
    ratio = (whole.upper - whole.lower) / (each.upper - each.lower)
    np.testing.assert_allclose(ratio, z / 1.96, rtol=0.04)


def test_far_from_the_rows_a_band_reaches_the_poisson_limit_for_no_rows():
    kde = gpukde.KDE(1).fit(np.random.default_rng(0).normal(size=100))
    band = gpukde.confidence_band(kde, 2, (15, 16), simultaneous=False)
    one_row = 1 / (100 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(band.upper, -np.log(0.025) * one_row, rtol=0.01)
    assert not band.lower.any()
