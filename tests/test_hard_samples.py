"""The hard samples, through every estimator, feature and plot."""

import pickle
from functools import cache, partial

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.path import Path
from pytest import approx

import gpukde
from gpukde import ASH, KDE, AdaptiveKDE, SeriesDensity, plot
from tests import oracle, samples

#: These have rows that are far from the bulk. "coded" has a code for "missing" in a tenth of them.
FAR = ("cauchy", "outlier", "clusters", "coded")
#: The kinds that are left out differ from these only in their bandwidths.
KINDS = (*FAR, "mixture", "lognormal", "streak", "ties", "weights", "uniform")
N = 600


@cache
def case(kind, d):
    X, H, weights = samples.case("mixture" if kind == "coded" else kind, N, d)
    if kind == "coded":
        X[::10, 0] = 99999999
    return X, H, weights


@cache
def fit(kind, d):
    X, H, weights = case(kind, d)
    return KDE(H).fit(X, sample_weight=weights)


def share_within(kind, d, ends):
    X, _, weights = case(kind, d)
    low, high = np.transpose(ends)
    return np.average(((low <= X) & (high >= X)).all(axis=1), weights=weights)


def most(kind):
    """The least share of the rows that a window on the bulk holds."""
    return 0.55 if kind == "clusters" else 0.85


ESTIMATORS = {
    "gaussian": KDE,
    "compact": partial(KDE, kernel="epanechnikov"),
    "abramson": AdaptiveKDE,
    "balloon": partial(AdaptiveKDE, kind="balloon"),
    "ash": lambda H: ASH(),
    "ash-ucv": lambda H: ASH(shifts="ucv"),
    "series": lambda H: SeriesDensity(),
    "wahba": lambda H: SeriesDensity("wahba"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "d"), [*((name, 1) for name in ESTIMATORS), ("gaussian", 2), ("ash", 2)]
)
def test_default_grids_put_the_mass_where_the_rows_are(name, d, kind):
    X, H, weights = case(kind, d)
    axes, values = ESTIMATORS[name](H).fit(X, sample_weight=weights).grid()
    ends = np.array([axis[[0, -1]] for axis in axes])
    masses = values * np.prod([axis[1] - axis[0] for axis in axes])
    inside = share_within(kind, d, ends)
    assert inside > most(kind)
    if name == "balloon":  # Its integral is not 1.
        masses *= inside / masses.sum()
    assert masses.sum() == approx(inside, abs=0.01)
    # The mass up to each quartile of the rows in view, counting half of any rows on it.
    x = X[(X[:, 0] >= ends[0, 0]) & (X[:, 0] <= ends[0, 1]), 0]
    each = masses.reshape(len(masses), -1).sum(axis=1)
    for cut in np.quantile(x, [0.25, 0.5, 0.75]):
        below = [[(ends[0, 0], cut + nudge), *ends[1:]] for nudge in (-1e-9, 1e-9)]
        expected = np.mean([share_within(kind, d, box) for box in below])
        assert np.interp(cut, axes[0], np.cumsum(each) - each / 2) == approx(expected, abs=0.06)


@pytest.mark.parametrize("kind", ["knn", "clustered"])
def test_a_code_for_missing_does_not_distort_an_adaptive_kernel(kind):
    X = case("coded", 2)[0][:300]
    known = X[X[:, 0] < 1e6]
    coded, clean = (AdaptiveKDE(kind=kind, clusters=1).fit(rows).pdf(known) for rows in (X, known))
    assert np.median(coded / clean) == approx(0.9, abs=0.1)


@pytest.mark.parametrize("estimator", [ASH, SeriesDensity, partial(SeriesDensity, "wahba")])
def test_rows_beyond_the_window_keep_their_mass_and_change_little(estimator):
    x = np.random.RandomState(0).randn(5000)
    P, clean = np.linspace(-4, 4, 17), estimator().fit(x)
    far = pickle.loads(pickle.dumps(estimator().fit(np.r_[x, 1e6])))
    assert far.pdf(0)[0] == approx(0.4, abs=0.02)
    np.testing.assert_allclose(far.pdf(P), clean.pdf(P), atol=0.005)
    (nodes,), values = far.grid(20_001, (1e6 - 5, 1e6 + 5))
    assert np.trapezoid(values, nodes) == approx(1 / 5001, 0.01)
    assert np.average(nodes, weights=values) == approx(1e6, abs=0.05)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [1, 2])
def test_regions_hold_their_share_and_modes_are_peaks(kind, d):
    kde, (X, H, weights) = fit(kind, d), case(kind, d)
    draws, (region,) = kde.sample(4000, seed=0), gpukde.density_regions(kde, 0.8)
    if d == 1:
        crossings = np.searchsorted(region.intervals.ravel(), draws[:, 0])
    else:
        crossings = sum(Path(ring).contains_points(draws).astype(int) for ring in region.polygons)
    heights = kde.pdf(draws)
    assert (crossings % 2).mean() == approx(0.8, abs=0.025)
    assert (heights >= region.level).mean() == approx(0.8, abs=0.025)

    modes, critical = gpukde.find_modes(kde), gpukde.critical_points(kde)
    assert modes.density[0] == approx(heights.max(), rel=0.02)
    assert critical.density[0] == approx(modes.density[0], rel=1e-4)
    peaks = oracle.logpdf(X, H, modes.points, weights)
    for step in 0.05 * np.r_[np.linalg.cholesky(H).T, -np.linalg.cholesky(H).T]:
        assert (oracle.logpdf(X, H, modes.points + step, weights) < peaks).all()


