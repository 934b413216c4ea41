import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpukde import divergence, entropy, mutual_information

N = 2000


def normal(correlation=0.0, seed=0):
    covariance = [[1, correlation], [correlation, 1]]
    return np.random.default_rng(seed).multivariate_normal([0, 0], covariance, N)


def assert_near(found, truth, largest_error):
    assert abs(found.value - truth) < 3 * found.standard_error < 3 * largest_error


def test_entropy_of_edges_skew_and_clusters():
    random = np.random.default_rng(0)
    assert_near(entropy(random.exponential(size=(N, 2))), 2, 0.04)
    of_normal = stats.norm.entropy()
    assert_near(entropy(random.lognormal(0, 2, N)), of_normal + np.log(2), 0.06)
    clusters = normal() * np.tile([[1], [1e-2]], (N // 2, 1)) + np.tile([[0], [50]], (N // 2, 1))
    assert_near(entropy(clusters), 2 * of_normal + np.log(2) + np.log(1e-2), 0.12)


def test_the_bias_is_corrected():
    """The true densities at the same rows share the sampling error, which leaves the bias."""
    X = np.random.default_rng(0).normal(size=(N, 3))
    assert entropy(X).value == pytest.approx(-stats.norm.logpdf(X).sum(axis=1).mean(), abs=0.015)


def test_entropy_follows_units_rounding_and_weights():
    x = normal()[:, 0]
    plain = entropy(x).value
    assert entropy(1e9 + 1000 * x).value == pytest.approx(plain + np.log(1000), abs=1e-3)
    values, counts = np.unique(x.round(1), return_counts=True)
    assert entropy(values, counts=counts).value == pytest.approx(plain, abs=0.01)
    narrower = entropy(x, sample_weight=np.exp(-(x**2) / 2))
    assert_near(narrower, stats.norm(0, 0.5**0.5).entropy(), 0.02)


def test_mutual_information_ignores_each_columns_shape():
    x, y = normal(0.8).T
    assert_near(mutual_information(np.exp(3 * x), y**3), -np.log(1 - 0.8**2) / 2, 0.025)


def test_independent_columns_give_nearly_zero_whatever_their_ties():
    x, y = normal().T
    twice = np.tile(np.arange(N // 2), 2)
    for pair in (x, y), (x > 1, np.maximum(y, 0)), (x[twice], y[twice]), (x, np.ones(N)):
        assert 0 <= mutual_information(*pair).value < 0.01


def test_mutual_information_of_levels():
    x, y = normal().T
    signs = np.column_stack([x > 0, y > 0])
    assert mutual_information(signs, x * y > 0).value == pytest.approx(np.log(2), abs=0.01)
    assert mutual_information(x + 20 * (y > 0), y > 0).value == pytest.approx(np.log(2), abs=0.01)


def test_an_outlier_or_a_redundant_column_changes_little():
    X = normal(0.8)
    assert entropy(np.r_[X, [[1e12, 1e12]]]).value == pytest.approx(entropy(X).value, abs=0.05)
    assert mutual_information(X[:, [0, 0]] * [1, 3], X[:, 1]) == mutual_information(*X.T)


def test_a_line_of_far_clusters_gives_its_labels_away():
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, 1000)
    X = random.normal(size=(1000, 3)) + 20 * labels[:, None]
    assert_near(mutual_information(X, labels), np.log(3), 0.06)


def test_heaps_in_a_column_add_nothing_to_its_information_about_levels():
    x, y = normal().T
    heaped = np.where(np.arange(N) % 2, x, x.round(1))
    assert_near(mutual_information(heaped, (2 * y).round()), 0, 0.03)


def test_even_steps_count_as_a_flat_density():
    assert entropy(np.arange(N)).value == pytest.approx(np.log(N), abs=0.01)


def test_rows_drawn_with_a_usual_seed_are_independent_of_the_spreading_and_thinning():
    x = np.random.default_rng(0).random(N)
    assert mutual_information(x, (20 * normal(seed=1)[:, 0]).round()).value < 0.02
    weights = np.random.default_rng(1).lognormal(0, 1, N)
    assert_near(entropy(x, sample_weight=weights), 0, 0.03)


def test_very_unequal_weights_add_no_bias():
    """The true densities at the same rows share the sampling error, which leaves the bias."""
    random = np.random.default_rng(0)
    X = random.normal(size=(2 * N, 2))
    weights = random.lognormal(0, 1, len(X)) * np.exp(-(X[:, 0] ** 2) / 2)
    logs = stats.norm.logpdf(X, scale=[0.5**0.5, 1]).sum(axis=1)
    expected = -np.average(logs, weights=weights)
    assert entropy(X, sample_weight=weights).value == pytest.approx(expected, abs=0.02)


def test_every_backend_gives_the_same_value(backend):
    first, second = np.split(normal(0.8)[:600], 2)
    expected = divergence(first, second + 1, backend="numpy").value
    assert divergence(first, second + 1, backend=backend).value == pytest.approx(expected)


def test_divergences_of_shifted_normals():
    first = pd.DataFrame(normal(), columns=["a", "b"])
    second = pd.DataFrame(normal(seed=1) + np.array([0, 1]), columns=["b", "a"])
    assert_near(divergence(first, second), 0.5, 0.05)
    assert_near(divergence(first, second, "overlap"), 2 * stats.norm.cdf(-0.5), 0.02)
    assert divergence(first.a, first.a + 100, "overlap").value == 0


@pytest.mark.parametrize("columns", [[0], [0, 1]])
def test_samples_may_share_their_rows(columns):
    X = normal(0.6)[:, columns]
    assert_near(divergence(X[X[:, 0] > 0], X[::-1]), np.log(2), 0.06)
    # These weights shift a normal by half its deviation.
    tilted = divergence(X, X, sample_weight=(np.exp(X[:, 0] / 2), None))
    assert_near(tilted, 1 / 8, 0.03)
    rounded = X.round(3)
    assert_near(divergence(rounded[X[:, 0] > 0], rounded), np.log(2), 0.06)


def test_levels_that_match_one_to_one_are_not_repeats_of_a_row():
    levels = np.arange(N) % 30
    assert mutual_information(levels, levels * 7 % 30).value == pytest.approx(np.log(30), abs=0.02)


@pytest.mark.parametrize("code", [0, -999])
def test_a_code_in_every_column_counts_in_full(code):
    X = np.exp(normal())
    X[: N // 10] = code
    assert mutual_information(*X.T).value == pytest.approx(stats.entropy([0.1, 0.9]), abs=0.08)


def test_a_monotone_function_of_a_column_adds_no_information():
    x, y = normal(0.6).T
    assert mutual_information(np.c_[x, np.exp(-x)], np.c_[y, y**3]) == mutual_information(x, y)


def test_a_divergence_beyond_the_second_samples_rows_owns_up_to_its_error():
    x, y = normal().T
    assert_near(divergence(x, y + 6), 18, 7)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda X: entropy(X[:5]), "at least 20"),
        (lambda X: entropy(X * [1, 0]), "in column 1, X is constant"),
        (lambda X: entropy(X[:, [0, 0]]), "linear function"),
        (lambda X: entropy(np.tile(X, 9)), "up to 16"),
        (lambda X: mutual_information(X, X[1:]), "X has 2000 rows and Y has 1999"),
        (lambda X: mutual_information(X, X * [1, np.nan]), "Y has the value nan"),
        (lambda X: divergence(X, X[:, 0]), "X1 has 2 column"),
        (lambda X: divergence(X, X, "hellinger"), "kind is 'hellinger'"),
    ],
)
def test_errors_name_the_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(normal())
