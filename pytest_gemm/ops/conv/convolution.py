"""What the passes share, in every rank."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from math import prod
from operator import attrgetter
from random import Random
from typing import Any, ClassVar, Self

import numpy as np

from pytest_gemm.model.declaration import PADDING_WORDS, Declaration
from pytest_gemm.model.formats import FORMATS, Array
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import ArrayShape, Limits, Shape
from pytest_gemm.ops.conv import (
    arguments,
    catalogue,
    connections,
    conventions,
    mistakes,
    ranks,
    workloads,
)
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from pytest_gemm.ops.conv.forms import DEFAULTS, Form, directions, flaw, form_of, geometry_of
from pytest_gemm.ops.conv.geometry import SINGLE, Geometry
from pytest_gemm.ops.conv.limits import limits_for
from pytest_gemm.ops.conv.orders import TensorOrder, tensor_orders
from pytest_gemm.ops.conv.quantities import quantities_of
from pytest_gemm.ops.conv.sizes import ROLES, roles_by_name, values_by_role
from pytest_gemm.ops.operation import (
    Convention,
    Experiments,
    MatrixProduct,
    Operand,
    Operation,
)

_SIZE_PARAMETERS = {"x": "input_size", "w": "weight_size"}
_SMALLEST_TAIL = 5  # a block of 4, and one more


class Convolution(Operation):
    """Takes and gives tensors in the declared orders. Its abstract methods use the usual ones."""

    flag = "conv"
    orders = ("row", "channels_last")
    telling_shapes = "with every tap and stride in use"
    lowered_as = "im2col on {}"
    named: ClassVar[str]  # with {} for the rank
    tensors: ClassVar[dict[str, str]]  # which of x, w and y each role is
    is_transposed: ClassVar[bool] = False

    def __init__(self, declaration: Declaration) -> None:
        rank = int(re.sub(r"\D", "", declaration.op or "") or 2)
        own = Form(rank, self.is_transposed, declaration.connections)
        self.form: Form = getattr(self.forward, "form", own)
        self.name, self.axes = self.named.format(self.form.rank), self.form.fields
        self.parameter_axes = tuple(one for one in self.axes if one not in self.form.size_axes)
        self.plane = self.form.size_axes[-2:] if self.form.rank > 1 else ("n", "w")
        super().__init__(declaration)

    @abstractmethod
    def _lower(self, geometry: Geometry, a: Array, b: Array, multiply: MatrixProduct) -> Array: ...

    @abstractmethod
    def _touched(self, geometry: Geometry, a: Array, b: Array) -> Array:
        """`may_be_touched`, on the result's first two axes, in a form that broadcasts."""

    @cached_property
    def _order(self) -> dict[str, TensorOrder]:
        by_tensor = tensor_orders(self.declaration, self.form.rank)
        return {role: by_tensor[tensor] for role, tensor in self.tensors.items()}

    def _row(self, role: str, *names: str) -> Operand:
        """For a factor or the output. Messages use the first of its names."""

        def sizes(shape: Shape) -> ArrayShape:
            usual = geometry_of(shape).tensor_sizes[self.tensors[role]]
            return self._order[role].outward_sizes(usual)

        return Operand(role, names[0], names, sizes, attrgetter(role))

    def _table_of_connections(self) -> list[Operand]:
        row = Operand(
            "connections",
            "connections",
            ("connections", "color_indices"),
            shape=lambda shape: (shape.groups, geometry_of(shape).reads),
            format=lambda formats: FORMATS["i32"],
            strided=False,
            derived=lambda shape: connections.table_of(geometry_of(shape)),
        )
        return [row] if self.form.sparse else []

    def _gathered(self, geometry: Geometry, images: Array) -> Array:
        return connections.gathered(geometry, images) if self.form.sparse else images

    def _inward(self, a: Array, b: Array) -> tuple[Array, Array]:
        return self._order["a"].inward(a), self._order["b"].inward(b)

    def _outward(self, a: Array, b: Array) -> tuple[Array, Array]:
        return self._order["a"].outward(a), self._order["b"].outward(b)

    def _over_the_pixels(self, values: Array) -> Array:
        return values.reshape(*values.shape, *[1] * self.form.rank)

    def bias_axis(self) -> int:
        return self._order["c"].declared.index("C")

    def work(self, shape: Shape) -> int:
        return geometry_of(shape).work

    def footprint(self, shape: Shape) -> int:
        """With the images padded, and their windows unrolled."""
        geometry = geometry_of(shape)
        padded = prod(max(one.window + one.travel, one.stride) for one in geometry.directions)
        unrolled = prod(geometry.outputs) * prod(geometry.taps)
        return self.elements(shape) + geometry.n * geometry.c * (padded + unrolled)

    def contract(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        if self.is_empty(shape):
            dtype = multiply(np.zeros((1, 1), a.dtype), np.zeros((1, 1), b.dtype)).dtype
            return np.zeros(self.operand_shapes(shape)["c"], dtype)
        result = self._lower(geometry_of(shape), *self._inward(a, b), multiply)
        return self._order["c"].outward(result)

    def may_be_touched(self, shape: Shape, a: Array, b: Array) -> Array | bool:
        geometry = geometry_of(shape)
        touched = self._over_the_pixels(self._touched(geometry, *self._inward(a, b)))
        sizes = geometry.tensor_sizes[self.tensors["c"]]
        return self._order["c"].outward(np.broadcast_to(touched, sizes))

    @property
    def timed_shapes(self) -> dict[str, tuple[str, ...]]:
        return {
            name: tuple(map(str, ranks.carried(self.form, "layers", map(parse_descriptor, texts))))
            for name, texts in catalogue.TIMED.items()
        }

    def catalogue(self, name: str, level: Level) -> list[Shape]:
        return ranks.carried(self.form, name, catalogue.CATALOGUES[name](level))

    def random_shape(self, pick: Callable[[int, int], int]) -> Shape:
        shape = catalogue.random_shape(pick)
        return ranks.one_like(self.form, shape, sum(shape))

    def shape_anywhere(self, rng: Random, like: Shape = None) -> Shape:
        shape = workloads.anywhere(rng)
        return ranks.one_like(self.form, shape, sum(shape))

    def _pointwise(self, n: int, c: int, k: int, pixels: int) -> Shape:
        directions = *[SINGLE] * (self.form.rank - 1), SINGLE._replace(pixels=pixels)
        return self.form.shape(Geometry(n, c, k, directions))

    def parse_shape(self, text: str) -> Shape:
        return parse_descriptor(text, self.form)

    def shape_of(self, a: Array, b: Array, **parameters: Any) -> Shape:
        given = {"a": a.shape, "b": b.shape}
        if not self.is_transposed and (name := _SIZE_PARAMETERS.get(self.tensors["c"])):
            if name not in parameters:
                raise ValueError(f"{self.name} needs {name}")
            given["c"] = tuple(parameters.pop(name))
        sizes = {}
        for role, declared in given.items():
            if len(declared) != (axes := len(self._order[role].declared)):
                raise ValueError(f"{self.labels[role]} must be {axes}-D, not of shape {declared}")
            sizes[self.tensors[role]] = self._order[role].inward_sizes(declared)
        images = sizes["y" if self.is_transposed else "x"]
        shape = arguments.from_call(self.form, images, sizes["w"], **parameters)
        expected = self.operand_shapes(shape)
        for role, declared in given.items():
            if declared != expected[role]:
                raise ValueError(
                    f"{self.labels[role]} has shape {declared}, where {expected[role]} would fit"
                )
        return shape

    def describe(self, shape: Shape) -> str:
        sizes, orders = (
            geometry_of(shape).tensor_sizes,
            tensor_orders(self.declaration, self.form.rank),
        )
        tensors = "yw" if self.form.transposed else "xw"
        images, filters = (orders[tensor].describe(sizes[tensor]) for tensor in tensors)
        words = [f"images {images}", f"filters {filters}", *arguments.describe_parameters(shape)]
        return ", ".join(words)

    def first_rows(self, shape: Shape, count: int) -> Shape | None:
        return shape._replace(n=count)

    def other_geometry(self, shape: Shape) -> dict[str, int]:
        steps = dict.fromkeys(self.form.each("dilation"), 2)
        for axes in self.form.axes:
            steps |= dict.fromkeys((axes.before, axes.after), getattr(shape, axes.taps) - 1)
        return {axis: getattr(shape, axis) + step for axis, step in steps.items()}

    @cached_property
    def routes(self) -> tuple[str, ...]:
        return tuple(word for word in self.declaration.paddings if word.lower() in PADDING_WORDS)

    def by_route(self, shape: Shape, route: str) -> Shape:
        return self.form.shape(geometry_of(shape).padded_by_name(route))

    def may_refuse(self, shape: Shape, route: str) -> bool:
        """PyTorch has no "same" with a stride."""
        is_same = str(self._padding(shape, True, route)).lower() == "same"
        return is_same and any(one.stride > 1 for one in directions(shape))

    def parameters(self, shape: Shape, pairs: bool, route: str = "") -> dict[str, Any]:
        values = arguments.in_full(shape)
        if not pairs:
            values = {name: np.ravel(value)[0].item() for name, value in values.items()}
        return (
            values
            | values_by_role(shape)
            | {
                "padding": self._padding(shape, pairs, route),
                "size": self.operand_shapes(shape)["c"],
            }
        )

    def roles_of_numbers(self, names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
        return roles_by_name(names, taken)

    def _padding(self, shape: Shape, pairs: bool, route: str) -> Any:
        """By name if the route says so, or if the kernel takes it in no other way."""
        sides, declared = arguments.in_full(shape)["padding"], self.declaration.paddings
        words = [word for word in self.routes if arguments.is_padded_as(word, shape)]
        if route in words:
            return route
        befores = tuple(before for before, _ in sides)
        is_even = all(before == after >= 0 for before, after in sides)
        if is_even and "symmetric" in declared and (pairs or not words or len(set(befores)) == 1):
            return befores if pairs else befores[0]
        if words and "asymmetric" not in declared:
            return max(words)  # "valid", where both would do
        return sides

    def limits(self, roles: Collection[str], pairs: bool = True) -> Limits:
        is_forward = self.tensors["c"] == "y" or self.is_transposed
        knows_size = is_forward or "size" in roles or "c" in roles
        return limits_for(self.form, self.declaration, roles, pairs, knows_size)

    def is_possible(self, shape: Shape) -> bool:
        return form_of(shape) == self.form and flaw(shape) is None

    def keywords(self, shape: Shape) -> dict[str, Any]:
        given = self.parameters(shape, pairs=True).items()
        return {
            self.synonyms[role][0]: value
            for role, value in given
            if role in self.synonyms and role not in ROLES
        }

    def converted(self, role: str, values: Array, source: Self) -> Array:
        if self._order.get(role) == source._order.get(role):
            return values
        return np.ascontiguousarray(self._order[role].outward(source._order[role].inward(values)))

    def shrunk(self, shape: Shape, axes: Collection[str], size: int) -> Shape:
        smaller = super().shrunk(shape, axes, size)
        if "sharing" in axes:
            groups = shape.groups // shape.sharing * size
            return smaller._replace(groups=groups, k=shape.k // shape.groups * groups)
        if "groups" not in axes:
            return smaller
        c = shape.c * size // shape.groups
        return smaller._replace(c=c, k=shape.k // shape.groups * size)

    def quantities(self, shape: Shape) -> dict[str, int]:
        return super().quantities(shape) | quantities_of(shape)

    def mirrored(self, shape: Shape) -> Shape:
        geometry = geometry_of(shape)
        return self.form.shape(geometry._replace(directions=geometry.directions[::-1]))

    def is_telling(self, shape: Shape) -> bool:
        return bool(shape.n) and all(one.is_in_full_use for one in directions(shape))

    def extents(self, shape: Shape) -> tuple[int, ...]:
        geometry = geometry_of(shape)
        unread = prod(geometry.pixels) // max(prod(geometry.outputs), 1)
        per_group = geometry.reads, geometry.k // shape.groups
        return shape.n, shape.groups, *per_group, *geometry.outputs, prod(geometry.taps), unread

    def smallest(self, axis: str) -> int:
        return 0 if axis in self.form.each("before", "after", "extra") else 1

    def has_geometry(self, shape: Shape) -> bool:
        return bool(arguments.describe_parameters(shape))

    def is_about_geometry(self, smallest: Shape, is_ragged: bool) -> bool:
        is_tiny = max(self.lengths(smallest).values()) < _SMALLEST_TAIL
        needs_taps = prod(geometry_of(smallest).taps) > 1 and not is_ragged
        return self.has_geometry(smallest) or is_tiny or needs_taps

    def misread_geometry(self, smallest: Shape, experiments: Experiments) -> str | None:
        return mistakes.misread_geometry(self, smallest, experiments)

    def simpler_geometries(self) -> list[dict[str, int]]:
        # Output padding comes first, since ruling out strides would hide its faults too.
        names = sorted(self.form.parameters, key=lambda name: name != "output_padding")
        return [{name: DEFAULTS[name]} for name in names]

    def other_conventions(self) -> Iterator[Convention]:
        declared = self.declaration
        for name in () if declared.op else self._other_names():
            yield Convention({"op": name}, f"it is a {name}", is_adopted=True)
        if declared.paddings == Declaration.paddings and not self.is_transposed:
            for words in ("same,valid", "SAME,VALID"):
                yield Convention(
                    {"paddings": words},
                    "it takes padding by name",
                    is_adopted=True,
                    changes_types=True,
                )
        yield from conventions.suggested(declared, self.form, self.named)

    def _other_names(self) -> list[str]:
        """Those whose order of axes can be the declared one."""
        orders = self.declaration.order + self.declaration.filter_order
        return [self.named.format(rank) for rank in (1, 3) if not re.search("H(?!W)", orders)]

    def why_nothing_fits(self) -> Iterator[tuple[str, dict[str, str]]]:
        for paddings in ("asymmetric", "negative", "asymmetric,negative"):
            yield "if it takes such padding", {"paddings": paddings}
