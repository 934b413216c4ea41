"""Replacements for SciPy's `gaussian_kde` and scikit-learn's `KernelDensity`.

Each is a subclass of the original, which is imported only when it is asked for.
"""

from importlib import import_module
from typing import Any

__all__ = ["KernelDensity", "gaussian_kde"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "for_scipy" if name == "gaussian_kde" else "for_sklearn"
    return getattr(import_module(f"{__name__}.{home}"), name)
