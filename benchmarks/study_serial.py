"""How well `serial=True` does on chains and tracks.

Usage: python -m benchmarks.study_serial [SAMPLES]
"""

import sys

import numpy as np
from scipy.stats import chi2

import gpukde
from gpukde.theory import NormalMixture
from tests.samples import chain, track

NORMAL = NormalMixture([1], [[0, 0]], [np.eye(2)])
#: The multiples of the identity among which a sample's best bandwidth is looked for.
WIDTHS = np.geomspace(0.1, 1.5, 16)


def chains(samples):
    print("| correlation | ISE over the best | without `serial` | one population |")
    for correlation in 0, 0.5, 0.9, 0.99, 0.999:
        errors, whole = [], []
        for seed in range(samples):
            X = chain(20_000, 2, correlation, seed)
            best = min(NORMAL.ise(gpukde.KDE(h).fit(X)) for h in WIDTHS)
            fits = gpukde.KDE(serial=True).fit(X), gpukde.KDE().fit(X)
            errors.append([best, *map(NORMAL.ise, fits)])
            whole.append(len(gpukde.find_populations(X, serial=True).shares) == 1)
        best, serial, plain = np.mean(errors, axis=0)
        print(
            f"| {correlation} | {serial / best:.2f} | {plain / best:.2f} | {np.mean(whole):.0%} |"
        )


def home_ranges(samples):
    print("| crossings of the range | 95% area over the truth | without `serial` |")
    truth = np.pi * chi2.ppf(0.95, 2)
    for crossings in 10, 30, 100, 1000:
        areas = [
            [
                gpukde.density_regions(gpukde.KDE(serial=serial).fit(X), [0.95])[0].area
                for serial in (True, False)
            ]
            for X in (track(5000, crossings, seed) for seed in range(samples))
        ]
        serial, plain = np.mean(areas, axis=0) / truth
        print(f"| {crossings} | {serial:.2f} | {plain:.2f} |")


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    chains(count)
    home_ranges(count)
