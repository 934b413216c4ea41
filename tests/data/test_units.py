"""Quantities in other units than the sample's are converted or refused, never stripped."""

import pickle

import numpy as np
import pytest
from astropy import units as u
from astropy.table import MaskedColumn, QTable, Table
from numpy.testing import assert_allclose

import gpukde
from gpukde import ASH, KDE, SeriesDensity
from tests.samples import mixture

X = mixture(200, 2)
H = np.array([[0.2, -0.05], [-0.05, 0.1]])
KM, METRES = X * u.km, 1000 * X * u.m
PLAIN = KDE(H).fit(X)


def test_points_are_converted_even_after_pickling():
    saved = pickle.dumps(KDE(H).fit(KM))
    assert b"astropy" not in saved
    kde = pickle.loads(saved)
    for points in METRES, list(METRES), X:
        assert_allclose(kde.pdf(points), PLAIN.pdf(X))
    assert_allclose(kde.cdf([500 * u.m, 1 * u.km]), PLAIN.cdf([0.5, 1]))
    assert_allclose(kde.probability(-500 * u.m, 1 * u.km), PLAIN.probability(-0.5, 1))
    assert_allclose(kde.marginal(1).pdf(METRES[:, 1]), PLAIN.marginal(1).pdf(X[:, 1]))
    given = kde.conditional({0: 500 * u.m})
    assert_allclose(given.pdf(300 * u.m), PLAIN.conditional({0: 0.5}).pdf(0.3))
    found = gpukde.find_populations(KM, bandwidth=H)
    assert_allclose(found.predict(METRES), found.labels)


def test_bandwidths_bounds_and_windows_are_converted():
    for given, expected in [
        (300 * u.m, 0.09 * np.eye(2)),
        ([300 * u.m, 2 * u.km], np.diag([0.09, 4])),
        (1e6 * H * u.m**2, H),
    ]:
        assert_allclose(KDE(given).fit(KM).bandwidth_.H, expected)
    x, ends = KM[:, 0], [-9000, 9000] * u.m
    assert_allclose(KDE(5, bounds=(ends[0], None)).fit(x).grid().axes[0][0], -9)
    assert_allclose(KDE(5, bounds=ends).fit(x).grid(2).axes, [[-9, 9]])
    assert_allclose(KDE(H).fit(KM).grid(2, [ends, (0, 1 * u.km)]).axes, [[-9, 9], [0, 1]])
    assert_allclose(ASH(window=ends).fit(x).window_, [[-9, 9]])
    assert_allclose(SeriesDensity(window=ends).fit(x).window_, [-9, 9])
    assert_allclose(gpukde.sizer(x, bandwidths=[300, 400] * u.m).bandwidths, [0.3, 0.4])


def test_a_second_sample_is_converted():
    found = gpukde.compare_local(KM, METRES, 9, bandwidths=(300 * u.m, 300 * u.m))
    assert_allclose(found.difference, 0, atol=1e-6)
    ash = ASH(20, 3).fit(KM)
    once = ash.pdf(X)
    assert_allclose(ash.partial_fit(METRES).pdf(METRES), once, atol=1e-9)


@pytest.mark.parametrize("table", [Table, QTable])
def test_each_column_of_a_table_has_its_own_unit(table):
    sample = table({"far": KM[:, 0], "long": X[:, 1] * u.h})
    points = table({"long": 60 * X[:, 1] * u.min, "far": METRES[:, 0]})
    kde = KDE({"long": 30 * u.min, "far": 200 * u.m}).fit(sample)
    plain = KDE([0.2, 0.5]).fit(X)
    assert_allclose(kde.pdf(points), plain.pdf(X))
    assert_allclose(kde.pdf([500 * u.m, 30 * u.min]), plain.pdf([0.5, 0.5]))
    assert_allclose(kde.marginal("long").pdf(points["long"]), plain.marginal(1).pdf(X[:, 1]))
    with pytest.raises(ValueError, match="P is in m, and the sample is in h"):
        kde.pdf(METRES)


def test_a_masked_value_stays_missing():
    points = MaskedColumn([500.0, 1.0], unit="m", mask=[False, True])
    found = KDE(1, nan_policy="omit").fit(KM[:, 0]).pdf(points)
    assert_allclose(found, [KDE(1).fit(X[:, 0]).pdf(0.5)[0], np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KDE(H).fit(KM).pdf(X * u.s), "P is in s, and the sample is in km"),
        (lambda: PLAIN.pdf(KM), "P is in km, and the sample has no unit"),
        (lambda: KDE(1 * u.s).fit(KM), "bandwidth is in s"),
        (lambda: KDE(H * u.km).fit(KM), "the root of bandwidth is in km"),
        (lambda: gpukde.compare(KM, X * u.kg), "X2 is in kg"),
        (lambda: KDE(1).fit([KM[0], METRES[1]]), "X is a list of quantities"),
    ],
)
def test_what_cannot_be_converted_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
