"""`LocalDensity` beats the fixed bandwidth, and is not misled by how rows were recorded."""

import numpy as np
import pytest
from pytest import approx
from scipy import signal, stats

from gpukde import KDE, LocalDensity, theory
from gpukde.estimators.local import merging


def error_ratio(truth, x, points):
    local, fixed = (each.fit(x).pdf(points) - truth.pdf(points) for each in (LocalDensity(), KDE()))
    return (local @ local) / (fixed @ fixed)


def peaks(estimate, points, prominence):
    return len(signal.find_peaks(estimate.logpdf(points), prominence=prominence)[0])


def test_it_smooths_a_spike_less_than_its_base():
    truth = theory.marron_wand(4)
    x = truth.sample(20_000, seed=0)
    assert error_ratio(truth, x, np.linspace(-4, 4, 2000)) < 0.7
    on_spike, on_base = LocalDensity().fit(x).bandwidth_at([0, 2])[:, 0]
    assert on_base > 4 * on_spike


@pytest.mark.parametrize("d", [2, 3])
def test_it_halves_the_error_in_more_columns(d):
    truth = theory.NormalMixture([1], np.zeros((1, d)), [np.eye(d) + 2])
    assert error_ratio(truth, truth.sample(300, seed=0), truth.sample(500, seed=1)) < 0.5


@pytest.mark.parametrize("truth", [stats.expon(), stats.uniform()])
def test_a_hard_edge_is_found(truth):
    x = truth.rvs(5000, random_state=0)
    assert error_ratio(truth, x, np.linspace(-1, 6, 5000)) < 0.3
    outside, inside = LocalDensity().fit(x).pdf([-0.01, 0.002])
    assert outside < 0.001 and inside == approx(1, abs=0.1)


@pytest.mark.parametrize("truth", [stats.t(4), stats.lognorm(1)])
def test_tails_have_no_bumps(truth):
    x = truth.rvs(5000, random_state=0)
    points = np.linspace(x.min() - 3, x.max() + 3, 3000)
    is_inside = truth.pdf(points) > 0
    estimate = LocalDensity().fit(x)
    assert peaks(KDE().fit(x), points[is_inside], 0.05) > 8
    assert peaks(estimate, points[is_inside], 0.05) == 1
    assert (estimate.pdf(points[~is_inside] - 0.2) < 1e-5).all()


@pytest.mark.parametrize("far", [[1e4], [-1e30, 1e100]])
def test_far_outliers_leave_the_body_alone(far):
    x = np.random.default_rng(0).normal(size=3000)
    points = np.linspace(-3, 3, 25)
    estimate = LocalDensity().fit(np.r_[x, far])
    np.testing.assert_allclose(estimate.pdf(points), stats.norm.pdf(points), atol=0.015)
    assert (estimate.logpdf(far) > -30).all()


def test_a_far_group_gets_a_fit_of_its_own():
    x, y = np.random.default_rng(0).normal(size=(2, 1000))
    estimate = LocalDensity().fit(np.r_[x, y, 1e12 + 1e9 * y])
    assert estimate.pdf(1e12)[0] * 3e9 == approx(stats.norm.pdf(0), rel=0.1)


RECORDINGS = {
    "rounded": lambda x: x.round(1),
    "heaped": lambda x: np.where(np.arange(len(x)) % 3, x.round(2), (4 * x).round() / 4),
    "repeats": lambda x: np.repeat(x[:600], 10),
    "near repeats": lambda x: np.repeat(x[:600], 10) + 1e-4 * x,
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_ties_and_repeats_do_not_pass_for_structure(name):
    estimate = LocalDensity().fit(RECORDINGS[name](np.random.default_rng(0).normal(size=6000)))
    points = np.linspace(-3, 3, 600)
    assert peaks(estimate, points, 0) == 1
    np.testing.assert_allclose(estimate.pdf(points), stats.norm.pdf(points), atol=0.03)


def test_a_random_walk_is_no_comb_and_a_real_comb_stays():
    random = np.random.default_rng(0)
    walk = random.normal(size=3000).cumsum() + 0.1 * np.arange(3000)
    assert peaks(LocalDensity().fit(walk), np.linspace(walk.min(), walk.max(), 2000), 0.3) <= 8
    comb = random.integers(12, size=3000) + random.normal(0, 0.12, 3000)
    teeth = LocalDensity().fit(comb).pdf(np.arange(0, 11.1, 0.5))
    assert teeth[::2] == approx(stats.norm(0, 0.12).pdf(0) / 12, rel=0.25)
    assert teeth[1::2].max() < 0.01


def test_merging_rows_changes_far_less_than_noise_does(monkeypatch):
    x = np.random.default_rng(0).gamma(3, size=20_000)
    merged = LocalDensity().fit(x).pdf(x[:500])
    monkeypatch.setattr(merging, "_FEW_ROWS", len(x))
    np.testing.assert_allclose(merged, LocalDensity().fit(x).pdf(x[:500]), rtol=3e-3)
