"""Tells the user's modules from installed libraries, and imports the user's in the worker."""

import builtins
import importlib.util
import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from types import ModuleType
from typing import Any

from pytest_gemm.kernels.bytecode import is_installed

Namespace = dict[str, Any]  # the globals of a module

CONSTANT_TYPES = (bool, int, float, str)
_OUR_PACKAGES = ("pytest_gemm", "reference_kernels")  # libraries, even in an editable install


def is_user_code(namespace: Namespace) -> bool:
    """Return whether these globals belong to anything but an installed library."""
    package, file = package_of(namespace), _file_of(namespace)
    if package == "__main__":
        return True
    if package in _OUR_PACKAGES:
        return False
    if file:
        return not (is_installed(file) and package in file)
    parent = namespace_of(package)  # The module is built in, or its package created it.
    paths = [_file_of(parent), *parent.get("__path__", ())]
    return not (package in sys.builtin_module_names or any(map(is_installed, paths)))


def is_extension(namespace: Namespace) -> bool:
    return _file_of(namespace).endswith(tuple(EXTENSION_SUFFIXES))


def package_of(namespace: Namespace) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def namespace_of(name: object) -> Namespace:
    """Return a loaded module's globals, or an empty dict, without triggering a lazy import."""
    module = sys.modules.get(str(name))
    return object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}


def user_files() -> dict[str, str]:
    """Return the file of each of the user's loaded modules, by module name."""
    files = {name: _file_of(namespace_of(name)) for name in list(sys.modules)}
    return {name: file for name, file in files.items() if file and is_user_code(namespace_of(name))}


def _file_of(namespace: Namespace) -> str:
    file = str(namespace.get("__file__"))
    return file if os.path.isabs(file) else ""


class UserModule:
    """One of the user's modules as the sender has it. The worker receives an `ImportedModule`."""

    def __init__(self, namespace: Namespace) -> None:
        self.key, self.name, self.names = id(namespace), namespace.get("__name__"), set(namespace)
        # All constants are sent, for code that only a library's registry leads to.
        self.constants = {
            name: value for name, value in namespace.items() if type(value) in CONSTANT_TYPES
        }
        if "__path__" in namespace:
            self.constants["__path__"] = list(namespace["__path__"])
        # A file that calls `check` while it is imported would call it again in the worker.
        is_running = self.name == "__main__" or any(
            frame.f_globals is namespace and frame.f_code.co_name == "<module>"
            for frame, _ in traceback.walk_stack(None)
        )
        self.is_importable = bool(namespace.get("__spec__")) and not is_running
        self.is_in_sys_modules = namespace_of(self.name) is namespace and self.name != "__main__"
        self.needs_import = False  # A lambda is sent without the cost of importing its module.


@dataclass
class ImportedModule:
    module: ModuleType
    definitions: Namespace  # what the import defined, before anything was overwritten


def import_modules(files: dict[str, str], sent: dict[int, UserModule]) -> dict[int, ImportedModule]:
    """Import the modules in the worker, and give them the sender's names and constants.

    Every import comes first, since importing one module may change another.
    """
    sys.meta_path.insert(0, _SenderFileFinder(files))
    modules = {key: _import(original) for key, original in sent.items()}
    imported = {key: ImportedModule(module, dict(vars(module))) for key, module in modules.items()}
    for key, module in modules.items():
        for name in vars(module).keys() - sent[key].names:
            del vars(module)[name]
        vars(module).update(sent[key].constants, __builtins__=vars(builtins))
    return imported


@dataclass
class _SenderFileFinder:
    """Makes each import in the worker use the file that the sender used."""

    files: Mapping[str, str]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        file = self.files.get(name)
        return importlib.util.spec_from_file_location(name, file) if file else None


def _import(original: UserModule) -> ModuleType:
    """Import a module, or create an empty one if that fails: the stream holds what is used."""
    name, file = str(original.name), original.constants.get("__file__")
    if original.needs_import and original.is_importable:
        with suppress(Exception, SystemExit):
            if original.is_in_sys_modules:
                module = importlib.import_module(name)
                if getattr(module, "__file__", None) == file:
                    return module
            spec = importlib.util.spec_from_file_location(name, file)
            if spec and spec.loader:
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
                return module
    module = ModuleType(name)
    if original.needs_import and original.is_in_sys_modules:
        sys.modules.setdefault(name, module)
    return module
