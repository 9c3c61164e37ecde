"""The shapes of one kind of convolution."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from math import prod
from random import Random

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Limits, Shape
from pytest_gemm.ops.conv import catalogue, ranks, workloads
from pytest_gemm.ops.conv.axes import DEFAULTS, ConvAxes
from pytest_gemm.ops.conv.call_syntax import describe_parameters
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from pytest_gemm.ops.conv.limits import limits_for
from pytest_gemm.ops.conv.orders import tensor_orders
from pytest_gemm.ops.conv.quantities import quantities_of
from pytest_gemm.ops.conv.shape import SINGLE, ConvShape, Direction, as_conv, conv_shape
from pytest_gemm.ops.shape_space import AxisRoles, Catalogue, ShapeSpace


@dataclass(frozen=True)
class ConvShapes(ShapeSpace):
    declaration: Declaration
    conv_axes: ConvAxes
    probe_sizes: Callable[[int, int, int], dict[str, int]]  # as in `ConvPass`
    result_size_is_implied: bool  # by the factors, as it is in a forward pass
    images_are_independent: bool  # They are not where the batch is summed over.

    flag = "conv"

    @cached_property
    def axes(self) -> AxisRoles:
        conv_axes = self.conv_axes
        first, second = conv_axes.lengths[-2:] if conv_axes.rank > 1 else ("n", "w")
        # Output padding comes first, since ruling out strides would hide its bugs too.
        parameters = sorted(conv_axes.parameters, key=lambda name: name != "output_padding")
        return AxisRoles(
            conv_axes.names,
            (first, second),
            independent=("n",) if self.images_are_independent else (),
            batch_invariant="n" if self.images_are_independent else None,
            geometry=tuple(axis for axis in conv_axes.names if axis not in conv_axes.lengths),
            geometry_defaults={name: DEFAULTS[name] for name in parameters},
            non_degenerate="with every tap and stride in use",
        )

    def parse(self, text: str) -> Shape:
        return parse_descriptor(text, self.conv_axes)

    def describe(self, shape: Shape) -> str:
        sizes = as_conv(shape).tensor_sizes
        orders = tensor_orders(self.declaration, self.conv_axes.rank)
        tensors = "yw" if self.conv_axes.transposed else "xw"
        images, filters = (orders[tensor].describe(sizes[tensor]) for tensor in tensors)
        parameters = describe_parameters(as_conv(shape))
        return ", ".join([f"images {images}", f"filters {filters}", *parameters])

    def is_possible(self, shape: Shape) -> bool:
        return isinstance(shape, ConvShape) and shape.axes == self.conv_axes and not shape.flaw()

    def limits(self, roles: Collection[str], takes_tuples: bool = True) -> Limits:
        knows_size = self.result_size_is_implied or "size" in roles or "c" in roles
        return limits_for(self.conv_axes, self.declaration, roles, takes_tuples, knows_size)

    def catalogue(self, name: Catalogue, level: Level) -> list[Shape]:
        listed = catalogue.CATALOGUES[name](level) if name in catalogue.CATALOGUES else ()
        return ranks.convert_catalogue(self.conv_axes, name, listed)

    def timed(self) -> dict[str, list[Shape]]:
        return {
            name: ranks.convert_catalogue(self.conv_axes, "layers", map(parse_descriptor, texts))
            for name, texts in catalogue.TIMED.items()
        }

    def draw(self, rng: Random, like: Shape | None = None) -> Shape:
        return ranks.convert_random_shape(self.conv_axes, workloads.anywhere(rng))

    def probe(self, lanes: int, length: int, rest: int) -> Shape:
        sizes = self.probe_sizes(lanes, length, rest)
        directions = *[SINGLE] * (self.conv_axes.rank - 1), Direction(sizes["pixels"], taps=1)
        return conv_shape(self.conv_axes, sizes, directions)

    def quantities(self, shape: Shape) -> dict[str, int]:
        return {**shape.sizes, **quantities_of(as_conv(shape))}

    def loop_extents(self, shape: Shape) -> tuple[int, ...]:
        forward = as_conv(shape).forward
        skipped_pixels = prod(forward.pixels) // max(prod(forward.outputs), 1)
        per_group = forward.reads, forward.k // forward.groups
        return (
            forward.n,
            forward.groups,
            *per_group,
            *forward.outputs,
            prod(forward.taps),
            skipped_pixels,
        )
