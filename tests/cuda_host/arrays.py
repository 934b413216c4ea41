"""A stand-in for CuPy: a short allow-list, with arrays that never mix with NumPy's."""

import inspect
import operator
import types

import numpy as np

FUNCTIONS = (
    "arange",
    "argsort",
    "ascontiguousarray",
    "bincount",
    "clip",
    "concatenate",
    "copyto",
    "cumsum",
    "einsum",
    "flatnonzero",
    "full",
    "nonzero",
    "ones",
    "searchsorted",
    "stack",
    "where",
    "zeros",
)
UFUNCS = (
    "abs",
    "exp",
    "floor",
    "isfinite",
    "isnan",
    "log",
    "log2",
    "logaddexp",
    "maximum",
    "minimum",
    "multiply",
    "sqrt",
    "subtract",
)
METHODS = (
    "all",
    "any",
    "argmax",
    "astype",
    "copy",
    "cumsum",
    "max",
    "min",
    "ravel",
    "reshape",
    "sort",
    "sum",
    "take",
    "view",
)
ATTRIBUTES = ("T", "dtype", "flags", "imag", "ndim", "real", "shape", "size")
_OPERATORS = (
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "rshift",
)
_SPECIAL = (
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "neg",
    "abs",
    "invert",
    "getitem",
    "setitem",
    *(prefix + name for name in _OPERATORS for prefix in ("", "r", "i")),
)

#: Each (name, number of positional arguments, keywords) used since the last `check_calls`.
calls = set()
#: The size of each array that was copied to the host.
downloads = []


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, data):
        self.data = np.asarray(data)

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array was converted to a host array implicitly")

    def __dlpack__(self):
        return self.data

    def __len__(self):
        return len(self.data)

    def __iter__(self):
        return map(DeviceArray, self.data)

    def __bool__(self):
        return bool(self.data)

    def __float__(self):
        return float(self.data)

    def __int__(self):
        return int(self.data)


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value.data if isinstance(value, DeviceArray) else value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(value)
    return tuple(map(DeviceArray, value)) if isinstance(value, tuple) else value


def _on_device(name, function):
    def call(*args, **keywords):
        calls.add((name, len(args), tuple(keywords)))
        if name in UFUNCS and not any(isinstance(arg, DeviceArray) for arg in args):
            raise TypeError(f"{name} was given no device array")
        return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in keywords.items()}))

    return call


def _attribute(name):
    def get(self):
        value = getattr(self.data, name)
        return DeviceArray(value) if isinstance(value, np.ndarray) else value

    return property(get)


for _name in METHODS + tuple(f"__{name}__" for name in _SPECIAL):
    setattr(DeviceArray, _name, _on_device(f"ndarray.{_name}", getattr(np.ndarray, _name)))
for _name in ATTRIBUTES:
    setattr(DeviceArray, _name, _attribute(_name))


def check_calls():
    """Raise unless the real CuPy takes each of the calls that were recorded, and forget them."""
    while calls:
        import cupy

        name, count, keywords = calls.pop()
        real = operator.attrgetter(name)(cupy)
        if name in UFUNCS:
            assert count == real.nin and set(keywords) <= {"out"}, name
        elif name.startswith("ndarray."):  # Compiled methods state their signatures in words.
            assert all(keyword in real.__doc__.splitlines()[0] for keyword in keywords), name
        else:
            inspect.signature(real).bind(*range(count), **dict.fromkeys(keywords))


def _download(array):
    downloads.append(array.size)
    return np.array(_unwrap(array), order="C")


def _poisoned(shape):
    return np.full(shape, np.nan)


def make_module(raw_module):
    cupy = types.ModuleType("cupy_on_host")
    for name in FUNCTIONS + UFUNCS:
        setattr(cupy, name, _on_device(name, getattr(np, name)))
    cupy.empty = _on_device("empty", _poisoned)
    cupy.asarray = lambda array: (
        array if isinstance(array, DeviceArray) else DeviceArray(np.array(array))
    )
    cupy.from_dlpack = lambda tensor: DeviceArray(tensor.__dlpack__())
    cupy.asnumpy = _download
    cupy.RawModule = raw_module
    space = types.SimpleNamespace
    cupy.fft = space(**{n: _on_device(f"fft.{n}", getattr(np.fft, n)) for n in ("rfftn", "irfftn")})
    cupy.cuda = space(
        runtime=space(getDevice=lambda: 0, getDeviceCount=lambda: 1),
        get_current_stream=lambda: space(synchronize=lambda: None),
    )
    return cupy
