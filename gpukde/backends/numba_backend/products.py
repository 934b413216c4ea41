"""Numba kernels for matrix products, and for the Gaussian sums that are made from them.

BLAS would not give the same bits for every number of threads, and would write each product to
memory. Here a `panel` of targets lies axis by axis, a target to a lane, and meets a strip of
`STRIP` sources. Their products stay in registers, and are screened at once.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import types

from gpukde.backends.numba_backend.simd import (
    EIGHT,
    Fixed,
    Floats,
    Ints,
    exp2,
    fixed,
    inline,
    intrinsic,
    kernel,
    load,
    minimum,
    store,
    total,
    within,
    zeros,
)
from gpukde.backends.product_rows import ABSENT, HALF_SQUARE, SKIP, SUM, TOP, WEIGHT

#: With a panel two registers wide, six sources have 12 sums. That keeps the multipliers busy,
#: and fits in the 16 registers of AVX2.
STRIP = 6
#: Where more than one pair in this many passes the screen, a float64 product is quicker than
#: taking those pairs one by one.
_CROWDED = 12
#: The lines of a table of limits: a row's part as a target, and as a source.
_AS_TARGET, _AS_SOURCE = range(2)
#: Four vectors' worth of float64, whose sums overlap in time.
_LONG = fixed(32)


def _panel_width() -> int:
    """The float32 numbers in two registers of AVX-512 or of AVX2, which are four of Arm's."""
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return 32 if "+avx512f" in features else 16


#: The targets in a float32 panel.
PANEL = _panel_width()


@intrinsic
def _above(typing: Any, a: Any, b: Any) -> Any:
    """An integer with a bit for each lane, which is set where a > b."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), emit


@intrinsic
def _bit_count(typing: Any, bits: Any) -> Any:
    return types.int64(bits), lambda context, builder, signature, args: builder.ctpop(args[0])


@inline
def _lowest_bit(bits: int) -> int:
    return _bit_count((bits & -bits) - 1)


@inline
def _pack(rows: Floats, first: int, d: int, panel: Floats) -> None:
    """Lay out the rows from `first` on in the panel, (d, lanes). The last row fills any gap."""
    for lane in range(panel.shape[1]):
        row = min(first + lane, len(rows) - 1)
        for k in range(d):
            panel[k, lane] = rows[row, k]


@inline
def _multiply(
    panel: Floats, rows: Floats, first: int, d: int, lanes: Fixed, out: Floats, at: int
) -> None:
    """Put the panel's products with a strip of rows in out[:, at:], which has `STRIP` lines."""
    last = len(rows) - 1
    r0, r1, r2 = first, min(first + 1, last), min(first + 2, last)
    r3, r4, r5 = min(first + 3, last), min(first + 4, last), min(first + 5, last)
    p0 = p1 = p2 = p3 = p4 = p5 = zeros(panel, lanes)
    for k in range(d):
        x = load(panel, k * len(lanes), lanes)
        p0 += x * rows[r0, k]
        p1 += x * rows[r1, k]
        p2 += x * rows[r2, k]
        p3 += x * rows[r3, k]
        p4 += x * rows[r4, k]
        p5 += x * rows[r5, k]
    width = out.shape[1]
    store(out, at, p0)
    store(out, at + width, p1)
    store(out, at + 2 * width, p2)
    store(out, at + 3 * width, p3)
    store(out, at + 4 * width, p4)
    store(out, at + 5 * width, p5)


@kernel
def product(a: Floats, b: Floats, out: Floats, lanes: Fixed, panel: Floats) -> None:
    """out = a b', where `out` has room for whole strips of a, and whole panels of b."""
    d = a.shape[1]
    for column in range(0, len(b), len(lanes)):
        _pack(b, column, d, panel)
        for row in range(0, len(a), STRIP):
            _multiply(panel, a, row, d, lanes, out, row * out.shape[1] + column)


