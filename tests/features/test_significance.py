"""Significance, SiZer, two-sample tests and bands."""

import itertools

import numpy as np
import pytest
from scipy.stats import chi2

import gpukde
from gpukde.engine import columns
from gpukde.engine.field import Field
from gpukde.features.testing import hochberg
from tests import oracle
from tests.known import cases, data, lehmer_sample
from tests.known import columns as file_columns
from tests.samples import case, mixture


def grid_of(case):
    axes = case["expected"]["axes"]
    return [len(axis) for axis in axes], [(axis[0], axis[-1]) for axis in axes]


def two_samples(case):
    args = case["args"]
    second = file_columns(args["data2"], case["columns"])
    return data(case)[slice(*args["rows1"])], second[slice(*args["rows2"])]


@pytest.mark.parametrize("algorithm", ["direct", "pruned", "grid"])
@pytest.mark.parametrize("kind", ["mixture", "cauchy", "weights"])
def test_the_field_errs_relative_to_the_density_or_its_floor(backend, kind, algorithm):
    X, H, weights = case(kind, 800, 2)
    P = np.r_[X[:300], 4 * X[:300]]
    sample = (
        gpukde.KDE(H, backend=backend, algorithm=algorithm).fit(X, sample_weight=weights)._sample
    )
    exact = np.exp(oracle.logpdf(X, H, P, weights))
    allowed = 1e-5 * np.maximum(exact, np.exp(oracle.log_phi(np.zeros(2), H)) / 800)
    gradient = np.column_stack([oracle.derivative(X, H, P, [k], weights) for k in (0, 1)])
    for repeated in False, True:
        log, slope, _ = Field(sample, H, 1, 1e-5, 1 / 800, repeated).at(P)
        assert (np.abs(np.exp(log) - exact) <= allowed).all()
        error = np.exp(log)[:, None] * slope - gradient @ np.linalg.cholesky(H)
        assert (np.abs(error).max(axis=1) <= 2 * allowed).all()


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
            assert not (np.abs(ours - expected[key]) > 2e-3 * (expected[key] + 10)).any()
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


def test_known_two_sample_values(backend):
    X, H = lehmer_sample()[:, :2], (0.2 * np.eye(2), 0.3 * np.eye(2))
    found = gpukde.compare(X[:100], X[100:], bandwidths=H, method="asymptotic", backend=backend)
    z = (0.01062804 - 0.01326291) / 3.7180e-5**0.5
    assert found.statistic == pytest.approx(0.01062804, rel=1e-6)
    assert found.p_value == pytest.approx(1 - chi2.sf(z * z, 1) / 2, abs=1e-5)


@pytest.mark.parametrize("case", cases("significance", "kde.test"))
def test_the_asymptotic_test_matches_r(case):
    H, expected = (case["args"]["H1"], case["args"]["H2"]), case["expected"]
    found = gpukde.compare(*two_samples(case), bandwidths=H, method="asymptotic")
    assert found.statistic == pytest.approx(expected["statistic"], rel=1e-5)
    assert found.p_value == pytest.approx(expected["p_value"], rel=1e-4)


@pytest.mark.parametrize("case", cases("significance", "kde.local.test"))
def test_the_local_test_matches_r(case):
    H = case["args"]["H1"], case["args"]["H2"]
    found = gpukde.compare_local(*two_samples(case), *grid_of(case), bandwidths=H)
    for ours, key in (found.difference, "difference"), (found.statistic, "chi2"):
        theirs = np.array(case["expected"][key])
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("kind", "d", "algorithm"),
    [
        ("mixture", 2, "grid"),
        ("cauchy", 2, "grid"),
        ("clusters", 1, "grid"),
        ("outlier", 5, "auto"),
    ],
)
def test_quadratic_forms(backend, monkeypatch, kind, d, algorithm):
    monkeypatch.setattr(columns, "_WORKSPACE", 2000)
    X, H, _ = case(kind, 900, d)
    signs = np.random.default_rng(0).normal(size=(5, len(X)))
    sample = gpukde.KDE(H, backend=backend, algorithm=algorithm).fit(X)._sample
    kernels = np.exp(-oracle.squared_distances(X[:, None] - X, H) / 2)
    exact = np.einsum("pi,ij,pj->p", signs, kernels, signs)
    np.testing.assert_allclose(columns.quadratic_forms(sample, H, signs, 5), exact, rtol=1e-2)


