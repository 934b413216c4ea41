"""Modes and their basins."""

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


def test_batches_of_neighbours_label_the_rows_as_one_batch_does(monkeypatch):
    X, H, _ = case("mixture", 2000, 3)
    kde = gpukde.KDE(H).fit(X)
    whole = gpukde.find_modes(kde)
    monkeypatch.setattr("gpukde.features.modes._BATCH", 300)
    monkeypatch.setattr("gpukde.features.modes._NEIGHBOURS", 20)
    batched = gpukde.find_modes(kde)
    gaps = oracle.squared_distances(batched.points[batched.labels] - whole.points[whole.labels], H)
    assert len(whole.points) > 2 and (gaps < 1e-3).mean() >= 0.999
