"""One gate."""

import numpy as np

from gpukde.cytometry import Gate


def test_a_box_holds_its_lower_limits_and_not_its_upper_ones():
    gate = Gate("g", None, (), box=np.array([[0, 1], [5, np.inf]]))
    points = np.array([[0, 5], [1, 5], [0.5, 4.9], [0.5, 1e300], [np.nan, 6]])
    assert gate.contains(points).tolist() == [True, False, False, True, False]
