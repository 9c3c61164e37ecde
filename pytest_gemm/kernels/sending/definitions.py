"""Rebuilds the user's functions in the worker, with the decorators that libraries put on them."""

from pickle import UnpicklingError
from types import CellType, CodeType, FunctionType
from typing import Any, cast

from pytest_gemm.kernels.sending.handles import set_attributes
from pytest_gemm.kernels.sending.modules import ImportedModule, Namespace, is_user_code

# functools, Triton and torch's custom operators keep the decorated function in these attributes.
_WRAPPED = ("__wrapped__", "fn", "_init_fn")
_MAX_LAYERS = 32


def layers_of(value: Any) -> list[Any]:
    """Return the wrappers around a user's function and then the function, or an empty list."""
    layers = [value]
    while callable(value) and not isinstance(value, type) and len(layers) < _MAX_LAYERS:
        if isinstance(value, FunctionType) and is_user_code(value.__globals__):
            return layers
        attributes = getattr(value, "__dict__", {})
        value = next((attributes[name] for name in _WRAPPED if name in attributes), None)
        layers.append(value)
    return []


def outline_of(value: object) -> list[object]:
    """Return the code or the type of each layer, which can be compared across processes."""
    return [
        layer.__code__ if isinstance(layer, FunctionType) else type(layer).__qualname__
        for layer in layers_of(value)
    ]


def look_up(namespace: Namespace, qualified_name: str) -> Any:
    found = None
    for name in qualified_name.split("."):
        found = namespace.get(name)
        namespace = getattr(found, "__dict__", {})
    return found


def rebuild_function(
    home: ImportedModule, code: CodeType, closure: tuple[CellType, ...] | None, is_global: bool
) -> FunctionType:
    """Reuse the imported function if it has this code, since numba's registry knows it by id."""
    imported = home.definitions.get(code.co_qualname) if is_global and not closure else None
    is_in_place = isinstance(imported, FunctionType) and imported.__globals__ is vars(home.module)
    if is_in_place and outline_of(imported) == [code]:
        return cast(FunctionType, imported)
    return FunctionType(code, vars(home.module), closure=closure)


def find_decorated(home: ImportedModule, name: str, outline: list[object]) -> Any:
    """Return a decorated function from the worker's import, which must match the sender's."""
    imported = look_up(home.definitions, name)
    if outline_of(imported) != outline:
        raise UnpicklingError(f"importing {home.module.__name__} no longer gives the same {name}")
    return imported


def restore_function(wrapped: object, state: tuple[object, dict[str, Any]]) -> None:
    """Set the innermost function's attributes. Unpickling `state[0]` has set its globals."""
    set_attributes(layers_of(wrapped)[-1], state[1])
