"""Convolution as a plain loop over its products, which shares no arithmetic with the suite."""

from itertools import product

import numpy as np
from hypothesis import strategies as st

from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.ops import operation_for
from pytest_gemm.ops.conv.axes import PLANE
from pytest_gemm.ops.conv.shape import conv2d_shape

# The tensor that is each pass's first operand, second operand and result.
PASSES = {"conv2d": "xwy", "conv2d_grad_input": "ywx", "conv2d_grad_weight": "xyw"}
EVERY_PARAMETER = {"a", "b", "size", "stride", "padding", "dilation", "groups"}
EVERY_PADDING = ("symmetric", "asymmetric", "negative")


def operation(name="conv2d", **keys):
    return operation_for(name, parse_declaration(keys))


def plane_shape(*sizes, **named):
    """Return a 2-D shape from n, c, k, h, w, r, s, strides, dilations, groups and paddings."""
    return conv2d_shape(*sizes[:7], **dict(zip(PLANE.names[7:], sizes[7:], strict=False)), **named)


def _starts(pixels, taps, stride, dilation, before, after):
    return range(-before, pixels + after - (taps - 1) * dilation, stride)


def by_definition(name, shape, a, b, order="NCHW", filter_order="OIHW", flip=False):
    tops = _starts(
        shape["h"],
        shape["r"],
        shape["stride_h"],
        shape["dilation_h"],
        shape["top"],
        shape["bottom"],
    )
    lefts = _starts(
        shape["w"],
        shape["s"],
        shape["stride_w"],
        shape["dilation_w"],
        shape["left"],
        shape["right"],
    )
    channels, filters = shape.c // shape.groups, shape.k // shape.groups
    orders = {"x": order, "y": order, "w": filter_order}

    def arranged(tensor, *values):
        named = dict(zip("OIHW" if tensor == "w" else "NCHW", values, strict=True))
        return tuple(named[letter] for letter in orders[tensor])

    sizes = {
        "x": arranged("x", shape.n, shape.c, shape["h"], shape["w"]),
        "w": arranged("w", shape.k, channels, shape["r"], shape["s"]),
        "y": arranged("y", shape.n, shape.k, len(tops), len(lefts)),
    }
    first, second, last = PASSES[name]
    assert (a.shape, b.shape) == (sizes[first], sizes[second])
    result = np.zeros(sizes[last])
    counts = shape.n, shape.k, len(tops), len(lefts), channels, shape["r"], shape["s"]
    for n, k, p, q, c, i, j in product(*map(range, counts)):
        row, column = tops[p] + i * shape["dilation_h"], lefts[q] + j * shape["dilation_w"]
        if 0 <= row < shape["h"] and 0 <= column < shape["w"]:
            tap = (shape["r"] - 1 - i, shape["s"] - 1 - j) if flip else (i, j)
            at = {
                "x": arranged("x", n, k // filters * channels + c, row, column),
                "w": arranged("w", k, c, *tap),
                "y": arranged("y", n, k, p, q),
            }
            result[at[last]] += a[at[first]] * b[at[second]]
    return result


def operands(conv, shape):
    rng, sizes = np.random.default_rng(0), conv.counts.array_shapes(shape)
    return [rng.integers(1, 50, sizes[role]).astype(float) for role in "ab"]


@st.composite
def shapes(draw, least_padding=-2):
    """Draw small shapes in which every parameter varies, separately for height and width."""

    def direction():
        taps, stride, dilation = (draw(st.integers(1, 3)) for _ in range(3))
        before, after = (draw(st.integers(least_padding, 3)) for _ in range(2))
        fewest = max((taps - 1) * dilation - before - after, -min(before, 0) - min(after, 0)) + 1
        return fewest + draw(st.integers(0, 4)), taps, stride, dilation, before, after

    h, r, stride_h, dilation_h, top, bottom = direction()
    w, s, stride_w, dilation_w, left, right = direction()
    n, groups, c, k = (draw(st.integers(1, most)) for most in (2, 3, 2, 3))
    steps = stride_h, stride_w, dilation_h, dilation_w
    return plane_shape(
        n, c * groups, k * groups, h, w, r, s, *steps, groups, top, bottom, left, right
    )


def conventions():
    return st.fixed_dictionaries(
        {
            "order": st.permutations("NCHW").map("".join),
            "filter_order": st.permutations("OIHW").map("".join),
            "flip": st.booleans(),
        }
    )
