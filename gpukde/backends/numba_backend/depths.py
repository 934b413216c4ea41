"""The Numba kernel for `Backend.depth_sums`.

A tile of nearby targets walks the tree together, one in each lane of a long float32 vector. Its
targets x and the sources y are measured from its centre, so that a depth is

    (1 - |y|^2 - variance) + 2 y . x - |x|^2

The bracket is the source's level. For the first power, sources that are inside every target's
kernel add up to one such polynomial, in float64, and only the others need pairs.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython.unsafe import numbers

from gpukde.backends.depth_trees import (
    DEPTH_ERROR,
    DOUBT,
    FEWEST_LEAVES,
    LEAF,
    RANGE,
    VARIANCE,
    WEIGHT,
)
from gpukde.backends.numba_backend.simd import (
    Fixed,
    Floats,
    fixed,
    inline,
    intrinsic,
    kernel,
    load,
    maximum,
    minimum,
    root,
    smallest,
    store,
    total,
    zeros,
)

#: The place of a word's lowest bit that is set.
_lowest_bit: Any = numbers.trailing_zeros
#: The targets in a tile. Like every array that is used as scratch, it is as long as a leaf.
TILE = LEAF
_TILE = fixed(TILE)
#: Sources are taken this many at a time.
_PART = 16
_SOME = fixed(_PART)
_LEAVES = fixed(FEWEST_LEAVES)
#: A target farther than this from a tile's first, on any axis, begins another tile.
_WIDEST_TILE = 1.0
#: Half the gap between float32 numbers near 1.
_UNIT = 2.0**-24
#: Roundings of numbers as large as 2 y . x, besides one for each axis: of x, y and the level.
_SWING_UNITS = 3
#: Roundings of a term: the additions within its leaf, and those of its weight, depth and power.
_TERM_UNITS = LEAF + 4
_TERM_UNITS_PER_POWER = 6
#: All the terms that underflow in float32 come to less than this.
_UNDERFLOW = 1e-25


@intrinsic
def _size(typing: Any, value: Any) -> Any:
    """The absolute values of a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.fabs.v{value.lanes}f{value.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return value(value), emit


@intrinsic
def _positive_lanes(typing: Any, value: Any) -> Any:
    """A word with a bit for each lane of a vector, which is set if that lane is above 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered(">", args[0], ir.Constant(args[0].type, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(value.lanes)), ir.IntType(64))

    return types.int64(value), emit


@intrinsic
def _where_positive(typing: Any, test: Any, value: Any) -> Any:
    """`value` in the lanes where `test` is above 0, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.fcmp_ordered(">", args[0], zero), args[1], zero)

    return value(test, value), emit


@inline
def _begin_tile(targets: Floats, first: int, count: int, d: int, x: Floats, box: Floats) -> int:
    """Write up to `count` targets from `first` on to x, and their middle and half-widths to `box`.

    Returns how many it took. Spare lanes repeat the first.
    """
    for k in range(d):
        for t in range(count):
            x[k, np.uintp(t)] = targets[k, np.uintp(first + t)]
        x[k, count:] = x[k, 0]
        is_far = _positive_lanes(_size(load(x, k * TILE, _TILE) - x[k, 0]) - _WIDEST_TILE)
        count = _lowest_bit(is_far) if is_far else count
    for k in range(d):
        x[k, count:] = x[k, 0]
        along = load(x, k * TILE, _TILE)
        box[0, k] = (smallest(along) - smallest(0.0 - along)) / 2
        along -= box[0, k]
        box[1, k] = -smallest(0.0 - _size(along))
        store(x, k * TILE, along)
    return count


@inline
def _squared_gap(boxes: Floats, node: int, d: int, box: Floats) -> float:
    result = 0.0
    for k in range(d):
        distance = abs(boxes[0, k, np.uintp(node)] - box[0, k])
        result += max(distance - boxes[1, k, np.uintp(node)] - box[1, k], 0.0) ** 2
    return result


@inline
def _sort_leaves(boxes: Floats, first: int, d: int, box: Floats) -> tuple[int, int]:
    """Bits for the leaves from `first` on: those within reach, and those inside every kernel."""
    nodes = boxes.shape[2]
    nearest = farthest = zeros(boxes, _LEAVES)  # squared distances between the boxes
    for k in range(d):
        distance = _size(load(boxes, k * nodes + first, _LEAVES) - box[0, k])
        halves = load(boxes, (d + k) * nodes + first, _LEAVES) + box[1, k]
        gap = maximum(distance - halves, 0.0)
        nearest += gap * gap
        farthest += (distance + halves) * (distance + halves)
    return _positive_lanes(1 + DEPTH_ERROR - nearest), _positive_lanes(1.0 - farthest)


