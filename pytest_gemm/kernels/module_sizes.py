"""Finds out whether a torch module's constructor takes each size as a number or as a tuple."""

import re
from contextlib import suppress

from pytest_gemm.kernels.code_reading import names_among
from pytest_gemm.kernels.constants import reached_from
from pytest_gemm.kernels.modules import TRIAL_SIZES, Layer
from pytest_gemm.kernels.signatures import Parameter

SizeParameters = dict[str, tuple[str, int | str | None]]
_TO_A_TUPLE = re.compile(r"_?(to_|as_|make_)?(pair|triple|[n23]?tuple)|isinstance")
_BY_DIRECTION = ("taps", "stride", "padding", "dilation", "output_padding")
_ODD_NUMBER = 7  # It is in neither build, so it can be recognised among a module's attributes.


def size_parameters(layer: Layer) -> SizeParameters:
    """Return the size that each constructor parameter takes, and which entry of that size."""
    entries: SizeParameters = dict(layer.roles)
    for parameter in layer.constructor:
        size, index = layer.roles.get(parameter.name, ("", None))
        if size in _BY_DIRECTION and not (index or _takes_a_tuple(parameter)):
            entries[parameter.name] = size, _entry_taken(layer, parameter, size)
    return entries


def _entry_taken(layer: Layer, parameter: Parameter, size: str) -> int | str | None:
    """Return which entry of a size a parameter takes: an index, None for all, or "either"."""
    # A torch layer inside would accept any tuple, though `forward` may read only one entry.
    names = names_among(reached_from(type(layer.builds[0]).__init__))
    expands_them = any(map(_TO_A_TUPLE.fullmatch, names))
    is_open = expands_them or (size == "taps" and not parameter.annotation)
    if is_open and _builds_with_a_tuple(layer, size):
        return "either" if _builds_with_a_number(layer) else None
    by_axis = enumerate(zip(*(shape[2:] for shape in layer.weight_shapes), strict=True))
    varying = [axis for axis, (first, second) in by_axis if first != second]
    return varying[0] if size == "taps" and varying else 0


def _takes_a_tuple(parameter: Parameter) -> bool:
    """Return whether a parameter's annotation or default shows that it takes a tuple."""
    has_one_by_default = parameter.optional and parameter.default is ...
    words = ("tuple", "list", "size_", "sequence")
    return has_one_by_default or any(word in parameter.annotation.lower() for word in words)


def _builds_with_a_tuple(layer: Layer, size: str) -> bool:
    taps = (4, 2, 3)[: layer.axes.rank]
    with suppress(Exception):
        if size == "taps":
            return layer.weight_shape_of(layer.built(TRIAL_SIZES[0] | {size: taps}))[2:] == taps
        return _expands_to_a_tuple(layer, size)
    return False


def _builds_with_a_number(layer: Layer) -> bool:
    with suppress(Exception):
        return layer.weight_shape_of(layer.built(TRIAL_SIZES[0])) == layer.weight_shapes[0]
    return False


def _expands_to_a_tuple(layer: Layer, size: str) -> bool:
    """Return whether the constructor keeps a number only as a tuple, and keeps a tuple too."""

    def kept(value: object) -> list[object]:
        modules = layer.built(TRIAL_SIZES[0] | {size: value}).modules()
        attributes = (held for module in modules for held in vars(module).values())
        return [held for held in attributes if isinstance(held, int | tuple)]

    unequal = (_ODD_NUMBER, 2, 1)[: layer.axes.rank]
    of_a_number = kept(_ODD_NUMBER)
    is_expanded = (_ODD_NUMBER,) * len(unequal) in of_a_number
    return is_expanded and _ODD_NUMBER not in of_a_number and unequal in kept(unequal)
