"""Every call, with rows on a GPU and in Dask: the host's answer, and no whole copy of the rows."""

import pickle
from functools import cache

import dask
import dask.array as da
import numpy as np
import pytest
from matplotlib import pyplot

import gpukde
from gpukde import ASH, KDE, AdaptiveKDE, SeriesDensity
from gpukde.data import foreign

#: It is prime, so that no lattice has a multiple of it for its size.
N = 40_009
#: Subsamples of a fixed size may be fetched. These limits keep all of them under N numbers.
LIMITS = {
    "gpukde.bandwidth.prediction._MOST_IN_CELLS": 1 << 12,
    "gpukde.bandwidth.recording._MOST_ROWS": {1: 1 << 14, 2: 1 << 14, 3: 1 << 12},
    "gpukde.bandwidth.repeats._MOST_PROBES": 1 << 12,
    "gpukde.bandwidth.spread._ROWS_FOR_GAPS": 1 << 12,
    "gpukde.bandwidth.subsample._NUMBERS_FETCHED": 1 << 15,
    "gpukde.data.scattered.MOST_GATHERED": 1 << 14,
    "gpukde.data.cluster._GLANCED_ROWS": 1 << 13,
    "gpukde.data.window._GLANCE": 1 << 13,
    "gpukde.features.levels._DRAWS": 1 << 13,
    "gpukde.features.map_outlines._NODES": 1 << 12,
    "gpukde.plot.density._MOST_POINTS": 1 << 10,
}

random = np.random.default_rng(0)
#: Two peaks in the unit square, with rows up to its sides.
ROWS = np.where(random.random((N, 1)) < 0.6, random.beta(2, 6, (N, 2)), random.beta(7, 2.5, (N, 2)))
WEIGHTS = random.uniform(0.5, 1.5, N)
POINTS = np.r_[ROWS[:6], [[0.001, 0.2], [0.7, 0.999], [1.2, 0.5]]]
SQUARE = [(0, 1), (0, 1)]
#: A GPU would sum all the pairs of so few rows, which takes the host harness a long time.
ON_A_LATTICE = {"algorithm": "grid"}
SLANTED = np.array([[3, 1], [1, 3]]) / 1000


class Container:
    """Makes the samples, the weights and the points as one kind of array."""

    def __init__(self, make):
        self.make = make
        self.X = make(ROWS)
        self.x = make(ROWS[:, 0])
        self.column = make(ROWS[:, :1])
        self.weights = make(WEIGHTS)

    def points(self, d):
        return self.make(POINTS[:, :d])

    def fit(self, estimator, d=2):
        return estimator.fit(self.X if d == 2 else self.x, sample_weight=self.weights)


def densities(estimator, c):
    d = estimator.estimate_.centres.d
    return [
        estimator.pdf(c.points(d)),
        estimator.logpdf(POINTS[:6, :d]),
        *estimator.grid(4).axes,
        estimator.grid(4, SQUARE[:d]).values,
    ]


def derivatives(kde, c):
    return [kde.gradient(c.points(2)), kde.hessian(POINTS), kde.grid(3, order=(1, 0)).values]


def masses(kde, c):
    d = kde.estimate_.centres.d
    return [kde.cdf(c.make(POINTS[:2, :d])), kde.probability([0.1] * d, [0.6] * d)]


def draws(kde, c):
    return [kde.sample(5, seed=0)]


def marginal(kde, c):
    return [kde.marginal(1).pdf(c.points(1))]


def conditional(kde, c):
    return densities(kde.conditional({0: 0.03}), c)


def conditional_masses(kde, c):
    return masses(kde.conditional({0: 0.03}), c)


def pickled(estimator, c):
    return [pickle.loads(pickle.dumps(estimator)).pdf(POINTS)]


