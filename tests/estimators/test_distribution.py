"""cdf, quantiles, draws, marginals, conditionals, and saving an estimator."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.special import ndtr
from scipy.stats import kstest, multivariate_normal

import gpukde
from gpukde.backends import cuda_backend
from tests import shapes
from tests.known import cases, data
from tests.samples import case as hard_case
from tests.samples import mixture

R = np.random.default_rng(0)
X, WEIGHTS = R.beta(2, 3, (12, 3)) * [3, 4, 5], R.exponential(size=12)
FULL = np.array([[0.16, 0.1, -0.05], [0.1, 0.25, 0], [-0.05, 0, 0.2]])
BOX = [(0, 3), (0, None), None]
MODELS = {
    "gaussian": {"bandwidth": FULL},
    "spherical": {"bandwidth": FULL, "kernel": "biweight"},
    "cone": {"kernel": "triangle"},
    "exponential": {"kernel": "double-exponential"},
    "skewed": {"kernel": "skewed"},
    "order 4": {"kernel": "gaussian4"},
    "reflected": {"bounds": BOX},
    "periodic": {
        "bounds": BOX,
        "boundary": ["periodic", "reflect", None],
        "kernel": "cosine",
        "product": True,
    },
    "linear": {"bounds": BOX, "boundary": "linear"},
    "scott": {"bounds": BOX, "boundary": [("zero", "floating"), "floating", None]},
}


def fitted(model, d, **more):
    options = {"bandwidth": np.eye(3) * 0.2, **MODELS[model], **more}
    options["bandwidth"] = options["bandwidth"][:d, :d]
    options |= {
        key: options[key][:d]
        for key in ("bounds", "boundary")
        if isinstance(options.get(key), list)
    }
    return gpukde.KDE(**options).fit(X[:, :d], sample_weight=WEIGHTS)


def test_known_values(backend):
    kde = gpukde.KDE(0.5, backend=backend).fit(1000 + np.random.RandomState(0).randn(40))
    assert kde.cdf(1000)[0] == pytest.approx(0.3806651571, abs=1e-10)
    assert kde.quantile(0.999) == pytest.approx(1003.302605, abs=1e-6)
    assert kde.quantile([0, 1]).tolist() == [-np.inf, np.inf]
    assert kde.probability(-np.inf, 1000) == pytest.approx(0.3806651571, abs=1e-10)


@pytest.mark.parametrize("rtol", [1e-3, 1e-5, 1e-9])
@pytest.mark.parametrize("kind", ["mixture", "cauchy", "outlier", "weights", "ties", "streak"])
@pytest.mark.parametrize("d", [1, 2])
def test_a_lattice_gives_the_cdf(backend, d, kind, rtol):
    rows, H, weights = hard_case(kind, 600, d)
    h, P = 2 * np.sqrt(H.diagonal()), np.r_[rows[:200], rows[:3] + 1e9, rows[:3] - 1e9]
    kde = gpukde.KDE(h, backend=backend, rtol=rtol, algorithm="grid")
    with gpukde.explain() as steps:
        found = kde.fit(rows, sample_weight=weights).cdf(P)
    exact = np.average(ndtr((P[:, None] - rows) / h).prod(axis=2), axis=1, weights=weights)
    assert steps[0].route == "grid" or kind == "streak"
    np.testing.assert_allclose(found, exact, atol=rtol, rtol=0)


@pytest.mark.parametrize("model", ["gaussian", "reflected"])
@pytest.mark.parametrize("d", [2, 3])
def test_the_lattice_agrees_with_pairs_under_correlation_and_bounds(model, d):
    by_lattice, by_pairs = (
        fitted(model, d, algorithm=route, rtol=rtol).cdf(X[:, :d] + 0.1)
        for route, rtol in [("grid", 1e-5), ("direct", 1e-7)]
    )
    np.testing.assert_allclose(by_lattice, by_pairs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("case", cases("density", "kcde"))
def test_the_cdf_matches_r(case):
    kde = gpukde.KDE(case["args"]["H"]).fit(data(case))
    np.testing.assert_allclose(kde.cdf(case["args"]["points"]), case["expected"]["cdf"], atol=1e-5)


@pytest.mark.parametrize("d", [3, 6])
def test_a_correlated_gaussian_in_more_dimensions(d):
    H, point = np.cov(mixture(20, d).T), np.full(d, 0.7)
    exact = multivariate_normal(cov=H, seed=0, abseps=1e-7, releps=1e-7).cdf(point)
    assert gpukde.KDE(H).fit(np.zeros((1, d))).cdf(point)[0] == pytest.approx(
        exact, abs=1e-5 if d == 3 else 1e-3
    )


def test_a_spherical_kernel_in_more_dimensions():
    kde = gpukde.KDE(1, kernel="epanechnikov").fit(np.zeros((1, 5)))
    assert kde.cdf([0, 0, 0, 9, 9])[0] == pytest.approx(1 / 8, abs=1e-3)
    assert kde.cdf([1, 9, 9, 9, 9])[0] == pytest.approx(kde.marginal(0).cdf(1)[0], abs=1e-3)


@pytest.mark.parametrize("name", shapes.KERNELS)
def test_cdf_quantiles_and_draws_follow_each_kernel(name):
    kde = gpukde.KDE(0.4, kernel=name, clip=True).fit(X[:, 0], sample_weight=WEIGHTS)
    (x,), values = kde.grid(200_001, (-6, 12))
    np.testing.assert_allclose(
        kde.cdf(x[::999]), cumulative_trapezoid(values, x, initial=0)[::999], atol=5e-5
    )
    np.testing.assert_allclose(kde.cdf(kde.quantile([0.01, 0.5, 0.9])), [0.01, 0.5, 0.9], atol=1e-8)
    assert kstest(kde.sample(3000, seed=1)[:, 0], kde.cdf).pvalue > 0.01


@pytest.mark.parametrize("model", MODELS)
def test_probabilities_and_draws_follow_the_density(model):
    kde, low, high = (
        fitted(model, 2, clip=model in ("order 4", "linear", "scott")),
        [0, 0.5],
        [1.2, 2.2],
    )
    (x, y), values = kde.grid(301, np.c_[low, high])
    mass = np.trapezoid(np.trapezoid(values, y), x)
    assert kde.probability(low, high) == pytest.approx(mass, abs=5e-5)
    assert kde.probability([-np.inf] * 2, [np.inf] * 2) == pytest.approx(1, abs=5e-5)
    draws = kde.sample(40_000, seed=0)
    assert ((draws >= low) & (draws <= high)).all(axis=1).mean() == pytest.approx(mass, abs=0.008)
    assert (kde.pdf(draws[:500]) > 0).mean() > 0.99


@pytest.mark.parametrize("model", MODELS)
def test_marginals_and_conditionals_follow_the_density(model):
    kde = fitted(model, 3)
    window = (0, 3) if "bounds" in MODELS[model] else (-6, 9)
    x = np.linspace(*window, 3001)
    if model == "scott":  # The estimate jumps where one end's kernels give way to the other's.
        x = np.sort(np.append(x, 3 - 1.4**0.5 + np.array([-1e-9, 1e-9])))
    joint = kde.pdf(np.c_[x, 0 * x + 1.3, 0 * x + 2])
    mass = np.trapezoid(joint, x)
    assert kde.marginal([2, 1]).pdf([2, 1.3])[0] == pytest.approx(mass, 2e-5)
    given = kde.conditional({2: 2}).conditional({1: 1.3})
    np.testing.assert_allclose(given.pdf(x), joint / mass, atol=2e-5)
    assert given.cdf(1)[0] == pytest.approx(np.trapezoid(joint[x <= 1], x[x <= 1]) / mass, abs=1e-3)
    middle = kde.conditional({2: 2}).marginal(1)
    assert middle.pdf(1.3)[0] == pytest.approx(
        mass / kde.marginal([1, 2]).marginal(1).pdf(2)[0], 2e-5
    )


def test_columns_by_name_and_what_is_refused():
    import pyarrow

    kde = gpukde.KDE(0.3, kernel="uniform").fit(pyarrow.table({"a": X[:, 0], "b": X[:, 1]}))
    assert (
        kde.marginal("b").pdf(1) == kde.marginal([1]).pdf(1)
        and kde.conditional({"a": 1}).pdf(1) > 0
    )
    for call, message in [
        (lambda: kde.marginal("c"), r"no column 'c'; give 0 to 1, or one of \['a', 'b'\]"),
        (lambda: kde.conditional({0: 1, 1: 1}), "but not all"),
        (lambda: kde.conditional({0: 99}), "no mass"),
        (lambda: kde.quantile(0.5), "one column"),
        (lambda: kde.probability([1, 1], [0, 2]), "low must be at most high"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def estimators(backend="auto"):
    settings = {"backend": backend}
    return [
        gpukde.KDE(gpukde.Bandwidth(FULL[:1, :1]), **settings).fit(X[:, 0], counts=np.arange(12)),
        fitted("scott", 3, **settings).marginal([0, 2]).conditional({1: 2}),
        fitted("spherical", 2, **settings).marginal(1),
        gpukde.AdaptiveKDE(0.4, **settings).fit(X[:, 0]),
        gpukde.AdaptiveKDE(1, kind="knn", **settings).fit(X[:, 0]),
        gpukde.ASH(20, 4, window=(0, 3), polygon=True, **settings).fit(X[:, 0]),
        gpukde.SeriesDensity("wahba", penalty=1e-4, **settings).fit(X[:, 0]),
    ]


def test_pickles_load_without_a_gpu_and_name_only_public_classes(backend, monkeypatch):
    before = [(pickle.dumps(each), each.pdf(X[:, 0])) for each in estimators(backend)]
    monkeypatch.setattr(cuda_backend, "why_unavailable", lambda: "there is no GPU")
    for saved, values in before:
        np.testing.assert_allclose(pickle.loads(saved).pdf(X[:, 0]), values, rtol=1e-9)
        assert not any("gpukde." in str(text) for _, text, _ in pickletools.genops(saved))


def test_format_1_still_opens():
    saved = pickle.loads(Path(__file__).with_name("format1.pickle").read_bytes())
    assert len(saved) == 7
    # What was saved with the second, a conditional, is a density whose integral is this, not 1.
    integrals = [1, 0.9999389175, 1, 1, 1, 1, 1]
    for (estimator, points, values), integral in zip(saved, integrals, strict=True):
        np.testing.assert_allclose(estimator.pdf(points), values / integral, rtol=1e-5)


def test_format_1_of_the_other_estimators_still_opens():
    """Local, series, map, class and regression estimates, the replacements and a gating tree."""
    stored = Path(__file__).with_name("format1_more.pickle").read_bytes()
    saved = pickle.loads(stored)
    assert len(saved) == 10
    for estimator, method, points, values in saved:
        np.testing.assert_allclose(getattr(estimator, method)(points), values, rtol=2e-5)
    modules = {text for _, text, _ in pickletools.genops(stored) if "gpukde." in str(text)}
    assert modules == {"gpukde.compat"}


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="upgrade gpukde"):
        gpukde.KDE().__setstate__({"format": 99})


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("outlier", [-1e6, -3.4e38])
def test_a_far_outlier_only_shifts_the_quantiles(kernel, outlier):
    rows = [0.1, 0.4, 0.7, 1.1]
    near, far = (gpukde.KDE(0.3, kernel=kernel).fit(x) for x in (rows, [*rows, outlier]))
    assert far.quantile(0.6) == pytest.approx(near.quantile(0.5), abs=1e-8)


def test_the_cdf_at_infinity_and_below_the_rows_rounding():
    points = [-np.inf, 0, 1e18, 2e18, np.inf]
    np.testing.assert_allclose(gpukde.KDE(1).fit([1e18]).cdf(points), [0, 0, 0.5, 1, 1], atol=1e-12)


def test_the_corners_of_a_box_are_checked():
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    kde = gpukde.KDE(1).fit(frame)
    assert kde.probability(-np.inf, [1, 2]) == pytest.approx(kde.cdf([1, 2])[0])
    np.testing.assert_array_equal(kde.probability(-np.inf, frame[["b", "a"]]), kde.cdf(frame))
    with pytest.raises(ValueError, match=r"shapes \(3, 2\) and \(4, 2\)"):
        kde.probability(X[:3, :2], X[:4, :2])


def test_a_pickle_keeps_the_lightest_weights():
    kde = gpukde.KDE(1.0).fit([0, 100], sample_weight=[1e300, 1e-300])
    assert pickle.loads(pickle.dumps(kde)).logpdf([100]) == pytest.approx([-1382.47], abs=0.01)
