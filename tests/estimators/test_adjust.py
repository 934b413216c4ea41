"""`KDE(adjust=)`."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

from gpukde import KDE
from gpukde.features.gaps import with_gaps_closed
from tests.samples import mixture

X = mixture(200, 2)


@pytest.mark.parametrize("bandwidth", ["auto", "scott", 0.3, [[0.2, 0.1], [0.1, 0.3]]])
def test_adjust_multiplies_the_standard_deviations(bandwidth):
    H = 9 * KDE(bandwidth).fit(X).bandwidth_.H
    kde = pickle.loads(pickle.dumps(clone(KDE(bandwidth, adjust=3)).fit(X)))
    assert kde.adjust == 3
    np.testing.assert_allclose(kde.bandwidth_.H, H)
    np.testing.assert_allclose(kde.pdf(X), KDE(H).fit(X).pdf(X), rtol=2e-5)


def test_estimates_made_from_a_fitted_one_are_not_adjusted_twice():
    kde = KDE(0.25, adjust=2).fit(np.r_[X, [[-1e30, 0]]])
    assert clone(kde.marginal(1)).fit(X[:, 1]).bandwidth_.h == pytest.approx([0.5])
    moved, gaps = with_gaps_closed(kde)
    assert gaps.runs and moved.bandwidth_.h == pytest.approx([0.5, 0.5])


def test_a_pickle_without_adjust_loads():
    state = KDE(0.3).fit(X).__getstate__()
    del state["parameters"]["adjust"]
    loaded = KDE.__new__(KDE)
    loaded.__setstate__(state)
    assert loaded.adjust == 1 and loaded.bandwidth_.h == pytest.approx([0.3, 0.3])


@pytest.mark.parametrize("adjust", [0, -1, np.nan, np.inf, "2", None, [1, 2], 1e200, 1e-200])
def test_a_bad_adjust_is_refused(adjust):
    with pytest.raises(ValueError, match="adjust"):
        KDE(0.3, adjust=adjust).fit(X)
