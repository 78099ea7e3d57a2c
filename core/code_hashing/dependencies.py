"""The indirect dependencies of the user's code: whatever it can reach that its own description omits."""

import dis
import os
import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from functools import partial, partialmethod
from itertools import pairwise
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from amlbase.core.code_hashing.modules import import_user_modules, is_installed, is_user_definition, is_user_module
from amlbase.core.code_hashing.traversal import get_closure_values, get_referenced_names, iterate_code

# With these, the code that runs is known only at run time.
DYNAMIC_BUILTINS = {"eval", "exec", "globals", "__import__"}
DYNAMIC_LOADERS = {
    "import_module",
    "exec_module",
    "load_module",
    "run_path",
    "run_module",
    "resolve_name",
    "__import__",
}
DYNAMIC_ATTRIBUTES = {"sys.modules", "sys.path"}
# With these, any attribute of a module may be read.
REFLECTION_NAMES = {"getattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller", "getmembers"}
# The special methods in a class's own description. The others are indirect dependencies.
DESCRIBED_SPECIAL_METHODS = ("__init__", "__call__", "__post_init__")
DATACLASS_METHODS = {"__eq__", "__repr__", "__hash__", "__setattr__", "__delattr__", "__replace__"}


class DependencyCollector:
    """A queue of the values that the visited objects can reach. Stored run keys depend on its order."""

    def __init__(self) -> None:
        self._referenced_names: set[str] = set()  # the global and attribute names in the user's code
        self._dynamic_names: set[str] = set()
        self._user_modules: dict[str, ModuleType] = {}
        self._pending: deque[Any] = deque()
        self._visited: dict[int, Any] = {}  # by id; the reference prevents the reuse of that id

    @property
    def dynamic_names(self) -> set[str]:
        """The names in the visited code, such as `eval`, that load code which cannot be followed."""
        return self._dynamic_names | (self._referenced_names & DYNAMIC_LOADERS)

    def visit(self, value: Any) -> None:
        """Queue the dependencies of `value`, unless it was visited before."""
        if id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if isinstance(value, ModuleType):
            if is_user_module(value.__name__):
                self._user_modules[value.__name__] = value
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, BuiltinFunctionType):  # possibly under an alias
            self._referenced_names.add(value.__name__)
            self._dynamic_names |= {value.__name__} & DYNAMIC_BUILTINS
        elif isinstance(value, type):
            if not is_installed(value.__module__):
                self._pending.extend(_get_omitted_members(value))
        elif is_user_definition(type(value)):
            self._visit_instance(value)

    def add_unvisited(self, values: Iterable[Any]) -> None:
        """Queue those of `values` that were not visited."""
        self._pending.extend(value for value in values if id(value) not in self._visited)

    def iterate_dependencies(self) -> Iterator[Any]:
        """Yield the queued values, and a tuple (module name, name, value) for each module attribute that is reachable.

        The caller visits each in turn, which may queue more. The iteration ends when nothing new is reached.
        """
        queued_attributes = set()
        while True:
            for module_name, module in sorted(self._user_modules.items()):
                for name, value in sorted(vars(module).items()):
                    if (module_name, name) not in queued_attributes and self._is_reachable(name):
                        queued_attributes.add((module_name, name))
                        self._pending.append((module_name, name, value))
            if not self._pending:
                return
            while self._pending:
                yield self._pending.popleft()

    def _is_reachable(self, attribute: str) -> bool:
        if attribute.startswith("__"):
            return attribute == "__getattr__"
        return attribute in self._referenced_names or bool(self._referenced_names & REFLECTION_NAMES)

    def _visit_function(self, function: FunctionType) -> None:
        if is_installed(function.__module__):
            self._referenced_names.add(function.__name__)  # a loader may be imported under an alias
            if "<locals>" in function.__qualname__:  # a library's wrapper, possibly of the user's function
                self._pending.extend(get_closure_values(function))
            return
        if not is_user_module(function.__globals__.get("__name__") or "__main__") and hasattr(function, "__wrapped__"):
            return  # a library's decorator, whose closure contains the user's function
        self._referenced_names.update(get_referenced_names(function))
        self._dynamic_names |= _find_dynamic_names(function)
        for module in import_user_modules(function):
            self._user_modules[module.__name__] = module
        self._pending.extend((name, value) for name, value in vars(function).items() if not name.startswith("__"))

    def _visit_instance(self, instance: Any) -> None:
        self._pending.extend(getattr(instance, name, None) for name in getattr(instance, "__slots__", ()))
        # The description of a container has only its items, and that of a wrapper only the wrapped object.
        if isinstance(instance, list | tuple | set | frozenset | dict) or hasattr(instance, "__wrapped__"):
            self._pending.append((type(instance), getattr(instance, "__dict__", None)))


def find_pickled_user_definitions(value: Any) -> list[Any]:
    """Return the user's classes and functions that a pickle of `value` refers to. Raise whatever pickling raises."""
    definitions = {}

    class DefinitionRecorder(pickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if is_user_definition(item):
                definitions[id(item)] = item
            return NotImplemented

    with Path(os.devnull).open("wb") as null_file:
        DefinitionRecorder(null_file, pickle.HIGHEST_PROTOCOL).dump(value)
    return list(definitions.values())


def _find_dynamic_names(function: FunctionType) -> set[str]:
    """Return the DYNAMIC_ATTRIBUTES and DYNAMIC_BUILTINS that `function` loads. A method named `eval` is neither."""
    dynamic_names = set()
    for code in iterate_code(function.__code__):
        loads = [item for item in dis.get_instructions(code) if item.opname.startswith("LOAD_") and item.argrepr]
        attributes = {f"{owner.argval}.{attribute.argval}" for owner, attribute in pairwise(loads)}
        global_names = {load.argval for load in loads if load.opname == "LOAD_GLOBAL"}
        dynamic_names |= attributes & DYNAMIC_ATTRIBUTES
        dynamic_names |= (global_names & DYNAMIC_BUILTINS) - function.__globals__.keys()
    return dynamic_names


def _get_omitted_members(user_class: type) -> list[Any]:
    """Return the special methods, property setters and partial arguments that the class's description omits."""
    excluded_names = {*DESCRIBED_SPECIAL_METHODS, *(DATACLASS_METHODS if is_dataclass(user_class) else ())}
    members: list[Any] = []
    for name, member in vars(user_class).items():
        function = getattr(member, "__func__", member)
        if name.startswith("__") and name not in excluded_names and isinstance(function, FunctionType):
            if is_user_definition(function):
                members.append(function)
        elif isinstance(member, property) and member.fset:
            members.append(member.fset)
        elif isinstance(member, partial | partialmethod):
            members.append((member.args, member.keywords))
    return members
