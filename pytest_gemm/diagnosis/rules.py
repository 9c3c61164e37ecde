"""Short rules over the sizes of a shape, such as K > 8 and K % 8 != 0.

A clause is one comparison. A region is where several clauses all hold. A rule is a union of
regions. `conditions.py` explains how rules are found.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}

# A shape's axes and what its operation derives from them, such as M·N, by name. The values are
# integers for one shape, or arrays with one element for each of many shapes.
Quantities = Mapping[str, Any]


class Clause(NamedTuple):
    """One comparison, such as K > 8, K % 8 != 0, M != N or (K // 64) % 8 != 0."""

    name: str  # of the quantity on the left
    relation: str
    value: int | str  # a number, or the name of another quantity
    modulus: int = 0
    block: int = 1  # 64 counts whole blocks, K // 64. -64 counts partial ones too, ⌈K/64⌉.

    def holds(self, quantities: Quantities) -> Any:
        """Return whether it holds, as a bool for one shape or as an array for many."""
        left = quantities[self.name]
        if self.block != 1:
            left = abs(left // self.block)
        if self.modulus:
            left = left % self.modulus
        right = quantities[self.value] if isinstance(self.value, str) else self.value
        return _RELATIONS[self.relation](left, right)

    @property
    def is_ragged(self) -> bool:
        """Whether it has the form K % 8 != 0."""
        return bool(self.modulus) and (self.relation, self.value, self.block) == ("!=", 0, 1)

    @property
    def is_aligned(self) -> bool:
        """Whether it has the form K % 8 == 0."""
        return bool(self.modulus) and (self.relation, self.value, self.block) == ("==", 0, 1)

    def __str__(self) -> str:
        left = shown(self.name)
        if self.block != 1:
            left = f"({left} // {self.block})" if self.block > 0 else f"⌈{left}/{-self.block}⌉"
        if self.modulus:
            left += f" % {self.modulus}"
        right = shown(self.value) if isinstance(self.value, str) else self.value
        return f"{left} {self.relation} {right}"


ShapeRegion = tuple[Clause, ...]
ShapeRule = tuple[ShapeRegion, ...]  # Its first region holds the smallest failure.
EVERYWHERE: ShapeRule = ((),)


class Condition(NamedTuple):
    """The claim that a case passes at every shape outside a rule."""

    rule: ShapeRule
    is_exact: bool  # The case also fails at every shape inside the rule.


def within(region: ShapeRegion, quantities: Quantities) -> bool:
    """Return whether a shape is in a region. A clause about an axis that it lacks does not hold."""
    return all(clause.name in quantities and clause.holds(quantities) for clause in region)


def covers(rule: ShapeRule, quantities: Quantities) -> bool:
    """Return whether a shape is in any region of a rule."""
    return any(within(region, quantities) for region in rule)


def in_words(rule: ShapeRule) -> str:
    separator = ", or " if any(len(region) > 1 for region in rule) else " or "
    return separator.join(" and ".join(map(str, region)) for region in rule)


def shown(name: str) -> str:
    """Return the name of a quantity as messages show it, with an axis letter in upper case."""
    return name.upper() if len(name) == 1 else name
