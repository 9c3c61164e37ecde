"""The results of the suite's tests. They are plain data, so they can come from another machine."""

from dataclasses import asdict, dataclass, field
from typing import Any

# Root causes first: a bug of an earlier kind can show as one of a later kind.
KINDS = (
    "interface",
    "crash",
    "hang",
    "memory",
    "state",
    "edge",
    "geometry",
    "size",
    "empty",
    "layout",
    "scaling",
    "quantisation",
    "groups",
    "activation",
    "precision",
    "special-values",
    "data",
)
MIXED_LAYOUTS = "mixed layouts"  # refused cases that have several unusual features


@dataclass
class Finding:
    """One cause of failure. Every field is plain data, so that it travels as JSON."""

    kind: str
    message: str
    dtype: str = ""
    shape: list[int] = field(default_factory=list)
    rerun: str = ""
    case: str = ""  # the smallest failing case in words, with what it gave
    condition: str = ""  # when it fails, and the counts behind that
    declaration: str = ""  # KEY=VALUE that would cover it
    notes: list[str] = field(default_factory=list)
    error_map: list[str] = field(default_factory=list)
    map_caption: str = ""
    error_grid: list[list[float]] = field(default_factory=list)  # share of wrong elements
    script: str = ""
    output: str = ""
    cause: str = ""  # `kind:what it needs`; it tells findings apart, and `xfail` takes it
    tests: list[str] = field(default_factory=list)
    fails_at: list[str] = field(default_factory=list)  # shapes, where no condition is exact
    passes_at: list[str] = field(default_factory=list)
    command: str = ""  # one that was tried and gets further, where no call could be made


@dataclass
class Fingerprint:
    """A kernel's measured arithmetic. Bits count the whole significand. None means not observed."""

    integer: bool = False  # integer sums do not round, so they have no order to show
    operand_bits: int | None = None
    accumulator_bits: int | None = None
    fma: bool | None = None
    accumulator_rounding: str | None = None
    output_rounding: str | None = None
    subnormal_inputs: bool | None = None
    subnormal_outputs: bool | None = None
    deterministic: bool | None = None
    batch_invariant: bool | None = None
    order: str | None = None
    order_length: int | None = None  # the K at which the order was recovered
    block_size: int | None = None
    alignment_bits: int | None = None
    componentwise: bool | None = None
    alpha_zero: bool | None = None
    zero_times_nan: bool | None = None
    narrowest_path: str | None = None  # where the bits were fewest, if paths differ
    scales: str | None = None  # of a quantised product: where they are applied, and how finely

    def __getitem__(self, key: str) -> object:
        """Read a field by the name that it has in the JSON report."""
        return vars(self)[key]


@dataclass
class Sensitivity:
    """How small a bug the cases that passed would have shown."""

    longest_sum: int = 0  # the longest in which one lost product changes an exact result
    operand_bits: int = 0  # Inputs that keep fewer bits would fail.
    accumulator_bits: int = 0
    longest_sum_at: str = field(default="", compare=False)  # the shape


@dataclass
class CheckResult:
    """The result of one test, for one kernel in one dtype."""

    kernel: str
    dtype: str
    test: str
    # passed, failed, known (its cause was reported by another test), xfailed or skipped
    status: str = "passed"
    reason: str = ""
    tests_in_dtype: int = 0  # this one and its siblings, whether or not they were selected
    tests_by_dtype: dict[str, int] = field(default_factory=dict)  # the same, for every dtype
    run: int = 0
    refused: int = 0
    left_out: int = 0
    budget_needed: float = 0.0  # the seconds that would have left out no case, if any was left out
    timeout_needed: float = 0.0
    time_warning: str = ""  # given once, as soon as the time limit is likely to be reached
    refusals: dict[str, str] = field(default_factory=dict)  # the first exception, by kind of input
    finding: Finding | None = None
    fingerprint: Fingerprint | None = None
    # On real data: [length of the sum, largest error, its bound], both in u·|A||B|.
    rounding_errors: list[list[float]] = field(default_factory=list)
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    notes: list[str] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)  # each with the reason, if it has one
    untried: list[str] = field(default_factory=list)  # parameters left at their defaults
    tried: list[str] = field(default_factory=list)  # the parameters that this short pass did set
    is_short_pass: bool = False
    short_passes: list[str] = field(default_factory=list)  # all that the kernel has
    unmet_causes: list[str] = field(default_factory=list)  # in `xfail`, and not yet seen
    test_id: str = ""  # as pytest takes it

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "CheckResult":
        records = {"finding": Finding, "fingerprint": Fingerprint, "sensitivity": Sensitivity}
        nested = {key: kind(**data[key]) for key, kind in records.items() if data[key]}
        return cls(**(data | nested))
