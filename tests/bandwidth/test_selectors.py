"""The selectors with pilots, the likelihood, and bandwidths for derivatives."""

from itertools import product

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from scipy.special import logsumexp

import gpukde
from gpukde import select_bandwidth
from gpukde.bandwidth import curves
from gpukde.bandwidth.selector import METHODS, ONE_COLUMN
from gpukde.data.preparing import prepare
from gpukde.engine import PairSums
from gpukde.runtime.settings import Settings
from tests import oracle
from tests.bandwidth.test_criteria import directions, turned
from tests.known import assert_matrix_close
from tests.samples import KINDS, case, mixture

EVERY = [(method, d) for method in METHODS for d in (1, 2) if d == 1 or method not in ONE_COLUMN]


def minus_likelihood(X, H, weights):
    v = oracle.shares(X, weights)
    logs = oracle.log_phi(X[:, None] - X, H) + np.log(v)
    np.fill_diagonal(logs, -np.inf)
    return -v @ (logsumexp(logs, axis=1) - np.log1p(-v))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "route"), [(1, "grid"), (2, "grid"), (2, "pruned"), (4, "direct")])
def test_likelihood_leaves_each_row_out(backend, kind, d, route):
    X, H, weights = case(kind, 400, d)
    actual = gpukde.criterion(
        X, "likelihood", [H], sample_weight=weights, backend=backend, algorithm=route
    )
    assert actual == pytest.approx([minus_likelihood(X, H, weights)], rel=1e-12, abs=1e-5)


@pytest.mark.parametrize("route", ["direct", "pruned", "grid"])
@pytest.mark.parametrize("r", [1, 2])
def test_ucv_for_derivatives_is_its_definition(backend, route, r):
    X = mixture(120, 2)
    X = X @ np.linalg.inv(np.linalg.cholesky(np.cov(X.T))).T
    H, n = np.array([[0.4, 0.1], [0.1, 0.3]]), len(X)

    def laplacian(A, rows):
        axes = [[*each, *each] for each in product(range(2), repeat=r)]
        return (-1) ** r * sum(oracle.derivative(rows, A, rows, a).mean() for a in axes)

    exact = laplacian(2 * H, X) - 2 * (n * laplacian(H, X) - laplacian(H, X[:1])) / (n - 1)
    actual = gpukde.criterion(X, "ucv", [H], derivative_order=r, backend=backend, algorithm=route)
    assert actual == pytest.approx([exact], rel=1e-5)


def test_compact_pair_sums_are_exact():
    r, kernel = np.random.default_rng(0), Polynomial([1, 0, -1]) ** 5
    x, weights = (
        np.r_[np.round(r.normal(size=300), 1), r.normal(1e4, 1, 100)],
        r.exponential(size=400),
    )
    t, v = (x[:, None] - x) / 0.7, weights / weights.sum()
    exact = v @ np.where(np.abs(t) < 1, kernel(t), 0) @ v
    sums = PairSums(prepare(x, weights, None, Settings()), 1e-5, searching=False)
    actual = sums.of_polynomial(kernel, 0.7)
    assert actual == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize("form", ["scalar", "diagonal", "full"])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("likelihood", {}),
        ("bootstrap", {}),
        ("scv", {}),
        ("scv", {"pilot": "samse"}),
        ("plugin", {"stages": 1}),
        ("plugin", {"pilot": "amse"}),
        ("plugin", {"pilot": "unconstrained", "derivative_order": 1}),
        *((method, {"derivative_order": r}) for method in ("plugin", "ucv", "scv") for r in (1, 2)),
    ],
)
def test_each_answer_minimises_its_criterion(backend, form, method, options):
    X = mixture(250, 2, seed=5) * [1, 3]
    options = {"form": form, "sample_weight": np.linspace(1, 2, 250), **options}
    chosen = select_bandwidth(X, method, backend=backend, **options)
    # A choice at the oversmoothed bound can only be tested from below.
    steps = (-3e-3,) if chosen.notes else (-3e-3, 3e-3)
    moves = [np.eye(2)] if chosen.notes else directions(2, form)
    others = [turned(chosen.H, move, by) for move in moves for by in steps]
    assert gpukde.criterion(X, method, [chosen, *others], rtol=0, **options).argmin() == 0


@pytest.mark.parametrize(("method", "d"), EVERY)
def test_units_origin_order_and_counts(method, d):
    r, X = np.random.default_rng(d), mixture(200, d, seed=2)
    counts, units = r.choice([1, 2], 200, p=[0.95, 0.05]), np.array([1e-25, 1e18])[:d]
    repeated = (r.permutation(np.repeat(X, counts, axis=0)) + 1e5) * units
    H = select_bandwidth(repeated, method).H / units / units[:, None]
    assert_matrix_close(H, select_bandwidth(X, method, counts=counts).H, 2e-3)


