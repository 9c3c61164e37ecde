"""A case is one test of a kernel. With a seed, it fixes every byte that the kernel is given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_gemm.model.layouts import Layout, Layouts
from pytest_gemm.model.shapes import Shape

# A role says what an argument is, whatever the kernel calls it. These are the usual ones.
FACTORS = FIRST, SECOND = "a", "b"
OUTPUT = "c"
BIAS = "bias"

# What the output holds before a call with beta = 0, or "absent" if it is not passed.
OUTPUTS = ("absent", "poison", "finite", "zero")

# Two scenarios that more than the runner must know by name. `runner/scenarios/` has them all.
ONCE, PERIODIC = "once", "periodic"


class Aliasing(NamedTuple):
    """One operand lies in the memory of another."""

    role: str
    owner: str
    is_transposed: bool = False
    is_partial: bool = False  # It covers only the owner's first rows or columns.


# By the name of the scenario.
ALIASING = {
    "a-times-a": Aliasing(SECOND, FIRST),
    "a-times-a-transposed": Aliasing(SECOND, FIRST, is_transposed=True),
    "b-is-part-of-a": Aliasing(SECOND, FIRST, is_transposed=True, is_partial=True),
    "a-is-part-of-b": Aliasing(FIRST, SECOND, is_transposed=True, is_partial=True),
    "output-is-a": Aliasing(OUTPUT, FIRST),
    "output-is-b": Aliasing(OUTPUT, SECOND),
}


class Case(NamedTuple):
    """Everything that distinguishes one test of a kernel from another."""

    shape: Shape
    data: str = "integers"  # the name of a generator
    variant: int = 0  # picks among the forms of that generator, or of the scenario
    bits: int = 0  # the precision that a probe tests for; 0 means the declared one
    draw: int = 0  # picks other random values of the same form
    layouts: Layouts = Layouts()  # of every operand, whether or not it is passed
    alpha: complex = 1
    beta: complex = 0
    output: str = "absent"  # one of `OUTPUTS`
    given: frozenset[str] = frozenset()  # the optional operands that are in use
    gaps: str = "poison"  # or "zero": what lies between and around the operands' elements
    scenario: str = ONCE
    route: str = ""  # another way to ask for the same product, such as a Fortran interface

    def but(self, **changes: Any) -> "Case":
        return self._replace(**changes)

    def laid_out(self, layouts: Mapping[str, Layout]) -> "Case":
        return self._replace(layouts=Layouts({**self.layouts, **layouts}))

    def with_all(self, **change: str) -> "Case":
        """Return a copy with the same change to the layout of every operand."""
        changed = {role: layout._replace(**change) for role, layout in self.layouts.items()}
        return self._replace(layouts=Layouts(changed))

    def with_one(self, role: str, **change: str) -> "Case":
        """Return a copy with a change to the layout of one operand, if there is such an operand."""
        if role not in self.layouts:
            return self
        return self.laid_out({role: self.layouts[role]._replace(**change)})

    @property
    def aliasing(self) -> Aliasing | None:
        return ALIASING.get(self.scenario)
