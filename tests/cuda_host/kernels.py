"""A stand-in for CuPy's RawModule that compiles the CUDA source with g++ and runs it here."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

from tests.cuda_host.arrays import DeviceArray
from tests.cuda_host.ledger import note

_HARNESS = Path(__file__).with_name("harness.h").read_text()
_BUILT = Path(__file__).parents[2] / ".pytest_cache" / "cuda_host"
# _FORTIFY_SOURCE forbids the jumps between stacks that make the coroutines.
_COMPILE = "g++ -x c++ - -std=c++17 -O1 -shared -fPIC -w -U_FORTIFY_SOURCE -fno-gnu-unique -o"
_GUARD = 512
_ONE_AT_A_TIME = threading.Lock()

#: For each kernel launched, (its source, the letters of its arguments).
launches = {}


def names_in(code):
    """The names of the kernels in some source."""
    return re.findall(r"__global__ void (?:\S+ )?(\w+)\(", code)


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        self.code, self.names = code, name_expressions

    def get_function(self, name):
        assert name in self.names
        text = f"{_HARNESS}\n{self.code}\nEXPORT({name})\n"
        path = _BUILT / f"{hashlib.sha256((_COMPILE + text).encode()).hexdigest()}.so"
        with _ONE_AT_A_TIME:
            if not path.exists():
                _BUILT.mkdir(parents=True, exist_ok=True)
                partial = path.with_suffix(f".{os.getpid()}")
                subprocess.run([*_COMPILE.split(), partial], input=text, text=True, check=True)
                partial.replace(path)
        return Kernel(name, self.code, ctypes.CDLL(str(path)))


class Kernel:
    def __init__(self, name, code, library):
        self.name, self.code, self.library = name, code, library
        library.signature.restype = ctypes.c_char_p
        self.signature = library.signature().decode()

    def __call__(self, grid, block, arguments):
        width, height = (*grid, 1)[:2]
        assert 0 < width < 2**31 and 0 < height < 2**16 and 0 < block[0] <= 1024
        letters = "".join(map(_letter, arguments))
        expected = self.signature.replace("W", "D").replace("X", "Q")  # These are written to.
        assert letters == expected, f"wrong arguments for {self.name}"
        launches[self.name] = self.code, letters
        moved = sum(each.data.nbytes for each in arguments if isinstance(each, DeviceArray))
        note(calls=self.name, moved=moved, grids=(self.name, width * height))

        # Arrays are copied between poisoned margins, which shows reads and writes past the ends.
        buffers = [_guarded(a.data) if isinstance(a, DeviceArray) else None for a in arguments]
        values = [
            np.array(a if buffer is None else buffer[_GUARD:].ctypes.data)
            for a, buffer in zip(arguments, buffers, strict=True)
        ]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with _ONE_AT_A_TIME:
            stuck = self.library.launch(width, height, block[0], pointers)
        assert not stuck, f"some threads of {self.name} skipped a barrier"
        for argument, buffer, letter in zip(arguments, buffers, self.signature, strict=True):
            if letter in "WX":
                margins = np.r_[buffer[:_GUARD], buffer[-_GUARD:]]
                assert (margins == _poison(buffer)).all(), f"{self.name} wrote out of bounds"
                argument.data[...] = buffer[_GUARD:-_GUARD].reshape(argument.shape)


def _letter(argument):
    letter = {np.dtype(np.int64): "q", np.dtype(np.float64): "d"}[argument.dtype]
    if isinstance(argument, DeviceArray):
        assert argument.flags.c_contiguous
        return letter.upper()
    assert isinstance(argument, np.generic)
    return letter


def _poison(array):
    # Small enough that adding any term to it shows, and wrong as a coordinate or a weight.
    return 1.2345e-300 if array.dtype == np.float64 else -(2**40)


def _guarded(array):
    return np.pad(array.ravel(), _GUARD, constant_values=_poison(array))
