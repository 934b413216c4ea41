"""Class labels as numbers, which can then be a column of a sample wherever that is held."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign, inputs
from gpukde.data.preparing import as_dask_rows
from gpukde.data.sample import Sample
from gpukde.estimators.supervised import are_missing, on_host, one_column

#: More labels than this are surely measurements or names of rows, and each would cost a sum.
MAX_CLASSES = 1000


def as_codes(y: Any) -> tuple[Any, Callable[[np.ndarray], np.ndarray]]:
    """A number for each label, or NaN if it is missing, and the way from those to the labels.

    Numbers on a GPU or in Dask stay there as they are.
    """
    if foreign.is_on_gpu(y):
        dtype = foreign.unwrapped(y).dtype
        return y, lambda codes: _whole(codes).astype(dtype)
    if foreign.is_dask(y) and getattr(getattr(y, "dtype", None), "kind", "O") in "biuf":
        dtype = np.dtype(y.dtype.type)
        return as_dask_rows(y, "y"), lambda codes: _whole(codes).astype(dtype)
    labels = one_column(on_host(y))
    if labels.ndim != 1:
        raise ValueError(f"y has shape {labels.shape}; give one label for each row")
    if labels.dtype.kind == "c":
        inputs.check_real(labels, "y")
    if np.ma.is_masked(y):
        labels = np.where(y.mask.ravel(), np.array(None), labels)
    if labels.dtype.kind == "O":
        classes, codes = _of_objects(labels)
    else:
        classes = np.unique(labels)
        codes = np.where(are_missing(labels), np.nan, np.searchsorted(classes, labels))
    return codes, lambda codes: _whole(classes[codes.astype(int)])


def _of_objects(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and the labels' codes. Hashing objects is far quicker than sorting."""
    distinct = np.fromiter(set(labels), object)
    try:
        classes = np.sort(distinct[~are_missing(distinct)])
    except TypeError as error:
        raise TypeError(f"y mixes kinds of label, which cannot be sorted: {error}") from None
    code_of = {label: code for code, label in enumerate(classes)}
    codes = np.array([code_of.get(label, np.nan) for label in labels], float)
    plain = np.array(classes.tolist())
    return plain if plain.dtype.kind in "biuf" and plain.ndim == 1 else classes, codes


def _whole(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            f"y is continuous, with values such as {classes[(classes % 1).argmax()]}; give whole "
            "numbers or text as labels, or use KernelRegression"
        )
    return classes


def classes_in(joint: Sample) -> np.ndarray:
    """The distinct values of the last column, sorted."""

    def distinct(rows: Array, _: Array) -> np.ndarray:
        xp = foreign.namespace(rows)
        codes = rows[:, -1].copy()
        codes.sort()
        firsts = xp.concatenate([codes[:1], codes[1 + xp.flatnonzero(codes[1:] != codes[:-1])]])
        return foreign.to_host(firsts[: MAX_CLASSES + 1])

    codes = np.unique(np.concatenate(joint.each(distinct)))
    if len(codes) > MAX_CLASSES:
        raise ValueError(
            f"y has more than {MAX_CLASSES:,} classes; if it is continuous, use KernelRegression"
        )
    return codes


def by_class(values: Any, classes: np.ndarray, argument: str) -> list[Any]:
    """One value for each class, from a mapping or a series by label, or from a sequence."""
    labels = classes.tolist()
    if isinstance(values, Mapping) or foreign.is_from(values, "pandas"):
        by_label = dict(values.items())
        if absent := [label for label in labels if label not in by_label]:
            raise ValueError(f"{argument} has nothing for the class {absent[0]!r}")
        return [by_label[label] for label in labels]
    if not np.iterable(values) or len(list(values)) != len(labels):
        raise ValueError(
            f"{argument} is {values!r}, and y has {len(labels)} classes; give one for each"
        )
    return list(values)
