"""The whole numbers in a kernel's code, any of which may be a threshold or a tile."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from pytest_gemm.model.shapes import Constants

_SIZES = range(2, 2**20)
_MOST_OBJECTS = 5000
_MOST_ENTRIES = 64  # of one container, and of the rows
_WRAPPED = ("py_func", "fn", "__wrapped__")  # by numba, Triton and functools


def constants_among(reached: list[object]) -> Constants:
    sizes = {one for one in reached if type(one) is int and one in _SIZES}
    rows = {
        one
        for one in reached
        if type(one) is tuple and all(type(size) is int and size > 0 for size in one)
        if 1 < len(one) < 8 and max(one) in _SIZES
    }
    return Constants(tuple(sorted(sizes)), tuple(sorted(rows)[-_MOST_ENTRIES:]))


def reached_from(kernel: object) -> list[object]:
    """Through closures, defaults, containers, and the globals that its code names."""
    reached, seen = [kernel], {id(kernel)}
    for holder in islice(reached, _MOST_OBJECTS):
        for value in _held_by(holder, is_kernel=holder is kernel):
            if id(value) not in seen:
                seen.add(id(value))
                reached.append(value)
    return reached


def _held_by(holder: Any, is_kernel: bool) -> Iterator[object]:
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
        yield from islice(holder, _MOST_ENTRIES)
        yield from islice(holder.values(), _MOST_ENTRIES) if kind is dict else ()
    elif kind in (set, frozenset) and len(holder) <= _MOST_ENTRIES:
        yield from holder
    elif callable(holder):
        attributes = getattr(holder, "__dict__", {})
        if inner := [attributes[name] for name in _WRAPPED if name in attributes]:
            yield inner[0]
        elif is_kernel and _package(kind) != __package__.partition(".")[0]:
            yield from (attributes, vars(kind).get("forward") or vars(kind).get("__call__"))


def _held_by_function(function: FunctionType) -> Iterator[object]:
    yield vars(function).get("module_methods")  # of the torch module that it calls
    if _package(function) == __package__.partition(".")[0]:
        yield vars(function).get("__wrapped__")
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        if cell != type(cell)():
            yield cell.cell_contents
    for value in _named_in(function.__code__, function.__globals__):
        # A Triton autotuner belongs to the package of its `base_fn`.
        if not callable(value) or _package(getattr(value, "base_fn", value)) == _package(function):
            yield value


def _named_in(code: CodeType, namespace: Mapping[str, object]) -> Iterator[object]:
    yield from (namespace[name] for name in code.co_names if name in namespace)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _named_in(inner, namespace)


def _package(value: object) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]
