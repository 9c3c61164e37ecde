"""Reads a kernel's parameters from its source. No compiler reports their names."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pytest_gemm.cuda.c_types import TYPE_NAMES
from pytest_gemm.cuda.formulas import evaluate
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.formats import dtype_named

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"]+)"', re.MULTILINE)
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_ATTRIBUTE = re.compile(rf"\b(?:__launch_bounds__|__attribute__|__align__)\s*{_PARENTHESES}")
_KERNEL = re.compile(
    r"(?:\btemplate\s*<(?P<template>[^;{}]*?)>[\w\s]*?)?"
    rf"\b__global__\b[\w\s]*?(?P<name>\w+)\s*(?P<parameters>{_PARENTHESES})\s*\{{"
)
_ALIASES = (
    re.compile(r"\btypedef\s+(?P<type>[\w\s:]+?)\s+(?P<name>\w+)\s*;"),
    re.compile(r"\busing\s+(?P<name>\w+)\s*=\s*(?P<type>[\w\s:]+?)\s*;"),
    re.compile(r"#[ \t]*define[ \t]+(?P<name>\w+)[ \t]+(?P<type>[\w \t:]+?)[ \t]*$", re.MULTILINE),
)
_QUALIFIERS = re.compile(r"\b(?:const|volatile|struct|__restrict__|__restrict|__grid_constant__)\b")
_DECLARATOR = re.compile(r"(?P<type>.*?)(?P<star>\*?)\s*\b(?P<name>\w+)\s*(?P<array>\[\s*\])?")


@dataclass(frozen=True)
class Parameter:
    """A number, a pointer to numbers, or a struct of those."""

    name: str
    c_type: str
    pointer: bool = False
    const: bool = False
    fields: tuple["Parameter", ...] = ()

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of the number, or of the numbers pointed to."""
        return dtype_named(TYPE_NAMES[self.c_type])

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """How the argument itself lies in memory."""
        if self.fields:
            return np.dtype([("", field.storage) for field in self.fields], align=True)
        return np.dtype(np.uint64) if self.pointer else self.dtype


@dataclass(frozen=True)
class Prototype:
    path: Path
    name: str
    parameters: tuple[Parameter, ...]
    most_threads: int | None = None  # where its `__launch_bounds__` can be read

    @cached_property
    def leaves(self) -> list[Parameter]:
        """The parameters, with each struct replaced by its fields."""
        return [leaf for parameter in self.parameters for leaf in parameter.fields or [parameter]]


def read_prototype(path: Path, name: str) -> Prototype:
    """The prototype of the kernel `name`, which may be `scope::kernel<arguments>`."""
    written = "\n".join(_sources(path, seen=set()))
    source, kernel = _find(written, path, name)
    arguments = name.partition("<")[2]
    bound = _template_arguments(kernel, _split(arguments.strip().removesuffix(">")))
    parameters = tuple(map(_Types(source, bound).parameter, _split(kernel["parameters"][1:-1])))
    return Prototype(path, name, parameters, _launch_bound(written, kernel["name"], bound))


def parameter_names(path: Path, name: str) -> list[str]:
    source = "\n".join(_sources(path, seen=set()))
    declarations = _split(_find(source, path, name)[1]["parameters"][1:-1])
    return [re.findall(r"\w+", re.split(r"[=\[]", one)[0])[-1] for one in declarations]


def _launch_bound(source: str, name: str, bound: Mapping[str, str]) -> int | None:
    found = re.search(rf"__launch_bounds__\s*({_PARENTHESES})[\w\s]*?\b{name}\s*\(", source)
    numbers = re.findall(r"\b(\w+)(?:\s*=\s*|[ \t]+)(\d+)\s*(?:[,;]|$)", source, re.MULTILINE)
    named = {one.lower(): int(x) for one, x in [*numbers, *bound.items()] if x.isdecimal()}
    with suppress(ValueError):
        return int(evaluate(found[1][1:-1], named)[0]) if found else None
    return None


