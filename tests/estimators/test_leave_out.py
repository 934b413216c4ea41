"""`KDE.leave_one_out`, against estimates that were fitted without the row."""

import numpy as np
import pytest

import gpukde
from gpukde import KDE
from tests import precise

BOX = [(0, 40), (None, 40)]
SETTINGS = {
    "gaussian": {},
    "compact": {"kernel": "epanechnikov"},
    "product": {"kernel": "triweight", "product": True},
    "tailed": {"kernel": "double-exponential"},
    "one-sided": {"kernel": "shifted-exponential"},
    "reflect": {"bounds": BOX},
    "periodic": {"bounds": [(0, 40), None], "boundary": "periodic"},
    "short period": {"bounds": [(0, 0.1), None], "boundary": "periodic"},
    "compact reflect": {"kernel": "biweight", "bounds": BOX},
    "tailed reflect": {"kernel": "double-exponential", "bounds": BOX},
    "skewed periodic": {"kernel": "skewed", "bounds": [(0, 40), None], "boundary": "periodic"},
}
H = 0.15


def rows():
    """A crowd against a bound, a sparse fringe, twins, and rows alone by the bounds and far off."""
    r = np.random.default_rng(0)
    lonely = [[39.99, 39.9], [0.01, -7], [0.02, -7.1], [20, -900], [9, 9], [9, 9], [39.9, -3]]
    return np.r_[lonely, np.abs(r.normal(0, 1.5, (12, 2))), np.abs(r.normal(0, 0.2, (21, 2)))]


def refitted(X, settings, weights=None):
    def at(i):
        others = None if weights is None else np.delete(weights, i)
        kde = KDE(H, rtol=0, **settings).fit(np.delete(X, i, 0), sample_weight=others)
        return kde.logpdf(X[i])[0]

    return np.array([at(i) for i in range(len(X))])


@pytest.mark.parametrize("name", SETTINGS)
def test_it_is_the_density_of_the_other_rows(name):
    X = rows()
    weights = np.random.default_rng(1).uniform(0.2, 1, len(X))
    exact = refitted(X, SETTINGS[name], weights)
    for algorithm in "auto", "pruned":
        kde = KDE(H, algorithm=algorithm, **SETTINGS[name]).fit(X, sample_weight=weights)
        np.testing.assert_allclose(kde.leave_one_out(), exact, rtol=1e-13, atol=1e-5)


@pytest.mark.parametrize("name", ["reflect", "tailed"])
def test_on_each_backend(backend, name):
    X = rows()
    found = KDE(H, backend=backend, algorithm="pruned", **SETTINGS[name]).fit(X).leave_one_out()
    np.testing.assert_allclose(found, refitted(X, SETTINGS[name]), rtol=1e-13, atol=1e-5)


def test_a_row_that_no_compact_kernel_reaches_has_no_density():
    found = KDE(H, kernel="epanechnikov").fit(rows()).leave_one_out()
    assert found[3] == -np.inf and np.isfinite(found[4])


@pytest.mark.parametrize("name", ["gaussian", "compact reflect"])
def test_with_counts_one_copy_is_left_out(name):
    X = rows()
    counts = np.random.default_rng(2).integers(1, 4, len(X))
    expanded = KDE(H, **SETTINGS[name]).fit(X.repeat(counts, axis=0)).leave_one_out()
    found = KDE(H, **SETTINGS[name]).fit(X, counts=counts).leave_one_out()
    np.testing.assert_allclose(found.repeat(counts), expanded, rtol=1e-13, atol=2e-5)


def test_one_row_may_hold_nearly_all_the_weight():
    X = rows()
    weights = np.r_[1e-200, 1e200, np.ones(len(X) - 2)]  # The first is faint, and gets no value.
    X[0] = X[3] + 1  # It is all that is near the farthest row.
    found = KDE(H).fit(X, sample_weight=weights).leave_one_out()
    exact = precise.left_out(X, H**2 * np.eye(2), np.arange(1, len(X)), weights)
    assert np.isnan(found[0])
    np.testing.assert_allclose(found[1:], exact, rtol=1e-13, atol=1e-5)


def test_omitted_rows_keep_their_places():
    X = rows()
    found = KDE(H, nan_policy="omit").fit(np.insert(X, 2, np.nan, axis=0)).leave_one_out()
    np.testing.assert_array_equal(found, np.insert(KDE(H).fit(X).leave_one_out(), 2, np.nan))


def test_a_marginal_has_the_rows_of_the_whole():
    X = rows()
    found = KDE(H).fit(X).marginal(0).leave_one_out()
    np.testing.assert_allclose(found, refitted(X[:, :1], {}), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda X: KDE(H).fit(X[:1]), "at least 2 rows"),
        (lambda X: KDE(H, kernel="gaussian4", clip=True).fit(X), "cannot be negative"),
        (lambda X: KDE(H, bounds=BOX, boundary="linear").fit(X), "cannot be negative"),
        (lambda X: KDE(H).fit(X).conditional({0: 1}), "conditional"),
        (lambda X: KDE(H), "call fit"),
    ],
)
def test_what_has_no_answer_is_refused(fit, message):
    with pytest.raises(ValueError, match=message):
        fit(rows()).leave_one_out()


@pytest.mark.parametrize("rtol", [1e-2, 1e-8])
def test_many_lonely_rows_at_every_distance_from_their_neighbours(backend, rtol):
    r = np.random.default_rng(0)
    X = r.uniform(0, 100, (700, 2))
    weights = 10 ** r.uniform(-3, 0, len(X))
    kde = KDE(1.0, rtol=rtol, backend=backend, algorithm="pruned").fit(X, sample_weight=weights)
    exact = precise.left_out(X, np.eye(2), np.arange(len(X)), weights)
    assert np.abs(kde.leave_one_out() - exact).max() < rtol


@pytest.mark.parametrize("d", [1, 2, 3])
def test_lonely_rows_beside_a_crowd(backend, d):
    """Their neighbours are in the crowd's rim, beyond the cells around them, or far from all."""
    r = np.random.default_rng(d)
    root = np.eye(d) + np.tri(d, k=-1)
    directions = r.normal(size=(24, d))
    directions /= np.linalg.norm(directions, axis=1)[:, None]
    lonely = directions * np.r_[np.geomspace(4, 150, 22), 1e5, 1e12][:, None]
    X = np.r_[lonely, r.uniform(-1.5, 1.5, (3000, d))] @ root.T
    with gpukde.explain() as steps:
        found = KDE(root @ root.T, backend=backend).fit(X).leave_one_out()
    assert steps[-1].targets < steps[-2].targets <= 30
    exact = precise.left_out(X, root @ root.T, np.arange(40))
    np.testing.assert_allclose(found[:40], exact, rtol=1e-13, atol=1e-5)
