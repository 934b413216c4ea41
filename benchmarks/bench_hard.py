"""Samples that are hard for grids, each beside a normal mixture of the same size."""

import pytest

import gpukde
from tests.samples import KINDS, case

JOBS = {
    "density at own rows": lambda kde, X, weights: kde.fit(X, sample_weight=weights).pdf(X),
    "grid": lambda kde, X, weights: kde.fit(X, sample_weight=weights).grid(),
    "log grid": lambda kde, X, weights: kde.fit(X, sample_weight=weights).grid(log=True),
    "UCV": lambda kde, X, weights: gpukde.select_bandwidth(
        X, "ucv", sample_weight=weights, backend="numba"
    ),
}
SIZES = {1: 10**6, 2: 10**6, 3: 10**6, 4: 50_000, 8: 20_000}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("d", "job"), [(d, job) for d in SIZES for job in JOBS if d <= 3 or "grid" not in job]
)
def test_no_cliff(timed, d, job, kind):
    if job == "UCV" and kind in ("cauchy-wide", "tiny", "huge"):
        pytest.skip("differs from another kind only in its given bandwidth")
    n = SIZES[d] // (5 if job == "UCV" and d > 3 else 1)
    X, H, weights = case(kind, n, d, seed=13)
    kde = gpukde.KDE(H, backend="numba")
    timed(
        f"{job}, n = {n:.0e}, d = {d}",
        kind,
        lambda: JOBS[job](kde, X, weights),
        rounds=1 if d == 3 and job != "density at own rows" and kind != "mixture" else 2,
        target=None if kind == "mixture" else f"<= {5 if d <= 2 else 10}",
    )
