"""How often the tests and bands err, and how often they find what is there.

Usage: python -m benchmarks.study_features [compare] [bands] [populations]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import gpukde
from gpukde.theory import NormalMixture, marron_wand

ONE_THREAD = {"n_jobs": 1}


def rate(trial, count):
    """The mean of trial(generator) over seeded generators."""
    generators = np.random.default_rng(2027).spawn(count)
    with ProcessPoolExecutor() as pool:
        return np.mean(list(pool.map(trial, generators, chunksize=1 + count // 16)), axis=0)


def two_samples(kind, n, d, r):
    draw = r.exponential if kind == "exponential" else r.normal
    first, second = draw(size=(2, n, d))
    if kind == "shift":
        second[:, 0] += 4 / n**0.5
    if kind == "bump":
        moved = r.random(n) < 0.05
        second[moved] = 0.3 * second[moved] + 2.5 * np.eye(d)[0]
    weights = (None, r.exponential(size=n)) if kind == "weighted" else None
    return [
        gpukde.compare(
            first, second, method=method, n_permutations=199, sample_weight=weights, **ONE_THREAD
        ).p_value
        <= 0.05
        for method in ("permutation", "asymptotic")
    ]


def compare():
    print("| samples of 200 | d | permutation | asymptotic |\n|---|---|---|---|")
    for kind in "normal", "exponential", "weighted", "shift", "bump":
        for d in 1, 2:
            count = 300 if kind in ("shift", "bump") else 600
            rates = rate(partial(two_samples, kind, 200, d), count)
            print(f"| {kind} | {d} | {rates[0]:.1%} | {rates[1]:.1%} |", flush=True)


def covered(truth, n, r):
    kde = gpukde.KDE(**ONE_THREAD).fit(truth.sample(n, r))
    smoothed = NormalMixture(truth.weights, truth.means, truth.covariances + kde.bandwidth_.H)
    size = {1: 256, 2: 48}[truth.d]
    whole, each = (gpukde.confidence_band(kde, size, simultaneous=s) for s in (True, False))
    nodes = np.stack(np.meshgrid(*whole.axes, indexing="ij"), axis=-1)
    f = smoothed.pdf(nodes.reshape(-1, truth.d)).reshape(nodes.shape[:-1])
    inside = [(band.lower <= f) & (f <= band.upper) for band in (whole, each)]
    return inside[0].all(), np.average(inside[1], weights=f)


def bands():
    print("| density | n | simultaneous | pointwise, by mass |\n|---|---|---|---|")
    plane = NormalMixture([0.6, 0.4], [[0, 0], [2.5, 1]], [np.eye(2), [[0.5, 0.3], [0.3, 0.5]]])
    for name, truth, sizes in [
        ("normal", marron_wand(1), (200, 20_000)),
        ("claw", marron_wand(10), (2000,)),
        ("2-D mixture", plane, (500, 10_000)),
    ]:
        for n in sizes:
            rates = rate(partial(covered, truth, n), 600 if truth.d == 1 else 400)
            print(f"| {name} | {n:,} | {rates[0]:.1%} | {rates[1]:.1%} |", flush=True)


UNIMODAL = {
    "normal": lambda r, n, d: r.normal(size=(n, d)),
    "t3": lambda r, n, d: r.normal(size=(n, d)) / np.sqrt(r.chisquare(3, (n, 1)) / 3),
    "log-normal": lambda r, n, d: r.lognormal(size=(n, d)),
    "uniform": lambda r, n, d: r.uniform(size=(n, d)),
}


def is_single(kind, n, d, r):
    return len(gpukde.find_populations(UNIMODAL[kind](r, n, d), **ONE_THREAD).shares) == 1


def rare_share(d, r):
    X = r.normal(size=(100_000, d))
    X[:500] = X[:500] / 2 + 5 / d**0.5
    shares = gpukde.find_populations(X, **ONE_THREAD).shares
    return len(shares) == 2, len(shares) == 2 and abs(shares[1] / 0.005 - 1) < 0.1


def populations():
    print(f"| d | n | samples | {' | '.join(UNIMODAL)} |\n{'|---' * 7}|")
    for d, counts in [(1, (100, 100, 20)), (2, (60, 20, 2)), (3, (40, 10, 2))]:
        for n, count in zip((200, 10_000, 1_000_000), counts, strict=True):
            rates = [f"{rate(partial(is_single, kind, n, d), count):.0%}" for kind in UNIMODAL]
            print(f"| {d} | {n:,} | {count} | {' | '.join(rates)} |", flush=True)
    for d in 1, 2, 3:
        found, right = rate(partial(rare_share, d), 10)
        print(f"0.5% population, d = {d}: found {found:.0%}, share within a tenth {right:.0%}")


if __name__ == "__main__":
    for study in sys.argv[1:] or ["compare", "bands", "populations"]:
        {"compare": compare, "bands": bands, "populations": populations}[study]()
