"""What must not change a result: units, origin, order, layout, tiles and threads."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukde
from gpukde.backends.numba_backend import NumbaBackend
from gpukde.backends.numpy_backend import NumpyBackend
from tests import oracle
from tests.known import assert_matrix_close
from tests.samples import case, mixture, normal_reference

seeds = st.integers(0, 10_000)
routes = st.sampled_from(["auto", "direct", "pruned", "grid"])
samples = st.builds(mixture, st.integers(20, 600), st.integers(1, 3), seeds)


@given(X=samples, route=routes, seed=seeds)
def test_density_follows_units_and_origin(backend, X, route, seed):
    r, H = np.random.default_rng(seed), normal_reference(X)
    units = 10 ** r.uniform(-30, 30, X.shape[1])
    moved = (X + r.uniform(-1e5, 1e5, X.shape[1])) * units
    kde = gpukde.KDE(H * units * units[:, None], backend=backend, algorithm=route).fit(moved)
    actual = kde.logpdf(moved[:30]) + np.log(units).sum()
    np.testing.assert_allclose(actual, oracle.logpdf(X, H, X[:30]), rtol=0, atol=1e-5)


@given(X=samples, route=routes, seed=seeds)
def test_density_ignores_row_order_layout_and_other_queries(backend, X, route, seed):
    r, H = np.random.default_rng(seed), normal_reference(X)
    weights, order = r.exponential(size=len(X)), r.permutation(len(X))
    kde = gpukde.KDE(H, backend=backend, algorithm=route)
    kde.fit(np.asfortranarray(X[order]), sample_weight=weights[order])
    P = np.r_[X[:10], 1e4 * X[:3]]
    P.flags.writeable = False
    actual = kde.logpdf(P[::-1])[::-1][:10]
    np.testing.assert_allclose(actual, oracle.logpdf(X, H, X[:10], weights), rtol=0, atol=1e-5)


@given(seed=seeds, d=st.integers(1, 2), method=st.sampled_from(["silverman", "ucv", "bcv2"]))
def test_selectors_follow_units_origin_and_order(backend, seed, d, method):
    r, X = np.random.default_rng(seed), mixture(120, d, seed)
    units = 10 ** r.uniform(-20, 20, d)
    moved = (r.permutation(X) + 1e4) * units
    H = gpukde.select_bandwidth(moved, method, backend=backend).H / units / units[:, None]
    assert_matrix_close(H, gpukde.select_bandwidth(X, method).H, 2e-3)


@pytest.mark.parametrize("kind", [NumpyBackend, NumbaBackend])
@given(X=samples, leaf=st.sampled_from([8, 24, 64, 200]), leaves=st.integers(1, 3))
def test_tile_size_does_not_matter(kind, X, leaf, leaves):
    H, settings = normal_reference(X) / 9, {"backend": kind.name, "algorithm": "pruned"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "leaf", leaf)
        patch.setattr(kind, "tile", leaf * leaves)
        density = gpukde.KDE(H, **settings).fit(X).logpdf(X)
        (ucv,) = gpukde.criterion(X, "ucv", [H], **settings)
    np.testing.assert_allclose(density, oracle.logpdf(X, H, X), rtol=0, atol=1e-5)
    terms = oracle.criterion_terms(X, "ucv", H)
    assert abs(ucv - terms.sum()) <= 1e-5 * np.abs(terms).max()


@given(
    kind=st.sampled_from(["mixture", "cauchy", "weights", "ties", "tiny"]),
    d=st.integers(1, 3),
    n_jobs=st.sampled_from([2, 3, 7, 40]),
)
def test_threads_do_not_change_a_bit(kind, d, n_jobs):
    X, H, weights = case(kind, 150_000, d)

    def results(n_jobs):
        kde = gpukde.KDE(H, backend="numba", n_jobs=n_jobs).fit(X, sample_weight=weights)
        ucv = gpukde.criterion(X, "ucv", [H], sample_weight=weights, backend="numba", n_jobs=n_jobs)
        normal = gpukde.select_bandwidth(X, "normal", n_jobs=n_jobs).H
        return kde.logpdf(X), kde.pdf(X[:5]), kde.grid(40).values, ucv, normal

    for one, many in zip(results(1), results(n_jobs), strict=True):
        np.testing.assert_array_equal(one, many)


@given(X=samples, seed=seeds, method=st.sampled_from(["normal", "silverman", "ucv", "bcv"]))
def test_counts_are_repeated_rows(backend, X, seed, method):
    X = X[:150]
    counts = np.random.default_rng(seed).choice([0, 1, 3], len(X), p=[0.05, 0.92, 0.03])
    counted = gpukde.KDE(method, backend=backend).fit(X, counts=counts)
    repeated = gpukde.KDE(method).fit(np.repeat(X, counts, axis=0))
    assert_matrix_close(counted.bandwidth_.H, repeated.bandwidth_.H, 2e-3)
    assert counted.bandwidth_.notes == repeated.bandwidth_.notes
