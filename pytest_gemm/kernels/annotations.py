"""Reads annotations without evaluating them: they may name what only a type checker imports."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED = {"annotation_format": Format.STRING}
else:
    _UNEVALUATED: dict[str, Any] = {}


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, **_UNEVALUATED)


def annotations_as_text(function: FunctionType) -> dict[str, str]:
    """Those of its parameters."""
    signature = inspect.signature(function, follow_wrapped=False, **_UNEVALUATED)
    return {
        name: text if isinstance(text := one.annotation, str) else inspect.formatannotation(text)
        for name, one in signature.parameters.items()
        if one.annotation is not one.empty
    }
