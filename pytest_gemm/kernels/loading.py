"""Imports a target. This runs in the worker, since an import can crash."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_gemm.kernels.bytecode import distrust_timestamps
from pytest_gemm.kernels.native import load_library, load_source
from pytest_gemm.kernels.registry import is_library, is_source, split_spec
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.settings import Target


def load(target: Target) -> Callable[..., Any]:
    """Return a target's callable: import it, compile it, or unpack the one that was sent."""
    distrust_timestamps()
    if target.directory not in sys.path:
        sys.path.insert(0, target.directory)
    if target.function is not None:
        return target.function
    if target.pickled is not None:
        from pytest_gemm.kernels.sending import unpack  # cloudpickle is slow to import.

        return unpack(target.pickled)
    location, name = split_spec(target.spec)
    if is_library(location):
        return load_library(target, location, name)
    if is_source(location, target.directory):
        return load_source(target, location, name)
    return _load_python(target, location, name)


def _load_python(target: Target, location: str, name: str) -> Callable[..., Any]:
    if not name:
        raise UsageError(f"{target.spec!r} names no function; write {location}:FUNCTION")
    is_file = location.endswith(".py")
    module = _import_file(Path(target.directory, location)) if is_file else _import_module(location)
    found = _attribute(module, name, location)
    if not callable(found):
        raise UsageError(f"{target.spec} is not callable: it is of type {type(found).__name__}")
    function: Callable[..., Any] = found
    return function


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is neither a module's name nor a .py file")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"no module named {error.name!r} can be imported") from None
        raise


def package_of(path: Path) -> tuple[Path, str]:
    """Return the folder from which a file is imported, and its dotted name from there."""
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts)


def _import_file(path: Path) -> ModuleType:
    """Import a file, as part of its package if it has one, so that its relative imports work."""
    if not path.is_file():
        raise UsageError(f"no such file: {path}")
    path = path.resolve()
    root, name = package_of(path)
    sys.path.insert(0, str(root))
    if (
        root != path.parent
        and name.partition(".")[0] not in sys.modules
        and path.stem.isidentifier()
    ):
        return importlib.import_module(name)
    if name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_under_test"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]  # `import` does the same, so that it can be tried again.
        raise
    return module


def _attribute(owner: object, dotted: str, location: str) -> Any:
    """Follow a name such as `Engine.matmul`, and create an instance if a method needs one."""
    found: Any = owner
    for name in dotted.split("."):
        if isinstance(found, type) and _is_plain_method(found, name):
            found = _instance_of(found)
        if not hasattr(found, name):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise UsageError(f"{location}: {unknown('name', name, public)}")
        found = getattr(found, name)
    return found


def _is_plain_method(owner: type, name: str) -> bool:
    code = getattr(getattr(owner, name, None), "__code__", None)
    return code is not None and code.co_varnames[:1] == ("self",)


def _instance_of(owner: type) -> object:
    try:
        return owner()
    except TypeError as error:
        raise UsageError(
            f"cannot create a {owner.__name__} to call its method ({error});"
            " name a method of an instance instead"
        ) from None
