"""How Numba compiles kernels and entries, where its own way is slow.

Numba would optimise each kernel fully and make machine code for it, and then optimise it again
inside every caller. Here a kernel is only tidied, and the entry that uses it is optimised once.
"""

import functools
import gc
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types import Function, int8, int16, int32, int64
from numba.core.types.misc import unliteral
from numba.core.typing.templates import AbstractTemplate, infer_global

import gapless._base.compiled_records  # noqa: F401

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# A kernel of fewer lines of LLVM is always inlined. A longer one is, if it has only one caller.
_SHORT = 300


def entry_dispatcher(function: Callable[..., Any]) -> Any:
    return numba.njit(function, nogil=True, pipeline_class=_EntryCompiler, **OPTIONS)


def register_kernel(function: object, body_for: Callable[[type], Callable[..., Any]]) -> None:
    """Have a call to `function` compile the body for the class of its first argument."""
    compiled = {}

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, given: Any, named: Any) -> Any:
            record = getattr(given[0], "instance_class", object) if given else object
            dispatcher = _kernel_dispatcher(body_for(record))
            parameters, given = dispatcher.fold_argument_types(given, named)
            given = tuple(map(_widened, given))
            compiled[given] = dispatcher.compile(given)
            return dispatcher.overloads[given].signature.replace(pysig=parameters)

        def get_impl_key(self, signature: Any) -> Any:
            return compiled[signature.args]

    infer_global(function, Function(Template))


@functools.cache
def _kernel_dispatcher(body: Callable[..., Any]) -> Any:
    return numba.njit(body, no_cpython_wrapper=True, pipeline_class=_KernelCompiler, **OPTIONS)


def _widened(given: Any) -> Any:
    """One version of a kernel serves all signed integers, and constants too."""
    given = unliteral(given)
    return int64 if given in (int8, int16, int32) else given


class _EntryCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _EntryLibrary(self.state.targetctx.codegen(), "entry")
        self.state.library.enable_object_caching()

    def compile_extra(self, function: Any) -> Any:
        # Compiling makes millions of objects, which the collector would search again and again.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _EntryLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:  # a kernel, linked in
                function.linkage = llvm.Linkage.internal
        super()._optimize_final_module()


class _KernelCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _KernelLibrary(_NoGlobals(self.state.targetctx.codegen()), "kernel")


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds a kernel as LLVM's code alone, for its callers to link to."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._name_of_kernel = next(f.name for f in module.functions if not f.is_declaration)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())
        function = self._final_module.get_function(self._name_of_kernel)
        if str(function).count("\n") < _SHORT:
            function.add_function_attribute("alwaysinline")

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _NoGlobals:
    """Numba's code generator, less the step that writes into a function's machine code."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def set_env(self, *_: object) -> None:
        pass
