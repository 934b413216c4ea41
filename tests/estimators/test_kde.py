"""The estimator's interface: shapes, spellings, and errors that say what to do."""

import pickle
import sys

import numpy as np
import pytest

import gpukde
from gpukde import KDE
from gpukde.backends import cuda_backend
from tests import oracle
from tests.samples import mixture, normal_reference

X = mixture(80, 2)


@pytest.mark.parametrize(
    ("bandwidth", "H"),
    [
        (0.5, [[0.25, 0], [0, 0.25]]),
        ([0.5, 2], [[0.25, 0], [0, 4]]),
        ([[1, 0.5], [0.5, 2]], [[1, 0.5], [0.5, 2]]),
        (gpukde.Bandwidth(np.diag([2.0, 3.0])), [[2, 0], [0, 3]]),
    ],
)
def test_spellings_of_a_bandwidth(backend, bandwidth, H):
    kde = KDE(bandwidth, backend=backend).fit(X)
    assert kde.bandwidth_.H.tolist() == H
    np.testing.assert_allclose(kde.logpdf(X), oracle.logpdf(X, np.array(H), X), rtol=0, atol=1e-5)


@pytest.mark.parametrize("m", [0, 1, 5])
def test_shapes(backend, m):
    kde, P = KDE(backend=backend).fit(X), X[:m]
    assert kde.pdf(P).shape == kde.logpdf(P).shape == kde.derivative(P, (2, 1)).shape == (m,)
    assert (kde.gradient(P).shape, kde.hessian(P).shape) == ((m, 2), (m, 2, 2))
    assert KDE(backend=backend).fit(X[:, 0]).pdf(P[:, 0]).shape == (m,)


@pytest.mark.parametrize("order", [(0, 0, 0), (3, 0, 0), (2, 1, 1), (0, 4, 2)])
@pytest.mark.parametrize("route", ["direct", "grid"])
def test_any_derivative(backend, order, route):
    X = mixture(100, 3)
    kde = KDE("normal", backend=backend, algorithm=route).fit(X)
    exact = oracle.derivative(X, kde.bandwidth_.H, X, np.repeat(range(3), order))
    assert np.abs(kde.derivative(X, order) - exact).max() <= 1e-5 * np.abs(exact).max()


def test_a_derivative_that_is_small_beside_the_density(backend):
    # The estimate is smooth over a hundred bandwidths, so its curvature is tiny in their units.
    x = np.linspace(0, 1, 2000)[:, None]
    weights = np.exp(-((x[:, 0] - 0.5) ** 2) * 50)
    H, P = np.array([[1e-6]]), x[::7]
    kde = KDE(H, backend=backend, algorithm="grid").fit(x, sample_weight=weights)
    exact = oracle.derivative(x, H, x, [0, 0], weights)
    assert np.abs(kde.hessian(P)[:, 0, 0] - exact[::7]).max() <= 1e-5 * np.abs(exact).max()


@pytest.mark.parametrize("d", [13, 40])
def test_many_dimensions(backend, d):
    X = mixture(300, d)
    H = normal_reference(X)
    kde = KDE(H, backend=backend).fit(X)
    np.testing.assert_allclose(kde.logpdf(X + 0.1), oracle.logpdf(X, H, X + 0.1), rtol=0, atol=1e-5)


def test_grid_axes_and_indexing(backend):
    kde = KDE(0.4, backend=backend).fit(X)
    axes, values = kde.grid((4, 1), [(-1, 2), (0.5, 3)], order=(1, 0))
    assert [axis.tolist() for axis in axes] == [[-1, 0, 1, 2], [0.5]]
    exact = oracle.derivative(X, kde.bandwidth_.H, oracle.nodes(axes), [0]).reshape(4, 1)
    np.testing.assert_allclose(values, exact, atol=1e-5 * np.abs(exact).max())


def test_the_default_grid_holds_all_the_mass():
    axes, values = KDE().fit(X).grid()
    assert values.shape == (256, 256)
    assert values.sum() * np.diff(axes[0])[0] * np.diff(axes[1])[0] == pytest.approx(1, abs=1e-4)


def test_a_used_estimator_can_go_to_another_process(backend):
    kde = KDE(backend=backend).fit(X)
    density = kde.pdf(X)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(kde)).pdf(X), density, rtol=1e-12)


def test_explain_says_what_was_picked_and_why():
    big = mixture(100_000, 2)
    with gpukde.explain() as steps:
        KDE(0.2, backend="numba").fit(big).pdf(big)
    assert (steps[0].route, steps[0].sources, steps[0].targets) == ("grid", 100_000, 100_000)
    assert min(steps[0].estimates, key=steps[0].estimates.get) == "grid"
    assert str(steps).startswith("grid on numba in float64, 100,000 rows")
    count = len(steps)
    KDE().fit(X).pdf(X)
    assert len(steps) == count


def test_the_environment_names_the_default_backend(monkeypatch):
    monkeypatch.setenv("GPUKDE_BACKEND", "numba")
    with gpukde.explain() as steps:
        KDE(1).fit(X).pdf(X)
        KDE(1, backend="numpy").fit(X).pdf(X)
    assert [step.backend for step in steps] == ["numba", "numpy"]
    monkeypatch.setenv("GPUKDE_BACKEND", "gpu")
    with pytest.raises(ValueError, match="GPUKDE_BACKEND is 'gpu'"):
        KDE().fit(X).pdf(X)


