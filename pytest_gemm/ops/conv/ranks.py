"""The catalogues are written in two dimensions. This carries their shapes into the other forms."""

from collections.abc import Iterable, Iterator

from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv.axes import PLANE, ConvAxes
from pytest_gemm.ops.conv.shape import (
    SINGLE,
    ConvShape,
    Direction,
    conv_shape,
)

# Catalogues of real sizes, whose images become long sequences.
_REAL = ("middle", "models", "layers", "large", "large-paths", "huge", "stateful", "structured")
# Those that sweep the height and the width, one of which must then stand for the depth.
_SWEEPS = ("each-axis", "blocks", "long-axis")
_CHEAP = 2**17  # multiply-adds
_PLAIN_THIRD = Direction(3, 2, 1, 1, 0, 0)
_THIRDS = (
    Direction(7, 2, 2, 1, 0, 0),
    Direction(2, 3, 1, 1, 1, 1),
    Direction(6, 2, 1, 3, 0, 0),
    _PLAIN_THIRD,
    Direction(4, 3, 3, 2, 2, 2),
    Direction(3, 1, 2, 1, 0, 0),
    Direction(3, 2, 1, 1, 1, 2),
)


def carried(form: ConvAxes, catalogue: str, shapes: Iterable[ConvShape]) -> list[Shape]:
    if form == PLANE:
        return list(shapes)
    every = (one for at, shape in enumerate(shapes) for one in _in_form(form, catalogue, shape, at))
    return list(dict.fromkeys(every))


def one_like(form: ConvAxes, shape: ConvShape) -> Shape:
    """For a shape that was drawn at random."""
    choice = sum(shape.sizes.values())
    if form == PLANE:
        return shape
    down, across = shape.directions
    roomy = (
        one.pixels + max(-one.travel, one.cropped + 1 - one.pixels, 0) for one in (down, across)
    )
    shapes = list(_in_form(form, "geometry", shape.resized(h=next(roomy), w=next(roomy)), choice))
    return shapes[choice % len(shapes)]


def _in_form(form: ConvAxes, catalogue: str, shape: ConvShape, at: int) -> Iterator[Shape]:
    sharing = (2, 1, 3)[at % 3] if form.sparse and shape.multiply_adds <= _CHEAP else 1
    channels = {
        **shape.sizes,
        "groups": shape.groups * sharing,
        "k": shape.k * sharing,
        "sharing": sharing,
    }
    if form.transposed and catalogue in _SWEEPS:  # so that the sweep is of the kernel's own input
        channels |= {"c": channels["k"], "k": channels["c"]}
    ways = {1: _lines, 2: lambda *_: [shape.directions], 3: _volumes}[form.rank]
    for directions in ways(catalogue, shape, at):
        yield conv_shape(form, channels, directions)


def _lines(catalogue: str, shape: ConvShape, at: int) -> list[tuple[Direction, ...]]:
    down, across = shape.directions
    if catalogue not in _REAL:
        return [(across,), (down,)]
    return [(across._replace(pixels=across.pixels * max(down.outputs, 1)),)]


def _volumes(catalogue: str, shape: ConvShape, at: int) -> list[tuple[Direction, ...]]:
    down, across = shape.directions
    if shape.multiply_adds > _CHEAP:
        # Two planes of half the height, under a filter that spans both if its rows are padded.
        lower = down._replace(pixels=down.pixels // 2)
        if lower.travel < 0 or lower.cropped >= lower.pixels or catalogue in _SWEEPS:
            return [_placed(SINGLE, down, across, at)]
        third = Direction(2, 3, 1, 1, 1, 1) if down.before and at % 2 else SINGLE._replace(pixels=2)
        return [(third, lower, across)]
    if catalogue in _SWEEPS:
        return [
            _placed(_PLAIN_THIRD, down, across, 2 * (at % 2) if at % 3 else 1),
            (across, SINGLE, down),
        ]
    is_varied = catalogue in ("geometry", "middle", "models")
    third = _THIRDS[at % len(_THIRDS)] if is_varied else _PLAIN_THIRD
    return [_placed(SINGLE if shape.taps == (1, 1) and at % 2 else third, down, across, at)]


def _placed(third: Direction, down: Direction, across: Direction, at: int) -> tuple[Direction, ...]:
    return *(down, across)[: at % 3], third, *(down, across)[at % 3 :]
