"""Numba kernels for point sums and pair sums.

A tile of targets walks the tree. The sources that survive are centred on the tile,
whitened and packed into a buffer that fits the first-level cache, and then each target
runs over the buffer a vector at a time. Helpers take the buffer as `packed`: one row for
each axis, then the weights, the exponents, and the factors that multiply the monomials.

`axes` has d entries, which unrolls the loops over axes; when it is empty, d is read from
the arrays. `radial` and `monomials` are None when unused, which removes their code.
"""

from typing import Any

import numpy as np

from gpukde.backends.numba_backend.simd import (
    Fixed,
    Floats,
    Ints,
    exp2,
    exp2_monic,
    fixed,
    inline,
    kernel,
    leading,
    load,
    maximum,
    minimum,
    smallest,
    split,
    store,
    total,
    zeros,
)

#: Sources are whitened this many at a time.
BLOCK = 64
_EIGHT = fixed(8)
#: Variables that start as literals would have Numba compile each helper twice.
_plain: Any = np.intp


@inline
def _gap(boxes: Floats, node: int, middle: Floats, half: Floats, d: int) -> float:
    """The squared distance between a node's box and another."""
    squared = 0.0
    for k in range(d):
        gap = max(abs(boxes[node, 0, k] - middle[k]) - boxes[node, 1, k] - half[k], 0.0)
        squared += gap * gap
    return squared


@inline
def _target_gaps(boxes: Floats, node: int, middle: Floats, x: Floats, t: int, d: int) -> Floats:
    """The squared distances from eight targets, centred on `middle`, to a node's box."""
    squared = zeros(x, _EIGHT)
    for k in range(d):
        y = load(x, k * x.shape[1] + t, _EIGHT) + (middle[k] - boxes[node, 0, k])
        gap = maximum(maximum(y, 0.0 - y) - boxes[node, 1, k], 0.0)
        squared += gap * gap
    return squared


@inline
def _is_near(
    boxes: Floats,
    node: int,
    middle: Floats,
    half: Floats,
    x: Floats,
    count: int,
    cut: float,
    d: int,
) -> bool:
    """Whether a node is within the cut of a target. Sparse targets fill little of their box."""
    if _gap(boxes, node, middle, half, d) > cut:
        return False
    if count == 1 or cut == np.inf:
        return True
    for t in range(0, count, 8):
        if smallest(_target_gaps(boxes, node, middle, x, t, d)) <= cut:
            return True
    return False


@inline
def _whiten(
    rows: Floats,
    start: int,
    count: int,
    centre: Floats,
    matrix: Floats,
    half: Floats,
    d: int,
    raw: Floats,
    out: Floats,
    at: int,
) -> None:
    """Write up to BLOCK rows to out[:d, at:], and their squared gaps to the box to raw[d]."""
    for j in range(count):
        for k in range(d):
            raw[k, np.uintp(j)] = rows[np.uintp(start + j), k] - centre[k]
    for j in range(0, count, 8):
        squared = zeros(raw, _EIGHT)
        for k in range(d):
            y = load(raw, j, _EIGHT) * matrix[k, 0]
            for i in range(1, k + 1):
                y += load(raw, i * BLOCK + j, _EIGHT) * matrix[k, i]
            store(out, k * out.shape[1] + at + j, y)
            gap = maximum(maximum(y, 0.0 - y) - half[k], 0.0)
            squared += gap * gap
        store(raw, d * BLOCK + j, squared)


