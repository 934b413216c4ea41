"""The Numba kernels that order rows along a curve, and sum up the runs that share a cell."""

import numpy as np

from gpukde.backends.depth_trees import SQUARED_COVARIANCES, SQUARED_RADIUS, VARIANCE, WEIGHT
from gpukde.backends.numba_backend.simd import Fixed, Floats, Ints, inline, kernel, prefetch

#: Rows that are read out of order are fetched so many ahead.
_AHEAD = 48


@inline
def _coordinate(rows: Floats, row: int, origin: Floats, matrix: Floats, d: int, k: int) -> float:
    y = 0.0
    for j in range(d):
        y += matrix[k, j] * (rows[np.uintp(row), j] - origin[j])
    return y


@kernel
def curve_keys(
    rows: Floats,
    first: int,
    origin: Floats,
    matrix: Floats,
    offset: Floats,
    table: Ints,
    bits: int,
    index_bits: int,
    out: Ints,
    axes: Fixed,
    levels: Fixed,
) -> None:
    """The rows are those from the index `first` on. A step takes len(levels) bits of each axis."""
    d = len(axes)
    each = len(levels)
    digit_mask = (1 << d * each) - 1
    steps = (bits + each - 1) // each
    side = float(1 << bits)
    lane = 63 // d  # The cell's coordinates sit side by side in one word, so many bits apart.
    for i in range(len(rows)):
        cell = 0
        is_inside = True
        for k in range(d):
            y = _coordinate(rows, i, origin, matrix, d, k) + offset[k]
            is_inside &= (y >= 0) & (y < side)
            cell |= int(y if is_inside else 0.0) << k * lane
        position = entry = 0
        for step in range(steps - 1, -1, -1):
            digits = cell >> step * each
            index = entry & ~digit_mask
            for k in range(d):
                index |= (digits >> k * lane & (1 << each) - 1) << k * each
            entry = table[np.uintp(index)]
            position = position << d * each | entry & digit_mask
        out[np.uintp(i)] = (position if is_inside else 1 << d * bits) << index_bits | first + i


@kernel
def row_table(
    rows: Floats,
    weights: Floats,
    index: Ints,
    first: int,
    origin: Floats,
    matrix: Floats,
    out: Floats,
    axes: Fixed,
) -> None:
    """Fills the columns from `first` on."""
    d = len(axes)
    step = 1 if len(weights) > 1 else 0
    for i in range(len(index)):
        prefetch(rows, index[np.uintp(min(i + _AHEAD, len(index) - 1))] * d)
        row = index[np.uintp(i)]
        column = np.uintp(first + i)
        for k in range(d):
            out[k, column] = _coordinate(rows, row, origin, matrix, d, k)
        out[d + WEIGHT, column] = weights[np.uintp(row * step)]


@kernel
def run_moments(
    table: Floats, edges: Ints, first: int, last: int, out: Floats, axes: Fixed
) -> None:
    """For the runs from `first` up to `last`. Coordinates are x, y and z, which is 0 in a plane."""
    d = len(axes)
    for run in range(np.uintp(first), np.uintp(last)):
        begin = np.uintp(edges[run])
        end = np.uintp(edges[run + np.uintp(1)])
        # Measured from the first row, a long run's mean rounds no more than that row does.
        weight = mean_x = mean_y = mean_z = 0.0
        for i in range(begin, end):
            own = table[d + WEIGHT, i]
            weight += own
            mean_x += own * (table[0, i] - table[0, begin])
            mean_y += own * (table[1, i] - table[1, begin])
            mean_z += own * (table[2, i] - table[2, begin]) if d == 3 else 0.0
        divisor = weight if weight > 0 else 1.0
        mean_x = table[0, begin] + mean_x / divisor
        mean_y = table[1, begin] + mean_y / divisor
        mean_z = table[2, begin] + mean_z / divisor
        xx = yy = zz = xy = xz = yz = farthest = 0.0
        for i in range(begin, end):
            own = table[d + WEIGHT, i] / divisor
            x = table[0, i] - mean_x
            y = table[1, i] - mean_y
            z = table[2, i] - mean_z if d == 3 else 0.0
            farthest = max(farthest, x * x + y * y + z * z)
            xx += own * x * x
            yy += own * y * y
            zz += own * z * z
            xy += own * x * y
            xz += own * x * z
            yz += own * y * z
        out[0, run] = mean_x
        out[1, run] = mean_y
        if d == 3:
            out[2, run] = mean_z
        out[d + WEIGHT, run] = weight
        out[d + VARIANCE, run] = xx + yy + zz
        out[d + SQUARED_RADIUS, run] = farthest
        off_diagonal = xy * xy + xz * xz + yz * yz
        out[d + SQUARED_COVARIANCES, run] = xx * xx + yy * yy + zz * zz + 2 * off_diagonal
