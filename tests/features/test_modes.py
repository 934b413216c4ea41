"""Modes, critical points, ridges and populations."""

import numpy as np
import pytest

import gpukde
from tests import oracle
from tests.known import cases, data, lehmer_sample
from tests.samples import case, mixture


def mean_shift(X, H, starts, weights=None):
    y = starts.copy()
    for _ in range(1500):
        pull = np.exp(oracle.log_phi(y[:, None] - X, H)) * oracle.shares(X, weights)
        y = pull @ X / pull.sum(axis=1)[:, None]
    return y


def ring(n=2000):
    r = np.random.default_rng(0)
    angle = r.uniform(0, 2 * np.pi, n)
    return 3 * np.c_[np.cos(angle), np.sin(angle)] + r.normal(0, 0.2, (n, 2))


def test_known_modes(backend):
    kde = gpukde.KDE([[0.6, 0.15], [0.15, 0.35]], backend=backend).fit(lehmer_sample()[:, :2])
    found = gpukde.find_modes(kde)
    expected = [[0.047902, -0.027320], [3.333026, 0.188671]]
    np.testing.assert_allclose(sorted(found.points[:2].tolist()), expected, atol=3e-6)
    np.testing.assert_allclose(found.density, sorted(kde.pdf(found.points))[::-1], rtol=1e-5)
    assert np.bincount(found.labels)[2:].tolist() == [1]  # A lone row, which ks would absorb.


@pytest.mark.parametrize("case", cases("significance", "kms"))
def test_modes_match_r(case):
    kde = gpukde.KDE(case["args"]["H"]).fit(data(case))
    found, theirs = gpukde.find_modes(kde), np.array(case["expected"]["modes"])
    gaps = np.abs((found.points[:, None] - theirs) / kde.bandwidth_.h).max(axis=2)
    assert len(found.points) == len(theirs) and gaps.min(axis=1).max() < 0.01
    assert (gaps.argmin(axis=1)[found.labels] == case["expected"]["labels"]).mean() >= 0.98


@pytest.mark.parametrize("d", [1, 2, 3, 6])
def test_rows_reach_the_mode_that_the_plain_mean_shift_does(d):
    X, H, _ = case("mixture", 250, d)
    H, weights = H / (4 if d < 3 else 1.5), np.random.default_rng(0).exponential(size=len(X))
    found = gpukde.find_modes(gpukde.KDE(H).fit(X, sample_weight=weights))
    gaps = oracle.squared_distances(
        found.points[found.labels[:80]] - mean_shift(X, H, X[:80], weights), H
    )
    assert len(found.points) > 2 and (gaps < 1e-3).mean() >= 0.97


@pytest.mark.parametrize("d", [1, 2])
def test_cells_label_a_large_sample_as_walks_do(backend, d):
    X, h = mixture(300, d), 0.1 * d**2
    few = gpukde.find_modes(gpukde.KDE(h).fit(X))
    many = gpukde.find_modes(
        gpukde.KDE(h, backend=backend, algorithm="grid").fit(np.tile(X, (20, 1)))
    )
    np.testing.assert_allclose(many.points, few.points, atol=1e-3)
    assert len(few.points) > 1 and (many.labels[:300] == few.labels).mean() > 0.99


def test_a_row_on_a_pass_does_not_stay_there():
    found = gpukde.find_modes(gpukde.KDE(1).fit([-2, 0, 2], sample_weight=[1, 0.01, 1]))
    assert len(found.points) == 2 and np.abs(found.points).min() > 1.9


def test_labels_keep_their_place_among_dropped_rows():
    kde = gpukde.KDE(1, nan_policy="omit").fit([0, np.nan, 1e7, 0.1, 5], counts=[1, 1, 1, 1, 0])
    assert gpukde.find_modes(kde).labels.tolist() == [0, -1, 1, 0, -1]


def test_critical_points_of_a_triangle(backend):
    angles = np.arange(3) * 2 * np.pi / 3
    kde = gpukde.KDE(0.45, backend=backend).fit(np.c_[np.cos(angles), np.sin(angles)])
    found = gpukde.critical_points(kde)
    assert found.kinds.tolist() == ["mode"] * 3 + ["saddle"] * 3 + ["minimum"]
    np.testing.assert_allclose(kde.gradient(found.points), 0, atol=1e-6)
    np.testing.assert_allclose(found.points[-1], 0, atol=1e-6)


