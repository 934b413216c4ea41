"""The CUDA backend against its targets for an H100, beside PyTorch and KeOps.

A run may be cut short, so the figures that matter most come first.
"""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import gpukde
from benchmarks import peers
from benchmarks.device import IS_REHEARSAL, cupy_or_skip, peer_or_skip, sized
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


def peer(name, X, H):
    """A call that gives the density at the rows, which are whitened and on the GPU beforehand."""
    torch = peer_or_skip("torch")
    sources, _, constant = peers.whitened(X, H, X)
    rows = torch.as_tensor(sources, dtype=torch.float32, device="cuda")
    keops = peer_or_skip("pykeops.torch") if name == "KeOps" else None

    def density():
        if keops:
            differences = keops.LazyTensor(rows[:, None]) - keops.LazyTensor(rows[None])
            sums = (-(differences**2).sum(-1)).exp().sum(1).ravel()
        else:
            tiles = rows.split(max(1, 2**28 // len(X)))
            sums = torch.cat([torch.cdist(t, rows).square_().neg_().exp_().sum(1) for t in tiles])
        float(sums[-1])
        return sums.double() * constant

    return density


@pytest.mark.parametrize("where", ["device", "host"])
@pytest.mark.parametrize(("n", "limit"), [(10**6, 0.005), (10**7, 0.02)])
def test_own_rows(timed, n, limit, where):
    X = mixture(sized(n), 2)
    H, rows = normal_reference(X), cupy.asarray(X) if where == "device" else X
    group, target = f"own rows, n = {n:.0e}, d = 2", f"<= {limit} s" if where == "device" else None
    timed(group, f"{where} arrays", lambda: own_rows(rows, H), error=error_of(X, H), target=target)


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


@pytest.mark.parametrize("who", ["float32", "float64", "PyTorch", "KeOps"])
@pytest.mark.parametrize("d", [2, 1, 3, 5, 8, 16, 64])
def test_all_pairs(timed, d, who):
    n = sized(500_000 if d <= 16 else 100_000)
    X = mixture(n, d)
    H, rows = normal_reference(X), cupy.asarray(X)
    if who in ("PyTorch", "KeOps"):
        call = peer(who, X, H)
        target = ">= 1" if who == "KeOps" else None
    else:
        settings, least = ({"algorithm": "direct"}, 3.3) if who == "float32" else ({"rtol": 0}, 0.6)
        call = partial(own_rows, rows, H, **settings)
        target = f"<= {1 / least:.3g} s" if d <= 3 else None
    group = f"seconds for 1e12 pairs, from n = m = {n:,}, d = {d}"
    timed(group, who, call, error=error_of(X, H), target=target, rounds=2, scale=1e12 / n**2)


@pytest.mark.parametrize("who", ["gpukde", "KeOps"])
def test_own_rows_in_five_dimensions(timed, who):
    X, group = mixture(sized(10**6), 5), "own rows, n = 1e6, d = 5"
    H, rows = normal_reference(X), cupy.asarray(X)
    if who == "gpukde":
        timed(group, who, lambda: own_rows(rows, H), error=error_of(X, H), rounds=2)
        return
    timed(group, who, peer(who, X, H), error=error_of(X, H), target=">= 2.5", rounds=2)


def test_ucv_curve(timed):
    rows, h = cupy.asarray(mixture(sized(10**6), 2)), np.geomspace(0.03, 0.2, 32)

    def curve(rows):
        return gpukde.criterion(rows, "ucv", h, backend="cuda", algorithm="direct")

    curve(rows[:20_000])  # Compiles the kernels.
    timed("all-pairs UCV, 32 bandwidths", "n = 1e6", lambda: curve(rows), target="<= 8 s", rounds=1)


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
