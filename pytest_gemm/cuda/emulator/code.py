"""What a front end makes of a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from pytest_gemm.cuda.emulator.areas import Area
from pytest_gemm.cuda.emulator.records import LaunchRecord


class Code(ABC):
    static_shared: Sequence[Area]
    dynamic_shared: int | None  # its address
    variables: Sequence[Area]
    most_threads: int | None = None  # from `__launch_bounds__`
    required_threads: int | None = None
    may_wait = False  # for another block, so its blocks have to run in the usual order
    lacking: Sequence[str] = ()  # what it holds that cannot be run

    @abstractmethod
    def run(self, launch: LaunchRecord) -> None: ...

    @abstractmethod
    def lines(self, site: int) -> list[str]:
        """The `file:line` of an instruction in the user's source, then those of its callers."""
