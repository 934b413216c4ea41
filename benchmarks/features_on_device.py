"""Each feature gives on a GPU what it gives on the CPU. `scripts/gpu_check.py` runs it.

The suite checks these on samples that are too small to fill a card or to take its usual routes.
"""

import numpy as np
import pytest
from matplotlib.figure import Figure

import gpukde
from benchmarks.device import cupy_or_skip, sized
from gpukde import KDE, plot
from gpukde.engine.derived import sphere_means
from gpukde.engine.routes.latitude_band import Band, Smoothing
from tests.samples import mixture, normal_reference

cupy_or_skip()

X = mixture(sized(100_000), 2)
H = normal_reference(X)
WIDE = mixture(sized(20_000), 32)
Y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.3, len(X))
#: Across the date line.
PLACES = X / X.std(axis=0) + [40, 180]
#: The largest differences, as shares of the largest result: of sums, and of what a search finds.
SUMS = 1e-4
SEARCHED = 0.02


def by_arcs(kernel):
    kde = gpukde.compat.KernelDensity(bandwidth=0.004, kernel=kernel, metric="haversine", rtol=1e-5)
    return lambda: kde.fit(np.radians(PLACES)).score_samples(np.radians(PLACES))


def compact(kernel, d):
    return lambda: KDE(H[:d, :d], kernel=kernel).fit(X[:, :d]).pdf(X[:, :d])


def in_many_dimensions():
    return KDE(normal_reference(WIDE), algorithm="matmul").fit(WIDE)


def drawn(draw, values_of):
    def values():
        ax = Figure().subplots()
        draw(ax)
        return np.ma.filled(values_of(ax), 0)

    return values


FEATURES = {
    "leave_one_out": (SUMS, lambda: KDE(H).fit(X).leave_one_out()),
    "matmul": (SUMS, lambda: in_many_dimensions().logpdf(WIDE)),
    "matmul, leave_one_out": (SUMS, lambda: in_many_dimensions().leave_one_out()),
    "compact, on a line": (SUMS, compact("epanechnikov", 1)),
    "compact, a polynomial": (SUMS, compact("epanechnikov", 2)),
    "compact, by pairs": (SUMS, compact("triangle", 2)),
    "compact, a grid": (SUMS, lambda: KDE(H, kernel="biweight").fit(X).grid(64).values),
    "GeoKDE": (SUMS, lambda: gpukde.GeoKDE(20).fit(PLACES).logpdf(PLACES)),
    "GeoKDE, auto": (SEARCHED, lambda: gpukde.GeoKDE().fit(PLACES).bandwidth_.h),
    "GeoKDE, levels": (SEARCHED, lambda: gpukde.contour_levels(gpukde.GeoKDE(20).fit(PLACES), 0.5)),
    "haversine, gaussian": (SUMS, by_arcs("gaussian")),
    "haversine, exponential": (SUMS, by_arcs("exponential")),
    "haversine, epanechnikov": (SUMS, by_arcs("epanechnikov")),
    "classifier": (SEARCHED, lambda: gpukde.KernelClassifier().fit(X, Y > 0).predict_proba(X)),
    "regression": (SEARCHED, lambda: gpukde.KernelRegression().fit(X, Y).predict(X[:500])),
    "regression, by pairs": (
        SEARCHED,
        lambda: (
            gpukde.KernelRegression().fit(WIDE[:, :4], np.sin(WIDE[:, 0])).predict(WIDE[:9, :4])
        ),
    ),
    "LocalDensity": (SEARCHED, lambda: gpukde.LocalDensity().fit(X).pdf(X)),
    "entropy": (SEARCHED, lambda: gpukde.entropy(X).value),
    "mutual_information": (SEARCHED, lambda: gpukde.mutual_information(X[:, 0], Y).value),
    "divergence": (SEARCHED, lambda: gpukde.divergence(X[::2], X[1::2] + 0.5).value),
    "serial": (SEARCHED, lambda: gpukde.select_bandwidth(X.cumsum(axis=0), serial=True).h),
    "find_populations": (SEARCHED, lambda: gpukde.find_populations(X).shares),
    "gating_tree": (SEARCHED, lambda: np.bincount(gpukde.gating_tree(X).labels + 1)),
    "plot.image": (
        SUMS,
        drawn(lambda ax: plot.image(KDE(H).fit(X), ax=ax), lambda ax: ax.images[0].get_array()),
    ),
    "plot.kdeplot": (
        SEARCHED,
        drawn(lambda ax: plot.kdeplot(x=X[:, 0], ax=ax), lambda ax: ax.lines[0].get_ydata()),
    ),
}


@pytest.mark.parametrize("name", FEATURES)
def test_it_agrees_with_the_cpu(monkeypatch, name):
    tolerance, call = FEATURES[name]
    monkeypatch.setenv("GPUKDE_BACKEND", "cuda")
    with gpukde.explain() as steps:
        found = call()
    assert {step.backend for step in steps} <= {"cuda"}
    monkeypatch.setenv("GPUKDE_BACKEND", "numba")
    expected = call()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_the_lattices_on_a_sphere(monkeypatch):
    """A GPU's pairs are so quick that it would take them only for a far larger sample."""
    monkeypatch.setattr(sphere_means, "_FEW_PAIRS", 0)
    monkeypatch.setattr(Smoothing, "may_repay", lambda self, sources, n, m: n * m > 0)
    monkeypatch.setattr(Band, "crowded_boxes", lambda band, *_: np.arange(band.boxes))
    test_it_agrees_with_the_cpu(monkeypatch, "GeoKDE")
