"""The short path through Numba's compiler gives what Python does."""

import numpy as np
import pytest

from gpukde.backends.numba_backend.simd import inline, kernel


@inline
def _scaled(value, factor):
    if factor is None:
        return value
    return value * factor


@kernel
def _shortcuts(a, b, factor, out):
    for i in range(len(a)):
        out[i, 0] = min(a[i], b[i])
        out[i, 1] = max(a[i], b[i])
        out[i, 2] = a[i] ** 2
        out[i, 3] = 2 ** (i + 1)
        out[i, 4] = int(i - 2.5)
        out[i, 5] = _scaled(a[i], factor)
        out[i, 6] = factor is not None


@pytest.mark.parametrize("factor", [None, 3.0])
def test_shortcuts_keep_the_meaning(factor):
    a = np.array([1.5, -3.0, np.nan, 2.0, np.inf])
    b = np.array([2.5, -4.0, 1.0, np.nan, 0.0])
    compiled, plain = np.zeros((2, len(a), 7))
    _shortcuts(a, b, factor, compiled)
    _shortcuts.py_func(a, b, factor, plain)
    np.testing.assert_array_equal(compiled, plain)