@inline
def _note(notes: Floats, line: int, first: int, lanes: Fixed) -> Floats:
    return load(notes, line * notes.shape[1] + first, lanes)


@inline
def _set_limits(
    notes: Floats, first: int, cut: float, slack: float, lanes: Fixed, limits: Floats, at: int
) -> None:
    """A pair matters only if its product exceeds the target's limit plus the source's."""
    half_square = _note(notes, HALF_SQUARE, first, lanes)
    as_target = half_square * (1 - slack) + (_note(notes, TOP, first, lanes) - cut) * (1 + slack)
    as_source = (half_square - _note(notes, WEIGHT, first, lanes)) * (1 - slack)
    store(limits, _AS_TARGET * limits.shape[1] + at, as_target)
    store(limits, _AS_SOURCE * limits.shape[1] + at, as_source)


@inline
def _screen(
    products: Floats,
    x_limits: Floats,
    s_limits: Floats,
    at: int,
    is_mutual: bool,
    lanes: Fixed,
    passed: Ints,
) -> int:
    """How many of a strip's pairs may matter. `passed` gets their lanes' bits for each source."""
    count = 0
    for r in range(STRIP):
        limit = _note(x_limits, _AS_TARGET, 0, lanes) + s_limits[_AS_SOURCE, at + r]
        if is_mutual:
            other = _note(x_limits, _AS_SOURCE, 0, lanes) + s_limits[_AS_TARGET, at + r]
            limit = minimum(limit, other)
        passed[r] = _above(load(products, r * len(lanes), lanes), limit)
        count += _bit_count(passed[r])
    return count


@inline
def _raise_top(notes: Floats, row: int, exponent: float) -> None:
    if exponent > notes[TOP, row]:
        notes[SUM, row] *= np.exp2(notes[TOP, row] - exponent)
        notes[TOP, row] = exponent


@inline
def _add_term(notes: Floats, row: int, exponent: float, cut: float) -> None:
    if exponent > notes[TOP, row] - cut:
        _raise_top(notes, row, exponent)
        notes[SUM, row] += np.exp2(exponent - notes[TOP, row])


@inline
def _dot(x: Floats, i: int, s: Floats, j: int) -> float:
    columns = x.shape[1]
    long_part = columns - columns % len(_LONG)
    long_sum = zeros(x, _LONG)
    for k in range(0, long_part, len(_LONG)):
        long_sum += load(x, i * columns + k, _LONG) * load(s, j * columns + k, _LONG)
    short_sum = zeros(x, EIGHT)
    for k in range(long_part, columns, len(EIGHT)):
        short_sum += load(x, i * columns + k, EIGHT) * load(s, j * columns + k, EIGHT)
    return total(long_sum) + total(short_sum)


@inline
def _add_pairs(
    passed: Ints,
    x: Floats,
    x_notes: Floats,
    first_target: int,
    s: Floats,
    s_notes: Floats,
    first_source: int,
    cut: float,
    is_mutual: bool,
) -> None:
    """Add the terms of the pairs that passed the screen, one by one, in float64."""
    for j in range(first_source, first_source + STRIP):
        bits = passed[j - first_source]
        while bits:
            i = first_target + _lowest_bit(bits)
            bits &= bits - 1
            if x_notes[SKIP, i] != j:
                shared = _dot(x, i, s, j) - s_notes[HALF_SQUARE, j] - x_notes[HALF_SQUARE, i]
                _add_term(x_notes, i, shared + s_notes[WEIGHT, j], cut)
                if is_mutual:
                    _add_term(s_notes, j, shared + x_notes[WEIGHT, i], cut)


