"""A Numba pass that compiles every integer array index as unsigned.

Numba otherwise tests each signed index for negative wraparound, which lengthens every chain of dependent reads and
prevents vectorization. No kernel uses a negative index.
"""

from typing import Any

from numba.core import ir, types
from numba.core.compiler_machinery import FunctionPass, register_pass


@register_pass(mutates_CFG=False, analysis_only=False)
class UnsignedIndexPass(FunctionPass):
    """Changes the index type in the signature of each array access. Numba casts the index when it lowers the access."""

    _name = "amlbase_unsigned_index"

    def __init__(self) -> None:  # abstract in the base class
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for node, signature in list(state.calltypes.items()):
            is_access = isinstance(node, ir.SetItem) or getattr(node, "op", None) == "getitem"
            if is_access and isinstance(signature.args[0], types.Array):
                array_type, index_type, *value_types = signature.args
                del state.calltypes[node]  # the mapping rejects a second assignment
                state.calltypes[node] = signature.replace(args=(array_type, _to_unsigned(index_type), *value_types))
        return True


def _to_unsigned(index_type: Any) -> Any:
    if isinstance(index_type, types.containers.BaseTuple):
        return types.containers.Tuple([_to_unsigned(item_type) for item_type in index_type])
    return types.uintp if isinstance(index_type, types.Integer) else index_type