@inline
def _pack(
    weights: Floats,
    shift: float,
    start: int,
    count: int,
    cut: float,
    d: int,
    raw: Floats,
    packed: Floats,
    at: int,
) -> int:
    """Close up the rows that `_whiten` found within the cut. Returns the buffer's length."""
    step = 1 if len(weights) > 1 else 0
    kept = 0
    for j in range(count):
        kept += raw[d, np.uintp(j)] <= cut
    if kept == count:
        for j in range(count):
            packed[d, np.uintp(at + j)] = weights[np.uintp((start + j) * step)] + shift
    elif kept:
        to = at
        for j in range(count):
            for k in range(d):
                packed[k, np.uintp(to)] = packed[k, np.uintp(at + j)]
            packed[d, np.uintp(to)] = weights[np.uintp((start + j) * step)] + shift
            to += raw[d, np.uintp(j)] <= cut
    return at + kept


@inline
def _radial(c: Floats, t: Floats, e: Floats) -> Floats:
    polynomial = e * c[0] + c[1]
    power = minimum(t, 2000.0)  # Keeps the polynomial finite where e is 0.
    t = power
    for i in range(2, len(c)):
        polynomial += power * c[i]
        power *= t
    return polynomial


@inline
def _close(
    packed: Floats, length: int, nothing: float, expand: bool, d: int, lanes: Fixed, box: Floats
) -> None:
    """Pad the buffer to whole vectors, and write its lowest and highest coordinates to `box`.

    With `expand`, each source s becomes 2 s, and |s|^2 comes off its weight.
    """
    stride = packed.shape[1]
    store(packed, d * stride + length, zeros(packed, lanes) + nothing)
    for k in range(d):
        low = high = zeros(packed, lanes) + packed[k, 0]
        store(packed, k * stride + length, low)
        for j in range(0, length, len(lanes)):
            s = load(packed, k * stride + j, lanes)
            low, high = minimum(low, s), maximum(high, s)
            if expand:
                store(packed, d * stride + j, load(packed, d * stride + j, lanes) - s * s)
                store(packed, k * stride + j, s + s)
        box[0, k], box[1, k] = smallest(low), -smallest(0.0 - high)


@inline
def _store_split(packed: Floats, at: int, exponent: Floats) -> None:
    fraction, power = split(exponent)
    store(packed, at, fraction)
    store(packed, at + packed.shape[1], power)


@inline
def _point_total(
    x: Floats,
    t: int,
    expand: bool,
    packed: Floats,
    length: int,
    d: int,
    lanes: Fixed,
    monomials: Ints | None,
) -> float:
    """One target's sum. Two short loops overlap in the processor better than one long one."""
    stride = packed.shape[1]
    if expand:
        squared = 0.0
        for k in range(d):
            squared += x[k, t] * x[k, t]
        for j in range(0, length, len(lanes)):
            exponent = load(packed, d * stride + j, lanes) - squared
            for k in range(d):
                exponent += load(packed, k * stride + j, lanes) * x[k, t]
            _store_split(packed, (d + 1) * stride + j, exponent)
    else:
        for j in range(0, length, len(lanes)):
            exponent = load(packed, d * stride + j, lanes)
            for k in range(d):
                y = load(packed, k * stride + j, lanes) - x[k, t]
                exponent -= y * y
            _store_split(packed, (d + 1) * stride + j, exponent)
    half = lanes[::2]
    value = zeros(packed, half)
    for j in range(0, length, len(half)):
        term = exp2_monic(load(packed, (d + 1) * stride + j, half))
        term *= load(packed, (d + 2) * stride + j, half)
        value += term
        if monomials is not None:
            store(packed, (d + 2) * stride + j, term * leading(term))
    return total(value) * leading(value)


@inline
def _pair_total(
    rate: float,
    packed: Floats,
    length: int,
    d: int,
    lanes: Fixed,
    monomials: Ints | None,
    radial: Floats,
) -> float:
    """One target's sum, from the squared distances in the buffer."""
    stride, half = packed.shape[1], lanes[::2]
    value = zeros(packed, half)
    for j in range(0, length, len(half)):
        q = load(packed, (d + 1) * stride + j, half)
        t, e = q * rate, exp2(q * -rate)
        weighted = e * load(packed, d * stride + j, half)
        value += weighted * _radial(radial[0], t, e)
        if monomials is not None:
            store(packed, (d + 2) * stride + j, weighted * _radial(radial[1], t, e))
    return total(value)


