"""Allocates registers for a list of machine operations, and encodes the list as integers."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

from pytest_gemm.cuda.ptx.operands import SPECIALS, Ordering, Window

ROW = 128  # bytes of a warp's 32-bit register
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

    @property
    def actual(self) -> "Register":
        """The PTX register that a result is put straight into, or else the register itself."""
        return self.same_as or self


@dataclass(eq=False)
class Label:
    position: int | None = None


Operand = Register | Label | int


class Opcode(NamedTuple):
    name: str
    number: int
    is_lanewise: bool  # It only computes one register from others, in each lane separately.


class Address(NamedTuple):
    base: Register
    offset: int
    window: Window

    def plus(self, distance: int) -> "Address":
        return self._replace(offset=self.offset + distance)

    def same_as(self, other: "Address") -> bool:
        return self.base.actual is other.base.actual and self[1:] == other[1:]


class MachineOp(NamedTuple):
    opcode: Opcode
    operands: Sequence[Operand]
    results: Sequence[Register]  # those of the operands that it sets
    guard: Register | None
    is_negated: bool
    site: int

    @property
    def name(self) -> str:
        return self.opcode.name

    @property
    def sources(self) -> list[Register]:
        """The registers that it reads, with its guard."""
        return [
            operand.actual
            for operand in (*self.operands, self.guard)
            if isinstance(operand, Register) and operand not in self.results
        ]

    @property
    def targets(self) -> list[Register]:
        return [result.actual for result in self.results]

    @property
    def may_pause(self) -> bool:
        """Whether other warps may run just before or after it, while this one waits."""
        return not (self.opcode.is_lanewise or self.is_a_plain_transfer)

    # The operands of a load or a store start with its address, its ordering and its scope.

    @property
    def is_a_plain_transfer(self) -> bool:
        is_a_transfer = self.name.startswith(("ld.", "st."))
        return is_a_transfer and self.semantics[0] in (Ordering.WEAK, Ordering.NON_COHERENT)

    @property
    def address(self) -> Address:
        return Address._make(self.operands[:3])

    @property
    def semantics(self) -> Sequence[Operand]:
        return self.operands[3:5]

    def with_ordering(self, ordering: Ordering) -> "MachineOp":
        return self._replace(operands=(*self.address, ordering, *self.operands[4:]))


class Encoded(NamedTuple):
    code: bytes
    lasting_bytes: int  # of a warp's own registers. Those after them live within a basic block.
    own_bytes: int
    common_bytes: int  # of the registers that a block's warps share, starting with the constants


class _LiveRange(NamedTuple):
    first: int
    last: int
    is_local: bool  # The register is dead outside this range.
    is_common: bool  # No other warp can run within the range either.


class Constant(NamedTuple):
    value: int
    is_wide: bool
    symbol: str = ""  # whose address is added, once it is known


class Assembly:
    def __init__(self, opcodes: Mapping[str, Opcode]) -> None:
        self.opcodes = opcodes
        self.listing: list[MachineOp | Label] = []
        self.constants: dict[Constant, Register] = {}
        # These are where a warp's own registers end, and the common ones. An odd offset is common.
        self._ends = [len(SPECIALS) * ROW, 1]

    def constant(self, constant: Constant) -> Register:
        if constant not in self.constants:
            self.constants[constant] = self._placed(Register(constant.is_wide), is_common=True)
        return self.constants[constant]

    def encoded(self) -> Encoded:
        lasting_bytes = self._allocate()
        listing, position = self._with_runs_joined(), 0
        for entry in listing:
            if isinstance(entry, Label):
                entry.position = position
            else:
                position += _HEADER + len(entry.operands)
        code = array("i")
        for entry in listing:
            if isinstance(entry, MachineOp):
                guard, length = _number(entry.guard or -1), _HEADER + len(entry.operands)
                code.extend((entry.opcode.number, length, guard, -entry.is_negated, entry.site))
                code.extend(map(_number, entry.operands))
        return Encoded(code.tobytes(), lasting_bytes, self._ends[0], self._ends[1] - 1)

    def _with_runs_joined(self) -> list[MachineOp | Label]:
        """Make one instruction of each run of the same lanewise operation, to save dispatching."""

        def key(entry: MachineOp | Label) -> object:
            joins = isinstance(entry, MachineOp) and entry.opcode.is_lanewise and not entry.guard
            return entry.opcode if isinstance(entry, MachineOp) and joins else object()

        listing: list[MachineOp | Label] = []
        for _, (first, *others) in groupby(self.listing, key):
            if others and isinstance(first, MachineOp):
                rest = (other.operands for other in others if isinstance(other, MachineOp))
                first = first._replace(operands=list(chain(first.operands, *rest)))
            listing.append(first)
        return listing

    def _placed(self, register: Register, is_common: bool) -> Register:
        register.offset = self._ends[is_common]
        self._ends[is_common] += register.size
        return register

    def _allocate(self) -> int:
        """Reuse the rows of registers that live within a basic block, to fit the CPU's cache.

        Those rows come last, and this returns where they start.
        """
        ranges = self._live_ranges()
        starting: dict[int, list[Register]] = {}
        ending: dict[int, list[Register]] = {}
        for register, live in ranges.items():
            if live.is_local:
                starting.setdefault(live.first, []).append(register)
                ending.setdefault(live.last, []).append(register)
            else:
                self._placed(register, is_common=False)
        lasting_bytes = self._ends[0]
        free: dict[tuple[bool, bool], list[int | None]] = defaultdict(list)
        for index in sorted(starting.keys() | ending.keys()):
            for register in starting.get(index, ()):
                if rows := free[register.is_wide, ranges[register].is_common]:
                    register.offset = rows.pop()
                else:
                    self._placed(register, ranges[register].is_common)
            for register in ending.get(index, ()):
                free[register.is_wide, ranges[register].is_common].append(register.offset)
        return lasting_bytes

    def _live_ranges(self) -> dict[Register, _LiveRange]:
        ranges: dict[Register, _LiveRange] = {}
        last_label = last_pause = -1
        for index, entry in enumerate(self.listing):
            if isinstance(entry, Label):
                last_label = index
                continue
            if entry.may_pause:
                last_pause = index
            uses = [(source, False) for source in entry.sources]
            uses += [
                (result.actual, result.is_temporary or not entry.guard) for result in entry.results
            ]
            for register, is_fully_set in uses:
                if register in ranges:
                    first, _, is_local, _ = ranges[register]
                    is_local &= first > last_label
                    ranges[register] = _LiveRange(first, index, is_local, first > last_pause)
                elif register.offset is None:
                    ranges[register] = _LiveRange(index, index, is_fully_set, is_common=True)
        return ranges


def _number(operand: Operand) -> int:
    if isinstance(operand, int):
        return operand
    number = operand.position if isinstance(operand, Label) else operand.actual.offset
    assert number is not None
    return number
