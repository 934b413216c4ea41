"""Densities in many dimensions, beside a float32 matrix product in NumPy.

OpenBLAS must be free to choose its kernels: unset any OPENBLAS_CORETYPE.
"""

from functools import cache, lru_cache, partial

import numpy as np
import pytest
from scipy.special import logsumexp

import gpukde
from benchmarks import peers
from benchmarks.everything.cases import skewed
from gpukde.compat import KernelDensity
from tests.samples import mixture, normal_reference

N = 50_000
#: The baseline's time is in proportion to its points, so it does these and its time is scaled.
#: Whitening counts in our time and not in its.
SOME = 4096
CHECKED = 12
KINDS = {"clusters": 10, "one cloud": 1}


@lru_cache(1)
def case(kind, d):
    """Rows, held-out points and the default bandwidth. Clusters differ in size and in width."""
    r = np.random.default_rng([5, d])
    k = KINDS[kind]
    group = r.choice(k, 2 * N, p=r.dirichlet(np.full(k, 5)))
    both = r.normal(0, 2, (k, d))[group]
    both += r.standard_normal((2 * N, d)) * r.uniform(0.7, 1.3, k)[group, None]
    return both[:N], both[N:], gpukde.KDE().fit(both[:N]).bandwidth_


def error_of(X, h, P, leave_out):
    def error(logs):
        exponents = np.array([-(((p - X) / h) ** 2).sum(axis=1) / 2 for p in P[:CHECKED]])
        if leave_out:
            np.fill_diagonal(exponents, -np.inf)
        constant = np.log(len(X) - leave_out) + np.log(h * np.sqrt(2 * np.pi)).sum()
        return np.abs(logs[:CHECKED] - logsumexp(exponents, axis=1) + constant).max()

    return error


@pytest.mark.parametrize("who", ["gpukde", "NumPy"])
@pytest.mark.parametrize("job", ["own rows", "leave-one-out", "held out"])
@pytest.mark.parametrize("d", [16, 32, 64, 128, 512])
@pytest.mark.parametrize("kind", KINDS)
def test_densities(timed, kind, d, job, who):
    X, held_out, bandwidth = case(kind, d)
    P = held_out if job == "held out" else X
    leave_out = job == "leave-one-out"
    group = f"{job}, {kind}, d = {d}"
    error = error_of(X, bandwidth.h, P, leave_out)

    def ours(X, P):
        kde = gpukde.KDE(bandwidth).fit(X)
        return kde.leave_one_out() if leave_out else kde.logpdf(P)

    if who == "gpukde":
        ours(X[:2000], P[:2000])
        timed(group, who, lambda: ours(X, P), error=error, rounds=1)
    else:
        ratio = 1 if job == "held out" else 2 if d <= 64 else 1.3
        target = f">= {ratio}" if kind == "clusters" else None
        factors = peers.numpy_factors(X, bandwidth.H, P[:SOME])
        theirs = partial(peers.numpy_logpdf, *factors, bandwidth.H, leave_out)
        timed(group, who, theirs, error=error, target=target, rounds=1, scale=N / SOME)


@pytest.mark.parametrize("who", ["KernelDensity", "NumPy"])
@pytest.mark.parametrize("d", [32, 128])
def test_the_replacement(timed, d, who):
    X, _, bandwidth = case("clusters", d)
    h = bandwidth.h.mean()
    group = f"KernelDensity at its own rows, d = {d}"
    if who == "NumPy":
        H = h * h * np.eye(d)
        target = ">= 2" if d <= 64 else ">= 1.3"
        call = partial(peers.numpy_logpdf, *peers.numpy_factors(X, H, X[:SOME]), H)
        timed(group, who, call, target=target, rounds=1, scale=N / SOME)
    else:
        timed(group, who, lambda: KernelDensity(bandwidth=h).fit(X).score_samples(X), rounds=1)


@cache
def million(make, d):
    X = make(10**6, d)
    return X, gpukde.select_bandwidth(X) if make is skewed else normal_reference(X)


@pytest.mark.parametrize("job", ["logpdf", "leave_one_out"])
@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("make", [mixture, skewed])
def test_leaving_out_in_few_dimensions(timed, make, d, job):
    X, bandwidth = million(make, d)
    group = f"{make.__name__}, n = 1e6, d = {d}"
    rounds = 2 if d == 3 else 7
    if job == "logpdf":
        timed(group, job, lambda: gpukde.KDE(bandwidth).fit(X).logpdf(X), rounds=rounds)
    else:
        kde = gpukde.KDE(bandwidth)
        timed(group, job, lambda: kde.fit(X).leave_one_out(), target="<= 1.5", rounds=rounds)


#: The slowest of the selectors and features that take 8 columns.
IN_8D = {
    **{
        method: partial(gpukde.select_bandwidth, method=method)
        for method in ("auto", "ucv", "bcv", "bootstrap", "likelihood", "plugin", "scv")
    },
    "find_modes": gpukde.find_modes,
    "find_populations": gpukde.find_populations,
    "find_ridges": gpukde.find_ridges,
    "compare": lambda X: gpukde.compare(X[::2], X[1::2]),
}


@pytest.mark.parametrize("name", IN_8D)
def test_eight_dimensions(timed, name):
    X = skewed(10**4, 8)
    IN_8D[name](X[:1000])
    timed("n = 1e4, d = 8", name, lambda: IN_8D[name](X), target="< 10 s", rounds=1)