@pytest.mark.parametrize("kind", FAR)
def test_ridges_pass_through_the_highest_mode_of_the_bulk(kind):
    kde = fit(kind, 2)
    modes = gpukde.find_modes(kde).points
    gaps = gpukde.find_ridges(kde, probability=0.7).points - modes[np.abs(modes[:, 0]) < 100][0]
    assert np.linalg.norm(gaps / kde.bandwidth_.h, axis=1).min() < 1


@pytest.mark.parametrize("kind", FAR)
@pytest.mark.parametrize("d", [1, 2])
def test_two_sample_tests_see_a_shift_in_the_bulk(kind, d):
    X, H, _ = case(kind, d)
    first, second = X[: N // 2], X[N // 2 :]
    for options in {"bandwidth": H, "n_permutations": 99}, {"method": "asymptotic"}:
        assert gpukde.compare(first, second, **options).p_value > 0.05
        assert gpukde.compare(first, second + 1.5, **options).p_value < 0.02
    assert not gpukde.compare_local(first, second, bandwidth=H).first_higher.any()
    shifted = gpukde.compare_local(first, second + 1.5, bandwidth=H)
    assert shifted.first_higher.any() and shifted.second_higher.any()
    band = gpukde.confidence_band(fit(kind, d), simultaneous=False)
    assert band.lower.max() > 0.5 * np.median(fit(kind, d).pdf(X))


def axes(**kind):
    return Figure().add_subplot(**kind)


def check_frames_the_bulk(kind, ends):
    X = case(kind, len(ends))[0]
    assert share_within(kind, len(ends), ends) > most(kind)
    for x, (low, high) in zip(X.T, ends, strict=True):
        quartiles = np.quantile(x[(low <= x) & (x <= high)], [0.25, 0.75])
        assert high - low < 40 * np.ptp(quartiles)


@pytest.mark.parametrize("kind", KINDS)
def test_curves_and_contours_frame_the_bulk(kind):
    ax = plot.curve(fit(kind, 1), rug=True, histogram=True, ax=axes())
    x, y = ax.lines[0].get_data()
    check_frames_the_bulk(kind, [x[[0, -1]]])
    assert np.trapezoid(y, x) == approx(share_within(kind, 1, [x[[0, -1]]]), abs=0.01)
    ax = plot.contour(fit(kind, 2), ax=axes())
    ends = [ax.get_xlim(), ax.get_ylim()]
    check_frames_the_bulk(kind, ends)
    note = ax.get_title("right").partition("%")[0] or 0
    assert float(note) / 100 == approx(1 - share_within(kind, 2, ends), abs=0.015)


@pytest.mark.parametrize("kind", ["cauchy", "coded"])
def test_the_other_pictures_frame_the_bulk(kind):
    kde, (X, H, _) = fit(kind, 2), case(kind, 2)
    for ax in (
        plot.image(kde, ax=axes()),
        plot.scatter(kde, ax=axes()),
        plot.wireframe(kde, ax=axes(projection="3d")),
        plot.modes(kde, gpukde.find_modes(kde), ax=axes()),
        plot.populations(gpukde.find_populations(X, bandwidth=H), ax=axes()),
        plot.pairs(kde)[1, 0],
    ):
        check_frames_the_bulk(kind, [ax.get_xlim(), ax.get_ylim()])
    # A test's picture shows only where there are rows enough to test.
    ax = plot.difference(gpukde.compare_local(X, X + 0.5, bandwidth=4 * H), ax=axes())
    assert share_within(kind, 2, [ax.get_xlim(), ax.get_ylim()]) > 0.75
    assert np.ptp(ax.get_xlim()) < 20
    cuts = [float(ax.get_title().split("=")[1]) for ax in plot.slices(fit(kind, 3), 0, 3)]
    assert 1 < np.ptp(cuts) < 20
    pyplot.close("all")


def test_one_selector_that_is_misled_does_not_hide_the_others():
    X = case("clusters", 1)[0]
    ax = plot.criteria(X, ["ucv", "bcv2"], ax=[axes(), axes()])[1]
    check_frames_the_bulk("clusters", [ax.get_xlim()])


@pytest.mark.parametrize(("rows", "deviation"), [(100, 1), (1000, 5)])
def test_pictures_keep_a_second_population_whole_but_not_a_stray_row(rows, deviation):
    r = np.random.RandomState(0)
    second = [45, 0] + deviation * r.randn(rows, 2)
    kde = KDE(0.25).fit(np.r_[r.randn(5000, 2), second, [[0, 40]]])
    ax = plot.contour(kde, ax=axes())
    assert ax.get_xlim()[1] > np.quantile(second[:, 0], 0.9)
    assert ax.get_ylim()[1] < 25


def test_a_histogram_of_rounded_rows_has_no_gaps():
    x = np.arange(50.0).repeat(20)
    heights, edges, _ = plot.curve(KDE(0.6).fit(x), histogram=True, ax=axes()).patches[0].get_data()
    np.testing.assert_allclose(heights[edges[1:] < 50], 1 / 50)


def test_specks_have_no_outline():
    X = np.r_[np.random.RandomState(0).randn(2000, 2) / 3, [[3, 3]] * 10]
    filled, outlines = plot.contour(KDE(0.02).fit(X), [0.5], ax=axes()).collections
    assert filled.get_paths()[0].vertices.max() > 3 > outlines.get_paths()[0].vertices.max()
