"""Spillover matrices, and the compensation that undoes them."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np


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
        if not (k and np.isfinite(matrix).all() and np.linalg.cond(matrix) < 1e12):
            raise ValueError(f"{source} has no inverse, so it cannot compensate")
        return cls(tuple(name.strip() for name in channels), tuple(map(tuple, matrix.tolist())))

    @classmethod
    def read(cls, path: str | PathLike) -> "Spillover":
        """From a CSV file: a header of channels, then a row for each, which its name may start.

        Percentages, with 100 on the diagonal, are accepted.
        """
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        delimiter = max(";\t", key=text.count) if ";" in text or "\t" in text else ","
        rows = [
            row
            for row in csv.reader(text.splitlines(), delimiter=delimiter)
            if any(map(str.strip, row))
        ]
        if len(rows) < 2:
            raise ValueError(f"{path} needs a header of channels, and a row of numbers for each")
        header, *rows = rows
        k = len(rows)
        # FlowJo writes "detector :: marker".
        names = [name.split(" :: ")[0].strip("# ") for name in header[-k:]]
        labels = [row[0].split(" :: ")[0].strip() for row in rows if len(row) == k + 1]
        if len(header) not in (k, k + 1) or any(len(row) not in (k, k + 1) for row in rows):
            raise ValueError(
                f"{path} is not square: it has {len(header)} columns and {k} rows of numbers"
            )
        if sorted(labels) == sorted(names):
            rows = [rows[labels.index(name)] for name in names]
        found = cls.of(
            names, [cell.replace(",", ".") for row in rows for cell in row[-k:]], str(path)
        )
        diagonal = np.diagonal(found.matrix)
        if not (np.allclose(diagonal, 1, 0.01) or np.allclose(diagonal, 100, 0.01)):
            raise ValueError(
                f"{path} is not a spillover matrix: its diagonal must be all 1, or all 100"
            )
        return cls.of(
            names, np.divide(found.matrix, 100 if diagonal[0] > 2 else 1).tolist(), str(path)
        )

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.matrix)
