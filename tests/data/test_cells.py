import numpy as np
import pytest

from gpukde.data import cells


@pytest.mark.parametrize("step", [1, 1e3, 1e12])  # by a table, by one key, and by whole rows
def test_each_different_cell_is_listed_once(step):
    given = np.random.default_rng(0).integers(-3, 4, (200, 3)) * float(step)
    first, place = cells.distinct(given)
    assert len(first) == len(np.unique(given, axis=0))
    np.testing.assert_array_equal(given[first][place], given)
