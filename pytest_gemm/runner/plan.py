"""Builds cases for one kernel in one format, inside what it has declared."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from itertools import product
from operator import le
from typing import Any

from pytest_gemm.kernels.autodiff import bind_gradient
from pytest_gemm.kernels.binding import Binding
from pytest_gemm.kernels.kernel import Description, Dialect
from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import (
    FACTORS,
    FIRST,
    MODES,
    OUTPUT,
    PERIODIC,
    SECOND,
    Case,
)
from pytest_gemm.model.declaration import Declaration, includes
from pytest_gemm.model.declaration_syntax import parse_assignments, parse_declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.formats import ALL_FORMATS, Formats
from pytest_gemm.model.layouts import SPACINGS, Layout, Layouts
from pytest_gemm.model.settings import Level, Settings
from pytest_gemm.model.shapes import Constants, Limits, Shape, sizes_of
from pytest_gemm.model.variant import Variant
from pytest_gemm.ops import batch_form, gradient_of
from pytest_gemm.ops.operation import Operation

# The most elements that the operands of one case may have in all.
ELEMENT_CAPS = {Level.QUICK: 2**20, Level.STANDARD: 10**7, Level.THOROUGH: 2**25}


@dataclass(frozen=True)
class Plan:
    operation: Operation
    binding: Binding
    formats: Formats
    settings: Settings
    dialect: Dialect = Dialect()
    usual_order: str = "row"  # the base layout where none is declared
    usual_placement: str = "end"
    usual_output: str = "poison"  # what C holds when it is to be ignored
    constants: Constants = Constants()
    has_branches: bool = False  # in Python code of its own
    takes_pointers: bool = False
    has_a_backward: bool = False  # in sight in its code
    variant: Variant | None = None  # the undeclared input that this plan is a short pass of
    _known: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, kernel: Description, settings: Settings) -> "Plan":
        """In its first format, and its likeliest dialect."""
        formats = (kernel.operation.declaration.dtypes or ALL_FORMATS)[0]
        plan = cls(kernel.operation, kernel.binding, formats, settings, kernel.dialects[0])
        return plan.but(
            constants=kernel.constants,
            has_branches=bool(kernel.files_with_branches),
            has_a_backward=kernel.has_a_backward,
            takes_pointers=kernel.takes_pointers,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what it has worked out."""
        return Plan, tuple(getattr(self, one.name) for one in fields(self) if one.init)

    def but(self, **changes: Any) -> "Plan":
        return replace(self, **changes)

    def declaring(self, **keys: Any) -> "Plan":
        declaration = replace(self.operation.forward.declaration, **keys)
        return self.but(operation=self.operation.declaring(declaration))

    def differentiating(self, role: str) -> "Plan":
        gradient = gradient_of(self.operation, role, self.binding.needs_output)
        binding = bind_gradient(self.binding, gradient, self.dialect.arrays, self.has_a_backward)
        return self.but(operation=gradient, binding=binding)

    @property
    def name(self) -> str:
        """Its dtype, with any variant and gradient: what tells a kernel's suites apart."""
        if self.variant and self.variant.label:
            return f"{self.formats}-{self.variant.label}{self.suffix}"
        return self.formats.name + self.suffix

    @property
    def suffix(self) -> str:
        return f"-grad_{role}" if (role := self.operation.differentiates) else ""

    def assigning(self, declaration: str) -> "Plan":
        """As if these `KEY=VALUE` words had followed `--gemm-declare`."""
        keys = parse_assignments(declaration.split())
        declared = parse_declaration(keys)
        kept = (one for one in self.settings.declared if re.split("[.=]", one)[0] not in keys)
        settings = replace(self.settings, declared=(*kept, *declaration.split()))
        return self.declaring(**{key: getattr(declared, key) for key in keys}).but(
            settings=settings
        )

    def at(self, level: Level) -> "Plan":
        return self.but(settings=replace(self.settings, level=level))

    @cached_property
    def quick(self) -> "Plan":
        return self if self.is_quick else self.at(Level.QUICK)

    @property
    def with_any_shape(self) -> "Plan":
        """Not held to those that the user asked for."""
        return self.but(settings=replace(self.settings, shapes={})) if self.asked_shapes else self

    @property
    def reruns_by_periods(self) -> bool:
        """Then the shape that was asked for is too large for any other call."""
        return f"mode={PERIODIC}" in (self.settings.case or "")

    @property
    def level(self) -> Level:
        return self.settings.level

    @property
    def is_quick(self) -> bool:
        return self.level == Level.QUICK

    @property
    def declaration(self) -> Declaration:
        return self.operation.declaration

    @property
    def dtype_was_found(self) -> bool:
        """Whether neither a declaration nor an option says which dtypes to check."""
        return not (self.declaration.dtypes or self.settings.dtypes or self.settings.all_dtypes)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return self.declaration.arithmetic(self.formats)

    @cached_property
    def roles(self) -> frozenset[str]:
        """The arguments that can be passed."""
        cannot_be_written = self.dialect.arrays == "jax" and self.binding.result == "overwrites"
        return self.binding.roles - ({OUTPUT} if cannot_be_written else set())

    @cached_property
    def extras(self) -> frozenset[str]:
        """Those that the kernel has a parameter for."""
        return self.roles.intersection(self.operation.extras)

    # Shapes

    @cached_property
    def limits(self) -> Limits:
        return self.operation.limits(self.roles, self.dialect.pairs)

    @cached_property
    def asked_shapes(self) -> list[Shape]:
        texts = self.settings.shapes.get(self.operation.flag, ())
        return [self.operation.parse_shape(text) for text in texts]

    @cached_property
    def declared_shapes(self) -> list[Shape]:
        shapes = [self.operation.parse_shape(text) for text in self.declaration.shapes]
        for shape in shapes:
            if not self.limits.allow(shape):
                raise UsageError(f"shapes: {shape} is outside the other declared limits")
        return shapes

    @cached_property
    def own_shapes(self) -> dict[Shape, None] | None:
        """The only shapes to use, if the user or the declaration lists any."""
        listed = self.asked_shapes or self.declared_shapes
        return dict.fromkeys(filter(self.takes, listed)) if listed else None

    def is_listed(self, shape: Shape) -> bool:
        """Return whether a shape may be called, given that a list of shapes excludes all others."""
        return self.own_shapes is None or shape in self.own_shapes

    @cached_property
    def takes(self) -> Callable[[Shape], bool]:
        """Every case asks, and most shapes have many cases."""
        if self.declared_shapes:
            return frozenset(self.declared_shapes).__contains__
        is_possible, limits = self.operation.is_possible, self.limits
        rejected = self.variant.rejected_batch_forms if self.variant else ()
        return lru_cache(4096)(
            lambda shape: (
                is_possible(shape) and limits.allow(shape) and batch_form(shape) not in rejected
            )
        )

    def shapes(self, *names: str) -> list[Shape]:
        """Shapes from the catalogues, each moved inside the limits."""
        if ("shapes", names) not in self._known:
            listed = [one for name in names for one in self.operation.catalogue(name, self.level)]
            own = self.own_shapes
            self._known["shapes", names] = self.fitted(listed) if own is None else listed and own
        return list(self._known["shapes", names])

    def catalogue(self, *names: str) -> list[Shape]:
        """As `shapes`, for a sweep that has no point on the user's own."""
        return self.shapes(*names) if self.own_shapes is None else []

    def fitted(self, shapes: Iterable[Shape]) -> list[Shape]:
        fitted = (self._shortened(shape) for shape in shapes)
        return list(dict.fromkeys(filter(self.takes, fitted)))

    def _shortened(self, wanted: Shape) -> Shape:
        """Fit a shape, and halve its longest axis while that has grown it past the cap."""
        operation = self.operation
        shape = self.limits.fit(wanted)
        if shape == wanted or not operation.is_possible(shape):
            return shape
        while operation.elements(shape) > ELEMENT_CAPS[self.level]:
            axis, size = max(sizes_of(wanted).items(), key=lambda entry: entry[1])
            if size <= 2:
                break
            wanted = wanted._replace(**{axis: size // 2 + 1})
            shape = self.limits.fit(wanted)
        return shape

    # Layouts

    def _layout_lists(self, role: str) -> list[frozenset[str]]:
        lists = (self.declaration.layouts_of(role), self.settings.layouts)
        return [names for names in lists if names]

    def sends(self, role: str, layout: Layout) -> bool:
        may_repeat = role != OUTPUT and self.operation.operands[role].may_repeat
        if layout.spacing_family == "broadcast" and not may_repeat:
            return False
        return all(includes(names, layout) for names in self._layout_lists(role))

    def layouts(self, role: str) -> list[Layout]:
        every = (
            Layout(order, spacing, self.usual_placement)
            for order in self.operation.orders
            for spacing in SPACINGS
        )
        sent = (self._as_passed(role, layout) for layout in every if self.sends(role, layout))
        return list(dict.fromkeys(sent))

    def _as_passed(self, role: str, layout: Layout) -> Layout:
        row = self.operation.operands[role]
        if not row.strided:
            return Layout(placement=layout.placement)
        return layout.of_a_vector(self.base_layouts[role].order) if row.is_vector else layout

    @cached_property
    def base_layouts(self) -> Layouts:
        orders = (self.usual_order, "row", "col", "channels_last")
        dense = [Layout(order, "dense", self.usual_placement) for order in orders]
        return Layouts(
            (role, next((layout for layout in dense if self.sends(role, layout)), dense[0]))
            for role in self.operation.operands
        )

    @cached_property
    def strided_roles(self) -> list[str]:
        """Of the operands that can be laid out in more than one way."""
        absent = set(self.operation.extras) - self.extras
        rows = self.operation.operands.values()
        return [row.role for row in rows if row.strided and row.role not in absent]

    def passed(self, case: Case) -> Mapping[str, Layout]:
        """The operands that the kernel is given, each with its layout."""
        key = case.layouts, case.given, case.output
        if key not in self._known:
            in_use = self._always_passed | case.given
            self._known[key] = {
                role: self._as_passed(role, layout)
                for role, layout in case.layouts.items()
                if role in in_use or (role == OUTPUT and case.output != "absent")
            }
        passed: Mapping[str, Layout] = self._known[key]
        return passed

    @cached_property
    def _always_passed(self) -> frozenset[str]:
        """An extra with no default may not take None, so it is passed even when not in use."""
        operation, required = self.operation, () if self.binding.guessed else self.binding.required
        return self.extras.intersection(required).union(
            FACTORS, operation.derived, operation.companions
        )

    def unusual_roles(self, case: Case) -> list[str]:
        """Those that are passed with other strides than in the plainest call."""
        return [
            role
            for role, layout in self.passed(case).items()
            if role in self.strided_roles
            and (layout.order, layout.spacing) != (self.base_layouts[role].order, "dense")
        ]

    # Cases

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """An optional output is tested both given and left out."""
        if OUTPUT not in self.roles:
            return ("absent",)
        return (self.usual_output,) if self.binding.needs_output else ("absent", self.usual_output)

    def case(self, shape: Shape, **changes: Any) -> Case:
        """The plainest call at a shape, with some changes."""
        beta = 1 if self.binding.result == "accumulates" else 0
        output = "poison" if changes.get("beta") else self.outputs[0]
        plain: dict[str, Any] = {"layouts": self.base_layouts, "beta": beta, "output": output}
        return Case(shape, **(plain | changes))

    @cached_property
    def first_case(self) -> Case | None:
        """A tiny call, far from any protected page. None if no shape is left to it."""
        plan = self.with_any_shape if self.reruns_by_periods else self
        shapes = sorted(plan.shapes("first"), key=self.operation.work)
        full = [shape for shape in shapes if not self.operation.is_empty(shape)]
        return self.case((full or shapes)[0]).with_all(placement="inside") if shapes else None

    def in_each_order(self, shape: Shape) -> list[Case]:
        """The plainest call, and then its factors in every other pair of memory orders."""
        plain = self.case(shape)
        return [plain, *(plain.but(layouts=layouts) for layouts in self._other_orders)]

    @cached_property
    def _other_orders(self) -> list[Layouts]:
        plain = self.case(None)
        every = (
            plain.with_one(FIRST, order=first).with_one(SECOND, order=second).layouts
            for first, second in product(self.operation.orders, repeat=2)
        )
        return [layouts for layouts in every if layouts != plain.layouts]

    @cached_property
    def listed_transposes(self) -> list[Case]:
        """The calls that the transposed rows of a shapes file ask for.

        A kernel that takes an operand with its axes exchanged gets a transposed one row-major.
        """
        exchanged, cases = self.declaration.transposed or (), []
        for text, roles in self.settings.transposed if self.operation.flag == "gemm" else ():
            case = self.case(self.operation.parse_shape(text))
            for role in roles:
                case = case.with_one(role, order="row" if role in exchanged else "col")
            cases += [case] if self.is_listed(case.shape) else []
        return cases

    def with_extras(self, case: Case) -> list[Case]:
        """With each extra that the kernel takes in use, alone."""
        return [case.but(given=frozenset([role])) for role in sorted(self.extras)]

    def admits(self, case: Case) -> bool:
        """Whether the kernel has the parameters for a case, and has not declared it out."""
        form = case[case._fields.index("layouts") :]
        if form not in self._known:
            self._known[form] = self._takes_the_form_of(case)
        families = self.operation.data_families
        if families is not None and case.data not in families:
            return False
        return self._known[form] and self.takes(case.shape) and self._can_share(case)

    def _takes_the_form_of(self, case: Case) -> bool:
        if case.output == "absent" and (self.binding.needs_output or case.beta):
            return False
        if "beta" not in self.roles and case.beta != (self.binding.result == "accumulates"):
            return False
        passed = self.passed(case)
        return (
            self.roles.issuperset(passed)
            and (case.alpha == 1 or "alpha" in self.roles)
            and all(self._holds_scalar(value) for value in (case.alpha, case.beta))
            and all(self.sends(role, passed[role]) for role in self.strided_roles if role in passed)
            and case.route
            in ("", *self.operation.routes, *(one.name for one in self.dialect.routes))
        )

    def _holds_scalar(self, value: complex) -> bool:
        if value.imag:
            return self.arithmetic.is_complex
        if self.arithmetic.is_integer:
            return value.real % 1 == 0 and (value.real >= 0 or not self.formats.c.is_unsigned)
        return True

    def _can_share(self, case: Case) -> bool:
        """Operands on one buffer must agree in format, shape and layout."""
        mode = MODES[case.mode]
        for role, owner in mode.borrowed.items():
            rows, shapes = self.operation.operands, self.operation.operand_shapes(case.shape)
            ours, theirs = self.passed(case).get(role), case.layouts[owner]
            if (
                self.operation.differentiates
                or self.operation.is_quantised
                or ours is None
                or rows[role].format(self.formats) != rows[owner].format(self.formats)
            ):
                return False
            if not mode.transposed:
                return ours == theirs and shapes[role] == shapes[owner]
            opposite = ours.order != theirs.order and ours.spacing == theirs.spacing
            if mode.in_part:
                part, whole = shapes[role], shapes[owner][::-1]
                is_within = len(part) == len(whole) == 2 and all(map(le, part, whole))
                steps = ours.strides(part), theirs.strides(shapes[owner])[::-1]
                return is_within and steps[0] == steps[1] and min(steps[0]) > 0
            *batch, rows_in, columns = shapes[owner]
            return opposite and shapes[role] == (*batch, columns, rows_in)
        return True

    @cached_property
    def _required(self) -> frozenset[Case]:
        return frozenset(case.with_all(placement="inside") for case in self.listed_transposes)

    def may_refuse(self, case: Case) -> bool:
        """Empty shapes and unusual layouts may be refused, unless declared or asked for."""
        if self.variant and (self.variant.may_refuse_any_case or self.suffix):
            return True
        if self.operation.is_empty(case.shape) and case.shape not in (self.own_shapes or ()):
            zeros = {axis for axis, size in self.operation.lengths(case.shape).items() if not size}
            if zeros - self.declaration.min_shape.keys():
                return True
        if self.settings.transposed and case.with_all(placement="inside") in self._required:
            return False
        if self.operation.may_refuse(case.shape, case.route):
            return True
        return any(not self._layout_lists(role) for role in self.unusual_roles(case))


Cases = Callable[[Plan], Iterable[Case]]
