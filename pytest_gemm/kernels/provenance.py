"""What an adapter knows of a callable that it made, beyond the declaration."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_ATTRIBUTE = "__gemm_provenance__"


class Route(NamedTuple):
    """Another way to ask for the same product, such as a library's Fortran interface."""

    name: str
    conjugated: tuple[str, ...] = ()  # the operands that it conjugates, and so must transpose
    is_a_configuration: bool = False  # of an autotuner


@dataclass(frozen=True)
class Provenance:
    prelude: str | None = None  # Python text that defines `kernel` without this package
    note: str | None = None  # for the summary
    routes: tuple[Route, ...] = ()
    wrapping: str | None = None  # Python text that makes `kernel` of what its name imports
    numbers: tuple[int, ...] = ()  # in its source, where that is not Python
    tested_for_null: frozenset[str] = frozenset()  # names in such a source
    unoptimised: Callable[..., Any] | None = None  # the same function, compiled with -O0
    unvaried: tuple[str, ...] = ()  # parameters that its adapter leaves at their defaults
    takes_pointers: bool = False  # so it cannot see its operands' dtype or rank, to reject them


def attach(function: F, provenance: Provenance) -> F:
    setattr(function, _ATTRIBUTE, provenance)
    return function


def provenance_of(function: object) -> Provenance:
    found = getattr(function, _ATTRIBUTE, None)
    return found if isinstance(found, Provenance) else Provenance()


def quoted(module: ModuleType) -> list[str]:
    """Its functions for a script, without their annotations, whose names that does not import."""
    tree = ast.parse(inspect.getsource(module))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return [ast.unparse(node) for node in tree.body if isinstance(node, ast.FunctionDef)]
