"""What a convolution kernel may choose its path by, beside the axes of its shape."""

from math import prod

from pytest_gemm.ops.conv.shape import (
    ConvShape,
)
from pytest_gemm.ops.shape_space import SizeProduct


def quantities_of(shape: ConvShape) -> dict[str, int]:
    form = shape.axes
    if min(shape[axis] for axis in ("groups", *form.each("stride"))) < 1:
        return {}
    geometry, sides = shape.forward, [shape[side] for side in form.sides]
    each = list(zip(form.directions, geometry.directions, strict=True))
    inputs, outputs = geometry.pixels, geometry.outputs
    if form.transposed:
        inputs, outputs = outputs, inputs
    names = [f"out_{axis}" for axis in form.each("pixels")]
    image, window, result = (
        "·".join(axes).upper() for axes in (form.each("pixels"), form.each("taps"), names)
    )
    result, pixels, taps = result.lower(), prod(outputs), prod(geometry.taps)
    channels = shape.c * geometry.sharing // shape.groups
    areas = {window: taps, image: prod(inputs), result: pixels} if form.rank > 1 else {}
    return {
        "C/groups": channels,
        "K/groups": shape.k // shape.groups,
        **dict(zip(names, outputs, strict=True)),
        **{name: SizeProduct(area) for name, area in areas.items()},
        f"N·{result}": SizeProduct(shape.n * pixels),
        f"C/groups·{window}": SizeProduct(channels * taps),
        f"N·C·{window}·{result}": SizeProduct(shape.n * shape.c * taps * pixels),
        "the larger stride": max(one.stride for _, one in each),
        "the larger dilation": max(one.dilation for _, one in each),
        "the most padding": max(sides),
        "the least padding": min(sides),
        **{f"window_{axes.pixels}": one.window for axes, one in each},
        **{
            f"{axes.lines} left over": one.travel % one.stride
            for axes, one in each
            if not form.transposed
        },
    }
