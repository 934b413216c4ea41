"""`LocalDensity` is a distribution, whatever form its sample comes in."""

import pickle
from functools import cache

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn.base import clone

import gpukde
from gpukde import KDE, LocalDensity
from gpukde.data.nodes import grid_nodes

N = 1500
random = np.random.default_rng(0)
NORMAL = random.normal(size=N)
COLUMNS = {
    "normal": NORMAL,
    "heavy tails": random.standard_t(2, N),
    "edged": random.exponential(size=N),
    "piled": np.where(random.random(N) < 0.3, 0, random.gamma(3, size=N).round(1)),
}
PLANE = np.column_stack([COLUMNS["edged"], NORMAL + 0.3 * COLUMNS["edged"]])


@cache
def fit(name):
    return LocalDensity().fit(PLANE if name == "plane" else COLUMNS[name])


@pytest.mark.parametrize("name", COLUMNS)
def test_the_density_cdf_quantiles_and_draws_agree(name):
    estimate = fit(name)
    values, shares = estimate.piles_
    x = np.sinh(np.linspace(-7, 7, 20_001))
    logs = estimate.logpdf(x)
    assert np.isfinite(logs).all() and np.isfinite(estimate.logpdf([-1e100, 1e100])).all()
    density = np.exp(logs)
    steepest = np.abs(np.diff(density)).argmax()
    closer = estimate.pdf(np.linspace(x[steepest], x[steepest + 1], 200))
    assert np.abs(np.diff(closer)).max() < 0.01 * density.max()
    integral = np.append(0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(x)))
    integral += (x[:, None] >= values) @ shares
    assert integral[-1] == approx(1, abs=1e-4)
    np.testing.assert_allclose(estimate.cdf(x), integral, atol=1e-4)
    np.testing.assert_allclose(estimate.cdf([-np.inf, np.inf]), [0, 1], atol=1e-9)

    q = np.array([0.4, 0.9, 0.9999])
    np.testing.assert_allclose(estimate.cdf(estimate.quantile(q)), q, atol=1e-5)
    draws = np.sort(estimate.sample(100_000, seed=0)[:, 0])
    assert np.abs(np.searchsorted(draws, x, "right") / len(draws) - integral).max() < 0.006


def test_in_a_plane_the_density_cdf_and_draws_agree():
    estimate = fit("plane")
    x = np.sinh(np.linspace(-7, 9, 301)) / 200
    y = np.linspace(-12, 14, 131)
    density = estimate.pdf(grid_nodes([x, y])).reshape(len(x), -1)

    def integral(i, j):
        return np.trapezoid(np.trapezoid(density[: i + 1, : j + 1], y[: j + 1]), x[: i + 1])

    assert integral(300, 130) == approx(1, abs=1e-3)
    corner = [x[240], y[63]]
    assert estimate.cdf(corner)[0] == approx(integral(240, 63), abs=1e-3)
    below = (estimate.sample(50_000, seed=0) <= corner).all(axis=1)
    assert below.mean() == approx(integral(240, 63), abs=0.008)


@pytest.mark.parametrize("name", [*COLUMNS, "plane"])
def test_units_row_order_and_other_points_change_nothing(name):
    X = PLANE if name == "plane" else COLUMNS[name][:, None]
    scales = np.array([1e7, 3e-4])[: X.shape[1]]
    moved = LocalDensity().fit((X[::-1] + 50) * scales)
    points = np.r_[X, 1.5 * X[:50]]
    expected = fit(name).logpdf(points)
    found = moved.logpdf((points + 50) * scales) + np.log(scales).sum()
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert fit(name).logpdf(points[-1:])[0] == approx(expected[-1], abs=1e-4)


def test_every_backend_gives_the_same_estimate(backend):
    x = COLUMNS["edged"][:300]
    found = LocalDensity(backend=backend).fit(x).pdf(x)
    np.testing.assert_allclose(found, LocalDensity().fit(x).pdf(x), rtol=1e-3)


