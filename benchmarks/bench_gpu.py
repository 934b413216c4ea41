"""The CUDA backend against its targets for an H100, beside PyTorch, KeOps and the CPU."""

import os
import subprocess
import sys
from functools import cache, partial

import numpy as np
import pytest

import gpukde
from benchmarks import peers
from benchmarks.device import IS_REHEARSAL, cupy_or_skip, peer_or_skip, sized
from benchmarks.everything import learning
from benchmarks.everything.cases import Case, skewed
from benchmarks.everything.clocks import best_of
from benchmarks.everything.jobs import JOBS
from gpukde.backends import cards
from gpukde.data import foreign
from tests.samples import mixture, normal_reference

cupy = cupy_or_skip()


def own_rows(X, H, **settings):
    """Returns once the GPU has finished, which reading one value ensures."""
    density = gpukde.KDE(H, backend="cuda", **settings).fit(X).pdf(X)
    float(density[-1])
    return density


def error_of(X, H):
    return lambda density: peers.relative_error(X, H, X, count=4)(foreign.to_host(density))


@pytest.mark.parametrize("who", ["float32", "float64", "PyTorch", "KeOps"])
@pytest.mark.parametrize("d", [1, 2, 3, 8, 16, 64])
def test_all_pairs(timed, d, who):
    n = sized(500_000 if d <= 16 else 100_000)
    X = mixture(n, d)
    H, rows = normal_reference(X), cupy.asarray(X)
    if who in ("PyTorch", "KeOps"):
        peer_or_skip({"PyTorch": "torch", "KeOps": "pykeops"}[who])
    call, target = {
        "float32": (lambda: own_rows(rows, H, algorithm="direct"), "<= 0.303 s" * (d <= 3)),
        "float64": (lambda: own_rows(rows, H, rtol=0), "<= 1.67 s" * (d <= 3)),
        "PyTorch": (lambda: peers.torch_pdf(X, H, X), ""),
        "KeOps": (lambda: peers.keops_pdf(X, H, X, np.float32, "GPU"), ">= 1"),
    }[who]
    group = f"seconds for 1e12 pairs, from n = m = {n:,}, d = {d}"
    timed(
        group, who, call, error=error_of(X, H), target=target or None, rounds=2, scale=1e12 / n**2
    )


@pytest.mark.parametrize("where", ["device", "host"])
@pytest.mark.parametrize(("n", "limit"), [(10**6, 0.005), (10**7, 0.02)])
def test_own_rows(timed, n, limit, where):
    X = mixture(sized(n), 2)
    H, rows = normal_reference(X), cupy.asarray(X) if where == "device" else X
    group, target = f"own rows, n = {n:.0e}, d = 2", f"<= {limit} s" if where == "device" else None
    timed(group, f"{where} arrays", lambda: own_rows(rows, H), error=error_of(X, H), target=target)


@pytest.mark.parametrize("who", ["gpukde", "KeOps"])
def test_own_rows_in_five_dimensions(timed, who):
    X, group = mixture(sized(10**6), 5), "own rows, n = 1e6, d = 5"
    H, rows = normal_reference(X), cupy.asarray(X)
    if who == "gpukde":
        timed(group, who, lambda: own_rows(rows, H), error=error_of(X, H), rounds=2)
        return
    peer_or_skip("pykeops")
    timed(
        group, who, lambda: peers.keops_pdf(X, H, X, np.float32, "GPU"), target=">= 2.5", rounds=2
    )


