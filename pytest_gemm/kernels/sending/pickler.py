"""Pickles the user's code by value, with the globals that it reads, and libraries by name.

The result goes to the worker. cloudpickle alone would send a function of an importable module by
name, and the worker would then miss every change made to that module since its import.

Each reducer returns pickle's tuple: a callable, its arguments, and perhaps a state, two unused
iterators, and a function that sets the state.
"""

import sys
from importlib import import_module
from types import CellType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from pytest_gemm.kernels.annotations import annotations_as_text
from pytest_gemm.kernels.sending import definitions, handles
from pytest_gemm.kernels.sending.handles import Reduction
from pytest_gemm.kernels.sending.modules import (
    ImportedModule,
    Namespace,
    UserModule,
    is_extension,
    is_user_code,
    namespace_of,
)
from pytest_gemm.kernels.sending.reach import Global, Reach, globals_through, settings_read_by

_BUILDS_NOTHING: Reduction = tuple, ()
_EMPTY_CELL = CellType()
_COPIED = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")


class _EndOfGlobal:
    """Follows a global's value in the stream, so that an error can name the global it arose in."""


class _RemainingGlobals:
    """Ends the stream. It stands for the globals that are read as in `self.backend.BLOCK`."""


class KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes one callable, and records which of the user's modules the worker has to import."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self.modules: dict[int, UserModule] = {}  # by `UserModule.key`
        self.open_globals: list[Global] = []  # those that are being pickled, the outermost first
        self._module_objects: list[ModuleType] = []  # Any function may be passed any of these.
        self._attributes: set[str] = set()  # every name in the code that was pickled
        # A library's function may read a number that the user has changed, such as a block size.
        # These functions have yet to be searched for such settings.
        self._unsearched: set[FunctionType] = set()
        self._sent: set[tuple[int, str]] = set()

    def dump_with_globals(self, function: object) -> None:
        self.dump((function, _RemainingGlobals()))

    def persistent_id(self, value: object) -> int | None:
        return value.key if type(value) is UserModule else None

    def reducer_override(self, value: Any) -> Any:
        match value:
            case Global(namespace, name):
                self.open_globals.append(value)
                self._sent.add((id(namespace), name))
                home = self._module(namespace) if is_user_code(namespace) else namespace["__name__"]
                return _set_global, (home, name, value.value, _EndOfGlobal())
            case _EndOfGlobal():
                self.open_globals.pop()
                return _BUILDS_NOTHING
            case _RemainingGlobals():
                # Pickling these may reach further globals, so the marker follows them again.
                if remaining := self._remaining_globals():
                    return tuple, ([*remaining, _RemainingGlobals()],)
                return _BUILDS_NOTHING
            case ModuleType() if is_user_code(vars(value)):
                self._module_objects.append(value)
                return getattr, (self._module(vars(value), needs_import=True), "module")
            case ModuleType() if sys.modules.get(value.__name__) is value:
                return import_module, (value.__name__,)
            case CellType() if value != _EMPTY_CELL:  # Closures that share a cell still share it.
                contents = {"cell_contents": value.cell_contents}
                return _new_cell, (), contents, None, None, handles.set_attributes
            case FunctionType():
                self._unsearched.add(value)
        return (
            _reduce_by_name(value)
            or handles.reduce_handle(value)
            or self._reduce_user_function(value)
            or self._reduce_with_cloudpickle(value)
        )

    def _module(self, namespace: Namespace, needs_import: bool = False) -> UserModule:
        if id(namespace) not in self.modules:
            if is_extension(namespace):
                handles.require_unchanged(namespace["__file__"])
            self.modules[id(namespace)] = UserModule(namespace)
        self.modules[id(namespace)].needs_import |= needs_import
        return self.modules[id(namespace)]

    def _visit(self, reached: list[Global]) -> list[Global]:
        """Queue the functions among these globals to be searched, and return those to be sent."""
        values = (variable.value for variable in reached)
        self._unsearched.update(value for value in values if type(value) is FunctionType)
        return [variable for variable in reached if variable.must_be_sent]

    def _remaining_globals(self) -> list[Global]:
        reached = self._visit(list(globals_through(self._module_objects, self._attributes)))
        while self._unsearched:
            reached += settings_read_by(self._unsearched.pop())
        return [found for found in reached if (id(found.namespace), found.name) not in self._sent]

    def _reduce_user_function(self, value: Any) -> Reduction | None:
        """Reduce a function of the user's, or a wrapper around it that only an import can build."""
        if not (layers := definitions.layers_of(value)):
            return None
        *wrappers, function = layers
        code, name = function.__code__, function.__code__.co_qualname
        home = self._module(function.__globals__, needs_import=_is_top_level(name))
        is_global = definitions.look_up(function.__globals__, name) is value
        build: Reduction
        if not wrappers:
            build = definitions.rebuild_function, (home, code, function.__closure__, is_global)
        elif is_global and home.is_importable and not any(map(_can_be_copied, wrappers)):
            build = definitions.find_decorated, (home, name, definitions.outline_of(value))
        else:
            return None
        # The globals travel with the function, since numba may compile it as soon as it arrives.
        reach = Reach(function)
        self._attributes |= reach.attributes
        attributes = {name: getattr(function, name) for name in _COPIED}
        attributes |= {"__annotations__": annotations_as_text(function), "__dict__": vars(function)}
        state = [*reach.modules, *self._visit(reach.globals)], attributes
        return *build, state, None, None, definitions.restore_function

    def _reduce_with_cloudpickle(self, value: Any) -> Any:
        """Defer to cloudpickle, and make it copy a class or a wrapper from a user's module."""
        home = namespace_of(value.__module__) if isinstance(value, type | FunctionType) else {}
        if not (home and is_user_code(home)) or is_extension(home):
            return super().reducer_override(value)
        self._module(home, needs_import=_is_top_level(value.__qualname__))
        module = sys.modules[value.__module__]
        if module.__name__ in cloudpickle.list_registry_pickle_by_value():
            return super().reducer_override(value)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(value)
        finally:
            cloudpickle.unregister_pickle_by_value(module)


def _is_top_level(qualified_name: str) -> bool:
    """Return False for a lambda or a local definition, which no import of its module would give."""
    return "<" not in qualified_name


def _reduce_by_name(value: Any) -> Reduction | None:
    """Refer to a member of the user's extension module, or to a library's jitted function.

    The first is machine code, and a copy of the second would lose its cache of machine code.
    """
    home = namespace_of(getattr(value, "__module__", None)) if callable(value) else {}
    if not home or home.get(name := str(getattr(value, "__name__", ""))) is not value:
        return None
    if is_user_code(home):
        goes_by_name = is_extension(home)
    else:
        goes_by_name = not isinstance(value, type | FunctionType) and hasattr(value, "__wrapped__")
    return (getattr, (sys.modules[value.__module__], name)) if goes_by_name else None


def _can_be_copied(wrapper: object) -> bool:
    """Return whether a wrapper's class is the user's, or says how it is to be pickled.

    numba's and JAX's wrappers say so. Triton's and torch's do not.
    """
    kind, hooks = type(wrapper), ("__reduce__", "__getstate__")
    has_a_hook = any(getattr(kind, hook) is not getattr(object, hook) for hook in hooks)
    return has_a_hook or is_user_code(namespace_of(kind.__module__))


def _set_global(home: ImportedModule | str, name: str, value: object, _: object) -> None:
    """Assign a global of a user's module, or of the library module with this name."""
    vars(import_module(home) if isinstance(home, str) else home.module)[name] = value


def _new_cell() -> CellType:
    return CellType()
