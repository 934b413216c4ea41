"""Peaks are counted as SciPy counts them."""

import numpy as np
import pytest
from scipy.signal import find_peaks

from gpukde.bandwidth import combs


@pytest.mark.parametrize("h", [0.003, 0.02, 0.1, 1.0])
def test_prominent_peaks_are_counted(h):
    points = np.sort(np.random.default_rng(0).standard_t(3, 2000))
    density, at_points = combs._estimate(points, h)
    tops, found = find_peaks(density, height=0.1 * np.median(at_points), prominence=0)
    assert combs._peaks(points, h) == (found["prominences"] > 0.25 * density[tops]).sum() > 0
