"""Collects the integers in a kernel's code, any of which may be a threshold or a tile size."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from pytest_gemm.kernels.function_parts import closure_values, nested_code
from pytest_gemm.model.shapes import Constants

_SIZES = range(2, 2**20)
_MAX_OBJECTS = 5000
_MAX_ENTRIES = 64  # per container; also the most tuples of sizes that are kept
# numba, Triton and functools keep the decorated function in these attributes.
_WRAPPED = ("py_func", "fn", "__wrapped__")


def constants_among(reached: list[object]) -> Constants:
    """Return the integers that could be sizes, and the tuples that could be shapes or tiles."""
    sizes = {value for value in reached if type(value) is int and value in _SIZES}
    rows = {
        value
        for value in reached
        if type(value) is tuple and all(type(size) is int and size > 0 for size in value)
        if 1 < len(value) < 8 and max(value) in _SIZES
    }
    return Constants(tuple(sorted(sizes)), tuple(sorted(rows)[-_MAX_ENTRIES:]))


def reached_from(kernel: object) -> list[object]:
    """Return what a kernel refers to through its closures, defaults, containers and globals."""
    reached, seen = [kernel], {id(kernel)}
    for holder in islice(reached, _MAX_OBJECTS):
        for value in _held_by(holder, is_kernel=holder is kernel):
            if id(value) not in seen:
                seen.add(id(value))
                reached.append(value)
    return reached


def _held_by(holder: Any, is_kernel: bool) -> Iterator[object]:
    """Yield the objects that the search visits next from this one."""
    kind = type(holder)
    if kind is FunctionType:
        yield from _held_by_function(holder)
    elif kind is CodeType:
        yield from holder.co_consts
    elif kind is partial:
        yield from (holder.func, holder.args, holder.keywords)
    elif kind is MethodType:
        owner = holder.__self__
        yield holder.__func__
        yield owner if isinstance(owner, type) else getattr(owner, "__dict__", None)
    elif isinstance(holder, type):  # such as an autograd function, which is called by `apply`
        methods = (vars(holder).get(name) for name in ("forward", "setup_context", "backward"))
        yield from (getattr(method, "__func__", method) for method in methods)
    elif kind in (tuple, list, dict):
        yield from islice(holder, _MAX_ENTRIES)
        yield from islice(holder.values(), _MAX_ENTRIES) if kind is dict else ()
    elif kind in (set, frozenset) and len(holder) <= _MAX_ENTRIES:
        yield from holder
    elif callable(holder):
        attributes = getattr(holder, "__dict__", {})
        if inner := [attributes[name] for name in _WRAPPED if name in attributes]:
            yield inner[0]
        elif is_kernel and _package(kind) != __package__.partition(".")[0]:
            yield from (attributes, vars(kind).get("forward") or vars(kind).get("__call__"))


def _held_by_function(function: FunctionType) -> Iterator[object]:
    yield vars(function).get("module_methods")  # set if the function wraps a torch module
    if _package(function) == __package__.partition(".")[0]:
        yield vars(function).get("__wrapped__")
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield from closure_values(function)
    names = (name for code in nested_code(function.__code__) for name in code.co_names)
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        # A Triton autotuner belongs to the package of its `base_fn`.
        if not callable(value) or _package(getattr(value, "base_fn", value)) == _package(function):
            yield value


def _package(value: object) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]