@inline
def _add_strip(
    products: Floats,
    x_notes: Floats,
    i: int,
    s_notes: Floats,
    first: int,
    cut: float,
    is_mutual: bool,
    lanes: Fixed,
    spare: Floats,
) -> int:
    """Add the terms of a panel and a strip, from float64 products. Returns how many mattered."""
    count = 0
    nothing = zeros(products, lanes)
    for j in range(first, first + STRIP):
        shared = load(products, (j - first) * len(lanes), lanes) - s_notes[HALF_SQUARE, j]
        shared -= _note(x_notes, HALF_SQUARE, i, lanes)
        shared += within(_note(x_notes, SKIP, i, lanes), j, j + 1, nothing - ABSENT)

        exponents = shared + s_notes[WEIGHT, j]
        tops = _note(x_notes, TOP, i, lanes)
        matter = _above(exponents, tops - cut)
        if matter:
            if _above(exponents, tops):
                store(spare, 0, exponents)
                for lane in range(len(lanes)):
                    _raise_top(x_notes, i + lane, spare[lane])
            terms = exp2(exponents - _note(x_notes, TOP, i, lanes))
            sums = _note(x_notes, SUM, i, lanes) + terms
            store(x_notes, SUM * x_notes.shape[1] + i, sums)

        if is_mutual:
            exponents = shared + _note(x_notes, WEIGHT, i, lanes)
            matter_back = _above(exponents, nothing + (s_notes[TOP, j] - cut))
            if matter_back:
                if _above(exponents, nothing + s_notes[TOP, j]):
                    store(spare, 0, exponents)
                    for lane in range(len(lanes)):
                        _raise_top(s_notes, j, spare[lane])
                s_notes[SUM, j] += total(exp2(exponents - s_notes[TOP, j]))
                matter |= matter_back
        count += _bit_count(matter)
    return count


@kernel
def product_sums(
    blocks: Ints,
    x: Floats,
    x_rough: Floats,
    x_notes: Floats,
    s: Floats,
    s_rough: Floats,
    s_notes: Floats,
    cut: float,
    slack: float,
    is_mutual: bool,
    lanes: Fixed,
    half_lanes: Fixed,
    rough_panel: Floats,
    rough_products: Floats,
    left_panel: Floats,
    right_panel: Floats,
    products: Floats,
    x_limits: Floats,
    s_limits: Floats,
    passed: Ints,
    spare: Floats,
) -> None:
    """`Backend.product_sums`, for targets x and sources s. The rest is space to work in.

    A float64 panel takes twice the registers, so it comes in a left and a right half.
    """
    d = len(rough_panel)
    half = len(half_lanes)
    most_alone = STRIP * len(lanes) // _CROWDED
    for block in range(len(blocks)):
        low, high = blocks[block, 2], blocks[block, 3]
        for j in range(low, high, len(lanes)):
            _set_limits(s_notes, j, cut, slack, lanes, s_limits, j - low)
        for i in range(blocks[block, 0], blocks[block, 1], len(lanes)):
            _pack(x_rough, i, d, rough_panel)
            _set_limits(x_notes, i, cut, slack, lanes, x_limits, 0)
            has_panels = False
            count = 0  # Rows are in groups, so a crowded strip is most often followed by one.
            for j in range(low, high, STRIP):
                if count <= most_alone:
                    _multiply(rough_panel, s_rough, j, d, lanes, rough_products, 0)
                    count = _screen(
                        rough_products, x_limits, s_limits, j - low, is_mutual, lanes, passed
                    )
                if count > most_alone:
                    if not has_panels:
                        _pack(x, i, d, left_panel)
                        _pack(x, i + half, d, right_panel)
                        has_panels = True
                    _multiply(left_panel, s, j, d, half_lanes, products, 0)
                    _multiply(right_panel, s, j, d, half_lanes, products, half)
                    count = _add_strip(
                        products, x_notes, i, s_notes, j, cut, is_mutual, lanes, spare
                    )
                elif count:
                    _add_pairs(passed, x, x_notes, i, s, s_notes, j, cut, is_mutual)
                else:
                    continue
                _set_limits(x_notes, i, cut, slack, lanes, x_limits, 0)
