"""The arithmetic of sums of factors, on the buffer of `buffers`.

The table, which `kernels.factors.packed` describes, is read as the sums run, so that one
compilation serves every kernel.
"""

import numpy as np

from gpukde.backends.numba_backend.buffers import close, gap_to_box, squared_distances
from gpukde.backends.numba_backend.simd import (
    Fixed,
    Floats,
    exp2,
    inline,
    load,
    maximum,
    minimum,
    root,
    smallest,
    total,
    within,
    zeros,
)
from gpukde.kernels.factors import PASSENGER, Argument

_COORDINATE, _SQUARE, _LENGTH, _SCALED = map(int, Argument)


@inline
def _piece(table: Floats, at: int, terms: int, a: Floats, zero: Floats) -> Floats:
    u, value = a - table[at + 2], zero + table[at + 3]
    for i in range(at + 4, at + 3 + terms):
        value = value * u + table[np.uintp(i)]
    return within(a, table[at], table[at + 1], value)


@inline
def radial_profile(pieces: Floats, rooted: bool, q: Floats, zero: Floats) -> Floats:
    """For one factor's pieces, as tuples, which unrolls the loops and keeps them in registers."""
    a, value = root(q) if rooted else q, zero
    for piece in pieces:
        u, part = a - piece[2], zero + piece[3]
        for i in range(4, len(piece)):
            part = part * u + piece[i]
        value += within(a, piece[0], piece[1], part)
    return value


@inline
def _argument(
    table: Floats, at: int, x: Floats, t: int, packed: Floats, j: int, d: int, lanes: Fixed
) -> Floats:
    a, kind = zeros(packed, lanes), table[at]
    for k in range(d):
        if table[np.uintp(at + 6 + k)]:
            y = x[k, t] - load(packed, k * packed.shape[1] + j, lanes)
            a += y if kind == _COORDINATE else y * y
    if kind == _SCALED:
        y = x[d - 1, t] - load(packed, (d - 1) * packed.shape[1] + j, lanes)
        a *= maximum(y, 0.0 - y) * (1 / PASSENGER)
    return root(a) if kind == _LENGTH else a


@inline
def _terms(
    table: Floats, shift: float, x: Floats, t: int, packed: Floats, j: int, d: int, lanes: Fixed
) -> Floats:
    zero, at, decays = zeros(packed, lanes), 1, False
    term, exponent = load(packed, d * packed.shape[1] + j, lanes), zero + shift
    for _ in range(int(table[0])):
        a = _argument(table, at, x, t, packed, j, d, lanes)
        pieces, terms = int(table[at + 1]), int(table[at + 2])
        if table[at + 3] or table[at + 5]:
            u, decays = a - table[at + 4], True
            exponent -= maximum(u, 0.0 - u) * table[at + 3] + a * (a * table[at + 5])
        at += 6 + d
        low, high, value = -np.inf, np.inf, zero
        if pieces > 1:
            low, high = smallest(a), -smallest(0.0 - a)
        for _ in range(pieces):
            if table[at] <= high and low < table[at + 1]:
                value += _piece(table, at, terms, a, zero)
            at += 3 + terms
        term *= value
    return term * exp2(minimum(exponent, 900.0)) if decays else term


@inline
def flush_factors(
    x: Floats,
    count: int,
    cut: float,
    shift: float,
    packed: Floats,
    length: int,
    d: int,
    lanes: Fixed,
    table: Floats,
    box: Floats,
    sums: Floats,
) -> None:
    """Add the buffer to each target's sum."""
    close(packed, length, 0.0, False, d, lanes, box)
    # One polynomial in the distance or its square, as most kernels are, gets a loop of its own.
    rooted = table[1] == _LENGTH
    simple = table[0] == 1 and (table[1] == _SQUARE or rooted) and table[2] == 1 and table[4] == 0
    for k in range(d):
        simple &= table[7 + k] == 1
    zero, terms = zeros(packed, lanes), int(table[3])
    for t in range(count):
        if gap_to_box(x, t, box, d) > cut:
            continue
        value = zero
        if simple:
            for j in range(0, length, len(lanes)):
                q = squared_distances(x, t, packed, j, d, lanes)
                if smallest(q) <= cut:
                    weight = load(packed, d * packed.shape[1] + j, lanes)
                    value += _piece(table, 7 + d, terms, root(q) if rooted else q, zero) * weight
        else:
            for j in range(0, length, len(lanes)):
                value += _terms(table, shift, x, t, packed, j, d, lanes)
        sums[t, 0] += total(value)
