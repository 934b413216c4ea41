"""Hilbert's curve."""

import numpy as np
import pytest

from gpukde.kernels import hilbert


@pytest.mark.parametrize(("d", "bits"), [(2, 5), (2, 8), (3, 3), (3, 4)])
def test_it_visits_every_cell_by_steps_to_a_neighbour(d, bits):
    cells = np.indices((2**bits,) * d).reshape(d, -1)
    positions = hilbert.positions(cells, bits)
    assert np.array_equal(np.sort(positions), np.arange(2 ** (d * bits)))
    path = cells[:, np.argsort(positions)]
    assert (np.abs(np.diff(path)).sum(axis=0) == 1).all()
    # Each run of 4^d positions is one cube.
    assert (np.ptp(path.reshape(d, -1, 4**d), axis=2) == 3).all()
