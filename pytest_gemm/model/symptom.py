"""What was seen to go wrong in one call."""

from enum import Enum, auto
from typing import NamedTuple

from pytest_gemm.model.errors import Unavailable


class Sign(Enum):
    WRONG_VALUE = auto()
    BAD_RESULT = auto()  # nothing usable came back
    RAISED = auto()
    INEXPRESSIBLE = auto()  # the kernel's interface has no way to take these operands
    CRASHED = auto()
    HUNG = auto()
    STRAY_ACCESS = auto()
    RACE = auto()
    MODES_CHANGED = auto()  # the processor's rounding or flush mode
    RESULT_OVERWRITTEN = auto()  # that of an earlier call
    BITS_DIFFER = auto()

    @property
    def is_fatal(self) -> bool:
        """Whether the worker did not survive it."""
        return self in (Sign.CRASHED, Sign.HUNG)


REFUSALS = (Sign.RAISED, Sign.INEXPRESSIBLE)
EXIT, KILL = "exit", "kill"


class Symptom(NamedTuple):
    sign: Sign
    summary: str
    output: str = ""  # a traceback, or what the kernel last printed
    ended_by: str = ""  # the name of an exception's type, EXIT or KILL
    absent: Unavailable | None = None  # what the machine lacks, if that is why it raised
    lines: tuple[int, ...] = ()  # of the author's code at which it raised, the outermost first
