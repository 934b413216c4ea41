"""`density` for places: its columns of latitude and longitude, and its regions as GeoJSON."""

import json
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import gpukde
from gpukde.cli import options
from gpukde.cytometry.sample import Sample
from gpukde.data.sphere import LATITUDE, LONGITUDE
from gpukde.features.levels import check_shares

_DEFAULT_SHARES = [0.5, 0.95]
#: The options that mean nothing on a sphere, by where they are stored, and their defaults.
_NOT_FOR_PLACES: dict[str, Any] = {
    "columns": None,
    "form": None,
    "kernel": "gaussian",
    "estimator": "kde",
    "bounds": None,
    "boundary": None,
    "log": [],
    "transform": [],
}
#: Every file of regions begins so, which tells it from other GeoJSON.
_START = b'{"type": "FeatureCollection", "generator": "gpukde"'


def is_asked_for(arguments: Namespace) -> bool:
    return any(given is not None for given in (arguments.lat, arguments.lon, arguments.regions))


def checked(arguments: Namespace) -> Namespace:
    """The arguments with their defaults for places. A column that is to be found has no name."""
    if arguments.shares and not arguments.regions:
        raise ValueError("--shares needs --regions")
    if not is_asked_for(arguments):
        return arguments
    for name, default in _NOT_FOR_PLACES.items():
        if getattr(arguments, name) != default:
            option = "-c" if name == "columns" else f"--{name}"
            raise ValueError(
                f"--lat, --lon and --regions are for places on the globe, which take no {option}"
            )
    try:
        shares = check_shares(arguments.shares or _DEFAULT_SHARES)
    except ValueError:
        raise ValueError("--shares must be between 0 and 1, as in --shares 0.5 0.95") from None
    filled = {"columns": [arguments.lat or "", arguments.lon or ""], "shares": shares}
    return Namespace(**vars(arguments) | filled)


def columns_of(sample: Sample, given: list[str]) -> list[str]:
    """The columns of latitude and longitude: those given, or the only ones named as such."""
    names = []
    for name, sign, option in zip(given, (LATITUDE, LONGITUDE), ("--lat", "--lon"), strict=True):
        found = [name] if name else [each for each in sample.channels if sign.search(each.lower())]
        if len(found) != 1:
            raise ValueError(
                f"{option} could be any of {found or list(sample.channels)}; name its column"
            )
        names += found
    return sample.detectors(names)


def estimator(arguments: Namespace) -> gpukde.GeoKDE:
    bandwidth: Any = options.bandwidth(arguments)
    if not isinstance(bandwidth, str):
        bandwidth = bandwidth.tolist()
    settings = options.engine_settings(arguments)
    return gpukde.GeoKDE(bandwidth, adjust=arguments.adjust, nan_policy="omit", **settings)


def properties(region: gpukde.Region) -> dict[str, float]:
    return {"share": region.probability, "area_km2": region.area, "density_per_km2": region.level}


def write_regions(file: IO[bytes], regions: Mapping[str, list[gpukde.Region]], by: Any) -> None:
    """A feature for each group and share. The widest comes first, so that it is drawn beneath."""
    features = [
        {
            "type": "Feature",
            "properties": properties(region) | ({"group": group} if by else {}),
            "geometry": region.__geo_interface__,
        }
        for group, own in regions.items()
        for region in sorted(own, key=lambda region: -region.probability)
    ]
    file.write(_START + b', "features": ' + json.dumps(features).encode() + b"}\n")


def is_regions(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START
