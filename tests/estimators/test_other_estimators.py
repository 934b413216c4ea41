"""Adaptive estimators, the averaged shifted histogram, and series."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import ndtri

import gpukde
from gpukde import ASH, AdaptiveKDE, SeriesDensity, kernels
from gpukde.bandwidth import shifts
from gpukde.engine.routes import bands
from gpukde.theory import marron_wand
from tests import oracle, shapes
from tests.known import cases, columns, data, needs_reference
from tests.samples import case, mixture


@pytest.mark.parametrize("rtol", [1e-2, 1e-5, 1e-9])
@pytest.mark.parametrize("algorithm", ["auto", "grid"])
@pytest.mark.parametrize(("kind", "d"), [("weights", 1), ("cauchy", 2), ("clusters", 2)])
def test_abramson(backend, kind, d, algorithm, rtol):
    X, H, weights = case(kind, 400, d)
    kde = AdaptiveKDE(H, backend=backend, algorithm=algorithm, rtol=rtol).fit(
        X, sample_weight=weights
    )
    pilot = oracle.logpdf(X, H, X, weights)
    scales = np.minimum(np.exp((np.average(pilot, weights=weights) - pilot) / 2), 5)
    np.testing.assert_allclose(kde.scales_, scales, rtol=rtol)
    P = np.r_[X[:150], X[:20] + 4, X[:2] + 300]
    exact = shapes.logs_with_scales(X, H, P, kde.scales_, np.ones(len(P)), weights)
    np.testing.assert_allclose(kde.logpdf(P), exact, rtol=1e-13, atol=rtol)


@pytest.mark.parametrize("k", [3, 4, 5])
def test_abramson_beats_a_fixed_bandwidth_on_several_scales(k):
    truth = marron_wand(k)
    samples = [truth.sample(1000, seed) for seed in range(100, 110)]
    adaptive, fixed = (
        sum(truth.ise(kind().fit(x)) for x in samples) for kind in (AdaptiveKDE, gpukde.KDE)
    )
    assert adaptive < 0.8 * fixed


def ucv(X, H, scales):
    q, n, d = oracle.squared_distances(X[:, None] - X, H), *X.shape

    def kernel(variances):
        return np.exp(-q / (2 * variances) + oracle.log_phi(0 * X[0], H)) / variances ** (d / 2)

    others = (kernel(scales**2) * (1 - np.eye(n))).sum()
    return kernel(scales**2 + scales[:, None] ** 2).mean() - 2 * others / (n * (n - 1))


def test_clustered_scales_minimise_ucv(backend):
    X = mixture(120, 2)
    kde = AdaptiveKDE(0.5, kind="clustered", clusters=3, backend=backend).fit(X)
    H, scales = kde.bandwidth_.H, kde.scales_
    for scale in np.unique(scales):
        nearby = [np.where(scales == scale, scale * by, scales) for by in (0.99, 1.01)]
        assert ucv(X, H, scales) < min(ucv(X, H, each) for each in nearby)
    exact = shapes.logs_with_scales(X, H, X, scales, np.ones(len(X)))
    np.testing.assert_allclose(kde.logpdf(X), exact, atol=1e-5)


@needs_reference
def test_clusters_sharpen_the_blood_fat_mode():
    X = np.log(columns("bloodfat.csv", ["cholesterol", "triglycerides"]))
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    kde = AdaptiveKDE(kind="clustered").fit(X)
    H = kde.bandwidth_.H
    assert kde.bandwidth_.h == pytest.approx([0.276] * 2, abs=1e-3) and len(set(kde.scales_)) > 4
    assert ucv(X, H, kde.scales_) < ucv(X, H, np.ones(len(X)))
    window = [(-2, 2)] * 2
    assert (
        kde.grid(80, window).values.max() > 1.2 * gpukde.KDE(H).fit(X).grid(80, window).values.max()
    )


@pytest.mark.parametrize("least_pairs", [0, math.inf])
def test_balloon(backend, monkeypatch, least_pairs):
    monkeypatch.setattr(bands, "LEAST_PAIRS", least_pairs)
    X, H, _ = case("mixture", 300, 2)
    P = np.r_[X[:60], X[:5] + 6]
    f = np.exp(oracle.logpdf(X, H, P))
    laplacian = sum(H[j, k] * oracle.derivative(X, H, P, [j, k]) for j in (0, 1) for k in (0, 1))
    scales = (2 * f / (4 * np.pi * np.linalg.det(H) ** 0.5 * 300 * laplacian**2)) ** (1 / 6)
    exact = shapes.logs_with_scales(X, H, P, np.ones(300), np.clip(scales, 0.25, 2))
    np.testing.assert_allclose(
        AdaptiveKDE(H, kind="balloon", backend=backend).fit(X).logpdf(P), exact, atol=1e-5
    )


def test_zero_bias(backend):
    x, P = marron_wand(1).sample(400, 0), np.array([0, 1.6, -1.8])

    def f(variance, point):
        return np.exp(oracle.logpdf(x, np.eye(1) * variance, np.array([[point]])))[0]

    h = [0.5] + [brentq(lambda h, p=p: f(0.25 + h * h, p) - f(0.25, p), 0.25, 30) for p in P[1:]]
    found = AdaptiveKDE(0.5, kind="zero-bias", backend=backend).fit(x).pdf(P)
    np.testing.assert_allclose(found, [f(s * s, p) for s, p in zip(h, P, strict=True)], rtol=1e-5)


@pytest.mark.parametrize(("point", "h"), [(1.5, 2.412950), (2, 7.031021)])
def test_the_zero_bias_bandwidths_of_a_normal(point, h):
    # Smoothing these rows by the pilot's bandwidth gives a standard normal.
    x = 0.8 * ndtri((np.arange(50_000) + 0.5) / 50_000)
    expected = gpukde.KDE(h).fit(x).pdf(point)
    np.testing.assert_allclose(
        AdaptiveKDE(0.6, kind="zero-bias").fit(x).pdf(point), expected, rtol=1e-4
    )


def test_nearest_neighbours_with_counts_and_ties():
    X, counts, P = mixture(50, 2), np.arange(50) % 3 + 1, mixture(20, 2, seed=1)
    radii = np.sort(np.linalg.norm(P[:, None] - np.repeat(X, counts, axis=0), axis=2))[:, 6]
    kde = AdaptiveKDE(1, kind="knn", neighbours=7).fit(X, counts=counts)
    np.testing.assert_allclose(kde.pdf(P), 7 / (counts.sum() * np.pi * radii**2))
    tied = AdaptiveKDE(1, kind="knn", neighbours=2).fit([0, 0, 0, 4])
    assert tied.pdf(0)[0] == pytest.approx(0.75 / 8)


@pytest.mark.parametrize("case", cases("ash", "ash"))
def test_ash_matches_r(case):
    args, expected = case["args"], case["expected"]
    kernel = {(1, 1): "triangle", (2, 1): "epanechnikov", (2, 2): "biweight"}[tuple(args["kopt"])]
    axes, values = (
        ASH(args["nbin"], args["m"], window=args["ab"], kernel=kernel).fit(data(case)).grid()
    )
    np.testing.assert_allclose(values, expected["density"], atol=1e-5 * values.max())
    np.testing.assert_allclose(np.concatenate(axes), np.concatenate(expected["axes"]), rtol=1e-5)


def plain_ash(name, X, P, width, m, weights):
    """With bins that start at 0."""
    i = np.arange(-60 * m, 60 * m)
    gaps = np.floor(P / width)[:, None] - np.floor(X / width)
    values = shapes.KERNELS[name](gaps / m) * (np.abs(gaps) < (m if name == "uniform" else np.inf))
    total = shapes.KERNELS[name](i / m).sum() - 0.5 * (name == "uniform")
    return (values / total / width).prod(axis=2) @ oracle.shares(X, weights)


@pytest.mark.parametrize(
    "name", ["biweight", "uniform", "skewed", "indifferent", "gaussian", "polynomial4"]
)
@pytest.mark.parametrize("d", [1, 3])
def test_ash_matches_its_definition_in_pieces_and_beyond_its_window(backend, name, d):
    X, weights = (
        mixture(300, d),
        np.random.default_rng(0).exponential(size=300) * np.repeat([1, 9], 150),
    )
    ash = ASH(8, 5, window=[(0, 2)] * d, kernel=name, backend=backend)
    for part in slice(150), slice(150, None):
        ash.partial_fit(X[part], sample_weight=weights[part])
    exact = plain_ash(name, X, X[:40], 0.25, 5, weights)
    np.testing.assert_allclose(ash.pdf(X[:40]), exact, atol=1e-10)


def test_the_triangle_averages_shifted_histograms():
    x = mixture(200, 1)[:, 0]
    (centres,), values = ASH(80, 4, window=(-10, 10), kernel="triangle").fit(x).grid()
    starts = [np.floor(centres - shift / 4) + shift / 4 for shift in range(4)]
    heights = [((x >= s[:, None]) & (x < s[:, None] + 1)).mean(axis=1) for s in starts]
    np.testing.assert_allclose(values, np.mean(heights, axis=0), atol=1e-12)


@pytest.mark.parametrize("polygon", [False, True])
def test_a_slice_is_the_density_on_that_plane(polygon):
    ash = ASH(20, 6, polygon=polygon).fit(mixture(3000, 6))
    centre = ash.estimate_.centres.rows[0] + 0.01
    axes, values = ash.slice({k: centre[k] for k in (0, 2, 3, 5)})
    points = np.tile(centre, (400, 1))
    points[:, [1, 4]] = oracle.nodes(axes)
    assert values.max() > 0 and not ash.slice({0: 1e3, 1: 0, 2: 0, 3: 0}).values.any()
    np.testing.assert_allclose(values.ravel(), ash.pdf(points), atol=1e-12)


def test_the_polygon_joins_the_centres_and_converges_faster_than_the_histogram():
    x, truth = ndtri((np.arange(400_000) + 0.5) / 400_000), marron_wand(1)
    for polygon, rate in (False, 2), (True, 4):
        fits = [ASH(bins, 1, window=(-6, 6), polygon=polygon).fit(x) for bins in (40, 80)]
        assert np.log2(truth.ise(fits[0]) / truth.ise(fits[1])) == pytest.approx(rate, abs=0.1)
    # The tabulated constant: the squared bias is 49/2880 h^4 R(f'').
    assert truth.ise(fits[1]) == pytest.approx(49 / 2880 * 0.15**4 * 3 / (8 * np.pi**0.5), 0.01)


def test_ucv_for_shifts_leaves_each_row_out_and_bcv_nears_the_kernels():
    x = mixture(60, 1)
    ash = ASH(100, 7, window=(-8, 8)).fit(x)
    others = [ASH(100, 7, window=(-8, 8)).fit(np.delete(x, i)).pdf(x[i])[0] for i in range(60)]
    exact = (ash.grid().values ** 2).sum() * 0.16 - 2 * np.mean(others)
    assert shifts.criterion(ash.estimate_.sample, kernels.get("biweight"), "ucv", np.array([[7]]))[
        0
    ] / 0.16 == pytest.approx(exact)
    x = marron_wand(6).sample(3000, 0)
    for method in "ucv", "bcv":
        m = ASH(1000, method, window=(-5, 5), kernel="triweight").fit(x).shifts_[0]
        assert m * 0.01 / 3 == pytest.approx(gpukde.select_bandwidth(x, method).h[0], 0.15)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("options", [{}, {"bins": 40}, {"shifts": 1}, {"shifts": "ucv"}], ids=str)
def test_default_bins_hold_all_the_mass(d, options):
    axes, values = ASH(**options).fit(mixture(400, d)).grid()
    assert values.sum() * np.prod([a[1] - a[0] for a in axes]) == pytest.approx(1, abs=2e-3)


def test_default_bins_hide_rounding():
    x = np.round(3 * marron_wand(1).sample(20_000, 0))
    (centres,), values = ASH().fit(x).grid()
    np.testing.assert_allclose(values, shapes.phi(centres / 3) / 3, atol=0.008)


@pytest.mark.parametrize(
    "options",
    [
        {"terms": 6},
        {"kind": "wahba", "penalty": 1e-5},
        {"kind": "wahba", "penalty": 1e-3, "power": 1},
    ],
)
def test_series_match_their_definition(backend, options):
    r = np.random.default_rng(0)
    x, P, counts = (
        np.r_[3, 7, 3 + 4 * r.beta(2, 5, 198)],
        np.linspace(3, 7, 23),
        r.integers(1, 4, 200),
    )
    v = np.arange(1, options.get("terms", counts.sum() // 2) + 1)
    w = 1 / (1 + options.get("penalty", 0) * (2 * np.pi * v) ** (2 * options.get("power", 2)))
    kernel = 1 + 2 * np.cos(2 * np.pi * (P[:, None] - x)[..., None] / 4 * v) @ w
    series = SeriesDensity(window=(3, 7), backend=backend, **options).fit(x, counts=counts)
    np.testing.assert_allclose(series.pdf(P), kernel @ counts / counts.sum() / 4, atol=1e-6)
    assert series.pdf([2.9, 7.1]).tolist() == [0, 0]
    assert series.grid(2001).values[:-1].mean() * 4 == pytest.approx(1)


def test_series_are_tuned_by_ucv():
    x = marron_wand(6).sample(300, 0)[:, 0]

    def ucv(**options):
        series = SeriesDensity(window=(-4, 4), **options)
        own = series.fit([0.0], counts=[300]).pdf(0)[0]
        square = (series.fit(x).grid(2049).values[:-1] ** 2).mean() * 8
        return square - 2 * (300 * series.pdf(x).mean() - own) / 299

    assert SeriesDensity(window=(-4, 4)).fit(x).terms_ == np.argmin(
        [ucv(terms=k) for k in range(25)]
    )
    best = SeriesDensity("wahba", window=(-4, 4)).fit(x).penalty_
    assert ucv(kind="wahba", penalty=best) < min(
        ucv(kind="wahba", penalty=best * by) for by in (0.95, 1.05)
    )
    assert SeriesDensity().fit(np.round(x, 1)).terms_ < 15


ESTIMATORS = {
    "compact": lambda: gpukde.KDE(kernel="epanechnikov"),
    "bounded": lambda: gpukde.KDE(bounds=(0, None)),
    "abramson": AdaptiveKDE,
    "ash": ASH,
    "series": lambda: SeriesDensity("wahba"),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_all_have_levels_regions_and_plots(name):
    from matplotlib import pyplot

    estimator = ESTIMATORS[name]().fit(np.random.default_rng(0).gamma(2, size=500))
    (x,), values = estimator.grid(20_000)
    assert np.trapezoid(values, x) == pytest.approx(1, abs=1e-3)
    (region,) = gpukde.density_regions(estimator, 0.8)
    assert values[values >= region.level].sum() / values.sum() == pytest.approx(0.8, abs=0.02)
    assert region.area == pytest.approx((values >= region.level).sum() * (x[1] - x[0]), 0.01)
    assert gpukde.plot.curve(estimator, rug=True, histogram=True).lines
    pyplot.close("all")


def test_kernel_pictures():
    from matplotlib import pyplot

    for names, options in (
        (["skewed", "wahba", "kronmal-tarter", "floating"], {}),
        ("gaussian", {"boundary": "linear"}),
    ):
        for line in gpukde.plot.kernel(names, **options).lines[1:]:
            assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(1, abs=5e-3)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (AdaptiveKDE(kind="nearest"), "kind is 'nearest'"),
        (AdaptiveKDE(kind="zero-bias"), "one column"),
        (AdaptiveKDE(kind="knn", neighbours=99), "from 1 to 40"),
        (ASH(0), "bins is 0"),
        (ASH(shifts="lscv"), "shifts is 'lscv'"),
        (SeriesDensity(), "one column"),
    ],
)
def test_refusals(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(mixture(40, 2))
