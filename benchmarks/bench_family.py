"""Other kernels, bounds, adaptive estimates and the ASH, beside their peers."""

import numpy as np
import pytest

import gpukde
from benchmarks import peers
from benchmarks.everything.cases import skewed
from gpukde.kernels.forms import form_of
from tests import oracle, shapes
from tests.samples import mixture, normal_reference


@pytest.mark.parametrize("who", ["gpukde", "scikit-learn"])
def test_epanechnikov_at_own_rows(timed, who):
    from sklearn.neighbors import KernelDensity

    X = mixture(10**5, 2, seed=22)
    h = gpukde.select_bandwidth(X, "normal", form="scalar", kernel="epanechnikov").h[0]
    exact = shapes.pdf("epanechnikov", False, X, h * h * np.eye(2), X[:40])
    ours, theirs = (
        gpukde.KDE(h, kernel="epanechnikov"),
        KernelDensity(bandwidth=h * 6**0.5, kernel="epanechnikov"),
    )
    timed(
        "Epanechnikov at own rows, n = 1e5, d = 2",
        who,
        lambda: ours.fit(X).pdf(X) if who == "gpukde" else np.exp(theirs.fit(X).score_samples(X)),
        error=lambda found: np.abs(found[:40] / exact - 1).max(),
        **({} if who == "gpukde" else {"rounds": 1, "target": ">= 100"}),
    )


@pytest.mark.parametrize("n", [10**5, 10**6])
@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("kind", ["skewed", "lognormal"])
def test_epanechnikov_as_rows_grow(timed, kind, d, n):
    X = skewed(n, d) if kind == "skewed" else np.random.default_rng(22).lognormal(0, 1.5, (n, d))
    H = gpukde.KDE(kernel="epanechnikov").fit(X).bandwidth_.H
    exact = np.concatenate([shapes.pdf("epanechnikov", False, X, H, x[None]) for x in X[:8]])
    timed(
        f"Epanechnikov at own rows, {kind}, d = {d}, the default bandwidth",
        f"n = {n:.0e}",
        lambda: gpukde.KDE(H, kernel="epanechnikov").fit(X).pdf(X),
        error=lambda found: np.abs(found[:8] / exact - 1).max(),
        rounds=2,
        target={2: "<= 30", 3: "<= 15 s"}.get(d) if n == 10**6 else None,
    )


@pytest.mark.parametrize("rtol", [1e-10, 1e-5, 1e-3, 1e-2])
@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("name", ["epanechnikov", "triweight"])
def test_compact_kernels_as_rtol_loosens(timed, name, d, rtol):
    X = mixture(3 * 10**5, d, seed=22)
    H = gpukde.select_bandwidth(X, "normal", kernel=name).H
    exact = np.concatenate([shapes.pdf(name, False, X, H, x[None]) for x in X[:8]])
    timed(
        f"{name} at own rows, n = 3e5, d = {d}",
        f"rtol = {rtol:.0e}",
        lambda: gpukde.KDE(H, kernel=name, rtol=rtol).fit(X).pdf(X),
        error=lambda found: np.abs(found[:8] / exact - 1).max(),
        rounds=2,
    )


@pytest.mark.parametrize("who", ["gpukde", "KDEpy"])
@pytest.mark.parametrize(
    ("name", "theirs"), [("epanechnikov", "epa"), ("triangle", "tri"), ("tricube", "tricube")]
)
@pytest.mark.parametrize(("d", "size"), [(1, 1024), (2, 256), (3, 64)])
def test_compact_grids(timed, d, size, name, theirs, who):
    X = mixture(10**6, d, seed=22)
    h = gpukde.select_bandwidth(X, "normal", form="diagonal", kernel=name).h
    # KDEpy's bandwidth is the deviation of the kernel in one dimension.
    kernel = gpukde.kernels.get(name)
    stretch = kernel.deviation / form_of(kernel, d, False).deviation

    def error(grid):
        some = np.argsort(grid[1].ravel())[-1 :: -len(grid[0][0]) // 16][:12]
        exact = np.concatenate(
            [
                shapes.pdf(name, False, X, np.diag(h**2), p[None])
                for p in oracle.nodes(grid[0])[some]
            ]
        )
        return np.abs(grid[1].ravel()[some] - exact).max() / exact.max()

    calls = {
        "gpukde": lambda: gpukde.KDE(h, kernel=name).fit(X).grid(size),
        "KDEpy": lambda: peers.kdepy_grid(X, h * stretch, size, theirs),
    }
    rounds, target = 9 if d == 1 else 2, ">= 1" if who == "KDEpy" else None
    timed(
        f"{name}, n = 1e6, {size}^{d} nodes",
        who,
        calls[who],
        error=error,
        rounds=rounds,
        target=target,
    )


@pytest.mark.parametrize("boundary", [None, "reflect", "periodic", "linear"])
@pytest.mark.parametrize("job", ["own rows", "grid"])
@pytest.mark.parametrize("d", [1, 2])
def test_bounds(timed, d, job, boundary):
    X = np.random.default_rng(22).beta(1, 2, (10**6, d))
    kde = gpukde.KDE(
        np.diag(np.diag(normal_reference(X))), bounds=boundary and [(0, 1)] * d, boundary=boundary
    )
    call = (lambda: kde.fit(X).grid()) if job == "grid" else lambda: kde.fit(X).pdf(X)
    target = boundary and ("<= 3" if boundary == "linear" else "<= 2")
    timed(f"bounds, {job}, n = 1e6, d = {d}", boundary or "none", call, target=target)


def test_abramson(timed):
    X, kde = mixture(10**6, 2, seed=22), gpukde.AdaptiveKDE()

    def error(found):
        some = np.r_[np.argsort(found)[:6], :6]
        exact = shapes.logs_with_scales(X, kde.bandwidth_.H, X[some], kde.scales_, np.ones(12))
        return np.abs(np.log(found[some]) - exact).max()

    group = "Abramson at own rows, n = 1e6, d = 2, bandwidth selection included"
    timed(group, "gpukde", lambda: kde.fit(X).pdf(X), error=error, target="<= 2 s", rounds=2)


def test_a_slice_of_an_ash(timed):
    ash = gpukde.ASH(50, 5).fit(X := mixture(10**7, 6, seed=22))
    plane = dict(enumerate(np.median(X[:1000, :4], axis=0)))
    timed(
        "a 2-D slice of a 6-D ASH, n = 1e7",
        "gpukde",
        lambda: ash.slice(plane),
        target="<= 1 s",
        rounds=2,
    )