POSITIVE = [densities, masses, draws, marginal, conditional, conditional_masses]
SIGNED = [densities, masses, marginal, conditional]
#: For each estimator: its columns, and what it is asked.
ESTIMATORS = {
    "gaussian": (KDE(SLANTED), 2, [*POSITIVE, derivatives, pickled]),
    "product": (KDE(0.05, kernel="triweight", product=True), 2, [*POSITIVE, derivatives]),
    "spherical": (KDE(SLANTED, kernel="epanechnikov"), 2, [densities, masses, draws, marginal]),
    "tailed": (KDE(0.05, kernel="double-exponential"), 1, [densities, masses, draws]),
    "higher order": (KDE(0.05, kernel="gaussian4", product=True), 2, [*SIGNED, derivatives]),
    "clipped": (KDE(0.05, kernel="polynomial4", clip=True), 1, [densities, masses]),
    "reflect": (KDE(0.05, bounds=SQUARE), 2, [*POSITIVE, derivatives]),
    "periodic": (KDE(0.03, bounds=(0, 0.5), boundary="periodic"), 1, [densities, masses, draws]),
    "linear": (KDE(0.05, bounds=[(0, 1), None], boundary="linear"), 2, SIGNED),
    "floating": (KDE(0.05, bounds=(0, 1), boundary="floating"), 1, [densities, masses]),
    "zero": (KDE(0.05, bounds=SQUARE, boundary="zero"), 2, SIGNED),
    "ash": (ASH(30, 3, polygon=True), 2, [densities]),
    "series": (SeriesDensity(terms=8), 1, [densities]),
    "balloon": (AdaptiveKDE(0.05, kind="balloon"), 2, [densities]),
    "abramson": (AdaptiveKDE(0.05), 1, [densities]),
    "knn": (AdaptiveKDE(0.05, kind="knn"), 1, [densities]),
}


def asking(estimator, d, ask):
    return lambda c: ask(c.fit(type(estimator)(**estimator.get_params()), d), c)


def far_from_zero(c):
    kde = KDE(0.05, kernel="polynomial4", clip=True, rtol=1e-4).fit(c.make(ROWS[:, 0] + 1e8))
    return [kde.cdf(POINTS[:, 0] + 1e8)]


def ash_in_pieces(c):
    ash = ASH(30, "ucv", window=SQUARE).partial_fit(c.X).partial_fit(c.X, sample_weight=c.weights)
    return [ash.shifts_, ash.grid().values, ash.slice({1: 0.3}).values]


def classified(c):
    model = gpukde.KernelClassifier(0.05).fit(c.column, c.make(1 + (ROWS[:, 1] > 0.4)), c.weights)
    return [model.predict_proba(c.points(1)), model.predict(c.points(1))]


def regressed(c, bandwidth, weights):
    model = gpukde.KernelRegression(bandwidth).fit(c.column, c.make(ROWS[:, 1]), weights)
    return [model.predict(c.make(POINTS[:6, :1]))]


def information(c):
    x, y = map(c.make, ROWS[:30].T)
    found = gpukde.entropy(x), gpukde.mutual_information(x, y), gpukde.divergence(x, y, "overlap")
    return [each.value for each in found]


def local_density(c):
    local = gpukde.LocalDensity(bounds=(0, None), **ON_A_LATTICE).fit(c.x)
    return [local.pdf(c.points(1)), local.bandwidth_at(c.make(ROWS[:2, 0]))]


def on_a_map(c):
    kde = gpukde.GeoKDE(200).fit(c.make(ROWS * [80, 360]), sample_weight=c.weights)
    places = c.make(ROWS[:6] * [80, 360])
    return [kde.pdf(places), kde.grid(3, [(15, 25), (60, 90)]).values, kde.sample(5, seed=0)]


def home_ranges(c):
    """The rows lie across the date line."""
    places = ROWS * [2, 4] + [50, 178]
    chosen = gpukde.GeoKDE(**ON_A_LATTICE).fit(c.make(places)).bandwidth_
    regions = gpukde.density_regions(gpukde.GeoKDE(30).fit(c.make(places[:200])), [0.5, 0.9])
    return [chosen.h, [each.area for each in regions]]


def plotted(ax):
    return [ax.get_xlim(), ax.get_ylim()]


