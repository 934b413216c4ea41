"""Spillover matrices, and the compensation that undoes them."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

#: A matrix with a larger condition number is singular, but for rounding.
_MOST_CONDITION = 1e12
#: Exported matrices are rounded, so their diagonals may be off by this share.
_DIAGONAL_TOLERANCE = 0.01


@dataclass(frozen=True)
class Spillover:
    """``matrix[i][j]`` is the share of channel i's dye that detector j sees.

    Attributes
    ----------
    channels : tuple of k str
    matrix : tuple of k tuples of k float
    """

    channels: tuple[str, ...]
    matrix: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, channels: Sequence[str], entries: Sequence, source: str) -> "Spillover":
        """From k names and k^2 numbers, row after row. `source` names them in errors."""
        k = len(channels)
        try:
            matrix = np.array(entries, float).reshape(k, k)
        except ValueError:
            raise ValueError(
                f"{source} does not hold {k} x {k} numbers for its {k} channels"
            ) from None
        if not (k and np.isfinite(matrix).all() and np.linalg.cond(matrix) < _MOST_CONDITION):
            raise ValueError(f"{source} has no inverse, so it cannot compensate")
        return cls(tuple(name.strip() for name in channels), tuple(map(tuple, matrix.tolist())))

    @classmethod
    def read(cls, path: str | PathLike) -> "Spillover":
        """From a CSV file: a header of channels, then a row for each, which its name may start.

        Percentages, with 100 on the diagonal, are accepted.
        """
        rows = _read_rows(path)
        if len(rows) < 2:
            raise ValueError(f"{path} needs a header of channels, and a row of numbers for each")
        header, *rows = rows
        k = len(rows)
        if any(len(row) not in (k, k + 1) for row in [header, *rows]):
            raise ValueError(
                f"{path} is not square: it has {len(header)} columns and {k} rows of numbers"
            )
        names = [_detector(heading).strip("# ") for heading in header[-k:]]
        row_names = [_detector(row[0]) for row in rows if len(row) == k + 1]
        if sorted(row_names) == sorted(names):  # Named rows may come in another order.
            rows = [rows[row_names.index(name)] for name in names]
        entries = [cell.replace(",", ".") for row in rows for cell in row[-k:]]
        matrix = np.array(cls.of(names, entries, str(path)).matrix)
        for unit in 1, 100:
            if np.allclose(matrix.diagonal(), unit, rtol=_DIAGONAL_TOLERANCE):
                return cls.of(names, (matrix / unit).tolist(), str(path))
        raise ValueError(
            f"{path} is not a spillover matrix: its diagonal must be all 1, or all 100"
        )

    @cached_property
    def inverse(self) -> np.ndarray:
        """Shape (k, k). Measured events, as rows, times this are the compensated events."""
        return np.linalg.inv(self.matrix)


def _read_rows(path: str | PathLike) -> list[list[str]]:
    """The rows that are not blank."""
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    # Beside semicolons or tabs, any commas are decimal marks.
    delimiter = max(";\t", key=text.count) if ";" in text or "\t" in text else ","
    rows = csv.reader(text.splitlines(), delimiter=delimiter)
    return [row for row in rows if any(map(str.strip, row))]


def _detector(heading: str) -> str:
    """FlowJo writes "detector :: marker"."""
    return heading.split(" :: ")[0].strip()
