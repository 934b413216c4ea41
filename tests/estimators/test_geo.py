"""GeoKDE against its definition, its choice of bandwidth, and its errors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone

import gpukde
from gpukde import GeoKDE
from tests.spheres import arcs, around, everywhere, fisher_logpdf

RADIUS = 6371.0088
PLACES = {"city": (48.9, 2.3), "date line": (-17, 180), "north": (90, 0), "south": (-89.9, 40)}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("h", [0.01, 300, 20_000])
def test_the_density_is_the_definition_in_the_tails_too(place, h):
    X = around(place, min(3 * h, 3000), 300)
    weights = np.random.default_rng(0).uniform(0.1, 1, len(X))
    P = np.r_[X[:20], everywhere(20), [[90, 7], [-90, 0], [0, 180], [0, -180]]]
    found = GeoKDE(h).fit(X, sample_weight=weights).logpdf(P)
    np.testing.assert_allclose(found, fisher_logpdf(h, X, P, weights), rtol=1e-13, atol=1e-5)


@pytest.mark.parametrize(("h", "radius"), [(900, RADIUS), (30_000, RADIUS), (0.5, 1)])
def test_it_integrates_to_one(h, radius):
    kde = GeoKDE(h, radius=radius).fit([[90, 0], [0, 180], [-40, 20]])
    sines, weights = np.polynomial.legendre.leggauss(40)
    nodes = np.meshgrid(np.degrees(np.arcsin(sines)), np.arange(0, 360, 5), indexing="ij")
    values = kde.pdf(np.stack(nodes, axis=-1).reshape(-1, 2)).reshape(40, -1)
    assert weights @ values.mean(axis=1) * 2 * np.pi * radius**2 == pytest.approx(1, abs=1e-5)


def test_a_default_grid_keeps_a_sample_together_across_the_date_line():
    X = around((-17, -179.5), 100, 500)
    (latitudes, longitudes), values = GeoKDE(40).fit(X).grid(9)
    assert longitudes[0] < -180 < longitudes[-1] < longitudes[0] + 12
    nodes = np.stack(np.meshgrid(latitudes, longitudes, indexing="ij"), axis=-1).reshape(-1, 2)
    exact = np.exp(fisher_logpdf(40, X, nodes))
    np.testing.assert_allclose(values.ravel(), exact, atol=1e-5 * exact.max())


@pytest.mark.parametrize(("place", "h"), [((90, 0), 50), ((-60, 179), 5000)])
def test_draws_follow_the_kernel(place, h):
    draws = GeoKDE(h).fit([place]).sample(20_000, seed=0)
    kappa = (RADIUS / h) ** 2
    depths = 1 - np.cos(arcs(np.radians([place]), np.radians(draws)))
    assert depths.mean() == pytest.approx(1 / kappa + 1 - 1 / np.tanh(kappa), rel=0.03)
    assert np.sin(np.radians(draws[:, 1] - place[1])).mean() == pytest.approx(0, abs=0.02)
    assert np.abs(draws[:, 1]).max() <= 180


def test_leaving_a_row_out():
    X = around((0, 180), 50, 30)
    exact = [fisher_logpdf(20, np.delete(X, k, axis=0), X[[k]])[0] for k in range(len(X))]
    np.testing.assert_allclose(GeoKDE(20).fit(X).leave_one_out(), exact, atol=1e-5)


def test_frames_counts_pickles_and_clones():
    X = around((35, 139), 20, 200)
    counts = np.arange(200) % 3 + 1
    frame = pd.DataFrame(X, columns=["lat", "lon"])
    kde = clone(GeoKDE(4, adjust=2)).fit(frame, counts=counts)
    loaded = pickle.loads(pickle.dumps(kde))
    expected = fisher_logpdf(8, X.repeat(counts, axis=0), X)
    np.testing.assert_allclose(loaded.logpdf(frame[["lon", "lat"]]), expected, atol=1e-5)
    assert GeoKDE(loaded.bandwidth_).fit(X).bandwidth_.h.tolist() == [8, 8]


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("km", [2, 2500])
def test_the_bandwidth_is_near_the_best_anywhere(place, km):
    h = GeoKDE().fit(around(place, km, 2000)).bandwidth_.h[0]
    assert h == pytest.approx(km * 2000 ** (-1 / 6), rel=0.12)


def test_in_a_country_the_choice_is_that_of_the_plane():
    towns = [around((45 + k, 3 - k), 4 * k, 300, seed=k) for k in range(1, 5)]
    X = np.concatenate([*towns, around((47, 1), 200, 600)])
    flat = np.radians(X - [47, 1]) * RADIUS * np.c_[np.ones(len(X)), np.cos(np.radians(X[:, 0]))]
    expected = gpukde.select_bandwidth(flat, form="scalar").h
    assert GeoKDE().fit(X).bandwidth_.h == pytest.approx(expected, rel=0.05)


def test_cities_far_apart_get_a_citys_bandwidth():
    X = np.concatenate([around(place, 5, 500) for place in [(40, -74), (-40, 106), (35, 139)]])
    assert GeoKDE().fit(X).bandwidth_.h[0] == pytest.approx(5 * 500 ** (-1 / 6), rel=0.2)


@pytest.mark.parametrize(("km", "are_sites"), [(10, False), (0.02, True)])
def test_towns_have_a_shape_and_sites_have_none(km, are_sites):
    centres = everywhere(80)
    X = np.concatenate([around(place, km, 100, seed=k) for k, place in enumerate(centres)])
    X = X if are_sites else X.round(2)
    expected = GeoKDE().fit(centres).bandwidth_.h[0] if are_sites else km * 100 ** (-1 / 6)
    assert GeoKDE().fit(X).bandwidth_.h[0] == pytest.approx(expected, rel=0.3)


def test_rounding_and_repeats_do_not_shrink_the_bandwidth():
    X = around((60, 180), 300, 3000)
    h = GeoKDE().fit(X).bandwidth_.h[0]
    assert GeoKDE().fit(X.round()).bandwidth_.h[0] == pytest.approx(h, rel=0.15)
    assert GeoKDE().fit(X.repeat(6, axis=0)).bandwidth_.h[0] == pytest.approx(h, rel=0.02)
    both = X.round(2).repeat(6, axis=0)
    assert GeoKDE().fit(both).bandwidth_.h[0] == pytest.approx(h, rel=0.15)


def test_a_track_gets_a_wider_kernel_if_it_is_known_as_one():
    steps = np.random.default_rng(0).normal(size=(3000, 2))
    X = lfilter([0.002], [1, -0.99], steps, axis=0) + np.array([0, 180])
    flat = np.radians(X - [0, 180]) * RADIUS
    expected = gpukde.select_bandwidth(flat, form="scalar", serial=True).h
    assert GeoKDE(serial=True).fit(X).bandwidth_.h == pytest.approx(expected, rel=0.1)
    assert GeoKDE().fit(X).bandwidth_.h[0] < 0.75 * expected[0]


TOKYO = around((35, 139), 20, 50)
PARIS = around((48.9, 2.3), 20, 50)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (TOKYO[:, ::-1], "swapped"),
        (pd.DataFrame(PARIS[:, ::-1], columns=["pickup_longitude", "pickup_latitude"]), "swapped"),
        (np.r_[TOKYO, [[91, 139]]], "latitude of size 91, past 90"),
        (np.r_[TOKYO, [[0, -999]]], "longitude of size 999"),
        (np.radians(PARIS), "radians"),
        (np.radians(everywhere(500)), "radians"),
        (TOKYO[:, 0], "give two"),
    ],
)
def test_rows_that_are_not_places_in_degrees(X, cause):
    with pytest.raises(ValueError, match=cause):
        GeoKDE(10).fit(X)


def test_degrees_near_the_origin_can_be_given():
    for X in around((0, 0), 10, 50), around((0.3, 5), 10, 50) + np.array([0, 360]):
        found = GeoKDE(5).fit(X).logpdf(X)
        np.testing.assert_allclose(found, fisher_logpdf(5, X, X), atol=1e-5)


def test_bad_settings_and_points():
    for options in {"bandwidth": [1, 2]}, {"bandwidth": "ucv"}, {"bandwidth": 1e-9}, {"radius": 0}:
        with pytest.raises(ValueError, match=next(iter(options))):
            GeoKDE(**options).fit(TOKYO)
    with pytest.raises(ValueError, match=r"P has a latitude .* swapped"):
        GeoKDE(5).fit(TOKYO).pdf([139, 35])


def test_notes_and_ticks_are_in_the_degrees_that_were_given():
    from matplotlib.figure import Figure

    X = around((50, 180), 200, 2000).round(1)
    kde = gpukde.GeoKDE().fit(X)
    assert "rounded to 0.1°, 0.1°" in kde.bandwidth_.notes[-1]
    ax = Figure().subplots()
    gpukde.plot.image(kde, ax=ax)
    assert [ax.xaxis.get_major_formatter()(x) for x in (-185, 180, 185)] == [
        "175",
        "180",
        "\u2212175",
    ]
