"""A stand-in for CuPy: a short allow-list, with arrays that never mix with NumPy's."""

import contextlib
import inspect
import operator
import types

import numpy as np

from tests.cuda_host import fft
from tests.cuda_host.ledger import TALL, memory, note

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
    "cos",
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
    "sin",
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
_CARD_BYTES = 1 << 34
#: How often each of these makes the host wait: to learn a size, to check values, or in Thrust.
_WAITS = {"argsort": 1, "bincount": 2, "flatnonzero": 1, "nonzero": 1, "sort": 1}
_REDUCTIONS = ("all", "any", "argmax", "einsum", "max", "min", "sum")
#: These touch only the entries that their indices name.
_INDEXING = ("take", "__getitem__", "__setitem__")

#: Each (name, number of positional arguments, keywords) used since the last `check_calls`.
calls = set()
#: The size of each array that was copied to the host.
downloads = []


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, data):
        self.data = np.asarray(data)
        memory.hold(self.data)

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array was converted to a host array implicitly")

    def __dlpack__(self):
        return self.data

    def __dlpack_device__(self):
        return 2, 0

    def __len__(self):
        return len(self.data)

    def __iter__(self):
        return map(DeviceArray, self.data)

    def __bool__(self):
        return bool(_copied_to_host(self))

    def __float__(self):
        return float(_copied_to_host(self))

    def __int__(self):
        return int(_copied_to_host(self))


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
        args = _unwrap(args)
        keywords = {key: _unwrap(value) for key, value in keywords.items()}
        result = function(*args, **keywords)
        _count(name.rpartition(".")[2], args, keywords, result)
        return _wrap(result)

    return call


def _count(name, args, keywords, result):
    """Put a call in the ledger, unless it only makes a view or allocates."""
    given = list(_arrays_in([*args, *keywords.values()]))
    made = list(_arrays_in(result))
    is_in_place = "out" in keywords or (name.startswith("__i") and name != "__invert__")
    is_view = given and made and np.may_share_memory(given[0], made[0]) and not is_in_place
    is_entry = name == "__getitem__" and isinstance(result, np.generic)  # In CuPy, a view.
    # `a[i] += b` ends by assigning a view to itself, which CuPy skips.
    is_itself = name == "__setitem__" and _is_same_view(args[0][args[1]], args[2])
    is_nothing = made and not made[0].size and name not in _WAITS
    if name == "empty" or is_view or is_entry or is_itself or is_nothing:
        return
    touched = given + made
    if name in _INDEXING:
        touched += [args[0][args[1]]] if name == "__setitem__" else made
        touched = touched[1:]
    note(calls=name, moved=sum(array.nbytes for array in touched))
    is_masked = name in _INDEXING and any(index.dtype == bool for index in _arrays_in(args[1]))
    for _ in range(_WAITS.get(name, is_masked)):
        note(synchronisations=name)
    if name in _REDUCTIONS and len(given) == 1 and given[0].size > TALL * max(made[0].size, 1):
        is_whole = made[0].size == 1 and given[0].flags.forc
        if not is_whole:
            note(tall_reductions=f"{name} of {given[0].shape}")


def _arrays_in(value):
    if isinstance(value, list | tuple):
        for each in value:
            yield from _arrays_in(each)
    elif isinstance(value, np.ndarray | np.generic):
        yield np.asarray(value)


def _is_same_view(first, second):
    return np.asarray(first).__array_interface__ == np.asarray(second).__array_interface__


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


def _copied_to_host(array):
    note(calls="download", synchronisations="download", downloads=array.data.nbytes)
    note(moved=array.data.nbytes)
    return np.array(array.data, order="C")


def _download(array):
    assert isinstance(array, DeviceArray), "a host array was copied to the host"
    downloads.append(array.size)
    return _copied_to_host(array)


def _upload(array):
    if isinstance(array, DeviceArray):
        return array
    copy = DeviceArray(np.array(array))
    note(calls="upload", uploads=copy.data.nbytes, moved=copy.data.nbytes)
    return copy


def _synchronize():
    note(synchronisations="synchronize")


def _poisoned(shape):
    return np.full(shape, np.nan)


def make_module(raw_module):
    cupy = types.ModuleType("cupy_on_host")
    for name in FUNCTIONS + UFUNCS:
        setattr(cupy, name, _on_device(name, getattr(np, name)))
    cupy.empty = _on_device("empty", _poisoned)
    cupy.asarray = _upload
    cupy.from_dlpack = lambda tensor: DeviceArray(tensor.__dlpack__())
    cupy.asnumpy = _download
    cupy.RawModule = raw_module
    space = types.SimpleNamespace
    cupy.fft = space(
        rfftn=_on_device("fft.rfftn", fft.rfftn),
        irfftn=_on_device("fft.irfftn", fft.irfftn),
        config=space(get_plan_cache=lambda: fft.plans),
    )
    cupy.__version__ = "stand-in"
    pool = space(
        free_all_blocks=lambda: None,
        free_bytes=lambda: 0,
        get_limit=lambda: 0 if memory.limit == np.inf else memory.limit,
        set_limit=lambda size: setattr(memory, "limit", size or np.inf),
        used_bytes=lambda: memory.used,
    )
    cupy.get_default_memory_pool = lambda: pool
    cupy.cuda = space(
        runtime=space(
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda device: {"name": b"Host harness", "major": 9, "minor": 0},
            driverGetVersion=lambda: 13000,
            memGetInfo=lambda: (_CARD_BYTES - memory.used, _CARD_BYTES),
        ),
        Stream=lambda non_blocking: contextlib.nullcontext(),
        nvrtc=space(getVersion=lambda: (13, 0)),
        get_current_stream=lambda: space(synchronize=_synchronize),
    )
    return cupy
