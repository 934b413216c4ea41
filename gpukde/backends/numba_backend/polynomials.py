"""The Numba kernel for `Backend.polynomial_sums`.

A run of nearby targets walks the tree together, one in each lane of a long vector. Their positions
x are measured from the first of them. `profile` is the kernel's `in_depth`, or None if that is
empty, and `product` is None for a spherical kernel, so that each form is compiled by itself.
"""

import numpy as np

from gpukde.backends.numba_backend.simd import (
    Fixed,
    Floats,
    Ints,
    inline,
    kernel,
    load,
    maximum,
    minimum,
    smallest,
    store,
    within,
    zeros,
)

#: Targets farther than this from a run's first would lose too many digits, and begin another run.
_WIDEST_RUN = 100.0


@inline
def _whitened(matrix: Floats, a: Floats, i: int, b: Floats, j: int, k: int) -> float:
    """Coordinate k of a[i] - b[j]."""
    y = matrix[k, 0] * (a[np.uintp(i), 0] - b[np.uintp(j), 0])
    for axis in range(1, k + 1):
        y += matrix[k, axis] * (a[np.uintp(i), axis] - b[np.uintp(j), axis])
    return y


@inline
def _at_depth(depth: Floats, profile: Floats) -> Floats:
    """The kernel's polynomial, where 1 - q is this depth inside the edge."""
    depth = maximum(depth, 0.0)
    value = depth
    for i in range(1, len(profile)):
        value = (value + profile[i]) * depth
    return value


@inline
def _node_polynomial(
    coefficients: Floats, powers: Ints, y: Floats, d: int, lanes: Fixed, zero: Floats
) -> Floats:
    """By Horner's rule on each axis. One ends where its power has fallen to 0."""
    size = len(lanes)
    outer = middle = inner = zero
    for j in range(len(powers) - 1, -1, -1):
        inner = inner * load(y, (d - 1) * size, lanes) + coefficients[j]
        if powers[j, d - 1] == 0:
            middle = middle * load(y, (d - 2) * size, lanes) + inner
            inner = zero
            if d == 3 and powers[j, 1] == 0:
                outer = outer * load(y, 0, lanes) + middle
                middle = zero
    return outer if d == 3 else middle


@kernel
def polynomial_sums(
    rows: Floats,
    weights: Floats,
    boxes: Floats,
    leaf: int,
    matrix: Floats,
    coefficients: Floats,
    powers: Ints,
    profile: Floats | None,
    product: bool | None,
    near_edge: float,
    targets: Floats,
    out: Floats,
    axes: Fixed,
    lanes: Fixed,
    x: Floats,
    y: Floats,
) -> None:
    """x and y are space for d vectors each."""
    d = len(axes)
    size = len(lanes)
    leaves = len(boxes) // 2
    step = 1 if len(weights) > 1 else 0
    zero = zeros(x, lanes)
    first = 0
    while first < len(targets):
        count = 0
        x[:] = 0  # Spare lanes repeat the first target.
        while count < min(size - first % size, len(targets) - first):
            is_far = False
            for k in range(d):
                y[k, 0] = _whitened(matrix, targets, first + count, targets, first, k)
                is_far |= not abs(y[k, 0]) <= _WIDEST_RUN
            if is_far and count:
                break
            for k in range(d):
                x[k, count] = y[k, 0]
            count += 1

        sums = zero
        # The next node to try, which is 0 at the end, and how many leaves it holds.
        node, level = 1, leaves
        while node:
            begin = (node * level - leaves) * leaf
            if begin >= len(rows):
                break
            nearest = farthest = zero  # squared distances to the node's box
            for k in range(d):
                shift = _whitened(matrix, targets, first, rows, begin, k) - boxes[node, 0, k]
                from_middle = load(x, k * size, lanes) + shift
                store(y, k * size, from_middle)
                distance = maximum(from_middle, 0.0 - from_middle)
                gap = maximum(distance - boxes[node, 1, k], 0.0)
                # A box that has overflowed gives no number, and is then opened.
                span = minimum(distance + boxes[node, 1, k], 2.0)
                if product is None:
                    nearest += gap * gap
                    farthest += span * span
                else:
                    nearest = maximum(gap * gap, nearest)
                    farthest = maximum(span * span, farthest)
            if smallest(nearest) > 1 + near_edge:
                pass
            elif smallest(1.0 - farthest) > near_edge:
                sums += _node_polynomial(coefficients[node], powers, y, d, lanes, zero)
            elif level > 1:
                node, level = 2 * node, level // 2
                continue
            else:
                pairs = zero
                for row in range(begin, min(begin + leaf, len(rows))):
                    value = zero + 1.0
                    for k in range(d):
                        u = load(x, k * size, lanes) - _whitened(
                            matrix, rows, row, targets, first, k
                        )
                        if product is None:
                            value -= u * u
                        elif profile is None:
                            value = within(u, -1.0, 1.0, value)
                        else:
                            value *= _at_depth(1.0 - u * u, profile)
                    if product is None:
                        if profile is None:
                            value = within(0.0 - value, -np.inf, 0.0, zero + 1.0)
                        else:
                            value = _at_depth(value, profile)
                    pairs += value * weights[np.uintp(row * step)]
                sums += pairs
            while node % 2:  # Up past every right child, and past the root to 0.
                node, level = node // 2, level * 2
            node += node > 0
        store(y, 0, sums)
        for t in range(count):
            out[first + t] = y[0, t]
        first += count
