"""The backends, and the one place that chooses among them. See `base` for what they do."""

import os
from importlib import import_module

from gpukde.backends import automatic, cards, cuda_backend
from gpukde.backends.base import Backend
from gpukde.backends.numpy_backend import NumpyBackend
from gpukde.backends.rates import costs_of

NAMES = ("cuda", "numba", "numpy")

#: Up to this many pairs NumPy takes a millisecond or two, less than importing a compiler.
SMALL = 1 << 18
#: With fewer pairs than this, no sum repays the transfers to a GPU.
LARGE = 1 << 25


def why_unavailable(name: str) -> str | None:
    """None if the backend can run here; otherwise the cause and the remedy."""
    if name == "cuda":
        return cuda_backend.why_unavailable()
    try:
        import_module(name)
    except ImportError as error:
        return f"{name} does not import ({error}); install it with: pip install {name}"
    return None


def named(name: str) -> str:
    """The backend that is asked for, which for "auto" the environment may name."""
    if name == "auto":
        name = os.environ.get("GPUKDE_BACKEND") or "auto"
        if name not in ("auto", *NAMES):
            raise ValueError(f"GPUKDE_BACKEND is {name!r}; set it to auto, cuda, numba or numpy")
    return name


def serves_gpu_arrays(name: str) -> bool:
    """Whether arrays on a GPU are worked on there. Otherwise they are copied to the host."""
    if name != "auto":
        return name == "cuda"
    # If the GPU cannot be reached at all, the attempt gives the error that says why.
    return named(name) == "cuda" or bool(why_unavailable("cuda")) or automatic.is_sound()


def choose(name: str, pairs: float, n_jobs: int, lattice_rows: int | None = None) -> Backend:
    """The named backend, or for "auto" the one that suits a sum over this many pairs.

    If a lattice can do the sum, `lattice_rows` is the number of its rows and targets.
    """
    name = named(name)
    if name == "auto" and pairs <= SMALL:
        name = "numpy"
    elif name == "auto":
        is_for_gpu = pairs >= LARGE and automatic.takes_gpu(pairs, lattice_rows, n_jobs)
        name = "cuda" if is_for_gpu else "numba"

    if cause := why_unavailable(name) or (name == "cuda" and cards.current().fault):
        raise ValueError(f"backend {name!r} is unavailable: {cause}")
    if name == "cuda":
        return cuda_backend.CudaBackend(costs_of(cards.current().rates))
    if name == "numba":
        from gpukde.backends.numba_backend import NumbaBackend

        return NumbaBackend(n_jobs)
    return NumpyBackend()
