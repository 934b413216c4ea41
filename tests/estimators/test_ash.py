"""The averaged shifted histogram."""

import numpy as np
import pytest
from scipy.special import ndtri

import gpukde
from gpukde import ASH, kernels
from gpukde.bandwidth import shifts
from gpukde.theory import marron_wand
from tests import oracle, shapes
from tests.known import cases, data
from tests.samples import mixture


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


@pytest.mark.parametrize("bins", [4, 40, 4000], ids=["dense", "sorted", "unmerged"])
def test_bins_hold_the_same_counts_however_they_are_merged(bins):
    X = np.random.default_rng(0).random((100, 2))
    ash = ASH(bins, 1, window=[(0, 1)] * 2).fit(X, counts=np.arange(100) % 3 + 1)
    is_same_bin = (np.floor(X * bins)[:, None] == np.floor(X * bins)).all(axis=2)
    np.testing.assert_allclose(ash.pdf(X), is_same_bin @ (np.arange(100) % 3 + 1) / 199 * bins**2)
    assert ash.estimate_.sample.n == len(np.unique(np.floor(X * bins), axis=0))


def test_shifts_suit_all_the_pieces_and_their_effective_size():
    x = mixture(4000, 1)
    weights = np.tile([1.0, 0.01], 2000)
    options = {"bins": 2000, "window": (-10, 10)}
    ash = ASH(**options).fit(x[:100], sample_weight=weights[:100])
    few = ash.shifts_
    ash.partial_fit(x[100:], sample_weight=weights[100:])
    assert ash.estimate_.sample.size == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert few > ash.shifts_ == ASH(**options).fit(x, sample_weight=weights).shifts_


@pytest.mark.parametrize("kernel", ["triangle", "gaussian4", "skewed"])
@pytest.mark.parametrize("half_width", [2, 30])
def test_a_grid_counts_the_rows_just_outside_its_window(kernel, half_width):
    X = mixture(500, 2)
    window = np.quantile(X, [0.2, 0.7], axis=0).T
    weights = np.linspace(1, 3, len(X))
    ash = ASH([40, 30], [half_width, 1], window=window, kernel=kernel).fit(X, sample_weight=weights)
    axes, values = ash.grid()
    centres = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    np.testing.assert_allclose(values.ravel(), ash.pdf(centres), atol=1e-5 * values.max())
