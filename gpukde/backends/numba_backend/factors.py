"""The arithmetic of sums of factors, on the buffer of `buffers`.

The table, which `kernels.factors.packed` describes, is read as the sums run, so that one
compilation serves every kernel. `at` is where a factor or a piece begins in it.
"""

import numpy as np

from gpukde.backends.base import LARGEST_EXPONENT
from gpukde.backends.numba_backend.buffers import close, gap_to_box, squared_distances
from gpukde.backends.numba_backend.simd import (
    Fixed,
    Floats,
    exp2,
    inline,
    load,
    maximum,
    minimum,
    repeated,
    root,
    smallest,
    total,
    within,
    zeros,
)
from gpukde.kernels.factors import (
    ANCHOR,
    ARGUMENT,
    AXES,
    COEFFICIENTS,
    DECAY,
    GAUSS,
    HIGH,
    LOW,
    ORIGIN,
    PASSENGER,
    PIECES,
    TERMS,
    Argument,
)

_COORDINATE, _SQUARE, _LENGTH, _SCALED = map(int, Argument)


@inline
def _piece(table: Floats, at: int, terms: int, a: Floats, zero: Floats) -> Floats:
    u = a - table[at + ORIGIN]
    value = zero + table[at + COEFFICIENTS]
    for i in range(at + COEFFICIENTS + 1, at + COEFFICIENTS + terms):
        value = value * u + table[np.uintp(i)]
    return within(a, table[at + LOW], table[at + HIGH], value)


@inline
def _within_piece(piece: Floats, a: Floats) -> Floats:
    u = a - piece[ORIGIN]
    value = repeated(piece[COEFFICIENTS], a)
    for i in range(COEFFICIENTS + 1, len(piece)):
        value = value * u + piece[i]
    return within(a, piece[LOW], piece[HIGH], value)


@inline
def radial_profile(pieces: Floats, rooted: bool, is_slope: bool, q: Floats) -> Floats:
    """One factor of q, or of its root. Its pieces are tuples, which keeps them in registers.

    If it `is_slope`, it is one straight line that falls to 0, and needs no test of its ends.
    """
    a = root(q) if rooted else q
    if is_slope:
        return minimum(a - pieces[0][HIGH], 0.0) * pieces[0][COEFFICIENTS]
    value = _within_piece(pieces[0], a)
    for j in range(1, len(pieces)):
        value += _within_piece(pieces[j], a)
    return value


@inline
def _argument(
    table: Floats, at: int, x: Floats, t: int, buffer: Floats, j: int, d: int, lanes: Fixed
) -> Floats:
    """`Factor.argument_of`, for a target and a vector of sources from j on."""
    a = zeros(buffer, lanes)
    kind = table[at + ARGUMENT]
    for k in range(d):
        if table[np.uintp(at + AXES + k)]:
            y = x[k, t] - load(buffer, k * buffer.shape[1] + j, lanes)
            a += y if kind == _COORDINATE else y * y
    if kind == _SCALED:
        y = x[d - 1, t] - load(buffer, (d - 1) * buffer.shape[1] + j, lanes)
        a *= maximum(y, 0.0 - y) * (1 / PASSENGER)
    return root(a) if kind == _LENGTH else a


@inline
def _terms(
    table: Floats, shift: float, x: Floats, t: int, buffer: Floats, j: int, d: int, lanes: Fixed
) -> Floats:
    """The weights times all the factors, for a target and a vector of sources from j on."""
    zero = zeros(buffer, lanes)
    term = load(buffer, d * buffer.shape[1] + j, lanes)
    exponent = zero + shift
    decays = False
    at = 1
    for _ in range(int(table[0])):
        a = _argument(table, at, x, t, buffer, j, d, lanes)
        pieces, terms = int(table[at + PIECES]), int(table[at + TERMS])
        if table[at + DECAY] or table[at + GAUSS]:
            decays = True
            u = a - table[at + ANCHOR]
            exponent -= maximum(u, 0.0 - u) * table[at + DECAY] + a * (a * table[at + GAUSS])
        at += AXES + d
        low, high = -np.inf, np.inf
        if pieces > 1:  # Those that hold none of the vector's lanes are skipped.
            low, high = smallest(a), -smallest(0.0 - a)
        value = zero
        for _ in range(pieces):
            if table[at + LOW] <= high and low < table[at + HIGH]:
                value += _piece(table, at, terms, a, zero)
            at += COEFFICIENTS + terms
        term *= value
    return term * exp2(minimum(exponent, LARGEST_EXPONENT)) if decays else term


@inline
def flush_factors(
    x: Floats,
    count: int,
    cut: float,
    shift: float,
    buffer: Floats,
    length: int,
    d: int,
    lanes: Fixed,
    table: Floats,
    box: Floats,
    sums: Floats,
) -> None:
    """Add the buffer to each target's sum."""
    close(buffer, length, 0.0, False, d, lanes, box)
    # One polynomial in the distance or its square, as most kernels are, gets a loop of its own.
    first = table[1:]
    rooted = first[ARGUMENT] == _LENGTH
    simple = table[0] == 1 and (first[ARGUMENT] == _SQUARE or rooted)
    simple = simple and first[PIECES] == 1 and first[DECAY] == 0
    for k in range(d):
        simple &= first[AXES + k] == 1
    terms = int(first[TERMS])
    zero = zeros(buffer, lanes)
    for t in range(count):
        if gap_to_box(x, t, box, d) > cut:
            continue
        value = zero
        if simple:
            for j in range(0, length, len(lanes)):
                q = squared_distances(x, t, buffer, j, d, lanes)
                if smallest(q) <= cut:
                    weight = load(buffer, d * buffer.shape[1] + j, lanes)
                    value += _piece(first, AXES + d, terms, root(q) if rooted else q, zero) * weight
        else:
            for j in range(0, length, len(lanes)):
                value += _terms(table, shift, x, t, buffer, j, d, lanes)
        sums[t, 0] += total(value)
