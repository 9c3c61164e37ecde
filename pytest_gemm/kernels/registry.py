"""Turns what the user typed into targets. It imports none of the user's code."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from fnmatch import fnmatchcase
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.declaration_syntax import (
    DEEPEST_NESTING,
    is_nested_too_deeply,
    parse_declaration,
)
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.settings import Target

ENTRY_POINT_GROUP = "pytest_gemm.kernels"
LONGEST_TARGET = 4096

_KEYS = {field.name for field in fields(Declaration)}
_LIBRARY = re.compile(r"\.(so(\.[0-9]+)*|dylib|dll)$")
_IN_SOURCE = re.compile(r"(.+?\.(?:[cCh]|cc|hh|[ch](?:pp|xx)|c\+\+|cuh?))(?::([^/\\]*))?")


def split_spec(spec: str) -> tuple[str, str]:
    """Split a target into its module, file or library, and the name inside it, if any."""
    if in_source := _IN_SOURCE.fullmatch(spec):  # A C++ name may hold colons.
        return in_source[1], in_source[2] or ""
    location, colon, name = spec.rpartition(":")
    return (location, name) if colon and not re.search(r"[/\\]", name) else (spec, "")


def is_source(location: str, directory: str | Path) -> bool:
    """Return whether this names a C, C++ or CUDA file.

    `mypkg.c` is a Python module if the package `mypkg` exists and the file does not.
    """
    is_a_path = not all(part.isidentifier() for part in location.split("."))
    has_a_source_suffix = bool(_IN_SOURCE.fullmatch(location))
    return has_a_source_suffix and (
        is_a_path or Path(directory, location).exists() or not _is_a_package(location, directory)
    )


def is_cuda_source(target: Target) -> bool:
    location = split_spec(target.spec)[0]
    is_named = target.function is None and target.pickled is None
    return is_named and location.endswith((".cu", ".cuh")) and is_source(location, target.directory)


def _is_a_package(location: str, directory: str | Path) -> bool:
    top = location.partition(".")[0]
    return Path(directory, top).is_dir() or bool(PathFinder.find_spec(top))


def is_library(location: str) -> bool:
    return bool(_LIBRARY.search(location))


def is_module(target: Target) -> bool:
    """Return whether a target is imported by a module's name, rather than loaded from a file."""
    location = split_spec(target.spec)[0]
    return not (
        location.endswith(".py") or is_library(location) or is_source(location, target.directory)
    )


def registered(start: Path) -> dict[str, Target]:
    """Return the kernels in entry points and in the nearest pyproject.toml, which has priority."""
    found = {
        point.name: Target(point.name, f"{point.module}:{point.attr}", registered=True)
        for point in entry_points(group=ENTRY_POINT_GROUP)
    }
    projects = (folder / "pyproject.toml" for folder in (start, *start.parents))
    project = next((path for path in projects if path.is_file()), None)
    if project is None:
        return found
    for name, table in _kernel_tables(project).items():
        keys = dict(table)
        spec = keys.pop("target", found[name].spec if name in found else None)
        try:
            if not isinstance(spec, str):
                raise UsageError('it needs a `target`, such as "mypkg:matmul"')
            parse_declaration(keys)
        except UsageError as error:
            raise UsageError(f"kernel {name!r} in {project}: {error}") from None
        spec = found[spec].spec if spec in found else spec
        found[name] = Target(name, spec, keys, registered=True, directory=str(project.parent))
    return found


def resolve(
    requests: Iterable[tuple[str, str]], declared: Mapping[str, Any], start: Path
) -> list[Target]:
    """Return the distinct targets for (flag, text) pairs. `declared` overrides their own keys."""
    known = registered(start)
    targets: dict[str, Target] = {}
    for flag, text in requests:
        for target in _matching(text.strip(), known, start):
            if target.name not in targets or not target.by_pattern:
                targets[target.name] = replace(target, flag=flag, keys={**target.keys, **declared})
    return list(targets.values())


def _matching(text: str, known: Mapping[str, Target], start: Path) -> list[Target]:
    if len(text) > LONGEST_TARGET:
        raise UsageError(f"a target has at most {LONGEST_TARGET} characters")
    if text in known:
        return [known[text]]
    location, name = split_spec(text)
    if is_library(location) or is_source(location, start) or (location and name):
        return [Target(text, text, directory=str(start))]
    if text == "all" or re.search(r"[*?\[]", text):
        names = [name for name in known if text == "all" or fnmatchcase(name, text)]
        if not names:
            raise UsageError(f"no registered kernel matches {text!r}; see --gemm-list")
        return [replace(known[name], by_pattern=True) for name in names]
    advice = "write module:function or file.py:function, or a name from --gemm-list"
    raise unknown("kernel", text, known, advice)


def _kernel_tables(project: Path) -> dict[str, Mapping[str, Any]]:
    """Return the table of each kernel in a pyproject.toml, by the kernel's name."""
    try:
        settings = tomllib.loads(project.read_text("utf-8-sig")).get("tool", {})
    except (tomllib.TOMLDecodeError, UnicodeError, OSError) as error:
        raise UsageError(f"cannot read {project}: {error}") from None
    except RecursionError:
        raise UsageError(f"cannot read {project}: its tables or arrays nest too deeply") from None
    if not isinstance(settings, dict):
        raise UsageError(f"tool in {project} must be a table")
    for name in settings.keys() - {"pytest-gemm"}:
        if re.sub("[-_.]", "", name).lower() == "pytestgemm":
            raise UsageError(f"[tool.{name}] in {project} must be spelled [tool.pytest-gemm]")
    section = settings.get("pytest-gemm", {})
    if not isinstance(section, dict):
        raise UsageError(f"tool.pytest-gemm in {project} must be a table")
    if is_nested_too_deeply(section):
        raise UsageError(
            f"[tool.pytest-gemm] in {project} nests keys, tables or arrays"
            f" more than {DEEPEST_NESTING} levels deep"
        )
    for key in section.keys() - {"kernels"}:
        raise unknown(f"key of [tool.pytest-gemm] in {project}", key, ["kernels"])
    return _flattened("", section.get("kernels", {}), project)


def _flattened(name: str, table: object, project: Path) -> dict[str, Mapping[str, Any]]:
    """Undo TOML's nesting of `[kernels.cpu.mine]`, which means one kernel named `cpu.mine`."""
    if not isinstance(table, dict):
        raise UsageError(f"kernel {name or 'list'!r} in {project} must be a table")
    is_key = (key in _KEYS or not isinstance(value, dict) for key, value in table.items())
    if name and (not table or any(is_key)):
        return {name: table}
    tables: dict[str, Mapping[str, Any]] = {}
    for key, value in table.items():
        tables |= _flattened(f"{name}.{key}" if name else key, value, project)
    return tables
