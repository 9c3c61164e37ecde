"""Finds the globals that a function can read, from the names in its bytecode."""

import dis
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from pytest_gemm.kernels.function_parts import closure_values, imported_names, nested_code
from pytest_gemm.kernels.sending.modules import (
    CONSTANT_TYPES,
    Namespace,
    is_extension,
    is_user_code,
    package_of,
)

_READS_A_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL"}
# Code that uses these names can look up a name that it does not spell.
_ANY_GLOBAL = {"globals", "eval", "exec"}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "getmembers"}
_ANY_MODULE = {"import_module", "__import__"}
# The globals of these packages are internal state, and they are slow to search.
_WITHOUT_SETTINGS = {
    "pytest_gemm",
    "cloudpickle",
    "numpy",
    "numba",
    "torch",
    "jax",
    "triton",
    "cupy",
}


@dataclass
class Global:
    """A variable of a module. Unpickling it assigns the sender's value in the worker."""

    namespace: Namespace
    name: str

    def __str__(self) -> str:
        return f"{self.namespace.get('__name__')}.{self.name}"

    @property
    def value(self) -> Any:
        return self.namespace[self.name]

    @property
    def must_be_sent(self) -> bool:
        """Whether it is the user's, or holds a library's submodule or a function of the user's."""
        if is_user_code(self.namespace) and not is_extension(self.namespace):
            return True
        is_a_patch = isinstance(self.value, FunctionType) and is_user_code(self.value.__globals__)
        return is_a_patch or self.value is sys.modules.get(str(self), ...)


class Reach:
    """The attribute names, imported modules and globals that one function's code may use."""

    def __init__(self, function: FunctionType) -> None:
        namespace, codes = function.__globals__, list(nested_code(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        names = {step.argval for step in steps if step.opname in _READS_A_GLOBAL}
        self.attributes = {name for code in codes for name in code.co_names}
        uses_sys_modules = {"sys", "modules"} <= self.attributes
        if names & _ANY_GLOBAL or uses_sys_modules:
            self.attributes |= _ANY_ATTRIBUTE
            names |= _names_read(namespace, self.attributes)

        imports = set(imported_names(function))
        if self.attributes & _ANY_MODULE or uses_sys_modules:
            constants = [constant for code in codes for constant in code.co_consts]
            strings = {text.lstrip(".") for text in constants if isinstance(text, str)}
            imports |= strings | {f"{namespace.get('__package__')}.{name}" for name in strings}
        imports |= {name.partition(".")[0] for name in imports}  # `import a.b` binds `a`.
        self.modules = [sys.modules[name] for name in sorted(imports & sys.modules.keys())]

        own = [Global(namespace, name) for name in sorted(names & namespace.keys())]
        values = [*(variable.value for variable in own), *closure_values(function), *self.modules]
        self.globals = [*globals_through(values, self.attributes), *own]


def globals_through(values: Iterable[Any], attributes: set[str]) -> Iterator[Global]:
    """Yield the globals that these attribute names can reach from the modules among the values."""
    modules = [value for value in values if issubclass(type(value), ModuleType)]
    for module in modules:  # The list grows, so that `package.module.BLOCK` is followed.
        for name in sorted(_names_read(vars(module), attributes)):
            yield (variable := Global(vars(module), name))
            if issubclass(type(variable.value), ModuleType) and variable.value not in modules:
                modules.append(variable.value)


def settings_read_by(function: object) -> Iterator[Global]:
    """Yield the public numbers and strings that a library's function reads in its own package."""
    if not isinstance(function, FunctionType) or is_user_code(function.__globals__):
        return
    package, functions = str(function.__module__).partition(".")[0], [function]
    if package in _WITHOUT_SETTINGS or package in sys.stdlib_module_names:
        return
    for caller in functions:  # The list grows, so that the package's helpers are searched.
        for variable in Reach(caller).globals:
            if package_of(variable.namespace) != package:
                continue
            value = variable.value
            is_a_helper = type(value) is FunctionType and str(value.__module__).startswith(package)
            if is_a_helper and value not in functions:
                functions.append(value)
            elif type(value) in CONSTANT_TYPES and not variable.name.startswith("_"):
                yield variable


def _names_read(namespace: Namespace, attributes: set[str]) -> set[str]:
    """Return the names in a module that code with these attribute names may read."""
    names = namespace.keys() & {*attributes, "__getattr__"}
    if attributes & _ANY_ATTRIBUTE and is_user_code(namespace):
        names |= {name for name in namespace if not name.startswith("__")}
    return names
