"""The Numba kernel for `Backend.nearest`. Each lane of a vector belongs to one target."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from gpukde.backends.numba_backend.simd import (
    Fixed,
    Floats,
    Ints,
    inline,
    intrinsic,
    kernel,
    load,
    maximum,
    minimum,
    store,
    total,
    zeros,
)


@intrinsic
def _any_below(typing: Any, a: Any, b: Any) -> Any:
    """Whether a < b in any lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(a.lanes))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(a, b), emit


@intrinsic
def _tagged(typing: Any, value: Any, mask: Any, index: Any) -> Any:
    """The vector, with the index in place of the mask's bits in each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), value.lanes)
        firsts = ir.Constant(ir.VectorType(ir.IntType(32), value.lanes), None)

        def repeated(number: Any) -> Any:
            one = builder.insert_element(ir.Constant(integers, None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(one, one, firsts)

        kept = builder.and_(builder.bitcast(args[0], integers), repeated(builder.not_(args[1])))
        return builder.bitcast(builder.or_(kept, repeated(args[2])), args[0].type)

    return value(value, types.int64, types.int64), emit


@inline
def _gaps(boxes: Floats, node: int, x: Floats, d: int, lanes: Fixed) -> Floats:
    """The squared distances from the targets to a node's box."""
    squared = zeros(x, lanes)
    for k in range(d):
        y = load(x, k * len(lanes), lanes) - boxes[node, 0, k]
        gap = maximum(maximum(y, 0.0 - y) - boxes[node, 1, k], 0.0)
        squared += gap * gap
    return squared


@kernel
def nearest(
    rows: Floats,
    boxes: Floats,
    leaf: int,
    targets: Floats,
    first: int,
    last: int,
    mask: int,
    out: Floats,
    axes: Fixed,
    lanes: Fixed,
    x: Floats,
    best: Floats,
    fresh: Floats,
    stack: Ints,
) -> None:
    """Branch and bound, nearer child first, for the targets from `first` up to `last`.

    `best` holds a vector for each rank, and `fresh` one for each row of a leaf.
    """
    d = len(axes) if len(axes) else rows.shape[1]
    width = len(lanes)
    leaves = len(boxes) // 2
    for start in range(first, last, width):
        for t in range(width):
            for k in range(d):
                x[k, t] = targets[min(start + t, last - 1), k]
        worst = zeros(x, lanes) + np.inf
        for rank in range(len(best)):
            store(best, rank * width, worst)
        stack[0] = 1  # the root
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            if not _any_below(_gaps(boxes, node, x, d, lanes), worst):
                continue
            if node < leaves:
                left = total(_gaps(boxes, 2 * node, x, d, lanes))
                nearer = 2 * node + (total(_gaps(boxes, 2 * node + 1, x, d, lanes)) < left)
                stack[depth] = nearer ^ 1
                stack[depth + 1] = nearer
                depth += 2
                continue
            # Rows that no target wants are dropped without a branch, which would be hard to guess.
            wanted = 0
            for row in range((node - leaves) * leaf, min((node - leaves + 1) * leaf, len(rows))):
                squared = zeros(x, lanes)
                for k in range(d):
                    y = load(x, k * width, lanes) - rows[row, k]
                    squared += y * y
                store(fresh, wanted * width, _tagged(squared, mask, row))
                wanted += _any_below(squared, worst)
            for j in range(wanted):
                carried = load(fresh, j * width, lanes)
                for rank in range(len(best)):
                    held = load(best, rank * width, lanes)
                    store(best, rank * width, minimum(held, carried))
                    carried = maximum(held, carried)
            worst = load(best, (len(best) - 1) * width, lanes)
        for rank in range(len(best)):
            for t in range(min(width, last - start)):
                out[rank, start + t] = best[rank, t]
