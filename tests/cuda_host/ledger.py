"""What the work done on the stand-in would have cost on a device, and the device's memory."""

import math
import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

#: CuPy gives each result of a reduction at most one block of threads, unless it reduces a whole
#: contiguous array. With more values than this for a result, most of the card then waits.
TALL = 1 << 14


@dataclass
class Ledger:
    #: The name of each call that gives the device work. Views and allocations give it none.
    calls: list[str] = field(default_factory=list)
    #: The name of each call that makes the host wait for the device.
    synchronisations: list[str] = field(default_factory=list)
    uploads: list[int] = field(default_factory=list)  # in bytes
    downloads: list[int] = field(default_factory=list)  # in bytes
    #: Bytes read and written in device memory, if each call passes once over each of its arrays.
    moved: int = 0
    tall_reductions: list[str] = field(default_factory=list)
    grids: list[tuple[str, int]] = field(default_factory=list)  # each launch, and its blocks


_open = []


@contextmanager
def counting():
    """A `Ledger` of the work inside the block."""
    _open.append(Ledger())
    try:
        yield _open[-1]
    finally:
        _open.pop()


def note(**entries):
    """Add each entry to the field of that name, in every open ledger."""
    for ledger in _open:
        for name, entry in entries.items():
            if name == "moved":
                ledger.moved += entry
            else:
                getattr(ledger, name).append(entry)


class OutOfMemoryError(MemoryError):
    pass


class Memory:
    """The bytes in the arrays that are alive. An allocation past `limit` fails, as in CuPy."""

    def __init__(self):
        self.limit = math.inf
        self.used = 0
        self.peak = 0
        self._sizes = {}

    def hold(self, array):
        while isinstance(array.base, np.ndarray):
            array = array.base
        if id(array) in self._sizes:
            return
        if self.used + array.nbytes > self.limit:
            raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
        self._sizes[id(array)] = array.nbytes
        self.used += array.nbytes
        self.peak = max(self.peak, self.used)
        weakref.finalize(array, self._release, id(array))

    def _release(self, key):
        self.used -= self._sizes.pop(key)


memory = Memory()
