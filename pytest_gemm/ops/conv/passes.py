"""The forward pass, its gradients and its transpose: their parameters, sums and lanes."""

from abc import abstractmethod
from math import prod

import numpy as np

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.formats import Array
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv import connections, lowering
from pytest_gemm.ops.conv.convolution import Convolution
from pytest_gemm.ops.conv.forms import PARAMETERS, geometry_of
from pytest_gemm.ops.conv.geometry import Geometry
from pytest_gemm.ops.conv.sizes import ROLES
from pytest_gemm.ops.operation import Factoring, MatrixProduct, Operand, Operation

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


def _size_names(*tensors: str) -> tuple[str, ...]:
    return tuple(f"{tensor}_{word}" for tensor in tensors for word in ("size", "shape", "sizes"))


def _any_beyond(axes: int, marks: Array) -> Array:
    return np.asarray(marks.any(axis=tuple(range(axes, marks.ndim))))


class _Filtering(Convolution):
    """A pass that slides the filters over `a`. Each channel of the result is one lane."""

    independent_axes = ("n",)

    @abstractmethod
    def _by_lane(self, geometry: Geometry, filters: Array) -> Array:
        """Filters as (lanes, shared places, taps…)."""

    @abstractmethod
    def _as_filters(self, geometry: Geometry, by_lane: Array) -> Array: ...

    @abstractmethod
    def _as_channels(self, geometry: Geometry, by_place: Array) -> Array:
        """From (image, run of channels, shared place, pixels…) to the channels of `a`."""

    def factorings(self, shape: Shape) -> list[Factoring]:
        geometry = geometry_of(shape)
        sizes, runs = geometry.tensor_sizes, geometry.groups // geometry.sharing
        n, channels, *pixels = sizes[self.tensors["a"]]
        lanes, shared = sizes[self.tensors["c"]][1], channels // runs

        def to_operands(anchor: Array, partner: Array) -> tuple[Array, Array]:
            by_place = np.moveaxis(partner.reshape(shared, n, runs, *pixels), 0, 2)
            filters = self._as_filters(geometry, anchor.reshape(lanes, shared, *geometry.taps))
            return self._outward(self._as_channels(geometry, by_place), filters)

        def by_lane(output: Array) -> Array:
            return self._order["c"].inward(output).swapaxes(0, 1).reshape(lanes, -1)

        counts = lanes, shared, prod(geometry.taps), n * runs * prod(pixels)
        return [Factoring(*counts, "b", to_operands, by_lane, mixes_rest=self.form.sparse)]

    def _touched(self, geometry: Geometry, a: Array, b: Array) -> Array:
        """A tap may meet padding, or an inserted zero, anywhere in its lane."""
        return _any_beyond(1, self._by_lane(geometry, b))[None]

    def _layer(self) -> list[Operand]:
        """The table of a pass that is called as a layer is."""
        bias = Operand(
            "bias",
            "the bias",
            ("bias", "b", "biases"),
            shape=lambda shape: (shape.k,),
            format=lambda formats: formats.c if formats.a.is_integer else formats.a,
            strided=False,
            adds=lambda values: self._order["c"].outward(self._over_the_pixels(values[None])),
        )
        factors = self._row("a", *_IMAGES), self._row("b", *_FILTERS)
        return [*factors, self._row("c", *_OUTPUT, "y"), bias, *self._table_of_connections()]


