"""Lists the parts of a Python function: its nested code, its closure and its imports."""

import dis
import importlib.util
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def closure_values(function: FunctionType) -> Iterator[Any]:
    """Yield the values of the variables that a function takes from enclosing functions."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents


def imported_names(function: FunctionType) -> Iterator[str]:
    """Yield the absolute name of each module or member that a function imports when it runs."""
    for code in nested_code(function.__code__):
        if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:  # Disassembling is slow.
            continue
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            name = "." * level.argval + step.argval
            with suppress(ImportError):  # A relative import fails outside a package.
                module = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
                yield module
                yield from (f"{module}.{member}" for member in members.argval or ())
