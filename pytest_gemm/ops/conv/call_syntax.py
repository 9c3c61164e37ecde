"""Between a shape and the arguments of a call, as PyTorch spells them."""

import operator
from collections.abc import Sequence
from typing import Any

from pytest_gemm.model.declaration import PADDING_WORDS
from pytest_gemm.ops.conv.axes import DEFAULTS, ConvAxes
from pytest_gemm.ops.conv.shape import (
    ConvShape,
    with_axes,
)

_COUNTS = {1: "a tuple of one", 2: "a pair", 3: "a triple"}


def from_call(
    form: ConvAxes,
    images: Sequence[int],
    filters: Sequence[int],
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> ConvShape:
    """`images` and `filters` are sizes in the usual orders."""
    (n, c, *pixels), (whole, per_group, *taps) = images, filters
    word = (
        padding.lower() if isinstance(padding, str) and padding.lower() in PADDING_WORDS else None
    )
    each_side = _each("padding", 0 if word else padding, form.rank)
    listed = {
        form.each("pixels"): pixels,
        form.each("taps"): taps,
        form.each("stride"): _each("stride", stride, form.rank),
        form.each("dilation"): _each("dilation", dilation, form.rank),
        form.each("extra"): _each("output_padding", output_padding, form.rank),
        form.sides: [side for both in each_side for side in _each("padding", both, 2)],
        ("n", "c", "k", "groups"): (n, c, per_group * groups if form.transposed else whole, groups),
        ("sharing",): [per_group * groups // max(c, 1)],
    }
    pairs = (pair for axes, sizes in listed.items() for pair in zip(axes, sizes, strict=True))
    shape = with_axes(form, {axis: operator.index(size) for axis, size in pairs})
    if word and all(shape[axis] > 0 for axis in form.each("stride")):
        shape = shape.padded_by_name(word)
    if reason := shape.flaw():
        raise ValueError(f"impossible convolution: {reason}")
    return shape


def _each(name: str, value: Any, count: int) -> tuple[Any, ...]:
    if isinstance(value, tuple | list):
        if len(value) == count:
            return tuple(value)
    elif hasattr(value, "__index__"):
        return (value,) * count
    raise ValueError(f"{name} must be an integer or {_COUNTS[count]}, not {value!r}")


def in_full(shape: ConvShape) -> dict[str, Any]:
    """Each parameter by direction, and padding as ((top, bottom), (left, right))."""
    form = shape.axes
    values: dict[str, Any] = {
        name: tuple(shape[axis] for axis in axes) for name, axes in form.parameters.items()
    }
    sides = values["padding"]
    return values | {
        "padding": tuple(zip(sides[::2], sides[1::2], strict=True)),
        "groups": shape.groups,
    }


def is_padded_as(word: str, shape: ConvShape) -> bool:
    """Kernels disagree on what half of an even filter is."""
    is_defined = word != "half" or all(taps % 2 for taps in shape.taps)
    return is_defined and all(each == each.padded_by_name(word) for each in shape.directions)


def describe_parameters(shape: ConvShape) -> list[str]:
    """Those that are not at their default, as in "stride 2" and "padding (1, 0)"."""
    shortest = {name: _shortest(value) for name, value in in_full(shape).items()}
    words = [f"{name} {value}" for name, value in shortest.items() if value != DEFAULTS[name]]
    sharing = shape.sharing
    return words + [f"each channel read by {sharing} groups"] * (sharing > 1)


def _shortest(value: Any) -> Any:
    if isinstance(value, int):
        return value
    parts = tuple(map(_shortest, value))
    if all(isinstance(part, int) for part in parts):
        return parts[0] if len(set(parts)) == 1 else parts
    return value