#: These calls give the host's numbers, to the tolerance of the sums.
EXACT = {
    f"{name} {ask.__name__}": asking(estimator, d, ask)
    for name, (estimator, d, asks) in ESTIMATORS.items()
    for ask in asks
} | {
    "classifier": classified,
    "regression": lambda c: regressed(c, 0.05, c.weights),
    "information": information,
    "GeoKDE": on_a_map,
    "zero-bias": lambda c: [AdaptiveKDE(0.05, kind="zero-bias").fit(c.x).pdf([0.2, 0.5])],
    "leave_one_out": lambda c: [c.fit(KDE(0.05, **ON_A_LATTICE), 1).leave_one_out()],
    "quantiles": lambda c: [KDE(0.05).fit(c.x).quantile([0.1, 0.5])],
    "unweighted draws": lambda c: draws(KDE(0.05).fit(c.X), c),
    "clipped far from zero": far_from_zero,
    "ash in pieces": ash_in_pieces,
    "normal bandwidth": lambda c: [gpukde.select_bandwidth(c.X, "normal").H],
    "criterion": lambda c: [gpukde.criterion(c.x, "ucv", [0.01, 0.03], **ON_A_LATTICE)],
    "significance": lambda c: [gpukde.significance(c.x, 8, bandwidth=0.05, **ON_A_LATTICE).density],
    "critical_points": lambda c: [
        gpukde.critical_points(KDE(0.05, **ON_A_LATTICE).fit(c.x)).points
    ],
    "find_modes": lambda c: [gpukde.find_modes(KDE(0.08, **ON_A_LATTICE).fit(c.X)).points],
    "compare": lambda c: [
        gpukde.compare(
            c.x, c.weights, bandwidth=0.05, method="asymptotic", **ON_A_LATTICE
        ).statistic
    ],
    "compare_local": lambda c: [
        gpukde.compare_local(c.x, c.weights, 9, bandwidth=0.05, **ON_A_LATTICE).difference
    ],
}
#: These choose or draw from a subsample, which is smaller than the host's.
SUBSAMPLED = {
    "default regression": lambda c: regressed(c, "cv", None),
    "default classifier": lambda c: [
        gpukde.KernelClassifier()
        .fit(c.column, c.make(ROWS[:, 1] > 0.4))
        .predict_proba(POINTS[:6, :1])
    ],
    "default bandwidth": lambda c: [KDE(**ON_A_LATTICE).fit(c.x).bandwidth_.h],
    "bounded bandwidth": lambda c: [
        KDE(kernel="biweight", bounds=(0, 1), **ON_A_LATTICE).fit(c.x).bandwidth_.h
    ],
    "default map": home_ranges,
    "local": local_density,
    "default ash": lambda c: [ASH().fit(c.x).pdf(POINTS[:, 0])],
    "default series": lambda c: [SeriesDensity("wahba", **ON_A_LATTICE).fit(c.x).pdf(POINTS[:, 0])],
    "clipped draws": lambda c: [
        np.std(on_host(KDE(0.05, kernel="polynomial4", clip=True).fit(c.x).sample(3000, seed=0)))
    ],
    "contour_levels": lambda c: [
        gpukde.contour_levels(KDE(0.05, **ON_A_LATTICE).fit(c.X), [0.3, 0.8])
    ],
    "density_regions": lambda c: [
        gpukde.density_regions(KDE(0.05, **ON_A_LATTICE).fit(c.x), 0.5)[0].area
    ],
    "find_populations": lambda c: [
        gpukde.find_populations(c.X, bandwidth=0.08, **ON_A_LATTICE).shares
    ],
    "gating_tree": lambda c: [gpukde.gating_tree(c.X).shares],
    "find_ridges": lambda c: [
        np.median(gpukde.find_ridges(KDE(0.15, **ON_A_LATTICE).fit(c.X)).points, axis=0)
    ],
    "confidence_band": lambda c: [
        gpukde.confidence_band(KDE(0.05, **ON_A_LATTICE).fit(c.x), 9, seed=0).upper
    ],
    "sizer": lambda c: [
        (gpukde.sizer(c.x, 9, bandwidths=[0.1], **ON_A_LATTICE).labels == "increasing").mean()
    ],
    "plot.curve": lambda c: plotted(
        gpukde.plot.curve(KDE(0.05, **ON_A_LATTICE).fit(c.x), histogram=True)
    ),
    "plot.kdeplot": lambda c: plotted(
        gpukde.plot.kdeplot(x=c.x, weights=c.weights, bw_method=0.2, gridsize=9)
    ),
    "plot.violin": lambda c: plotted(gpukde.plot.violin(c.X, bw_method=0.2)),
    "plot.ridgeline": lambda c: plotted(gpukde.plot.ridgeline(c.x, bw_method=0.2)),
    "plot.contour": lambda c: plotted(gpukde.plot.contour(KDE(0.05, **ON_A_LATTICE).fit(c.X))),
}

