"""The memory layouts in which one kernel's operands are tested."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.declaration import includes
from pytest_gemm.model.layouts import SPACINGS, Layout, Layouts
from pytest_gemm.ops.operation import Operation


@dataclass(frozen=True)
class LayoutSelection:
    """Says which operands a kernel is passed, and in which layouts."""

    operation: Operation
    requested: frozenset[str]  # by `--gemm-layout`; empty if any will do
    usual: Layout  # the dense layout of a plain call, where the declaration allows it
    optional_roles: frozenset[str]  # the optional operands that the kernel has parameters for
    required_roles: frozenset[str]  # those of them that are passed even when they are not in use
    _passed: dict[object, Mapping[str, Layout]] = field(default_factory=dict, init=False)

    def _restrictions(self, role: str) -> list[frozenset[str]]:
        lists = (self.operation.declaration.layouts_of(role), self.requested)
        return [names for names in lists if names]

    def is_restricted(self, role: str) -> bool:
        """Return whether the user has named an operand's layouts, which may then not be refused."""
        return bool(self._restrictions(role))

    def allows(self, role: str, layout: Layout) -> bool:
        may_broadcast = role != OUTPUT and self.operation.operands[role].may_broadcast
        if layout.spacing_family == "broadcast" and not may_broadcast:
            return False
        return all(includes(names, layout) for names in self._restrictions(role))

    def of(self, role: str) -> list[Layout]:
        """Return every distinct layout that an operand is tested in."""
        every = (
            Layout(order, spacing, self.usual.placement)
            for order in self.operation.interface.orders
            for spacing in SPACINGS
        )
        allowed = (layout for layout in every if self.allows(role, layout))
        return list(dict.fromkeys(self._effective(role, layout) for layout in allowed))

    def _effective(self, role: str, layout: Layout) -> Layout:
        """Return a layout without the features that make no difference to this operand."""
        operand = self.operation.operands[role]
        if not operand.is_strided:
            return Layout(placement=layout.placement)
        return layout.of_a_vector(self.base[role].order) if operand.is_vector else layout

    @cached_property
    def base(self) -> Layouts:
        """The layouts of the plainest call, which a kernel may not refuse."""
        orders = (self.usual.order, "row", "col", "channels_last")
        dense = [self.usual._replace(order=order) for order in orders]
        return Layouts(
            (role, next((layout for layout in dense if self.allows(role, layout)), dense[0]))
            for role in self.operation.operands
        )

    @cached_property
    def strided_roles(self) -> list[str]:
        """The operands that can be laid out in more than one way."""
        operands = self.operation.operands
        absent = set(operands.optional) - self.optional_roles
        return [role for role in operands if operands[role].is_strided and role not in absent]

    def passed(self, case: Case) -> Mapping[str, Layout]:
        """Return the operands that the kernel is given in a case, each with its layout."""
        key = case.layouts, case.given, case.output
        if key not in self._passed:
            roles = {*self.operation.operands.required, *self.required_roles, *case.given}
            if case.output != "absent":
                roles.add(OUTPUT)
            layouts = ((role, layout) for role, layout in case.layouts.items() if role in roles)
            self._passed[key] = {role: self._effective(role, layout) for role, layout in layouts}
        return self._passed[key]

    def unusual_roles(self, case: Case) -> list[str]:
        """Return the operands that a case passes with other strides than the plainest call does."""
        return [
            role
            for role, layout in self.passed(case).items()
            if role in self.strided_roles
            and (layout.order, layout.spacing) != (self.base[role].order, "dense")
        ]