@inline
def _monomial_total(
    x: Floats, t: int, axes: Ints, packed: Floats, length: int, d: int, lanes: Fixed
) -> float:
    """One target's sum of the factors in the buffer times a monomial of the differences."""
    stride, value = packed.shape[1], zeros(packed, lanes)
    a, b = axes[0], max(axes[1], 0)
    xa, xb = x[a, t], x[b, t]
    if axes[1] >= 0 and axes[2] < 0:  # The degree of most monomials gets a loop of its own.
        for j in range(0, length, len(lanes)):
            term = load(packed, (d + 2) * stride + j, lanes) * (
                xa - load(packed, a * stride + j, lanes)
            )
            value += term * (xb - load(packed, b * stride + j, lanes))
        return total(value)
    for j in range(0, length, len(lanes)):
        term = load(packed, (d + 2) * stride + j, lanes) * (
            xa - load(packed, a * stride + j, lanes)
        )
        place = 1
        while axes[place] >= 0:
            k = np.uintp(axes[place])
            term *= x[k, t] - load(packed, axes[place] * stride + j, lanes)
            place += 1
        value += term
    return total(value)


@inline
def _flush(
    x: Floats,
    count: int,
    own: int,
    cut: float,
    expand: bool,
    packed: Floats,
    length: int,
    d: int,
    lanes: Fixed,
    monomials: Ints | None,
    radial: Floats | None,
    rates: Floats,
    box: Floats,
    sums: Floats,
) -> None:
    """Add the buffer to each target's sums. Target t leaves out the entries up to own + t."""
    stride, nothing = packed.shape[1], -np.inf if radial is None else 0.0
    _close(packed, length, nothing, expand, d, lanes, box)
    for j in range(min(own, length)):
        packed[d, j] = nothing
    count = min(count, length - own)
    length += -length % len(lanes)  # So that loops of any width cover the same entries.
    for t in range(count):
        if own + t >= 0:
            packed[d, own + t] = nothing
        gap = 0.0
        for k in range(d if cut < np.inf else 0):
            gap += max(box[0, k] - x[k, t], x[k, t] - box[1, k], 0.0) ** 2
        if gap > cut:
            continue
        if radial is not None:
            for j in range(0, length, len(lanes)):
                q = zeros(packed, lanes)
                for k in range(d):
                    y = load(packed, k * stride + j, lanes) - x[k, t]
                    q += y * y
                store(packed, (d + 1) * stride + j, q)
        column = 0
        for rate in rates:
            if radial is None:
                sums[t, column] += _point_total(x, t, expand, packed, length, d, lanes, monomials)
            else:
                sums[t, column] += _pair_total(rate, packed, length, d, lanes, monomials, radial)
            column += 1
            if monomials is not None:
                for i in range(len(monomials)):
                    sums[t, column] += _monomial_total(x, t, monomials[i], packed, length, d, lanes)
                    column += 1