@pytest.mark.parametrize("who", ["gpukde", "PyTorch"])
@pytest.mark.parametrize("d", [32, 128, 512])
def test_own_rows_in_many_dimensions(timed, d, who):
    X = mixture(sized(100_000), d)
    H = np.diag(normal_reference(X).diagonal())
    group = f"own rows, n = {len(X):,}, d = {d}"
    if who == "gpukde":
        rows = cupy.asarray(X)
        kde = gpukde.KDE(H, backend="cuda")
        timed(group, who, lambda: float(kde.fit(rows).logpdf(rows)[-1]), rounds=2)
        return
    torch = peer_or_skip("torch")
    sources, targets = (torch.as_tensor(a, device="cuda") for a in peers.numpy_factors(X, H, X))

    def product_and_exp():
        tiles = targets.split(max(1, 2**28 // len(X)))
        return float(torch.cat([(tile @ sources.T).exp_().sum(1) for tile in tiles])[-1])

    timed(group, who, product_and_exp, target=">= 2", rounds=2)


@pytest.mark.skipif(IS_REHEARSAL, reason="another process would not have the harness")
@pytest.mark.parametrize("kernels", ["none compiled", "on disk"])
def test_start(timed, tmp_path, kernels):
    """What "auto" assumes of these times is in gpukde/backends/cards.py."""
    code = "import gpukde; gpukde.KDE(0.1, backend='cuda').fit([0, 1]).pdf(0)"
    is_first = kernels == "none compiled"
    environment = {**os.environ, **({"CUPY_CACHE_DIR": str(tmp_path)} if is_first else {})}
    timed(
        "a new process's first density",
        kernels,
        partial(subprocess.run, [sys.executable, "-c", code], env=environment, check=True),
        target=f"<= {cards.FIRST_START if is_first else cards.START} s",
        rounds=1 if is_first else 2,
    )


def test_ucv_curve(timed):
    rows, h = cupy.asarray(mixture(sized(10**6), 2)), np.geomspace(0.03, 0.2, 32)

    def curve(rows):
        return gpukde.criterion(rows, "ucv", h, backend="cuda", algorithm="direct")

    curve(rows[:20_000])  # Compiles the kernels.
    timed("all-pairs UCV, 32 bandwidths", "n = 1e6", lambda: curve(rows), target="<= 8 s", rounds=1)


@pytest.mark.parametrize(("n", "d", "limit"), [(10**7, 2, 0.3), (10**6, 5, 10)])
def test_full_matrix_ucv(timed, n, d, limit):
    rows = cupy.asarray(mixture(sized(n), d))
    timed(
        "full-matrix UCV",
        f"n = {n:.0e}, d = {d}",
        lambda: gpukde.select_bandwidth(rows, "ucv", backend="cuda"),
        target=f"<= {limit} s",
        rounds=2,
    )


@cache
def sample(n, d):
    return Case("skewed", skewed(sized(n), d))


@pytest.fixture
def two_cores():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("backend", ["cuda", "numba"])
@pytest.mark.parametrize(
    "job",
    [job for job in [*JOBS, *learning.JOBS] if 2 in job.dimensions and "plot" not in job.name],
    ids=lambda j: j.name,
)
def test_beside_two_cores(timed, monkeypatch, two_cores, job, backend):
    monkeypatch.setenv("GPUKDE_BACKEND", backend)
    case, on_gpu = sample(10**6, 2), backend == "cuda"
    job.ours(case if on_gpu else sample(20_000, 2))  # Compiles the kernels.
    group, target = f"{job.name}, n = 1e6, d = 2", None if on_gpu else ">= 10"
    timed(group, backend, lambda: job.ours(case), target=target, rounds=1)


@pytest.mark.parametrize(
    ("n", "d"), [(10**k, d) for d in (1, 2, 3, 8) for k in range(2, 7 if d <= 2 else 6)]
)
@pytest.mark.parametrize("name", ["pdf", "select_bandwidth, auto"])
def test_auto_beside_the_better_backend(timed, monkeypatch, name, n, d):
    (job,) = (each for each in JOBS if each.name == name)

    def run(backend):
        monkeypatch.setenv("GPUKDE_BACKEND", backend)
        return job.ours(sample(n, d))

    seconds = {backend: best_of(partial(run, backend))[0] for backend in ("cuda", "numba")}
    group, better = f"{name}, n = {n:.0e}, d = {d}", min(seconds, key=seconds.get)
    timed(
        group,
        "auto",
        partial(run, "auto"),
        error=lambda _: f"{better} {seconds[better]:.2g} s",
        target=f"<= {1.5 * seconds[better]:.3g} s",
        rounds=2,
    )
