"""Numba kernels that move rows to a lattice and back.

`axes` has d entries and `lanes` one for each node of the window, which fixes both when
compiling. The last axis of a stencil is one vector. Kernels that add to a lattice write
only the slab low <= first index < high, so that threads can share one array. `y` is space
for the positions of a block of rows. `base.Backend` says what each kernel computes.
On a line, a row takes so few instructions that `spread` and `gather` have plainer forms.
"""

import math

import numpy as np

from gpukde.backends.numba_backend.buffers import UNROLLED_AXES
from gpukde.backends.numba_backend.factors import radial_profile
from gpukde.backends.numba_backend.simd import (
    EIGHT,
    Fixed,
    Floats,
    exp2,
    inline,
    kernel,
    load,
    maximum,
    minimum,
    prefetch,
    smallest,
    store,
    total,
    zeros,
)

#: Positions are found this many rows at a time, in a loop that the compiler vectorises.
BLOCK = 256
#: On a lattice with more nodes than the cache holds, stencils are fetched so many rows ahead.
_CACHED_NODES = 1 << 18
_AHEAD = 8


@inline
def _locate(
    rows: Floats,
    start: int,
    count: int,
    origin: Floats,
    matrix: Floats,
    offset: Floats,
    d: int,
    y: Floats,
) -> None:
    """Write the positions of up to BLOCK rows to y[:d]. y[d:] is scratch space.

    With many axes `matrix` may be a diagonal, (1, d).
    """
    is_diagonal = d > UNROLLED_AXES and len(matrix) == 1
    for j in range(count):
        for k in range(d):
            y[d + k, np.uintp(j)] = rows.flat[np.uintp((start + j) * d + k)]
    for j in range(0, count, 8):
        for k in range(d):
            position = zeros(y, EIGHT) + offset[k]
            if is_diagonal:
                position += (load(y, (d + k) * BLOCK + j, EIGHT) - origin[k]) * matrix[0, k]
            else:
                for i in range(d):
                    position += (load(y, (d + i) * BLOCK + j, EIGHT) - origin[i]) * matrix[k, i]
            store(y, k * BLOCK + j, position)


@kernel
def bounds(
    rows: Floats,
    origin: Floats,
    matrix: Floats,
    run: int,
    out: Floats,
    axes: Fixed,
    offset: Floats,
    y: Floats,
) -> None:
    d = len(axes) if len(axes) else rows.shape[1]
    for index in range(len(out)):
        for k in range(d):
            out[index, 0, k], out[index, 1, k] = np.inf, -np.inf
        stop = min((index + 1) * run, len(rows))
        for start in range(index * run, stop, BLOCK):
            count = min(BLOCK, stop - start)
            _locate(rows, start, count, origin, matrix, offset, d, y)
            for k in range(d):
                for j in range(count, count + (-count) % 8):
                    y[k, j] = y[k, 0]
                low = high = load(y, k * BLOCK, EIGHT)
                for j in range(8, count, 8):
                    low = minimum(low, load(y, k * BLOCK + j, EIGHT))
                    high = maximum(high, load(y, k * BLOCK + j, EIGHT))
                out[index, 0, k] = min(out[index, 0, k], smallest(low))
                out[index, 1, k] = max(out[index, 1, k], -smallest(0.0 - high))


@inline
def _window(table: Floats, y: float, lanes: Fixed) -> Floats:
    """The B-spline's weight for each node along one axis of a stencil."""
    order = len(lanes)
    t = y - np.floor(y)
    weights = load(table, (order - 1) * order, lanes)
    for power in range(order - 2, -1, -1):
        weights = weights * t + load(table, power * order, lanes)
    return weights


@inline
def _corner(y: Floats, j: int, shape: tuple[int, ...], order: int) -> int:
    """The flat index of a stencil's first node, or -1 if the stencil leaves the array."""
    index = 0
    inside = True
    for k in range(len(shape)):
        position = y[k, np.uintp(j)]
        inside &= (position >= 0) & (position < shape[k] - order + 1)
        index = index * shape[k] + int(position if inside else 0.0)
    return index if inside else -1


@inline
def _fetch_ahead(nodes: Floats, y: Floats, j: int, order: int) -> None:
    """Start to fetch a later row's stencil in 2-D. In 3-D a stencil's own fetches overlap."""
    line = nodes.shape[-1]
    corner = _corner(y, (j + _AHEAD) % BLOCK, nodes.shape, order)
    for a in range(order):
        prefetch(nodes, corner + a * line)
        prefetch(nodes, corner + a * line + order - 1)


@inline
def _add(out: Floats, index: int, values: Floats, lanes: Fixed) -> None:
    store(out, index, load(out, index, lanes) + values)


