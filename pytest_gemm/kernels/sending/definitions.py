"""Finds in the worker's own import the function that the sender has, or makes it anew."""

from pickle import UnpicklingError
from types import CellType, CodeType, FunctionType
from typing import Any, cast

from pytest_gemm.kernels.sending.handles import set_attributes
from pytest_gemm.kernels.sending.modules import Namespace, is_users

# Where functools, Triton and torch's custom operators keep the function that they decorate.
_INNER = ("__wrapped__", "fn", "_init_fn")
_MOST_LAYERS = 32


def layers_of(value: Any) -> list[Any]:
    """A library's wrappers from the outside in, and the user's function; or else nothing."""
    layers = [value]
    while callable(value) and not isinstance(value, type) and len(layers) < _MOST_LAYERS:
        if isinstance(value, FunctionType) and is_users(value.__globals__):
            return layers
        attributes = getattr(value, "__dict__", {})
        value = next((attributes[name] for name in _INNER if name in attributes), None)
        layers.append(value)
    return []


def outline_of(value: object) -> list[object]:
    return [
        one.__code__ if isinstance(one, FunctionType) else type(one).__qualname__
        for one in layers_of(value)
    ]


def defined_as(namespace: Namespace, dotted: str) -> Any:
    found = None
    for name in dotted.split("."):
        found = namespace.get(name)
        namespace = getattr(found, "__dict__", {})
    return found


def function(
    code: CodeType, namespace: Namespace, closure: tuple[CellType, ...] | None, fresh: Namespace
) -> FunctionType:
    """The imported one if it can be, since a registry such as numba's knows it by identity."""
    twin = fresh.get(code.co_qualname)
    is_same = isinstance(twin, FunctionType) and twin.__globals__ is namespace
    if is_same and outline_of(twin) == [code]:
        return cast(FunctionType, twin)
    return FunctionType(code, namespace, closure=closure)


def decorated(fresh: Namespace, name: str, outline: list[object]) -> Any:
    twin = defined_as(fresh, name)
    if outline_of(twin) != outline:
        raise UnpicklingError(f"importing {fresh['__name__']} no longer gives the same {name}")
    return twin


def restore(wrapped: object, state: tuple[object, dict[str, Any]]) -> None:
    """The first part of the state has set its globals, by being unpickled."""
    set_attributes(layers_of(wrapped)[-1], state[1])
