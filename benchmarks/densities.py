"""Normal mixtures on which to score selectors."""

import numpy as np

from gpukde.theory import NormalMixture


def _plane(*parts):
    """Each part is (weight, x, y, sd of x, sd of y, correlation)."""
    covariances = [[[a * a, rho * a * b], [rho * a * b, b * b]] for *_, a, b, rho in parts]
    return NormalMixture([p[0] for p in parts], [p[1:3] for p in parts], covariances)


#: From one blob to narrow and far-apart ones.
PLANE = {
    "blob": _plane((1, 0, 0, 0.5, 1, 0)),
    "tilted": _plane((1, 0, 0, 1, 1, 0.9)),
    "skewed": _plane(
        (1, 0, 0, 1, 1, 0), (1, 0.5, 0.5, 0.67, 0.67, 0), (3, 1.1, 1.1, 0.55, 0.55, 0)
    ),
    "peaked": _plane((2, 0, 0, 1, 2, 0.5), (1, 0, 0, 0.67, 0.33, -0.5)),
    "touching": _plane((1, -1, 0, 0.67, 0.67, 0), (1, 1, 0, 0.67, 0.67, 0)),
    "parallel": _plane((1, -1.5, 0, 0.25, 1, 0), (1, 1.5, 0, 0.25, 1, 0)),
    "crosswise": _plane((1, -1, 1, 0.67, 0.67, 0.6), (1, 1, -1, 0.67, 0.67, 0.6)),
    "three": _plane(
        (3, -1, 0, 0.6, 0.7, 0.6), (3, 1, 1.15, 0.6, 0.7, 0), (1, 1, -1.15, 0.6, 0.7, 0)
    ),
    "dumbbell": _plane((4, -2, 2, 1, 1, 0), (3, 0, 0, 0.9, 0.9, -0.9), (4, 2, -2, 1, 1, 0)),
    "fountain": _plane(
        (5, 0, 0, 1, 1, 0),
        *((1, x, y, 0.25, 0.25, 0) for x, y in [(0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)]),
    ),
    "narrow": _plane((8, 0, 0, 1, 1, 0), (2, 0.5, 0.5, 0.6, 0.6, 0.99)),
    "far apart": _plane((3, 0, 0, 1, 1, 0.5), (2, 40, 25, 0.7, 1.2, 0), (1, -20, 60, 0.5, 0.5, 0)),
}


def random_mixture(d, seed):
    """One to five tilted components whose sizes differ up to fivefold."""
    r = np.random.default_rng([d, seed])
    k = 1 + seed % 5
    turns = np.linalg.qr(r.normal(size=(k, d, d)))[0]
    scales = 5 ** r.uniform(-1, 0, (k, 1, 1)) * 2 ** r.uniform(-1, 1, (k, 1, d))
    roots = turns * scales
    return NormalMixture(
        r.uniform(1, 4, k), r.normal(0, 1.2, (k, d)), roots @ roots.transpose(0, 2, 1)
    )
