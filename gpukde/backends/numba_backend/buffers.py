"""The arithmetic of point sums and pair sums, on a buffer that fits the first-level cache.

Sources are centred on a tile of targets, whitened and packed into the buffer, and then each target
runs over it a vector at a time. The same names are used throughout:

- `buffer` has a row for each axis, one for the weights (d), one for the exponents (d + 1), and one
  for the factors that multiply the monomials (d + 2). `length` of its columns are in use.
- `x`, (d, targets), holds the tile's whitened targets, and `t` is one of them.
- `lanes` has an entry for each lane of a vector.
- `expand` means that -|x - s|^2 is taken as 2 x s - |s|^2 - |x|^2, which is half the work.
- `radial` and `monomials` are as in `base.Summand`. When they are None, their code is left out.
"""

import numpy as np

from gpukde.backends.base import UNDERFLOWS
from gpukde.backends.numba_backend.simd import (
    EIGHT,
    Fixed,
    Floats,
    Ints,
    exp2,
    exp2_monic,
    inline,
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
#: Unrolling pays up to about this many axes; one compilation serves all higher d.
UNROLLED_AXES = 12
#: Vectors of terms are added in runs of this many. A buffer holds at most 7 runs, and 4 or 5
#: steps add up the lanes, which keeps within `base.MOST_ADDITIONS`.
_RUN = 12
#: The lanes of a float32 vector. A float64 vector has half as many.
FLOAT32_LANES = 32
#: A buffer is sparse if its box is, on an average axis, this many cuts wide. Then most of its
#: sources are far from any one target, and it pays to find those that are near.
_SPARSE_CUTS = 4


@inline
def whiten(
    rows: Floats,
    start: int,
    count: int,
    centre: Floats,
    matrix: Floats,
    half: Floats,
    d: int,
    scratch: Floats,
    out: Floats,
    at: int,
) -> None:
    """Write up to BLOCK rows to out[:d, at:], and their squared gaps to the box to scratch[d].

    `matrix` is lower-triangular. With many axes it may instead be a diagonal, (1, d).
    """
    is_diagonal = d > UNROLLED_AXES and len(matrix) == 1
    for j in range(count):
        for k in range(d):
            scratch[k, np.uintp(j)] = rows[np.uintp(start + j), k] - centre[k]
    for j in range(0, count, 8):
        squared = zeros(scratch, EIGHT)
        for k in range(d):
            if is_diagonal:
                y = load(scratch, k * BLOCK + j, EIGHT) * matrix[0, k]
            else:
                y = load(scratch, j, EIGHT) * matrix[k, 0]
                for i in range(1, k + 1):
                    y += load(scratch, i * BLOCK + j, EIGHT) * matrix[k, i]
            store(out, k * out.shape[1] + at + j, y)
            gap = maximum(maximum(y, 0.0 - y) - half[k], 0.0)
            squared += gap * gap
        store(scratch, d * BLOCK + j, squared)


@inline
def pack(
    weights: Floats,
    shift: float,
    start: int,
    count: int,
    cut: float,
    d: int,
    scratch: Floats,
    buffer: Floats,
    at: int,
) -> int:
    """Keep the rows that `whiten` found within the cut, with weights. Returns the new length."""
    step = 1 if len(weights) > 1 else 0
    kept = 0
    for j in range(count):
        kept += scratch[d, np.uintp(j)] <= cut
    if kept == count:
        for j in range(count):
            buffer[d, np.uintp(at + j)] = weights[np.uintp((start + j) * step)] + shift
    elif kept:
        to = at  # Every row is copied, and one that is too far is then overwritten: no branches.
        for j in range(count):
            for k in range(d):
                buffer[k, np.uintp(to)] = buffer[k, np.uintp(at + j)]
            buffer[d, np.uintp(to)] = weights[np.uintp((start + j) * step)] + shift
            to += scratch[d, np.uintp(j)] <= cut
    return at + kept


@inline
def _radial(c: Floats, t: Floats, e: Floats) -> Floats:
    """c[0] e + c[1] + c[2] t + c[3] t^2 + ..."""
    polynomial = e * c[0] + c[1]
    power = minimum(t, UNDERFLOWS)
    t = power
    for i in range(2, len(c)):
        polynomial += power * c[i]
        power *= t
    return polynomial


@inline
def close(
    buffer: Floats, length: int, nothing: float, expand: bool, d: int, lanes: Fixed, box: Floats
) -> None:
    """Pad the buffer to whole vectors, and write its lowest and highest coordinates to `box`.

    The padding has the weight `nothing`. `box` has a row for each axis. With `expand`, each
    source s becomes 2 s, and |s|^2 comes off its weight.
    """
    stride = buffer.shape[1]
    store(buffer, d * stride + length, zeros(buffer, lanes) + nothing)
    for k in range(d):
        low = high = zeros(buffer, lanes) + buffer[k, 0]
        store(buffer, k * stride + length, low)
        for j in range(0, length, len(lanes)):
            s = load(buffer, k * stride + j, lanes)
            low, high = minimum(low, s), maximum(high, s)
            if expand:
                store(buffer, d * stride + j, load(buffer, d * stride + j, lanes) - s * s)
                store(buffer, k * stride + j, s + s)
        box[k, 0], box[k, 1] = smallest(low), -smallest(0.0 - high)


@inline
def gap_to_box(x: Floats, t: int, box: Floats, d: int) -> float:
    """The squared distance from a target to the box that `close` wrote."""
    gap = 0.0
    for k in range(d):
        gap += max(max(box[k, 0] - x[k, t], x[k, t] - box[k, 1]), 0.0) ** 2
    return gap


@inline
def _store_split(buffer: Floats, at: int, exponent: Floats) -> Floats:
    """Store the two parts of `split`. Returns the power of 2."""
    fraction, power = split(exponent)
    store(buffer, at, fraction)
    store(buffer, at + buffer.shape[1], power)
    return power


@inline
def squared_distances(x: Floats, t: int, buffer: Floats, j: int, d: int, lanes: Fixed) -> Floats:
    q = zeros(buffer, lanes)
    for k in range(d):
        y = load(buffer, k * buffer.shape[1] + j, lanes) - x[k, t]
        q += y * y
    return q


@inline
def _within(
    x: Floats, t: int, cut: float, buffer: Floats, length: int, d: int, lanes: Fixed
) -> tuple[int, int]:
    """The stretch of the buffer, in whole vectors, that holds the sources near a target."""
    begin, end = length, 0
    for j in range(0, length, len(lanes)):
        near = smallest(squared_distances(x, t, buffer, j, d, lanes)) <= cut
        begin = min(begin, j if near else length)
        end = j + len(lanes) if near else end
    return begin, end


@inline
def _point_total(
    x: Floats,
    t: int,
    expand: bool,
    buffer: Floats,
    begin: int,
    end: int,
    d: int,
    lanes: Fixed,
    monomials: Ints | None,
) -> tuple[float, float]:
    """One target's sum, and in float32 its part of the job's `square_sums`.

    Two short loops overlap in the processor better than one long one.
    """
    stride = buffer.shape[1]
    squares = zeros(buffer, lanes)
    if expand:
        squared = 0.0
        for k in range(d):
            squared += x[k, t] * x[k, t]
        for j in range(begin, end, len(lanes)):
            exponent = load(buffer, d * stride + j, lanes) - squared
            for k in range(d):
                exponent += load(buffer, k * stride + j, lanes) * x[k, t]
            _store_split(buffer, (d + 1) * stride + j, exponent)
    else:
        for j in range(begin, end, len(lanes)):
            # The weight comes last, so that it is rounded once and not for every axis.
            q = squared_distances(x, t, buffer, j, d, lanes)
            exponent = load(buffer, d * stride + j, lanes) - q
            power = _store_split(buffer, (d + 1) * stride + j, exponent)
            if len(lanes) == FLOAT32_LANES:
                squares += power * q  # NaN if q overflows, which sends the target to float64.
    half = lanes[::2]
    value = zeros(buffer, half)
    for start in range(begin, end, _RUN * len(half)):
        run = zeros(buffer, half)
        for j in range(start, min(start + _RUN * len(half), end), len(half)):
            term = exp2_monic(load(buffer, (d + 1) * stride + j, half))
            term *= load(buffer, (d + 2) * stride + j, half)
            run += term
            if monomials is not None:
                store(buffer, (d + 2) * stride + j, term * leading(term))
        value += run
    # A term is at most the root of 2 times its power of 2, which is known a loop earlier.
    return total(value) * leading(value), np.sqrt(2.0) * total(squares)


@inline
def _pair_total(
    rate: float,
    buffer: Floats,
    begin: int,
    end: int,
    d: int,
    lanes: Fixed,
    monomials: Ints | None,
    radial: Floats,
) -> float:
    """One target's sum, from the squared distances in the buffer."""
    stride = buffer.shape[1]
    half = lanes[::2]
    value = zeros(buffer, half)
    for start in range(begin, end, _RUN * len(half)):
        run = zeros(buffer, half)
        for j in range(start, min(start + _RUN * len(half), end), len(half)):
            q = load(buffer, (d + 1) * stride + j, half)
            t = q * rate
            e = exp2(q * -rate)
            weighted = e * load(buffer, d * stride + j, half)
            run += weighted * _radial(radial[0], t, e)
            if monomials is not None:
                store(buffer, (d + 2) * stride + j, weighted * _radial(radial[1], t, e))
        value += run
    return total(value)


@inline
def _monomial_total(
    x: Floats, t: int, axes: Ints, buffer: Floats, begin: int, end: int, d: int, lanes: Fixed
) -> float:
    """One target's sum of the factors in the buffer times a monomial of the differences."""
    stride = buffer.shape[1]
    value = zeros(buffer, lanes)
    a, b = axes[0], max(axes[1], 0)
    xa, xb = x[a, t], x[b, t]
    if axes[1] >= 0 and axes[2] < 0:  # Most are of degree 2, which gets a loop of its own.
        for j in range(begin, end, len(lanes)):
            term = load(buffer, (d + 2) * stride + j, lanes)
            term *= xa - load(buffer, a * stride + j, lanes)
            value += term * (xb - load(buffer, b * stride + j, lanes))
        return total(value)
    for j in range(begin, end, len(lanes)):
        term = load(buffer, (d + 2) * stride + j, lanes)
        term *= xa - load(buffer, a * stride + j, lanes)
        place = 1
        while axes[place] >= 0:
            k = np.uintp(axes[place])
            term *= x[k, t] - load(buffer, axes[place] * stride + j, lanes)
            place += 1
        value += term
    return total(value)


@inline
def flush(
    x: Floats,
    count: int,
    own: int,
    cut: float,
    expand: bool,
    buffer: Floats,
    length: int,
    d: int,
    lanes: Fixed,
    monomials: Ints | None,
    radial: Floats | None,
    rates: Floats,
    box: Floats,
    sums: Floats,
    square_sums: Floats,
) -> None:
    """Add the buffer to each target's sums. Target t leaves out the entries up to own + t."""
    stride = buffer.shape[1]
    nothing = -np.inf if radial is None else 0.0  # the weight of a source that adds nothing
    close(buffer, length, nothing, expand, d, lanes, box)
    diagonal = 0.0
    for k in range(d):
        diagonal += (box[k, 1] - box[k, 0]) ** 2
    sparse = diagonal > _SPARSE_CUTS**2 * d * cut and not expand
    for j in range(min(own, length)):
        buffer[d, j] = nothing
    count = min(count, length - own)
    length += -length % len(lanes)  # So that loops of any width cover the same entries.
    for t in range(count):
        if own + t >= 0:
            buffer[d, own + t] = nothing
        if cut < np.inf and gap_to_box(x, t, box, d) > cut:
            continue
        begin, end = _within(x, t, cut, buffer, length, d, lanes) if sparse else (0, length)
        if radial is not None:
            for j in range(begin, end, len(lanes)):
                store(buffer, (d + 1) * stride + j, squared_distances(x, t, buffer, j, d, lanes))
        column = 0
        for rate in rates:
            if radial is None:
                value, square_sum = _point_total(
                    x, t, expand, buffer, begin, end, d, lanes, monomials
                )
                sums[t, column] += value
                square_sums[t] += square_sum
            else:
                sums[t, column] += _pair_total(
                    rate, buffer, begin, end, d, lanes, monomials, radial
                )
            column += 1
            if monomials is not None:
                for i in range(len(monomials)):
                    sums[t, column] += _monomial_total(
                        x, t, monomials[i], buffer, begin, end, d, lanes
                    )
                    column += 1
