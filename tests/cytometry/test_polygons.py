"""Points in polygons."""

import numpy as np
import pytest
from matplotlib.path import Path as Outline

from gpukde.cytometry import (
    Gate,
)


@pytest.mark.parametrize("seed", range(6))
def test_polygons_agree_with_matplotlib(seed):
    r = np.random.default_rng(seed)
    polygon = r.normal(size=(12, 2)) * 10 ** r.uniform(-0.5, 1.5, (12, 1))
    polygon[3, 0], polygon[5, 1] = polygon[2, 0], polygon[4, 1]
    points = r.standard_t(3, size=(20_000, 2))
    points[:2] = [[np.nan, 0], [0, np.nan]]
    assert (
        Gate("g", None, (), polygon).contains(points) == Outline(polygon).contains_points(points)
    ).all()
