"""Turns the catalogues' 2-D shapes into 1-D, 3-D, transposed and sparse ones.

A shape's `index` in its catalogue picks among the ways to do that, so a catalogue uses them all.
"""

from collections.abc import Iterable, Iterator

from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv.axes import PLANE, ConvAxes
from pytest_gemm.ops.conv.shape import SINGLE, ConvShape, Direction, conv_shape
from pytest_gemm.ops.shape_space import Catalogue

_Directions = tuple[Direction, ...]

# Catalogues of realistic sizes. In 1-D, each of their images becomes one long sequence.
_REAL = ("middle", "models", "layers", "large", "large-paths", "huge", "stateful", "structured")
# Catalogues that sweep the height and the width. In 3-D, they must sweep the depth too.
_SWEEPS = ("each-axis", "blocks", "long-axis")
_CHEAP = 2**17  # multiply-adds. A more expensive shape must not grow.
_SHARINGS = (2, 1, 3)

# The directions that are added to make a shape 3-D.
_PLAIN_THIRD = Direction(pixels=3, taps=2)
_PADDED_THIRD = Direction(pixels=2, taps=3, before=1, after=1)
_VARIED_THIRDS = (
    Direction(pixels=7, taps=2, stride=2),
    _PADDED_THIRD,
    Direction(pixels=6, taps=2, dilation=3),
    _PLAIN_THIRD,
    Direction(pixels=4, taps=3, stride=3, dilation=2, before=2, after=2),
    Direction(pixels=3, taps=1, stride=2),
    Direction(pixels=3, taps=2, before=1, after=2),
)


def convert_catalogue(axes: ConvAxes, name: Catalogue, shapes: Iterable[ConvShape]) -> list[Shape]:
    """Return the shapes with these axes that stand for a catalogue's 2-D shapes."""
    if axes == PLANE:
        return list(shapes)
    converted: list[Shape] = []
    for index, shape in enumerate(shapes):
        converted += _counterparts(axes, name, shape, index)
    return list(dict.fromkeys(converted))


def convert_random_shape(axes: ConvAxes, shape: ConvShape) -> Shape:
    """Return one shape with these axes that stands for a 2-D shape which was drawn at random."""
    if axes == PLANE:
        return shape
    index = sum(shape.sizes.values())
    height, width = (
        max(direction.pixels, direction.pixels - direction.travel, direction.cropped + 1)
        for direction in shape.directions
    )
    shapes = list(_counterparts(axes, "geometry", shape.resized(h=height, w=width), index))
    return shapes[index % len(shapes)]


def _counterparts(axes: ConvAxes, name: Catalogue, shape: ConvShape, index: int) -> Iterator[Shape]:
    is_shared = axes.sparse and shape.multiply_adds <= _CHEAP
    sharing = _SHARINGS[index % len(_SHARINGS)] if is_shared else 1
    c, k = shape.c, shape.k * sharing
    if axes.transposed and name in _SWEEPS:  # The sweep must be of the kernel's own input.
        c, k = k, c
    channels = {"n": shape.n, "c": c, "k": k, "groups": shape.groups * sharing, "sharing": sharing}
    if axes.rank == 1:
        choices = _in_1d(name, shape)
    elif axes.rank == 3:
        choices = _in_3d(name, shape, index)
    else:
        choices = [shape.directions]
    return (conv_shape(axes, channels, directions) for directions in choices)


def _in_1d(name: Catalogue, shape: ConvShape) -> list[_Directions]:
    vertical, horizontal = shape.directions
    if name in _REAL:
        return [(horizontal._replace(pixels=horizontal.pixels * max(vertical.outputs, 1)),)]
    return [(horizontal,), (vertical,)]


def _in_3d(name: Catalogue, shape: ConvShape, index: int) -> list[_Directions]:
    vertical, horizontal = shape.directions

    def inserted(third: Direction, axis: int = index % 3) -> _Directions:
        return *shape.directions[:axis], third, *shape.directions[axis:]

    if shape.multiply_adds > _CHEAP:
        # Cut the image into two planes of half the height, if the window still fits.
        halved = vertical._replace(pixels=vertical.pixels // 2)
        if halved.travel < 0 or halved.cropped >= halved.pixels or name in _SWEEPS:
            return [inserted(SINGLE)]
        depth = _PADDED_THIRD if vertical.before and index % 2 else Direction(pixels=2, taps=1)
        return [(depth, halved, horizontal)]
    if name in _SWEEPS:
        axis = 1 if index % 3 == 0 else 2 * (index % 2)
        return [inserted(_PLAIN_THIRD, axis), (horizontal, SINGLE, vertical)]
    if shape.taps == (1, 1) and index % 2:  # Half of the pointwise filters stay pointwise.
        return [inserted(SINGLE)]
    if name in ("geometry", "middle", "models"):
        return [inserted(_VARIED_THIRDS[index % len(_VARIED_THIRDS)])]
    return [inserted(_PLAIN_THIRD)]
