"""Quantities with units. Astropy's are converted; Pint's and unyt's must already agree.

A unit is held as its text, so that a fitted estimator pickles without any of those libraries.
"""

import sys
from typing import Any

import numpy as np

from gpukde.data.foreign import is_from, without_labels

#: One for each column; "" for a column of plain numbers.
Units = tuple[str, ...]
_LIBRARIES = ("astropy", "pint", "unyt")


def is_table(values: Any) -> bool:
    """Whether it is an Astropy table, whose columns each have a unit of their own."""
    return is_from(values, "astropy") and hasattr(values, "itercols")


def unit_of(values: Any) -> str | None:
    """None unless it is a quantity."""
    values = without_labels(values)
    if not any(is_from(values, library) for library in _LIBRARIES):
        return None
    unit = getattr(values, "unit" if is_from(values, "astropy") else "units", None)
    return None if unit is None else str(unit)


def column_units(X: Any, d: int) -> Units | None:
    """The units of a sample's d columns, or None if it has none."""
    units = [unit_of(column) for column in X.itercols()] if is_table(X) else [unit_of(X)] * d
    return tuple(unit or "" for unit in units) if any(units) else None


def has_units(values: Any) -> bool:
    """Whether it is a quantity, or a table or nested lists with a quantity among them."""
    if not any(library in sys.modules for library in _LIBRARIES):
        return False
    if isinstance(values, list | tuple):
        return any(has_units(each) for each in values if not isinstance(each, float | int))
    if is_table(values):
        return has_units(list(values.itercols()))
    return unit_of(values) is not None


def in_unit(values: Any, unit: str, argument: str) -> Any:
    """With every quantity, in lists of any depth, as plain numbers in this unit."""
    if isinstance(values, list | tuple):
        return [in_unit(each, unit, argument) for each in values]
    own = unit_of(values)
    if own is None:
        return values
    values = without_labels(values)
    missing = getattr(values, "mask", False)  # Converting a table's column loses its mask.
    if own != unit:
        try:
            if not is_from(values, "astropy"):
                raise ValueError
            values = values.to(unit)
        except (ValueError, TypeError):
            theirs = f"is in {unit}" if unit else "has no unit"
            raise ValueError(
                f"{argument} is in {own or 'no unit'}, and the sample {theirs}; convert one of them"
            ) from None
    numbers = np.asarray(getattr(values, "magnitude", values))
    return np.where(missing, np.nan, numbers)[()]


def by_column(values: Any, units: Units, argument: str) -> Any:
    """In plain numbers, for values whose first axis runs over the columns, or one for them all."""
    if len(set(units)) == 1:
        return in_unit(values, units[0], argument)
    each = list(values) if np.iterable(values) else [values] * len(units)
    if len(each) != len(units):
        raise ValueError(f"{argument} is for {len(each)} column(s); the sample has {len(units)}")
    return [in_unit(one, unit, argument) for one, unit in zip(each, units, strict=True)]


def of_points(P: Any, units: Units, argument: str) -> Any:
    """In plain numbers, for points whose last axis runs over the columns."""
    if is_table(P):
        return np.ma.column_stack(by_column(list(P.itercols()), units, argument))
    if not isinstance(P, list | tuple):
        return np.transpose(by_column(getattr(P, "T", P), units, argument))
    if np.iterable(P[0]):
        return [by_column(point, units, argument) for point in P]
    return by_column(P, units, argument)


def of_covariance(matrix: Any, units: Units, argument: str) -> np.ndarray:
    """In plain numbers, for a quantity of shape (d, d) in squared units."""
    roots = abs(matrix) ** 0.5
    argument = f"the root of {argument}"
    signs = np.sign(in_unit(matrix, unit_of(matrix) or "", argument))
    # One root takes the unit of its row, and the other that of its column.
    return signs * by_column(roots, units, argument) * of_points(roots, units, argument)
