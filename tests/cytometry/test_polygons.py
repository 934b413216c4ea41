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


@pytest.mark.parametrize("copies", [1, 10])  # With many points, the raster is used.
def test_other_programs_polygons_hold_their_edge_and_ours_share_it_out(copies):
    x, y = np.tile(np.indices((14, 14)).reshape(2, -1) - 1.0, copies)
    points = np.column_stack([x, y])
    lower = np.array([[0, 0], [11, 0], [11, 11.0]])
    theirs = Gate("g", None, (), lower, is_imported=True).contains(points)
    assert (theirs == ((y >= 0) & (y <= x) & (x <= 11))).all()
    ours = sum(
        Gate("g", None, (), half).contains(points).astype(int) for half in (lower, lower[:, ::-1])
    )
    assert (ours == ((points >= 0) & (points < 11)).all(axis=1)).all()
