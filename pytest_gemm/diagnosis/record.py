"""What diagnosis has learned about one bug."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_gemm.diagnosis.rules import Condition
from pytest_gemm.model.case import Case
from pytest_gemm.model.results import Finding
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.experiments import Explanation

# The kind of a bug that needs only certain shapes. After shrinking, its finding gets one of the
# kinds edge, size and geometry.
SHAPE = "shape"


class Claims(NamedTuple):
    """What experiments have confirmed about a bug. Either part may be unknown."""

    explanation: Explanation | None = None
    condition: Condition | None = None

    def overlap(self, other: "Claims") -> bool:
        """Return whether two bugs share a condition or an explanation, or are both unexplained."""
        has_same_condition = self.condition is not None and self.condition == other.condition
        return has_same_condition or self.explanation == other.explanation


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """A finding, with what is needed to recognise its bug again and to steer around it."""

    finding: Finding
    family: str = ""  # Bugs of one family look alike until their cases are shrunk.
    signs: frozenset[Sign] = frozenset()  # how it showed in the first case and in the smallest
    smallest: Case | None = None
    claims: Claims = Claims()
    predicts: Callable[[Case], bool] = lambda case: False  # whether a case will hit it again
    has_a_rule: bool = False  # An exact condition on shapes was found.
    has_a_region: bool = False  # Only the shape matters, so `predicts` knows every case that fails.
    has_history: bool = False  # Any later call may fail because of it.
    ends_the_run: bool = False  # Nothing else can be tested until it is fixed.
    detour: Mapping[str, str] = field(default_factory=dict)  # fields of a `Plan` that avoid it
    # For a kernel that needs whole tiles: whether a case is ragged on any of the tiled axes.
    is_ragged: Callable[[Case], bool] | None = None

    @property
    def is_reported(self) -> bool:
        """Whether a test has been charged with the finding."""
        return bool(self.finding.tests)
