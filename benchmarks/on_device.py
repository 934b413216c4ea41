"""Checks that need a real GPU and large inputs. `scripts/gpu_check.py` runs it."""

import gc
import time

import numpy as np
import pytest

import gpukde
from benchmarks.device import IS_REHEARSAL, cupy_or_skip, sized
from gpukde.backends import cuda_backend
from gpukde.backends.cuda_backend import CudaBackend
from tests import oracle
from tests.samples import case

cupy = cupy_or_skip()


def check(sample, P, count=12, backend="cuda", **settings):
    """The log density at P, against float64 at its lowest values and at both ends."""
    X, H, weights = sample
    logs = gpukde.KDE(H, backend=backend, **settings).fit(X, sample_weight=weights).logpdf(P)
    assert np.isfinite(logs).all()
    some = np.r_[np.argpartition(logs, count)[: count // 3], -(count // 3) : count // 3]
    exact = oracle.logpdf(X, H, P[some], weights)
    np.testing.assert_allclose(logs[some], exact, rtol=1e-13, atol=1e-5)


@pytest.mark.parametrize(("kind", "d"), [("cauchy", 1), ("weights", 2), ("lognormal", 3)])
def test_the_contract_at_ten_million_rows(kind, d):
    sample = case(kind, sized(10**7), d)
    check(sample, sample.X, count=6)


@pytest.mark.parametrize("algorithm", ["direct", "pruned"])
def test_more_pairs_than_32_bits_count(algorithm):
    sample = case("mixture", sized(100_000), 2)
    check(sample, sample.X, algorithm=algorithm)
    ours, cpu = (
        gpukde.criterion(sample.X, "ucv", [sample.H], **settings)
        for settings in ({"backend": "cuda", "algorithm": algorithm}, {"backend": "numba"})
    )
    np.testing.assert_allclose(ours, cpu, rtol=4e-5)  # Each is within 1e-5 of twice the value.


@pytest.mark.parametrize("algorithm", ["direct", "grid"])
def test_more_than_65535_blocks(algorithm):
    P = np.random.default_rng(0).normal(size=(sized(70_000 * CudaBackend.tile), 1))
    check(case("mixture", 1000, 1), P, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ["pruned", "grid"])
def test_another_stream(algorithm):
    sample = case("mixture", sized(300_000), 2)
    with cupy.cuda.Stream(non_blocking=True):
        check(sample, sample.X, algorithm=algorithm)


@pytest.mark.parametrize(("backend", "share"), [("cuda", 0.9), ("auto", 1e-4)])
def test_a_capped_pool(backend, share):
    """With room for most of the rows the job runs in pieces. With none, "auto" takes the CPU."""
    sample = case("mixture", sized(4 * 10**6), 2)
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(size=pool.used_bytes() + int(share * sample.X.nbytes) * (1 + IS_REHEARSAL))
    try:
        check(sample, sample.X[:: 1 + 20 * IS_REHEARSAL], count=3, backend=backend)
    finally:
        pool.set_limit(size=0)
    check(sample, sample.X, count=3)  # The failures left nothing broken.


def test_the_plan_cache_is_capped():
    backend = CudaBackend()
    for side in range(3000, 3080, 10):  # Awkward lengths need large work areas.
        backend.rfftn(cupy.ones((sized(side), sized(side))))
    assert cupy.fft.config.get_plan_cache().get_curr_memsize() <= cuda_backend.MOST_PLAN_BYTES


def test_dask_blocks_stay_on_the_device():
    import dask.array as da

    X, H, _ = case("mixture", sized(4 * 10**6), 2)
    blocks = da.from_array(X, (len(X) // 4, 2)).map_blocks(cupy.asarray, meta=cupy.zeros((0, 2)))
    first = gpukde.KDE(H).fit(blocks).logpdf(blocks).to_delayed()[0].compute()
    np.testing.assert_allclose(cupy.asnumpy(first[:4]), oracle.logpdf(X, H, X[:4]), atol=1e-5)


def density(**settings):
    return lambda X, H: gpukde.KDE(H, backend="cuda", **settings).fit(X).pdf(X)


@pytest.mark.parametrize(
    ("d", "call"),
    [
        (2, density()),
        (2, density(rtol=0)),
        (3, density(kernel="biweight")),
        (8, density()),
        (64, density(algorithm="matmul")),
        (2, lambda X, H: gpukde.criterion(X, "ucv", [H], backend="cuda", algorithm="direct")),
    ],
)
def test_no_launch_nears_a_watchdog_or_holds_up_ctrl_c(monkeypatch, d, call):
    """Ctrl-C is seen once the host has waited, so the gaps between waits bound both."""
    X, H, _ = case("mixture", sized(10**6 if d < 64 else 10**5), d)
    wait = CudaBackend.wait
    times = []

    def timed(backend):
        wait(backend)
        times.append(time.perf_counter())

    call(X, H)  # Compiles the kernels.
    monkeypatch.setattr(CudaBackend, "wait", timed)
    times.append(time.perf_counter())
    call(X, H)
    assert np.diff([*times, time.perf_counter()]).max() < 1 + 60 * IS_REHEARSAL
