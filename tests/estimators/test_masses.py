"""Masses, clipping and draws on skewed samples, with far clusters and outliers."""

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import multivariate_normal, norm

import gpukde
from tests import shapes

FULL = 0.09 * np.array([[1, 0.7, -0.3], [0.7, 1, 0], [-0.3, 0, 1]])
#: Scott's kernels change their form this far from a bound, so the oracle's cubes end there.
SIDE = 0.3 * 7**0.5


def skewed(n, d):
    X = np.exp(1.2 * np.random.default_rng(0).normal(size=(n, d)))
    X[: n // 5] += 1e6
    X[-1, 0] = 99999999
    return X


def assert_follows_the_density(fit, X, span, count):
    """`fit` makes an estimate from `clip`, and X holds the centres of its kernels."""
    kde, clipped = fit(False), fit(True)
    corners, masses, positive = shapes.block_masses(kde.pdf, X, SIDE, span, count)
    chosen = np.random.default_rng(1).choice(len(corners), 8, p=positive / positive.sum())
    P = np.r_[corners[chosen], np.full((1, X.shape[1]), np.inf)]
    below = (corners <= P[:, None]).all(axis=2)
    np.testing.assert_allclose(kde.cdf(P), below @ masses, atol=1e-5, rtol=0)
    np.testing.assert_allclose(clipped.cdf(P), below @ positive / positive.sum(), atol=1e-5, rtol=0)
    np.testing.assert_allclose(
        clipped.pdf(X[:5]), np.maximum(kde.pdf(X[:5]), 0) / positive.sum(), rtol=2e-5
    )
    draws = clipped.sample(20_000, seed=0)
    assert (kde.pdf(draws) > 0).all()
    shares = (draws <= P[:, None]).all(axis=2).mean(axis=1)
    np.testing.assert_allclose(shares, clipped.cdf(P), atol=0.012)
    if X.shape[1] == 1:
        np.testing.assert_allclose(clipped.cdf(clipped.quantile([0.1, 0.9])), [0.1, 0.9], atol=1e-8)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("name", [k for k in shapes.KERNELS if k not in shapes.ASYMMETRIC])
def test_one_kernels_cdf_with_a_full_matrix(name, d):
    H, P = FULL[:d, :d], np.array([[0.2, -0.1, 0.3], [0, 0.25, np.inf]])[:, :d]
    exact = [shapes.spherical_cdf(name, H, np.minimum(p, 99), 80 if d == 2 else 20) for p in P]
    found = gpukde.KDE(H, kernel=name).fit(np.zeros((1, d))).cdf(P)
    np.testing.assert_allclose(found, exact, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["gaussian", "uniform", "gaussian8", "double-exponential"])
def test_a_thin_kernels_octant(name):
    H = np.array([[1, 0.9999, -0.99], [0.9999, 1, -0.99], [-0.99, -0.99, 1]])
    exact = 1 / 8 + np.arcsin(H[np.triu_indices(3, 1)]).sum() / (4 * np.pi)
    found = gpukde.KDE(H, kernel=name).fit(np.zeros((1, 3))).cdf([0, 0, 0])[0]
    assert found == pytest.approx(exact, abs=1e-7)


@pytest.mark.parametrize(
    ("name", "boundary", "d"),
    [
        ("polynomial6", "periodic", 1),
        ("gaussian8", "reflect", 1),
        ("gaussian", "linear", 1),
        ("triangle", "linear", 1),
        ("biweight", "floating-by-row", 1),
        ("biweight", "zero", 1),
        ("biweight", "zero-by-point", 1),
        ("gaussian4", "reflect", 2),
        ("epanechnikov", "linear", 2),
        ("biweight", "floating", 2),
    ],
)
def test_boundaries_and_clipping(name, boundary, d):
    X, high = skewed(60, d), None
    if boundary == "periodic":
        X, high = X % (20 * SIDE), 20 * SIDE
        X[0] = 19.9 * SIDE
    options = {"kernel": name, "bounds": [(0, high)] * d, "boundary": boundary, "backend": "numba"}

    def fit(clip):
        kde = gpukde.KDE(0.3, clip=clip, **options).fit(X)
        if high and not clip:  # The oracle's cubes go beyond the period.
            pdf = kde.pdf
            kde.pdf = lambda P: pdf(P) * (np.clip(P, 0, high) == P)[:, 0]
        return kde

    is_smooth = name.startswith("gaussian")
    assert_follows_the_density(fit, X, 1 + 2 * is_smooth, 2000 if d == 1 else 96 - 56 * is_smooth)


@pytest.mark.parametrize(("name", "free"), [("biweight", 1), ("polynomial4", 2)])
def test_conditionals_and_marginals_with_a_full_matrix(name, free):
    X = skewed(40, 3)
    X[:, free:] = np.random.default_rng(0).normal(0, 0.3, (40, 3 - free))

    def fit(clip):
        return gpukde.KDE(FULL, kernel=name, clip=clip).fit(X)

    fixed, count = dict.fromkeys(range(free, 3), 0.1), 2000 if free == 1 else 72
    assert_follows_the_density(lambda clip: fit(clip).conditional(fixed), X[:, :free], 2, count)
    assert_follows_the_density(lambda clip: fit(clip).marginal(range(free)), X[:, :free], 1, count)


@pytest.mark.parametrize("options", [{"kernel": "epanechnikov"}, {"boundary": "linear"}])
def test_many_boxes_agree_with_few(options):
    X = np.random.default_rng(0).lognormal(size=(20_000, 2))
    kde = gpukde.KDE(0.15, bounds=[(0, None)] * 2, **options).fit(X)
    low, high = X[:1500] / 2, X[:1500]
    few = kde.probability(low[:12], high[:12])
    np.testing.assert_allclose(kde.probability(low, high)[:12], few, atol=1e-5, rtol=0)


def test_a_skewed_sample_in_three_dimensions():
    X = np.exp(1.5 * np.random.RandomState(0).randn(2000, 3))
    kde = gpukde.KDE(0.3, kernel="epanechnikov").fit(X)
    gaps = 1 - X[(X < 1.8).all(axis=1)]  # The other rows' kernels end before the point.
    exact = sum(shapes.spherical_cdf("epanechnikov", 0.09 * np.eye(3), u, 5) for u in gaps) / 2000
    assert kde.cdf([1, 1, 1])[0] == pytest.approx(exact, abs=1e-5)
    assert exact == pytest.approx(0.1217, abs=1e-4)
    assert (kde.pdf(kde.sample(5000, seed=0)) > 0).all()


def test_linear_boundaries_keep_the_mass_of_a_long_tail():
    X = np.random.RandomState(0).lognormal(0, 3, (5000, 2))
    kde = gpukde.KDE(0.5, bounds=[(0, None)] * 2, boundary="linear").fit(X)
    # A row's mass on an axis depends on its depth, and is 1 far from the bound.
    x, depths = (np.arange(700) + 0.5) / 100, np.linspace(0, 2, 401) ** 2
    masses = shapes.along_axis("gaussian", (0, np.inf), ("linear", ""), 0.5, x, depths).sum(0) / 100
    exact = np.interp(X, depths, masses).prod(axis=1).mean()
    assert kde.cdf([np.inf, np.inf])[0] == pytest.approx(exact, abs=1e-4)


def test_clipping_never_raises_a_value():
    X = np.random.RandomState(0).lognormal(0, 2, (20000, 2))
    plain, clipped = (
        gpukde.KDE(0.2, kernel="gaussian4", clip=c, rtol=1e-4).fit(X) for c in (False, True)
    )
    ratios = clipped.pdf(X[:50]) / plain.pdf(X[:50])
    assert ((ratios > 0.97) & (ratios < 1)).all()


def test_a_product_clips_alike_wherever_its_rows_are():
    far = -3.4e38  # a code for "missing"
    X = np.array([[0, 0], [far, 0]])
    plain, clipped = (
        gpukde.KDE(1, kernel="polynomial4", product=True, clip=c).fit(X) for c in (False, True)
    )
    positive = 2 * shapes.integral(shapes.KERNELS["polynomial4"], 0, (3 / 7) ** 0.5)
    mass = positive**2 + (positive - 1) ** 2
    assert plain.pdf([0, 0])[0] / clipped.pdf([0, 0])[0] == pytest.approx(mass, abs=1e-5)
    assert clipped.cdf([far / 2, 0])[0] == pytest.approx(0.25, abs=1e-5)
    assert (np.abs(clipped.sample(4000, seed=0)[:, 0]) < 3).mean() == pytest.approx(0.5, abs=0.03)


def test_a_box_in_30_dimensions():
    X = np.random.default_rng(0).normal(size=(200, 30))
    exact = (ndtr((2.5 - X) / 0.5) - ndtr((-2 - X) / 0.5)).prod(axis=1).mean()
    assert gpukde.KDE(0.5).fit(X).probability(-2, 2.5) == pytest.approx(exact, abs=1e-9)


def test_a_kernel_of_higher_order_in_four_dimensions():
    X = 50 * np.arange(3)[:, None] ** 3 * np.ones(4)
    kde = gpukde.KDE(1, kernel="gaussian4").fit(X)
    point = [50.5, np.inf, np.inf, np.inf]
    assert kde.cdf(point)[0] == pytest.approx(kde.marginal(0).cdf(50.5)[0], abs=1e-3)
    # The kernel is phi(r) (3 - r^2 / 2), whose positive part has this mass.
    mass = 1 + 5 * np.exp(-3)
    clipped = gpukde.KDE(1, kernel="gaussian4", clip=True).fit(X)
    assert kde.pdf(X[0])[0] / clipped.pdf(X[0])[0] == pytest.approx(mass, abs=1e-3)


def test_a_conditional_keeps_its_far_tail(backend):
    given = gpukde.KDE(1.0, backend=backend).fit([[0, 0], [40, 60]]).conditional({0: 0})
    np.testing.assert_allclose(given.logpdf([60, 0]), [-800.9189385, -0.9189385], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["gaussian", "biweight"])
def test_a_condition_may_favour_the_lightest_row(name):
    kde = gpukde.KDE(1.0, kernel=name).fit([[0, 0], [100, 7]], sample_weight=[1e300, 1e-300])
    assert kde.conditional({0: 100}).quantile(0.5) == pytest.approx(7, abs=1e-4)


@pytest.mark.parametrize("far", [slice(None), slice(25)])
def test_a_conditional_of_rows_far_from_0(far):
    H, X = 1e-4 * np.array([[1, 0.8], [0.8, 1]]), np.random.RandomState(0).randn(50, 2) / 50
    X[far, 1] += 1e12
    given, y = gpukde.KDE(H).fit(X).conditional({0: 0.01}), X[::5, 1]
    gaps = np.stack(np.broadcast_arrays(0.01 - X[:, 0], y[:, None] - X[:, 1]), axis=-1)
    weights = norm(0, 0.01).pdf(0.01 - X[:, 0])
    pdf = multivariate_normal(cov=H).pdf(gaps).sum(axis=1) / weights.sum()
    cdf = ndtr((gaps[..., 1] - 0.8 * gaps[..., 0]) / 0.006) @ weights / weights.sum()
    np.testing.assert_allclose(given.pdf(y), pdf, rtol=1e-5)
    np.testing.assert_allclose(given.cdf(y), cdf, atol=1e-5, rtol=0)


def test_a_conditional_keeps_the_sign_of_each_rows_kernel():
    X = np.array([[0.0, 0.0], [2.0, 9.0]])
    kde = gpukde.KDE(1, kernel="gaussian4", product=True).fit(X)
    heights = np.array([3, -np.exp(-2)])  # (3 - t^2) exp(-t^2 / 2), at 0 and 2
    assert kde.conditional({0: 0}).cdf(4.5)[0] == pytest.approx(3 / heights.sum(), abs=1e-3)


def test_clipping_treats_a_far_row_as_it_does_a_near_one():
    kde = gpukde.KDE(1, kernel="polynomial4", clip=True)
    lone = kde.fit([0.0]).pdf(0)[0]
    assert kde.fit([0.0, 1e17]).pdf(0)[0] == pytest.approx(lone / 2, rel=1e-4)
