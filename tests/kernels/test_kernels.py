"""The catalogue of kernels, and estimates that use them."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp

import gpukde
from gpukde import kernels
from gpukde.theory import marron_wand
from tests import oracle, shapes
from tests.known import lehmer_sample
from tests.samples import case, mixture

NORMAL = marron_wand(1)


@pytest.mark.parametrize(
    ("name", "second_moment", "roughness", "efficiency"),
    [
        ("uniform", 1 / 3, 1 / 2, 1.0758),
        ("triangle", 1 / 6, 2 / 3, 1.0143),
        ("epanechnikov", 1 / 5, 3 / 5, 1),
        ("biweight", 1 / 7, 5 / 7, 1.0061),
        ("triweight", 1 / 9, 350 / 429, 1.0135),
        ("tricube", 35 / 243, 175 / 247, 1.0021),
        ("gaussian", 1, 0.5 / math.pi**0.5, 1.0513),
        ("cosine", 1 - 8 / math.pi**2, math.pi**2 / 16, 1.0005),
        ("indifferent", 1 / 4, 11 / 20, 1.0249),
        ("double-exponential", 2, 1 / 4, 1.3176),
        ("skewed", 2 / 147, 7436 / 3059, 1.0567),
        ("double-epanechnikov", 3 / 10, 3 / 5, 1.2247),
        ("shifted-exponential", 1, 1 / 2, 1.8634),
    ],
)
def test_second_order_constants(name, second_moment, roughness, efficiency):
    kernel = kernels.get(name)
    assert (kernel.second_moment, kernel.roughness) == pytest.approx(
        (second_moment, roughness), 1e-11
    )
    assert (kernel.efficiency, kernel.order) == (pytest.approx(efficiency, abs=5e-5), 2)


@pytest.mark.parametrize(
    ("name", "moment", "roughness"),
    [
        ("polynomial4", -1 / 21, 5 / 4),
        ("polynomial6", 5 / 429, 1575 / 832),
        ("polynomial8", -7 / 2431, 11025 / 4352),
        ("gaussian4", -3, 0.843750 / math.pi**0.5),
        ("gaussian6", 15, 1.105957 / math.pi**0.5),
        ("gaussian8", -105, 1.325531 / math.pi**0.5),
    ],
)
def test_higher_order_constants(name, moment, roughness):
    kernel = kernels.get(name)
    assert (kernel.moment(int(name[-1])), kernel.roughness) == pytest.approx(
        (moment, roughness), 1e-6
    )


@pytest.mark.parametrize(
    ("name", "amise", "h"),
    [
        ("epanechnikov", 0.31984, 2.34491),
        ("polynomial4", 0.46432, 3.02863),
        ("polynomial6", 0.58121, 3.52844),
        ("polynomial8", 0.68135, 3.95044),
    ],
)
def test_best_amise_for_normal_data(name, amise, h):
    x, p = lehmer_sample()[:, 0], kernels.get(name).order
    chosen = gpukde.select_bandwidth(x, "normal", kernel=name).h[0] / x.std(ddof=1)
    assert chosen * 5**0.5 == pytest.approx(h * 200 ** (-1 / (2 * p + 1)), 1e-5)
    assert NORMAL.amise(chosen, 200, kernel=name) == pytest.approx(
        amise * 200 ** (-2 * p / (2 * p + 1)), 2e-5
    )


def test_equivalent_bandwidths():
    names = ["gaussian", "uniform", "epanechnikov", "triangle", "biweight", "triweight"]
    halves = np.array(
        [kernels.equivalent_bandwidth(1, "gaussian", k) / kernels.get(k).deviation for k in names]
    )
    np.testing.assert_allclose(halves, [1, 1.740, 2.214, 2.432, 2.623, 2.978], atol=5e-4)
    np.testing.assert_allclose(
        halves / halves[3], [0.411, 0.715, 0.910, 1, 1.078, 1.225], atol=5e-4
    )
    with pytest.raises(ValueError, match="order 4"):
        kernels.equivalent_bandwidth(1, "gaussian", "gaussian4")


@pytest.mark.parametrize(
    "name", ["epanechnikov", "shifted-exponential", "backward-difference", "polynomial4"]
)
def test_exact_mise_is_the_mean_ise_and_nears_the_amise(name):
    errors = [NORMAL.ise(gpukde.KDE(0.5, kernel=name).fit(NORMAL.sample(20, k))) for k in range(40)]
    assert np.mean(errors) == pytest.approx(
        NORMAL.mise(0.5, 20, kernel=name), abs=3 * np.std(errors) / 40**0.5
    )
    best = NORMAL.optimal_bandwidth(1e8, kernel=name)
    assert NORMAL.mise(best, 1e8, kernel=name) == pytest.approx(
        NORMAL.amise(best, 1e8, kernel=name), 0.15
    )


@pytest.mark.parametrize(("d", "product"), [(1, False), (2, True), (2, False), (3, False)])
@pytest.mark.parametrize("name", shapes.KERNELS)
def test_every_kernel_matches_its_definition(backend, name, d, product):
    X, H, _ = case("cauchy", 500, d)
    H = H + 0.3 * H[0, 0] * (d == 3 and name not in shapes.ASYMMETRIC)
    weights = np.random.default_rng(0).exponential(size=len(X))
    P = np.r_[X[:280] + 0.01, np.full((1, d), 1e5)]
    exact = shapes.pdf(name, product, X, H, P, weights)
    for rtol, algorithm in (0, "auto"), (1e-5, "pruned"):
        settings = {"backend": backend, "rtol": rtol, "algorithm": algorithm}
        kde = gpukde.KDE(H, kernel=name, product=product, **settings).fit(X, sample_weight=weights)
        floor = exact.max() * (max(rtol, 1e-10) if name in shapes.HIGHER else 1e-12)
        np.testing.assert_allclose(kde.pdf(P), exact, rtol=max(rtol, 1e-10), atol=floor)


@pytest.mark.parametrize("name", [k for k in shapes.KERNELS if "exp" not in k and "gauss" not in k])
def test_a_grid_from_moments_is_exact(backend, name):
    x, weights = 50 + mixture(2000, 1), np.arange(2000) % 3 + 1.0
    kde = gpukde.KDE(0.2, kernel=name, backend=backend, algorithm="scatter").fit(
        x, sample_weight=weights
    )
    with gpukde.explain() as steps:
        (axis,), values = kde.grid(77, (47, 50))
    exact = shapes.pdf(name, False, x, np.eye(1) * 0.04, axis[:, None], weights)
    np.testing.assert_allclose(values, exact, atol=1e-11)
    assert steps[0].route == "scatter"


@pytest.mark.parametrize("name", ["uniform", "tricube", "indifferent", "polynomial4"])
@pytest.mark.parametrize("d", [2, 3])
def test_scattering_a_compact_kernel_is_exact(backend, name, d):
    X, H, weights = case("weights", 300, d)
    kde = gpukde.KDE(H, kernel=name, backend=backend, algorithm="scatter")
    with gpukde.explain() as steps:
        axes, values = kde.fit(X, sample_weight=weights).grid(9, [(-2, 2)] * d)
    exact = shapes.pdf(name, False, X, H, oracle.nodes(axes), weights)
    np.testing.assert_allclose(values.ravel(), exact, atol=1e-11)
    assert steps[0].route == "scatter"


@pytest.mark.parametrize(("d", "product"), [(1, False), (2, False), (2, True)])
def test_gaussians_of_higher_order_use_the_lattice(backend, d, product):
    X, H, _ = case("mixture", 500, d)
    H = np.diag(np.diag(H)) if product else H
    with gpukde.explain() as steps:
        found = (
            gpukde.KDE(H, kernel="gaussian4", product=product, algorithm="grid", backend=backend)
            .fit(X)
            .pdf(X)
        )
    exact = shapes.pdf("gaussian4", product, X, H, X)
    np.testing.assert_allclose(found, exact, atol=1e-5 * exact.max())
    assert steps[0].route == "grid"


@pytest.mark.parametrize("algorithm", ["direct", "pruned"])
def test_exponential_tails_have_no_floor(backend, algorithm):
    X, P = mixture(300, 2), np.array([[0, 0], [9, 9], [40, -40], [3e3, 3e3], [-1e7, 1e9]])
    settings = {"product": True, "backend": backend, "algorithm": algorithm}
    t = (P[:, None] - X) / 0.1
    exact = logsumexp(-(2**0.5) * np.abs(t).sum(axis=2), axis=1) + np.log(50 / 300)
    found = gpukde.KDE(0.1, kernel="double-exponential", **settings).fit(X).logpdf(P)
    np.testing.assert_allclose(found, exact, rtol=1e-13, atol=1e-5)
    exact = logsumexp(np.where((t >= -1).all(axis=2), -(t + 1).sum(axis=2), -np.inf), axis=1)
    found = gpukde.KDE(0.1, kernel="shifted-exponential", **settings).fit(X).logpdf(P)
    np.testing.assert_allclose(found, exact + np.log(100 / 300), rtol=1e-13, atol=1e-5)


@pytest.mark.parametrize("kind", ["cauchy", "outlier", "weights", "ties"])
@pytest.mark.parametrize("name", [k for k in kernels.names() if not kernels.get(k).base.decays])
def test_running_totals_agree_with_pairs(name, kind):
    x, H, weights = case(kind, 6000, 1)
    fast, exact = (
        gpukde.KDE(H, kernel=name, rtol=rtol).fit(x, sample_weight=weights) for rtol in (1e-5, 0)
    )
    P = np.r_[x[:3000], x[3000:] + np.sqrt(H), [[-1e300], [1e300]]]
    with gpukde.explain() as steps:
        density, cdf = fast.pdf(P), fast.cdf(P)
    assert all("running totals" in step.reason for step in steps)
    expected = exact.pdf(P[1::8])
    np.testing.assert_allclose(density[1::8], expected, 1e-5, 1e-12 * expected.max())
    np.testing.assert_allclose(cdf[1::8], exact.cdf(P[1::8]), 0, 1e-5)


@pytest.mark.parametrize("d", [2, 30, 100])
def test_spherical_kernels_have_their_peaks_in_many_dimensions(d):
    origin, log_ball = np.zeros((1, d)), d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    for name, h, log_peak in [
        ("uniform", (d + 2) ** -0.5, -log_ball),
        ("epanechnikov", (d + 4) ** -0.5, math.log(d / 2 + 1) - log_ball),
        ("double-exponential", (d + 1) ** 0.5, -math.lgamma(d + 1) - log_ball),
    ]:
        assert gpukde.KDE(h, kernel=name).fit(origin).score(origin) == pytest.approx(
            log_peak, abs=1e-10
        )
    with pytest.raises(ValueError, match="up to 100 columns"):
        gpukde.KDE(1, kernel="uniform").fit(np.zeros((1, 101)))


def test_outside_a_compact_kernel(backend):
    x = np.random.RandomState(0).rand(50)
    kde = gpukde.KDE(0.2 / 5**0.5, kernel="epanechnikov", backend=backend).fit(x)
    np.testing.assert_allclose(kde.pdf([0.5, 9]), [1.301415311, 0], rtol=1e-9)
    assert kde.logpdf(9) == -np.inf


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("triweight", False),
        ("tricube", True),
        ("skewed", True),
        ("gaussian6", False),
        ("gaussian4", True),
    ],
)
def test_derivatives_are_the_limits_of_differences(backend, name, product):
    X, H, _ = case("mixture", 60, 2)
    kde = gpukde.KDE(
        np.diag(np.diag(H)) if product else H, kernel=name, product=product, backend=backend
    ).fit(X)
    P, steps = X[:9] + 0.1, 1e-5 * np.eye(2)
    for lower, higher in (kde.pdf, kde.gradient), (kde.gradient, kde.hessian):
        differences = np.stack([(lower(P + step) - lower(P - step)) / 2e-5 for step in steps], -1)
        np.testing.assert_allclose(higher(P), differences, atol=1e-6)


@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("name", ["epanechnikov", "double-exponential"])
def test_selectors_convert_to_the_kernels_own_optimum(name, product):
    X = mixture(300, 2)
    ours = gpukde.KDE("plugin", kernel=name, product=product, form="diagonal").fit(X).bandwidth_
    gaussian = gpukde.select_bandwidth(X, "plugin", form="diagonal")
    axes, values = gpukde.KDE(1, kernel=name, product=product).fit([[0, 0]]).grid(800)
    roughness = (values**2).sum() * np.diff(axes)[:, 0].prod()
    np.testing.assert_allclose(ours.h, gaussian.h * (4 * np.pi * roughness) ** (1 / 6), rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "d", "product"),
    [
        ("polynomial4", 1, False),
        ("gaussian6", 1, False),
        ("gaussian4", 2, False),
        ("polynomial4", 2, False),
        ("gaussian4", 2, True),
    ],
)
def test_higher_orders_minimise_their_own_ucv(name, d, product):
    X = mixture(60, d, seed=3)
    chosen = gpukde.select_bandwidth(X, "ucv", kernel=name, product=product)

    def ucv(H):
        kde = gpukde.KDE(H, kernel=name, product=product).fit(X)
        axes, values = kde.grid(20_000 if d == 1 else 300)
        own = shapes.pdf(name, product, X[:1], H, X[:1])[0]
        return (values**2).sum() * np.diff(axes)[:, 0].prod() - 2 * (
            60 * kde.pdf(X).mean() - own
        ) / 59

    assert not chosen.notes and ucv(chosen.H) < min(ucv(chosen.H * 1.03), ucv(chosen.H / 1.03))


def test_order_4_converges_at_its_own_rate():
    # Evenly spread rows have no noise, which leaves the bias.
    from scipy.special import ndtri

    x = ndtri((np.arange(20_000) + 0.5) / 20_000)
    for name in "polynomial4", "gaussian4":
        errors = [
            gpukde.KDE(h, kernel=name, rtol=0).fit(x).pdf(0)[0] - shapes.phi(0) for h in (0.2, 0.1)
        ]
        assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.15)
    sizes, chosen = (2000, 512_000), []
    for n in sizes:
        samples = [NORMAL.sample(n, seed) for seed in range(8)]
        chosen.append(
            np.mean(
                [NORMAL.ise(gpukde.KDE("normal", kernel="polynomial4").fit(x)) for x in samples]
            )
        )
    assert np.log(chosen[0] / chosen[1]) / np.log(256) == pytest.approx(8 / 9, abs=0.1)


def test_merging_a_large_sample_moves_its_own_ucv_by_a_few_percent_at_most(monkeypatch):
    x = marron_wand(7).sample(1500, 0)
    exact = gpukde.select_bandwidth(x, kernel="polynomial4")
    monkeypatch.setattr("gpukde.bandwidth.kernels._MOST_POINTS", 1000)
    merged = gpukde.select_bandwidth(x, kernel="polynomial4")
    assert merged.h[0] == pytest.approx(exact.h[0], 0.03) and "merged" in merged.notes[0]


def test_clipping_gives_a_density():
    x = np.array([[0.0], [0.4], [5.0]])
    plain, clipped = (gpukde.KDE(0.5, kernel="gaussian4", clip=c).fit(x) for c in (False, True))
    (axis,), values = clipped.grid(20_001, (-6, 11))
    assert values.min() == 0 and np.trapezoid(values, axis) == pytest.approx(1, abs=1e-6)
    assert plain.pdf(2)[0] < 0 and np.isnan(plain.logpdf(2)[0]) and clipped.logpdf(2)[0] == -np.inf
    assert np.ptp(clipped.pdf(x) / plain.pdf(x)) < 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: gpukde.KDE(kernel="tophat").fit(X), "kernel is 'tophat'; use one of"),
        (lambda X: gpukde.KDE(kernel="epanechnikov").fit(X).gradient(X), "0 continuous derivative"),
        (lambda X: gpukde.KDE(kernel="biweight").fit(X).hessian(X), "1 continuous derivative"),
        (lambda X: gpukde.KDE(kernel="tricube").fit(X).gradient(X), "need product=True"),
        (lambda X: gpukde.KDE(kernel="skewed", form="full").fit(X), "needs a diagonal"),
        (lambda X: gpukde.KDE(kernel="gaussian4").fit(X).sample(3), "clip=True"),
        (lambda X: gpukde.find_modes(gpukde.KDE(kernel="uniform").fit(X)), "Gaussian kernel"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(mixture(40, 2))


def test_the_oracle_agrees_with_the_gaussian_one():
    X, H, _ = case("mixture", 30, 3)
    np.testing.assert_allclose(
        shapes.pdf("gaussian", False, X, H, X), np.exp(oracle.logpdf(X, H, X))
    )
