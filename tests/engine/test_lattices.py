"""What keeps lattices small: tapered lags, a budget of memory, and a looser tolerance."""

import math
import re

import numpy as np
import pytest
from scipy.special import ndtr

import gpukde
from gpukde.backends.base import Backend
from gpukde.data.preparing import prepare
from gpukde.engine import PairSums
from gpukde.engine.routes import cdf, pair_lattice
from gpukde.runtime.settings import Settings
from tests import oracle
from tests.samples import case


def first_lattice(steps):
    """Its number of nodes."""
    return math.prod(map(int, re.search(r"with ([\d x]+) nodes", steps[0].reason)[1].split(" x ")))


@pytest.mark.parametrize("sides", [(600,), (200, 1)])
def test_a_long_lattice_keeps_only_the_pairs_within_reach(backend, sides, monkeypatch):
    shortened = []

    def watched(backend, patch, spectrum, lag, taper=pair_lattice._tapered):
        short, power = taper(backend, patch, spectrum, lag)
        shortened.append(short.shape != patch.shape)
        return short, power

    monkeypatch.setattr(pair_lattice, "_tapered", watched)
    X = np.random.default_rng(0).random((1500, len(sides))) * sides
    sums = PairSums(
        prepare(X, None, None, Settings(algorithm="grid", backend=backend)), 1e-7, False
    )
    (found,) = sums.derivatives(np.eye(len(sides)), ((0, 0),), own=True)
    exact = oracle.derivative(X, np.eye(len(sides)), X, (0, 0)).mean()
    assert any(shortened) and found == pytest.approx(exact, rel=1e-6)


def test_lattices_keep_to_the_workspace(monkeypatch):
    X, H, _ = case("cauchy", 1000, 2)
    monkeypatch.setattr(Backend, "workspace", 40_000)
    kde = gpukde.KDE(H, algorithm="grid").fit(X)
    with gpukde.explain() as steps:
        logs = kde.logpdf(X)
    assert 3 * first_lattice(steps) < 1.2 * (40_000 + 3 * X.size)  # FFT lengths are rounded up.
    assert np.abs(logs - oracle.logpdf(X, H, X)).max() < 1e-5


def test_the_cdf_is_right_among_the_rows_that_its_lattice_has_moved(backend):
    X, H, _ = case("cauchy", 1500, 2)
    with gpukde.explain() as steps:
        found = gpukde.KDE(H, algorithm="grid", backend=backend).fit(X).cdf(X)
    exact = ndtr((X[:, None] - X) / np.sqrt(H.diagonal())).prod(axis=2).mean(axis=1)
    assert steps[0].route == "grid" and 0 < steps[1].targets < len(X)
    assert np.abs(found - exact).max() < 1e-5


@pytest.fixture
def cdf_lattices(monkeypatch):
    """The route of each cdf lattice that is made."""
    made = []
    totals = cdf.CdfLattice._totals
    monkeypatch.setattr(
        cdf.CdfLattice, "_totals", lambda own, cell: made.append(own) or totals(own, cell)
    )
    return made


def assert_cdf_is_right(kde, X, H, count):
    exact = ndtr((X[:, None] - X) / np.sqrt(H.diagonal())).prod(axis=2).mean(axis=1)
    found = kde.cdf(np.resize(X, (count, X.shape[1])))
    assert np.abs(found - np.resize(exact, count)).max() < 1e-5


@pytest.mark.parametrize(("kind", "changed"), [("uniform", "order"), ("cauchy", "box")])
def test_a_cdf_lattice_is_kept_until_another_is_planned(cdf_lattices, kind, changed):
    X, H, _ = case(kind, 300, 2)
    kde = gpukde.KDE(H, algorithm="grid", backend="numpy").fit(X)
    for count in 5, 6, 30_000:
        assert_cdf_is_right(kde, X, H, count)
    first, second = cdf_lattices
    for name in "order", "box":
        assert np.array_equal(getattr(first, name), getattr(second, name)) == (name != changed)


def test_a_cdf_lattice_is_not_kept_for_another_backend(cdf_lattices, backend, monkeypatch):
    X, H, _ = case("uniform", 300, 2)
    kde = gpukde.KDE(H, algorithm="grid").fit(X)
    for name in "numpy", backend:
        monkeypatch.setenv("GPUKDE_BACKEND", name)
        assert_cdf_is_right(kde, X, H, 5)
    assert len(cdf_lattices) == len({"numpy", backend})


@pytest.mark.parametrize("kind", ["uniform", "cauchy", "ties"])
@pytest.mark.parametrize(("d", "most_nodes"), [(1, 150), (2, 70**2), (3, 90**3)])
def test_a_box_too_large_for_one_cdf_lattice_is_cut_into_cells(
    cdf_lattices, backend, monkeypatch, kind, d, most_nodes
):
    monkeypatch.setattr(cdf, "most_nodes", lambda *_: most_nodes)
    X, H, _ = case(kind, 300, d)
    h, weights = np.sqrt(H.diagonal()) / (8, 4, 3)[d - 1], np.linspace(1, 3, len(X))
    kde = gpukde.KDE(h, algorithm="grid", backend=backend).fit(X, sample_weight=weights)
    P = np.r_[X, X[:20] + h, X[:3] + 1e9, X[:3] - 1e9]
    exact = np.average(ndtr((P[:, None] - X) / h).prod(axis=2), axis=1, weights=weights)
    assert np.abs(kde.cdf(P) - exact).max() < 1e-5
    assert len(cdf_lattices) > 1


def test_the_cells_of_a_cdf_take_rows_in_dask_and_on_their_faces(cdf_lattices, monkeypatch):
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr(cdf, "most_nodes", lambda *_: 70**2)
    X, H = np.indices((31, 31)).reshape(2, -1).T.astype(float), np.eye(2) * 0.625
    kde = gpukde.KDE(H, algorithm="grid").fit(da.from_array(X, chunks=(300, 2)))
    assert_cdf_is_right(kde, X, H, len(X))
    cuts = cdf_lattices[0].cuts
    assert cuts.min() > 1 and not (30 % cuts).any()  # So the faces pass through rows.


def test_a_looser_tolerance_takes_a_coarser_lattice():
    X, H, _ = case("uniform", 2000, 2)
    nodes = []
    for rtol in 1e-5, 1e-2:
        with gpukde.explain() as steps:
            logs = gpukde.KDE(H / 100, rtol=rtol, algorithm="grid").fit(X).logpdf(X)
        assert np.abs(logs - oracle.logpdf(X, H / 100, X)).max() < rtol
        nodes.append(first_lattice(steps))
    assert nodes[1] < 0.8 * nodes[0]


@pytest.mark.parametrize("rtol", [1e-2, 1e-5])
def test_own_rows_take_a_smaller_lattice_and_lone_ones_keep_their_digits(backend, rtol):
    # The pile's cut-off error, and its kernel's tail, reach rows that have only their own terms.
    lone = np.c_[np.arange(3, 60, 2.9), np.zeros(20)]
    X = np.r_[lone, np.zeros((2000, 2))]
    kde = gpukde.KDE(1.0, rtol=rtol, algorithm="grid", backend=backend).fit(X)
    nodes = []
    for P in X, X[::-1]:
        with gpukde.explain() as steps:
            logs = kde.logpdf(P)
        assert np.abs(logs - oracle.logpdf(X, np.eye(2), P)).max() < rtol
        nodes.append(first_lattice(steps))
    assert nodes[0] < nodes[1] or backend == "cuda"  # A GPU's lattices have few shapes.
