"""Data frames, and the arrays of JAX, PyTorch and CuPy."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gpukde
from tests.cuda_host import arrays
from tests.samples import mixture

X = mixture(300, 2)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_reach_errors_plots_and_marginals(frame):
    from matplotlib import pyplot

    table = frame({"a": X[:, 0], "b": X[:, 1]})
    kde = gpukde.KDE().fit(table)
    np.testing.assert_array_equal(kde.pdf(table), gpukde.KDE().fit(X).pdf(X))
    assert (
        gpukde.plot.contour(kde).get_ylabel()
        == gpukde.plot.curve(kde.marginal("b")).get_xlabel()
        == "b"
    )
    assert gpukde.plot.curve(gpukde.KDE().fit(table["a"])).get_xlabel() == "a"
    pyplot.close("all")
    gaps = frame({"a": [1, 2, 4], "b": [1, None, 3]})
    with pytest.raises(ValueError, match=r"row 1, column 1 \('b'\)"):
        gpukde.KDE(1).fit(gaps.convert_dtypes() if frame is pd.DataFrame else gaps)


@pytest.mark.parametrize("library", ["jax.numpy", "torch"])
def test_host_arrays_come_back_as_they_went_in(library):
    given = pytest.importorskip(library).asarray(X.astype("f4"))
    if library == "torch":
        given.requires_grad_()
    kde, plain = gpukde.KDE().fit(given), gpukde.KDE().fit(X.astype("f4"))
    for call in (
        (lambda k, P: k.pdf(P)),
        (lambda k, P: k.hessian(P)),
        (lambda k, P: k.grid(9).values),
    ):
        assert isinstance(call(kde, given), type(given))
        np.testing.assert_allclose(call(kde, given), call(plain, X.astype("f4")), rtol=1e-6)
    assert isinstance(kde.pdf(X), np.ndarray) and isinstance(
        gpukde.find_modes(kde).labels, type(given)
    )


def test_cuda_arrays_stay_on_the_device(gpu, downloads):
    (up, down), rows = gpu, mixture(70_000, 2).astype("f4")
    weights = np.random.default_rng(0).exponential(size=len(rows))
    kde = gpukde.KDE("normal").fit(up(rows), sample_weight=up(weights))
    found = kde.pdf(up(rows)), kde.hessian(up(rows[:900])), kde.grid(40).values
    assert 0 < max(downloads) < 2500
    plain = gpukde.KDE("normal").fit(rows, sample_weight=weights)
    for ours, expected in zip(
        found, (plain.pdf(rows), plain.hessian(rows[:900]), plain.grid(40).values), strict=True
    ):
        np.testing.assert_allclose(down(ours), expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("method", ["auto", "ucv", "silverman", "likelihood"])
def test_selectors_on_cuda_arrays(gpu, method):
    rows = np.r_[X, X[:60], [[40, np.nan], [90, 0]]]
    rows[::4, 0] = 0
    chosen = gpukde.select_bandwidth(gpu[0](rows), method, nan_policy="omit")
    expected = gpukde.select_bandwidth(rows, method, nan_policy="omit")
    np.testing.assert_allclose(chosen.H, expected.H, rtol=2e-3)


def test_everything_else_takes_cuda_arrays_through_the_host(gpu):
    up, down = gpu
    kde, plain = gpukde.KDE(0.5).fit(up(X)), gpukde.KDE(0.5).fit(X)
    np.testing.assert_allclose(down(kde.cdf(up(X[:3]))), plain.cdf(X[:3]), atol=1e-9)
    np.testing.assert_allclose(
        down(plain.logpdf(up(X))), pickle.loads(pickle.dumps(kde)).logpdf(X), atol=2e-5
    )
    compact = gpukde.KDE(0.5, kernel="triangle")
    np.testing.assert_allclose(down(compact.fit(up(X)).pdf(up(X))), compact.fit(X).pdf(X))
    assert (down(gpukde.find_populations(up(X)).labels) == gpukde.find_populations(X).labels).all()
    with pytest.raises(ValueError, match="weight 2 is negative"):
        gpukde.KDE(1).fit(up(X[:3]), sample_weight=[1, 0, -1])
    with pytest.raises(ValueError, match="P has the value nan in row 1"):
        kde.pdf(up(np.array([[0, 0], [0, np.nan]])))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_default_window_leaves_the_rows_on_the_device(gpu, weighted):
    r = np.random.default_rng(0)
    rows = r.standard_cauchy((300_000, 1))
    weights = r.exponential(size=len(rows)) if weighted else None
    kde = gpukde.KDE(0.1).fit(gpu[0](rows), sample_weight=weights)
    arrays.downloads[:] = []
    (nodes,) = kde.grid(2).axes
    assert max(arrays.downloads, default=0) < 70_000
    (expected,) = gpukde.KDE(0.1).fit(rows, sample_weight=weights).grid(2).axes
    np.testing.assert_array_equal(nodes, expected)
