"""A kernel's own `prepare`, which rearranges operands. Standalone scripts quote this function."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any


def prepared(name: str, operands: Mapping[str, Any]) -> dict[str, Any]:
    """It is given the operands that it has parameters for."""
    function = pkgutil.resolve_name(name)
    parameters = inspect.signature(function).parameters
    takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    replaced = function(**{x: one for x, one in operands.items() if takes_all or x in parameters})
    if not isinstance(replaced, dict):
        raise TypeError(f"{name} must return a dict of the operands that it replaces, by role")
    return {**operands, **replaced}
