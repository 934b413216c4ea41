"""Estimators whose bandwidth varies."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import ndtri

import gpukde
from gpukde import AdaptiveKDE
from gpukde.engine.routes import bands
from gpukde.theory import marron_wand
from tests import oracle, shapes
from tests.known import columns, needs_reference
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


@pytest.mark.parametrize("kind", ["abramson", "balloon"])
def test_a_grid_of_a_skewed_sample_is_right_to_its_peak(monkeypatch, kind):
    X, H, _ = case("lognormal", 1000, 2)
    exact = np.exp(AdaptiveKDE(H, kind=kind, rtol=0).fit(X).grid(40, log=True).values)
    monkeypatch.setattr(bands, "LEAST_PAIRS", 0)
    found = AdaptiveKDE(H, kind=kind).fit(X).grid(40).values
    assert found.min() >= 0
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-5 * exact.max())


@pytest.mark.parametrize("shift", [0, 1e3])
def test_lattices_over_boxes_of_rows_serve_points_near_and_far(backend, monkeypatch, shift):
    monkeypatch.setattr(bands, "LEAST_PAIRS", 0)
    X, H, _ = case("mixture", 200, 2)
    X[::2] += 3e4
    P = X[1:60:2] + shift
    kde = AdaptiveKDE(H, algorithm="grid", backend=backend).fit(X)
    exact = shapes.logs_with_scales(X, H, P, kde.scales_, np.ones(len(P)))
    np.testing.assert_allclose(kde.logpdf(P), exact, atol=1e-5)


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
