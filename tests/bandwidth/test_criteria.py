"""Criteria, their gradients, and which minimum the selectors take."""

import numpy as np
import pytest
from scipy.linalg import expm, sqrtm

import gpukde
from gpukde.bandwidth import criteria
from gpukde.data.preparing import prepare
from gpukde.engine import PairSums
from gpukde.runtime.settings import Settings
from tests import oracle
from tests.known import assert_matrix_close
from tests.samples import KINDS, case, mixture, normal_reference


def exact(X, method, H, weights=None):
    return oracle.criterion_terms(X, method, H, weights).sum()


def turned(H, direction, by):
    root = sqrtm(H).real
    return root @ expm(by * direction) @ root


def directions(d, form):
    if form == "scalar":
        return [np.eye(d)]
    pairs = [(j, k) for j in range(d) for k in range(j + 1) if form == "full" or j == k]
    units = [np.outer(np.eye(d)[j], np.eye(d)[k]) for j, k in pairs]
    return [np.maximum(unit, unit.T) for unit in units]


@pytest.mark.parametrize("method", ["ucv", "bcv", "bcv2"])
@pytest.mark.parametrize(
    ("d", "route"), [(1, "grid"), (2, "direct"), (2, "pruned"), (3, "grid"), (7, "direct")]
)
def test_gradients_match_differences_of_the_definition(backend, method, d, route):
    X, weights = mixture(150, d), np.random.default_rng(0).exponential(size=150)
    H = normal_reference(X)
    sums = PairSums(prepare(X, weights, None, Settings(backend, algorithm=route)), 1e-9, False)
    criterion = getattr(criteria, method)(sums)
    value, gradient = criterion.with_gradient(H)
    assert value == pytest.approx(exact(X, method, H, weights), rel=1e-7)
    for direction in directions(d, "full"):
        up, down = turned(H, direction, 1e-4), turned(H, direction, -1e-4)
        change = exact(X, method, up, weights) - exact(X, method, down, weights)
        assert abs((gradient * (up - down)).sum() - change) < 1e-9 * criterion.variance(H)


@pytest.mark.parametrize("form", ["scalar", "diagonal", "full"])
@pytest.mark.parametrize("method", ["ucv", "bcv", "bcv2"])
@pytest.mark.parametrize("d", [2, 3])
def test_a_selector_returns_a_minimum_of_its_criterion(backend, form, method, d):
    X, weights = mixture(300, d, seed=3), np.random.default_rng(0).uniform(1, 2, 300)
    chosen = gpukde.select_bandwidth(
        X, method, form=form, sample_weight=weights, backend=backend, rtol=0.1
    )
    bound = gpukde.select_bandwidth(X, "oversmoothed", form=form, sample_weight=weights).H

    def excess(H):
        return np.linalg.eigvals(np.linalg.solve(bound, H)).real.max() - 1

    H = chosen.H
    assert form == "full" or (np.diag(np.diag(H)) == H).all()
    assert form != "scalar" or np.ptp(chosen.h) == 0
    if method != "ucv":
        assert excess(H) < 1e-9
        assert bool(chosen.notes) == (excess(H) > -1e-3)
    least = exact(X, method, H, weights)
    for direction in directions(d, form):
        for other in turned(H, direction, 2e-3), turned(H, direction, -2e-3):
            if method == "ucv" or excess(other) < 1e-9:
                assert exact(X, method, other, weights) >= least


@pytest.mark.parametrize("kind", [k for k in KINDS if k not in ("tiny", "huge", "cauchy-wide")])
@pytest.mark.parametrize("d", [1, 2])
def test_fast_routes_find_the_exact_minimiser(kind, d):
    X, _, weights = case(kind, 3000, d)
    slow = gpukde.select_bandwidth(X, "ucv", sample_weight=weights, rtol=0)
    for route in "auto", "grid", "pruned":
        fast = gpukde.select_bandwidth(X, "ucv", sample_weight=weights, algorithm=route)
        assert_matrix_close(fast.H, slow.H, 2e-3)


