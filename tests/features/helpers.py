"""What the tests of several features share."""

import numpy as np

SHARES = np.array([0.25, 0.5, 0.75, 0.95, 0.99])


def ring(n=2000):
    r = np.random.default_rng(0)
    angle = r.uniform(0, 2 * np.pi, n)
    return 3 * np.c_[np.cos(angle), np.sin(angle)] + r.normal(0, 0.2, (n, 2))


def grid_of(case):
    axes = case["expected"]["axes"]
    return [len(axis) for axis in axes], [(axis[0], axis[-1]) for axis in axes]
