"""Ridges and valleys."""

import numpy as np
import pytest

import gpukde
from tests.features.helpers import ring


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
