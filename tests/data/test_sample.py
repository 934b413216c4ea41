"""Each operation of a sample gives the same numbers in memory, on a GPU and in Dask."""

import numpy as np
import pytest

from gpukde.data import bounds, foreign
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.runtime.settings import Settings
from tests.samples import mixture

N = 3000
GIVEN = mixture(N, 3)
GIVEN[500:1000, 1] = np.nan  # a whole block in Dask
GIVEN_WEIGHTS = 7 * np.random.default_rng(0).exponential(size=N)
GIVEN_WEIGHTS[[3, 2000]] = 0
GIVEN_WEIGHTS[[5, 2500]] = 1e-305
GIVEN[2500] = 50
KEPT = np.isfinite(GIVEN[:, 1]) & (GIVEN_WEIGHTS > 1e-300)
ROWS = GIVEN[KEPT]
WEIGHTS = GIVEN_WEIGHTS[KEPT] / GIVEN_WEIGHTS[KEPT].max()


@pytest.fixture
def sample(place):
    return prepare(place[0](GIVEN), place[0](GIVEN_WEIGHTS), None, Settings(nan_policy="omit"))


def table(sample):
    """Its rows with their weights as a last column, sorted."""
    gathered = sample.thinned(sample.n)
    return in_order(gathered.rows, gathered.weights)


def in_order(rows, weights):
    return np.column_stack([rows, weights])[np.lexsort(rows.T)]


def test_summaries_need_few_rows_on_the_host(sample, downloads):
    assert (sample.n, sample.d) == ROWS.shape
    assert sample.total == pytest.approx(WEIGHTS.sum())
    assert sample.size == pytest.approx(WEIGHTS.sum() ** 2 / (WEIGHTS**2).sum())
    assert sample.heaviest == 1
    assert sample.lightest == pytest.approx(WEIGHTS.min() / WEIGHTS.sum())
    np.testing.assert_array_equal(sample.limits, [ROWS.min(axis=0), ROWS.max(axis=0)])
    np.testing.assert_allclose(sample.covariance, np.cov(ROWS.T, aweights=WEIGHTS))
    found = sample.summed(lambda rows, weights: (rows.T * weights).sum(axis=1))
    np.testing.assert_allclose(found, WEIGHTS @ ROWS)
    expected = prepare(ROWS, WEIGHTS, None, Settings()).quantiles([0, 0.3, 1])
    np.testing.assert_allclose(sample.quantiles([0, 0.3, 1]), expected)
    assert max(downloads, default=0) < N / 4


def test_values_go_back_to_the_rows_that_were_given(sample, place):
    found = place[1](sample.projected([2, 0]).per_row(lambda rows: 2 * rows, -1))
    np.testing.assert_array_equal(found, np.where(KEPT[:, None], 2 * GIVEN[:, [2, 0]], -1))
    assert [sample.given_index(row) for row in (0, 3, 498)] == [0, 4, 1000]


def test_rows_are_fetched_in_the_order_asked_for(sample):
    index = np.array([2000, 3, 900, 3, 1])
    np.testing.assert_array_equal(sample.subset(index).rows, ROWS[index])


def test_faint_rows_follow_the_others_and_can_be_favoured(sample, downloads):
    np.testing.assert_array_equal(sample.projected([1]).faint[0], GIVEN[[5, 2500], 1:2])
    favoured = sample.reweighted(lambda rows: 700.0 * (rows[:, 0] == 50))
    assert max(downloads, default=0) < 10
    light = 1e-305 * np.exp(700) / GIVEN_WEIGHTS[KEPT].max()
    expected = in_order(np.r_[ROWS, GIVEN[[2500]]], np.r_[WEIGHTS, light])
    np.testing.assert_allclose(table(favoured), expected)
    assert sample.reweighted(lambda rows: 0 * rows[:, 0] - np.inf) is None


