"""What every estimator does alike."""

import pickle

import numpy as np
import pytest

import gpukde
from gpukde import ASH, AdaptiveKDE, SeriesDensity
from tests.samples import mixture

ESTIMATORS = {
    "compact": lambda: gpukde.KDE(kernel="epanechnikov"),
    "bounded": lambda: gpukde.KDE(bounds=(0, None)),
    "abramson": AdaptiveKDE,
    "ash": ASH,
    "series": lambda: SeriesDensity("wahba"),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_all_have_levels_regions_and_plots(name):
    from matplotlib import pyplot

    estimator = ESTIMATORS[name]().fit(np.random.default_rng(0).gamma(2, size=500))
    (x,), values = estimator.grid(20_000)
    assert np.trapezoid(values, x) == pytest.approx(1, abs=1e-3)
    (region,) = gpukde.density_regions(estimator, 0.8)
    assert values[values >= region.level].sum() / values.sum() == pytest.approx(0.8, abs=0.02)
    assert region.area == pytest.approx((values >= region.level).sum() * (x[1] - x[0]), 0.01)
    assert gpukde.plot.curve(estimator, rug=True, histogram=True).lines
    pyplot.close("all")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fitted_attributes_exist_only_after_a_fit(name):
    estimator = ESTIMATORS[name]()
    fitted = [each for each in dir(estimator) if each.endswith("_") and not each.startswith("_")]
    assert len(fitted) > 1 and not any(hasattr(estimator, each) for each in fitted)
    with pytest.raises(ValueError, match=r"call fit\(X\) first"):
        estimator.pdf(1)
    estimator.fit(np.arange(50.0) ** 1.5)
    assert all(hasattr(estimator, each) for each in fitted)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimate_travels_to_a_worker_without_what_it_has_cached(name):
    x = np.random.default_rng(0).gamma(2, size=500)
    estimate = ESTIMATORS[name]().fit(x).estimate_
    expected = estimate.density(x[:, None], log=False)
    sent = pickle.dumps(estimate)
    assert b"backends" not in sent
    np.testing.assert_array_equal(pickle.loads(sent).density(x[:, None], log=False), expected)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (AdaptiveKDE(kind="nearest"), "kind is 'nearest'"),
        (AdaptiveKDE(kind="zero-bias"), "one column"),
        (AdaptiveKDE(kind="knn", neighbours=99), "from 1 to 40"),
        (ASH(0), "bins is 0"),
        (ASH(shifts="lscv"), "shifts is 'lscv'"),
        (SeriesDensity(), "one column"),
    ],
)
def test_refusals(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(mixture(40, 2))


def test_a_missing_backend_gives_way_to_auto_on_loading(monkeypatch):
    stored = pickle.dumps(ASH(5, 2, backend="numba").fit([0, 1, 3]))
    monkeypatch.setattr("gpukde.backends.why_unavailable", {"numba": "it is missing"}.get)
    assert pickle.loads(stored).backend == "auto"
