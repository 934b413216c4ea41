"""Densities on the sphere.

Usage: python -m benchmarks.study_maps [bandwidths | times | haversine [KERNEL [KM ...]]]
"""

import sys
import time

import numpy as np

import gpukde
from tests import spheres

#: Mixtures of von Mises-Fisher densities: each part's place, width in km, and share.
DENSITIES = {
    "city": [((40.75, -74.0), 1, 0.3), ((40.68, -73.9), 3, 0.3), ((40.7, -73.95), 8, 0.4)],
    "country": [((48.9, 2.3), 25, 0.25), ((45.8, 4.8), 20, 0.1), ((46.5, 2.5), 220, 0.65)],
    "date line": [((-17, 179.5), 100, 0.5), ((-20, -177), 250, 0.5)],
    "pole": [((90, 0), 500, 0.6), ((84, 100), 200, 0.4)],
    "globe": [((50, 10), 700, 0.3), ((25, 100), 1200, 0.3), ((-20, -60), 3000, 0.4)],
    "smooth globe": [((10, 20), 4500, 1.0)],
}
#: The bandwidths that the chosen one is compared with, as multiples of it.
LADDER = 2 ** (np.arange(-6, 7) / 4)


def drawn(parts, n, seed):
    counts = np.random.default_rng(seed).multinomial(n, [share for *_, share in parts])
    rows = [
        spheres.around(place, km, count, seed * len(parts) + k)
        for k, ((place, km, _), count) in enumerate(zip(parts, counts, strict=True))
    ]
    return np.random.default_rng(seed).permutation(np.concatenate(rows))


def truth(parts, P):
    return sum(
        share * np.exp(spheres.fisher_logpdf(km, np.array([place]), P))
        for place, km, share in parts
    )


def bandwidths():
    """The ISE of "auto" over the least that any bandwidth gives on the same sample."""
    print("| Density | n = 500 | 20,000 | 20,000, rounded | 500, each 10 times |")
    for name, parts in DENSITIES.items():
        P = drawn(parts, 3000, seed=99)
        exact = truth(parts, P)
        unit = min(km for _, km, _ in parts) / 111 / 3
        recordings = [
            [drawn(parts, 500, seed) for seed in range(4)],
            [drawn(parts, 20_000, 4)],
            [np.clip(np.round(drawn(parts, 20_000, 5) / unit) * unit, [-90, -360], [90, 360])],
            [drawn(parts, 500, seed).repeat(10, axis=0) for seed in (6, 7)],
        ]
        scores = [np.mean([_score(X, P, exact) for X in samples]) for samples in recordings]
        print(f"| {name} |", " | ".join(f"{score:.2f}" for score in scores), "|", flush=True)


def _score(X, P, exact):
    h = gpukde.GeoKDE().fit(X).bandwidth_.h[0]
    estimates = [gpukde.GeoKDE(h * step, rtol=1e-3).fit(X).pdf(P) for step in LADDER]
    errors = np.mean((estimates - exact) ** 2 / exact, axis=1)
    return errors[len(LADDER) // 2] / errors.min()


def _samples(n=1_000_000):
    yield "city", drawn(DENSITIES["city"], n, 0)
    yield "city, rounded", drawn(DENSITIES["city"], n, 0).round(3)
    yield "globe", drawn(DENSITIES["globe"], n, 0)
    places = drawn(DENSITIES["globe"], 1000, 1)
    shares = 1 / np.arange(1, 1001)
    towns = zip(places, 20 * shares**0.4, shares / shares.sum(), strict=True)
    yield "1,000 towns", drawn(list(towns), n, 0).round(4)
    yield "even globe", spheres.everywhere(n)


def _timed(call, *arguments):
    start = time.perf_counter()
    result = call(*arguments)
    return result, time.perf_counter() - start


def times():
    """Seconds for a million rows."""
    print("| Rows | h, km | fit | own rows | two regions | error |")
    gpukde.density_regions(gpukde.GeoKDE().fit(drawn(DENSITIES["globe"], 20_000, 0)), 0.5)
    for name, X in _samples():
        kde, fit = _timed(gpukde.GeoKDE().fit, X)
        logs, own = _timed(kde.logpdf, X)
        _, regions = _timed(gpukde.density_regions, kde, [0.5, 0.95])
        h = kde.bandwidth_.h[0]
        error = np.abs(logs[:2] - spheres.fisher_logpdf(h, X, X[:2])).max()
        print(f"| {name} | {h:.3g} | {fit:.2f} | {own:.2f} | {regions:.2f} | {error:.0e} |")


def haversine(kernel="gaussian", *widths):
    """Seconds for the own rows of a million, at these widths in km. "fisher" means `GeoKDE`."""
    widths = list(map(float, widths)) or [1, 5, 20, 130, 500, 3000, 6371]
    print(f"| {kernel}, h in km |", " | ".join(f"{km:,g}" for km in widths), "| error |")
    _own_rows(kernel, 200, drawn(DENSITIES["globe"], 100_000, 0))
    for name, X in _samples():
        if "rounded" not in name:
            seconds, errors = zip(*(_own_rows(kernel, km, X) for km in widths), strict=True)
            cells = " | ".join(f"{each:.2f}" for each in seconds)
            print(f"| {name} | {cells} | {max(errors):.0e} |", flush=True)


def _own_rows(kernel, km, X):
    """The seconds, and the error at the row with the least density."""
    if kernel == "fisher":
        logs, seconds = _timed(lambda: gpukde.GeoKDE(km).fit(X).logpdf(X))
        exact = spheres.fisher_logpdf(km, X, X[[logs.argmin()]])
    else:
        X = np.radians(X)
        kde = gpukde.compat.KernelDensity(bandwidth=km / 6371, kernel=kernel, metric="haversine")
        logs, seconds = _timed(lambda: kde.fit(X).score_samples(X))
        exact = spheres.arc_logpdf(kernel, km / 6371, X, X[[logs.argmin()]])
    return seconds, abs(logs.min() - exact[0])


if __name__ == "__main__":
    studies = {"bandwidths": bandwidths, "times": times, "haversine": haversine}
    if sys.argv[1:]:
        studies[sys.argv[1]](*sys.argv[2:])
    else:
        for study in studies.values():
            study()
