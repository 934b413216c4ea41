"""What the classifier and the regression do alike."""

from __future__ import annotations

import sys
import warnings
from functools import cached_property
from typing import Any

import numpy as np

from gpukde.backends import SMALL
from gpukde.data import foreign, inputs
from gpukde.data.paired import first_columns, prepare_paired
from gpukde.data.points import Evaluate
from gpukde.data.sample import Sample
from gpukde.estimators.base import Model, NotFittedError, at_points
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
        kind = _scikit_learns("NotFittedError", NotFittedError)
        raise kind(f"this {type(self).__name__} has no sample yet; call fit(X, y) first")

    @property
    def n_features_in_(self) -> int:
        return self.estimate_.sample.d - 1

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self.estimate_.rows.names) is None:
            raise AttributeError("X had no column names, so there is no feature_names_in_")
        return np.array(names, object)

    def _joint(self, X: Any, y: Any, sample_weight: Any, counts: Any) -> Sample:
        """The checked sample of X's columns and then y."""
        _check_is_table(X)
        joint, d = prepare_paired(X, y, "y", sample_weight, counts, self._settings)
        if joint.d != d + 1:
            raise ValueError(f"y has {joint.d - d} columns; give one value for each row of X")
        return joint

    def _at(self, evaluate: Evaluate, X: Any, missing: Any = np.nan) -> Any:
        """The values at a user's rows. A frame's columns go by name, so it may have others."""
        rows = self.estimate_.rows
        if rows.d > 1:
            _check_is_table(X)
        shape: tuple[int, ...] = _shape_of(X) if inputs.column_names(X) is None else ()
        if len(shape) == 2 and shape[1] != rows.d:
            raise ValueError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting {rows.d} "
                "features as input; give the columns that it was fitted on"
            )
        return at_points(evaluate, X, rows, missing=missing)

    def _tags(self, kind: str, **more: Any) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(kind, TargetTags(required=True), **more)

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
    if not foreign.is_dask(y) and _shape_of(y)[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected; it is read as y.ravel()",
            _scikit_learns("DataConversionWarning", UserWarning),
            stacklevel=3,
        )


def _check_is_table(X: Any) -> None:
    """As in scikit-learn, a bare vector is refused. A series has labels that say what it is."""
    is_labelled = hasattr(X, "to_frame") or inputs.column_names(X) is not None
    if not is_labelled and len(shape := _shape_of(X)) < 2:
        raise ValueError(
            f"X has shape {shape}; it must be (n, d). Reshape your data with X.reshape(-1, 1) if "
            "it is one column, or X.reshape(1, -1) if it is one row"
        )


def _shape_of(values: Any) -> tuple[int, ...]:
    """A nested list's first entries tell its shape, which spares converting it."""
    if isinstance(values, list | tuple):
        return len(values), *(_shape_of(values[0]) if values else ())
    if foreign.is_foreign(values):
        values = foreign.unwrapped(values)
    return tuple(values.shape) if hasattr(values, "shape") else np.asarray(values).shape


def _scikit_learns(name: str, otherwise: type) -> Any:
    """Its error or warning of this name. Code that can catch that has imported it."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, otherwise)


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
