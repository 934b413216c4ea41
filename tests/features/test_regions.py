"""Highest-density regions."""

import numpy as np
import pytest
from scipy.stats import chi2

import gpukde
from gpukde.features.regions import signed_area
from tests.features.helpers import SHARES


@pytest.mark.parametrize("d", [1, 2, 3])
def test_regions_of_a_normal_are_ellipsoids(d):
    H = (np.eye(d) + 0.5) * 4
    regions = gpukde.density_regions(gpukde.KDE(H).fit(np.full((1, d), 1e6)), SHARES[:4])
    volumes = [2, np.pi, 4 / 3 * np.pi][d - 1] * np.linalg.det(H) ** 0.5
    expected = volumes * chi2.ppf(SHARES[:4], d) ** (d / 2)
    np.testing.assert_allclose([region.area for region in regions], expected, rtol=0.01)


def test_regions_have_holes_and_far_islands():
    angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    kde = gpukde.KDE(0.3).fit(np.r_[3 * np.c_[np.cos(angle), np.sin(angle)], [[1e6, 0]] * 20])
    (region,) = gpukde.density_regions(kde, 0.9)
    areas = sorted(map(signed_area, region.polygons))
    assert np.sign(areas).tolist() == [-1, 1, 1] and region.area == pytest.approx(sum(areas))
    np.testing.assert_allclose(kde.pdf(np.concatenate(region.polygons)), region.level, rtol=0.01)


def test_intervals_end_at_the_level():
    kde = gpukde.KDE(1).fit([0, 10, 10])
    narrow, wide = gpukde.density_regions(kde, [0.2, 0.9])
    assert (len(narrow.intervals), len(wide.intervals)) == (1, 2)
    np.testing.assert_allclose(kde.pdf(wide.intervals.ravel()), wide.level, rtol=1e-4)