@inline
def _add_moments(
    table: Floats,
    begin: int,
    weights: Floats,
    at: int,
    has_cells: bool,
    d: int,
    box: Floats,
    moments: Floats,
) -> None:
    """Add weight times y, 1 and |y|^2 + variance to `moments`, with the weights from `at` on."""
    stride = table.shape[1]
    squares = load(moments, (d + VARIANCE) * LEAF, _SOME)
    for k in range(d):
        firsts = load(moments, k * LEAF, _SOME)
        seconds = zeros(table, _SOME)
        for j in range(0, LEAF, _PART):
            y = load(table, k * stride + begin + j, _SOME) - box[0, k]
            weighted = y * load(weights, at + j, _SOME)
            firsts += weighted
            seconds += weighted * y
        store(moments, k * LEAF, firsts)
        squares += seconds
    masses = load(moments, (d + WEIGHT) * LEAF, _SOME)
    for j in range(0, LEAF, _PART):
        weight = load(weights, at + j, _SOME)
        masses += weight
        if has_cells:
            squares += weight * load(table, (d + VARIANCE) * stride + begin + j, _SOME)
    store(moments, (d + WEIGHT) * LEAF, masses)
    store(moments, (d + VARIANCE) * LEAF, squares)


@inline
def _screen(
    table: Floats,
    begin: int,
    has_cells: bool,
    d: int,
    power: int,
    box: Floats,
    widest: float,
    leaf: Floats,
    inside: Floats,
) -> tuple[int, Floats]:
    """Write a leaf's sources to `leaf`, with the level in place of the variance.

    Returns a bit for each source that needs pairs, and their weights in some lanes. `inside` gets
    the weights of those that need only moments. No |x|^2 exceeds `widest`.
    """
    stride = table.shape[1]
    zero = masses = zeros(table, _SOME)
    chosen = 0
    for j in range(0, LEAF, _PART):
        at = begin + j
        level = zero + 1.0
        swing = zero + DEPTH_ERROR  # the most that 2 y . x, or a row of a cell, can add
        if has_cells:
            level -= load(table, (d + VARIANCE) * stride + at, _SOME)
            swing = load(table, (d + RANGE) * stride + at, _SOME)
            store(leaf, (d + RANGE) * LEAF + j, swing)
            store(leaf, (d + DOUBT) * LEAF + j, load(table, (d + DOUBT) * stride + at, _SOME))
        for k in range(d):
            y = load(table, k * stride + at, _SOME) - box[0, k]
            level -= y * y
            swing += _size(y) * (2 * box[1, k])
            store(leaf, k * LEAF + j, y)
        weight = load(table, (d + WEIGHT) * stride + at, _SOME)
        store(leaf, (d + WEIGHT) * LEAF + j, weight)
        store(leaf, (d + VARIANCE) * LEAF + j, level)
        need = level + swing  # It is positive for the sources that need pairs.
        if power == 1:
            outside = swing + widest - level
            store(inside, j, weight - _where_positive(outside, weight))
            need = minimum(need, outside)
        chosen |= _positive_lanes(need) << j
        masses += _where_positive(need, weight)
    return chosen, masses


@inline
def _add_pairs(
    leaf: Floats, chosen: int, has_cells: bool, d: int, power: int, x: Floats, found: Floats
) -> None:
    """Add the chosen sources to `found`. x holds twice the coordinates, |x|^2 and the doubts."""
    sums = doubts = zeros(leaf, _TILE)
    along_first = load(x, 0, _TILE)
    along_second = load(x, TILE, _TILE)
    along_last = load(x, (d - 1) * TILE, _TILE)
    squares = load(x, d * TILE, _TILE)
    while chosen:
        j = np.uintp(_lowest_bit(chosen))
        chosen &= chosen - 1
        depth = leaf[d + VARIANCE, j] - squares
        depth += along_first * leaf[0, j]
        depth += along_second * leaf[1, j]
        if d == 3:
            depth += along_last * leaf[2, j]
        term = positive = maximum(depth, 0.0)
        for _ in range(1, power):
            term *= positive
        sums += term * leaf[d + WEIGHT, j]
        if not has_cells:
            continue
        if power == 1:
            doubts += maximum(leaf[d + RANGE, j] - _size(depth), 0.0) * leaf[d + DOUBT, j]
        else:
            deepest = depth + leaf[d + RANGE, j]
            doubt = zeros(leaf, _TILE) + leaf[d + DOUBT, j]
            for _ in range(2, power):
                doubt *= deepest
            doubts += _where_positive(deepest, doubt)
    store(found, 0, load(found, 0, _TILE) + sums)
    store(x, (d + 1) * TILE, load(x, (d + 1) * TILE, _TILE) + doubts)


