"""Significant gradient and curvature, and SiZer."""

import itertools

import numpy as np
import pytest
from scipy.stats import chi2

import gpukde
from gpukde.features.testing import hochberg
from tests import oracle
from tests.features.helpers import grid_of
from tests.known import cases, data, lehmer_sample
from tests.samples import mixture


def test_known_statistics(backend):
    H = [[0.6, 0.15], [0.15, 0.35]]
    found = gpukde.significance(lehmer_sample()[:, :2], bandwidth=H, points=[3, 0], backend=backend)
    values = found.density, found.gradient_statistic, found.curvature_statistic
    np.testing.assert_allclose(np.ravel(values), [0.07682568, 1.336969, 47.72807], rtol=1e-5)
    assert found.axes is None and found.modal_region[0] and not found.gradient_region[0]


@pytest.mark.parametrize("case", cases("significance", "kfs", "featureSignif"))
def test_significance_matches_r(case):
    from scipy.ndimage import binary_dilation

    found = gpukde.significance(data(case), *grid_of(case), bandwidth=case["args"]["H"])
    expected = {key: np.array(v, float) for key, v in case["expected"].items() if key != "axes"}
    for ours, key in [
        (found.gradient_statistic, "wald_gradient"),
        (found.curvature_statistic, "wald_curvature"),
    ]:
        if key in expected:
            given = ~np.isnan(expected[key])  # R leaves out the nodes that it does not test.
            assert given.any()
            np.testing.assert_allclose(ours[given], expected[key][given], rtol=2e-3, atol=2e-2)
    for ours, key in [
        (found.tested, "enough_data"),
        (found.gradient_region, "mask_gradient"),
        (found.modal_region, "mask_curvature"),
    ]:
        if key in expected:
            for a, b in itertools.permutations([ours, expected[key] > 0]):
                assert (binary_dilation(a, np.ones((3,) * a.ndim)) >= b).all()


def test_hochberg_steps_up():
    statistics = chi2.isf([0.04, 0.03, 0.02, 0.9], 1)
    assert hochberg(statistics, 1, np.array([1, 1, 1, 0], bool), 0.05).tolist() == [1, 1, 1, 0]
    assert not hochberg(statistics, 1, np.ones(4, bool), 0.05).any()


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_a_normal_has_one_modal_region_at_its_centre(d):
    X = np.random.default_rng(0).normal(size=(4000, d))
    found = gpukde.significance(X, 9, [(-3, 3)] * d, bandwidth=0.7)
    radii = np.linalg.norm(oracle.nodes(found.axes), axis=1)
    assert found.modal_region[(4,) * d] and radii[found.modal_region.ravel()].max() < 1.4
    assert not found.gradient_region[(4,) * d] and found.gradient_region[(6,) + (4,) * (d - 1)]


def test_counts_are_repeated_rows_and_the_selector_is_for_curvature():
    X, counts = mixture(200, 2), np.arange(200) % 3
    counted = gpukde.significance(X, 20, bandwidth="plugin", counts=counts)
    repeated = gpukde.significance(np.repeat(X, counts, axis=0), 20, bandwidth="plugin")
    np.testing.assert_allclose(
        counted.curvature_statistic, repeated.curvature_statistic, rtol=1e-2, atol=1e-3
    )
    expected = gpukde.select_bandwidth(X, "plugin", derivative_order=2, counts=counts)
    np.testing.assert_allclose(counted.bandwidth.H, expected.H)


def test_sizer_is_the_gradient_test_at_each_bandwidth():
    x = gpukde.theory.marron_wand(7).sample(2000, 0)
    found = gpukde.sizer(x, 101, (-5, 5), bandwidths=[0.25, 4])
    runs = [
        [label for label, _ in itertools.groupby(row) if label != "flat"] for row in found.labels
    ]
    assert runs[0] == ["sparse", *["increasing", "decreasing"] * 2, "sparse"]
    assert runs[1] == ["increasing", "decreasing"]
    same = gpukde.significance(x, 101, (-5, 5), bandwidth=0.25).gradient_region
    assert (np.char.endswith(found.labels[0], "creasing") == same).all()
    assert gpukde.sizer(x).labels.shape == (51, 401)
    assert gpukde.sizer(x, 1, (-2, 0), bandwidths=[0.25]).labels == [["increasing"]]
