"""Draws of rows by their weights."""

import dask.array as da
import numpy as np

from gpukde.data.picking import drawn_rows
from gpukde.data.preparing import prepare
from gpukde.runtime.settings import Settings


def test_draws_are_numpys_own_in_any_container(gpu):
    x = np.arange(20.0)
    weights = x % 4 * (x < 5) + x * (x > 9)
    expected = np.random.default_rng(0).choice(x, 500, p=weights / weights.sum())
    for given in x, gpu[0](x), da.from_array(x, 5):
        sample = prepare(given, weights, None, Settings("auto", 1e-5, "auto", 1, "raise"))
        found = drawn_rows(sample, 500, np.random.default_rng(0))
        np.testing.assert_array_equal(found[:, 0], expected)
