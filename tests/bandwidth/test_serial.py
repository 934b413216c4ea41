"""With `serial=True`, a chain or a track counts for as many rows as it is worth."""

import dask.array
import numpy as np
import pytest
from pytest import approx

import gpukde
from gpukde import KDE, select_bandwidth
from gpukde.bandwidth.serial import Series
from gpukde.bandwidth.ties import Ties
from gpukde.data.preparing import prepare
from gpukde.runtime.settings import Settings
from gpukde.theory import NormalMixture
from tests.samples import chain, mixture, track


@pytest.mark.parametrize(("d", "correlation"), [(1, 0.9), (2, 0.98), (5, 0.9)])
@pytest.mark.parametrize("for_bandwidth", [False, True])
def test_the_size_of_a_normal_chain_is_the_known_one(d, correlation, for_bandwidth):
    n, h = 200_000, 0.4
    series = Series(prepare(chain(n, d, correlation), None, None, Settings()))
    overlaps = (h**2 / (h**2 + 1 - correlation ** np.arange(1, 3000))) ** (d / 2 + for_bandwidth)
    twins = 2 * (overlaps - overlaps[-1]).sum() / (1 - overlaps[-1])
    assert series.size(h**2 * np.eye(d), for_bandwidth) == approx(n / (1 + twins), rel=0.15)


@pytest.mark.parametrize("method", ["auto", "plugin", "scott"])
@pytest.mark.parametrize("n", [4, 3000])
def test_independent_rows_keep_their_bandwidth(method, n):
    X = mixture(n, 2)
    assert select_bandwidth(X, method, serial=True).h == approx(select_bandwidth(X, method).h)


def test_a_slow_chain_is_one_smooth_population():
    X = chain(20_000, 2, 0.999)
    truth = NormalMixture([1], [[0, 0]], [np.eye(2)])
    kde = KDE(serial=True).fit(X)
    best = min(truth.ise(KDE(h).fit(X)) for h in (0.3, 0.4, 0.5, 0.6, 0.8))
    assert truth.ise(kde) < 1.5 * best and "series" in kde.bandwidth_.notes[0]
    assert len(gpukde.find_populations(X, serial=True).shares) == 1
    assert not gpukde.significance(X, 32, bandwidth=0.15, serial=True).modal_region.any()
    assert gpukde.significance(X, 32, bandwidth=0.15).modal_region.any()


def test_a_chain_that_mixes_between_two_modes_keeps_both_sharp():
    x = 0.3 * chain(20_000, 1, 0.5)[:, 0] + np.where(chain(20_000, 1, 0.99, 1)[:, 0] > 0, 2, -2)
    shuffled = np.random.default_rng(0).permutation(x)
    assert select_bandwidth(x, serial=True).h == approx(select_bandwidth(shuffled).h, rel=0.3)
    assert len(gpukde.find_populations(x, serial=True).shares) == 2


def test_stays_count_the_same_written_out_or_as_counts():
    X = chain(4000, 2, 0.95)
    stays = np.random.default_rng(0).geometric(0.3, len(X))
    written_out = select_bandwidth(np.repeat(X, stays, axis=0), serial=True)
    assert select_bandwidth(X, counts=stays, serial=True).h == approx(written_out.h, rel=0.15)


def test_a_band_holds_the_smoothed_density_of_a_chain():
    def holds(seed, serial):
        kde = KDE(0.3, serial=serial).fit(chain(5000, 1, 0.98, seed))
        band = gpukde.confidence_band(kde, 25, (-2.5, 2.5))
        truth = np.exp(-(band.axes[0] ** 2) / 2.18) / np.sqrt(2.18 * np.pi)
        return ((band.lower <= truth) & (truth <= band.upper)).all()

    assert sum(holds(seed, True) for seed in range(20)) >= 18
    assert sum(holds(seed, False) for seed in range(10)) <= 3


def test_units_and_containers_change_nothing(gpu):
    X = track(3000, 50)
    h = select_bandwidth(X, serial=True).h
    assert select_bandwidth(X * [1e6, 1e-3] + 5, serial=True).h == approx(h * [1e6, 1e-3], rel=1e-2)
    assert select_bandwidth(gpu[0](X), "plugin", serial=True).h == approx(
        select_bandwidth(dask.array.from_array(X, (1000, 2)), "plugin", serial=True).h, rel=1e-2
    )


def test_the_turns_work_out_the_ties_only_once(monkeypatch):
    readings = []

    def counted(*arguments, of=Ties.of, **options):
        readings.append(arguments)
        return of(*arguments, **options)

    monkeypatch.setattr(Ties, "of", counted)
    found = gpukde.significance(chain(3000, 1, 0.99).round(1), serial=True)
    assert len(readings) == 1 and "series" in " ".join(found.bandwidth.notes)