@kernel
def spread_on_line(
    rows: Floats,
    weights: Floats,
    origin: float,
    scale: float,
    offset: float,
    table: Floats,
    cells: float,
    stride: int,
    out: Floats,
    lanes: Fixed,
) -> None:
    """The stencil that begins at node i, for i below `cells`, is added from out[stride i] on."""
    step = 1 if len(weights) > 1 else 0
    for i in range(len(rows)):
        y = (rows[np.uintp(i), 0] - origin) * scale + offset
        if y >= 0 and y < cells:
            _add(
                out, int(y) * stride, _window(table, y, lanes) * weights[np.uintp(i * step)], lanes
            )


@kernel
def gather_on_line(
    rows: Floats,
    values: Floats,
    guard: Floats,
    origin: float,
    scale: float,
    offset: float,
    table: Floats,
    out: Floats,
    lanes: Fixed,
) -> None:
    cells = float(len(values) - len(lanes) + 1)
    step = 1 if len(guard) > 1 else 0
    for i in range(len(rows)):
        y = (rows[np.uintp(i), 0] - origin) * scale + offset
        value = np.nan
        if y >= 0 and y < cells:
            value = total(load(values, int(y), lanes) * _window(table, y, lanes))
            value += guard[np.uintp(int(y) * step)]
        out[np.uintp(i)] = value


@kernel
def spread(
    rows: Floats,
    weights: Floats,
    origin: Floats,
    matrix: Floats,
    offset: Floats,
    table: Floats,
    low: int,
    high: int,
    out: Floats,
    lanes: Fixed,
    y: Floats,
) -> None:
    d = out.ndim
    order = len(lanes)
    step = 1 if len(weights) > 1 else 0
    line, plane = out.shape[d - 1], out.size // len(out)  # strides
    # Fetching another slab's nodes would slow the thread that adds to them.
    fetches_ahead = (d == 2) & (out.size > _CACHED_NODES) & (high - low == len(out))
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        _locate(rows, start, count, origin, matrix, offset, d, y)
        for j in range(count):
            if fetches_ahead:
                _fetch_ahead(out, y, j, order)
            corner = _corner(y, j, out.shape, order)
            if corner < 0:
                continue
            first = int(y[0, j])
            if first >= high or first + order <= low:
                continue
            last = _window(table, y[d - 1, j], lanes) * weights[np.uintp((start + j) * step)]
            for k in range(d - 1):
                store(y, (d + k) * BLOCK, _window(table, y[k, j], lanes))
            for a in range(order):
                if low <= first + a < high:
                    scaled = last * y[d, a]
                    if d == 2:
                        _add(out, corner + a * plane, scaled, lanes)
                        continue
                    for b in range(order):
                        _add(out, corner + a * plane + b * line, scaled * y[d + 1, b], lanes)


@kernel
def gather(
    rows: Floats,
    values: Floats,
    guard: Floats,
    origin: Floats,
    matrix: Floats,
    offset: Floats,
    table: Floats,
    out: Floats,
    lanes: Fixed,
    y: Floats,
) -> None:
    d = values.ndim
    order = len(lanes)
    line, plane = values.shape[d - 1], values.size // len(values)  # strides
    fetches_ahead = (d == 2) & (values.size > _CACHED_NODES)
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        _locate(rows, start, count, origin, matrix, offset, d, y)
        for j in range(count):
            if fetches_ahead:
                _fetch_ahead(values, y, j, order)
            corner = _corner(y, j, values.shape, order)
            if corner < 0:
                out[np.uintp(start + j)] = np.nan
                continue
            for k in range(d - 1):
                store(y, (d + k) * BLOCK, _window(table, y[k, j], lanes))
            folded = zeros(values, lanes)
            for a in range(order):
                part = load(values, corner + a * plane, lanes)
                if d == 3:
                    part *= y[d + 1, 0]
                    for b in range(1, order):
                        at = corner + a * plane + b * line
                        part += load(values, at, lanes) * y[d + 1, b]
                folded += part * y[d, a]
            value = total(folded * _window(table, y[d - 1, j], lanes))
            out[np.uintp(start + j)] = value + guard[np.uintp(corner if len(guard) > 1 else 0)]


@inline
def _nodes(centre: float, half: float, low: int, high: int) -> tuple[int, int]:
    """The range of whole numbers in [low, high) within `half` of `centre`."""
    first = min(max(np.ceil(centre - half), low), high)
    return int(first), int(min(max(np.floor(centre + half) + 1, first), high))


@inline
def _add_kernel(
    out: Floats,
    at: int,
    q: Floats,
    weight: Floats,
    pieces: Floats | None,
    rooted: bool | None,
    sloped: bool | None,
    lanes: Fixed,
) -> None:
    """Add to a vector of nodes. Flags are None for False, so that each form is compiled alone."""
    if pieces is None:
        _add(out, at, weight * exp2(0.0 - q), lanes)
    else:
        _add(
            out,
            at,
            weight * radial_profile(pieces, rooted is not None, sloped is not None, q),
            lanes,
        )


