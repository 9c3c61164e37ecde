"""Reads annotations without evaluating them, since they may name what is never imported."""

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
    """Return the annotation of each of a function's annotated parameters, as a string."""
    signature = inspect.signature(function, follow_wrapped=False, **_UNEVALUATED)
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return {
        name: annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        for name, annotation in annotations.items()
        if annotation is not inspect.Parameter.empty
    }
