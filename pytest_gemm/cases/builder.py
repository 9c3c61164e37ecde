"""Builds the cases of one kernel, and says which of them it must compute correctly."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from operator import le
from typing import Any

from pytest_gemm.cases.layouts import LayoutSelection
from pytest_gemm.cases.shapes import ShapeSelection
from pytest_gemm.kernels.binding import Binding
from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import OUTPUT, Aliasing, Case
from pytest_gemm.model.layouts import Layouts
from pytest_gemm.model.settings import Settings
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.operation import Operation


@dataclass(frozen=True)
class CaseBuilder:
    """A conformance test builds cases freely, and the suite keeps those that `admits` accepts."""

    operation: Operation
    arithmetic: Arithmetic
    binding: Binding
    settings: Settings
    shapes: ShapeSelection
    layouts: LayoutSelection
    roles: frozenset[str]  # the arguments that can be passed
    routes: frozenset[str]  # the other ways in which the kernel can be asked
    usual_output: str  # what C holds when the kernel must ignore it
    may_refuse_any: bool  # The kernel has not declared this kind of input at all.
    _takes_form: dict[tuple[Any, ...], bool] = field(default_factory=dict, init=False)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The values of `Case.output` to test. An optional output is both given and left out."""
        if OUTPUT not in self.roles:
            return ("absent",)
        return (self.usual_output,) if self.binding.needs_output else ("absent", self.usual_output)

    def at(self, shape: Shape, **changes: Any) -> Case:
        """Return the plainest case at a shape, with some fields changed."""
        beta = 1 if self.binding.result == "accumulates" else 0
        output = "poison" if changes.get("beta") else self.outputs[0]
        plain: dict[str, Any] = {"layouts": self.layouts.base, "beta": beta, "output": output}
        return Case(shape, **(plain | changes))

    @cached_property
    def smallest(self) -> Case | None:
        """A tiny case, far from any protected page. None if the kernel takes no shape at all."""
        counts = self.operation.counts
        shapes = sorted(self.shapes.of("first"), key=counts.multiply_adds)
        non_empty = [shape for shape in shapes if not counts.is_empty(shape)]
        return self.at((non_empty or shapes)[0]).with_all(placement="inside") if shapes else None

    def in_each_order(self, shape: Shape) -> list[Case]:
        """Return the plainest case, and then its factors in every other choice of memory orders."""
        plain = self.at(shape)
        return [plain, *(plain.but(layouts=layouts) for layouts in self._other_orders)]

    @cached_property
    def _other_orders(self) -> list[Layouts]:
        base, operands, every = self.layouts.base, self.operation.operands, []
        matrices = [role for role in operands.factors if not operands[role].is_vector]
        for orders in product(self.operation.interface.orders, repeat=len(matrices)):
            pairs = zip(matrices, orders, strict=True)
            changed = {role: base[role]._replace(order=order) for role, order in pairs}
            every.append(Layouts(base | changed))
        return [layouts for layouts in every if layouts != base]

    def with_each_optional(self, case: Case) -> list[Case]:
        """Return a case with each optional operand of the kernel in use, one at a time."""
        return [case.but(given=frozenset([role])) for role in sorted(self.layouts.optional_roles)]

    @cached_property
    def listed_transposes(self) -> list[Case]:
        """The cases that the transposed rows of a shapes file ask for.

        A kernel that takes an operand with its axes exchanged gets a transposed one row-major.
        """
        space, exchanged, cases = self.operation.shapes, self.operation.declaration.transposed, []
        for text, roles in self.settings.transposed.get(space.flag, ()):
            case = self.at(space.parse(text))
            for role in roles:
                case = case.with_one(role, order="row" if role in (exchanged or ()) else "col")
            if self.shapes.is_listed(case.shape):
                cases.append(case)
        return cases

    def admits(self, case: Case) -> bool:
        """Return whether the kernel has the parameters for a case, and has not excluded it."""
        form = case[case._fields.index("layouts") :]  # all but the shape and the data
        if form not in self._takes_form:
            self._takes_form[form] = self._has_parameters_for(case)
        return (
            self._takes_form[form]
            and case.data in self.operation.generators
            and self.shapes.accepts(case.shape)
            and (case.aliasing is None or self._can_alias(case, case.aliasing))
        )

    def _has_parameters_for(self, case: Case) -> bool:
        if case.output == "absent" and (self.binding.needs_output or case.beta):
            return False
        if "beta" not in self.roles and case.beta != (self.binding.result == "accumulates"):
            return False
        layouts, passed = self.layouts, self.layouts.passed(case)
        strided = (role for role in layouts.strided_roles if role in passed)
        return (
            self.roles.issuperset(passed)
            and (case.alpha == 1 or "alpha" in self.roles)
            and all(map(self._dtype_holds, (case.alpha, case.beta)))
            and all(layouts.allows(role, passed[role]) for role in strided)
            and (not case.route or case.route in self.routes)
        )

    def _dtype_holds(self, scalar: complex) -> bool:
        """Return whether alpha or beta can have this value in the kernel's dtype."""
        if scalar.imag:
            return self.arithmetic.is_complex
        if self.arithmetic.is_integer:
            is_unsigned = self.arithmetic.dtypes.c.is_unsigned
            return scalar.real % 1 == 0 and (scalar.real >= 0 or not is_unsigned)
        return True

    def _can_alias(self, case: Case, aliasing: Aliasing) -> bool:
        """Return whether two operands agree in dtype, shape and layout, and so can share memory."""
        operands, passed = self.operation.operands, self.layouts.passed(case)
        role, owner, dtypes = aliasing.role, aliasing.owner, self.arithmetic.dtypes
        if self.operation.gradient or operands.encoded or not passed.keys() >= {role, owner}:
            return False
        shapes = self.operation.counts.array_shapes(case.shape)
        part, whole = shapes[role], shapes[owner]
        if operands[role].dtype(dtypes) != operands[owner].dtype(dtypes) or len(part) != len(whole):
            return False
        layout, owner_layout = passed[role], passed[owner]
        if not aliasing.is_transposed:
            return layout == owner_layout and part == whole
        if aliasing.is_partial:
            is_within = len(part) == 2 and all(map(le, part, whole[::-1]))
            strides = layout.strides(part)
            return is_within and strides == owner_layout.strides(whole)[::-1] and min(strides) > 0
        is_opposite = layout.order != owner_layout.order and layout.spacing == owner_layout.spacing
        return is_opposite and part == (*whole[:-2], *whole[:-3:-1])

    @cached_property
    def _required_transposes(self) -> frozenset[Case]:
        return frozenset(case.with_all(placement="inside") for case in self.listed_transposes)

    def may_refuse(self, case: Case) -> bool:
        """Return whether a correct kernel may raise an exception instead of computing a case.

        Empty shapes and unusual layouts may be refused, unless they were declared or asked for.
        """
        operation, shape = self.operation, case.shape
        if self.may_refuse_any:
            return True
        if operation.counts.is_empty(shape) and shape not in (self.shapes.listed or ()):
            zeros = {axis for axis, size in shape.lengths.items() if not size}
            if zeros - operation.declaration.min_shape.keys():
                return True
        if (
            self.listed_transposes
            and case.with_all(placement="inside") in self._required_transposes
        ):
            return False
        if operation.interface.may_refuse(shape, case.route):
            return True
        return not all(map(self.layouts.is_restricted, self.layouts.unusual_roles(case)))
