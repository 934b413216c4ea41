"""Pictures of a GeoKDE."""

import numpy as np
import pytest
from matplotlib import pyplot

from gpukde import GeoKDE, plot
from tests.spheres import around, everywhere


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("draw", [plot.contour, plot.image, plot.scatter, plot.kdeplot])
def test_longitude_is_on_x_and_the_date_line_parts_nothing(draw):
    ax = draw(GeoKDE(40).fit(around((60, 179.5), 100, 300)))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("longitude", "latitude")
    (west, east), (south, north) = ax.get_xlim(), ax.get_ylim()
    assert 165 < west < 177 < 182 < east < 195
    assert 54 < south < 59 < 61 < north < 66
    assert ax.get_aspect() == pytest.approx(2, rel=0.05)


def test_a_map_ends_at_the_poles():
    ax = plot.contour(GeoKDE(2000).fit(everywhere(300)))
    assert (ax.get_xlim(), ax.get_ylim()) == ((-180, 180), (-90, 90))


def test_a_kernel_under_a_pixel_is_widened_to_be_seen():
    ax = plot.image(GeoKDE(0.1).fit(everywhere(10)))
    h = float(ax.get_title("left").removeprefix("drawn with h = "))
    assert ax.images[0].get_array().max() == pytest.approx(1 / (20 * np.pi * h * h), rel=0.1)


def test_a_window_has_latitude_first_and_colours_are_per_square_km():
    kde = GeoKDE(50).fit([[10, 100]])
    ax = plot.image(kde, window=[(9, 11), (97, 103)])
    assert ax.get_xlim() == pytest.approx((97, 103), abs=0.1)
    assert ax.images[0].get_array().max() == pytest.approx(1 / (2 * np.pi * 50**2), rel=1e-3)


def test_kdeplots_levels_allow_for_the_narrowing_of_degrees():
    ax = plot.kdeplot(GeoKDE(500).fit([[90, 0]]), levels=[0.2, 0.5])
    peak = 1 / (2 * np.pi * 500**2)
    np.testing.assert_allclose(ax.collections[0].levels / peak, [0.2, 0.5], atol=0.03)
