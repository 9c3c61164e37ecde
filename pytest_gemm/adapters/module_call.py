"""One call of a torch module on our weights. Standalone scripts quote these functions."""

import threading
from collections.abc import Callable, Mapping
from typing import Any


def knob_values(knobs: Mapping[str, Any], sizes: Mapping[str, Any]) -> dict[str, Any]:
    """A knob names one of the sizes, and the entry that it takes of it, or None for all."""
    return {
        name: sizes[size] if index is None else sizes[size][index]
        for name, (size, index) in knobs.items()
    }


def with_weights(
    make: Callable[..., Any],
    knobs: Mapping[str, Any],
    names: Mapping[str, str],
    is_turned: bool,
    may_train: bool,
) -> Callable[..., Any]:
    """`names` are the module's own for its weight and bias. `is_turned` puts the inputs first.

    A module that `may_train` is in training mode whenever its weight requires grad.
    """
    import torch

    last = threading.local()

    def layer(input: Any, weight: Any, bias: Any = None, **geometry: Any) -> Any:
        outputs = weight.shape[1] * geometry.get("groups", 1) if is_turned else len(weight)
        sizes = {"inputs": input.shape[1 if weight.ndim > 2 else -1], "outputs": outputs}
        sizes |= {"taps": tuple(weight.shape[2:]), "bias": bias is not None, **geometry}
        values = knob_values(knobs, sizes)
        if getattr(last, "values", None) != values:
            last.module, last.values = make(**values).to(input.device), values
        ours = {
            names[role]: one
            for role, one in (("weight", weight), ("bias", bias))
            if one is not None and role in names
        }
        last.module.train(may_train and weight.requires_grad)
        return torch.func.functional_call(last.module, ours, (input,))

    return layer
