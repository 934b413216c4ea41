"""Tell a text file's titles, its header and its data apart. In doubt, ask the user."""

from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from gpukde.cli import numerals
from gpukde.cli.numerals import INTEGER, MISSING, NUMBER, filled

#: Of values with decimals, at most this share are whole numbers: one in ten, at one decimal.
_SHARE_WHOLE = 0.1
#: A first row of data that would look as odd as this, or less often, may be a header.
_TOO_ODD = 1e-3
_MOST_CELLS_SHOWN = 6


class Row(NamedTuple):
    line: int  # on which it starts, from 0
    cells: list[str]
    starts_with_quote: bool

    def shown(self) -> str:
        more = ",..." if len(self.cells) > _MOST_CELLS_SHOWN else ""
        return repr(",".join(self.cells[:_MOST_CELLS_SHOWN]) + more)


class Header(NamedTuple):
    names: list[str]
    data: list[Row]  # the rows under it
    notes: tuple[str, ...] = ()


@dataclass
class FirstRows:
    """The start of a file, without its blank rows."""

    source: str
    rows: list[Row]
    delimiter: str
    width: int  # the number of cells in a row of data
    numeric: list[int]  # the columns that hold numbers

    def header(self, has_header: bool | None) -> Header:
        """`has_header` is the user's word on whether there is one."""
        start = self._first_row_of_numbers()
        above = [row for row in self.rows[:start] if not self._is_padded_title(row)]
        data = self.rows[start:]
        if has_header is False:
            return self._numbered_from_one(above + data)
        if above and self._omits_row_names(above[-1], data[0]):
            return Header(["", *above[-1].cells], data)
        if above and len(above[-1].cells) == self.width:
            self._refuse_two_headers(above)
            if has_header or len(above) > 1 or not self._is_half_numbers(above[0]):
                return Header(above[-1].cells, data)
            # It may be a first point with a spoiled value.
            return self._header_of_numbers(above + data) or self._ask(above[0], "it holds numbers")
        # No row of words names the columns, but the first row of numbers may.
        if has_header:
            return Header(data[0].cells, data[1:])
        if header := self._header_of_numbers(data):
            return header
        if above:
            hint = "; if the commas are decimal marks, add --decimal comma"
            raise ValueError(
                f"{self.source}, line {above[-1].line + 1}: the header has "
                f"{len(above[-1].cells)} field(s), and the rows have {self.width}"
                f"{hint if self.delimiter == ',' else ''}"
            )
        return self._numbered_from_one(data)

    def _numbered_from_one(self, data: list[Row]) -> Header:
        return Header([str(k + 1) for k in range(self.width)], data)

    def _numeric_cells(self, row: Row) -> list[str]:
        """What a row has in the columns of numbers, without missing values."""
        return filled([row.cells[k] for k in self.numeric]) if len(row.cells) == self.width else []

    def _first_row_of_numbers(self) -> int:
        """The position of the first row that has numbers in most of the columns of numbers."""
        is_under_header = False
        for position, row in enumerate(self.rows):
            cells = self._numeric_cells(row)
            if sum(map(numerals.is_number, cells)) > len(cells) / 2:
                return position
            # Under a header, a row is data even if its numbers are all missing or are spoiled.
            is_all_missing = len(row.cells) == self.width and not cells
            is_spoiled = any(map(numerals.may_be_mistyped_number, cells))
            if is_under_header and (is_all_missing or is_spoiled):
                return position
            is_under_header = self._named_columns(row) > 0
        return len(self.rows) - 1

    def _named_columns(self, row: Row) -> int:
        """How many columns of numbers a row names, if it names all but the row labels; else 0."""
        leading_blanks = next(k for k, cell in enumerate(row.cells) if cell)
        named = len(self._numeric_cells(row))
        return named if named == sum(k >= leading_blanks for k in self.numeric) else 0

    def _is_half_numbers(self, row: Row) -> bool:
        cells = self._numeric_cells(row)
        return bool(cells) and sum(map(numerals.stands_for_number, cells)) >= len(cells) / 2

    def _is_padded_title(self, row: Row) -> bool:
        """A spreadsheet fills a title's row with empty cells, so it is as wide as a header."""
        only_first_cell = len(row.cells) == self.width and not any(row.cells[1:])
        return only_first_cell and self.numeric != [0] and not self._is_half_numbers(row)

    def _omits_row_names(self, header: Row, first: Row) -> bool:
        """R's write.table starts each row with its quoted name, and has no heading for those."""
        both_quoted = header.starts_with_quote and first.starts_with_quote
        return both_quoted and len(header.cells) == self.width - 1

    def _refuse_two_headers(self, above: list[Row]) -> None:
        if len(above) > 1 and self._named_columns(above[-2]) > 1:
            raise ValueError(
                f"{self.source}, lines {above[-2].line + 1} and {above[-1].line + 1} both look "
                "like a header; keep only one"
            )

    def _header_of_numbers(self, rows: list[Row]) -> Header | None:
        """The first row, if its integers name the columns, as pandas' default 0,1,2 does.

        Any two of three signs make it a header. One alone may be chance, so the user is asked.
        """
        top = rows[0].cells
        below = [row.cells for row in rows[1:] if len(row.cells) == len(top)]
        numbers = {k: cell for k, cell in enumerate(top) if NUMBER.fullmatch(cell)}
        are_integers = all(map(INTEGER.fullmatch, numbers.values()))
        are_distinct = len(set(numbers.values())) == len(numbers)
        if not (below and numbers and are_integers and are_distinct):
            return None
        columns = [filled(column) for column in zip(*below, strict=True)]

        counts_from_zero = list(numbers.values()) == [str(k) for k in range(len(numbers))]
        # pandas writes even a whole float with a decimal point, so a bare integer is out of place.
        unlike_below = [
            k for k in numbers if columns[k] and not any(map(INTEGER.fullmatch, columns[k]))
        ]
        word_over_numbers = any(k not in numbers and top[k] not in MISSING for k in self.numeric)
        blank_over_labels = top[0] == "" and len(set(columns[0])) == len(below)
        heads_row_labels = word_over_numbers or blank_over_labels
        if counts_from_zero + bool(unlike_below) + heads_row_labels >= 2:
            note = (
                f"the first row, {rows[0].shown()}, is read as column names; if it is a point, "
                "add --header no"
            )
            return Header(top, rows[1:], (note,))

        if counts_from_zero:
            self._ask(rows[0], "pandas numbers columns from 0 in this way")
        if blank_over_labels:
            self._ask(rows[0], "it starts with an empty field, as a header does above row labels")
        if word_over_numbers:
            self._ask(rows[0], "it has text above a column of numbers")
        chance = 1.0
        for k in unlike_below:
            chance *= _SHARE_WHOLE * (1 - _SHARE_WHOLE) ** len(columns[k])
        if chance < _TOO_ODD:
            self._ask(rows[0], "it has whole numbers where no other row has")
        return None

    def _ask(self, row: Row, why: str) -> NoReturn:
        raise ValueError(
            f"{self.source}, line {row.line + 1}: {row.shown()} may be a point or the columns' "
            f"names, as {why}; add --header no if it is a point, or --header yes"
        )
