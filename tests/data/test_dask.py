"""Dask collections give the results that arrays do."""

import os
import pickle
import signal
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import gpukde
from gpukde.backends import cuda_backend
from gpukde.data import foreign
from gpukde.engine.derived import dask_points
from tests import oracle
from tests.known import assert_matrix_close
from tests.samples import case, mixture


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster, one_thread):
    with dask.config.set(scheduler=cluster.get):
        yield cluster


def unevenly(X):
    """With empty blocks, one of a single row, and columns in blocks of their own."""
    n = len(X)
    return da.from_array(
        X, ((0, 1, n // 3, 0, n - n // 3 - 1, 0), *[(1,) * d for d in X.shape[1:]])
    )


@pytest.mark.parametrize(
    ("kind", "d"), [("mixture", 1), ("weights", 2), ("cauchy", 2), ("clusters", 2), ("mixture", 5)]
)
def test_densities(kind, d, monkeypatch):
    X, H, weights = case(kind, 6000 if d < 5 else 1500, d)
    order = np.argsort(X[:, 0])
    X, weights = X[order], None if weights is None else weights[order]
    if kind == "clusters" or d == 5:  # Then too many points are left over to gather.
        monkeypatch.setattr(dask_points, "MOST_GATHERED", -6000)
    kde = gpukde.KDE(H).fit(
        unevenly(X), sample_weight=None if weights is None else da.from_array(weights, 999)
    )
    P = np.r_[X[::3], X[:2] - 50]
    lazy, exact = kde.logpdf(unevenly(P)), oracle.logpdf(X, H, P, weights)
    assert isinstance(lazy, da.Array) and lazy.shape == exact.shape
    np.testing.assert_allclose(lazy.compute(), exact, atol=1e-5, rtol=1e-12)
    np.testing.assert_allclose(kde.pdf(P[:50]), np.exp(exact[:50]), rtol=1e-5)
    axes, values = kde.grid(4, [(-2, 2)] * d)
    exact = np.exp(oracle.logpdf(X, H, oracle.nodes(axes), weights))
    np.testing.assert_allclose(values.ravel(), exact, atol=1e-5 * exact.max())


@pytest.mark.parametrize(
    ("kind", "n", "d", "method"),
    [
        ("mixture", 20_000, 1, "plugin"),
        ("weights", 20_000, 1, "silverman"),
        ("cauchy", 20_000, 2, "ucv"),
        ("clusters", 20_000, 1, "ucv"),
        ("outlier", 5000, 2, "auto"),
        ("ties", 5000, 2, "auto"),
        ("mixture", 400, 4, "ucv"),
    ],
)
def test_bandwidths(kind, n, d, method):
    X, _, weights = case(kind, n, d)
    ours, expected = (
        gpukde.select_bandwidth(each, method, sample_weight=weights) for each in (unevenly(X), X)
    )
    assert_matrix_close(ours.H, expected.H, 1e-10 if method == "silverman" else 2e-3)


def test_piles_repeats_and_missing_values_in_a_frame():
    X = mixture(900, 2)[np.random.default_rng(0).integers(900, size=1500)]
    X[::5, 0], X[703, 1] = 0, np.nan
    frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]), npartitions=4)
    with pytest.raises(ValueError, match=r"row 703, column 1 \('b'\)"):
        gpukde.KDE().fit(frame)
    ours, expected = (gpukde.KDE(nan_policy="omit").fit(each) for each in (frame, X))
    assert_matrix_close(ours.bandwidth_.H, expected.bandwidth_.H, 2e-3)
    assert ours.bandwidth_.notes == expected.bandwidth_.notes != ()
    same = gpukde.KDE(ours.bandwidth_, nan_policy="omit").fit(X)
    for lazy in ours.pdf(frame), same.pdf(frame):
        np.testing.assert_allclose(lazy.compute(), same.pdf(X), rtol=2e-5)
    assert same.hessian(frame).compute().shape == (1500, 2, 2)


def test_derivatives_and_modes_need_no_gathering():
    X = mixture(300, 2)
    ours, plain = gpukde.KDE(0.5).fit(unevenly(X)), gpukde.KDE(0.5).fit(X)
    np.testing.assert_allclose(ours.gradient(unevenly(X)).compute(), plain.gradient(X), atol=1e-6)
    labels = gpukde.find_modes(ours).labels
    np.testing.assert_array_equal(labels.compute(), gpukde.find_modes(plain).labels)