def test_a_named_backend_never_falls_back(monkeypatch):
    def missing():
        raise ModuleNotFoundError(name="cupy")

    monkeypatch.setattr(cuda_backend, "load_cupy", missing)
    with pytest.raises(ValueError, match=r"'cuda' is unavailable.*cuda12 or cuda13"):
        KDE(backend="cuda").fit(X)


def test_cupy_is_not_imported_without_a_driver(monkeypatch):
    def missing(name):
        raise OSError(name)

    monkeypatch.setattr(cuda_backend.ctypes, "CDLL", missing)
    monkeypatch.setitem(sys.modules, "cupy", None)  # Importing it would give another message.
    assert "no NVIDIA driver" in cuda_backend.why_unavailable()


def fitted(**settings):
    return KDE(0.5, **settings).fit(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KDE().pdf(X), "call fit"),
        (lambda: KDE().fit([]), "X is empty"),
        (lambda: KDE().fit(np.zeros((3, 2, 2))), r"X has shape \(3, 2, 2\)"),
        (lambda: KDE().fit([[1, 2], [3]]), "X must be a rectangular array"),
        (lambda: KDE().fit(["1", "b"]), "X has dtype"),
        (lambda: KDE().fit([1j, 2]), "X has dtype complex"),
        (lambda: KDE().fit([1.0, None, 2.0]), "row 1, column 0"),
        (lambda: KDE(1, nan_policy="omit").fit([np.nan]), "no row that is finite"),
        (lambda: KDE().fit(X * 1e200), "rescale the data"),
        (lambda: KDE().fit(X, sample_weight=[1, 2]), r"sample_weight has shape \(2,\)"),
        (lambda: KDE().fit([1, 2], sample_weight=[1, np.nan]), "weight 1 is not finite"),
        (lambda: KDE().fit([1, 2], sample_weight=[1, 1e-20]), "only 1 row of X has any weight"),
        (lambda: KDE().fit([1, 2], counts=[1, 0.5]), "count 1 is not whole.*sample_weight"),
        (lambda: KDE().fit([1, 2], counts=[1, 1], sample_weight=[1, 1]), "only one of them"),
        (lambda: KDE(0).fit(X), "bandwidth is 0.0; it must be positive"),
        (lambda: KDE([1, -1]).fit(X), "must be positive"),
        (lambda: KDE(np.nan).fit(X), "finite"),
        (lambda: KDE(1e-200).fit(X), "rescale"),
        (lambda: KDE([1, 1, 1]).fit(X), r"bandwidth has shape \(3,\)"),
        (lambda: KDE([[1, 0.5], [0, 1]]).fit(X), "not symmetric"),
        (lambda: KDE([[1, 2], [2, 1]]).fit(X), "not positive definite"),
        (lambda: KDE("best").fit(X), "method is 'best'; use one of 'auto'"),
        (lambda: KDE(form="round").fit(X), "form is 'round'"),
        (lambda: KDE(kernel="box").fit(X), "kernel is 'box'"),
        (lambda: fitted(backend="tpu"), "backend is 'tpu'"),
        (lambda: fitted(rtol=-1), "rtol is -1"),
        (lambda: fitted(rtol="small"), "rtol is 'small'"),
        (lambda: fitted(n_jobs=0), "n_jobs is 0"),
        (lambda: fitted(nan_policy="skip"), "nan_policy is 'skip'"),
        (lambda: fitted(algorithm="scatter").pdf(X), "algorithm='scatter' serves only grid"),
        (lambda: fitted(algorithm="grid", rtol=0).pdf(X), "rtol=0 sums every pair"),
        (lambda: KDE(1, algorithm="grid").fit(np.eye(4)).pdf(np.eye(4)), "at most 3 dimensions"),
        (lambda: fitted().pdf(X.T), r"P has shape \(2, 80\).*P\.T"),
        (lambda: fitted().pdf([1, 2, 3]), r"P has shape \(3,\)"),
        (lambda: fitted().pdf([[0, 0], [np.inf, 0]]), "P has the value inf in row 1, column 0"),
        (lambda: fitted().derivative(X, 1), "order is 1; give 2"),
        (lambda: fitted().derivative(X, (9, 0)), "at most 8"),
        (lambda: fitted().grid(0), "size is 0"),
        (lambda: fitted().grid(2.5), "size is 2.5"),
        (lambda: fitted().grid(5, (0, 1)), "window has shape"),
        (lambda: fitted().grid(5, [(0, 1), (1, 0)]), r"window 1 is \(1.0, 0.0\)"),
        (lambda: fitted().grid(order=(1, 0), log=True), "not both"),
        (lambda: fitted().grid(10**6), r"1000000 x 1000000 .* 80,000 GB"),
        (lambda: gpukde.criterion(X, "scott", [1]), "method is 'scott'"),
        (lambda: gpukde.criterion(X, "ucv", 1), "bandwidths must hold"),
        (lambda: gpukde.criterion(X, "ucv", [1, -1]), r"bandwidths\[1\]"),
        (lambda: gpukde.contour_levels(fitted(), [50]), "shares between 0 and 1"),
        (lambda: gpukde.contour_levels(fitted(), [0.5], of="rows"), "of is 'rows'"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
