"""Fourier series estimates."""

import numpy as np
import pytest

from gpukde import SeriesDensity
from gpukde.theory import marron_wand


@pytest.mark.parametrize(
    "options",
    [
        {"terms": 6},
        {"kind": "wahba", "penalty": 1e-5},
        {"kind": "wahba", "penalty": 1e-3, "power": 1},
    ],
)
def test_series_match_their_definition(backend, options):
    r = np.random.default_rng(0)
    x, P, counts = (
        np.r_[3, 7, 3 + 4 * r.beta(2, 5, 198)],
        np.linspace(3, 7, 23),
        r.integers(1, 4, 200),
    )
    v = np.arange(1, options.get("terms", counts.sum() // 2) + 1)
    w = 1 / (1 + options.get("penalty", 0) * (2 * np.pi * v) ** (2 * options.get("power", 2)))
    kernel = 1 + 2 * np.cos(2 * np.pi * (P[:, None] - x)[..., None] / 4 * v) @ w
    series = SeriesDensity(window=(3, 7), backend=backend, **options).fit(x, counts=counts)
    np.testing.assert_allclose(series.pdf(P), kernel @ counts / counts.sum() / 4, atol=1e-6)
    assert series.pdf([2.9, 7.1]).tolist() == [0, 0]
    assert series.grid(2001).values[:-1].mean() * 4 == pytest.approx(1)


def test_series_are_tuned_by_ucv():
    x = marron_wand(6).sample(300, 0)[:, 0]

    def ucv(**options):
        series = SeriesDensity(window=(-4, 4), **options)
        own = series.fit([0.0], counts=[300]).pdf(0)[0]
        square = (series.fit(x).grid(2049).values[:-1] ** 2).mean() * 8
        return square - 2 * (300 * series.pdf(x).mean() - own) / 299

    assert SeriesDensity(window=(-4, 4)).fit(x).terms_ == np.argmin(
        [ucv(terms=k) for k in range(25)]
    )
    best = SeriesDensity("wahba", window=(-4, 4)).fit(x).penalty_
    assert ucv(kind="wahba", penalty=best) < min(
        ucv(kind="wahba", penalty=best * by) for by in (0.95, 1.05)
    )
    assert SeriesDensity().fit(np.round(x, 1)).terms_ < 15
