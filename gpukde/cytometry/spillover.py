"""Spillover matrices, and the compensation that undoes them."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from gpukde.cytometry.channels import NOT_STAINED, Channel, numbered_repeats

#: The keywords under which instruments store their matrix.
_KEYS = ("$SPILLOVER", "SPILL", "$SPILL", "SPILLOVER", "$COMP")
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
        spillover = cls.of(names, entries, str(path)).as_shares()
        if not spillover.has_diagonal(1):
            raise ValueError(
                f"{path} is not a spillover matrix: its diagonal must be all 1, or all 100"
            )
        return spillover

    def has_diagonal(self, value: float) -> bool:
        return np.allclose(np.diagonal(self.matrix), value, rtol=_DIAGONAL_TOLERANCE)

    def as_shares(self) -> "Spillover":
        """Divided by 100, if it is in percent."""
        if not self.has_diagonal(100):
            return self
        return self.of(self.channels, (np.array(self.matrix) / 100).tolist(), "the matrix")

    def among(self, channels: Sequence[str]) -> "Spillover | None":
        """The rows and columns of these channels alone; None if it has none of them."""
        kept = [k for k, name in enumerate(self.channels) if name in channels]
        names = [self.channels[k] for k in kept]
        entries = np.array(self.matrix)[np.ix_(kept, kept)].tolist()
        return self.of(names, entries, f"the matrix of {names}") if kept else None

    @cached_property
    def inverse(self) -> np.ndarray:
        """Shape (k, k). Measured events, as rows, times this are the compensated events."""
        return np.linalg.inv(self.matrix)


def from_keywords(
    keywords: Mapping[str, str], channels: Sequence[Channel], file: str
) -> Spillover | None:
    """An FCS file's own matrix, which may name channels that the file no longer has."""
    for key in _KEYS:
        # The number of channels k, then their k names, then k * k numbers.
        count, *fields = (keywords.get(key, "").strip(", ") or "0").split(",")
        source = f"{file}: {key}"
        if not count.strip().isdecimal():
            raise ValueError(f"{source} does not start with the number of channels")
        k = int(count)
        if k and key == "$COMP" and len(fields) == k * k:
            return _from_unnamed(k, fields, channels, source)
        if k:
            names = [_detector_for_number(name.strip(), channels) for name in fields[:k]]
            return Spillover.of(numbered_repeats(names), fields[k:], source).as_shares()
    return None


def _from_unnamed(
    k: int, entries: list[str], channels: Sequence[Channel], source: str
) -> Spillover | None:
    """FCS 3.0's $COMP has no names. It is for all the channels, or else for the stained ones."""
    # With zeros on its diagonal, it records what the electronics have subtracted already.
    if not "".join(entries[:: k + 1]).strip("0.+- "):
        return None
    numbered = Spillover.of([str(row) for row in range(k)], entries, source).as_shares()
    if np.array_equal(numbered.matrix, np.eye(k)):
        return None
    measured = [channel for channel in channels if channel.is_measurement]
    stained = [channel for channel in measured if not NOT_STAINED.match(channel.name)]
    for group in channels, measured, stained:
        if len(group) == k:
            return Spillover(tuple(channel.name for channel in group), numbered.matrix)
    raise ValueError(
        f"{source} does not say which {k} channels it is for; give a matrix, or no compensation"
    )


def _detector_for_number(name: str, channels: Sequence[Channel]) -> str:
    """Some instruments list a matrix's channels by number. Any other name is kept."""
    names = [channel.name for channel in channels]
    is_number = name.isdecimal() and name not in names and 1 <= int(name) <= len(names)
    return names[int(name) - 1] if is_number else name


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
