"""The replacements for SciPy's and scikit-learn's estimators, and KDE in a pipeline."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
import sklearn.neighbors
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpukde
from gpukde.compat import KernelDensity, gaussian_kde
from tests import shapes
from tests.samples import mixture

X, WEIGHTS = mixture(200, 2), np.random.default_rng(0).exponential(size=200)


def test_scipys_own_tests_pass(tmp_path):
    script = (
        "import sys, pytest, scipy.stats, gpukde.compat;"
        "scipy.stats.gaussian_kde = gpukde.compat.gaussian_kde;"
        "sys.exit(pytest.main(['-q', '-p', 'no:cacheprovider', '--pyargs', "
        "'scipy.stats.tests.test_kdeoth']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-3000:]


@pytest.mark.parametrize("bw_method", [None, "silverman", 0.3])
def test_gaussian_kde_gives_scipys_numbers(bw_method):
    ours, theirs = (
        kind(X.T, bw_method, WEIGHTS) for kind in (gaussian_kde, scipy.stats.gaussian_kde)
    )
    for call in [
        lambda kde: kde(X.T),
        lambda kde: kde.logpdf(9 * X.T),
        lambda kde: kde.integrate_kde(theirs),
        lambda kde: kde.marginal(1)(X[:, 1]),
        lambda kde: kde.resample(5, seed=1),
    ]:
        np.testing.assert_allclose(call(ours), call(theirs), rtol=1e-11)
    box = [-1, 2], [np.inf, 0]
    assert ours.integrate_box(*box) == pytest.approx(theirs.integrate_box(*box), abs=1e-9)
    assert isinstance(ours.marginal(0), gaussian_kde)


def test_large_inputs_are_within_the_default_tolerance():
    big = mixture(30_000, 2)
    ours, theirs = gaussian_kde(big.T), scipy.stats.gaussian_kde(big.T)
    with gpukde.explain() as steps:
        values = pickle.loads(pickle.dumps(ours))(big.T)
    np.testing.assert_allclose(values[:50], theirs(big[:50].T), rtol=1e-5)
    assert steps[0].route == "grid"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    results = check_estimator(KernelDensity(), on_fail=None)
    assert (
        len(results) > 30
        and [each["check_name"] for each in results if each["status"] == "failed"] == []
    )


@pytest.mark.parametrize("bandwidth", [0.8, "scott", "silverman"])
@pytest.mark.parametrize("kernel", ["gaussian", "tophat", "epanechnikov", "exponential", "linear"])
def test_kernel_density_gives_scikit_learns_numbers(kernel, bandwidth):
    ours, theirs = (
        kind(kernel=kernel, bandwidth=bandwidth).fit(X, sample_weight=WEIGHTS)
        for kind in (KernelDensity, sklearn.neighbors.KernelDensity)
    )
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-9)
    assert ours.bandwidth_ == theirs.bandwidth_ and ours.sample(3).shape == (3, 2)
    if kernel in ("gaussian", "tophat"):
        np.testing.assert_allclose(ours.sample(4, 0), theirs.sample(4, 0))


def test_the_cosine_kernel_and_other_metrics():
    rows = mixture(100, 4)
    h = 2 * shapes.spherical("cosine", 4)[1]
    found = KernelDensity(kernel="cosine", bandwidth=2).fit(rows).score_samples(rows)
    np.testing.assert_allclose(
        np.exp(found), shapes.pdf("cosine", False, rows, h * h * np.eye(4), rows)
    )
    for options in {"metric": "manhattan"}, {"metric": "minkowski", "metric_params": {"p": 1}}:
        with pytest.raises(ValueError, match=f"metric='{options['metric']}'"):
            KernelDensity(**options).fit(X)


def test_kde_in_clone_pipeline_and_grid_search():
    kde = gpukde.KDE([0.3, 0.4], kernel="triangle", bounds=[(-9, 9), None])
    assert (
        clone(kde).get_params() == kde.get_params()
        and repr(gpukde.KDE(0.5)) == "KDE(bandwidth=0.5)"
    )
    bandwidths = [0.01, 0.3, 5]
    search = GridSearchCV(
        make_pipeline(StandardScaler(), gpukde.KDE()), {"kde__bandwidth": bandwidths}
    ).fit(X)
    assert search.best_params_ == {"kde__bandwidth": 0.3}
    scaled = StandardScaler().fit_transform(X)
    np.testing.assert_allclose(search.score_samples(X), gpukde.KDE(0.3).fit(scaled).logpdf(scaled))
    with pytest.raises(ValueError, match="no parameter 'h'"):
        kde.set_params(h=1)


@pytest.mark.parametrize("d", [1, 2])
def test_a_tophat_leaves_out_its_edge(d):
    rows = np.indices((5,) * d).reshape(d, -1).T * 1.0
    ours, theirs = (
        kind(kernel="tophat").fit(rows, sample_weight=2.0).score_samples(rows)
        for kind in (KernelDensity, sklearn.neighbors.KernelDensity)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-11)


def test_weights_keep_their_unit_through_a_pickle():
    fitted = KernelDensity().fit(X[:2], sample_weight=[2, 8])
    assert pickle.loads(pickle.dumps(fitted)).tree_.sum_weight == 10
