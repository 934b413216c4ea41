"""A short path through Numba's compiler, since users wait for it on their first large job.

Numba would optimise each helper and make machine code for it, and then do both again in every
function that calls it. Here a helper stays as LLVM's source until it is part of a kernel.
Kernels are plain loops: they cannot hold closures, array expressions or `with` blocks.
"""

import operator
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
from numba.core import compiler, ir, typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

#: Kernels allocate nothing, so reference counts (atomic, and shared by threads) can go.
OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@register_pass(mutates_CFG=False, analysis_only=False)
class _Shortcuts(FunctionPass):
    """Spares Numba some needless work."""

    _name = "gpukde_shortcuts"

    def __init__(self) -> None:  # Numba declares it abstract.
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                _use_stand_in(state, call)
            for operation in block.find_exprs("binop"):
                _multiply_to_square(state, operation)
            for assignment in block.find_insts(ir.Assign):
                _settle_test_for_none(state, assignment)
        return True


def _use_stand_in(state: Any, call: Any) -> None:
    """Numba makes machine code for its own min, max and int, for each type of argument."""
    callee = guard(get_definition, state.func_ir, call.func)
    if isinstance(callee, ir.Global):
        callee.value = _STAND_INS.get((callee.value, len(call.args)), callee.value)


def _multiply_to_square(state: Any, operation: Any) -> None:
    """For x ** 2, Numba makes machine code that takes any whole power."""
    exponent = guard(get_definition, state.func_ir, operation.rhs)
    if operation.fn is operator.pow and isinstance(exponent, ir.Const) and exponent.value == 2:
        operation.fn = operator.mul
        operation.rhs = operation.lhs


def _settle_test_for_none(state: Any, assignment: Any) -> None:
    """Numba compiles both branches of `if argument is None`, unless the argument is None."""
    test = assignment.value
    is_operation = isinstance(test, ir.Expr) and test.op == "binop"
    if not is_operation or test.fn not in (operator.is_, operator.is_not):
        return
    left, right = (guard(get_definition, state.func_ir, side) for side in (test.lhs, test.rhs))
    if not (isinstance(left, ir.Arg) and isinstance(right, ir.Const) and right.value is None):
        return
    kind = state.args[left.index]
    if not isinstance(kind, types.Optional):
        is_none = kind == types.none
        assignment.value = ir.Const(is_none if test.fn is operator.is_ else not is_none, test.loc)


#: Those of Numba's passes that plain loops need, when no variable has to be freed.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    _Shortcuts,
    untyped_passes.IRProcessing,  # It notes the assignments that were changed.
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _KernelLibrary(JITCodeLibrary):
    """A kernel is optimised once, with its helpers in it."""

    def _optimize_functions(self, module: Any) -> None:
        pass


class _HelperLibrary(JITCodeLibrary):
    """A helper is simplified, and kept for the kernels that call it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.CompilerBase):
    library_class: type = _KernelLibrary

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        passes = PassManager("kernel")
        for each in _PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]


class _HelperCompiler(KernelCompiler):
    library_class = _HelperLibrary


def inline(function: Callable[..., Any]) -> Any:
    """For the helpers of a kernel, which become part of it."""

    @cache
    def translated(*kinds: types.Type) -> Any:
        flags: Any = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, OPTIONS)
        flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        return compiler.compile_extra(
            *contexts, function, kinds, None, flags, {}, pipeline_class=_HelperCompiler
        )

    @wraps(function)
    def typer(*kinds: types.Type) -> Any:
        return translated(*map(types.unliteral, kinds)).signature

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        helper = translated(*signature.args)
        context.add_linking_libs([helper.library])
        return context.call_internal(builder, helper.fndesc, signature, args)

    type_callable(function)(lambda context: typer)
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


@inline
def _lesser(a: float, b: float) -> float:
    return b if b < a else a


@inline
def _greater(a: float, b: float) -> float:
    return b if b > a else a


#: By the function, and the number of its arguments.
_STAND_INS = {(min, 2): _lesser, (max, 2): _greater, (int, 1): np.intp}
