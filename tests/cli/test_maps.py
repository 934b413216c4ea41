"""`gpukde density` for places."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from shapely.geometry import shape

import gpukde
from tests.spheres import around, fisher_logpdf

PLACES = around((-17, 180), 200, 300)


@pytest.fixture(autouse=True)
def places(folder):
    columns = {"depth": np.arange(300) % 7, "lng": PLACES[:, 1], "Latitude": PLACES[:, 0]}
    pd.DataFrame(columns | {"kind": ["a", "b"] * 150}).to_csv("p.csv", index=False)


@pytest.mark.parametrize("columns", ["--lat Latitude --lon lng", "--lat --lon", ""])
def test_regions(run, columns):
    summary = run(f"density p.csv {columns} --regions r.geojson")
    kde = gpukde.GeoKDE().fit(PLACES)
    assert summary["h"] == pytest.approx(kde.bandwidth_.h)
    features = json.loads(Path("r.geojson").read_text())["features"]
    for feature, region in zip(features, gpukde.density_regions(kde, [0.95, 0.5]), strict=True):
        assert feature["properties"]["area_km2"] == pytest.approx(region.area)
        assert shape(feature["geometry"]).is_valid
        assert shape(feature["geometry"]).bounds == pytest.approx(shape(region).bounds)


def test_groups_with_every_output(run):
    outputs = "--out o.csv --grid g.npz --size 5 --plot p.png --regions r.geojson --shares 0.8"
    run(f"density p.csv --lat --lon --by kind --bandwidth 70 {outputs}")
    features = json.loads(Path("r.geojson").read_text())["features"]
    assert [each["properties"]["group"] for each in features] == ["a", "b"]
    exact = np.exp(fisher_logpdf(70, PLACES[::2], PLACES[::2]))
    np.testing.assert_allclose(pd.read_csv("o.csv")["density"][::2], exact, rtol=1e-5)


def test_only_its_own_geojson_is_replaced(run):
    run("density p.csv --regions r.geojson --bandwidth 50")
    run("density p.csv --regions r.geojson --bandwidth 90")
    Path("coast.geojson").write_text(theirs := '{"type": "FeatureCollection", "features": []}')
    assert "--force" in run("density p.csv --regions coast.geojson", status=2)
    assert Path("coast.geojson").read_text() == theirs


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("p.csv --lat lng --lon Latitude", "swapped"),
        ("p.csv --lat --lon -c depth", "take no -c"),
        ("p.csv --lat --lon --bandwidth 1,2", "one positive number"),
        ("p.csv --regions r.geojson --shares 95", "between 0 and 1"),
        ("p.csv --shares 0.5", "needs --regions"),
        ("in.csv --regions r.geojson", "name its column"),
    ],
)
def test_errors(run, command, cause):
    assert cause in run(f"density {command}", status=2)