@pytest.mark.parametrize("bandwidths", [None, (0.5, 1.2)])
@pytest.mark.parametrize("counted", [False, True])
def test_the_p_value_approaches_that_of_all_splits(bandwidths, counted):
    x = np.array([0.0, 0.0, 0.9, 0.5, 1.4, 1.4, 2.0, 3.1])[:, None]
    h = bandwidths or (0.7, 0.7)

    def statistic(first):
        a, b = x[list(first)], np.delete(x, first, axis=0)
        psi = [
            np.exp(oracle.logpdf(p, np.eye(1) * s**2, q)).mean()
            for p, q, s in [(a, a, h[0]), (b, a, h[0]), (b, b, h[1]), (a, b, h[1])]
        ]
        return psi[0] - psi[1] + psi[2] - psi[3]

    every = np.array([statistic(first) for first in itertools.combinations(range(8), 3)])
    samples = (x[1:3], x[[3, 4, 6, 7]]) if counted else (x[:3], x[3:])
    found = gpukde.compare(
        *samples,
        **({"bandwidths": h} if bandwidths else {"bandwidth": 0.7}),
        counts=([2, 1], [1, 2, 1, 1]) if counted else None,
        n_permutations=4999,
    )
    assert found.statistic == pytest.approx(every[0])
    assert found.p_value == pytest.approx((every >= every[0] - 1e-12).mean(), abs=0.015)


def test_weights_can_remove_a_difference():
    first, second = np.random.default_rng(0).normal(size=(2, 600))
    second += 0.5
    assert gpukde.compare(first, second).p_value == 0.001
    assert gpukde.compare(first, second, sample_weight=(None, np.exp(-0.5 * second))).p_value > 0.05
    assert gpukde.compare(first, second, method="asymptotic").p_value < 0.05


def test_the_local_test_finds_a_bump_and_nothing_else():
    first, second = np.random.default_rng(0).normal(size=(2, 3000, 2))
    assert not gpukde.compare_local(first[:60], second, 40).second_higher.any()
    second[:150] = 0.3 * second[:150] + 3
    found = gpukde.compare_local(first, second, 40)
    where = oracle.nodes(found.axes)[found.second_higher.ravel()]
    assert len(where) and np.abs(where - 3).max() < 1.5 and not found.first_higher.any()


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


X = mixture(50, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gpukde.significance(X, alpha=5), "alpha is 5"),
        (lambda: gpukde.significance(X, 9, points=X), "both points and a grid"),
        (lambda: gpukde.significance(mixture(50, 5)), "pass points"),
        (lambda: gpukde.sizer(X), "one column"),
        (lambda: gpukde.compare(X, X[:, 0]), "X1 has 2 column"),
        (lambda: gpukde.compare(X, X * np.nan), "in the sample X2: .* row 0"),
        (lambda: gpukde.compare(X, X, counts=np.ones(50)), "counts must be a pair"),
        (lambda: gpukde.compare(X, X, bandwidth=1, bandwidths=(1, 1)), "only one of them"),
        (lambda: gpukde.compare(X, X, n_permutations=0), "positive integer"),
        (lambda: gpukde.critical_points(gpukde.KDE().fit(mixture(50, 3))), "1 or 2 columns"),
        (lambda: gpukde.find_ridges(gpukde.KDE().fit(X[:, 0])), "at least 2 columns"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
