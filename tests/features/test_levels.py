"""Density levels."""

import numpy as np
import pytest
from scipy.stats import chi2

import gpukde
from tests.features.helpers import SHARES
from tests.samples import mixture


@pytest.mark.parametrize("d", [1, 2, 5])
def test_levels_of_a_single_normal(d):
    levels = gpukde.contour_levels(gpukde.KDE(1).fit(np.zeros((1, d))), SHARES)
    mass = chi2.cdf(-2 * np.log(levels * (2 * np.pi) ** (d / 2)), d)
    np.testing.assert_allclose(mass, SHARES, atol=2e-3)


@pytest.mark.parametrize("n", [30, 300, 5000, 100_000])
def test_levels_hold_their_share_of_the_mass_in_any_row_order(n):
    X, weights = mixture(n, 2), np.random.default_rng(0).exponential(size=n)
    kde = gpukde.KDE().fit(X, sample_weight=weights)
    levels, values = gpukde.contour_levels(kde, SHARES), kde.grid(600).values
    mass = [values[values >= level].sum() / values.sum() for level in levels]
    np.testing.assert_allclose(mass, SHARES, atol=2e-3)
    backwards = gpukde.KDE(kde.bandwidth_).fit(X[::-1], sample_weight=weights[::-1])
    np.testing.assert_allclose(gpukde.contour_levels(backwards, SHARES), levels, rtol=2e-5)


def test_sample_levels_treat_counts_as_repeated_rows():
    X, counts = mixture(40, 2), np.arange(40) % 4
    counted = gpukde.KDE(0.5).fit(X, counts=counts)
    repeated = gpukde.KDE(0.5).fit(np.repeat(X, counts, axis=0))
    levels = [gpukde.contour_levels(kde, SHARES, of="sample") for kde in (counted, repeated)]
    np.testing.assert_allclose(*levels, rtol=2e-5)


def test_levels_of_a_single_triangle():
    kde = gpukde.KDE(6**-0.5, kernel="triangle").fit([0.0])
    np.testing.assert_allclose(1 - gpukde.contour_levels(kde, SHARES) ** 2, SHARES, atol=2e-3)
