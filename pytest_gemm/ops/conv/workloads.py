"""Convolutions at real sizes, in which batch, channels, image and geometry all vary at once."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from math import prod
from random import Random

from pytest_gemm.model.settings import Level
from pytest_gemm.ops.conv.axes import PLANE
from pytest_gemm.ops.conv.shape import ConvShape, conv2d_shape
from pytest_gemm.ops.size_classes import FEW, HUNDREDS, ONE, TILE, SizeClass

_CHANNELS = (ONE, SizeClass(3, 3), FEW, TILE, HUNDREDS, SizeClass(1024, 2560))
_CLASSES = {
    "n": (ONE, SizeClass(2, 7), SizeClass(8, 63), SizeClass(64, 300)),
    "c": _CHANNELS,
    "k": _CHANNELS,
    "h": (SizeClass(1, 7), SizeClass(8, 31), SizeClass(32, 127), SizeClass(128, 600)),
}
# A value is repeated to make it more likely.
_FILTERS = (1, 1, 1, 2, 3, 3, 3, 3, 3, 4, 5, 5, 7, 7, 9, 11, 13, 16, 21, 31)
_STRIDES = (1, 1, 1, 1, 1, 2, 2, 2, 3, 4)
_DILATIONS = (*[1] * 14, 2, 2, 3, 4, 6, 8, 12, 18, 24, 36)
_GROUPINGS = (*["none"] * 5, "some", "narrow", "depthwise", "depthwise")
_SHARE_SQUARE = 0.85  # of filters, strides and dilations that are the same in both directions
_SHARE_SPECIAL = 0.06  # of shapes with each special geometry
_MOST_DILATED_TAPS = 49
# The number of shapes, and the most elements that checking one of them may move.
_SAMPLES = {Level.STANDARD: (400, 2**22), Level.THOROUGH: (2000, 2**24)}


@cache
def middle(level: Level) -> list[ConvShape]:
    """Return a fixed random sample of realistic shapes, with some that are far from square."""
    if level == Level.QUICK:
        return []
    (count, most), rng = _SAMPLES[level], Random(0)
    drawn = [anywhere(rng, most // 4 ** (index % 4)) for index in range(count)]
    return [*drawn, *_strips()]


def _strips() -> Iterator[ConvShape]:
    """Yield shapes that are far from square, such as sequences in a single row or column."""
    for groups, taps in ((1, 3), (8, 4), (2, 15), (4, 33), (8, 128)):
        yield conv2d_shape(1, 8, 8, 1, 9000, 1, taps, groups=groups, left=taps - 1, right=taps - 1)
        yield conv2d_shape(
            1, 8, 8, 9000, 1, taps, 1, groups=groups, top=taps // 2, bottom=taps // 2
        )
    # The im2col matrices of these two are past the usual limits of a workspace.
    yield conv2d_shape(1, 24, 8, 270, 480, 3, 3, top=1, bottom=1, left=1, right=1)
    yield conv2d_shape(37, 32, 8, 56, 56, 3, 3, top=1, bottom=1, left=1, right=1)
    for rate, (height, width) in product((6, 24), ((5, 70), (70, 5))):
        yield conv2d_shape(
            1, 16, 16, height, width, 3, 3, dilation_h=rate, dilation_w=rate
        ).resized(dict.fromkeys(PLANE.sides, rate))


def anywhere(rng: Random, most: int = 2**16) -> ConvShape:
    """Draw a shape. Its geometry is fixed first, and its sizes shrink until it is cheap enough."""
    geometry, grouping = _geometry(rng), rng.choice(_GROUPINGS)
    classes_used = {axis: rng.randrange(len(classes)) for axis, classes in _CLASSES.items()}
    share_aligned = rng.choice((0.1, 0.5, 0.9))
    while True:
        sizes = {
            axis: _CLASSES[axis][index].draw(rng, rng.random() < share_aligned)
            for axis, index in classes_used.items()
        }
        shape = _with_width(rng, _grouped(rng, geometry.resized(**sizes), grouping))
        if _elements_moved(shape) <= most or not any(classes_used.values()):
            return shape
        classes_used[rng.choice([axis for axis in classes_used if classes_used[axis]])] -= 1


def _geometry(rng: Random) -> ConvShape:
    def draw_pair(choices: tuple[int, ...]) -> tuple[int, int]:
        vertical = rng.choice(choices)
        return vertical, vertical if rng.random() < _SHARE_SQUARE else rng.choice(choices)

    r, s = draw_pair(_FILTERS)
    strides, dilations = draw_pair(_STRIDES), draw_pair(_DILATIONS)
    if rng.random() < _SHARE_SPECIAL:  # The windows tile the image, as in a patch embedding.
        strides, dilations = (r, s), (1, 1)
    elif rng.random() < _SHARE_SPECIAL:  # The windows overlap by half, as in resampling
        strides, dilations = draw_pair((2, 3, 4, 8)), (1, 1)
        r, s = (2 * stride for stride in strides)
    steps = *strides, *(dilations if r * s <= _MOST_DILATED_TAPS else (1, 1))
    names = *PLANE.each("stride"), *PLANE.each("dilation")
    shape = conv2d_shape(1, 1, 1, 1, 1, r, s).resized(dict(zip(names, steps, strict=True)))
    same = shape.directions[0].window // 2, shape.directions[1].window // 2
    vertical, horizontal = rng.choice((same, same, same, (0, 0), (0, 0), (1, 1), (r, s - 1)))
    return shape.resized(top=vertical, bottom=vertical, left=horizontal, right=horizontal)


def _grouped(rng: Random, shape: ConvShape, grouping: str) -> ConvShape:
    if grouping == "depthwise":
        return shape.resized(groups=shape.c, k=shape.c * rng.choice((1, 1, 1, 2, 4)))
    if grouping == "narrow":
        width = rng.choice((2, 4, 4, 8, 8, 16))
        groups = max(shape.c // width, rng.randint(2, 40))
        return shape.resized(groups=groups, c=groups * width, k=groups * width)
    groups = rng.choice((2, 3, 4, 8, 32)) if grouping == "some" else 1
    c, k = (max(size // groups, 1) * groups for size in (shape.c, shape.k))
    return shape.resized(groups=groups, c=c, k=k)


def _with_width(rng: Random, shape: ConvShape) -> ConvShape:
    """Draw a width to suit the height. An image that is too small grows to hold one window."""
    height = shape["h"]
    width = rng.choice((height, height, height, height * 4 // 3 + 1, height // 2 + 1))
    shape = shape.resized(w=width)
    if not shape.flaw():
        return shape
    height, width = (direction.pixels - min(direction.travel, 0) for direction in shape.directions)
    return shape.resized(h=height, w=width)


def _elements_moved(shape: ConvShape) -> int:
    """Estimate how many elements checking a shape moves, including its im2col matrix."""
    pixels = shape.n * prod(shape.outputs)
    length = shape.c // shape.groups * shape["r"] * shape["s"]
    tensors = shape.n * shape.c * shape["h"] * shape["w"] + shape.k * (pixels + length)
    return tensors + pixels * length * (shape.groups + shape.k // 100) // 2
