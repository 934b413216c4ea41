"""Recognise what labels rows: row numbers, identifiers and dates. They are not dimensions."""

import re
from contextlib import suppress

import numpy as np

from gpukde.cli.table import Table

#: What pandas and R call a column of row labels that had no name, and no name at all.
_LABEL_NAMES = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|row[._]?names?|\.\.\.1", re.I)
#: What pandas' reset_index calls it, and what people do. Measurements have these names too.
_POSSIBLE_LABEL_NAMES = re.compile(r"index|level_\d+|row|no\.?|nr|number|obs|case|record", re.I)
#: A name's words: those of patientID, patient_id and "Patient id" are the same.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IDENTIFIER_WORDS = {"id", "uid", "identifier", "zip", "zipcode", "postcode", "fips", "phone"}
#: These are identifiers only as a whole name: "subject age" is a measurement.
_IDENTIFIER_NAMES = {"subject", "patient", "participant", "respondent", "serial"}
_DATE_WORDS = {"date", "datetime", "timestamp", "dob", "datum", "fecha"}
#: From 1970 to 2050, in a spreadsheet's days.
_SERIAL_DATES = (25_569, 54_789)
#: Unix's seconds and milliseconds from 1973 to 2052, and days of five digits, which R, SAS and
#: Stata count from later starts than a spreadsheet. These suggest dates only if they are in order.
_TIME_COUNTS = [(1e8, 2.6e9), (1e11, 2.6e12), (10_000, _SERIAL_DATES[1])]
#: Times that are in order go one way in this share of their steps. The rest start another series.
_SHARE_IN_ORDER = 0.8
#: In fewer steps than this, measurements may well do so by chance.
_LEAST_STEPS = 8
#: Years follow each other as row numbers do, and are measurements.
_YEARS = (1500, 2100)
#: In fewer rows than this, real values may well run 1, 2, 3 by chance.
_LEAST_NUMBERED_ROWS = 10
#: Whole numbers that were measured would have ties. With none where so many are expected, the
#: chance that they were is under 1 in 20,000.
_EXPECTED_TIES = 10
#: The rest of a column is looked at only if these first rows leave the question open.
_FIRST_ROWS = 1000


def find(table: Table) -> tuple[dict[int, str], dict[int, str]]:
    """By position: what each column that is not a dimension holds, and what others may hold."""
    reasons = {}
    for k, name in enumerate(table.names):
        if not table.holds_numbers(k):
            reasons[k] = "not numbers"
        elif table.may_have_labels and (_LABEL_NAMES.fullmatch(name) or name in table.index):
            reasons[k] = "row labels"
    others = [k for k in range(len(table.names)) if k not in reasons and table.may_have_labels]
    doubts = {}
    for k in others:
        with suppress(ValueError):  # A spoiled value is reported only if its column is used.
            first = table.numbers(k, _FIRST_ROWS)
            first = first[np.isfinite(first)]
            if not len(first):
                continue
            if reason := _reason(table, k, first):
                reasons[k] = reason
            elif _may_be_dates(table, k, first):
                doubts[k] = "dates"
    if others and all(k in reasons for k in others):
        doubts[others[-1]] = reasons.pop(others[-1])  # There is nothing else to estimate.
    return reasons, doubts


def _reason(table: Table, k: int, first: np.ndarray) -> str | None:
    """What column k holds, if it is not a measurement. It starts with the values `first`."""
    name = table.names[k]
    words = [word.lower() for word in _WORD.findall(name)]
    if _DATE_WORDS & set(words) and (_are_whole(first) or first.min() >= _SERIAL_DATES[0]):
        return "dates"
    if not _are_whole(first):
        return None
    if _IDENTIFIER_WORDS & set(words) or name.lower() in _IDENTIFIER_NAMES or table.holds_codes(k):
        return "identifiers"
    if _are_year_month_day(first):
        return "dates"
    if not _are_distinct(first) or _are_within(first, _YEARS):
        return None
    values = table.numbers(k)
    if not (_are_whole(values) and _are_distinct(values)):
        return None
    n = len(values)
    span = np.ptp(values) + 1
    has_no_gaps = n >= _LEAST_NUMBERED_ROWS and span == n
    expected_ties = n * (n - 1) / 2 / span
    if has_no_gaps or expected_ties >= _EXPECTED_TIES or _POSSIBLE_LABEL_NAMES.fullmatch(name):
        return "dates" if _are_within(values, _SERIAL_DATES) else "row numbers"
    return None


def _may_be_dates(table: Table, k: int, first: np.ndarray) -> bool:
    """Whether column k, which starts with the values `first`, could count days or seconds."""
    if _are_whole(first) and _are_within(first, _SERIAL_DATES):
        return True
    if not any(_are_within(first, limits) for limits in _TIME_COUNTS):
        return False
    directions = _directions(first)
    if len(directions) < _LEAST_STEPS:  # Each date may have many rows.
        directions = _directions(table.numbers(k))
    if len(directions) < _LEAST_STEPS:
        return False
    share_rising = np.mean(directions > 0)
    return bool(max(share_rising, 1 - share_rising) >= _SHARE_IN_ORDER)


def _directions(values: np.ndarray) -> np.ndarray:
    """1 or -1, for each step from a value to another."""
    steps = np.diff(values[np.isfinite(values)])
    return np.sign(steps[steps != 0])


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def _are_distinct(values: np.ndarray) -> bool:
    return bool(np.diff(np.sort(values)).all())


def _are_within(values: np.ndarray, limits: tuple[float, float]) -> bool:
    return bool(limits[0] <= values.min() and values.max() <= limits[1])


def _are_year_month_day(values: np.ndarray) -> bool:
    """As 20201231 is."""
    years, rest = np.divmod(values, 10_000)
    months, days = np.divmod(rest, 100)
    return (
        _are_within(years, _YEARS) and _are_within(months, (1, 12)) and _are_within(days, (1, 31))
    )
