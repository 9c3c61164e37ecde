"""What one call of a Python kernel showed of its branches."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Place(NamedTuple):
    file: str
    line: int


class Branch(NamedTuple):
    """One outcome of one comparison."""

    place: Place
    number: int  # among those of the kernel
    holds: bool
    chooses: bool = False  # between two values, as `min` does, so that no line shows the outcome


class Miss(NamedTuple):
    """How near a call came to a branch that it did not take."""

    gap: float  # above 0, and at most 1
    compared: tuple[tuple[float, float], ...]


@dataclass
class Trace:
    ran: set[Place] = field(default_factory=set)
    statements: set[Place] = field(default_factory=set)  # of the functions that were entered
    taken: set[Branch] = field(default_factory=set)
    missed: dict[Branch, Miss] = field(default_factory=dict)
