"""Which rows to look at, when a few must stand for all."""

import math

import numpy as np

_GOLDEN = (math.sqrt(5) - 1) / 2


def spread_indices(n: int, count: int, start: float = 0.0) -> np.ndarray:
    """Up to `count` distinct indices below n, one from each of `count` equal stretches.

    Steps of the golden ratio place each within its stretch, so that no period in the rows is
    followed. Another `start`, from 0 to 1, gives other indices.
    """
    if n <= count:
        return np.arange(n)
    edges = np.arange(count + 1) * n // count
    return edges[:-1] + ((start + _GOLDEN * np.arange(count)) % 1 * np.diff(edges)).astype(int)
