"""Bounds and boundary kernels."""

import numpy as np
import pytest

import gpukde
from gpukde.kernels import boundary
from tests import oracle, shapes

SAME = ["reflect", "periodic", "linear", "floating", "zero", "floating-by-row", "zero-by-point"]
KINDS = [(kind, kind) for kind in SAME] + [
    ("reflect", "linear"),
    ("zero", "floating"),
    ("floating", "reflect"),
    ("linear", "zero"),
]


def sample(n=150):
    r = np.random.default_rng(0)
    X = np.c_[2 + 3 * r.beta(1, 2, n), r.exponential(size=n), r.normal(size=n)]
    X[:2, 0] = 2, 5
    return X, r.exponential(size=n)


@pytest.mark.parametrize("c", [-1, -0.7, -0.3, 0])
def test_scotts_kernels_have_their_moments(c):
    expected = {
        "floating": [
            1,
            0,
            -(5 * c + 6) * (7 * c + 2) / 35,
            (106 * c * c + 172 * c + 91) / 35,
            3 * (c + 1),
        ],
        "zero": [1, 0, -(7 * c * c + 14 * c + 6) / 7, 5 * (49 * c * c + 98 * c + 60) / 77, 0],
    }
    for family, values in expected.items():

        def K(t, family=family):
            return sum(
                k[0] * each(t - c - 1) for k, each in boundary.scott(family, np.array([c], float))
            )

        moments = [shapes.integral(lambda t, j=j: t**j * K(t), c, c + 2) for j in range(3)]
        found = [*moments, shapes.integral(lambda t: K(t) ** 2, c, c + 2), K(c)]
        np.testing.assert_allclose(found, values, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("floating-by-row", [1.5, 1.1645, 0.9473, 0.8750, 0.9902, 1]),
        ("zero", [0, 0.6665, 1.5537, 1.4375, 0.5010, 1]),
        ("floating", [1] * 6),
        ("zero-by-point", [1] * 6),
    ],
)
def test_what_they_make_of_a_flat_density(kind, expected):
    kde = gpukde.KDE(7**-0.5, bounds=(0, None), boundary=kind).fit((np.arange(4000) + 0.5) / 1000)
    np.testing.assert_allclose(4 * kde.pdf([0, 0.25, 0.5, 1, 1.5, 2]), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("kinds", KINDS, ids="+".join)
def test_every_boundary_matches_its_definition(backend, kinds, name):
    X, weights = sample()
    P = np.r_[X[:25], X[:2] + 0.05, X[:2] - 0.05]
    along = [
        shapes.along_axis(name, (2, 5), kinds, 0.35, P[:, 0], X[:, 0]),
        shapes.along_axis(name, (0, np.inf), ("reflect", ""), 0.3, P[:, 1], X[:, 1]),
        shapes.along_axis(name, (-np.inf, np.inf), ("", ""), 0.5, P[:, 2], X[:, 2]),
    ]
    for d, algorithm in (1, "auto"), (1, "grid"), (3, "pruned"):
        if algorithm == "grid" and name != "gaussian":
            continue
        kde = gpukde.KDE(
            [0.35, 0.3, 0.5][:d],
            kernel=name,
            product=True,
            bounds=[(2, 5), (0, None), None][:d],
            boundary=[kinds, "reflect", None][:d],
            backend=backend,
            algorithm=algorithm,
        ).fit(X[:, :d], sample_weight=weights)
        exact = np.prod(along[:d], axis=0) @ oracle.shares(X, weights)
        np.testing.assert_allclose(kde.pdf(P[:, :d]), exact, atol=1e-5 * exact.max())


def test_two_axes_with_boundary_kernels():
    (X, _), kinds = sample(), ("zero", "floating")
    kde = gpukde.KDE(0.3, bounds=[(2, 5), (0, None)], boundary=[kinds, "linear"]).fit(X[:, :2])
    first = shapes.along_axis("gaussian", (2, 5), kinds, 0.3, X[:30, 0], X[:, 0])
    second = shapes.along_axis("gaussian", (0, np.inf), ("linear", ""), 0.3, X[:30, 1], X[:, 1])
    np.testing.assert_allclose(kde.pdf(X[:30, :2]), (first * second).mean(axis=1), atol=1e-7)


@pytest.mark.parametrize("algorithm", ["grid", "pruned"])
def test_two_linear_axes(backend, algorithm):
    X, kinds = sample()[0][:, :2], ("reflect", "linear")
    first = shapes.along_axis("gaussian", (2, 5), kinds, 0.4, X[:30, 0], X[:, 0])
    second = shapes.along_axis("gaussian", (0, np.inf), ("linear", ""), 0.3, X[:30, 1], X[:, 1])
    exact, box = (first * second).mean(axis=1), [(2, 5), (0, None)]
    kde = gpukde.KDE(
        [0.4, 0.3], bounds=box, boundary=[kinds, "linear"], backend=backend, algorithm=algorithm
    )
    np.testing.assert_allclose(kde.fit(X).pdf(X[:30]), exact, atol=1e-5 * exact.max())


def test_a_lattice_serves_points_near_both_linear_bounds_or_one_or_neither(backend):
    X = np.random.default_rng(0).beta(1, 2, (300, 2))
    settings = {"bounds": [(0, 1)] * 2, "boundary": "linear"}
    exact = gpukde.KDE(0.03, algorithm="direct", rtol=0, **settings).fit(X).pdf(X[:60])
    kde = gpukde.KDE(0.03, algorithm="grid", backend=backend, **settings).fit(X)
    np.testing.assert_allclose(kde.pdf(X[:60]), exact, rtol=0, atol=1e-5 * exact.max())


def test_many_linear_axes_change_nothing_far_from_their_bounds():
    X = np.random.default_rng(0).normal(size=(50, 30))
    bounded = gpukde.KDE(1.0, bounds=[(-20, 20)] * 30, boundary="linear").fit(X)
    np.testing.assert_allclose(bounded.pdf(X), gpukde.KDE(1.0).fit(X).pdf(X), rtol=1e-5)


@pytest.mark.parametrize("kind", ["reflect", "periodic"])
@pytest.mark.parametrize("h", [0.02, 4])
def test_images_keep_the_relative_error_in_far_tails_and_wide_kernels(kind, h):
    x, P = np.array([0.3, 0.35]), np.array([0, 0.001, 0.3, 0.85, 1])
    exact = shapes.along_axis("gaussian", (0, 1), (kind, kind), h, P, x).mean(axis=1)
    found = gpukde.KDE(h, bounds=(0, 1), boundary=kind).fit(x).pdf(P)
    np.testing.assert_allclose(found, exact, rtol=1e-5)


@pytest.mark.parametrize("kind", ["reflect", "periodic", "zero", "floating-by-row"])
@pytest.mark.parametrize("name", ["gaussian", "triangle", "double-exponential"])
def test_they_integrate_to_1(kind, name):
    X = sample(40)[0][:, :2]
    kde = gpukde.KDE(0.4, kernel=name, bounds=[(2, 5), (0, None)], boundary=[kind, "reflect"]).fit(
        X
    )
    (x, y), values = kde.grid(301)
    assert (x[0], x[-1], y[0]) == (2, 5, 0)
    assert np.trapezoid(np.trapezoid(values, y), x) == pytest.approx(1, abs=1e-3)
    assert kde.grid(3, [(0, 1.9), (0, 1)]).values.any() == (kind == "periodic")


@pytest.mark.parametrize("kind", ["reflect", "periodic"])
def test_a_grid_with_fewer_nodes_than_rows(backend, kind):
    X = sample(400)[0][:, :2]
    kde = gpukde.KDE([1.2, 0.3], bounds=[(2, 5), (0, None)], boundary=[kind, None], backend=backend)
    axes, values = kde.fit(X).grid(9, [(1, 5), (0, 2)])
    np.testing.assert_allclose(
        values.ravel(), kde.pdf(oracle.nodes(axes)), atol=1e-5 * values.max()
    )


@pytest.mark.parametrize("name", ["gaussian", "biweight"])
def test_a_periodic_axis_takes_any_value(name):
    r = np.random.RandomState(0)
    X = np.c_[r.vonmises(0, 4, 500) * 180 / np.pi, r.randn(500)]  # from -180 to 180
    options = {"kernel": name, "bounds": [(0, 360), None], "boundary": "periodic"}
    given = X.copy()
    kde = gpukde.KDE([10, 0.4], **options).fit(given)
    assert (given == X).all()
    P, turned = [[10, 0], [355, 1]], [[370, 0], [-725, 1]]
    reduced = gpukde.KDE([10, 0.4], **options).fit(np.c_[X[:, 0] % 360, X[:, 1]])
    np.testing.assert_allclose(kde.pdf(turned), reduced.pdf(P), rtol=1e-9)
    np.testing.assert_allclose(kde.gradient(turned), reduced.gradient(P), rtol=1e-9)
    assert kde.conditional({0: 370}).cdf(0.5) == pytest.approx(kde.conditional({0: 10}).cdf(0.5))
    assert kde.conditional({1: 0}).pdf(370) == pytest.approx(kde.conditional({1: 0}).pdf(10))

    # No row is near 180 degrees, so about 0 this is an estimate with no bounds.
    plain, window = gpukde.KDE([10, 0.4], kernel=name).fit(X), [(-40, 40), (-1, 1)]
    np.testing.assert_allclose(kde.grid(9, window).values, plain.grid(9, window).values, rtol=1e-4)
    arc = plain.probability([-10, 0], [20, np.inf])
    found = kde.probability([[350, 0], [-10, 0]], [[380, np.inf], [20, np.inf]])
    np.testing.assert_allclose(found, arc, atol=1e-5)
    assert kde.marginal(0).probability(-500, 500) == pytest.approx(1)


def test_quantiles_follow_a_kernel_round_the_period():
    kde = gpukde.KDE(1, bounds=(0, 360), boundary="periodic").fit([0.0])
    np.testing.assert_allclose(kde.quantile([0.25, 0.75]), [0.6744897502, 359.3255102498])
    assert kde.quantile([0, 1]).tolist() == [0, 360]


@pytest.mark.parametrize("name", ["gaussian", "epanechnikov", "double-exponential"])
@pytest.mark.parametrize("h", [1e6, 1e100])
def test_a_very_wide_linear_kernel_fits_a_line(name, h):
    x = np.random.RandomState(0).randn(5000)
    kde = gpukde.KDE(h, kernel=name, bounds=[(-6, 6)], boundary="linear").fit(x)
    # The line on (-6, 6) that has the sample's mean.
    P = np.linspace(-6, 6, 4001)
    np.testing.assert_allclose(kde.pdf(P), 1 / 12 + x.mean() * P / 144, rtol=1e-5)
    assert kde.cdf(0)[0] == pytest.approx(0.5 - x.mean() / 8, abs=1e-5)


def test_a_float32_row_may_be_its_bound():
    x = np.minimum(np.random.RandomState(0).rand(100) * 0.12, 0.1).astype("f4")
    kde, exact = (gpukde.KDE(0.01, bounds=(0, 0.1)).fit(v) for v in (x, np.minimum(x, [0.1])))
    np.testing.assert_allclose(kde.pdf(x), exact.pdf(np.minimum(x, [0.1])), rtol=1e-5)
    with pytest.raises(ValueError, match="outside"):
        kde.fit(np.nextafter(x, np.float32(1)))


def test_derivatives_vanish_across_a_mirror():
    kde = gpukde.KDE(0.3, bounds=[(2, 5), None]).fit(sample()[0][:, :2])
    gradient = kde.gradient([[2, 1], [5, 1], [2.5, 1], [1, 1]])
    assert np.abs(gradient[:2, 0]).max() < 1e-8 and not gradient[3].any()
    assert gradient[2, 1] == pytest.approx(
        np.diff(kde.pdf([[2.5, 0.9999], [2.5, 1.0001]]))[0] / 2e-4
    )


@pytest.mark.parametrize(
    ("kind", "rate"), [("reflect", 1), ("linear", 2), ("floating", 2), ("zero-by-point", 2)]
)
def test_the_bias_at_a_bound_falls_at_its_rate(kind, rate):
    x = -np.log1p(-(np.arange(200_000) + 0.5) / 200_000)
    errors = [
        gpukde.KDE(h, bounds=(0, None), boundary=kind, rtol=0).fit(x).pdf(0)[0] - 1
        for h in (0.04, 0.02)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(rate, abs=0.1)


def test_the_default_does_not_sag():
    samples = np.random.default_rng(0).exponential(size=(20, 10_000))
    errors = [abs(gpukde.KDE(bounds=[(0, None)]).fit(x).pdf(0)[0] - 1) for x in samples]
    assert np.mean(errors) < 0.1


@pytest.mark.parametrize("method", ["auto", "ucv", "plugin"])
def test_selectors_see_no_edge(method):
    r = np.random.default_rng(0)
    x = np.abs(r.normal(size=5000))
    # Reflected, these are 10,000 normal rows.
    h = gpukde.select_bandwidth(x, method, bounds=(0, None)).h[0]
    assert (
        h == pytest.approx(1.06 * 10_000**-0.2, 0.25)
        and h > 2 * gpukde.select_bandwidth(x, method).h[0]
    )
    far = gpukde.select_bandwidth(x + 100, method, bounds=(0, None))
    assert far.h == pytest.approx(gpukde.select_bandwidth(x, method).h, 1e-3)
    angles = r.vonmises(0, 2, 5000)
    turned = [
        gpukde.select_bandwidth(
            (angles + by) % (2 * np.pi), method, bounds=(0, 2 * np.pi), boundary="periodic"
        ).h[0]
        for by in (0, np.pi)
    ]
    assert turned[0] == pytest.approx(turned[1], 0.2)


def test_bounded_axes_are_uncorrelated_and_counts_are_rows():
    X, counts = sample()[0] @ np.triu(np.ones((3, 3))), np.arange(150) % 3 + 1
    options = {"bounds": [(2, 5), None, None], "form": "full"}
    H = gpukde.select_bandwidth(X, "plugin", counts=counts, **options).H
    assert not H[0, 1:].any() and H[1, 2] > 0
    repeated = gpukde.select_bandwidth(np.repeat(X, counts, axis=0), "plugin", **options)
    np.testing.assert_allclose(H, repeated.H, rtol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"bounds": [(2.5, None), None]},
            r"row 0 of X has the value 2.0 in column 0, outside \(2.5, inf\)",
        ),
        ({"bounds": (2, 5)}, "give 2 pair"),
        ({"bounds": [(5, 2), None]}, "low < high"),
        ({"boundary": "linear"}, "without bounds"),
        ({"bounds": [(2, 5), None], "boundary": "wrap"}, "boundary is 'wrap'"),
        ({"bounds": [(2, None), None], "boundary": "periodic"}, "periodic at only one end"),
        ({"bounds": [(2, 5), None], "kernel": "skewed"}, "not symmetric"),
        ({"bounds": [(2, 5), None], "kernel": "gaussian4", "boundary": "linear"}, "infinite"),
        ({"bounds": [(2, 5), None], "bandwidth": [[1, 0.5], [0.5, 1]]}, "must not correlate"),
        ({"bounds": [(2, 5), None], "bandwidth": 1, "boundary": "zero"}, "at most 0.566947"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        gpukde.KDE(**options).fit(sample()[0][:, :2])


def test_even_the_lightest_row_must_lie_within_the_bounds():
    with pytest.raises(ValueError, match="outside the bounds"):
        gpukde.KDE(0.1, bounds=(0, None)).fit([0.5, 0.6, -50], sample_weight=[1, 1, 1e-310])
