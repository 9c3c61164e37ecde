"""How a convolution kernel is told its stride, padding, dilation, groups and sizes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pytest_gemm.model.case import FIRST, OUTPUT, SECOND
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.ops.conv import call_syntax
from pytest_gemm.ops.conv.axes import ConvAxes
from pytest_gemm.ops.conv.passes import ConvPass
from pytest_gemm.ops.conv.shape import ConvShape, as_conv
from pytest_gemm.ops.conv.sizes import ROLES, roles_by_name, values_by_role
from pytest_gemm.ops.interface import Clues, Interface


@dataclass(frozen=True, kw_only=True)
class ConvInterface(Interface):
    name: str  # of the operation
    declaration: Declaration
    axes: ConvAxes
    conv_pass: ConvPass
    labels: dict[str, str]  # of the two factors and the output
    orders: tuple[str, ...] = ("row", "channels_last")

    def arguments(self, shape: Shape, takes_tuples: bool, route: str = "") -> dict[str, Any]:
        conv = as_conv(shape)
        values = call_syntax.in_full(conv)
        if not takes_tuples:
            values = {name: np.ravel(value)[0].item() for name, value in values.items()}
        return {
            **values,
            **values_by_role(conv),
            "padding": self._padding(conv, takes_tuples, route),
            "size": self.conv_pass.array_shape(OUTPUT, shape),
        }

    def _padding(self, shape: ConvShape, takes_tuples: bool, route: str) -> Any:
        """Return the padding by name if the route says so, or if the kernel takes no other form."""
        sides, declared = call_syntax.in_full(shape)["padding"], self.declaration.paddings
        words = [word for word in self.routes if call_syntax.is_padded_as(word, shape)]
        if route in words:
            return route
        befores = tuple(before for before, _ in sides)
        is_even = all(before == after >= 0 for before, after in sides)
        can_be_numbers = takes_tuples or not words or len(set(befores)) == 1
        if is_even and "symmetric" in declared and can_be_numbers:
            return befores if takes_tuples else befores[0]
        if words and "asymmetric" not in declared:
            return max(words)  # "valid", where both would do
        return sides

    def shape_of(self, a: Array, b: Array, **keywords: Any) -> Shape:
        given, sizes = {FIRST: a.shape, SECOND: b.shape}, {}
        if "size" in self.parameter_names:
            if (name := self.parameter_names["size"][0]) not in keywords:
                raise ValueError(f"{self.name} needs {name}")
            given[OUTPUT] = tuple(keywords.pop(name))
        for role, array_shape in given.items():
            order = self.conv_pass.order(role)
            if len(array_shape) != (rank := len(order.declared)):
                raise ValueError(
                    f"{self.labels[role]} must be {rank}-D, not of shape {array_shape}"
                )
            sizes[self.conv_pass.tensors[role]] = order.inward_sizes(array_shape)
        images = sizes["y" if self.axes.transposed else "x"]
        shape = call_syntax.from_call(self.axes, images, sizes["w"], **keywords)
        for role, array_shape in given.items():
            if array_shape != (expected := self.conv_pass.array_shape(role, shape)):
                label = self.labels[role]
                raise ValueError(f"{label} has shape {array_shape}, where {expected} would fit")
        return shape

    def keywords(self, shape: Shape) -> dict[str, Any]:
        return {
            self.parameter_names[role][0]: value
            for role, value in self.arguments(shape, takes_tuples=True).items()
            if role in self.parameter_names and role not in ROLES
        }

    def converted(self, role: str, values: Array, source: Self) -> Array:
        if role not in self.conv_pass.tensors:
            return values
        wanted, given = self.conv_pass.order(role), source.conv_pass.order(role)
        if wanted == given:
            return values
        return np.ascontiguousarray(wanted.outward(given.inward(values)))

    def roles_of_numbers(self, names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
        return roles_by_name(names, taken)

    def shape_for_route(self, shape: Shape, route: str) -> Shape:
        return as_conv(shape).padded_by_name(route)

    def may_refuse(self, shape: Shape, route: str) -> bool:
        """PyTorch has no "same" padding with a stride."""
        conv = as_conv(shape)
        is_same = str(self._padding(conv, True, route)).lower() == "same"
        return is_same and any(direction.stride > 1 for direction in conv.directions)

    def variants(self, clues: Clues) -> Iterator[Variant]:
        """Yield the other ways in which PyTorch's convolution may be called."""
        declared = clues.declared_keys
        has_geometry = not clues.roles.isdisjoint(("stride", "padding", "dilation"))
        if has_geometry and clues.takes_tuples and "scalar_geometry" not in declared:
            yield _variant("scalar_geometry=true", "scalar_geometry=false")

        words = [word for word in clues.words if word in ("same", "valid", "SAME", "VALID")]
        is_open = "paddings" not in declared and self.declaration.paddings == ("symmetric",)
        if words and "padding" in clues.roles and is_open:
            max_shape = ""
            if "same" in words:  # Libraries disagree on its stride. "SAME" is always TensorFlow's.
                limits = {**self.declaration.max_shape, "stride": 1}.items()
                max_shape = "max_shape=" + ",".join(f"{axis}:{size}" for axis, size in limits)
            yield _variant(f"paddings=symmetric,{','.join(words)}", "paddings=symmetric", max_shape)

        if clues.inspects_rank:
            if "order" not in declared:
                yield _variant("order=CHW", "order=NCHW")
            for other in self.conventions():
                if other.is_adopted and "op" in other.keys:
                    yield _variant(other.declaration, f"op={self.name}")


def _variant(label: str, opt_out: str, more_keys: str = "") -> Variant:
    meanings = (f"{label} {more_keys}",)
    return Variant(Varies.CONVENTION, opt_out, label, meanings=meanings, is_a_guess=True)