def test_critical_points_obey_eulers_count_and_include_every_mode():
    kde = gpukde.KDE([[0.1, 0.04], [0.04, 0.08]]).fit(
        np.random.default_rng(1).uniform(0, 5, (300, 2))
    )
    found = gpukde.critical_points(kde)
    modes, saddles, minima = ((found.kinds == kind).sum() for kind in ("mode", "saddle", "minimum"))
    assert modes - saddles + minima == 1 and minima > 3
    np.testing.assert_allclose(
        found.points[found.kinds == "mode"], gpukde.find_modes(kde).points, atol=1e-4
    )


def test_on_a_line_even_the_deepest_minimum_is_found():
    found = gpukde.critical_points(gpukde.KDE(1).fit([0.0, 1000.0]))
    assert found.kinds.tolist() == ["mode", "mode", "minimum"]
    assert found.points[2, 0] == pytest.approx(500)


def test_a_ring_has_one_closed_ridge(backend):
    kde = gpukde.KDE([[0.2, 0.05], [0.05, 0.15]], backend=backend).fit(ring(600))
    found = gpukde.find_ridges(kde, scales=1)
    loop = found.curves[0]
    assert (loop[0] == loop[-1]).all() and np.abs(np.hypot(*loop.T) - 3).max() < 0.25
    assert abs(np.diff(np.unwrap(np.arctan2(*loop.T))).sum()) == pytest.approx(2 * np.pi)
    values, vectors = np.linalg.eigh(kde.hessian(found.points))
    across = np.einsum("mk,mk->m", vectors[:, :, 0], kde.gradient(found.points))
    assert (values[:, 0] < 0).all() and np.abs(across / values[:, 0]).max() < 1e-3


def test_ridges_follow_units():
    plain, scaled = (
        gpukde.find_ridges(gpukde.KDE(0.4 * unit).fit(ring(500) * unit)).curves[0] / unit
        for unit in (np.ones(2), np.array([1e-3, 1e4]))
    )
    assert np.linalg.norm(plain[:, None] - scaled, axis=2).min(axis=1).max() < 0.1


def test_a_valley_runs_between_two_bands():
    X = np.c_[np.tile(np.linspace(-4, 4, 100), 2), np.repeat([-1, 1], 100)]
    longest = gpukde.find_ridges(gpukde.KDE(0.5).fit(X), valleys=True).curves[0]
    assert np.abs(longest[:, 1]).max() < 1e-3 and np.ptp(longest[:, 0]) > 7


def test_a_ridge_in_three_dimensions():
    X = np.c_[ring(800), np.random.default_rng(1).normal(0, 0.2, 800)]
    found = gpukde.find_ridges(gpukde.KDE(0.5).fit(X), probability=0.6)
    assert found.curves is None and len(found.points) > 50
    assert np.hypot(np.hypot(*found.points[:, :2].T) - 3, found.points[:, 2]).max() < 0.25


@pytest.mark.parametrize("d", [1, 2, 3, 6])
def test_populations_and_their_shares(d):
    r = np.random.default_rng(d)
    truth = np.repeat([0, 1, 2], [1200, 600, 200])
    X = r.normal(size=(len(truth), d)) + np.outer(np.array([0, 8, -8])[truth], np.eye(d)[0])
    X[0] = 1e5  # An outlier is not a population.
    found = gpukde.find_populations(X)
    np.testing.assert_allclose(found.shares, [0.6, 0.3, 0.1], atol=0.005)
    np.testing.assert_allclose(found.centers[:, 0], [0, 8, -8], atol=0.8)
    assert (found.labels == truth).mean() > 0.995
    assert (found.predict(X[:300:3]) == found.labels[:300:3]).all()
    assert found.predict(np.outer([30, -30], np.eye(d)[0])).tolist() == [1, 2]


def test_populations_on_every_backend_with_counts(backend):
    X = np.r_[mixture(60, 2), mixture(60, 2) + 15]
    found = gpukde.find_populations(X, bandwidth=2, counts=[3] * 60 + [1] * 60, backend=backend)
    assert found.shares.tolist() == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("kind", ["uniform", "lognormal", "ring"])
def test_noise_is_one_population(kind):
    X = ring() if kind == "ring" else case(kind, 3000, 2).X
    assert gpukde.find_populations(X).shares.tolist() == pytest.approx([1])
    assert len(gpukde.find_populations(X, bandwidth=X.std() / 25).shares) == 1
