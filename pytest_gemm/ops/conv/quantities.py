"""The derived sizes by which a convolution kernel may choose its code path, such as C/groups."""

from math import prod

from pytest_gemm.ops.conv.shape import ConvShape
from pytest_gemm.ops.shape_space import SizeProduct


def quantities_of(shape: ConvShape) -> dict[str, int]:
    """Return each derived size, under the name that a finding's condition gives it."""
    axes = shape.axes
    if min(shape[axis] for axis in ("groups", *axes.each("stride"))) < 1:
        return {}
    inputs, outputs = shape.pixels, shape.outputs
    if axes.transposed:
        inputs, outputs = outputs, inputs
    output_names = [f"out_{axis}" for axis in axes.each("pixels")]
    # In 2-D these are H·W, R·S and out_h·out_w.
    image, window = ("·".join(axes.each(field)).upper() for field in ("pixels", "taps"))
    result = "·".join(output_names)
    channels, taps = shape.c * shape.sharing // shape.groups, prod(shape.taps)
    paddings = [shape[side] for side in axes.sides]

    quantities = {"C/groups": channels, "K/groups": shape.k // shape.groups}
    quantities.update(zip(output_names, outputs, strict=True))
    if axes.rank > 1:
        areas = {window: taps, image: prod(inputs), result: prod(outputs)}
        quantities |= {name: SizeProduct(area) for name, area in areas.items()}
    quantities |= {
        f"N·{result}": SizeProduct(shape.n * prod(outputs)),
        f"C/groups·{window}": SizeProduct(channels * taps),
        f"N·C·{window}·{result}": SizeProduct(shape.n * shape.c * taps * prod(outputs)),
        "the larger stride": max(direction.stride for direction in shape.directions),
        "the larger dilation": max(direction.dilation for direction in shape.directions),
        "the most padding": max(paddings),
        "the least padding": min(paddings),
    }
    directions = list(zip(axes.directions, shape.directions, strict=True))
    for names, direction in directions:
        quantities[f"window_{names.pixels}"] = direction.window
    if not axes.transposed:
        for names, direction in directions:
            quantities[f"{names.lines} left over"] = direction.travel % direction.stride
    return quantities
