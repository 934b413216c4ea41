"""Inputs on which density estimators commonly go wrong. Values are float64 brute-force sums."""

import numpy as np
import pytest
from pytest import approx

from gpukde import KDE, select_bandwidth
from gpukde.bandwidth.selector import METHODS, ONE_COLUMN
from tests import oracle


@pytest.fixture
def r():
    return np.random.RandomState(0)


def close(value):
    return approx(value, rel=1e-5, abs=0)


class TestUnitsAndOrigin:
    def test_columns_of_very_different_scale(self, r):
        X = r.randn(200, 2) * [1e-3, 1e4]
        assert select_bandwidth(X, "scott").h == close([4.12805e-4, 4056.46])

    def test_large_units(self, r, backend):
        kde = KDE(3e4, backend=backend).fit(r.randn(200) * 1e5)
        assert kde.pdf(0) == close([3.331158647e-6])
        assert kde.grid(3, (-1e5, 1e5)).values[1] == close(3.331158647e-6)

    def test_float32_far_from_the_origin(self, r, backend):
        X = (2e5 + r.randn(200, 2)).astype("f4")
        assert KDE(0.3, backend=backend).fit(X).pdf(X[0]) == close([0.03056365])


@pytest.mark.parametrize("method", METHODS)
class TestSamplesWithoutSpread:
    @pytest.mark.parametrize("dtype", ["f8", "f4"])
    def test_dependent_columns(self, method, dtype):
        cause = "one column" if method in ONE_COLUMN else r"columns 0 and 1 .* linearly dependent"
        for seed in range(20):
            x = np.random.RandomState(seed).randn(200)
            with pytest.raises(ValueError, match=cause):
                select_bandwidth(np.c_[x, 3 * x + 1].astype(dtype), method)

    def test_constant_column(self, method):
        with pytest.raises(ValueError, match=r"column 0 .* constant"):
            select_bandwidth(np.full(30, 1e6 + 0.1), method)

    def test_one_row(self, method):
        with pytest.raises(ValueError, match="only 1 row"):
            select_bandwidth([[1.0, 2.0]], method)


def test_a_given_bandwidth_works_on_any_sample(r, backend):
    x = r.randn(200)
    assert KDE(0.5, backend=backend).fit(np.c_[x, 3 * x + 1]).pdf([0, 1]) == close([0.0832699754])
    assert KDE(0.5, backend=backend).fit([[1.0, 2.0]]).pdf([1, 2]) == close([0.6366197724])


class TestTails:
    def test_logs_far_out(self, r, backend):
        kde = KDE(0.1, backend=backend).fit(r.randn(500, 2))
        P = [[-1.5, 5.2], [30, 30]]
        assert kde.logpdf(P) == approx([-441.686766, -79827.45046], abs=1.1e-5, rel=0)
        assert kde.pdf(P) == close([np.exp(-441.686766), 0])

    def test_density_beyond_float32(self, r, backend):
        X = (r.randn(50, 12) * 1e-4).astype("f4")
        kde = KDE(1e-4, backend=backend).fit(X)
        assert kde.logpdf(X[0]) == approx([95.58793], abs=1.1e-5, rel=0)
        assert kde.pdf(X[0]) == approx([3.2607e41], rel=2e-5)

    @pytest.mark.parametrize("route", ["direct", "pruned", "grid"])
    @pytest.mark.parametrize("far", [1e9, 1e15, 1e30, 1e140])
    def test_absurdly_distant_points_disturb_no_others(self, r, backend, route, far):
        X = np.r_[r.randn(700, 2), [[far, -far]]]
        P = np.r_[X[-300:], [[-far, 3.0]]]
        actual = KDE(0.3, backend=backend, algorithm=route).fit(X).logpdf(P)
        np.testing.assert_allclose(actual, oracle.logpdf(X, 0.09 * np.eye(2), P), 1e-13, 1e-5)

    def test_distances_that_overflow(self, r, backend):
        kde = KDE(0.3, backend=backend).fit(r.randn(50, 2))
        assert kde.logpdf([1e300, 0]).tolist() == [-np.inf]
        assert kde.pdf([1e300, 0]).tolist() == [0]
        assert kde.hessian([1e300, 0]).tolist() == [[[0, 0], [0, 0]]]


