"""Convolutions at real sizes, in which batch, channels, image and geometry all vary at once."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from math import prod
from random import Random

from pytest_gemm.model.settings import Level
from pytest_gemm.ops.conv.axes import PLANE
from pytest_gemm.ops.conv.shape import (
    ConvShape,
    conv2d_shape,
)
from pytest_gemm.ops.size_classes import FEW, HUNDREDS, ONE, TILE, SizeClass

_CHANNELS = (ONE, SizeClass(3, 3), FEW, TILE, HUNDREDS, SizeClass(1024, 2560))
_CLASSES = {
    "n": (ONE, SizeClass(2, 7), SizeClass(8, 63), SizeClass(64, 300)),
    "c": _CHANNELS,
    "k": _CHANNELS,
    "h": (SizeClass(1, 7), SizeClass(8, 31), SizeClass(32, 127), SizeClass(128, 600)),
}
_FILTERS = (1, 1, 1, 2, 3, 3, 3, 3, 3, 4, 5, 5, 7, 7, 9, 11, 13, 16, 21, 31)
_STRIDES = (1, 1, 1, 1, 1, 2, 2, 2, 3, 4)
_DILATIONS = (*[1] * 14, 2, 2, 3, 4, 6, 8, 12, 18, 24, 36)
# How many shapes, and the most that the largest may cost.
_COVERS = {Level.QUICK: (0, 0), Level.STANDARD: (400, 2**22), Level.THOROUGH: (2000, 2**24)}


@cache
def middle(level: Level) -> list[ConvShape]:
    (count, most), rng = _COVERS[level], Random(0)
    drawn = [anywhere(rng, most >> 2 * (index % 4)) for index in range(count)]
    return [*drawn, *_strips()] if count else []


def _strips() -> Iterator[ConvShape]:
    """Far from square: sequences in one row or column, and maps that a window spans one way."""
    for groups, taps in ((1, 3), (8, 4), (2, 15), (4, 33), (8, 128)):
        yield conv2d_shape(1, 8, 8, 1, 9000, 1, taps, groups=groups, left=taps - 1, right=taps - 1)
        yield conv2d_shape(
            1, 8, 8, 9000, 1, taps, 1, groups=groups, top=taps // 2, bottom=taps // 2
        )
    # Their windows, unrolled, are past the usual limits of a workspace.
    yield conv2d_shape(1, 24, 8, 270, 480, 3, 3, top=1, bottom=1, left=1, right=1)
    yield conv2d_shape(37, 32, 8, 56, 56, 3, 3, top=1, bottom=1, left=1, right=1)
    for rate, (height, width) in product((6, 24), ((5, 70), (70, 5))):
        yield conv2d_shape(
            1, 16, 16, height, width, 3, 3, dilation_h=rate, dilation_w=rate
        ).resized(dict.fromkeys(PLANE.sides, rate))


def anywhere(rng: Random, most: int = 2**16) -> ConvShape:
    """The geometry stands, and one size after another steps down a class until the shape fits."""
    geometry, grouping = (
        _geometry(rng),
        rng.choice(("none",) * 5 + ("some", "narrow", "each", "each")),
    )
    ranks = {axis: rng.randrange(len(classes)) for axis, classes in _CLASSES.items()}
    is_aligned = rng.choice((0.1, 0.5, 0.9))
    while True:
        sizes = {
            axis: _CLASSES[axis][rank].draw(rng, rng.random() < is_aligned)
            for axis, rank in ranks.items()
        }
        shape = _with_room(rng, _grouped(rng, geometry.resized(**sizes), grouping))
        if _bulk(shape) <= most or not any(ranks.values()):
            return shape
        ranks[rng.choice([axis for axis in ranks if ranks[axis]])] -= 1


def _geometry(rng: Random) -> ConvShape:
    def down_and_across(choices: tuple[int, ...]) -> tuple[int, int]:
        down = rng.choice(choices)
        return down, down if rng.random() < 0.85 else rng.choice(choices)

    r, s = down_and_across(_FILTERS)
    strides, dilations = down_and_across(_STRIDES), down_and_across(_DILATIONS)
    if rng.random() < 0.06:  # patches
        strides, dilations = (r, s), (1, 1)
    elif rng.random() < 0.06:  # windows that overlap by half, as in resampling
        strides, dilations = down_and_across((2, 3, 4, 8)), (1, 1)
        r, s = (2 * stride for stride in strides)
    steps = *strides, *(dilations if r * s < 50 else (1, 1))
    names = *PLANE.each("stride"), *PLANE.each("dilation")
    shape = conv2d_shape(1, 1, 1, 1, 1, r, s).resized(dict(zip(names, steps, strict=True)))
    same = shape.directions[0].window // 2, shape.directions[1].window // 2
    down, across = rng.choice((same, same, same, (0, 0), (0, 0), (1, 1), (r, s - 1)))
    return shape.resized(top=down, bottom=down, left=across, right=across)


def _grouped(rng: Random, shape: ConvShape, grouping: str) -> ConvShape:
    if grouping == "each":
        return shape.resized(groups=shape.c, k=shape.c * rng.choice((1, 1, 1, 2, 4)))
    if grouping == "narrow":
        width = rng.choice((2, 4, 4, 8, 8, 16))
        groups = max(shape.c // width, rng.randint(2, 40))
        return shape.resized(groups=groups, c=groups * width, k=groups * width)
    groups = rng.choice((2, 3, 4, 8, 32)) if grouping == "some" else 1
    c, k = (max(size // groups, 1) * groups for size in (shape.c, shape.k))
    return shape.resized(groups=groups, c=c, k=k)


def _with_room(rng: Random, shape: ConvShape) -> ConvShape:
    """An image that is too small becomes just the size of the window."""
    width = rng.choice(
        (shape["h"], shape["h"], shape["h"], shape["h"] * 4 // 3 + 1, shape["h"] // 2 + 1)
    )
    shape = shape.resized(w=width)
    if shape.flaw():
        height, width = (
            shape.directions[0].window - 2 * shape["top"],
            shape.directions[1].window - 2 * shape["left"],
        )
        return shape.resized(h=max(shape["h"], height), w=max(shape["w"], width))
    return shape


def _bulk(shape: ConvShape) -> int:
    """About the elements that checking it moves, with the windows unrolled."""
    pixels = shape.n * prod(shape.outputs)
    length = shape.c // shape.groups * shape["r"] * shape["s"]
    tensors = shape.n * shape.c * shape["h"] * shape["w"] + shape.k * (pixels + length)
    return tensors + pixels * length * (shape.groups + shape.k // 100) // 2
