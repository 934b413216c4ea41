"""Regions on the sphere, and any region as GeoJSON."""

import json

import numpy as np
import pytest
import shapely
from shapely.geometry import shape

from gpukde import KDE, GeoKDE, density_regions
from tests.spheres import everywhere

RADIUS = 6371.0088


def checked(region):
    """The region in Shapely, once it has been through JSON and has met RFC 7946."""
    geometry = shape(json.loads(json.dumps(region.__geo_interface__)))
    assert geometry.geom_type == "MultiPolygon"
    assert geometry.is_valid
    for part in geometry.geoms:
        assert part.exterior.is_ccw
        assert not any(hole.is_ccw for hole in part.interiors)
    return geometry


@pytest.mark.parametrize(
    ("place", "parts"), [((50, 8), 1), ((0, 0), 1), ((-17, 180), 2), ((90, 0), 1), ((-90, 33), 1)]
)
@pytest.mark.parametrize("h", [0.01, 1500])
def test_one_kernels_regions_are_caps_of_known_area(place, parts, h):
    kde = GeoKDE(h).fit([place])
    for region in density_regions(kde, [0.5, 0.95]):
        exact = -2 * np.pi * h**2 * np.log1p(-region.probability)
        assert region.area == pytest.approx(exact, rel=0.003)
        geometry = checked(region)
        assert len(geometry.geoms) == parts
        assert shapely.box(-180, -90, 180, 90).covers(geometry)


@pytest.mark.parametrize(("latitude", "longitude", "holes"), [(30, 20, 1), (30, 180, 0)])
def test_a_ring_has_a_hole_unless_the_date_line_opens_it(latitude, longitude, holes):
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    X = np.c_[latitude + 5 * np.sin(angles), longitude + 5 * np.cos(angles)]
    kde = GeoKDE(60).fit(X)
    (region,) = density_regions(kde, 0.9)
    geometry = checked(region)
    assert sum(len(part.interiors) for part in geometry.geoms) == holes
    assert not geometry.intersects(shapely.Point(longitude, latitude))
    np.testing.assert_allclose(np.median(kde.pdf(region.polygons[0])), region.level, rtol=0.01)


def test_a_band_around_a_pole_leaves_the_pole_out():
    (region,) = density_regions(GeoKDE(100).fit([[80, x] for x in range(0, 360, 4)]), 0.95)
    west, south, east, north = checked(region).bounds
    assert (west, east) == (-180, 180)
    assert (south, north) == pytest.approx((78.2, 81.8), abs=0.1)


def test_over_the_globe_a_region_holds_its_share_and_its_area():
    kde = GeoKDE(500).fit(everywhere(200))
    P = everywhere(20_000, seed=1)
    densities = kde.pdf(P)
    for region in density_regions(kde, [0.3, 0.99]):
        inside = shapely.contains_xy(checked(region), P[:, 1], P[:, 0])
        assert (inside != (densities >= region.level)).mean() < 0.002
        assert region.area == pytest.approx(4 * np.pi * RADIUS**2 * inside.mean(), rel=0.05)
        share = densities[inside].sum() / densities.sum()
        assert share == pytest.approx(region.probability, abs=0.015)


def test_on_a_plane_each_hole_goes_with_the_ring_just_outside_it():
    circles = [r * np.exp(2j * np.pi * np.arange(20 * r) / (20 * r)) for r in (3, 8)]
    X = np.concatenate(circles).view(float).reshape(-1, 2)
    (region,) = density_regions(KDE(0.4).fit(X), 0.9)
    geometry = checked(region)
    assert [len(part.interiors) for part in geometry.geoms] == [1, 1]
    assert geometry.area == pytest.approx(region.area)
    assert not hasattr(density_regions(KDE(1).fit(X[:, 0]), 0.5)[0], "__geo_interface__")