@pytest.mark.parametrize(("method", "d"), EVERY)
def test_weights_matter_and_their_scale_does_not(method, d):
    X = mixture(200, d, seed=2)
    weights = np.where(X[:, 0] > np.median(X[:, 0]), 1, 0.02)
    H = select_bandwidth(X, method, sample_weight=weights).H
    assert_matrix_close(select_bandwidth(X, method, sample_weight=weights * 1e200).H, H, 1e-3)
    assert not np.allclose(H, select_bandwidth(X, method).H, rtol=0.01)


@pytest.mark.parametrize("kind", ["mixture", "lognormal", "ties", "outlier"])
@pytest.mark.parametrize(
    ("method", "d"),
    [
        ("sj", 1),
        ("isj", 1),
        ("hsjm", 1),
        *product(["plugin", "scv", "likelihood", "bootstrap"], [1, 2]),
    ],
)
def test_spectra_give_the_exact_answer(kind, method, d):
    X = case(kind, 1500, d).X
    slow = select_bandwidth(X, method, rtol=0)
    assert_matrix_close(select_bandwidth(X, method, algorithm="grid").H, slow.H, 2e-3)


@pytest.mark.parametrize("pilot", ["scalar", "amse", "samse", "unconstrained"])
def test_swapping_columns_swaps_the_plug_in(pilot):
    X = mixture(300, 2)
    H = select_bandwidth(X, "plugin", pilot=pilot).H
    assert_matrix_close(select_bandwidth(X[:, ::-1], "plugin", pilot=pilot).H[::-1, ::-1], H, 1e-4)


@pytest.mark.parametrize("r", [0, 1, 2])
@pytest.mark.parametrize("method", ["auto", "normal", "plugin", "scv"])
def test_near_the_true_optimum_for_each_derivative(method, r):
    truth = gpukde.theory.NormalMixture([1], [[0, 0]], [[[1, 1.2], [1.2, 4]]])
    chosen = select_bandwidth(truth.sample(50_000, 0), method, derivative_order=r)
    best = truth.optimal_bandwidth(50_000, derivative_order=r)
    errors = [truth.mise(H, 50_000, derivative_order=r) for H in (chosen, best)]
    assert errors[0] < 1.15 * errors[1]


@pytest.mark.parametrize(("method", "d"), EVERY)
@pytest.mark.parametrize("kind", ["three rows", "two values", "mostly zero"])
def test_awkward_samples_get_an_answer_or_a_reason(method, d, kind):
    r = np.random.default_rng(0)
    X = {
        "three rows": r.normal(size=(3, d)),
        "two values": r.integers(0, 2, (200, d)),
        "mostly zero": r.lognormal(size=(200, d)) * (r.random((200, d)) < 0.1),
    }[kind]
    if (method, kind) == ("hsjm", "mostly zero"):
        with pytest.raises(ValueError, match=r"interquartile range.*'auto'"):
            select_bandwidth(X, method)
    else:
        assert np.isfinite(gpukde.KDE(method).fit(X).logpdf(X)).all()


@pytest.mark.parametrize(
    ("d", "method", "options", "message"),
    [
        (2, "sj", {}, "'sj' is defined for one column.*use 'plugin'"),
        (1, "bcv", {"derivative_order": 1}, "'bcv' does not take derivative_order.*'plugin'"),
        (1, "plugin", {"derivative_order": 3}, "derivative_order is 3"),
        (1, "plugin", {"stages": 0}, "stages is 0"),
        (2, "ucv", {"pilot": "samse"}, "does not take pilot"),
        (2, "scv", {"pilot": "amse"}, "pilot is 'amse'; use one of 'unconstrained', 'samse'"),
        (2, "scv", {"pilot": "samse", "derivative_order": 1}, "density alone"),
        (1, "isj", {"direct": True}, "does not take direct"),
        (30, "plugin", {}, "38,608,020 derivatives.*'auto'"),
    ],
)
def test_errors_name_a_method_that_would_work(d, method, options, message):
    with pytest.raises(ValueError, match=message):
        select_bandwidth(mixture(100, d), method, **options)


@pytest.mark.parametrize("method", curves.METHODS)
def test_many_candidates_agree_with_one(method):
    x, h = mixture(2000, 1), np.geomspace(0.05, 0.6, 12)
    exact = gpukde.criterion(x, method, h[::5], rtol=0)
    allowed = 1e-5 * (np.abs(exact).max() if method != "scv" else 0.2)
    np.testing.assert_allclose(gpukde.criterion(x, method, h)[::5], exact, rtol=0, atol=allowed)
