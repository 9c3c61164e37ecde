"""What one test of the suite learned. It is plain data, so it can come from another machine."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pytest_gemm.model.finding import Finding
from pytest_gemm.model.fingerprint import Fingerprint


@dataclass
class Sensitivity:
    """How small a fault the cases that passed would have shown."""

    longest_sum: int = 0  # in which one lost term changes an exact result
    operand_bits: int = 0  # operands with fewer fail
    accumulator_bits: int = 0


@dataclass
class CheckResult:
    kernel: str
    dtype: str
    test: str
    # passed, failed, known (its cause was reported by another test), xfailed or skipped
    status: str = "passed"
    reason: str = ""
    tests_in_format: int = 0  # this one and its siblings, whether or not they were selected
    run: int = 0
    refused: int = 0
    left_out: int = 0
    refusals: list[str] = field(default_factory=list)  # names of the layouts, and "empty"
    finding: Finding | None = None
    fingerprint: Fingerprint | None = None
    # On real data: [terms in the sum, largest error, its bound], both in u·|A||B|.
    rounding_errors: list[list[float]] = field(default_factory=list)
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    notes: list[str] = field(default_factory=list)
    test_id: str = ""  # as pytest takes it

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "CheckResult":
        records = {"finding": Finding, "fingerprint": Fingerprint, "sensitivity": Sensitivity}
        nested = {key: kind(**data[key]) for key, kind in records.items() if data[key]}
        return cls(**(data | nested))
