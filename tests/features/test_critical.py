"""Modes, saddles and minima."""

import numpy as np
import pytest

import gpukde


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