class Forward(_Filtering):
    named = "conv{}d"
    tensors = {"a": "x", "b": "w", "c": "y"}
    parameter_names = _GEOMETRY
    usual_arguments = ("a", "b", "bias", *PARAMETERS)

    def table(self) -> list[Operand]:
        return self._layer()

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        return {"channels": geometry_of(shape).reads, "taps": prod(geometry_of(shape).taps)}

    def probe_shape(self, lanes: int, length: int, rest: int) -> Shape:
        return self._pointwise(n=1, c=length, k=lanes, pixels=rest)

    def _by_lane(self, geometry: Geometry, filters: Array) -> Array:
        return filters

    def _as_filters(self, geometry: Geometry, by_lane: Array) -> Array:
        return by_lane

    def _as_channels(self, geometry: Geometry, by_place: Array) -> Array:
        images = by_place.reshape(geometry.tensor_sizes["x"])
        if not self.form.sparse:
            return images
        return images[:, np.argsort(connections.table_of(geometry).ravel()[: geometry.c])]

    def _lower(self, geometry: Geometry, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        return lowering.forward(geometry, self._gathered(geometry, a), b, multiply)

    def _other_names(self) -> list[str]:
        ranks = super()._other_names()
        transposed = [name.replace("conv", "conv_transpose") for name in (self.name, *ranks)]
        return ranks + ([] if self.form.sparse else transposed)

    def declaring(self, declaration: Declaration) -> Operation:
        return PASSES[declaration.op or self.name](declaration)


class InputGradient(_Filtering):
    named = "conv{}d_grad_input"
    tensors = {"a": "y", "b": "w", "c": "x"}
    parameter_names = {"size": _size_names("input", "x", "image"), **_GEOMETRY}
    usual_arguments: tuple[str, ...] = ("size", "b", "a", *PARAMETERS)

    def table(self) -> list[Operand]:
        output = self._row("c", "grad_input", *_OUTPUT, "dx", "diff_src")
        factors = self._row("a", *_GRADIENT), self._row("b", *_FILTERS)
        return [*factors, output, *self._table_of_connections()]

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        geometry = geometry_of(shape)
        count = geometry.k * geometry.sharing // geometry.groups
        return {"channels" if self.is_transposed else "filters": count, "taps": prod(geometry.taps)}

    def probe_shape(self, lanes: int, length: int, rest: int) -> Shape:
        return self._pointwise(n=1, c=lanes, k=length, pixels=rest)

    def _by_lane(self, geometry: Geometry, filters: Array) -> Array:
        swapped = lowering.swap_channels(filters, geometry.groups)
        if not self.form.sparse:
            return swapped
        copies = connections.by_channel(geometry, swapped[None])
        return copies.reshape(geometry.c, -1, *geometry.taps)

    def _as_filters(self, geometry: Geometry, by_lane: Array) -> Array:
        if self.form.sparse:
            copies = by_lane.reshape(geometry.c, geometry.sharing, -1, *geometry.taps)
            channels = connections.table_of(geometry).ravel()
            by_lane = copies[channels, np.arange(len(channels)) // geometry.c]
        return lowering.swap_channels(by_lane, geometry.groups)

    def _as_channels(self, geometry: Geometry, by_place: Array) -> Array:
        n, runs, shared = by_place.shape[:3]
        sizes = n, runs, geometry.sharing, shared // geometry.sharing, prod(geometry.outputs)
        return by_place.reshape(sizes).swapaxes(1, 2).reshape(geometry.tensor_sizes["y"])

    def _lower(self, geometry: Geometry, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        result = lowering.input_gradient(geometry, a, b, multiply)
        if not self.form.sparse:
            return result
        return np.asarray(connections.by_channel(geometry, result).sum(axis=2))


class Transposed(InputGradient):
    """The input gradient of a convolution, called as a layer of its own."""

    named = "conv_transpose{}d"
    is_transposed = True
    parameter_names = {**_GEOMETRY, "output_padding": ("output_padding", "out_padding", "adj")}
    usual_arguments = (
        "a",
        "b",
        "bias",
        "stride",
        "padding",
        "output_padding",
        "groups",
        "dilation",
    )

    def table(self) -> list[Operand]:
        return self._layer()


class WeightGradient(Convolution):
    """Each filter is one lane, and the gradient of its outputs is the anchor."""

    named = "conv{}d_grad_weight"
    tensors = {"a": "x", "b": "y", "c": "w"}
    parameter_names = {"size": _size_names("weight", "w", "filter"), **_GEOMETRY}
    usual_arguments = ("a", "size", "b", *PARAMETERS)

    def table(self) -> list[Operand]:
        output = self._row("c", "grad_weight", *_OUTPUT, "dw", "diff_weights")
        factors = self._row("a", *_IMAGES), self._row("b", *_GRADIENT)
        return [*factors, output, *self._table_of_connections()]

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        return {"batch": shape.n, "pixels": prod(geometry_of(shape).outputs)}

    def factorings(self, shape: Shape) -> list[Factoring]:
        geometry = geometry_of(shape)
        n, c, k = geometry[:3]

        def to_operands(anchor: Array, partner: Array) -> tuple[Array, Array]:
            gradient = anchor.reshape(k, n, *geometry.outputs).swapaxes(0, 1)
            return self._outward(partner.reshape(geometry.tensor_sizes["x"]), gradient)

        def by_lane(output: Array) -> Array:
            return self._order["c"].inward(output).reshape(k, -1)

        inner, rest = prod(geometry.outputs), c * prod(geometry.pixels)
        return [Factoring(k, n, inner, rest, "b", to_operands, by_lane)]

    def probe_shape(self, lanes: int, length: int, rest: int) -> Shape:
        return self._pointwise(n=length, c=rest, k=lanes, pixels=1)

    def first_rows(self, shape: Shape, count: int) -> None:
        """The batch is summed over, so no part of the result belongs to one image."""

    def _lower(self, geometry: Geometry, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        return lowering.weight_gradient(geometry, self._gathered(geometry, a), b, multiply)

    def _touched(self, geometry: Geometry, a: Array, b: Array) -> Array:
        """A gradient may meet padding at any tap, and a pixel the zeros that a stride inserts."""
        filters = _any_beyond(1, b.swapaxes(0, 1))[:, None]
        if all(one.stride == 1 for one in geometry.directions):
            return filters
        channels = _any_beyond(1, self._gathered(geometry, a).swapaxes(0, 1))
        by_group = channels.reshape(geometry.groups, -1)
        return np.asarray(filters | np.repeat(by_group, geometry.k // geometry.groups, axis=0))


PASSES: dict[str, type[Convolution]] = {
    kind.named.format(rank): kind
    for rank in (2, 1, 3)
    for kind in (Forward, InputGradient, WeightGradient, Transposed)
}
