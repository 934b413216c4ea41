import numpy as np
import pytest
from pytest import approx

import gpukde
from gpukde.theory import NormalMixture, marron_wand

NORMAL = NormalMixture([1], [0], [1])
PAIR = NormalMixture([1, 1], [[0, 0], [3, 0]], [np.eye(2), [[1, 0.5], [0.5, 0.5]]])


def test_a_known_mise():
    assert PAIR.mise([[0.3, 0.1], [0.1, 0.2]], 200) == approx(0.0045504315, abs=1e-10)


@pytest.mark.parametrize(
    ("kernel", "h", "mise"),
    [
        ("gaussian", 0.445472, 0.0054097),
        ("gaussian4", 0.793694, 0.0043120),
        ("gaussian6", 1.045796, 0.0040772),
        ("gaussian8", 1.250040, 0.0040025),
    ],
)
def test_best_bandwidths_of_higher_order_kernels(kernel, h, mise):
    best = NORMAL.optimal_bandwidth(100, kernel=kernel)
    assert best.h[0] == approx(h, abs=2e-6)
    assert NORMAL.mise(best, 100, kernel=kernel) == approx(mise, abs=1e-7)


@pytest.mark.parametrize("r", [0, 1, 2])
@pytest.mark.parametrize(
    ("mixture", "kernel", "n"), [(PAIR, "gaussian", 1e11), (marron_wand(6), "gaussian4", 1e12)]
)
def test_amise_is_the_limit_of_mise(mixture, kernel, n, r):
    options = {"kernel": kernel, "derivative_order": r}
    best = mixture.optimal_bandwidth(n, **options)
    assert mixture.amise(best, n, **options) == approx(
        mixture.mise(best, n, **options), rel=0.08, abs=0
    )


def test_the_lowest_of_two_minima_is_taken():
    for n in 40, 70:  # The claw's best bandwidth jumps between these sizes.
        claw, h = marron_wand(10), np.geomspace(0.05, 1, 100)
        assert claw.mise(claw.optimal_bandwidth(n), n) <= min(claw.mise(each, n) for each in h)


def test_ise_is_the_integral():
    kde = gpukde.KDE().fit(PAIR.sample(300, seed=0), sample_weight=np.arange(300.0))
    axes, values = kde.grid(300, [(-6, 9), (-6, 6)])
    truth = PAIR.pdf(np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2))
    cell = np.diff(axes[0])[0] * np.diff(axes[1])[0]
    assert PAIR.ise(kde) == approx(((values.ravel() - truth) ** 2).sum() * cell, rel=1e-4)


def test_mise_is_the_mean_of_ise():
    errors = [PAIR.ise(gpukde.KDE(0.5).fit(PAIR.sample(30, seed))) for seed in range(400)]
    assert abs(np.mean(errors) - PAIR.mise(0.5, 30)) < 3 * np.std(errors) / 20


@pytest.mark.parametrize(
    ("k", "mean", "variance"),
    [
        (1, 0, 1),
        (2, 0.75, 0.665741),
        (4, 0, 0.67),
        (5, 0, 0.109),
        (6, 0, 13 / 9),
        (7, 0, 2.5),
        (10, 0, 0.755),
    ],
)
def test_marron_wand_moments(k, mean, variance):
    m = marron_wand(k)
    assert m.weights @ m.means[:, 0] == approx(mean, abs=1e-12)
    assert m.weights @ (m.means[:, 0] ** 2 + m.covariances[:, 0, 0]) == approx(
        variance + mean**2, abs=1e-6
    )


@pytest.mark.parametrize(
    ("k", "modes"), list(enumerate([1, 1, 1, 1, 1, 2, 2, 2, 3, 5, 7, 5, 6, 6, 6], 1))
)
def test_marron_wand_modes(k, modes):
    slopes = np.diff(marron_wand(k).pdf(np.linspace(-3.5, 3.5, 7002)))
    assert (np.diff(np.sign(slopes[slopes != 0])) < 0).sum() == modes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: marron_wand(16), "k is 16"),
        (lambda: NormalMixture([1, -1], [0, 1], [1, 1]), "weight 1 is negative"),
        (lambda: NormalMixture([1], [[0, 0]], [1]), "covariances has shape"),
        (lambda: NormalMixture([1], [0], [0]), r"covariances\[0\]"),
        (lambda: PAIR.mise(1, 100, kernel="gaussian4"), "kernel is 'gaussian4'"),
        (lambda: PAIR.mise(1, 0), "n is 0"),
        (lambda: PAIR.ise(gpukde.KDE(1).fit([0])), "1 column"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