#: These need all the rows in one place, as docs/containers.md says. A GPU's rows are copied to
#: the host, and Dask's are refused.
GATHER = {"leave_one_out", "gaussian pickled", "abramson densities", "knn densities", "compare"}
#: These integrate kernels, or read a table, with NumPy: on Dask's workers, but not on a GPU.
GATHER_FROM_A_GPU = {
    "plot.kdeplot",
    "plot.violin",
    "plot.ridgeline",
    "spherical masses",
    "product conditional_masses",
    "linear masses",
    "linear marginal",
    "floating masses",
    "zero masses",
}
#: These bring a grid or a lattice of more than N numbers to the host.
LARGE_RESULTS = {"default series", "density_regions", "plot.contour"}


def is_copied(name, transfers):
    """Whether any of the transfers to the host, in numbers, could hold a column of the sample."""
    return any(size >= N and (size % N == 0 or name not in LARGE_RESULTS) for size in transfers)


def on_host(values):
    if foreign.is_foreign(values):
        return foreign.to_host(foreign.unwrapped(values))
    return np.asarray(values)


def answers(name, make):
    found = [on_host(each) for each in (EXACT | SUBSAMPLED)[name](Container(make))]
    pyplot.close("all")
    return found


@cache
def host_answers(name):
    return answers(name, np.array)


def assert_like_the_hosts(name, found):
    tolerance = 1e-4 if name in EXACT else 0.05
    for ours, expected in zip(found, host_answers(name), strict=True):
        largest = np.abs(expected[np.isfinite(expected)]).max()
        assert largest > 0
        np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance * largest)


@pytest.fixture(autouse=True)
def small_subsamples(monkeypatch):
    for name, limit in LIMITS.items():
        monkeypatch.setattr(name, limit)


@pytest.mark.parametrize("name", EXACT | SUBSAMPLED)
def test_on_a_gpu(name, gpu, downloads):
    found = answers(name, gpu[0])
    assert is_copied(name, downloads) == (name in GATHER | GATHER_FROM_A_GPU), max(downloads)
    assert_like_the_hosts(name, found)


@pytest.mark.parametrize(
    "name", ["gaussian densities", "linear masses", "regression", "criterion", "unweighted draws"]
)
def test_in_dask_on_a_gpu(name, in_gpu_blocks, downloads):
    with dask.config.set(scheduler="synchronous"):
        found = answers(name, in_gpu_blocks)
    # Each block has half of the rows.
    assert (N // 2 in downloads or N in downloads) == (name in GATHER_FROM_A_GPU)
    assert_like_the_hosts(name, found)


def numbers_in(result):
    if isinstance(result, np.ndarray):
        return result.size
    return sum(map(numbers_in, result)) if isinstance(result, list | tuple) else 0


def in_blocks(array):
    third = len(array) // 3
    return da.from_array(array, ((third, 0, len(array) - third), *array.shape[1:]))


@pytest.mark.parametrize("name", EXACT | SUBSAMPLED)
def test_in_dask(name):
    received = []

    def scheduler(graph, keys, **options):
        results = dask.get(graph, keys, **options)
        received.append(numbers_in(results))
        return results

    with dask.config.set(scheduler=scheduler):
        if name in GATHER:
            with pytest.raises(TypeError, match="would gather a Dask collection"):
                answers(name, in_blocks)
            return
        found = answers(name, in_blocks)
    assert not is_copied(name, received), max(received)
    assert_like_the_hosts(name, found)