@kernel
def tile_sums(
    items: Ints,
    rows: Floats,
    weights: Floats,
    boxes: Floats,
    leaf: int,
    matrix: Floats,
    targets: Floats,
    size: int,
    centres: Floats,
    tile_boxes: Floats,
    cuts: Floats,
    shifts: Floats,
    skips: Ints,
    monomials: Ints | None,
    radial: Floats | None,
    rates: Floats,
    sums: Floats,
    radii: Floats,
    axes: Fixed,
    lanes: Fixed,
    raw: Floats,
    x: Floats,
    packed: Floats,
) -> None:
    """Each item is (tile, piece, first source, end of sources, the tile's position or -1)."""
    d = len(axes) if len(axes) else rows.shape[1]
    room = packed.shape[1] - 2 * BLOCK
    leaves = len(boxes) // 2
    for item in range(len(items)):
        tile, piece, position = items[item, 0], items[item, 1], items[item, 4]
        low, high = max(items[item, 2], position), items[item, 3]
        centre, middle, half = centres[tile], tile_boxes[tile, 0], tile_boxes[tile, 1]
        first, cut = tile * size, cuts[tile]
        out = sums[piece, first:]
        count = min(size, len(targets) - first)
        for t in range(0, count, BLOCK):
            block = min(BLOCK, count - t)
            _whiten(targets, first + t, block, centre, matrix, half, d, raw, x, t)
        widest = 0.0
        for t in range(count):
            squared = 0.0
            for k in range(d):
                squared += np.float64(x[k, t]) ** 2
            radii[first + t], widest = squared, max(widest, squared)
        # |x|^2 - 2 x s + |s|^2 is half the work, and in a narrow float64 tile as accurate.
        expand = (
            radial is None and monomials is None and len(lanes) == 16 and d > 1 and widest < 200
        )

        # The tile's own rows are inside its box, so they are the first in the buffer.
        own = position - low if position >= 0 else -count
        length = start = stop = _plain(0)
        node, level = _plain(1), leaves
        while node or start < stop or length:
            if start < stop and length < room:
                block = min(BLOCK, stop - start)
                _whiten(rows, start, block, centre, matrix, half, d, raw, packed, length)
                if start <= skips[tile] < start + block:
                    raw[d, skips[tile] - start] = np.nan  # Not within any cut.
                length = _pack(weights, shifts[tile], start, block, cut, d, raw, packed, length)
                start += block
            elif start < stop or not node:
                _flush(
                    x,
                    count,
                    own,
                    cut,
                    expand,
                    packed,
                    length,
                    d,
                    lanes,
                    monomials,
                    radial,
                    rates,
                    raw,
                    out,
                )
                own, length = own - length, 0
            else:
                begin = (node * level - leaves) * leaf
                begin, end = max(begin, low), min(begin + level * leaf, high)
                if begin < end and _is_near(boxes, node, middle, half, x, count, cut, d):
                    if level > 1:
                        node, level = 2 * node, level // 2
                        continue
                    start, stop = begin, end
                while node % 2:  # Up past every right child, and past the root to 0.
                    node, level = node // 2, level * 2
                node += node > 0


@kernel
def largest_terms(
    rows: Floats,
    weights: Floats,
    boxes: Floats,
    leaf: int,
    origin: Floats,
    matrix: Floats,
    targets: Floats,
    skips: Ints,
    out: Floats,
    axes: Fixed,
    raw: Floats,
    y: Floats,
    box: Floats,
    stack: Ints,
) -> None:
    """Branch and bound, nearer child first. box[1] is all zeros."""
    d = len(axes) if len(axes) else rows.shape[1]
    leaves = len(boxes) // 2
    step = 1 if len(weights) > 1 else 0
    middle, half = box[0], box[1]
    for t in range(len(targets)):
        for k in range(d):
            middle[k] = 0.0
            for i in range(k + 1):
                middle[k] += matrix[k, i] * (targets[t, i] - origin[i])
        best = -np.inf
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if -_gap(boxes, node, middle, half, d) < best:
                continue
            if node < leaves:
                left = _gap(boxes, 2 * node, middle, half, d)
                nearer = 2 * node + (_gap(boxes, 2 * node + 1, middle, half, d) < left)
                stack[depth], stack[depth + 1] = nearer ^ 1, nearer
                depth += 2
                continue
            stop = min((node - leaves + 1) * leaf, len(rows))
            for start in range((node - leaves) * leaf, stop, BLOCK):
                count = min(BLOCK, stop - start)
                _whiten(rows, start, count, targets[t], matrix, half, d, raw, y, 0)
                for j in range(count):
                    if start + j != skips[t]:
                        best = max(best, weights[(start + j) * step] - raw[d, j])
        out[t] = best
