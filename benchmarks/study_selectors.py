"""Score the selectors by exact ISE, and measure how fast they converge.

Usage: python -m benchmarks.study_selectors [one] [two] [unseen] [rates]

A score is the mean ISE over that of the MISE-optimal bandwidth on the same samples. Tables
give its geometric mean over the densities, and in brackets the worst density's.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import gpukde
from benchmarks.densities import PLANE, random_mixture
from gpukde.bandwidth.selector import METHODS, ONE_COLUMN
from gpukde.kernels.gaussian import ratios
from gpukde.theory import marron_wand

SETTINGS = {"n_jobs": 1, "backend": "numba"}
#: No constant of "auto" was chosen on samples from these seeds, nor on these random mixtures.
SEED, UNSEEN = 2027, range(100, 110)


def scores(truth, n, samples, methods):
    """Each method's score. `samples` gives the number of samples for a method."""
    best = truth.optimal_bandwidth(n, form="full" if truth.d <= 5 else "diagonal")
    errors = {method: [] for method in methods}
    for i in range(max(map(samples, methods))):
        X = truth.sample(n, [SEED, n, i, len(truth.weights)])
        base = truth.ise(gpukde.KDE(best, **SETTINGS).fit(X))
        for method in methods:
            if i < samples(method):
                errors[method].append((truth.ise(gpukde.KDE(method, **SETTINGS).fit(X)), base))
    return [np.divide(*np.sum(errors[method], axis=0)) for method in methods]


def samples_for(count, method):
    """Long tables give the methods that no target concerns a quarter of the samples."""
    return count if method in ("auto", "plugin", "normal", "ucv") else -(-count // 4)


def table(title, truths, sizes, methods):
    columns = []
    with ProcessPoolExecutor() as pool:
        for n, count in sizes.items():
            task = partial(scores, n=n, samples=partial(samples_for, count), methods=methods)
            columns.append(np.array(list(pool.map(task, truths))).T)
    print(f"\n{title}\n\n| method | " + " | ".join(f"n = {n:,}" for n in sizes) + " |")
    print("|---" * (len(sizes) + 1) + "|")
    for k, method in enumerate(methods):
        cells = [f"{np.exp(np.log(c[k]).mean()):.3f} ({c[k].max():.3g})" for c in columns]
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


def one():
    truths = [marron_wand(k) for k in range(1, 16)]
    table("The 15 Marron-Wand densities", truths, {100: 60, 1000: 40, 10_000: 24}, METHODS)


def two():
    methods = [m for m in METHODS if m not in (*ONE_COLUMN, "scott", "silverman", "oversmoothed")]
    table("Twelve mixtures in 2-D, full H", PLANE.values(), {1000: 12, 10_000: 8}, methods)


def unseen():
    for d in 1, 2, 3, 5, 8:
        methods = ["auto", "normal", "ucv"] + ["plugin"] * (d <= 3)
        sizes = {300: 24, 3000: 12} if d == 1 else {300: 8, 3000: 3}
        table(
            f"Ten random mixtures, d = {d}", [random_mixture(d, s) for s in UNSEEN], sizes, methods
        )


def chosen_matrix(truth, method, options, n, seed):
    return gpukde.select_bandwidth(
        truth.sample(n, [SEED, n, seed]), method, **options, **SETTINGS
    ).H


def rates():
    """The slope of log(rms relative error of H) against log n."""
    quoted = [
        (1, "plugin", {}, 2 / 7),
        (1, "sj", {}, None),
        (1, "scv", {}, 5 / 14),
        (1, "ucv", {}, 1 / 10),
        (1, "bcv", {}, 1 / 10),
        (1, "auto", {}, None),
        (2, "plugin", {"pilot": "amse"}, 4 / 14),
        (2, "plugin", {"pilot": "samse"}, 2 / 8),
        (2, "scv", {}, 2 / 8),
        (2, "ucv", {}, 2 / 12),
        (2, "bcv2", {}, 2 / 12),
        (2, "auto", {}, None),
    ]
    sizes = np.array([1000, 4000, 16_000, 64_000, 256_000])
    truths = {1: marron_wand(6), 2: PLANE["touching"]}
    print(
        "\nRates of convergence, as n^-a\n\n| d | method | measured a | theory |\n|---|---|---|---|"
    )
    with ProcessPoolExecutor() as pool:
        for d, method, options, theory in quoted:
            errors = []
            for n in sizes.tolist():
                best = truths[d].optimal_bandwidth(n).H
                chosen = pool.map(
                    partial(chosen_matrix, truths[d], method, options, n), range(32 // d)
                )
                errors.append(np.sqrt(np.mean([np.log(ratios(H, best)) ** 2 for H in chosen])))
            slope = -np.polyfit(np.log(sizes), np.log(errors), 1)[0]
            name = " ".join([method, *options.values()])
            print(
                f"| {d} | {name} | {slope:.2f} | {f'{theory:.2f}' if theory else ''} |", flush=True
            )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (one, two, unseen, rates)}
    for name in sys.argv[1:] or studies:
        studies[name]()
