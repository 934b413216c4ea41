"""Two-sample tests, global and local."""

import itertools

import numpy as np
import pytest
from scipy.stats import chi2

import gpukde
from gpukde.features import splits
from tests import oracle
from tests.features.helpers import grid_of
from tests.known import cases, data, lehmer_sample
from tests.known import columns as file_columns


def two_samples(case):
    args = case["args"]
    second = file_columns(args["data2"], case["columns"])
    return data(case)[slice(*args["rows1"])], second[slice(*args["rows2"])]


def test_known_two_sample_values(backend):
    X, H = lehmer_sample()[:, :2], (0.2 * np.eye(2), 0.3 * np.eye(2))
    found = gpukde.compare(X[:100], X[100:], bandwidths=H, method="asymptotic", backend=backend)
    z = (0.01062804 - 0.01326291) / 3.7180e-5**0.5
    assert found.statistic == pytest.approx(0.01062804, rel=1e-6)
    assert found.p_value == pytest.approx(1 - chi2.sf(z * z, 1) / 2, abs=1e-5)


@pytest.mark.parametrize("case", cases("significance", "kde.test"))
def test_the_asymptotic_test_matches_r(case):
    H, expected = (case["args"]["H1"], case["args"]["H2"]), case["expected"]
    found = gpukde.compare(*two_samples(case), bandwidths=H, method="asymptotic")
    assert found.statistic == pytest.approx(expected["statistic"], rel=1e-5)
    assert found.p_value == pytest.approx(expected["p_value"], rel=1e-4)


@pytest.mark.parametrize("case", cases("significance", "kde.local.test"))
def test_the_local_test_matches_r(case):
    H = case["args"]["H1"], case["args"]["H2"]
    found = gpukde.compare_local(*two_samples(case), *grid_of(case), bandwidths=H)
    for ours, key in (found.difference, "difference"), (found.statistic, "chi2"):
        theirs = np.array(case["expected"][key])
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("bandwidths", [None, (0.5, 1.2)])
@pytest.mark.parametrize("counted", [False, True])
def test_the_p_value_approaches_that_of_all_splits(bandwidths, counted):
    x = np.array([0.0, 0.0, 0.9, 0.5, 1.4, 1.4, 2.0, 3.1])[:, None]
    h = bandwidths or (0.7, 0.7)

    def statistic(first):
        a, b = x[list(first)], np.delete(x, first, axis=0)
        psi = [
            np.exp(oracle.logpdf(p, np.eye(1) * s**2, q)).mean()
            for p, q, s in [(a, a, h[0]), (b, a, h[0]), (b, b, h[1]), (a, b, h[1])]
        ]
        return psi[0] - psi[1] + psi[2] - psi[3]

    every = np.array([statistic(first) for first in itertools.combinations(range(8), 3)])
    samples = (x[1:3], x[[3, 4, 6, 7]]) if counted else (x[:3], x[3:])
    found = gpukde.compare(
        *samples,
        **({"bandwidths": h} if bandwidths else {"bandwidth": 0.7}),
        counts=([2, 1], [1, 2, 1, 1]) if counted else None,
        n_permutations=4999,
    )
    assert found.statistic == pytest.approx(every[0])
    assert found.p_value == pytest.approx((every >= every[0] - 1e-12).mean(), abs=0.015)


def test_weights_can_remove_a_difference():
    first, second = np.random.default_rng(0).normal(size=(2, 600))
    second += 0.5
    assert gpukde.compare(first, second).p_value == 0.001
    assert gpukde.compare(first, second, sample_weight=(None, np.exp(-0.5 * second))).p_value > 0.05
    assert gpukde.compare(first, second, method="asymptotic").p_value < 0.05


def test_the_local_test_finds_a_bump_and_nothing_else():
    first, second = np.random.default_rng(0).normal(size=(2, 3000, 2))
    assert not gpukde.compare_local(first[:60], second, 40).second_higher.any()
    second[:150] = 0.3 * second[:150] + 3
    found = gpukde.compare_local(first, second, 40)
    where = oracle.nodes(found.axes)[found.second_higher.ravel()]
    assert len(where) and np.abs(where - 3).max() < 1.5 and not found.first_higher.any()


def test_the_smaller_sample_sets_the_bandwidth_and_what_is_tested():
    x = np.random.default_rng(0).normal(size=2000)
    pooled = gpukde.select_bandwidth(x, "normal").h
    for n1, n2 in (1000, 1000), (1950, 50), (50, 1950):
        found = gpukde.compare_local(x[:n1], x[n1:], 41, (-4, 4), bandwidth="normal")
        (h,) = found.bandwidths[0].h
        assert h == pytest.approx(pooled * (4 * n1 * n2 / 2000**2) ** -0.2)
        higher = np.maximum(
            *(gpukde.KDE(h).fit(part).pdf(found.axes[0]) for part in (x[:n1], x[n1:]))
        )
        assert (found.tested == (min(n1, n2) * higher * h * np.sqrt(2 * np.pi) >= 5)).all()


@pytest.mark.parametrize(
    ("n1", "weighted", "bandwidths"),
    [(2500, False, (0.3, 0.35)), (410, False, None), (2500, True, None)],
)
def test_splits_of_groups_give_the_p_value_of_splits_of_rows(monkeypatch, n1, weighted, bandwidths):
    monkeypatch.setattr(splits, "_LEAST_GROUP", 32)
    random = np.random.default_rng(3)
    x = random.normal(size=6011)
    # Rows in order would make groups of neighbours differ from random ones.
    first, second = np.sort(x[:n1]), np.sort(x[n1:]) + 0.05
    options = {"bandwidths": bandwidths} if bandwidths else {"bandwidth": 0.3}
    if weighted:
        options["sample_weight"] = (random.uniform(0.5, 1.5, n1), None)
    with monkeypatch.context() as patch:
        patch.delattr(splits.Splits, "forms")  # so that groups must serve
        by_groups = gpukde.compare(first, second, **options)
    monkeypatch.setattr(splits, "_MOST_GROUPS", 0)
    by_rows = gpukde.compare(first, second, **options)
    assert by_groups.statistic == by_rows.statistic
    assert by_groups.p_value == pytest.approx(by_rows.p_value, abs=0.07)


def test_splits_of_groups_find_a_difference(monkeypatch):
    monkeypatch.setattr(splits, "_LEAST_GROUP", 32)
    first, second = np.random.default_rng(0).normal(size=(2, 3000, 2))
    assert gpukde.compare(first, 1.15 * second, bandwidth=0.4).p_value == 0.001
