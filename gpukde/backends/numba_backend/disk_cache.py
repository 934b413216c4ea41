"""Numba's cache of compiled kernels, made so that a fault on the disk only costs a compilation."""

import gc
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys


class _ForgivingCache(FunctionCache):
    """Treats a damaged entry as missing, and goes on when an entry cannot be written."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all that it can compile, which takes longer than most jobs.
        rtsys.initialize(target_context)
        try:
            found = self._load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise nearly anything.
            self._forget_all()
            return None
        # If the disk filled after the index was written, it may name another signature's file.
        if found is not None and tuple(found.signature.args) != tuple(sig):
            return None
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # The disk is full, or the index is damaged and cannot be replaced.
            self._forget_all()

    def _forget_all(self) -> None:
        """Start an empty index, so that the next compilation repairs the cache."""
        with suppress(OSError):
            self.flush()


class CachedDispatcher(CPUDispatcher):
    """A function that Numba compiles, and keeps on disk if there is a folder to write to."""

    def compile(self, sig: Any) -> Any:
        # Compiling makes so many small objects that collecting them would take a tenth of its time.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(sig)
        finally:
            if was_collecting:
                gc.enable()

    def enable_caching(self) -> None:
        with suppress(RuntimeError):  # Neither the package's folder nor the user's is writable.
            self._cache = _ForgivingCache(self.py_func)