@inline
def _depth_rounding(squares: Floats, has_cells: bool, d: int, largest_range: float) -> Floats:
    """For each target, the most that float32 changes a depth that matters, beyond a share of it."""
    length = root(squares)
    swing = 2.0 * length * (length + (1 + largest_range)) + largest_range
    # A cell's depth goes into its doubt as well.
    return (swing * (d + _SWING_UNITS) + 2.0 * squares) * (2 * _UNIT if has_cells else _UNIT)


@kernel
def depth_sums(
    table: Floats,
    boxes: Floats,
    largest_range: float,
    targets: Floats,
    first: int,
    last: int,
    tile: int,
    tolerance: float,
    out: Floats,
    axes: Fixed,
    powers: Fixed,
    scratch: Floats,
    rough: Floats,
) -> None:
    """For the targets from `first` up to `last`, in tiles of up to `tile`.

    `scratch` and `rough` are space in float64 and in float32.
    """
    d = len(axes)
    power = len(powers)
    has_cells = len(table) > d + 1
    n = table.shape[1]
    leaves = boxes.shape[2] // 2
    box = scratch[:2]
    inside = scratch[2:3]
    found = scratch[3:5]  # the sums, and their bounds
    x = scratch[5 : d + 5]
    moments = scratch[d + 5 :]
    rough_x = rough[: d + 2]
    leaf = rough[d + 2 :]
    zero = zeros(table, _TILE)
    while first < last:
        count = _begin_tile(targets, first, min(tile - first % tile, last - first), d, x, box)
        squares = zero
        widest = 0.0
        for k in range(d):
            along = load(x, k * TILE, _TILE)
            store(rough_x, k * TILE, along + along)
            squares += along * along
            widest += box[1, k] ** 2
        store(rough_x, d * TILE, squares)
        store(rough_x, (d + 1) * TILE, zero)
        store(found, 0, zero)
        paired = zeros(table, _SOME)  # the weight of the sources that needed pairs
        for row in range(d + 2):
            store(moments, row * LEAF, paired)

        # The next node to try, which is 0 at the end, and how many leaves it holds.
        node, held = 1, leaves
        while node and (node * held - leaves) * LEAF < n:
            is_near = _squared_gap(boxes, node, d, box) <= 1 + DEPTH_ERROR
            if is_near and held > FEWEST_LEAVES:
                node, held = 2 * node, held // 2
                continue
            start = (node * held - leaves) * LEAF
            crossed = whole = 0
            if is_near:
                near, within_all = _sort_leaves(boxes, node * held, d, box)
                near &= (1 << min(held, (n - start) // LEAF)) - 1
                if power == 1:
                    whole = near & within_all
                crossed = near & ~whole
            while whole:
                begin = start + _lowest_bit(whole) * LEAF
                whole &= whole - 1
                at = (d + WEIGHT) * n + begin
                _add_moments(table, begin, table, at, has_cells, d, box, moments)
            while crossed:
                begin = start + _lowest_bit(crossed) * LEAF
                crossed &= crossed - 1
                chosen, more = _screen(table, begin, has_cells, d, power, box, widest, leaf, inside)
                paired += more
                if power == 1:
                    _add_moments(table, begin, inside, 0, has_cells, d, box, moments)
                _add_pairs(leaf, chosen, has_cells, d, power, rough_x, found)
            while node % 2:  # Up past every right child, and past the root to 0.
                node, held = node // 2, held * 2
            node += node > 0

        mass = total(load(moments, (d + WEIGHT) * LEAF, _SOME))
        error = zero + DEPTH_ERROR * mass
        if total(paired) > 0:
            rounding = _depth_rounding(squares, has_cells, d, largest_range) + DEPTH_ERROR
            error += rounding * (power * total(paired)) + _UNDERFLOW
        doubts = zero + load(rough_x, (d + 1) * TILE, _TILE)
        values = load(found, 0, _TILE) + doubts
        error += values * ((_TERM_UNITS + power * _TERM_UNITS_PER_POWER) * _UNIT)
        store(found, TILE, doubts + error)
        values += (1.0 - squares) * mass - total(load(moments, (d + VARIANCE) * LEAF, _SOME))
        for k in range(d):
            values += load(x, k * TILE, _TILE) * (2 * total(load(moments, k * LEAF, _SOME)))
        store(found, 0, values)
        for t in range(count):
            is_sure = found[1, t] <= tolerance * found[0, t]
            out[np.uintp(first + t)] = found[0, t] if is_sure else np.nan
        first += count
