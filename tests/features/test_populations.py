"""Populations."""

import dask.array as da
import numpy as np
import pytest

import gpukde
from gpukde.features.populations import merged
from tests.features.helpers import ring
from tests.samples import case, mixture


@pytest.mark.parametrize("d", [1, 2, 3, 6])
def test_populations_and_their_shares(d):
    r = np.random.default_rng(d)
    truth = np.repeat([0, 1, 2], [1200, 600, 200])
    X = r.normal(size=(len(truth), d)) + np.outer(np.array([0, 8, -8])[truth], np.eye(d)[0])
    X[0] = 1e5  # An outlier is not a population.
    found = gpukde.find_populations(X)
    np.testing.assert_allclose(found.shares, [0.6, 0.3, 0.1], atol=0.005)
    np.testing.assert_allclose(found.centers[:, 0], [0, 8, -8], atol=0.8)
    assert (found.labels == truth).mean() > 0.995
    assert (found.predict(X[:300:3]) == found.labels[:300:3]).all()
    assert found.predict(np.outer([30, -30], np.eye(d)[0])).tolist() == [1, 2]


def test_populations_on_every_backend_with_counts(backend):
    X = np.r_[mixture(60, 2), mixture(60, 2) + 15]
    found = gpukde.find_populations(X, bandwidth=2, counts=[3] * 60 + [1] * 60, backend=backend)
    assert found.shares.tolist() == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("kind", ["uniform", "lognormal", "ring"])
def test_noise_is_one_population(kind):
    X = ring() if kind == "ring" else case(kind, 3000, 2).X
    assert gpukde.find_populations(X).shares.tolist() == pytest.approx([1])
    assert len(gpukde.find_populations(X, bandwidth=X.std() / 25).shares) == 1


def test_predictions_for_dask_points_are_lazy():
    X = np.random.default_rng(0).normal(np.repeat([0, 9], [200, 100]))
    found = gpukde.find_populations(X, bandwidth=1, nan_policy="omit")
    lazy = found.predict(da.from_array(np.array([8, np.nan, 1]), 2))
    assert lazy.compute(scheduler="synchronous").tolist() == [1, -1, 0]


@pytest.mark.parametrize("seed", range(5))
def test_peaks_merge_as_they_would_one_pass_at_a_time(seed):
    r = np.random.default_rng(seed)
    heights = r.normal(size=200)
    clear = heights - r.exponential(size=200)
    pairs = np.column_stack([r.permutation(200)[:2] for _ in range(500)]).T
    passes = heights[pairs].min(axis=1) - r.exponential(size=len(pairs))
    expected = np.arange(200)
    for k in np.argsort(-passes):
        lower, higher = sorted(expected[pairs[k]], key=heights.__getitem__)
        if passes[k] > clear[lower]:
            expected[expected == lower] = higher
    assert 10 < len(set(expected)) < 190
    assert (merged(pairs, passes, heights, clear) == expected).all()


def test_a_narrow_ridge_is_one_population():
    r = np.random.default_rng(0)
    turn = r.normal(0, 0.8, 20_000)
    X = np.column_stack([np.cos(turn), np.sin(turn)]) * r.normal(12, 0.1, (len(turn), 1))
    assert len(gpukde.find_populations(X, bandwidth=1).shares) == 1


def test_rows_in_crowded_cells_go_with_the_mode_that_they_climb_to():
    r = np.random.default_rng(0)
    X = np.r_[r.normal(size=(6000, 2)) * [1, 3], r.normal(size=(3000, 2)) * [0.5, 2] + [3.5, 2]]
    found = gpukde.find_populations(X, bandwidth=0.5)
    modes = gpukde.find_modes(found.kde)
    is_main = modes.labels < 2
    expected = found.predict(modes.points[:2])[modes.labels[is_main]]
    assert len(found.shares) == 2 and (found.labels[is_main] == expected).mean() > 0.998


def test_most_rows_of_a_long_tail_never_climb():
    X = np.random.default_rng(0).lognormal(0, 1.5, (20_000, 2))
    with gpukde.explain() as steps:
        found = gpukde.find_populations(X, bandwidth=0.1, algorithm="pruned")
    assert len(found.shares) == 1
    assert sum(step.targets or 0 for step in steps) < 2 * len(X)
