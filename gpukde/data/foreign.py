"""Arrays of other libraries: CuPy, PyTorch and JAX by DLPack, and Dask."""

import sys
from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from gpukde.backends.base import Array

#: For each package that defines an array type, the module with its `from_dlpack`.
_MODULES = {"torch": "torch", "jax": "jax.numpy", "jaxlib": "jax.numpy", "cupy": "cupy"}
#: DLPack's codes for CUDA's own memory and its managed memory.
_CUDA = (2, 13)


def is_from(values: Any, library: str) -> bool:
    """Whether its type, or one that this derives from, is of that library."""
    return library in _libraries_of(values.__class__)


def without_labels(values: Any) -> Any:
    """The array inside an xarray `DataArray`; anything else as it is."""
    return getattr(values, "data", None) if is_from(values, "xarray") else values


def is_dask(values: Any) -> bool:
    # xarray and Pint have Dask's methods whatever they hold, so those tell nothing.
    return is_from(without_labels(values), "dask")


def is_foreign(values: Any) -> bool:
    """Whether it is an array of CuPy, PyTorch or JAX, on any device."""
    return _library(values) is not None and hasattr(values, "__dlpack__")


def is_on_gpu(values: Any) -> bool:
    return is_foreign(values) and values.__dlpack_device__()[0] in _CUDA


def cupy() -> Any:
    """The CuPy module, or an error that says why it cannot be used."""
    from gpukde.backends import cuda_backend

    if cause := cuda_backend.why_unavailable():
        raise ValueError(f"an array is on a GPU, but {cause}")
    return cuda_backend.load_cupy()


def namespace(array: Array) -> ModuleType:
    """NumPy or CuPy."""
    return np if isinstance(array, np.ndarray | np.generic | float | int) else cupy()


def to_host(array: Array) -> np.ndarray:
    return np.asarray(array) if namespace(array) is np else cupy().asnumpy(array)


def beside(array: Array, values: np.ndarray) -> Array:
    """Values from the host, copied to the GPU if the array is there."""
    return namespace(array).asarray(values)


def unwrapped(values: Any) -> Array:
    """A foreign array as NumPy's or CuPy's, without a copy."""
    values = values.detach() if hasattr(values, "detach") else values  # PyTorch's gradients
    if not is_on_gpu(values):
        return np.from_dlpack(values)
    device = values.__dlpack_device__()[1]
    current = cupy().cuda.runtime.getDevice()
    if device != current:
        raise ValueError(
            f"an array is on GPU {device}, and the current one is {current}; "
            f"make the call within `with cupy.cuda.Device({device}):`"
        )
    return cupy().from_dlpack(values)


def unchanged(result: Array) -> Array:
    return result


def converter(like: Any) -> Callable[[Array], Any]:
    """What turns results into the same kind of array, on the same device."""
    if not is_foreign(like):
        return unchanged
    library = sys.modules[_library(like) or ""]
    on_gpu = is_on_gpu(like)

    def convert(result: Array) -> Any:
        result = cupy().asarray(result) if on_gpu else to_host(result)
        return library.from_dlpack(namespace(result).ascontiguousarray(result))

    return convert


def _library(values: Any) -> str | None:
    """The module that makes arrays of this kind from DLPack, if it is one of `_MODULES`."""
    return next(
        (_MODULES[name] for name in _libraries_of(values.__class__) if name in _MODULES), None
    )


@lru_cache(256)
def _libraries_of(kind: Any) -> tuple[str, ...]:
    """The top-level packages that define a type and its bases."""
    return tuple(base.__module__.partition(".")[0] for base in kind.__mro__)