class TestWeights:
    @pytest.mark.parametrize("method", METHODS)
    def test_rows_of_weight_zero_do_not_count(self, r, method):
        x, w = np.r_[r.randn(100), 50 + r.randn(100)], np.repeat([1.0, 0.0], 100)
        weighted, plain = KDE(method).fit(x, sample_weight=w), KDE(method).fit(x[:100])
        assert weighted.bandwidth_.h == close(plain.bandwidth_.h)
        assert weighted.pdf(x[:5]) == approx(plain.pdf(x[:5]), rel=3e-5)
        assert select_bandwidth(x, "scott", sample_weight=w).h == close([0.4032665])

    def test_negative(self):
        with pytest.raises(ValueError, match="weight 2 is negative"):
            KDE().fit(np.arange(6.0), sample_weight=[1, 1, -2, 1, 1, 1.0])

    def test_all_zero(self):
        with pytest.raises(ValueError, match="weights sum to zero"):
            KDE().fit(np.arange(6.0), sample_weight=np.zeros(6))


@pytest.mark.parametrize("route", ["auto", "pruned", "grid", "scatter"])
class TestGrids:
    def test_nodes_twenty_bandwidths_apart(self, r, backend, route):
        kde = KDE(0.005, backend=backend, algorithm=route).fit(r.randn(500) * 0.02)
        values = kde.grid(101, (-5, 5)).values
        assert values[50:52] == approx([18.67413506, 5.8e-20], abs=1e-5 * 20)

    def test_rows_outside_the_window_count(self, r, backend, route):
        values = (
            KDE(0.3, backend=backend, algorithm=route).fit(r.randn(500)).grid(65, (0, 1)).values
        )
        assert values[[0, -1]] == approx([0.3721777468, 0.2314833593], abs=1e-5 * 0.38)


def test_a_log_grid_sees_between_the_rows(r, backend):
    logs = KDE(0.005, backend=backend).fit(r.randn(500) * 0.02).grid(101, (-5, 5), log=True).values
    assert np.exp(logs[51]) == approx(5.8e-20, rel=0.01, abs=0)


class TestCrossValidation:
    def test_ties_with_an_interior_minimum(self, r, backend):
        chosen = select_bandwidth(np.round(r.randn(300), 1), "ucv", backend=backend)
        assert (chosen.h[0], chosen.notes) == (approx(0.40352, rel=1e-4), ())

    def test_ties_without_one(self, r, backend):
        chosen = select_bandwidth(np.round(r.randn(300) * 2) / 2, "ucv", backend=backend)
        assert 0.25 < chosen.h[0] < 0.6
        assert "Ties were allowed for" in chosen.notes[0]

    def test_one_far_row(self, r, backend):
        h = select_bandwidth(np.r_[r.randn(300), 1e6], "ucv", backend=backend).h
        assert h == approx([0.40821], rel=1e-4)


class TestInput:
    @pytest.mark.parametrize("bad", [-np.inf, np.nan, np.ma.masked])
    def test_missing_values(self, r, bad):
        X = np.ma.array(r.randn(50, 2)) if bad is np.ma.masked else r.randn(50, 2)
        others = np.delete(np.array(X), 7, axis=0)
        X[7, 1] = bad
        with pytest.raises(ValueError, match="row 7, column 1"):
            KDE().fit(X)
        density = KDE(nan_policy="omit").fit(X).pdf(X)
        assert np.isnan(density[7])
        np.testing.assert_array_equal(np.delete(density, 7), KDE().fit(others).pdf(others))

    def test_small_integers(self, backend):
        kde = KDE(4, backend=backend).fit(np.array([3, 10, 250, 255], "u1"))
        assert kde.pdf(np.array([5], "u1")) == close([0.0334196508])

    def test_transposed(self, r):
        with pytest.raises(ValueError, match=r"\(2, 300\).*rows are points.*X\.T"):
            KDE().fit(r.randn(300, 2).T)

    def test_fit_neither_changes_nor_keeps_the_callers_arrays(self, r, backend):
        x, w = r.randn(50), np.arange(1.0, 51)
        before = x.copy()
        kde = KDE(0.5, backend=backend).fit(x, sample_weight=w)
        assert (x == before).all() and (w == np.arange(1.0, 51)).all()
        x += 100
        w[:25] = 0
        assert kde.pdf(0) == close([0.3169854972])


def test_a_million_rows_in_linear_memory(r):
    import tracemalloc

    X = r.randn(1_000_000, 2)
    KDE("normal").fit(X).pdf(X)  # Compilation's memory is not the sum's.
    tracemalloc.start()
    kde = KDE("normal").fit(X)
    density = kde.pdf(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.nbytes
    some = np.r_[np.argsort(density)[:4], 0:4]
    assert density[some] == close(np.exp(oracle.logpdf(X, kde.bandwidth_.H, X[some])))
