"""What the classifier and the regression do alike."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any

import numpy as np

from gpukde.backends import SMALL
from gpukde.data import foreign, inputs
from gpukde.data.paired import first_columns, prepare_paired
from gpukde.data.sample import Sample
from gpukde.estimators.base import Model, NotFittedError
from gpukde.estimators.estimate import Fitted

#: So many bandwidths beyond the rows, only the direction still matters, and logs keep their digits.
_FAR = 1000.0
_LARGEST = 1e150


class Predictor(Fitted):
    """Its sample has X's columns and then y's."""

    @cached_property
    def rows(self) -> Sample:
        """X's columns alone."""
        return first_columns(self.sample)

    def rtol_at(self, points: np.ndarray, share: float) -> float:
        """This share of `rtol`, or 0 for a job so small that full precision is as quick."""
        settings = self.sample.settings
        is_small = self.sample.n * len(points) <= SMALL and settings.algorithm == "auto"
        return 0.0 if is_small else share * settings.rtol

    def pulled_in(self, points: np.ndarray, h: np.ndarray) -> np.ndarray:
        """The points, with any that are very far moved straight towards the middle of the rows."""
        low, high = self.rows.limits
        middle = (low + high) / 2
        reach = (high - low) / 2 + _FAR * h
        is_far = np.zeros(len(points), bool)
        for k, column in enumerate(points.T):
            is_far |= np.abs(column - middle[k]) > reach[k]
        if is_far.any():
            points = points.copy()
            offsets = np.clip(points[is_far] - middle, -_LARGEST, _LARGEST)
            points[is_far] = middle + offsets / (np.abs(offsets) / reach).max(axis=1)[:, None]
        return points


class Supervised(Model):
    """A model of y given X."""

    @cached_property
    def estimate_(self) -> Predictor:
        # Code that can catch scikit-learn's own error has imported it.
        kind = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
        raise kind(f"this {type(self).__name__} has no sample yet; call fit(X, y) first")

    @property
    def n_features_in_(self) -> int:
        return self.estimate_.sample.d - 1

    def _joint(self, X: Any, y: Any, sample_weight: Any, counts: Any) -> Sample:
        """The checked sample of X's columns and then y."""
        check_given(y)
        joint, d = prepare_paired(X, y, "y", sample_weight, counts, self._settings)
        if joint.d != d + 1:
            raise ValueError(f"y has {joint.d - d} columns; give one value for each row of X")
        return joint

    def _tags(self, kind: str, **more: Any) -> Any:
        from sklearn.utils import Tags, TargetTags

        # Input is checked by gpukde's rules, not scikit-learn's: X may be (n,), and y (n, 1).
        return Tags(kind, TargetTags(required=True), no_validation=True, **more)

    def _scored(
        self, predicted: Any, y: Any, sample_weight: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The predictions, y and the weights on the host, each (m,), less rows that are omitted."""
        predicted = on_host(predicted)
        y = one_column(on_host(y))
        inputs.check_one_per_row(y.shape, "y", len(predicted))
        given = np.ones(len(y)) if sample_weight is None else on_host(sample_weight)
        weights = inputs.as_weights(given, "sample_weight", len(y), self.nan_policy)
        are_omitted = are_missing(y)
        if are_omitted.any() and self.nan_policy == "raise":
            raise ValueError(f"y is missing in row {are_omitted.argmax()}; {_MENDS}")
        kept = ~(are_omitted | are_missing(predicted))
        return predicted[kept], y[kept], weights[kept]


_MENDS = "fix it, or pass nan_policy='omit'"


def check_given(y: Any) -> None:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")


def on_host(values: Any) -> np.ndarray:
    """Numbers or labels, from any container."""
    if foreign.is_foreign(values):
        return foreign.to_host(foreign.unwrapped(values))
    return np.asarray(values.compute() if foreign.is_dask(values) else values)


def one_column(values: np.ndarray) -> np.ndarray:
    return values[:, 0] if values.shape[1:] == (1,) else values


def are_missing(values: np.ndarray) -> np.ndarray:
    """Which numbers or labels are None, NaN, infinite or pandas' NA, (n,)."""
    if values.dtype.kind == "O":
        return np.fromiter(map(is_missing, values), bool, len(values))
    return ~np.isfinite(values) if values.dtype.kind in "fmM" else np.zeros(len(values), bool)


def is_missing(label: Any) -> bool:
    # NaN is not equal to itself, and NA's answer is NA again.
    is_itself = label == label
    return label is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)
