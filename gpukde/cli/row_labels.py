"""Recognise the columns that pandas, R and people add to label rows. They are not dimensions."""

import re
from collections.abc import Callable, Sequence

import numpy as np

#: What pandas and R call a column of row labels that had no name, and no name at all.
_LABEL_NAMES = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|row[._]?names?|\.\.\.1", re.I)
#: What pandas' reset_index and R's read.csv call it. Measurements have these names too.
_POSSIBLE_LABEL_NAMES = re.compile(r"index|level_\d+")
#: In fewer rows than this, real values may well run 1, 2, 3 by chance.
_LEAST_NUMBERED_ROWS = 10


def find(
    names: Sequence[str], holds_numbers: Sequence[bool], column: Callable[[int], np.ndarray]
) -> set[int]:
    """The positions of the columns that label the rows. `column` gives a column's values."""
    labels = {k for k, name in enumerate(names) if _LABEL_NAMES.fullmatch(name)}
    others = [k for k in range(len(names)) if holds_numbers[k] and k not in labels]
    # Labels come before the data, and the last column of numbers is data whatever it holds.
    for k in others[:-1]:
        try:
            values = column(k)
        except ValueError:  # It is reported only if the column is used.
            break
        named_as_index = _POSSIBLE_LABEL_NAMES.fullmatch(names[k])
        if not (_counts_rows(values) or (named_as_index and _are_distinct_integers(values))):
            break
        labels.add(k)
    return labels


def _counts_rows(values: np.ndarray) -> bool:
    """Whether they run 0, 1, 2 or 1, 2, 3 to the end."""
    if len(values) < _LEAST_NUMBERED_ROWS or values[0] not in (0, 1):
        return False
    return bool(np.array_equal(values, values[0] + np.arange(len(values))))


def _are_distinct_integers(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all()) and len(np.unique(values)) == len(values)
