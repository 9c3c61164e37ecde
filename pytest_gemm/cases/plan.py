"""A plan says how one kernel is tested in one dtype."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from pytest_gemm.cases.builder import CaseBuilder
from pytest_gemm.cases.layouts import LayoutSelection
from pytest_gemm.cases.shapes import ShapeSelection
from pytest_gemm.kernels.autodiff import bind_gradient
from pytest_gemm.kernels.binding import Binding
from pytest_gemm.kernels.kernel import Backend, Description
from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import OUTPUT, PERIODIC, Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.declaration_syntax import parse_assignments, parse_declaration
from pytest_gemm.model.dtypes import ALL_DTYPES, DTypes
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.settings import Level, Settings
from pytest_gemm.model.shapes import Constants
from pytest_gemm.model.variant import Variant
from pytest_gemm.ops.gradient import gradient_of
from pytest_gemm.ops.operation import Operation


@dataclass(frozen=True)
class Plan:
    """The kernel's operation and calling convention, with the user's settings.

    A plan is never changed. An experiment makes another one, as if the kernel had been declared
    otherwise. `shapes`, `layouts` and `cases` say what follows from a plan.
    """

    operation: Operation
    binding: Binding
    dtypes: DTypes
    settings: Settings
    backend: Backend = Backend()
    usual_order: str = "row"  # of the base layout, where none is declared
    usual_placement: str = "end"
    usual_output: str = "poison"  # what C holds when the kernel must ignore it
    constants: Constants = Constants()
    takes_pointers: bool = False
    has_a_backward: bool = False  # The kernel's code shows a backward pass of its own.
    variant: Variant | None = None  # the undeclared input that this plan is a short pass of

    @classmethod
    def of(cls, kernel: Description, settings: Settings) -> "Plan":
        """Return the plan for a kernel's first dtype and its likeliest array library."""
        return cls(
            kernel.operation,
            kernel.binding,
            (kernel.operation.declaration.dtypes or ALL_DTYPES)[0],
            settings,
            kernel.backends[0],
            constants=kernel.constants,
            takes_pointers=kernel.takes_pointers,
            has_a_backward=kernel.has_a_backward,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, tuple(getattr(self, field.name) for field in fields(self))  # without caches

    # What follows from it

    @property
    def declaration(self) -> Declaration:
        return self.operation.declaration

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return self.declaration.arithmetic(self.dtypes)

    @property
    def name(self) -> str:
        """The dtype, with any variant and gradient, as it stands in test ids."""
        label = f"-{self.variant.label}" if self.variant and self.variant.label else ""
        return f"{self.dtypes}{label}{self.suffix}"

    @property
    def suffix(self) -> str:
        """What test ids and causes end with, if this is the plan of a gradient."""
        return f"-grad_{gradient.of}" if (gradient := self.operation.gradient) else ""

    @property
    def is_quick(self) -> bool:
        return self.settings.level == Level.QUICK

    @property
    def dtype_was_found(self) -> bool:
        """Whether neither a declaration nor an option says which dtypes to check."""
        return not (self.declaration.dtypes or self.settings.dtypes or self.settings.all_dtypes)

    @cached_property
    def roles(self) -> frozenset[str]:
        """The arguments that can be passed."""
        is_immutable = self.backend.arrays == "jax" and self.binding.result == "overwrites"
        return self.binding.roles - {OUTPUT} if is_immutable else self.binding.roles

    @cached_property
    def optional_roles(self) -> frozenset[str]:
        """The optional operands that the kernel has parameters for, such as a bias."""
        return self.roles.intersection(self.operation.operands.optional)

    @cached_property
    def shapes(self) -> ShapeSelection:
        limits = self.operation.shapes.limits(self.roles, self.backend.takes_tuples)
        rejected_forms = self.variant.rejected_forms if self.variant else ()
        return ShapeSelection(self.operation, limits, self.settings, rejected_forms)

    @cached_property
    def layouts(self) -> LayoutSelection:
        # A parameter with no default may not take None, so it gets its operand in every call.
        required = frozenset() if self.binding.guessed else self.binding.required
        return LayoutSelection(
            self.operation,
            self.settings.layouts,
            Layout(self.usual_order, "dense", self.usual_placement),
            self.optional_roles,
            self.optional_roles & required,
        )

    @cached_property
    def cases(self) -> CaseBuilder:
        routes = (*self.operation.interface.routes, *(route.name for route in self.backend.routes))
        is_undeclared = self.variant and (
            not self.variant.is_a_lone_flag or self.operation.gradient
        )
        return CaseBuilder(
            self.operation,
            self.arithmetic,
            self.binding,
            self.settings,
            self.shapes,
            self.layouts,
            self.roles,
            frozenset(routes),
            self.usual_output,
            may_refuse_any=bool(is_undeclared),
        )

    @property
    def reruns_a_huge_case(self) -> bool:
        """Whether the shape that was asked for is too large for any case but the one to rerun."""
        return self.settings.case is not None and self.settings.case.scenario == PERIODIC

    @cached_property
    def first_case(self) -> Case | None:
        """The tiny case by which a calling convention is tried."""
        return (self.with_any_shape if self.reruns_a_huge_case else self).cases.smallest

    # Other plans for the same kernel

    def but(self, **changes: Any) -> "Plan":
        return replace(self, **changes)

    def declaring(self, **keys: Any) -> "Plan":
        declaration = replace(self.operation.forward.declaration, **keys)
        return self.but(operation=self.operation.declaring(declaration))

    def assigning(self, declaration: str) -> "Plan":
        """Return the plan as if these `KEY=VALUE` words had been given to `--gemm-declare`."""
        keys = parse_assignments(declaration.split())
        declared = parse_declaration(keys)
        kept = (word for word in self.settings.declared if re.split("[.=]", word)[0] not in keys)
        settings = replace(self.settings, declared=(*kept, *declaration.split()))
        return self.declaring(**{key: getattr(declared, key) for key in keys}).but(
            settings=settings
        )

    def differentiating(self, role: str) -> "Plan":
        """Return the plan for the gradient of one operand."""
        gradient = gradient_of(self.operation, role, self.binding.needs_output)
        binding = bind_gradient(self.binding, gradient, self.backend.arrays, self.has_a_backward)
        return self.but(operation=gradient, binding=binding)

    def at_level(self, level: Level) -> "Plan":
        return self.but(settings=replace(self.settings, level=level))

    @cached_property
    def quick(self) -> "Plan":
        return self if self.is_quick else self.at_level(Level.QUICK)

    @property
    def with_any_shape(self) -> "Plan":
        """The plan without the shapes of the command line."""
        return (
            self.but(settings=replace(self.settings, shapes={})) if self.shapes.requested else self
        )


Cases = Callable[[Plan], Iterable[Case]]
