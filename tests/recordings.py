"""Known densities, and the ways in which people record values. The benchmarks use them too."""

import numpy as np

from gpukde.theory import NormalMixture


def _mixture(weights, means, scales):
    return NormalMixture(weights, [[m] for m in means], [[[s * s]] for s in scales])


#: Each density, with its number of humps.
TRUTHS = {
    "normal": (_mixture([1], [0], [1]), 1),
    "leaning": (_mixture([5, 3, 2], [0, 0.8, 2], [0.5, 0.7, 1.2]), 1),
    "peaked": (_mixture([2, 1], [0, 0.3], [1, 0.2]), 1),
    "two humps": (_mixture([1, 1], [-1.3, 1.2], [0.6, 0.45]), 2),
    "three humps": (_mixture([2, 1, 2], [-1.8, 0, 1.9], [0.45, 0.25, 0.5]), 3),
}


def rounded(x, unit):
    return np.round(x / unit) * unit


def heaped(units, shares):
    return lambda x, r: rounded(x, r.choice(units, x.shape, p=shares))


def repeated(times, noise):
    def record(x, r):
        rows = r.permutation(np.repeat(x[: len(x) // times], times, axis=0))
        return rows + noise * r.normal(size=rows.shape)

    return record


#: Each takes true values and a random generator, and gives recorded values.
ARTEFACTS = {
    "none": lambda x, r: x,
    "rounded": lambda x, r: rounded(x, 0.125),
    "two precisions": heaped([0.0005, 0.05], [0.5, 0.5]),
    "heaped": heaped([0.025, 0.125, 0.25], [0.6, 0.25, 0.15]),
    "slightly heaped": heaped([0.04, 0.2], [0.9, 0.1]),
    "some heaped": lambda x, r: np.where(r.random(x.shape) < 0.2, rounded(x, 0.15), x),
    "two figures": lambda x, r: rounded(x, 10 ** (np.floor(np.log10(np.abs(x))) - 1)),
    "converted": lambda x, r: rounded(rounded(x, 0.0508), 0.02),
    "unit by group": heaped([0.08, 0.0508], [0.6, 0.4]),
    "repeats": repeated(4, 0),
    "near repeats": repeated(4, 3e-4),
}