def test_rows_are_wrapped_and_mirrored_where_they_are(sample, downloads):
    sides = [(0, 1), (ROWS[:, 1].min(), None), None]
    wrapped, box = bounds.within_box(sides, ["periodic", "reflect", None], sample)
    imaged = bounds.with_images(wrapped, (bounds.Axis(), *box[1:]), np.ones(3), 0.5, False)
    assert type(imaged.store) is type(sample.store) and max(downloads, default=0) < 10
    rows = np.column_stack([ROWS[:, 0] % 1, ROWS[:, 1:]])
    near = rows[:, 1] <= sides[1][0] + 0.5
    images = rows[near] * [1, -1, 1] + [0, 2 * sides[1][0], 0]
    expected = in_order(np.r_[rows, images], np.r_[WEIGHTS, WEIGHTS[near]])
    np.testing.assert_allclose(table(imaged), expected, atol=1e-14)
    assert sorted(imaged.faint[0][:, 1]) == pytest.approx(
        sorted([*GIVEN[[5, 2500], 1], *(2 * sides[1][0] - GIVEN[[5, 2500], 1])])
    )
    first = np.flatnonzero(KEPT & (GIVEN[:, 2] == ROWS[:, 2].max()))[0]
    with pytest.raises(ValueError, match=f"row {first} of X has the value {ROWS[:, 2].max()}"):
        bounds.within_box([None, None, (None, ROWS[:, 2].max() - 1e-9)], None, sample)


def test_negative_weights_keep_their_sign(sample):
    signed = sample.with_weights(lambda rows, weights: weights * (1 - 4 * (weights > 0.5)))
    expected = WEIGHTS * (1 - 4 * (WEIGHTS > 0.5))
    assert signed.heaviest == 3
    same = signed.reweighted(lambda rows: 0 * rows[:, 0])
    np.testing.assert_allclose(table(same), in_order(ROWS, expected / 3))


def test_far_outliers_are_left_out_of_the_bulk(place):
    rows = np.linspace(-1, 1, N)[:, None].repeat(2, axis=1)
    rows[:500, 0] = np.nan
    rows[[700, 2999], 1] = 3.2, 4.5  # The median is near 0.17, and a row is far 3.3 from it.
    sample = prepare(place[0](rows), None, place[0](np.full(N, 2)), Settings(nan_policy="omit"))
    assert sample.lightest == 1 / sample.n
    assert (sample.bulk.n, sample.bulk.limits[1, 1]) == (sample.n - 1, 3.2)
    assert sample.bulk.kept is None


def test_rows_seen_before_a_move_are_moved_too(sample):
    before = sample.thinned(50).rows
    np.testing.assert_array_equal(sample.moved(lambda rows: rows + 1).thinned(50).rows, before + 1)


def test_counts_are_summed_in_the_unit_of_the_heaviest(place):
    counts = np.arange(len(ROWS)) % 4 + 1.0
    sample = prepare(place[0](ROWS), None, place[0](counts), Settings())
    sources = sample.sources(sample.settings.backend_for(0))
    assert sample.size == sample.observations == sample.heaviest * sources.total == counts.sum()


@pytest.mark.parametrize(
    ("value", "message"),
    [(-1, "count 1700 is negative"), (0.5, "count 1700 is not whole"), (np.inf, "1700 is not fin")],
)
def test_a_wrong_weight_is_named(place, value, message):
    counts = np.ones(len(ROWS))
    counts[1700] = value
    with pytest.raises(ValueError, match=message):
        prepare(place[0](ROWS), None, place[0](counts), Settings())


def test_weights_that_are_all_zero_are_refused(place):
    with pytest.raises(ValueError, match="weights sum to zero"):
        prepare(place[0](ROWS), place[0](0 * WEIGHTS), None, Settings())


def test_only_a_sample_in_dask_cannot_be_gathered(sample, place):
    if foreign.is_dask(place[0](ROWS)):
        with pytest.raises(TypeError, match="gather a Dask"):
            sample.to_state()
    else:
        restored = Sample.from_state(sample.to_state(), Settings())
        np.testing.assert_array_equal(restored.rows, ROWS)
        np.testing.assert_array_equal(restored.kept, KEPT)
        np.testing.assert_array_equal(restored.faint[0], GIVEN[[5, 2500]])


@pytest.mark.parametrize("shares", [[0.75, 0.25], [0, 1], [0.5, 0.5, 0.50005, 0.5001], [0.99999]])
@pytest.mark.parametrize("digits", [1, 12])
def test_selected_quantiles_of_many_rows_are_numpys(shares, digits):
    x = np.random.default_rng(0).normal(size=20_001).round(digits)
    found = prepare(x, None, None, Settings()).quantiles(shares)[:, 0]
    np.testing.assert_allclose(found, np.quantile(x, shares), rtol=1e-12)
