"""The rows that `Backend.product_sums` takes, and how far rounding may move its screen."""

from typing import Any, NamedTuple

#: The lines of `ProductRows.notes`. kernels_cuda/products.cu has the same names.
HALF_SQUARE, WEIGHT, SKIP, TOP, SUM = range(5)
#: The numbers of rows in a block, and of columns in a row, are multiples of these.
ROW_MULTIPLE = 96
COLUMN_MULTIPLE = 8
#: The half square of a row that must add nothing. float32 holds sums of a few of these.
ABSENT = 1e30
#: Roundings in the screen besides one for each axis: two in the rows, and the rest in its limit.
_SCREEN_UNITS = 8


class ProductRows(NamedTuple):
    """Whitened rows, on a backend's device. A source s adds exp2(exponent) to a target x, with::

        exponent = x . s - x[HALF_SQUARE] - s[HALF_SQUARE] + s[WEIGHT]

    A target's sum so far is x[SUM] exp2(x[TOP]), and none of its exponents has exceeded x[TOP].
    Weights and tops are at most 0, but for rounding. x[SKIP] is a source to leave out, or -1.
    """

    rows: Any  # (n, columns), float64. The columns from d on are 0.
    rough: Any  # the same in float32
    notes: Any  # (5, n)
    d: int


def screen_slack(d: int, unit: float = 2.0**-24) -> float:
    """The most that the screen's rounding may be, as a share of the sizes of its limit's parts.

    Each of the product's operations rounds by at most `unit`. The sum of its terms' sizes is at
    most the two half squares. The factor of 2 covers the terms of higher order.
    """
    return 2 * (d + _SCREEN_UNITS) * unit


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
