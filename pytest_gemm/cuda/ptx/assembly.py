"""The machine's operations as they are written down, and the numbers that they become."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ROW = 128  # bytes of a warp's 32-bit register
# The first registers, which the machine sets.
SPECIALS = (
    *(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    *("%laneid", "%warpid", "%dynamic_smem_size"),
)
_HEADER = 5  # numbers before an operation's operands


@dataclass(eq=False, slots=True)
class Register:
    is_wide: bool = False  # 64 bits
    is_temporary: bool = False  # it is used within one PTX instruction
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


class Operation(NamedTuple):
    code: int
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
    def __init__(self, codes: Mapping[str, int]) -> None:
        self.codes = codes
        self.listing: list[Operation | Label] = []
        self.constants: dict[Constant, Register] = {}
        self._end = len(SPECIALS) * ROW

    def constant(self, constant: Constant) -> Register:
        if constant not in self.constants:
            self.constants[constant] = self._placed(Register(constant.is_wide))
        return self.constants[constant]

    def encoded(self) -> tuple[bytes, int]:
        """The code, and how many bytes of registers a warp needs for it."""
        self._allocate()
        position = 0
        for entry in self.listing:
            if isinstance(entry, Label):
                entry.position = position
            else:
                position += _HEADER + len(entry.operands)
        code = array("i")
        for one in self.listing:
            if isinstance(one, Operation):
                guard = _number(one.guard) if one.guard else -1
                code.extend((one.code, _HEADER + len(one.operands), guard, -one.is_negated))
                code.extend((one.site, *map(_number, one.operands)))
        return code.tobytes(), self._end

    def _placed(self, register: Register) -> Register:
        register.offset, self._end = self._end, self._end + register.size
        return register

    def _allocate(self) -> None:
        """Registers that live between two labels share rows, which keeps a warp in the cache."""
        spans = self._spans()
        starting: dict[int, list[Register]] = {}
        ending: dict[int, list[Register]] = {}
        for register, (first, last, is_brief) in spans.items():
            if is_brief:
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

    def _spans(self) -> dict[Register, tuple[int, int, bool]]:
        """Its first and last use, and whether nothing in it matters outside those."""
        spans: dict[Register, tuple[int, int, bool]] = {}
        last_label = -1
        for index, one in enumerate(self.listing):
            if isinstance(one, Label):
                last_label = index
                continue
            read = [each for each in (*one.operands, one.guard) if each not in one.results]
            for operand, is_set in (*((x, False) for x in read), *((x, True) for x in one.results)):
                if not isinstance(operand, Register):
                    continue
                register = operand.same_as or operand
                if register in spans:
                    first, _, is_brief = spans[register]
                    spans[register] = first, index, is_brief and first > last_label
                elif register.offset is None:
                    is_whole = is_set and (register.is_temporary or one.guard is None)
                    spans[register] = index, index, is_whole
        return spans


def _number(operand: Operand) -> int:
    if isinstance(operand, int):
        return operand
    number = operand.position if isinstance(operand, Label) else (operand.same_as or operand).offset
    assert number is not None
    return number