@pytest.mark.parametrize("kind", ["cauchy", "clusters", "lognormal"])
def test_patches_and_their_fringes_add_up(kind):
    X, H, _ = case(kind, 30_000, 2)
    with gpukde.explain() as steps:
        fast = gpukde.criterion(X, "ucv", [H / 9], rtol=1e-8, algorithm="grid")
    assert len(steps) > 1
    assert fast == pytest.approx(gpukde.criterion(X, "ucv", [H / 9], rtol=0), rel=2e-8)


@pytest.mark.parametrize("route", ["direct", "pruned", "grid"])
def test_a_curve_of_candidates_in_any_order(backend, route):
    X = mixture(200, 2)
    h = np.random.default_rng(0).permutation(np.geomspace(0.05, 3, 7))
    actual = gpukde.criterion(X, "ucv", h, backend=backend, algorithm=route)
    np.testing.assert_allclose(actual, [exact(X, "ucv", s * s * np.eye(2)) for s in h], atol=1e-6)


def test_candidates_may_be_spelled_in_any_way():
    X, H = mixture(100, 2), np.diag([0.25, 1.0])
    spelled = [[0.5, 1], H, gpukde.Bandwidth(H)]
    assert gpukde.criterion(X, "bcv", spelled) == pytest.approx([exact(X, "bcv", H)] * 3, rel=1e-5)
    two = gpukde.criterion(X, "bcv", np.array([[0.5, 1], [1, 0.5]]))
    assert two == pytest.approx([exact(X, "bcv", H), exact(X, "bcv", H[::-1, ::-1])], rel=1e-5)


def test_the_default_form_is_diagonal_above_five_dimensions():
    assert np.count_nonzero(gpukde.select_bandwidth(mixture(99, 5), "normal").H) == 25
    assert np.count_nonzero(gpukde.select_bandwidth(mixture(99, 6), "normal").H) == 6


def test_ucv_may_exceed_the_oversmoothed_bound():
    x = np.linspace(0, 1, 6)
    assert gpukde.select_bandwidth(x, "ucv").h > 1.2 * gpukde.select_bandwidth(x, "oversmoothed").h


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("n", [600, 100_000])
class TestTies:
    def ratio(self, X, clean):
        chosen = gpukde.select_bandwidth(X, "ucv")
        return chosen.h / gpukde.select_bandwidth(clean, "normal").h, " ".join(chosen.notes)

    @pytest.mark.parametrize("decimals", [3, 12])
    def test_a_heap_does_not_collapse_the_bandwidth(self, n, d, decimals):
        clean = np.round(np.random.default_rng(1).normal(size=(n, d)), decimals)
        X = clean.copy()
        X[: n // 6, 0] = 0
        ratio, notes = self.ratio(X, clean)
        assert (ratio > 0.4).all() and (ratio < 2).all() and "piled" in notes

    def test_a_resample_is_taken_as_repeats(self, n, d):
        r = np.random.default_rng(1)
        clean = r.normal(size=(n, d))
        ratio, notes = self.ratio(np.repeat(clean, r.integers(3, 6, n), axis=0), clean)
        assert (ratio > 0.4).all() and (ratio < 2).all() and "repeats" in notes

    def test_coarse_rounding_stays_hidden(self, n, d):
        chosen = gpukde.select_bandwidth(
            np.round(np.random.default_rng(1).normal(size=(n, d))), "ucv"
        )
        assert (chosen.h > 0.599).all() and (chosen.h < 0.7).all()


@pytest.mark.parametrize("method", ["ucv", "bcv", "bcv2"])
@pytest.mark.parametrize(("n", "d"), [(2, 1), (3, 2), (5, 3), (8, 5), (12, 9)])
def test_the_smallest_samples_get_a_usable_bandwidth(method, n, d):
    X = mixture(n, d)
    assert np.isfinite(gpukde.KDE(method).fit(X).logpdf(X + 0.1)).all()
