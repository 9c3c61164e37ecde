"""The `keywords` key: constant arguments that every call passes by name."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_gemm.model.errors import UsageError

_TRUTH = {"true": True, "false": False}
_RELU_TEXT = "function:relu"


@dataclass(frozen=True)
class ReluFunction:
    """ReLU for arrays of any library, for a kernel that takes its activation as a function."""

    def __call__(self, values: Any) -> Any:
        return values * (values > 0)

    def __repr__(self) -> str:
        """Return the source text that a reproducer script passes in its place."""
        return "lambda values: values * (values > 0)"


def parse_keywords(table: object) -> dict[str, object]:
    """Read a table by parameter name, or text such as `trans_b=True,activation=relu`."""
    if isinstance(table, str):
        pairs = [entry.strip().partition("=")[::2] for entry in table.split(",")]
    elif isinstance(table, Mapping):
        pairs = list(table.items())
    else:
        raise UsageError(f"expected NAME=VALUE or a table by parameter name, not {table!r}")
    for name, value in pairs:
        if not str(name).isidentifier() or (isinstance(table, str) and not value):
            raise UsageError(f"expected NAME=VALUE, as in trans_b=True, not {name!r}")
    return {name: _constant(value) for name, value in pairs}


def spell_keywords(keywords: Mapping[str, object]) -> str:
    """Return the `KEY=VALUE` word, with no spaces, that declares these keywords."""
    return "keywords=" + ",".join(f"{name}={_spelled(value)}" for name, value in keywords.items())


def _constant(value: object) -> object:
    if isinstance(value, str):
        if value == _RELU_TEXT:
            return ReluFunction()
        try:
            value = ast.literal_eval(value)
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            return _TRUTH.get(str(value), value)
    if not isinstance(value, bool | int | float | str | None):
        raise UsageError(f"{value!r} is not a number, a string, a Boolean or None")
    return value


def _spelled(value: object) -> str:
    if isinstance(value, ReluFunction):
        return _RELU_TEXT
    if isinstance(value, str) and value.isidentifier() and _constant(value) == value:
        return value
    return repr(value).replace(" ", r"\x20").replace(",", r"\x2c")
