import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator
from statsmodels.nonparametric.api import KernelReg

from gpukde import KernelRegression
from gpukde.bandwidth.left_out import LeftOutError, Observations
from gpukde.runtime.settings import Settings


def wave(n, d, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] ** 2 / 4 + random.normal(0, 0.3, n)


def exact(X, y, H, P, degree, weights=1.0):
    """The definition: weighted least squares about each point."""
    found = []
    for z in (X - P[:, None]) @ np.linalg.cholesky(np.linalg.inv(H)):
        squares = (z**2).sum(axis=1)
        roots = np.sqrt(weights * np.exp((squares.min() - squares) / 2))
        design = np.column_stack([np.ones(len(z)), z][: 1 + degree])
        found.append(np.linalg.lstsq(design * roots[:, None], y * roots)[0][0])
    return np.array(found)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("degree", [0, 1])
def test_check_estimator(degree):
    check_estimator(KernelRegression(degree=degree))


@pytest.mark.parametrize(("degree", "kind"), [(0, "lc"), (1, "ll")])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_it_agrees_with_statsmodels(degree, kind):
    X, y = wave(300, 2)
    theirs = KernelReg(y, X, "cc", kind, bw=[0.3, 0.5]).fit(X)[0]
    ours = KernelRegression([0.3, 0.5], degree=degree).fit(X, y).predict(X)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-8)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("algorithm", ["grid", "pruned"])
def test_the_error_is_within_rtol_of_the_range(degree, algorithm):
    X, y = wave(1500, 2)
    weights = np.random.default_rng(1).uniform(0.5, 1.5, len(y))
    H = np.array([[0.1, 0.04], [0.04, 0.2]])
    model = KernelRegression(H, degree=degree, algorithm=algorithm).fit(X, y + 1e4, weights)
    errors = model.predict(X)[:100] - 1e4 - exact(X, y, H, X[:100], degree, weights)
    assert np.abs(errors).max() < 1e-5 * np.ptp(y)


@pytest.mark.parametrize("code", [-1e9, 1e9])
def test_a_wild_y_spoils_only_the_fit_near_it(code):
    X, y = wave(1000, 1)
    y[X.argmax()] = code
    P = np.linspace(-2, 0, 300)[:, None]
    found = KernelRegression(0.2).fit(X, y).predict(P)
    np.testing.assert_allclose(found, exact(X, y, np.array([[0.04]]), P, 1), atol=1e-4)


@pytest.mark.parametrize("degree", [0, 1])
def test_it_is_stable_in_gaps_and_far_away(degree):
    random = np.random.default_rng(0)
    x = np.r_[random.uniform(0, 1, 200), 4, 4.0001, random.uniform(9, 10, 200), 1e7]
    y = np.r_[random.normal(0, 1, 200), -2, 2, random.normal(0, 1, 201)]
    points = np.r_[np.linspace(-5, 15, 500), 4e6, 1e30, -1e300]
    found = KernelRegression(0.1, degree=degree).fit(x[:, None], y).predict(np.c_[points])
    assert np.abs(found).max() < 3
    assert np.abs(exact(x[:, None], y, np.array([[0.01]]), np.array([[4.5]]), 1)) > 1e4


def test_equal_columns_are_no_trouble_in_the_middle_of_a_gap():
    X = np.repeat([[-1.0, -1.0], [1.0, 1.0]], 2, axis=0)
    found = KernelRegression(1e-3).fit(X, [0, 1, 3, 4]).predict([[0, 0]])
    np.testing.assert_allclose(found, 2, atol=1e-6)


def test_a_plane_is_exact_even_between_sparse_rows():
    X = np.random.default_rng(0).lognormal(size=(60, 3))
    P = (X[1:] + X[:-1]) / 2
    found = KernelRegression(0.05).fit(X, X @ [1, -2, 3] + 5).predict(P)
    np.testing.assert_allclose(found, P @ [1, -2, 3] + 5, atol=1e-9)


