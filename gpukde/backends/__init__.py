"""The backends, and the one place that chooses among them. See `base` for what they do."""

import os
from importlib import import_module

from gpukde.backends.base import Backend
from gpukde.backends.numpy_backend import NumpyBackend

NAMES = ("cuda", "numba", "numpy")

#: Up to this many pairs NumPy takes a millisecond or two, less than importing a compiler.
SMALL = 1 << 18
#: From this many pairs a sum is expected to repay the transfers to a GPU.
LARGE = 1 << 25


def why_unavailable(name: str) -> str | None:
    """None if the backend can run here; otherwise the cause and the remedy."""
    if name == "cuda":
        from gpukde.backends import cuda_backend

        return cuda_backend.why_unavailable()
    try:
        import_module(name)
    except ImportError as error:
        return f"{name} does not import ({error}); install it with: pip install {name}"
    return None


def choose(name: str, pairs: float, n_jobs: int) -> Backend:
    """The named backend, or for "auto" the one that suits a sum over this many pairs."""
    if name == "auto":
        name = os.environ.get("GPUKDE_BACKEND") or "auto"
        if name not in ("auto", *NAMES):
            raise ValueError(f"GPUKDE_BACKEND is {name!r}; set it to auto, cuda, numba or numpy")
    if name == "auto" and pairs <= SMALL:
        name = "numpy"
    elif name == "auto":
        name = "cuda" if pairs >= LARGE and not why_unavailable("cuda") else "numba"

    if cause := why_unavailable(name):
        raise ValueError(f"backend {name!r} is unavailable: {cause}")
    if name == "cuda":
        from gpukde.backends.cuda_backend import CudaBackend

        return CudaBackend()
    if name == "numba":
        from gpukde.backends.numba_backend import NumbaBackend

        return NumbaBackend(n_jobs)
    return NumpyBackend()
