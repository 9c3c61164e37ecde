"""Allocates registers for a list of machine operations, and encodes the list as integers."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ROW = 128  # bytes of a warp's 32-bit register
# These special registers come first, and the machine sets them.
SPECIALS = (
    *(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    *("%laneid", "%warpid", "%dynamic_smem_size"),
)
_HEADER = 5  # integers before an operation's operands


@dataclass(eq=False, slots=True)
class Register:
    is_wide: bool = False  # 64 bits
    is_temporary: bool = False  # it is used within a single PTX instruction
    is_predicate: bool = False
    offset: int | None = None
    same_as: "Register | None" = None

    @property
    def size(self) -> int:
        return 2 * ROW if self.is_wide else ROW


@dataclass(eq=False)
class Label:
    position: int | None = None


Operand = Register | Label | int


class MachineOp(NamedTuple):
    opcode: int
    operands: Sequence[Operand]
    results: Sequence[Register]  # those of the operands that it sets
    guard: Register | None
    is_negated: bool
    site: int


class Constant(NamedTuple):
    value: int
    is_wide: bool
    symbol: str = ""  # whose address is added, once it is known


class Assembly:
    def __init__(self, opcodes: Mapping[str, int]) -> None:
        self.opcodes = opcodes
        self.listing: list[MachineOp | Label] = []
        self.constants: dict[Constant, Register] = {}
        self._end = len(SPECIALS) * ROW

    def constant(self, constant: Constant) -> Register:
        if constant not in self.constants:
            self.constants[constant] = self._placed(Register(constant.is_wide))
        return self.constants[constant]

    def encoded(self) -> tuple[bytes, int]:
        """Return the code, and how many bytes of registers a warp needs for it."""
        self._allocate()
        position = 0
        for entry in self.listing:
            if isinstance(entry, Label):
                entry.position = position
            else:
                position += _HEADER + len(entry.operands)
        code = array("i")
        for entry in self.listing:
            if isinstance(entry, MachineOp):
                guard = _number(entry.guard) if entry.guard else -1
                code.extend((entry.opcode, _HEADER + len(entry.operands), guard, -entry.is_negated))
                code.extend((entry.site, *map(_number, entry.operands)))
        return code.tobytes(), self._end

    def _placed(self, register: Register) -> Register:
        register.offset, self._end = self._end, self._end + register.size
        return register

    def _allocate(self) -> None:
        """Reuse the rows of registers that live within a basic block, to fit the CPU's cache."""
        ranges = self._live_ranges()
        starting: dict[int, list[Register]] = {}
        ending: dict[int, list[Register]] = {}
        for register, (first, last, is_local) in ranges.items():
            if is_local:
                starting.setdefault(first, []).append(register)
                ending.setdefault(last, []).append(register)
            else:
                self._placed(register)
        free: tuple[list[int | None], list[int | None]] = ([], [])
        for index in sorted(starting.keys() | ending.keys()):
            for register in starting.get(index, ()):
                if rows := free[register.is_wide]:
                    register.offset = rows.pop()
                else:
                    self._placed(register)
            for register in ending.get(index, ()):
                free[register.is_wide].append(register.offset)

    def _live_ranges(self) -> dict[Register, tuple[int, int, bool]]:
        """Return each register's first and last use, and whether it is dead outside that range."""
        ranges: dict[Register, tuple[int, int, bool]] = {}
        last_label = -1
        for index, entry in enumerate(self.listing):
            if isinstance(entry, Label):
                last_label = index
                continue
            read = [
                operand
                for operand in (*entry.operands, entry.guard)
                if operand not in entry.results
            ]
            for operand in (*read, *entry.results):
                if not isinstance(operand, Register):
                    continue
                register = operand.same_as or operand
                if register in ranges:
                    first, _, is_local = ranges[register]
                    ranges[register] = first, index, is_local and first > last_label
                elif register.offset is None:
                    is_fully_set = operand in entry.results and (
                        register.is_temporary or entry.guard is None
                    )
                    ranges[register] = index, index, is_fully_set
        return ranges


def _number(operand: Operand) -> int:
    if isinstance(operand, int):
        return operand
    number = operand.position if isinstance(operand, Label) else (operand.same_as or operand).offset
    assert number is not None
    return number
