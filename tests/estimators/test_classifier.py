import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.utils.estimator_checks import check_estimator

from gpukde import KDE, KernelClassifier
from tests import oracle

INDEX = np.arange(1, 61)
LABELS = INDEX % 3
ROWS = np.column_stack([1.5 * np.sin(INDEX) + LABELS, np.cos(2.3 * INDEX) + (LABELS == 1) / 2])
MATRICES = np.array([[[3, 2], [2, 4]], [[5, 1], [1, 2]], [[2, -1], [-1, 5]]]) / 10
PRIORS = [0.3, 0.4, 0.3]
#: From ks 1.15.1's kda(x, g, Hs, prior.prob, binned=FALSE, supp=30): each class's density along
#: the diagonal of its grid, and the class of each row.
KDA_POINTS = np.column_stack([np.linspace(-1, 3, 5), np.linspace(-1, 1, 5)])
KDA_DENSITIES = [
    [0.09715579851711, 0.04300327201897, 0.10447825794933, 0.04688472235644, 0.00105652145153],
    [0.0184538045660, 0.0886351959009, 0.0936857060508, 0.1006104802353, 0.0488187333314],
    [6.34550649987e-06, 1.66659564798e-02, 9.60218873600e-02, 1.02470385594e-01, 5.75907328802e-02],
]
KDA_CLASSES = "121110121110120110120100121100121110111110010110110120101121"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_check_estimator():
    check_estimator(KernelClassifier())


def test_it_agrees_with_kda():
    model = KernelClassifier(MATRICES, priors=PRIORS).fit(ROWS, LABELS)
    theirs = np.transpose(KDA_DENSITIES) * PRIORS
    np.testing.assert_allclose(
        model.predict_proba(KDA_POINTS), theirs / theirs.sum(axis=1, keepdims=True), rtol=1e-9
    )
    np.testing.assert_allclose(model.densities_[1].pdf(KDA_POINTS), KDA_DENSITIES[1], rtol=1e-5)
    assert "".join(map(str, model.predict(ROWS))) == KDA_CLASSES


@pytest.mark.parametrize("algorithm", ["grid", "pruned"])
def test_probabilities_are_within_rtol_near_and_far(algorithm):
    random = np.random.default_rng(0)
    y = random.choice(3, 2000, p=[0.7, 0.28, 0.02])
    X = random.normal(size=(2000, 2)) + np.array([[0, 0], [2, 1], [30, 0]])[y]
    P = np.r_[X[:100], np.linspace([-20, 3], [50, -3], 300)]
    model = KernelClassifier(MATRICES / 4, algorithm=algorithm).fit(X, y)
    logs = [oracle.logpdf(X[y == k], MATRICES[k] / 4, P) + np.log((y == k).sum()) for k in range(3)]
    np.testing.assert_allclose(model.predict_proba(P), softmax(logs, axis=0).T, rtol=0, atol=1e-5)


def test_far_points_go_to_the_class_on_their_side():
    model = KernelClassifier().fit(np.c_[[0, 1, 2, 3, 10, 11, 12, 13]], list("aaaabbbb"))
    found = model.predict_proba(np.c_[[-1e308, -1e20, -1e3, 1e3, 1e20, 1e308]])
    np.testing.assert_allclose(found, np.repeat([[1, 0], [0, 1]], 3, axis=0), atol=1e-12)


def test_the_default_takes_tiny_classes_and_flat_or_idle_columns():
    random = np.random.default_rng(0)
    y = np.r_[np.arange(400) % 2, 2]
    idle = random.normal(0, 100, (401, 3))
    X = np.column_stack([idle, 2 * idle[:, 0], np.full(401, 7), y * random.uniform(1, 2, 401)])
    X[-1, -1] = 9
    model = KernelClassifier().fit(X[200:], y[200:])
    assert model.score(X[:200], y[:200]) == 1
    assert model.predict(X[-1:]) == [2]


def test_the_default_finds_a_thin_slanted_border():
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = (
        random.normal(0, 10, (400, 1))
        + random.normal(0, 0.5, (400, 5))
        + np.outer(y, [2, -2, 0, 0, 0])
    )
    assert KernelClassifier().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.97


def test_labels_priors_and_bandwidths_go_by_name():
    names = np.array(["c", "b", "a"])
    plain = KernelClassifier(MATRICES, priors=[1, 2, 7]).fit(ROWS[1:], LABELS[1:])
    labels = pd.Series(names[LABELS], dtype="string").mask(INDEX == 1)
    frame = pd.DataFrame(ROWS, columns=["u", "v"])
    model = KernelClassifier(
        dict(zip(names, MATRICES, strict=True)), priors={"c": 1, "b": 2, "a": 7}, nan_policy="omit"
    )
    model = pickle.loads(pickle.dumps(model.fit(frame, labels)))
    assert model.classes_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(
        model.predict_proba(frame[["v", "u"]]), plain.predict_proba(ROWS)[:, ::-1]
    )
    assert model.score(frame, labels) == plain.score(ROWS[1:], LABELS[1:])
    assert pd.isna(model.predict([[0, np.nan], [0, 0]])).tolist() == [True, False]
    assert (
        model.predict(da.from_array(ROWS, 25)).compute().tolist()
        == names[plain.predict(ROWS)].tolist()
    )


def test_text_labels_may_be_in_dask():
    y = np.array(["a", "b", "c"], object)[LABELS]
    X = da.from_array(ROWS, 30)
    found = KernelClassifier(0.5).fit(X, da.from_array(y, 20)).predict(X).compute()
    assert found.tolist() == KernelClassifier(0.5).fit(ROWS, y).predict(ROWS).tolist()


def test_a_named_method_chooses_for_each_class():
    found = KernelClassifier("normal").fit(ROWS, LABELS).bandwidths_[2]
    np.testing.assert_allclose(found.H, KDE("normal").fit(ROWS[LABELS == 2]).bandwidth_.H)


@pytest.mark.parametrize(
    ("options", "y", "cause"),
    [
        ({}, ROWS[:, 0], "y is continuous"),
        ({}, [None, *LABELS[1:]], "y has the value nan in row 0"),
        ({}, np.array(["a", *LABELS[1:]], object), "mixes kinds"),
        ({}, ROWS, "one label for each row"),
        ({"priors": [1, 2]}, LABELS, "y has 3 classes"),
        ({"priors": [1, -1, 1]}, LABELS, "0 or more"),
        ({"priors": {0: 1, 1: 1}}, LABELS, "nothing for the class 2"),
        ({"bandwidth": "plugin"}, INDEX == 1, "for the class True, X has only 1 row"),
    ],
)
def test_errors_name_the_cause(options, y, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        KernelClassifier(**options).fit(ROWS, y)
