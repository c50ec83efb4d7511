"""Numba's compiler, less the work that kernels do not need."""

import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite.ir import CallInstr
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering

from adaptctl._numba.lowering import KernelLower

OLD_PASSES = numba.version_info.short < (0, 62)  # of another interface, and left to Numba


class _Flags(Flags):
    """Part of the key of each overload that Numba tries, so they must be quick to compare."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return self._values == getattr(other, "_values", None)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "adaptctl_lowering"
    lowering_class = KernelLower


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Only tidy up. Numba would optimise each function, and twice more in its kernel."""
        if OLD_PASSES:
            return super()._optimize_functions(module)
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())


class _KernelLibrary(_Library):
    """A kernel is inlined into its entry from Python, which then reads only the fields it uses."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            for block in function.blocks:
                for instruction in block.instructions:
                    if isinstance(instruction, CallInstr):
                        instruction.attributes.discard("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not (function.is_declaration or function.name.startswith("_ZN7cpython")):
                function.linkage = "internal"
        if OLD_PASSES:
            return super()._optimize_final_module()
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InlinedLibrary(_Library):
    """The LLVM code of an inner function, which only ever runs as part of a kernel.

    Numba would optimise it and generate machine code for it, and again in each caller.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _with_room(work: Callable[..., Any], *arguments: Any) -> Any:
    """Python maps its stack in small chunks, and unmaps one whenever a call returns from it.

    A deep recursion can spend a tenth of its time so. A large frame leaves room for all of it.
    """
    return work(*arguments)


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 15)


class KernelCompiler(Compiler):
    library: type[JITCodeLibrary] = _KernelLibrary

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, name) for step, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        """The collector would walk the growing heap again and again, and find little."""
        self.state.flags = _Flags(self.state.flags)
        collecting = gc.isenabled()
        gc.disable()
        try:
            return _with_room(super().compile_extra, function)
        finally:
            if collecting:
                gc.enable()


class InlinedCompiler(KernelCompiler):
    library = _InlinedLibrary
