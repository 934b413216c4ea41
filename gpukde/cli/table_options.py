"""What the user has said about how to read a table."""

from typing import NamedTuple

DECIMAL_MARKS = {"point": ".", "comma": ","}
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}


class TableOptions(NamedTuple):
    """None leaves the matter to be judged."""

    decimal_mark: str | None = None
    has_header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
