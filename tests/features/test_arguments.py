"""Errors for bad arguments."""

import numpy as np
import pytest

import gpukde
from tests.samples import mixture

X = mixture(50, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gpukde.significance(X, alpha=5), "alpha is 5"),
        (lambda: gpukde.significance(X, 9, points=X), "both points and a grid"),
        (lambda: gpukde.significance(mixture(50, 5)), "pass points"),
        (lambda: gpukde.sizer(X), "one column"),
        (lambda: gpukde.compare(X, X[:, 0]), "X1 has 2 column"),
        (lambda: gpukde.compare(X, X * np.nan), "in the sample X2: .* row 0"),
        (lambda: gpukde.compare(X, X, counts=np.ones(50)), "counts must be a pair"),
        (lambda: gpukde.compare(X, X, bandwidth=1, bandwidths=(1, 1)), "only one of them"),
        (lambda: gpukde.compare(X, X, n_permutations=0), "positive integer"),
        (lambda: gpukde.critical_points(gpukde.KDE().fit(mixture(50, 3))), "1 or 2 columns"),
        (lambda: gpukde.find_ridges(gpukde.KDE().fit(X[:, 0])), "at least 2 columns"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