def _find(written: str, path: Path, name: str) -> tuple[str, re.Match[str]]:
    """The source without attributes, and the kernel in it."""
    source = _ATTRIBUTE.sub("", written)
    kernels = list(_KERNEL.finditer(source))
    if not kernels:
        raise UsageError(f"{path} defines no __global__ function")
    plain = name.partition("<")[0].rpartition("::")[2].strip()
    matches = [kernel for kernel in kernels if kernel["name"] == plain]
    if not matches:
        raise unknown(f"kernel in {path.name}:", plain, [kernel["name"] for kernel in kernels])
    if len({"".join(match["parameters"].split()) for match in matches}) > 1:
        raise UsageError(f"{path} defines {plain} more than once, with different parameters")
    return source, matches[0]


def _sources(path: Path, seen: set[Path]) -> Iterator[str]:
    """The text, without comments, of a file and of the headers that it includes in quotes."""
    seen.add(path.resolve())
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read the CUDA source {path}: {error.strerror}") from None
    text = _COMMENT_OR_STRING.sub(lambda found: found[0] if found[0][0] == '"' else " ", text)
    for included in _INCLUDE.findall(text):
        header = path.parent / included
        if header.is_file() and header.resolve() not in seen:
            yield from _sources(header, seen)
    yield text


def _split(items: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    pieces = re.findall(rf"(?:{_PARENTHESES}|<[^<>]*>|[^,])+", items)
    return [piece.strip() for piece in pieces if piece.strip()]


def _template_arguments(kernel: re.Match[str], given: list[str]) -> dict[str, str]:
    bound = {}
    for position, text in enumerate(_split(kernel["template"] or "")):
        declared, _, default = text.partition("=")
        value = given[position] if position < len(given) else default.strip()
        if not value:
            raise UsageError(
                f"{kernel['name']} is a template: name it with its arguments, "
                f"as {kernel['name']}<{' '.join(kernel['template'].split())}>"
            )
        bound[declared.split()[-1]] = value
    return bound


class _Types:
    """Resolves the type names of one source."""

    def __init__(self, source: str, template_arguments: Mapping[str, str]) -> None:
        self._source = source
        self._aliases: dict[str, set[str]] = {}
        for pattern in _ALIASES:
            for alias in pattern.finditer(source):
                self._aliases.setdefault(alias["name"], set()).add(alias["type"])
        self._aliases.update({name: {value} for name, value in template_arguments.items()})

    def parameter(self, text: str, in_struct: bool = False) -> Parameter:
        declaration = text.partition("=")[0]
        found = _DECLARATOR.fullmatch(" ".join(_QUALIFIERS.sub(" ", declaration).split()))
        if found:
            c_type = self._resolve(found["type"])
            pointer = bool(found["star"] or found["array"])
            if c_type in TYPE_NAMES:
                const = re.search(r"\bconst\b", declaration.partition("*")[0]) is not None
                return Parameter(found["name"], c_type, pointer, const)
            if not pointer and not in_struct and (fields := tuple(self._fields(c_type))):
                return Parameter(found["name"], c_type, fields=fields)
        raise UsageError(
            f"cannot pass the parameter `{' '.join(text.split())}`: it has to be a named number, "
            "a pointer to numbers, or a plain struct of those"
        )

    def _resolve(self, spelling: str) -> str:
        seen = set()
        while True:
            name = " ".join(_QUALIFIERS.sub(" ", spelling).split()).removeprefix("std::")
            if name in TYPE_NAMES or name in seen or name not in self._aliases:
                return name
            if len(self._aliases[name]) > 1:
                raise UsageError(
                    f"the type {name} has more than one definition; spell out the one meant"
                )
            seen.add(name)
            (spelling,) = self._aliases[name]

    def _fields(self, struct: str) -> Iterator[Parameter]:
        name, members = re.escape(struct), r"\{([^{}]*)\}"
        body = re.search(rf"\bstruct\s+{name}\s*{members}", self._source) or re.search(
            rf"\btypedef\s+struct\s*\w*\s*{members}\s*{name}\s*;", self._source
        )
        for member in body[1].split(";") if body else []:
            if member.strip():
                first, *others = _split(member)
                yield self.parameter(first, in_struct=True)
                base = re.sub(r"\*.*|\w+\s*(=.*)?$", "", first)
                yield from (self.parameter(f"{base} {name}", in_struct=True) for name in others)
