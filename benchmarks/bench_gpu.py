"""The CUDA backend, with host arrays in and out, beside PyTorch, KeOps and the CPU."""

import numpy as np
import pytest

import gpukde
from benchmarks import peers
from gpukde import backends
from tests.samples import mixture, normal_reference

if cause := backends.why_unavailable("cuda"):
    pytest.skip(cause, allow_module_level=True)


@pytest.mark.parametrize("who", ["float32", "float64", "PyTorch", "KeOps"])
@pytest.mark.parametrize("d", [1, 2, 3, 8, 16])
def test_all_pairs(timed, d, who):
    n = 300_000
    X = mixture(n, d)
    H = normal_reference(X)
    if who in ("PyTorch", "KeOps"):
        pytest.importorskip({"PyTorch": "torch", "KeOps": "pykeops"}[who])
    call = {
        "float32": lambda: gpukde.KDE(H, backend="cuda", algorithm="direct").fit(X).pdf(X),
        "float64": lambda: gpukde.KDE(H, backend="cuda", rtol=0).fit(X).pdf(X),
        "PyTorch": lambda: peers.torch_pdf(X, H, X),
        "KeOps": lambda: peers.keops_pdf(X, H, X, np.float32, "GPU"),
    }[who]
    timed(
        f"seconds for 1e12 pairs, from n = m = {n:,}, d = {d}",
        who,
        call,
        error=peers.relative_error(X, H, X, count=8),
        rounds=2,
        scale=1e12 / n**2,
    )


JOBS = {
    "density at own rows": lambda X, backend: gpukde.KDE("normal", backend=backend).fit(X).pdf(X),
    "grid": lambda X, backend: gpukde.KDE("normal", backend=backend).fit(X).grid(),
    "full-matrix UCV": lambda X, backend: gpukde.select_bandwidth(X, "ucv", backend=backend),
}


@pytest.mark.parametrize("backend", ["cuda", "numba"])
@pytest.mark.parametrize("n", [10**4, 10**6, 10**7])
@pytest.mark.parametrize("job", JOBS)
def test_two_dimensions(timed, job, n, backend):
    X = mixture(n, 2)
    error = peers.relative_error(X, normal_reference(X), X, count=4) if "own" in job else None
    timed(
        f"{job}, n = {n:.0e}, d = 2", backend, lambda: JOBS[job](X, backend), error=error, rounds=3
    )


@pytest.mark.parametrize(
    ("job", "n"), [("density at own rows", 10**6), ("full-matrix UCV", 200_000)]
)
def test_five_dimensions(timed, job, n):
    X = mixture(n, 5)
    timed(f"{job}, n = {n:.0e}, d = 5", "cuda", lambda: JOBS[job](X, "cuda"), rounds=2)


def test_ucv_curve(timed):
    X, h = mixture(10**6, 2), np.geomspace(0.03, 0.2, 32)
    timed(
        "all-pairs UCV at 32 bandwidths, n = 1e6, d = 2",
        "cuda",
        lambda: gpukde.criterion(X, "ucv", h, backend="cuda", algorithm="direct"),
        rounds=1,
    )
