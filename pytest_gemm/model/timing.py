"""How fast one kernel ran at one shape. It is plain data, so that it travels as JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Roofline:
    """The measured peak arithmetic rate and memory bandwidth of a device."""

    peak_gflops: float
    bandwidth_gbs: float
    method: str

    def gflops_at(self, intensity: float) -> float:
        """Return the highest rate for a kernel with this many operations for each byte."""
        return min(self.peak_gflops, intensity * self.bandwidth_gbs)


@dataclass(frozen=True)
class Timing:
    kernel: str
    operation: str
    dtype: str
    shape: str
    device: str
    hardware: str
    operations: int  # of the textbook algorithm: two for a multiply-add, eight if it is complex
    bytes_moved: int  # each operand once
    seconds: float  # the median
    spread: float  # the interquartile range, as a share of the median
    threads: dict[str, int] = field(default_factory=dict)
    baseline: str | None = None
    baseline_seconds: float | None = None
    roofline: Roofline | None = None
    seconds_with_transfers: float | None = None
    simulated_cycles: int | None = None
    simulated_utilisation: float | None = None

    @property
    def gflops(self) -> float:
        return self.operations / self.seconds / 1e9

    @property
    def gbs(self) -> float:
        return self.bytes_moved / self.seconds / 1e9

    @property
    def intensity(self) -> float:
        return self.operations / self.bytes_moved

    @property
    def speed_against_baseline(self) -> float | None:
        return self.baseline_seconds / self.seconds if self.baseline_seconds else None

    @property
    def share_of_roofline(self) -> float | None:
        return self.gflops / self.roofline.gflops_at(self.intensity) if self.roofline else None

    def to_data(self) -> dict[str, Any]:
        return asdict(self) | {name: getattr(self, name) for name in _DERIVED}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Timing":
        stored = {key: value for key, value in data.items() if key not in _DERIVED}
        stored["roofline"] = data["roofline"] and Roofline(**data["roofline"])
        return cls(**stored)


_DERIVED = ("gflops", "gbs", "speed_against_baseline", "share_of_roofline")
