"""The classifier and the regression at a million rows, and cross-validation beside statsmodels'."""

import numpy as np
import pytest
from statsmodels.nonparametric.api import KernelReg

import gpukde
from benchmarks.everything.cases import skewed


def wave(X):
    return np.sin(X).sum(axis=1) + np.random.default_rng(0).normal(0, 0.3, len(X))


def sample(kind, n, d):
    return skewed(n, d) if kind == "skewed" else np.random.default_rng(1).normal(size=(n, d))


@pytest.mark.parametrize("kind", ["normal", "skewed"])
def test_a_million_classified(timed, kind):
    X = sample(kind, 10**6, 2)
    y = np.digitize(wave(X), [-0.5, 0.5])
    model = gpukde.KernelClassifier()
    group = "KernelClassifier, fit and predict, 1e6 x 2"
    timed(group, kind, lambda: model.fit(X, y).predict(X), target="<= 2 s", rounds=2)


@pytest.mark.parametrize("kind", ["normal", "skewed"])
def test_a_million_regressed(timed, kind):
    X = sample(kind, 10**6, 2)
    y = wave(X)
    model = gpukde.KernelRegression()
    group = "KernelRegression, fit and predict, 1e6 x 2"
    timed(group, kind, lambda: model.fit(X, y).predict(X), target="<= 5 s", rounds=2)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("who", ["gpukde", "statsmodels"])
@pytest.mark.parametrize(("d", "degree"), [(1, 0), (1, 1), (2, 0), (2, 1), (3, 1)])
def test_beside_statsmodels(timed, d, degree, who):
    X = sample("normal", 2000, d)
    y = wave(X)
    group = f"cross-validate and predict, n = 2,000, d = {d}, degree {degree}"
    if who == "gpukde":
        timed(group, who, lambda: gpukde.KernelRegression(degree=degree).fit(X, y).predict(X))
    else:
        kind = ["lc", "ll"][degree]
        timed(group, who, lambda: KernelReg(y, X, "c" * d, kind).fit(X), target=">= 200", rounds=1)
