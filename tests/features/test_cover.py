"""Features and plots of rows on a GPU or in Dask, of which only a part comes to the host."""

import dask
import dask.array as da
import numpy as np
import pytest
from matplotlib import pyplot

import gpukde
from gpukde.bandwidth import subsample
from gpukde.data.sample import Sample
from gpukde.features.cover import Cover, RowLabels

N = 3000
LONE = [40.0, -40.0]
CODE = -1e30


def two_groups():
    X = np.random.default_rng(0).normal(size=(N, 2))
    X[::3, 0] += 4.5
    X[1] = np.nan
    X[2] = LONE
    X[4] = CODE, 0
    return X


X = two_groups()
OPTIONS = {"bandwidth": 0.6, "nan_policy": "omit"}


@pytest.fixture(params=["gpu", "dask"])
def container(request, monkeypatch):
    """Functions into the container and back. Only N / 2 numbers are fetched from it."""
    monkeypatch.setattr(subsample, "_NUMBERS_FETCHED", N // 2)
    if request.param == "dask":
        with dask.config.set(scheduler="synchronous"):
            yield (lambda rows: da.from_array(rows, N // 2 + 1)), (lambda lazy: lazy.compute())
    else:
        yield request.getfixturevalue("gpu")
    pyplot.close("all")


@pytest.fixture(autouse=True)
def no_whole_copy(monkeypatch):
    def local(sample):
        assert sample.in_memory, "the whole sample was asked for"
        return sample

    monkeypatch.setattr(Sample, "local", property(local))


def test_every_row_gets_its_mode_and_lone_rows_keep_their_own(container):
    up, down = container
    ours, expected = (gpukde.find_modes(gpukde.KDE(**OPTIONS).fit(rows)) for rows in (up(X), X))
    labels = down(ours.labels)
    np.testing.assert_allclose(ours.points[labels[[2, 4]]], X[[2, 4]], atol=1e-4)
    np.testing.assert_allclose(ours.points[:2], expected.points[:2], atol=1e-3)
    assert labels[1] == -1 and (labels == expected.labels).mean() > 0.99


def test_populations_are_weighed_over_all_rows(container):
    up, down = container
    options = OPTIONS | {"sample_weight": np.where(X[:, 0] > 2, 5.0, 1.0)}
    ours, expected = (gpukde.find_populations(rows, **options) for rows in (up(X), X))
    labels = down(ours.labels)
    assert len(ours.shares) == 2 and (labels == expected.labels).mean() > 0.99
    weights = np.bincount(labels + 1, options["sample_weight"])[1:]
    np.testing.assert_allclose(ours.shares, weights / weights.sum())
    drawn = gpukde.plot.populations(ours).collections[0]
    assert (drawn.get_array() == expected.predict(drawn.get_offsets().data)).all()


def test_small_cells_trace_the_border_between_labels(container):
    x = np.random.default_rng(0).uniform(-1, 1, N)
    cover = Cover(gpukde.KDE(1).fit(container[0](x)).estimate_.centres, np.eye(1))
    assert len(cover.rows) == N // 2
    labels = RowLabels(cover, (cover.rows[:, 0] > 0.3).astype(int)).per_row(np.array([5, 7]))
    is_clear = np.abs(x - 0.3) > 1 / 32
    assert (container[1](labels) == np.where(x > 0.3, 7, 5))[is_clear].all()


def test_histograms_count_every_row(container):
    pictures = [
        gpukde.plot.curve(gpukde.KDE(**OPTIONS).fit(rows), histogram=True, window=(-4, 8))
        for rows in (container[0](X[:, 0]), X[:, 0])
    ]
    for ax in pictures:
        heights, edges, _ = ax.patches[0].get_data()
        counts = np.histogram(X[:, 0], edges)[0]
        np.testing.assert_allclose(heights * np.diff(edges), counts / (N - 1))


def test_two_samples_get_the_bandwidth_for_all_their_rows(container):
    first, second = np.random.default_rng(0).normal(size=(2, 3 * N))
    second += 0.3
    ours = gpukde.compare_local(container[0](first), second, 20, (-2, 2), bandwidth="normal")
    expected = gpukde.compare_local(first, second, 20, (-2, 2), bandwidth="normal")
    np.testing.assert_allclose(ours.bandwidths[0].h, expected.bandwidths[0].h, rtol=0.04)
    np.testing.assert_allclose(ours.difference, expected.difference, atol=1e-3)
