"""Reduces objects that pickle rejects but the worker can recreate: ctypes objects, locks, pools."""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from operator import getitem
from pathlib import Path
from pickle import PicklingError
from typing import Any, cast

import numpy as np

from pytest_gemm.kernels.native.library import file_loaded_as

Reduction = tuple[Any, ...]  # what `__reduce__` returns

_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_LRU_CACHE_WRAPPER = type(cache(abs))
_PER_PROCESS = ("_handle", "_FuncPtr")
_MAPS = Path("/proc/self/maps")


def reduce_handle(value: Any) -> Reduction | None:
    """Return how the worker can create an equivalent of this object, if it is of a known type."""
    kind = type(value)
    if kind in _LOCKS:
        return _LOCKS[kind], ()
    if kind is threading.local:
        return kind, (), vars(value), None, None, set_attributes
    if kind is ThreadPoolExecutor and not getattr(value, "_initializer", None):
        return kind, (value._max_workers,)
    if (kind.__module__, kind.__name__) == ("numba.core.serialize", "_CustomPickled"):
        return cast(Reduction, value._reduce())  # numba's pickler would send helpers by name.
    if kind is _LRU_CACHE_WRAPPER:
        return _cached, (value.__wrapped__, value.cache_parameters()), vars(value)
    if kind in (ctypes.CDLL, ctypes.PyDLL):
        functions = {name: item for name, item in vars(value).items() if name not in _PER_PROCESS}
        return kind, (_path_of(value),), functions
    if isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return _c_function(value)
    return _c_type(value) if isinstance(value, type) else None


def require_unchanged(file: str) -> None:
    """Raise if a shared library was replaced after it was loaded: the worker loads the file."""
    maps, path = _MAPS.read_text(errors="replace") if _MAPS.exists() else "", os.path.realpath(file)
    if maps and (f" {path}\n" not in maps or f" {path} (deleted)" in maps):
        raise PicklingError(f"{file} is no longer the file that was loaded")


def _path_of(library: ctypes.CDLL) -> str | None:
    file = library._name and file_loaded_as(library)
    if not file:
        return library._name
    require_unchanged(str(file))
    return str(file.absolute())


def _c_function(function: Any) -> Reduction | None:
    library = (function._objects or {}).get("0")
    if not (isinstance(library, ctypes.CDLL) and hasattr(function, "__name__")):
        return None
    prototype = {name: getattr(function, name) for name in ("argtypes", "errcheck")}
    prototype = {name: value for name, value in prototype.items() if value is not None}
    attributes = {**vars(function), **prototype, "restype": function.restype}
    return getitem, (library, function.__name__), attributes, None, None, set_attributes


def _c_type(kind: Any) -> Reduction | None:
    if issubclass(kind, ctypes._Pointer):
        return ctypes.POINTER, (kind._type_,)
    if issubclass(kind, ctypes.Array):
        return ctypes.ARRAY, (kind._type_, kind._length_)
    if issubclass(kind, ctypes.c_void_p) and hasattr(kind, "_dtype_"):
        return np.ctypeslib.ndpointer, (kind._dtype_, kind._ndim_, kind._shape_, kind._flags_)
    if issubclass(kind, ctypes.Structure | ctypes.Union) and "_fields_" in vars(kind):
        generated = {"__dict__", "__weakref__", *(field[0] for field in kind._fields_)}
        body = {name: value for name, value in vars(kind).items() if name not in generated}
        return _c_structure, (kind.__name__, kind.__bases__, body)
    return None


def set_attributes(owner: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _c_structure(name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
    return type(bases[0])(name, bases, body)
