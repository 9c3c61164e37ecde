"""The sizes of a convolution of any rank, checked once for every kernel."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

Sizes = tuple[int, ...]
Steps = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]

_DIRECTIONS = ("depth", "height", "width")
_COUNTS = {1: "one value", 2: "one value or a pair", 3: "one value or three"}
_AXES = {1: "three", 2: "four", 3: "five"}


class Layer(NamedTuple):
    """In each direction, output y meets tap i at pixel `y * stride + i * dilation - before`."""

    n: int
    c: int
    k: int
    groups: int
    reads: int  # the channels of one group
    pixels: Sizes
    taps: Sizes
    outputs: Sizes
    stride: Sizes
    dilation: Sizes
    before: Sizes  # negative padding crops
    after: Sizes

    @property
    def input_shape(self) -> Sizes:
        return self.n, self.c, *self.pixels

    @property
    def weight_shape(self) -> Sizes:
        return self.k, self.reads, *self.taps

    @property
    def output_shape(self) -> Sizes:
        return self.n, self.k, *self.outputs

    @property
    def is_empty(self) -> bool:
        return not prod(self.input_shape) * prod(self.weight_shape)


def layer(
    rank: int,
    input_size: Sequence[int],
    weight_size: Sequence[int],
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    is_sparse: bool = False,
) -> Layer:
    """Check PyTorch-style arguments against each other, or raise an error that names the cause."""
    n, c, *pixels = _shape("input", input_size, "NC", rank)
    k, reads, *taps = _shape("weight", weight_size, "OI", rank)
    strides, dilations = _positive("stride", stride, rank), _positive("dilation", dilation, rank)
    groups = _integer("groups", groups)
    _check_channels(reads * groups if is_sparse else c, k, reads, groups)
    directions = list(zip(pixels, taps, strides, dilations, strict=True))
    sides = (
        [_named(padding, *one) for one in directions]
        if isinstance(padding, str)
        else _sides(padding, rank)
    )
    each = zip(_DIRECTIONS[-rank:], directions, sides, strict=True)
    outputs = tuple(_output_length(word, *sizes, *both) for word, sizes, both in each)
    before, after = zip(*sides, strict=True)
    return Layer(
        n, c, k, groups, reads, (*pixels,), (*taps,), outputs, strides, dilations, before, after
    )


def transposed_layer(
    rank: int,
    input_size: Sequence[int],
    weight_size: Sequence[int],
    stride: Steps,
    padding: Padding,
    output_padding: Steps,
    dilation: Steps,
    groups: int,
) -> Layer:
    """The convolution whose input gradient this transposed one is."""
    n, _, *outputs = _shape("input", input_size, "NC", rank)
    _, reads, *taps = _shape("weight", weight_size, "IO", rank)
    strides, dilations = _positive("stride", stride, rank), _positive("dilation", dilation, rank)
    extras = [
        _integer("output_padding", one) for one in _each("output_padding", output_padding, rank)
    ]
    if not all(0 <= extra < step for extra, step in zip(extras, strides, strict=True)):
        raise ValueError(f"output_padding must be less than the stride, not {output_padding!r}")
    each = zip(outputs, strides, taps, dilations, extras, _sides(padding, rank), strict=True)
    pixels = [
        (y - 1) * step + (r - 1) * gap + 1 + more - sum(cut) for y, step, r, gap, more, cut in each
    ]
    image_size = n, reads * _integer("groups", groups), *pixels
    found = layer(rank, image_size, weight_size, stride, padding, dilation, groups)
    check_size("input", input_size, found.output_shape)
    return found


def _sides(padding: Padding, rank: int) -> list[tuple[int, int]]:
    pairs = (_each("padding", both, 2) for both in _each("padding", padding, rank))
    return [(_integer("padding", before), _integer("padding", after)) for before, after in pairs]


def _named(word: str, pixels: int, taps: int, stride: int, dilation: int) -> tuple[int, int]:
    if word not in ("same", "valid"):
        raise ValueError(f"padding takes integers, 'same' or 'valid', not {word!r}")
    needed = (pixels - 1) // stride * stride + (taps - 1) * dilation + 1 - pixels
    total = max(needed, 0) if word == "same" else 0
    return total // 2, total - total // 2


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} takes integers, not {value!r}") from None


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0


def _each(name: str, value: Any, count: int) -> tuple[Any, ...]:
    values = tuple(value) if _is_sequence(value) else (value,)
    if len(values) not in (1, count):
        raise ValueError(f"{name} takes {_COUNTS[count]}, not {value!r}")
    return values * (count // len(values))


def _positive(name: str, value: Steps, rank: int) -> Sizes:
    steps = tuple(_integer(name, item) for item in _each(name, value, rank))
    if min(steps) < 1:
        raise ValueError(f"{name} must be at least 1, not {value!r}")
    return steps


def _shape(name: str, size: Sequence[int], leading: str, rank: int) -> list[int]:
    if not _is_sequence(size) or len(size) != rank + 2:
        axes = f"the {_AXES[rank]} axes {leading}{'DHW'[-rank:]}"
        raise ValueError(f"{name} must have {axes}, but its shape is {size!r}")
    lengths = [_integer(f"the shape of {name}", length) for length in size]
    if min(lengths) < 0:
        raise ValueError(f"the shape of {name} has a negative length: {tuple(lengths)}")
    return lengths


def _check_channels(c: int, k: int, group_channels: int, groups: int) -> None:
    if groups < 1:
        raise ValueError(f"groups must be at least 1, not {groups}")
    if k % groups:
        raise ValueError(f"{k} filters do not divide into {groups} groups")
    if c != group_channels * groups:
        raise ValueError(
            f"input has {c} channels, but filters of {group_channels} channels "
            f"with groups={groups} need {group_channels * groups}"
        )


def _output_length(
    axis: str, image: int, taps: int, stride: int, dilation: int, before: int, after: int
) -> int:
    if taps < 1:
        raise ValueError(f"the filter's {axis} must be at least 1")
    span, padded = (taps - 1) * dilation + 1, before + image + after
    if span > padded:
        raise ValueError(
            f"the filter spans {span} pixels in {axis} ({taps} taps, dilation {dilation}), "
            f"but the image has {padded} ({image}, padded by {before} and {after})"
        )
    return (padded - span) // stride + 1


def check_size(name: str, size: Sequence[int] | None, expected: tuple[int, ...]) -> None:
    if size is not None and tuple(size) != expected:
        raise ValueError(f"{name} has shape {tuple(size)}, but this convolution needs {expected}")
