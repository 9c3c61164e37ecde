"""Pickles the user's code by value, with the globals that it reaches, and libraries by name."""

import pkgutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import starmap
from operator import getitem
from types import CellType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from pytest_gemm.kernels.annotations import annotations_as_text
from pytest_gemm.kernels.sending import definitions, handles
from pytest_gemm.kernels.sending.handles import Recipe
from pytest_gemm.kernels.sending.modules import (
    Namespace,
    Origin,
    is_compiled,
    is_users,
    namespace_of,
)
from pytest_gemm.kernels.sending.reach import among, reach_of, settings_read_by

_COPIED = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
# Their globals are their own business, and slow to search.
_WITHOUT_SETTINGS = (
    "pytest_gemm",
    "cloudpickle",
    "numpy",
    "numba",
    "torch",
    "jax",
    "triton",
    "cupy",
)


@dataclass
class _Global:
    """Unpickling it sets the global."""

    module: Namespace | ModuleType
    name: str


@dataclass
class _Fresh:
    """Arrives as what the worker's own import of the module defined."""

    namespace: Namespace


class _Leave:
    """Follows a global's value, so that an error can name the global that it arose in."""


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self.origins: dict[int, Origin] = {}  # by the id of the module's globals
        self.inside: list[str] = []  # the globals that are being pickled, outermost first
        self._modules: dict[int, ModuleType] = {}  # the user's, that the callable can get hold of
        self._attributes: set[str] = set()
        self._settings: list[_Global] = []  # of the installed packages whose functions are sent

    def dump_with_globals(self, function: object) -> None:
        """Then lists of globals, down to an empty one: any code may be handed any module."""
        self.dump(function)
        sent: set[tuple[int, str]] = set()
        while more := [
            one
            for one in (
                *self._globals_in(list(self._modules.values()), self._attributes),
                *self._settings,
            )
            if isinstance(one, _Global) and (id(one.module), one.name) not in sent
        ]:
            sent |= {(id(one.module), one.name) for one in more}
            self.dump(more)
        self.dump([])

    def persistent_id(self, value: object) -> tuple[int, str] | None:
        if id(value) in self.origins:
            return id(value), "namespace"
        if type(value) is _Fresh:
            return self._needed(value.namespace).key, "fresh"
        if issubclass(type(value), ModuleType) and is_users(vars(value)):
            self._modules[id(value)] = value  # type: ignore[assignment]
            return self._needed(vars(value)).key, "module"
        return None

    def reducer_override(self, value: Any) -> Any:
        match value:
            case _Global(module, name):
                namespace = module if isinstance(module, dict) else vars(module)
                self.inside.append(f"{namespace.get('__name__')}.{name}")
                return _set_global, (module, name, namespace[name], _Leave())
            case _Leave():
                self.inside.pop()
                return tuple, ()
            case ModuleType() if sys.modules.get(value.__name__) is value:
                return import_module, (value.__name__,)
            case CellType() if value != CellType():  # closures that share one go on sharing it
                contents = {"cell_contents": value.cell_contents}
                return _cell, (), contents, None, None, handles.set_attributes
            case FunctionType():
                self._note_settings(value)
        return (
            self._compiled(value)
            or self._by_library_name(value)
            or handles.recipe_for(value)
            or self._defined_by_user(value)
            or self._by_cloudpickle(value)
        )

    def _note_settings(self, function: object) -> None:
        if isinstance(function, FunctionType) and not is_users(function.__globals__):
            top = str(function.__module__).partition(".")[0]
            if top not in (*sys.stdlib_module_names, *_WITHOUT_SETTINGS):
                self._settings += starmap(_Global, settings_read_by(function))

    def _origin(self, namespace: Namespace) -> Origin:
        if id(namespace) not in self.origins:
            if is_compiled(namespace):
                handles.require_unchanged(namespace["__file__"])
            self.origins[id(namespace)] = Origin.of(namespace)
        return self.origins[id(namespace)]

    def _needed(self, namespace: Namespace) -> Origin:
        origin = self._origin(namespace)
        origin.is_needed = True
        return origin

    def _compiled(self, value: Any) -> Recipe | None:
        """A function or a class in an extension module of the user's."""
        home = _home_of(value)
        if is_compiled(home) and is_users(home) and home.get(_name_of(value)) is value:
            return getitem, (_Fresh(home), _name_of(value))
        return None

    def _by_library_name(self, value: Any) -> Recipe | None:
        """A library's jitted function keeps its cache of machine code this way."""
        home = _home_of(value)
        if not isinstance(value, type | FunctionType) and home and not is_users(home):
            is_a_wrapper = "__wrapped__" in getattr(value, "__dict__", ())
            if is_a_wrapper and home.get(_name_of(value)) is value:
                return pkgutil.resolve_name, (f"{home['__name__']}:{_name_of(value)}",)
        return None

    def _defined_by_user(self, value: Any) -> Recipe | None:
        layers = definitions.layers_of(value)
        if not layers:
            return None
        inner = layers[-1]
        namespace, name = inner.__globals__, inner.__code__.co_qualname
        origin = self._origin(namespace)
        origin.is_needed |= "<" not in name
        is_at_home = definitions.defined_as(namespace, name) is value
        recipe: Recipe
        if value is inner:
            fresh: object = _Fresh(namespace) if is_at_home and not inner.__closure__ else {}
            recipe = definitions.function, (inner.__code__, namespace, inner.__closure__, fresh)
        elif is_at_home and origin.can_be_imported and not any(map(_can_be_copied, layers[:-1])):
            outline = definitions.outline_of(value)
            recipe = definitions.decorated, (_Fresh(namespace), name, outline)
        else:
            return None
        return *recipe, self._state_of(inner), None, None, definitions.restore

    def _state_of(self, function: FunctionType) -> tuple[object, dict[str, Any]]:
        """Its globals come with it, since a decorator may compile it as soon as it arrives."""
        reach, namespace = reach_of(function), function.__globals__
        self._attributes |= reach.attributes
        names = sorted(reach.globals & namespace.keys())
        cells = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
        imported = [sys.modules[name] for name in sorted(reach.imports & sys.modules.keys())]
        held = [*(namespace[name] for name in names), *cells, *imported]
        used = [_Global(namespace, name) for name in names]
        attributes = {name: getattr(function, name) for name in _COPIED}
        attributes |= {"__annotations__": annotations_as_text(function), "__dict__": vars(function)}
        return [*self._globals_in(held, reach.attributes), *used], attributes

    def _globals_in(self, values: Iterable[object], attributes: set[str]) -> Iterator[object]:
        """The modules among the values and below them, and what is to be set in each."""
        modules = [value for value in values if issubclass(type(value), ModuleType)]
        for module in modules:
            assert isinstance(module, ModuleType)
            namespace = vars(module)
            yield module
            is_own = is_users(namespace) and not is_compiled(namespace)
            for name in sorted(among(namespace, attributes) if is_own else attributes):
                value = namespace.get(name)
                self._note_settings(value)
                if is_own or _is_a_patch(value):
                    yield _Global(module, name)
                is_below = is_own or value is sys.modules.get(f"{module.__name__}.{name}")
                if is_below and issubclass(type(value), ModuleType) and value not in modules:
                    modules.append(value)

    def _by_cloudpickle(self, value: Any) -> Any:
        home = _home_of(value) if isinstance(value, type | FunctionType) else {}
        if not (home and is_users(home)) or is_compiled(home):
            return super().reducer_override(value)
        self._origin(home).is_needed |= "<" not in value.__qualname__
        module = sys.modules[value.__module__]
        if module.__name__ in cloudpickle.list_registry_pickle_by_value():
            return super().reducer_override(value)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(value)
        finally:
            cloudpickle.unregister_pickle_by_value(module)


def _home_of(value: object) -> Namespace:
    return namespace_of(getattr(value, "__module__", None)) if callable(value) else {}


def _name_of(value: object) -> str:
    return str(getattr(value, "__name__", ""))


def _is_a_patch(value: object) -> bool:
    """Whether what a library's module holds was put there by the user."""
    return isinstance(value, FunctionType) and is_users(value.__globals__)


def _can_be_copied(wrapper: object) -> bool:
    """As numba's and JAX's can, and the user's own. Triton's and `torch.compile`'s cannot."""
    kind, ways = type(wrapper), ("__reduce__", "__getstate__")
    is_own = is_users(namespace_of(kind.__module__))
    return is_own or any(getattr(kind, way) is not getattr(object, way) for way in ways)


def _set_global(module: Namespace | ModuleType, name: str, value: object, _: object) -> None:
    (module if isinstance(module, dict) else vars(module))[name] = value


def _cell() -> CellType:
    return CellType()
