"""Keep down what Arrow costs a command, in time to start and in memory."""

import sys
from importlib.abc import MetaPathFinder
from typing import Any

import pyarrow as pa


class _NoPandas(MetaPathFinder):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(fullname)


def use_system_memory() -> None:
    """Arrow's own allocator holds on to room that the estimate then cannot use."""
    pa.set_memory_pool(pa.system_memory_pool())


def leave_pandas_out() -> None:
    """Keep Arrow from importing pandas, which takes longer than reading a million rows.

    Arrow looks for it once, at its first conversion. Only pandas can spell nanoseconds, so a
    table that has them must not call this.
    """
    finder = _NoPandas()
    sys.meta_path.insert(0, finder)
    try:
        pa.array([0.0], from_pandas=True).to_numpy()
    finally:
        sys.meta_path.remove(finder)
