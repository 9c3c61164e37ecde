"""The names and modules that a function's code may use."""

import dis
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

# Code that uses one of these may look up a name that it does not spell.
_ANY_GLOBAL = {"globals", "eval", "exec"}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "getmembers"}
_ANY_MODULE = {"import_module", "__import__"}


class Reach(NamedTuple):
    globals: set[str]
    attributes: set[str]
    imports: set[str]  # absolute names, of which some may not exist


def reach_of(function: FunctionType) -> Reach:
    steps = list(_instructions(function.__code__))

    def named_by(*operations: str) -> set[str]:
        return {step.argval for step in steps if step.opname in operations}

    names = {step.argval for step in steps if step.opcode in dis.hasname}
    used = named_by("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL")
    imports = named_by("IMPORT_NAME")
    reads_sys_modules = {"sys", "modules"} <= names
    if used & _ANY_GLOBAL or reads_sys_modules:
        names |= _ANY_ATTRIBUTE
        used |= among(function.__globals__, names)
    if names & _ANY_MODULE or reads_sys_modules:
        imports |= {text for text in named_by("LOAD_CONST") if isinstance(text, str)}
    starts = ["", *_lineage(function.__globals__.get("__package__") or "")]
    absolute = (f"{start}.{name}".strip(".") for start in starts for name in imports)
    return Reach(used, names, {one for name in absolute for one in _lineage(name)})


def among(namespace: dict[str, object], attributes: set[str]) -> set[str]:
    """What code that spells these attributes may get from a module."""
    names = namespace.keys() & {*attributes, "__getattr__"}
    if attributes & _ANY_ATTRIBUTE:
        names |= {name for name in namespace if not name.startswith("__")}
    return names


def settings_read_by(function: FunctionType) -> Iterator[tuple[ModuleType, str]]:
    """The public numbers and strings of its own package that it may read, by module and name."""
    package, functions = function.__module__.partition(".")[0], [function]
    for one in functions:
        reach, home = reach_of(one), sys.modules.get(one.__globals__.get("__name__", ""))
        read = [(home, name) for name in sorted(reach.globals)] if home else []
        for module, name in read:
            value = vars(module).get(name)
            if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
                read += sorted({(value, name) for name in reach.attributes} - set(read), key=str)
            elif isinstance(value, FunctionType) and value not in functions:
                functions += [value] * (str(value.__module__).partition(".")[0] == package)
            elif type(value) in (bool, int, float, str) and not name.startswith("_"):
                yield module, name


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _lineage(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]
