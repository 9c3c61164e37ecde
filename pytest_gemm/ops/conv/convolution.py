"""What the three passes share."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import product
from operator import attrgetter
from random import Random
from typing import Any, ClassVar, Self

import numpy as np

from pytest_gemm.model.formats import Array
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import ArrayShape, Limits, Shape
from pytest_gemm.ops.conv import catalogue, geometry, mistakes, workloads
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from pytest_gemm.ops.conv.geometry import ConvShape, TensorOrder, tensor_orders, tensor_sizes
from pytest_gemm.ops.conv.limits import limits_for
from pytest_gemm.ops.operation import Convention, Experiments, MatrixProduct, Operand, Operation

_SIZE_PARAMETERS = {"x": "input_size", "w": "weight_size"}
_SMALLEST_TAIL = 5  # a block of 4, and one more
_TENSOR_ORDERS = ("NCHW", "NHWC", "CNHW", "CHWN")
_FILTER_ORDERS = ("OIHW", "OHWI", "HWIO", "IHWO", "IOHW")


class Convolution(Operation):
    """Takes and gives tensors in the declared orders. Its abstract methods use NCHW and OIHW."""

    flag = "conv"
    axes = ConvShape._fields
    parameter_axes = tuple(axis for axis in axes if axis not in catalogue.SIZE_AXES)
    plane = ("h", "w")
    orders = ("row", "channels_last")
    timed_shapes = catalogue.TIMED
    telling_shapes = "with every tap and stride in use"
    lowered_as = "im2col on {}"
    tensors: ClassVar[dict[str, str]]  # which of x, w and y each role is

    @abstractmethod
    def _lower(self, shape: ConvShape, a: Array, b: Array, multiply: MatrixProduct) -> Array: ...

    @abstractmethod
    def _touched(self, shape: ConvShape, a: Array, b: Array) -> Array:
        """`may_be_touched`, in a form that broadcasts against the result."""

    @cached_property
    def _order(self) -> dict[str, TensorOrder]:
        by_tensor = tensor_orders(self.declaration)
        return {role: by_tensor[tensor] for role, tensor in self.tensors.items()}

    def _row(self, role: str, *names: str) -> Operand:
        """For a factor or the output. Messages use the first of its names."""

        def sizes(shape: ConvShape) -> ArrayShape:
            return self._order[role].outward_sizes(tensor_sizes(shape)[self.tensors[role]])

        return Operand(role, names[0], names, sizes, attrgetter(role))

    def _inward(self, a: Array, b: Array) -> tuple[Array, Array]:
        return self._order["a"].inward(a), self._order["b"].inward(b)

    def _outward(self, a: Array, b: Array) -> tuple[Array, Array]:
        return self._order["a"].outward(a), self._order["b"].outward(b)

    def work(self, shape: ConvShape) -> int:
        """The same in every pass: the zeros that a stride inserts do not count."""
        return (
            shape.n
            * shape.k
            * shape.out_h
            * shape.out_w
            * shape.c
            // shape.groups
            * shape.r
            * shape.s
        )

    def contract(self, shape: ConvShape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        if self.is_empty(shape):
            dtype = multiply(np.zeros((1, 1), a.dtype), np.zeros((1, 1), b.dtype)).dtype
            return np.zeros(self.operand_shapes(shape)["c"], dtype)
        return self._order["c"].outward(self._lower(shape, *self._inward(a, b), multiply))

    def may_be_touched(self, shape: ConvShape, a: Array, b: Array) -> Array | bool:
        touched = self._touched(shape, *self._inward(a, b))
        sizes = tensor_sizes(shape)[self.tensors["c"]]
        return self._order["c"].outward(np.broadcast_to(touched, sizes))

    def catalogue(self, name: str, level: Level) -> list[Shape]:
        return list(catalogue.CATALOGUES[name](level))

    def random_shape(self, pick: Callable[[int, int], int]) -> ConvShape:
        return catalogue.random_shape(pick)

    def shape_anywhere(self, rng: Random, like: Shape = None) -> ConvShape:
        return workloads.anywhere(rng)

    def parse_shape(self, text: str) -> ConvShape:
        return parse_descriptor(text)

    def shape_of(self, a: Array, b: Array, **parameters: Any) -> ConvShape:
        given = {"a": a.shape, "b": b.shape}
        if name := _SIZE_PARAMETERS.get(self.tensors["c"]):
            if name not in parameters:
                raise ValueError(f"{self.name} needs {name}")
            given["c"] = tuple(parameters.pop(name))
        sizes = {}
        for role, declared in given.items():
            if len(declared) != 4:
                raise ValueError(f"{self.labels[role]} must be 4-D, not of shape {declared}")
            sizes[self.tensors[role]] = self._order[role].inward_sizes(declared)
        shape = geometry.from_call(sizes["x"], sizes["w"], **parameters)
        expected = self.operand_shapes(shape)
        for role, declared in given.items():
            if declared != expected[role]:
                raise ValueError(
                    f"{self.labels[role]} has shape {declared}, where {expected[role]} would fit"
                )
        return shape

    def describe(self, shape: ConvShape) -> str:
        sizes, orders = tensor_sizes(shape), tensor_orders(self.declaration)
        images, filters = (orders[tensor].describe(sizes[tensor]) for tensor in "xw")
        words = [f"images {images}", f"filters {filters}", *geometry.describe_parameters(shape)]
        return ", ".join(words)

    def first_rows(self, shape: ConvShape, count: int) -> ConvShape | None:
        return shape._replace(n=count)

    def other_geometry(self, shape: ConvShape) -> dict[str, int]:
        down, across = shape.r - 1, shape.s - 1
        steps = {"top": down, "bottom": down, "left": across, "right": across}
        steps |= {"dilation_h": 2, "dilation_w": 2}
        return {axis: getattr(shape, axis) + step for axis, step in steps.items()}

    def parameters(self, shape: ConvShape, pairs: bool) -> dict[str, Any]:
        values = geometry.arguments(shape)
        if not pairs:
            values |= {"stride": shape.stride_h, "dilation": shape.dilation_h}
        symmetric = shape.top == shape.bottom >= 0 and shape.left == shape.right >= 0
        if symmetric and "symmetric" in self.declaration.paddings:
            values["padding"] = (shape.top, shape.left) if pairs else shape.top
        return values | {"size": self.operand_shapes(shape)["c"]}

    def limits(self, roles: Collection[str], pairs: bool = True) -> Limits:
        knows_result_size = self.tensors["c"] == "y" or "size" in roles or "c" in roles
        return limits_for(self.declaration, roles, pairs, knows_result_size)

    def is_possible(self, shape: ConvShape) -> bool:
        return geometry.flaw(shape) is None

    def keywords(self, shape: ConvShape) -> dict[str, Any]:
        given = self.parameters(shape, pairs=True).items()
        return {self.synonyms[role][0]: value for role, value in given if role in self.synonyms}

    def converted(self, role: str, values: Array, source: Self) -> Array:
        if self._order.get(role) == source._order.get(role):
            return values
        return np.ascontiguousarray(self._order[role].outward(source._order[role].inward(values)))

    def shrunk(self, shape: ConvShape, axes: Collection[str], size: int) -> ConvShape:
        smaller: ConvShape = super().shrunk(shape, axes, size)
        if "groups" not in axes:
            return smaller
        return smaller._replace(c=shape.c // shape.groups * size, k=shape.k // shape.groups * size)

    def quantities(self, shape: ConvShape) -> dict[str, int]:
        sizes = super().quantities(shape)
        if shape.groups < 1 or min(shape.stride_h, shape.stride_w) < 1:
            return sizes
        down, across = geometry.directions(shape)
        pixels, taps, channels = (
            shape.out_h * shape.out_w,
            shape.r * shape.s,
            shape.c // shape.groups,
        )
        sides = [getattr(shape, side) for side in geometry.SIDES]
        return sizes | {
            "C/groups": channels,
            "K/groups": shape.k // shape.groups,
            "out_h": shape.out_h,
            "out_w": shape.out_w,
            "R·S": taps,
            "H·W": shape.h * shape.w,
            "out_h·out_w": pixels,
            "N·out_h·out_w": shape.n * pixels,
            "C/groups·R·S": channels * taps,
            "N·C·R·S·out_h·out_w": shape.n * shape.c * taps * pixels,
            "the larger stride": max(shape.stride_h, shape.stride_w),
            "the larger dilation": max(shape.dilation_h, shape.dilation_w),
            "the most padding": max(sides),
            "the least padding": min(sides),
            "window_h": down.window,
            "window_w": across.window,
            "rows left over": down.travel % down.stride,
            "columns left over": across.travel % across.stride,
        }

    def is_telling(self, shape: ConvShape) -> bool:
        return bool(shape.n) and all(one.is_in_full_use for one in geometry.directions(shape))

    def extents(self, shape: ConvShape) -> tuple[int, ...]:
        pixels = shape.out_h * shape.out_w
        unread = shape.h * shape.w // max(pixels, 1)
        per_group = shape.c // shape.groups, shape.k // shape.groups
        return (
            shape.n,
            shape.groups,
            *per_group,
            shape.out_h,
            shape.out_w,
            shape.r * shape.s,
            unread,
        )

    def smallest(self, axis: str) -> int:
        return 0 if axis in geometry.SIDES else 1

    def has_geometry(self, shape: ConvShape) -> bool:
        return bool(geometry.describe_parameters(shape))

    def is_about_geometry(self, smallest: ConvShape, is_ragged: bool) -> bool:
        is_tiny = max(self.lengths(smallest).values()) < _SMALLEST_TAIL
        needs_taps = smallest.r * smallest.s > 1 and not is_ragged
        return self.has_geometry(smallest) or is_tiny or needs_taps

    def misread_geometry(self, smallest: ConvShape, experiments: Experiments) -> str | None:
        return mistakes.misread_geometry(self, smallest, experiments)

    def simpler_geometries(self) -> list[dict[str, int]]:
        return [{name: usual} for name, usual in geometry.DEFAULTS.items()]

    def other_conventions(self) -> Iterator[Convention]:
        flip = not self.declaration.flip
        message = "it flips the filter" if flip else "it does not flip the filter"
        yield Convention({"flip": str(flip).lower()}, message, "geometry")
        for order, filters in product(_TENSOR_ORDERS, _FILTER_ORDERS):
            message = f"it is right for {order} tensors and {filters} filters"
            yield Convention({"order": order, "filter_order": filters}, message)

    def why_nothing_fits(self) -> Iterator[tuple[str, dict[str, str]]]:
        for paddings in ("asymmetric", "negative", "asymmetric,negative"):
            yield "if it takes such padding", {"paddings": paddings}
