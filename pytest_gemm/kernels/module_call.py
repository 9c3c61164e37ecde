"""Calls a torch module on our weights, or another class. Standalone scripts quote this file."""

import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any


def knob_values(knobs: Mapping[str, Any], sizes: Mapping[str, Any]) -> dict[str, Any]:
    """A knob names one of the sizes, and the entry that it takes of it, or None for all.

    One that takes "either" gets a single number wherever the entries are equal.
    """
    values = {}
    for name, (size, index) in knobs.items():
        value = sizes[size]
        if index == "either":
            index = 0 if len(set(value)) == 1 else None
        values[name] = value if index is None or isinstance(value, str) else value[index]
    return values


def with_weights(
    make: Callable[..., Any],
    knobs: Mapping[str, Any],
    names: Mapping[str, str],
    is_turned: bool,
    may_train: bool,
    constructor_flags: Collection[str],
) -> Callable[..., Any]:
    """`names` are the module's own for its weight and bias. `is_turned` puts the inputs first.

    A module that `may_train` is in training mode whenever its weight requires grad. Keywords
    go to the constructor if they are among `constructor_flags`, and else to `forward`.
    """
    import torch

    last = threading.local()

    def layer(input: Any, weight: Any, bias: Any = None, **keywords: Any) -> Any:
        sized = {size for size, _ in knobs.values()}
        geometry = {name: keywords.pop(name) for name in keywords.keys() & sized}
        outputs = weight.shape[1] * geometry.get("groups", 1) if is_turned else len(weight)
        sizes = {"inputs": input.shape[1 if weight.ndim > 2 else -1], "outputs": outputs}
        sizes |= {"taps": tuple(weight.shape[2:]), "bias": bias is not None, **geometry}
        values = knob_values(knobs, sizes)
        values |= {name: keywords.pop(name) for name in constructor_flags if name in keywords}
        if getattr(last, "values", None) != values:
            last.module, last.values = make(**values).to(input.device), values
        ours = {
            names[role]: one
            for role, one in (("weight", weight), ("bias", bias))
            if one is not None and role in names
        }
        last.module.train(may_train and weight.requires_grad)
        return torch.func.functional_call(last.module, ours, (input,), keywords)

    return layer


def with_flags(kind: type, method: str, constructor_flags: Collection[str]) -> Callable[..., Any]:
    """Return a function that calls a method, on one instance for each set of flags."""
    instances = {(): kind()}

    def call(*arguments: Any, **keywords: Any) -> Any:
        flags: Any = tuple(
            (name, keywords.pop(name)) for name in constructor_flags if name in keywords
        )
        if flags not in instances:
            instances[flags] = kind(**dict(flags))
        return getattr(instances[flags], method)(*arguments, **keywords)

    return call
