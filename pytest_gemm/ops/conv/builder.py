"""Builds the operation of each convolution: forward, transposed, and the two gradient kernels."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from pytest_gemm.model.case import BIAS, FIRST, OUTPUT, SECOND
from pytest_gemm.model.declaration import PADDING_WORDS, Declaration
from pytest_gemm.model.dtypes import DTYPES, Array
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv import connections
from pytest_gemm.ops.conv.axes import PLANE, ConvAxes
from pytest_gemm.ops.conv.conventions import conventions
from pytest_gemm.ops.conv.interface import ConvInterface
from pytest_gemm.ops.conv.mistakes import misread_geometry
from pytest_gemm.ops.conv.orders import tensor_orders
from pytest_gemm.ops.conv.passes import ConvPass, Forward, InputGradient, WeightGradient
from pytest_gemm.ops.conv.shape import as_conv
from pytest_gemm.ops.conv.sizes import ROLES
from pytest_gemm.ops.conv.space import ConvShapes
from pytest_gemm.ops.data import GENERATORS
from pytest_gemm.ops.epilogue import RESIDUAL, epilogue_for
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.gradient import Reduction
from pytest_gemm.ops.operands import Operand, OperandKind
from pytest_gemm.ops.operation import Derivative, Explainer, Operation
from pytest_gemm.ops.oracle import exact_oracle

# The names of parameters. Messages use the first of each.
_IMAGES = (
    "input",
    "x",
    "inputs",
    "image",
    "images",
    "img",
    "inp",
    "src",
    "data",
    "lhs",
    "in",
    "signal",
)
_FILTERS = ("weight", "w", "weights", "filter", "filters", "kernel", "kernels", "rhs", "mask")
_GRADIENT = (
    *("grad_output", "dy", "grad", "grad_out", "dout", "grad_y", "gy"),
    *("diff_dst", "out_backprop"),
)
_OUTPUT = ("output", "out", "dst", "result")
_GEOMETRY = {
    "stride": ("stride", "strides", "window_strides"),
    "padding": ("padding", "pad", "pads", "paddings"),
    "dilation": ("dilation", "dilations", "rhs_dilation"),
    "groups": ("groups", "group", "num_groups", "feature_group_count"),
    **{role: (role,) for role in ROLES},
}


def _size_names(*tensors: str) -> dict[str, tuple[str, ...]]:
    words = ("size", "shape", "sizes")
    return {"size": tuple(f"{tensor}_{word}" for tensor in tensors for word in words)}


class _Kind(NamedTuple):
    """One family of values of `op`."""

    name: str  # with {} for the rank
    conv_pass: type[ConvPass]
    array_names: tuple[tuple[str, ...], ...]  # of the two factors and the output
    own_parameters: Mapping[str, tuple[str, ...]]  # by role; only this kind has them
    usual_arguments: tuple[str, ...]
    is_transposed: bool = False

    @property
    def is_a_layer(self) -> bool:
        return BIAS in self.usual_arguments


_KINDS = (
    _Kind(
        "conv{}d",
        Forward,
        (_IMAGES, _FILTERS, (*_OUTPUT, "y")),
        {},
        (FIRST, SECOND, BIAS, *PLANE.parameters),
    ),
    _Kind(
        "conv{}d_grad_input",
        InputGradient,
        (_GRADIENT, _FILTERS, ("grad_input", *_OUTPUT, "dx", "diff_src")),
        _size_names("input", "x", "image"),
        ("size", SECOND, FIRST, *PLANE.parameters),
    ),
    _Kind(
        "conv{}d_grad_weight",
        WeightGradient,
        (_IMAGES, _GRADIENT, ("grad_weight", *_OUTPUT, "dw", "diff_weights")),
        _size_names("weight", "w", "filter"),
        (FIRST, "size", SECOND, *PLANE.parameters),
    ),
    _Kind(
        "conv_transpose{}d",
        InputGradient,
        (_IMAGES, _FILTERS, (*_OUTPUT, "y")),
        {"output_padding": ("output_padding", "out_padding", "adj")},
        (FIRST, SECOND, BIAS, "stride", "padding", "output_padding", "groups", "dilation"),
        is_transposed=True,
    ),
)


def convolution_named_by(parameters: Collection[str]) -> str | None:
    """Return the `op` of a kernel that has a parameter which only one kind of convolution has."""
    for kind in _KINDS:
        if any(name in parameters for names in kind.own_parameters.values() for name in names):
            return kind.name.format(2)
    return None


def _convolution(kind: _Kind, rank: int, declaration: Declaration) -> Operation:
    name, axes = kind.name.format(rank), ConvAxes(rank, kind.is_transposed, declaration.connections)
    conv_pass = kind.conv_pass(tensor_orders(declaration, rank))
    arrays = [
        Operand(
            role,
            OperandKind.OUTPUT if role == OUTPUT else OperandKind.FACTOR,
            names[0],
            names,
            shape=partial(conv_pass.array_shape, role),
            dtype=attrgetter(role),
        )
        for role, names in zip((FIRST, SECOND, OUTPUT), kind.array_names, strict=True)
    ]
    shapes = ConvShapes(
        declaration,
        axes,
        conv_pass.probe_sizes,
        result_size_is_implied=kind.is_a_layer,
        images_are_independent=kind.conv_pass is not WeightGradient,
    )
    interface = ConvInterface(
        name=name,
        declaration=declaration,
        axes=axes,
        conv_pass=conv_pass,
        labels={operand.role: operand.label for operand in arrays},
        parameter_names={**kind.own_parameters, **_GEOMETRY},
        usual_arguments=kind.usual_arguments,
        routes=tuple(word for word in declaration.paddings if word.lower() in PADDING_WORDS),
        conventions=partial(conventions, declaration, axes, kind.name),
    )
    epilogue = epilogue_for(declaration, arrays[-1], _bias(conv_pass))
    if not kind.is_a_layer:
        epilogue = tuple(stage for stage in epilogue if not stage.operands)
    return Operation(
        name=name,
        declaration=declaration,
        arrays=(*arrays, _CONNECTIONS) if axes.sparse else tuple(arrays),
        shapes=shapes,
        interface=interface,
        contraction=conv_pass,
        epilogue=epilogue,
        oracle=exact_oracle,
        generators=GENERATORS,
        explainers=(Explainer("geometry", misread_geometry, needs_smallest_case=True),),
        derivatives=_derivatives(conv_pass, shapes) if kind.is_a_layer else {},
    )


_CONNECTIONS = Operand(
    "connections",
    OperandKind.FIXED,
    "connections",
    ("connections", "color_indices"),
    shape=lambda shape: (shape["groups"], as_conv(shape).reads),
    dtype=lambda dtypes: DTYPES["i32"],
    is_strided=False,
    fixed_values=lambda shape: connections.table_of(as_conv(shape).forward),
)


def _bias(conv_pass: ConvPass) -> Addend:
    def along_channels(shape: Shape, values: Array) -> Array:
        in_usual_order = values.reshape(1, len(values), *[1] * as_conv(shape).axes.rank)
        return conv_pass.order(OUTPUT).outward(in_usual_order)

    operand = Operand(
        BIAS,
        OperandKind.OPTIONAL,
        "the bias",
        ("bias", "b", "biases"),
        shape=lambda shape: (shape["k"],),
        dtype=lambda dtypes: dtypes.c if dtypes.a.is_integer else dtypes.a,
        is_strided=False,
    )
    return Addend(operand, along_channels)


def _derivatives(layer: ConvPass, shapes: ConvShapes) -> dict[str, Derivative]:
    """Return the gradients of a layer. Those of a transposed one are the same passes, reversed."""

    def by_pass(conv_pass: type[ConvPass], upstream: str = FIRST) -> Derivative:
        gradient_shapes = replace(
            shapes, probe_sizes=conv_pass.probe_sizes, images_are_independent=False
        )
        return Derivative(conv_pass(layer.tensor_orders), gradient_shapes, upstream)

    def of_channel_sums(lanes: int, length: int, rest: int) -> dict[str, int]:
        return {"n": length, "c": lanes, "k": lanes, "pixels": 1}

    is_transposed = shapes.conv_axes.transposed
    of_addend = replace(shapes, probe_sizes=of_channel_sums, images_are_independent=False)
    derivatives = {
        FIRST: by_pass(Forward if is_transposed else InputGradient),
        SECOND: by_pass(WeightGradient, FIRST if is_transposed else SECOND),
        RESIDUAL: Derivative(Reduction(layer), of_addend, scalar=None),
    }
    if (channel_axis := layer.order(OUTPUT).declared.find("C")) >= 0:
        derivatives[BIAS] = Derivative(Reduction(layer, channel_axis), of_addend, scalar=None)
    return derivatives


# The builder for each value of `op`.
CONVOLUTIONS: dict[str, Callable[[Declaration], Operation]] = {
    kind.name.format(rank): partial(_convolution, kind, rank)
    for rank in (2, 1, 3)
    for kind in _KINDS
}
