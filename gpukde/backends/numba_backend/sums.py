"""Numba kernels that walk the tree of sources. `buffers` does the arithmetic on what they find.

`axes` has d entries, which unrolls the loops over axes; when it is empty, d is read from
the arrays. Kernels allocate nothing, so their last arguments are space to work in.
"""

import numpy as np

from gpukde.backends.numba_backend.buffers import BLOCK, FLOAT32_LANES, flush, pack, whiten
from gpukde.backends.numba_backend.factors import flush_factors
from gpukde.backends.numba_backend.simd import (
    EIGHT,
    Fixed,
    Floats,
    Ints,
    inline,
    kernel,
    load,
    maximum,
    smallest,
    zeros,
)

#: Up to this squared radius of a tile, an expanded float64 exponent is right to about 1e-13.
_NARROW = 200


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
    """The squared distances from eight targets, centred on `middle`, to a node's box.

    They are taken in float64 even for float32 targets: a box that spans two far clusters has
    a middle and a width that float32 would round by many bandwidths.
    """
    squared = zeros(boxes, EIGHT)
    for k in range(d):
        y = zeros(boxes, EIGHT) + (middle[k] - boxes[node, 0, k])
        y += load(x, k * x.shape[1] + t, EIGHT)  # A sum has the precision of its first vector.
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
    rates: Floats | None,
    factors: Floats | None,
    sums: Floats,
    radii: Floats,
    square_sums: Floats,
    axes: Fixed,
    lanes: Fixed,
    scratch: Floats,
    x: Floats,
    buffer: Floats,
) -> None:
    """`Backend.tile_sums`, with the fields of the job as arguments.

    Each item is (tile, piece, first source, end of sources, the tile's position or -1).
    """
    d = len(axes) if len(axes) else rows.shape[1]
    room = buffer.shape[1] - 2 * BLOCK
    leaves = len(boxes) // 2
    for item in range(len(items)):
        tile, piece, position = items[item, 0], items[item, 1], items[item, 4]
        low, high = max(items[item, 2], position), items[item, 3]
        centre, middle, half = centres[tile], tile_boxes[tile, 0], tile_boxes[tile, 1]
        cut = cuts[tile]
        first = tile * size
        out = sums[piece, first:]
        count = min(size, len(targets) - first)
        for t in range(0, count, BLOCK):
            block = min(BLOCK, count - t)
            whiten(targets, first + t, block, centre, matrix, half, d, scratch, x, t)
        widest = 0.0
        for t in range(count):
            squared = 0.0
            for k in range(d):
                squared += np.float64(x[k, t]) ** 2
            radii[first + t] = squared
            widest = max(widest, squared)
        # |x|^2 - 2 x s + |s|^2 is half the work, and in a narrow float64 tile as accurate.
        expand = radial is None and monomials is None and len(lanes) != FLOAT32_LANES and d > 1
        expand &= widest < _NARROW + shifts[tile]  # A shifted exponent has rounding of that size.

        # The tile's own rows are inside its box, so they are the first in the buffer.
        own = position - low if position >= 0 else -count
        length = start = stop = 0
        # The next node to try, which is 0 at the end, and how many leaves it holds.
        node, level = 1, leaves
        while node or start < stop or length:
            if start < stop and length < room:  # Load more of the leaf that was found.
                block = min(BLOCK, stop - start)
                whiten(rows, start, block, centre, matrix, half, d, scratch, buffer, length)
                if start <= skips[tile] < start + block:
                    scratch[d, skips[tile] - start] = np.nan  # Not within any cut.
                shift = shifts[tile] if factors is None else 0.0
                length = pack(weights, shift, start, block, cut, d, scratch, buffer, length)
                start += block
            elif start < stop or not node:  # The buffer is full, or the walk is over.
                if factors is not None:
                    flush_factors(
                        x, count, cut, shifts[tile], buffer, length, d, lanes, factors, scratch, out
                    )
                if rates is not None:
                    flush(
                        x,
                        count,
                        own,
                        cut,
                        expand,
                        buffer,
                        length,
                        d,
                        lanes,
                        monomials,
                        radial,
                        rates,
                        scratch,
                        out,
                        square_sums[piece, first:],
                    )
                own -= length
                length = 0
            else:  # Walk on to the next leaf that is near.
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
    matrix: Floats,
    targets: Floats,
    places: Floats,
    skips: Ints,
    out: Floats,
    axes: Fixed,
    scratch: Floats,
    y: Floats,
    half: Floats,
    stack: Ints,
) -> None:
    """Branch and bound, nearer child first.

    `places` are the targets in the tree's frame. Each is a box whose `half` widths are zeros.
    """
    d = len(axes) if len(axes) else rows.shape[1]
    leaves = len(boxes) // 2
    step = 1 if len(weights) > 1 else 0
    for t in range(len(targets)):
        middle = places[t]
        best = -np.inf
        stack[0] = 1  # the root
        depth = 1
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
                whiten(rows, start, count, targets[t], matrix, half, d, scratch, y, 0)
                for j in range(count):
                    if start + j != skips[t]:
                        best = max(best, weights[(start + j) * step] - scratch[d, j])
        out[t] = best
