"""A vector type for Numba, and the decorator that compiles kernels which use it.

Numba has no vector exp, and LLVM vectorises neither short stencils nor sums without
reordering them. Explicit vectors make the speed and the bits independent of its choices.
LLVM maps a vector of any length onto the registers of the machine at hand.

Sizes that must be known when compiling are passed as tuples of that length, made by
`fixed`. Unlike closures, such kernels stay ordinary functions that Numba caches on disk.
"""

import operator
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from gpukde.backends import depth_trees, product_rows
from gpukde.backends.base import LARGEST_EXPONENT, UNDERFLOWS
from gpukde.backends.numba_backend.compiler import OPTIONS, KernelCompiler, inline
from gpukde.backends.numba_backend.disk_cache import CachedDispatcher
from gpukde.kernels import factors
from gpukde.kernels.gaussian import exp2_coefficients

Fixed = tuple[int, ...]
#: Arrays or vectors in compiled code, which Numba types for itself.
Floats = Any
Ints = Any
# Callers leave out an intrinsic's first parameter, which a type checker cannot know.
intrinsic: Any = numba.extending.intrinsic
_I32 = ir.IntType(32)
# Permits fused multiply-adds, and nothing that reorders a sum.
_FUSE = ("contract",)


def fixed(size: int) -> Fixed:
    return (0,) * size


#: The lanes of the short vectors that hold positions.
EIGHT = fixed(8)


