"""Selectors beside R's ks, which needs Rscript on the PATH, and the default at a million rows."""

import pytest

import gpukde
from benchmarks.r import r_call
from gpukde.bandwidth.selector import METHODS, ONE_COLUMN
from tests.samples import mixture

CASES = [
    ("Hpi(x)", "plugin", 10**6, 2, 3),
    ("Hscv(x)", "scv", 10**5, 2, 10),
    ("Hpi(x)", "plugin", 10**5, 3, 10),
    ("Hscv(x)", "scv", 10**5, 3, 10),
    ("Hpi(x, binned=FALSE)", "plugin", 2000, 2, 50),
    ("Hlscv(x, binned=FALSE)", "ucv", 2000, 2, 50),
    ("Hpi(x, binned=FALSE)", "plugin", 1000, 5, 50),
]


@pytest.mark.parametrize("who", ["gpukde", "ks"])
@pytest.mark.parametrize(("call", "method", "n", "d", "times"), CASES)
def test_beside_ks(timed, tmp_path, call, method, n, d, times, who):
    X, group = mixture(n, d, seed=15), f"{method} beside {call}, n = {n:,}, d = {d}"
    if who == "gpukde":
        timed(group, who, lambda: gpukde.select_bandwidth(X, method, backend="numba"), rounds=3)
        return
    with r_call(tmp_path, "ks", X, call) as run:
        timed(group, who, run, target=f">= {times}", rounds=1)


@pytest.mark.parametrize("d", range(1, 11))
def test_auto(timed, d):
    X = mixture(10**6, d, seed=15)
    timed(
        "auto, n = 1e6",
        f"d = {d}",
        lambda: gpukde.select_bandwidth(X, backend="numba"),
        target=f"<= {0.5 if d <= 2 else 5} s",
        rounds=2,
    )


@pytest.mark.parametrize(
    ("d", "method"), [(d, m) for d in (1, 2) for m in METHODS if d == 1 or m not in ONE_COLUMN]
)
def test_every_method(timed, d, method):
    X = mixture(10**6, d, seed=15)
    timed(
        f"every method, n = 1e6, d = {d}",
        method,
        lambda: gpukde.select_bandwidth(X, method, backend="numba"),
        rounds=2,
    )
