"""Short rules over the sizes of a shape, such as K > 8 and K % 8 != 0."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}

# By name: a shape's axes, and what its operation derives from them. Arrays stand for many shapes.
Quantities = Mapping[str, Any]


class Clause(NamedTuple):
    """As in K > 8, K % 8 != 0, M != N or (K // 64) % 8 != 0."""

    name: str
    relation: str
    value: int | str
    modulus: int = 0
    block: int = 1  # counts whole blocks or, if it is negative, begun ones

    def holds(self, quantities: Quantities) -> Any:
        left = quantities[self.name]
        if self.block != 1:
            left = abs(left // self.block)
        right = quantities[self.value] if isinstance(self.value, str) else self.value
        return _RELATIONS[self.relation](left % self.modulus if self.modulus else left, right)

    @property
    def is_ragged(self) -> bool:
        """Whether it asks just for a remainder."""
        return bool(self.modulus) and (self.relation, self.value, self.block) == ("!=", 0, 1)

    @property
    def is_aligned(self) -> bool:
        return bool(self.modulus) and (self.relation, self.value, self.block) == ("==", 0, 1)

    def __str__(self) -> str:
        left = _shown(self.name)
        if self.block != 1:
            left = f"({left} // {self.block})" if self.block > 0 else f"⌈{left}/{-self.block}⌉"
        left += f" % {self.modulus}" if self.modulus else ""
        right = _shown(self.value) if isinstance(self.value, str) else self.value
        return f"{left} {self.relation} {right}"


Region = tuple[Clause, ...]  # where all of them hold
Rule = tuple[Region, ...]  # where any does. The first holds the smallest failure.


def is_a_product(name: str) -> bool:
    return "·" in name


def within(region: Region, quantities: Quantities) -> bool:
    """A clause about an axis that the shape lacks, such as a batch, does not hold."""
    return all(clause.name in quantities and clause.holds(quantities) for clause in region)


def covers(rule: Rule, quantities: Quantities) -> bool:
    return any(within(region, quantities) for region in rule)


def in_words(rule: Rule) -> str:
    joint = ", or " if any(len(region) > 1 for region in rule) else " or "
    return joint.join(" and ".join(map(str, region)) for region in rule)


def _shown(name: str) -> str:
    return name.upper() if len(name) == 1 else name