@cache
def _helpers_checksum() -> int:
    """Changes with any code or constant that kernels take from files other than their own."""
    names = "simd.py", "compiler.py", "buffers.py", "factors.py"
    files = [Path(__file__).with_name(name) for name in names]
    files += [Path(module.__file__ or "") for module in (factors, depth_trees, product_rows)]
    constants = exp2_coefficients(32), exp2_coefficients(64), UNDERFLOWS, LARGEST_EXPONENT
    return zlib.crc32(b"".join(file.read_bytes() for file in files) + repr(constants).encode())


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the result on disk where possible."""
    # Numba's cache watches only a kernel's own file, so its name must stand for the helpers.
    function.__qualname__ += f"_{_helpers_checksum():08x}"
    options = {**OPTIONS, "nogil": True}
    compiled = CachedDispatcher(function, {}, options, pipeline_class=KernelCompiler)
    compiled.enable_caching()
    return compiled


class Vector(types.Type):
    """Numba's type for `lanes` floats. It supports + - * with vectors and with numbers."""

    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _as_vector(context: Any, builder: Any, value: Any, kind: types.Type, vector: Vector) -> Any:
    """Convert a vector's precision, or repeat a number in every lane."""
    target = context.get_value_type(vector)
    if kind == vector:
        return value
    if isinstance(kind, Vector):
        widen = kind.dtype.bitwidth < vector.dtype.bitwidth
        return (builder.fpext if widen else builder.fptrunc)(value, target)
    number = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(ir.Constant(target, ir.Undefined), number, _I32(0))
    return _shuffle(builder, first, [0] * vector.lanes)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _define(functions: list[Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Teach Numba functions of two vectors, or a vector and a number, which `emit` compiles."""

    def typer(a: types.Type, b: types.Type) -> Vector | None:
        return next((kind for kind in (a, b) if isinstance(kind, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (
            _as_vector(context, builder, value, kind, signature.return_type)
            for value, kind in zip(args, signature.args, strict=True)
        )
        return emit(builder, a, b)

    for function in functions:
        type_callable(function)(lambda context: typer)
        for kinds in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
            lower_builtin(function, *kinds)(lower)


def maximum(a: Any, b: Any) -> Any:
    """The larger of two vectors, lane by lane. Compiled code only."""


def minimum(a: Any, b: Any) -> Any:
    """The smaller of two vectors, lane by lane. Compiled code only."""


_define([operator.add, operator.iadd], lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define([operator.sub, operator.isub], lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define([operator.mul, operator.imul], lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define([maximum], _larger)
_define([minimum], _smaller)


@intrinsic
def zeros(typing: Any, array: Any, lanes: Any) -> Any:
    """A vector of zeros, with the array's precision and len(lanes) lanes."""
    vector = Vector(array.dtype, len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), [0.0] * vector.lanes)

    return vector(array, lanes), emit


@intrinsic
def repeated(typing: Any, number: Any, like: Any) -> Any:
    """A vector of the same kind as `like`, with this number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], signature.args[0], like)

    return like(number, like), emit


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = context.get_value_type(vector).as_pointer()
    return builder.bitcast(builder.gep(data, [args[1]]), pointer)


@intrinsic
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """array.flat[index : index + len(lanes)], unchecked."""
    vector = Vector(array.dtype, len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, vector), align=4)

    return vector(array, types.intp, lanes), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector to array.flat[index:], unchecked, in the array's precision."""
    vector = Vector(array.dtype, value.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        converted = _as_vector(context, builder, args[2], value, vector)
        builder.store(converted, _address(context, builder, signature, args, vector), align=4)

    return types.void(array, types.intp, value), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring array.flat[index] into the cache. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, Vector(array.dtype, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        # For reading, into every level of the cache, and as data.
        options = _I32(0), _I32(3), _I32(1)
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *options])

    return types.void(array, types.intp), emit


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """A function that combines a vector's lanes, by halves for as long as their number is even."""

    @intrinsic
    def reduce(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = args[0]
            lanes = value.lanes
            while lanes % 2 == 0:
                lanes //= 2
                halves = list(range(lanes)), list(range(lanes, 2 * lanes))
                vector = combine(builder, *(_shuffle(builder, vector, half) for half in halves))
            result = builder.extract_element(vector, _I32(0))
            for index in range(1, lanes):
                result = combine(builder, result, builder.extract_element(vector, _I32(index)))
            return result

        return value.dtype(value), emit

    return reduce


#: The sum of a vector's lanes, and the least of them.
total = _reduction(lambda builder, a, b: builder.fadd(a, b))
smallest = _reduction(_smaller)


@intrinsic
def within(typing: Any, a: Any, low: Any, high: Any, value: Any) -> Any:
    """`value` in the lanes where low <= a < high, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lowest, highest = (
            _as_vector(context, builder, args[i], signature.args[i], a) for i in (1, 2)
        )
        above = builder.fcmp_ordered(">=", args[0], lowest)
        below = builder.fcmp_ordered("<", args[0], highest)
        return builder.select(builder.and_(above, below), args[3], _constant(context, value, 0.0))

    return value(a, low, high, value), emit


@intrinsic
def root(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        name = f"llvm.sqrt.v{value.lanes}f{value.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind]), name
        )
        return builder.call(function, args)

    return value(value), emit


def _constant(context: Any, vector: Vector, number: float) -> Any:
    return ir.Constant(context.get_value_type(vector), [number] * vector.lanes)


@intrinsic
def split(typing: Any, value: Any) -> Any:
    """(f, p) with 2^t = 2^f p and |f| <= 1/2. p is 0 if it is too small to be normal."""
    bits = value.dtype.bitwidth
    mantissa, bias = {32: (23, 127), 64: (52, 1023)}[bits]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        t = _larger(builder, args[0], _constant(context, value, -float(bias)))
        # Adding this rounds t to a whole number n and leaves n + bias in the lowest bits.
        magic = _constant(context, value, 1.5 * 2.0**mantissa + bias)
        rounded = builder.fadd(t, magic)
        fraction = builder.fsub(t, builder.fsub(rounded, magic))
        integers = ir.VectorType(ir.IntType(bits), value.lanes)
        places = ir.Constant(integers, [mantissa] * value.lanes)
        power = builder.bitcast(builder.shl(builder.bitcast(rounded, integers), places), t.type)
        return context.make_tuple(builder, signature.return_type, [fraction, power])

    return types.UniTuple(value, 2)(value), emit


@intrinsic
def exp2_monic(typing: Any, value: Any) -> Any:
    """2^f / leading(f) for |f| <= 1/2, which starts with a sum where 2^f needs a product."""
    coefficients = exp2_coefficients(value.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *rest, result = (_constant(context, value, c / coefficients[-1]) for c in coefficients)
        for coefficient in reversed(rest):
            product = builder.fmul(result, args[0], flags=_FUSE)
            result = builder.fadd(product, coefficient, flags=_FUSE)
        return result

    return value(value), emit


@intrinsic
def leading(typing: Any, value: Any) -> Any:
    """The factor that `exp2_monic` leaves out for vectors of this precision."""
    factor = exp2_coefficients(value.dtype.bitwidth)[-1]
    return types.float64(value), lambda context, *_: context.get_constant(types.float64, factor)


@inline
def exp2(t: Floats) -> Floats:
    """2^t, for t below the overflow limit."""
    fraction, power = split(t)
    return exp2_monic(fraction) * (power * leading(t))