@kernel
def scatter(
    rows: Floats,
    weights: Floats,
    origin: Floats,
    matrix: Floats,
    offset: Floats,
    whiten: Floats,
    cut: float,
    ramp: Floats,
    pieces: Floats | None,
    rooted: bool | None,
    sloped: bool | None,
    low: int,
    high: int,
    out: Floats,
    axes: Fixed,
    lanes: Fixed,
    y: Floats,
    across: Floats,
) -> None:
    """`out` and `whiten` are padded in front to three axes, and `out` behind by a vector.

    As `whiten` is triangular, fixing the first axes leaves an interval on the next.
    `ramp` counts the lanes, in the precision to use. Nodes are indexed by a, b and c, u is a node
    less the row, and q0 and q1 are the squared distances over the first one and two axes. `across`
    is space for the part of q1 that each b has, and for eight more.
    """
    d = len(axes)
    size = out.shape[2] - len(lanes)
    step = 1 if len(weights) > 1 else 0
    w00, w10, w11 = whiten[0, 0], whiten[1, 0], whiten[1, 1]
    w20, w21, w22 = whiten[2, 0], whiten[2, 1], whiten[2, 2]
    along = load(ramp, 0, lanes) * w22
    down = (zeros(out, EIGHT) + load(ramp, 0, EIGHT)) * w11
    r00, r11, r22 = 1 / w00, 1 / w11, 1 / w22
    is_sheared = w21 != 0
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        _locate(rows, start, count, origin, matrix, offset, d, y)
        for j in range(count):
            y0 = y[0, j] if d > 2 else 0.0
            y1 = y[d - 2, j] if d > 1 else 0.0
            y2 = y[d - 1, j]
            weight = zeros(out, lanes) + weights[np.uintp((start + j) * step)]
            a0, a1 = _nodes(y0, math.sqrt(cut) * r00, low, high)
            for a in range(a0, a1):
                u0 = a - y0
                q0 = (w00 * u0) ** 2
                half = math.sqrt(max(cut - q0, 0.0))
                b0, b1 = _nodes(y1 - w10 * u0 * r11, half * r11, 0, out.shape[1])
                # Lines of one length keep branches predictable, which is worth a few nodes.
                half = min(half * r22, size)
                length = min(int(2 * half) + 1, size)
                if is_sheared:
                    for b in range(b0, b1):
                        u1 = b - y1
                        q1 = q0 + (w10 * u0 + w11 * u1) ** 2
                        centre = y2 - (w20 * u0 + w21 * u1) * r22
                        first = int(max(0.0, min(np.ceil(centre - half), size - length)))
                        line = (a * out.shape[1] + b) * out.shape[2]
                        for c in range(first, first + length, len(lanes)):
                            z = along + (c - centre) * w22
                            _add_kernel(
                                out, line + c, z * z + q1, weight, pieces, rooted, sloped, lanes
                            )
                    continue
                # Every line then has the same nodes on the last axis, at the same distances.
                for b in range(b0, b1, 8):
                    z1 = down + (w10 * u0 + w11 * (b - y1))
                    store(across, b - b0, z1 * z1)
                centre = y2 - w20 * u0 * r22
                first = int(max(0.0, min(np.ceil(centre - half), size - length)))
                for c in range(first, first + length, len(lanes)):
                    z = along + (c - centre) * w22
                    q2 = z * z + q0
                    at = (a * out.shape[1] + b0) * out.shape[2] + c
                    for i in range(b1 - b0):
                        q = q2 + across[np.uintp(i)]
                        _add_kernel(out, at, q, weight, pieces, rooted, sloped, lanes)
                        at += out.shape[2]


@kernel
def moments(
    rows: Floats,
    weights: Floats,
    origin: float,
    scale: float,
    splits: Floats,
    bits: Floats,
    out: Floats,
    powers: Fixed,
    places: Fixed,
) -> None:
    """bits[k, j] is bit k of the power j. Each power is a product of repeated squares."""
    step = 1 if len(weights) > 1 else 0
    for i in range(len(rows)):
        y = (rows[np.uintp(i), 0] - origin) * scale
        if y >= 0 and y < len(out):
            cell = np.floor(y)
            t = y - cell
            part = 0
            for split in splits:
                part += t > split
            terms = zeros(out, powers) + weights[np.uintp(i * step)]
            for k in range(len(places)):
                is_set = load(bits, k * len(powers), powers)
                terms *= is_set * t + (1.0 - is_set)
                t *= t
            _add(out, (int(cell) * out.shape[1] + part) * len(powers), terms, powers)
