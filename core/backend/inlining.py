"""A Numba pipeline for helpers that are always inlined.

Numba optimizes every function and generates its machine code, each with all its callees inlined. For a deep call tree
that is most of the compile time, and none of that code ever runs. This pipeline leaves a helper as LLVM IR.
"""

import copy
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.typed_passes import NopythonRewrites

from amlbase.core.backend.indexing import UnsignedIndexPass


class InlinedHelperCompiler(Compiler):
    """The `pipeline_class` of a function that is called only from compiled code, with `forceinline`."""

    def __init__(self, typing_context: Any, target_context: Any, library: Any, *arguments: Any) -> None:
        ir_library = _IrOnlyLibrary(target_context.codegen(), "helper")
        super().__init__(typing_context, target_context, ir_library, *arguments)

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(UnsignedIndexPass, NopythonRewrites)
        pipeline.finalize()
        return [pipeline]


class _IrOnlyLibrary(JITCodeLibrary):
    """A code library that skips the final optimization and the generation of machine code."""

    @property
    def codegen(self) -> Any:
        codegen = copy.copy(self._codegen)
        codegen.set_env = lambda name, environment: None  # it would write to the machine code's memory
        return codegen

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