def test_a_pile_is_a_point_mass():
    estimate = fit("piled")
    share = (COLUMNS["piled"] == 0).mean()
    assert estimate.piles_.values.tolist() == [0]
    assert estimate.piles_.shares[0] == approx(share, abs=0.002)
    assert np.diff(estimate.cdf([-1e-9, 0]))[0] == approx(share, abs=0.002)
    assert estimate.quantile([0.05, 0.25]).tolist() == [0, 0]
    assert estimate.pdf([0, 2]) == approx((1 - share) * stats.gamma(3).pdf([0, 2]), abs=0.025)
    assert not len(fit("normal").piles_.values)


def test_a_pile_in_one_column_of_a_table_keeps_its_mass():
    X = np.column_stack([np.where(np.arange(N) % 4, COLUMNS["edged"], -999), NORMAL])
    assert LocalDensity().fit(X).cdf([-500, np.inf])[0] == approx(0.25, abs=1e-4)


def test_counts_are_repeated_rows():
    values, counts = np.unique(COLUMNS["piled"], return_counts=True)
    counted = LocalDensity().fit(values, counts=counts)
    np.testing.assert_allclose(counted.pdf(values), fit("piled").pdf(values), rtol=1e-3)
    np.testing.assert_allclose(counted.piles_, fit("piled").piles_)


def test_sampling_weights_tilt_the_estimate():
    x = np.random.default_rng(1).normal(size=5000)
    estimate = LocalDensity().fit(x, sample_weight=np.exp(x))
    points = np.linspace(-2, 4, 50)
    np.testing.assert_allclose(estimate.pdf(points), stats.norm(1).pdf(points), atol=0.03)


@pytest.mark.parametrize("name", ["edged", "piled"])
def test_bounds_hold_all_the_mass(name):
    estimate = LocalDensity(bounds=(0, 20)).fit(COLUMNS[name])
    assert estimate.pdf([-1e-9, 20.001]).tolist() == [0, 0]
    assert np.isfinite(estimate.logpdf([0, 20])).all()
    assert estimate.cdf([-1e-9, 20]) == approx([0, 1], abs=1e-5)
    assert estimate.quantile([0, 1]).tolist() == [0, 20]
    assert estimate.sample(10_000, seed=0).min() >= 0
    assert estimate.grid().axes[0][0] == 0


def test_with_few_rows_it_is_the_default_kde():
    points = np.linspace(-3, 3, 7)
    few = LocalDensity().fit(NORMAL[:30])
    fixed = KDE().fit(NORMAL[:30])
    np.testing.assert_allclose(few.pdf(points), fixed.pdf(points), rtol=1e-4)
    np.testing.assert_allclose(few.bandwidth_at(points), fixed.bandwidth_.h[0], rtol=1e-4)


def test_it_pickles_and_clones():
    for name in ("piled", "plane"):
        points = PLANE[:5] if name == "plane" else NORMAL[:5]
        stored = pickle.dumps(fit(name))
        assert b"gpukde.estimators" not in stored
        for query in ("pdf", "cdf", "bandwidth_at"):
            expected = getattr(fit(name), query)(points)
            np.testing.assert_array_equal(getattr(pickle.loads(stored), query)(points), expected)
    assert clone(LocalDensity(bounds=(0, None))).bounds == (0, None)


def test_regions_hold_their_share():
    (line,) = gpukde.density_regions(fit("edged"), 0.9)
    assert np.diff(fit("edged").cdf(line.intervals.ravel()))[0] == approx(0.9, abs=0.004)
    (level,) = gpukde.contour_levels(fit("plane"), 0.9)
    heights = fit("plane").pdf(fit("plane").sample(50_000, seed=0))
    assert (heights >= level).mean() == approx(0.9, abs=0.006)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="up to 3 columns, and X has 4"):
        LocalDensity().fit(NORMAL.reshape(-1, 4))
    with pytest.raises(ValueError, match="outside"):
        LocalDensity(bounds=(0, None)).fit(NORMAL)
    with pytest.raises(ValueError, match="constant"):
        LocalDensity().fit(np.ones(200))
    with pytest.raises(ValueError, match="one column"):
        fit("plane").quantile(0.5)
