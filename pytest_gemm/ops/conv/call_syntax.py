"""Converts between a shape and the arguments of a call, as PyTorch spells them."""

import operator
from collections.abc import Sequence
from typing import Any

from pytest_gemm.model.declaration import PADDING_WORDS
from pytest_gemm.ops.conv.axes import DEFAULTS, ConvAxes
from pytest_gemm.ops.conv.shape import ConvShape, with_axes

_COUNTS = {1: "a tuple of one", 2: "a pair", 3: "a triple"}


def from_call(
    axes: ConvAxes,
    images: Sequence[int],
    filters: Sequence[int],
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> ConvShape:
    """Return the shape of a call, whose `images` and `filters` are sizes in PyTorch's orders.

    Raises `ValueError` if no convolution has these arguments.
    """
    (n, c, *pixels), (leading, per_group, *taps) = images, filters
    is_named = isinstance(padding, str) and padding.lower() in PADDING_WORDS
    word = padding.lower() if is_named else None
    each_side = _as_tuple("padding", 0 if word else padding, axes.rank)
    listed = {
        axes.each("pixels"): pixels,
        axes.each("taps"): taps,
        axes.each("stride"): _as_tuple("stride", stride, axes.rank),
        axes.each("dilation"): _as_tuple("dilation", dilation, axes.rank),
        axes.each("extra"): _as_tuple("output_padding", output_padding, axes.rank),
        axes.sides: [side for both in each_side for side in _as_tuple("padding", both, 2)],
        ("n", "c", "k", "groups"): (
            n,
            c,
            per_group * groups if axes.transposed else leading,
            groups,
        ),
        ("sharing",): [per_group * groups // max(c, 1)],
    }
    pairs = (pair for names, sizes in listed.items() for pair in zip(names, sizes, strict=True))
    shape = with_axes(axes, {axis: operator.index(size) for axis, size in pairs})
    if word and all(shape[axis] > 0 for axis in axes.each("stride")):
        shape = shape.padded_by_name(word)
    if reason := shape.flaw():
        raise ValueError(f"impossible convolution: {reason}")
    return shape


def _as_tuple(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """Return `count` values, from a sequence of that length or from one integer."""
    if isinstance(value, tuple | list):
        if len(value) == count:
            return tuple(value)
    elif hasattr(value, "__index__"):
        return (value,) * count
    raise ValueError(f"{name} must be an integer or {_COUNTS[count]}, not {value!r}")


def in_full(shape: ConvShape) -> dict[str, Any]:
    """Return each parameter as a tuple by direction. Padding is ((top, bottom), (left, right))."""
    axes = shape.axes
    values: dict[str, Any] = {
        name: tuple(shape[axis] for axis in names) for name, names in axes.parameters.items()
    }
    sides = values["padding"]
    return values | {
        "padding": tuple(zip(sides[::2], sides[1::2], strict=True)),
        "groups": shape.groups,
    }


def is_padded_as(word: str, shape: ConvShape) -> bool:
    """Return whether a word gives the shape's padding. "half" is undefined for an even filter."""
    is_defined = word != "half" or all(taps % 2 for taps in shape.taps)
    return is_defined and all(
        direction == direction.padded_by_name(word) for direction in shape.directions
    )


def describe_parameters(shape: ConvShape) -> list[str]:
    """Describe each parameter that is not at its default, as in "stride 2"."""
    shortest = {name: _shortest(value) for name, value in in_full(shape).items()}
    words = [f"{name} {value}" for name, value in shortest.items() if value != DEFAULTS[name]]
    if shape.sharing > 1:
        words.append(f"each channel read by {shape.sharing} groups")
    return words


def _shortest(value: Any) -> Any:
    """Return a parameter with each tuple of equal integers replaced by that integer."""
    if isinstance(value, int):
        return value
    parts = tuple(map(_shortest, value))
    if all(isinstance(part, int) for part in parts):
        return parts[0] if len(set(parts)) == 1 else parts
    return value
