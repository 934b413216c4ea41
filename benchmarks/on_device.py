"""Checks that need a real GPU and large inputs. `scripts/gpu_check.py` runs it."""

import time

import cupy
import numpy as np
import pytest

import gpukde
from gpukde.backends.cuda_backend import CudaBackend
from tests import oracle
from tests.samples import case


def check(sample, P, count=12, **settings):
    """The log density at P, against float64 at its lowest values and at both ends."""
    X, H, weights = sample
    logs = gpukde.KDE(H, backend="cuda", **settings).fit(X, sample_weight=weights).logpdf(P)
    assert np.isfinite(logs).all()
    some = np.r_[np.argpartition(logs, count)[: count // 3], -(count // 3) : count // 3]
    exact = oracle.logpdf(X, H, P[some], weights)
    np.testing.assert_allclose(logs[some], exact, rtol=1e-13, atol=1e-5)


@pytest.mark.parametrize(("kind", "d"), [("cauchy", 1), ("weights", 2), ("lognormal", 3)])
def test_the_contract_at_ten_million_rows(kind, d):
    sample = case(kind, 10**7, d)
    check(sample, sample.X, count=6)


@pytest.mark.parametrize("algorithm", ["direct", "pruned"])
def test_more_pairs_than_32_bits_count(algorithm):
    sample = case("mixture", 100_000, 2)
    check(sample, sample.X, algorithm=algorithm)
    ours, cpu = (
        gpukde.criterion(sample.X, "ucv", [sample.H], **settings)
        for settings in ({"backend": "cuda", "algorithm": algorithm}, {"backend": "numba"})
    )
    np.testing.assert_allclose(ours, cpu, rtol=4e-5)  # Each is within 1e-5 of twice the value.


@pytest.mark.parametrize("algorithm", ["direct", "grid"])
def test_more_than_65535_blocks(algorithm):
    P = np.random.default_rng(0).normal(size=(70_000 * CudaBackend.tile, 1))
    check(case("mixture", 1000, 1), P, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ["pruned", "grid"])
def test_another_stream(algorithm):
    sample = case("mixture", 300_000, 2)
    with cupy.cuda.Stream(non_blocking=True):
        check(sample, sample.X, algorithm=algorithm)


def test_a_capped_pool_is_enough_or_says_so():
    sample, pool = case("mixture", 4 * 10**6, 2), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + sample.X.nbytes // 2)
    try:
        check(sample, sample.X, count=3)
    except MemoryError as error:
        assert "out of memory" in str(error).lower()
    finally:
        pool.set_limit(size=0)
    check(sample, sample.X, count=3)  # The failure left nothing broken.


@pytest.mark.parametrize(("d", "rtol"), [(2, 1e-5), (2, 0), (8, 1e-5)])
def test_no_launch_nears_a_watchdogs_two_seconds(monkeypatch, d, rtol):
    X, H, _ = case("mixture", 10**6, d)
    kde, launch, times = gpukde.KDE(H, backend="cuda", rtol=rtol).fit(X), CudaBackend._launch, []

    def timed(*arguments):
        began = time.perf_counter()
        launch(*arguments)
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - began)

    kde.pdf(X)  # Compiles the kernels.
    monkeypatch.setattr(CudaBackend, "_launch", timed)
    kde.pdf(X)
    assert 0 < max(times) < 1