def test_what_would_gather_the_rows_is_refused():
    X = unevenly(mixture(300, 2))
    kde = gpukde.KDE().fit(X)
    for call in lambda: gpukde.select_bandwidth(X, "likelihood"), lambda: pickle.dumps(kde):
        with pytest.raises(TypeError, match="would gather a Dask collection"):
            call()
    with pytest.raises(ValueError, match="count 200 is not whole"):
        gpukde.KDE().fit(X, counts=np.where(np.arange(300) == 200, 0.5, 1))


def test_on_two_worker_processes(client):
    X = mixture(20_000, 2) + 9 * (np.arange(20_000) % 4 == 0)[:, None]
    counts, given = np.arange(20_000) % 3, unevenly(X)
    H = gpukde.select_bandwidth(X, "ucv").H
    assert_matrix_close(gpukde.select_bandwidth(given, "ucv").H, H, 2e-3)
    np.testing.assert_allclose(
        gpukde.KDE(H).fit(given).pdf(given).compute(), gpukde.KDE(H).fit(X).pdf(X), rtol=2e-5
    )
    ours, expected = (
        gpukde.significance(each, 30, bandwidth=0.5, counts=counts) for each in (given, X)
    )
    statistics = (each.curvature_statistic[expected.tested] for each in (ours, expected))
    np.testing.assert_allclose(*statistics, rtol=1e-3, atol=1e-3)
    assert (ours.modal_region == expected.modal_region).all()
    ours, expected = (
        gpukde.find_populations(each, bandwidth=0.5, counts=counts) for each in (given, X)
    )
    np.testing.assert_allclose(ours.shares, expected.shares, atol=1e-4)
    np.testing.assert_allclose(ours.centers, expected.centers, atol=1e-3)
    assert (
        isinstance(ours.labels, da.Array)
        and (ours.labels.compute() == expected.labels).mean() > 0.9999
    )


def test_killing_a_worker_changes_nothing(client):
    X = mixture(4000, 2)

    def slowly(block):
        time.sleep(0.1)
        return block

    kde = gpukde.KDE(0.3).fit(da.from_array(X, (250, 2)).map_blocks(slowly, meta=X[:0]))
    victim = next(iter(client.run(os.getpid).values()))
    killer = threading.Timer(0.4, os.kill, (victim, signal.SIGKILL))
    killer.start()
    values = kde.grid(20).values
    assert not killer.is_alive()
    np.testing.assert_allclose(
        values, gpukde.KDE(0.3).fit(X).grid(20).values, atol=2e-5 * values.max()
    )
    assert victim not in client.run(os.getpid).values()


@pytest.mark.parametrize("kind", ["cauchy", "clusters"])
def test_the_default_window(kind):
    X, H, _ = case(kind, 6000, 2)
    axes = gpukde.KDE(H).fit(unevenly(X)).grid(2).axes
    np.testing.assert_array_equal(axes, gpukde.KDE(H).fit(X).grid(2).axes)
    assert np.ptp(axes[0]) < 200


def test_every_pair_is_summed_at_points_in_dask():
    X = mixture(3000, 2)
    kde = gpukde.KDE(0.05, rtol=0).fit(unevenly(X))
    with dask.config.set(scheduler="synchronous"), gpukde.explain() as steps:
        kde.pdf(unevenly(X)).compute()
    assert {step.route for step in steps} == {"direct"}


@pytest.mark.parametrize("is_sample_in_dask", [False, True])
def test_densities_at_blocks_on_a_gpu_stay_there(in_gpu_blocks, downloads, is_sample_in_dask):
    cupy = cuda_backend.load_cupy()
    X, H, _ = case("mixture", 3002, 2)
    kde = gpukde.KDE(H, algorithm="grid").fit(in_gpu_blocks(X) if is_sample_in_dask else X)
    P = X[:2002] + 0.01
    blocks = da.from_array(P, (1001, 2)).map_blocks(cupy.asarray, meta=cupy.zeros((0, 2)))
    found = dask.compute(*kde.logpdf(blocks).to_delayed().ravel())
    assert not {1001, 2002} & set(downloads) and all(map(foreign.is_on_gpu, found))
    logs = np.concatenate([cupy.asnumpy(block) for block in found])
    np.testing.assert_allclose(logs[::40], oracle.logpdf(X, H, P[::40]), atol=1e-5)