@pytest.mark.parametrize("degree", [0, 1])
def test_cv_minimises_the_leave_one_out_error(degree):
    X, y = wave(300, 1)
    is_crowded = np.abs(X[:, 0]) < 1.5  # There no slope is damped, so the definition holds.
    X, y = X[is_crowded], y[is_crowded]

    def error(h):
        H = np.array([[h**2]])
        others = 1 - np.eye(len(y))
        fits = [exact(X, y, H, X[i : i + 1], degree, others[i])[0] for i in range(len(y))]
        return np.mean((fits - y) ** 2)

    (h,) = KernelRegression(degree=degree).fit(X, y).bandwidth_.h
    assert error(h) < min(error(h / 1.3), error(h * 1.3))


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("d", [2, 4])
def test_the_criterion_has_the_gradient_that_it_gives(d, degree, backend):
    X, y = wave(250, d)
    weights = np.random.default_rng(1).integers(1, 3, len(y)).astype(float)
    rows = Observations(X, y[:, None], weights, np.ones(len(y)), Settings(backend))
    error = LeftOutError(rows, degree)
    h = np.full(d, 0.4)
    loss, gradient = error.at(h, with_gradient=True)
    moved = [error.at(h * np.exp(1e-6 * axis), with_gradient=False)[0] for axis in np.eye(d)]
    np.testing.assert_allclose(gradient, (np.array(moved) - loss) / 1e-6, atol=1e-5)


def test_cv_smooths_away_idle_columns_and_finds_fine_structure():
    random = np.random.default_rng(0)
    X = np.column_stack([random.random((1000, 2)), np.full(1000, 0.1)])
    y = np.sin(60 * X[:, 0]) + random.normal(0, 0.2, 1000)
    model = KernelRegression().fit(X[:700], y[:700])
    assert model.bandwidth_.h[1] > 30 * model.bandwidth_.h[0]
    assert model.score(X[700:], y[700:]) > 0.88


def test_cv_sees_past_codes_for_missing_values_and_large_offsets():
    X, y = wave(400, 2)
    coded = X.copy()
    coded[:60, 0] = 99999
    assert KernelRegression().fit(coded, y).score(X, y) > 0.8
    assert KernelRegression().fit(X + 1.7e12, y).score(X + 1.7e12, y) > 0.8


def test_repeats_do_not_narrow_the_kernel_and_ties_do_not_widen_it():
    X, y = wave(300, 1)
    once = KernelRegression().fit(X, y).bandwidth_.h
    repeated = KernelRegression().fit(np.tile(X, (6, 1)), np.tile(y, 6)).bandwidth_.h
    np.testing.assert_allclose(repeated, once, rtol=1e-6)

    levels = np.repeat(np.arange(8), 2)
    counts = np.tile([900, 100, 100, 900], 4)
    model = KernelRegression().fit(levels[:, None], np.tile([0, 1], 8), counts=counts)
    np.testing.assert_allclose(model.predict(np.c_[:8]), [0.1, 0.9] * 4, atol=0.02)


def test_frames_missing_values_pickles_and_grid_search():
    X, y = wave(120, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    plain = KernelRegression([0.3, 0.6]).fit(X[1:], y[1:])
    y[0] = np.nan
    model = KernelRegression({"b": 0.6, "a": 0.3}, nan_policy="omit").fit(frame, pd.Series(y))
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(model.predict(frame[["b", "a"]]), plain.predict(X))
    assert model.score(frame, y) == pytest.approx(plain.score(X[1:], y[1:]))
    assert np.isnan(model.predict([[np.nan, 0]])).all()
    search = GridSearchCV(KernelRegression(), {"bandwidth": [0.4, 40]}, cv=3).fit(X[1:], y[1:])
    assert search.best_params_ == {"bandwidth": 0.4}


COLUMN = [[1], [2], [3]]


def test_a_series_is_one_column():
    table = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]})
    model = KernelRegression(1).fit(table.x, table.y)
    np.testing.assert_allclose(model.predict([0.5, 2]), [2, 5])
    assert model.feature_names_in_.tolist() == ["x"]


@pytest.mark.parametrize(
    ("options", "X", "y", "cause"),
    [
        ({}, COLUMN, [1, 2], "X has 3 rows and y has 2"),
        ({}, [1, 2, 3], [1, 2, 3], r"X.reshape\(-1, 1\) if it is one column"),
        ({}, COLUMN, None, "y is None"),
        ({}, COLUMN, [1, np.inf, 2], "y has the value inf in row 1"),
        ({}, pd.DataFrame({"age": [1, np.nan]}), [1, 2], r"X has .* row 1, column 0 \('age'\)"),
        ({}, COLUMN, list("abc"), "y has dtype"),
        ({}, COLUMN, np.ones((3, 2)), "y has 2 columns"),
        ({}, np.ones((0, 2)), [], "not be empty"),
        ({}, np.ones((3, 65)), [1, 2, 3], "up to 64"),
        ({"degree": 2}, COLUMN, [1, 2, 3], "degree is 2"),
        ({"bandwidth": "auto"}, COLUMN, [1, 2, 3], "bandwidth is 'auto'"),
    ],
)
def test_errors_name_the_cause(options, X, y, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        KernelRegression(**options).fit(X, y)
