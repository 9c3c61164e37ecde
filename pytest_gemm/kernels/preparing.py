"""Calls the user's `prepare` function. Standalone scripts contain a copy of this file."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any


def prepared(name: str, operands: Mapping[str, Any]) -> dict[str, Any]:
    """Return the operands after the named function has replaced some of them."""
    function = pkgutil.resolve_name(name)
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    wanted = {role: array for role, array in operands.items() if takes_all or role in parameters}
    replaced = function(**wanted)
    if not isinstance(replaced, dict):
        raise TypeError(f"{name} must return a dict of the operands that it replaces, by role")
    return {**operands, **replaced}
