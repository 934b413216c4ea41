import numpy as np

from gpukde.data.thinning import spread_indices


def test_indices_are_even_but_follow_no_period():
    index = spread_indices(10_000, 1000)
    np.testing.assert_array_equal(index // 10, np.arange(1000))
    np.testing.assert_allclose(np.bincount(index % 10), np.full(10, 100), atol=3)
