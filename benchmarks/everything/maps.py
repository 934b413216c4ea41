"""The jobs on the globe."""

import numpy as np
from sklearn.neighbors import KernelDensity

import gpukde
from benchmarks.everything.jobs import Job
from tests import spheres

RADIUS = 6371.0088


def places(c):
    """The case's rows, spread over a country that lies across the date line."""
    standard = (c.X - np.median(c.X, axis=0)) / c.X.std(axis=0)
    return np.clip(2 * standard, -40, 40) + np.array([-20, 180])


def km(c):
    return 200 * c.n ** (-1 / 6)


def by_arcs(c, estimator):
    rows = np.radians(places(c))
    return estimator(bandwidth=km(c) / RADIUS, metric="haversine").fit(rows).score_samples(rows)


def geo_error(c, logs):
    return np.abs(logs[:4] - spheres.fisher_logpdf(km(c), places(c), places(c)[:4])).max()


def arc_error(c, logs):
    rows = np.radians(places(c))
    return np.abs(logs[:4] - spheres.arc_logpdf("gaussian", km(c) / RADIUS, rows, rows[:4])).max()


JOBS = [
    Job(
        "GeoKDE, own rows",
        (2,),
        lambda c: gpukde.GeoKDE(km(c)).fit(places(c)).logpdf(places(c)),
        {"scikit-learn": ((2,), lambda c: by_arcs(c, KernelDensity) - 2 * np.log(RADIUS))},
        geo_error,
    ),
    Job("GeoKDE, auto", (2,), lambda c: gpukde.GeoKDE().fit(places(c))),
    Job(
        "GeoKDE, regions",
        (2,),
        lambda c: gpukde.density_regions(gpukde.GeoKDE(km(c)).fit(places(c)), [0.5, 0.95]),
    ),
    Job(
        "KernelDensity, haversine",
        (2,),
        lambda c: by_arcs(c, gpukde.compat.KernelDensity),
        {"scikit-learn": ((2,), lambda c: by_arcs(c, KernelDensity))},
        arc_error,
    ),
]
