"""Which modules are the user's, and how the worker gets its own copy of each."""

import builtins
import importlib.util
import os
import sys
import sysconfig
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

Namespace = dict[str, Any]

_OURS = ("pytest_gemm", "reference_kernels")  # libraries, even when installed as editable
_PLAIN = (bool, int, float, str)


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of anything but an installed library."""
    top, file = str(namespace.get("__name__")).partition(".")[0], _file_of(namespace)
    if top == "__main__":
        return True
    if top in _OURS:
        return False
    if file:
        return not (_is_installed(file) and top in file)
    package = namespace_of(top)  # it was built in, or made by its package
    places = [_file_of(package), *package.get("__path__", ())]
    return not (top in sys.builtin_module_names or any(map(_is_installed, places)))


def is_compiled(namespace: Mapping[str, Any]) -> bool:
    return _file_of(namespace).endswith(tuple(EXTENSION_SUFFIXES))


def namespace_of(name: object) -> Namespace:
    """Empty if there is no such module. It does not wake one that is imported lazily."""
    module = sys.modules.get(str(name))
    return object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}


def user_files() -> dict[str, str]:
    """By module name."""
    files = {name: _file_of(namespace_of(name)) for name in list(sys.modules)}
    return {name: file for name, file in files.items() if file and is_users(namespace_of(name))}


def _file_of(namespace: Mapping[str, Any]) -> str:
    file = str(namespace.get("__file__"))
    return file if os.path.isabs(file) else ""


@cache
def _is_installed(file: str) -> bool:
    in_a_site = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return bool(in_a_site) or Path(file).is_relative_to(sysconfig.get_path("stdlib"))


@dataclass
class Origin:
    """One of the user's modules, as the sender has it."""

    key: int
    constants: Namespace  # all of them, for code that is reached only through a library's registry
    names: set[str]
    is_registered: bool
    can_be_imported: bool
    is_needed: bool = False  # a lambda is sent without the cost of importing its module

    @classmethod
    def of(cls, namespace: Namespace) -> "Origin":
        name = namespace.get("__name__")
        # A file that calls `check` as it is imported would call it again in the worker.
        is_running = name == "__main__" or any(
            frame.f_globals is namespace and frame.f_code.co_name == "<module>"
            for frame, _ in traceback.walk_stack(None)
        )
        constants = {key: value for key, value in namespace.items() if type(value) in _PLAIN}
        if "__path__" in namespace:
            constants["__path__"] = list(namespace["__path__"])
        can_be_imported = bool(namespace.get("__spec__")) and not is_running
        is_registered = namespace_of(name) is namespace and name != "__main__"
        return cls(id(namespace), constants, set(namespace), is_registered, can_be_imported)


class Imported(NamedTuple):
    module: ModuleType
    namespace: Namespace
    fresh: Namespace  # what the import defined, before anything was overwritten


def import_again(files: Mapping[str, str], origins: Sequence[Origin]) -> dict[int, Imported]:
    """In the worker, where every later import finds the sender's files too."""
    sys.meta_path.insert(0, _SameFiles(files))
    modules = [_module(origin) for origin in origins]
    imported = {}
    for origin, module in zip(origins, modules, strict=True):
        imported[origin.key] = Imported(module, vars(module), dict(vars(module)))
        for name in vars(module).keys() - origin.names:
            del vars(module)[name]
        vars(module).update(origin.constants, __builtins__=vars(builtins))
    return imported


class _SameFiles:
    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        file = self._files.get(name)
        return importlib.util.spec_from_file_location(name, file) if file else None


def _module(origin: Origin) -> ModuleType:
    """An empty one will do where the file has gone or no longer imports: its contents follow."""
    name, file = str(origin.constants.get("__name__")), origin.constants.get("__file__")
    if origin.is_needed and origin.can_be_imported:
        with suppress(Exception, SystemExit):
            if origin.is_registered:
                module = importlib.import_module(name)
                if getattr(module, "__file__", None) == file:
                    return module
            spec = importlib.util.spec_from_file_location(name, file)
            if spec and spec.loader:
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
                return module
    module = ModuleType(name)
    if origin.is_needed and origin.is_registered:
        sys.modules.setdefault(name, module)
    return module
