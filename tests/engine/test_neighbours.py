import numpy as np
import pytest

from gpukde.data.preparing import prepare
from gpukde.engine import Neighbours
from gpukde.runtime.settings import Settings


@pytest.mark.parametrize("are_rows", [True, False])
def test_nearest_rows_match_a_sort_of_all_distances(backend, are_rows):
    random = np.random.default_rng(0)
    X = 1e6 + random.standard_cauchy((301, 3))
    P = X if are_rows else np.r_[X[:40] + 0.5, [[1e9, 0, 0]]]
    H = np.eye(3) + 0.5
    sample = prepare(X, random.uniform(1, 2, len(X)), None, Settings(backend))
    differences = P[:, None] - X
    squares = np.einsum("pnj,jk,pnk->np", differences, np.linalg.inv(H), differences)
    order = np.argsort(squares, axis=0)[:20]
    expected = np.take_along_axis(squares, order, axis=0)
    batches = []
    Neighbours(sample, H).nearest(None if are_rows else P, 20, batches.append)
    points, found, weights = map(np.hstack, zip(*batches, strict=True))
    assert sorted(points) == list(range(len(P)))
    np.testing.assert_allclose(found, expected[:, points], rtol=1e-9, atol=1e-300)
    np.testing.assert_array_equal(weights, sample.weights[order[:, points]])
