"""Offers the rules a way to read a PTX instruction and to emit machine operations for it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from pytest_gemm.cuda.models import MULTIPROCESSORS
from pytest_gemm.cuda.ptx.addresses import PARAMETERS
from pytest_gemm.cuda.ptx.assembly import (
    ROW,
    Address,
    Assembly,
    Constant,
    Label,
    MachineOp,
    Operand,
    Register,
)
from pytest_gemm.cuda.ptx.operands import SPECIALS, Window
from pytest_gemm.cuda.ptx.scope import HALF_SUFFIXES, Location, Scope
from pytest_gemm.cuda.ptx.syntax import Instruction, bits_of, literal, split

DIRECTIONS = ("rn", "rz", "rm", "rp")
_SPECIALS = {name: Register(offset=index * ROW) for index, name in enumerate(SPECIALS)}
_FIXED = {"%nsmid": MULTIPROCESSORS, "%smid": 0, "%nwarpid": 32, "%gridid": 0}
_NAME_AND_OFFSET = re.compile(r"([A-Za-z_$%][\w$%.]*)?\s*(.*)", re.DOTALL)


class NotEmulated(Exception):
    """The PTX may be valid, but cannot be run. A message, if any, names the missing feature."""


@cache
def _parts(opcode: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    name, *rest = opcode.split(".")
    types = tuple(word for word in rest if bits_of(word))
    return name, types, tuple(word for word in rest if word not in types)


class Step:
    """The lowering of a single instruction. An invalid one raises ValueError or LookupError."""

    def __init__(
        self, instruction: Instruction, scope: Scope, assembly: Assembly, site: int
    ) -> None:
        self.name, self.types, modifiers = _parts(instruction.opcode)
        self.modifiers = list(modifiers)  # A rule removes those that it implements.
        self.operands = instruction.operands
        self.may_wait = False  # A rule sets this if the instruction may wait for another block.
        self.is_asynchronous = False  # See `LoweredKernel`. A rule sets this too.
        self._scope, self._assembly, self.site = scope, assembly, site
        self._guard = self._register(instruction.guard) if instruction.guard else None
        self._is_negated = instruction.is_negated
        targets = re.split(r"[\s{},|]+", self.operands[0]) if self._guard and self.operands else []
        if (
            self._guard and instruction.guard in targets
        ):  # Its operations must all see the old guard.
            guard, self._guard = self._guard, None
            self._guard = self.op("mov.u32", guard)

    @property
    def type(self) -> str:
        (type,) = self.types
        return type

    def take(self, *modifiers: str) -> str:
        """Remove and return the first of these modifiers that is present, or an empty string."""
        found = next((word for word in self.modifiers if word in modifiers), "")
        if found:
            self.modifiers.remove(found)
        return found

    def ignore(self, pattern: str) -> None:
        self.modifiers = [word for word in self.modifiers if not re.fullmatch(pattern, word)]

    # Operations

    def emit(self, name: str, *operands: Operand, sets: Sequence[Register] = ()) -> None:
        if (opcode := self._assembly.opcodes.get(name)) is None:
            raise NotEmulated
        operation = MachineOp(opcode, operands, sets, self._guard, self._is_negated, self.site)
        self._assembly.listing.append(operation)

    def temporary(self, is_wide: bool = False) -> Register:
        return Register(is_wide, is_temporary=True)

    def op(self, name: str, *sources: Register | int, wide: bool | None = None) -> Register:
        """Emit an operation and return its result, which by default is as wide as `sources[0]`.

        An integer among the sources is a 32-bit constant.
        """
        registers = [
            self.constant(source) if isinstance(source, int) else source for source in sources
        ]
        result = self.temporary(registers[0].is_wide if wide is None else wide)
        self.emit(name, result, *registers, sets=[result])
        return result

    @contextmanager
    def rounding(self, direction: str) -> Iterator[None]:
        if index := DIRECTIONS.index(direction or "rn"):
            self.emit("rounding", index)
        yield
        if index:
            self.emit("rounding", 0)

    # Operands

    def constant(self, value: int, is_wide: bool = False, symbol: str = "") -> Register:
        return self._assembly.constant(Constant(value, is_wide, symbol))

    def source(self, text: str, type: str) -> Register:
        is_wide = bits_of(type) == 64
        found = self._scope.find(text) or _SPECIALS.get(text)
        if isinstance(found, Register):
            if is_wide and not found.is_wide:
                raise ValueError(f"{text} is too narrow")
            return found if found.is_wide == is_wide else self.op("cut.u32", found, wide=False)
        if text.startswith("{"):
            (inner,) = self.elements(text)
            return self.source(inner, type)
        if text.startswith("!"):
            return self.op("not.u32", self.source(text[1:].strip(), type))
        if text.startswith("%") and found is None:
            return self._special(text, is_wide)
        name, rest = self._name_and_rest(text)
        if isinstance(location := self._scope.find(name), Location):
            return self.constant(
                location.offset + literal(rest or "0", "s64"), is_wide, location.symbol
            )
        if name and name != "WARP_SZ":
            raise NotEmulated(f"the address of {name}")
        return self.constant(literal(text, type), is_wide)

    def sources(self, *types: str) -> list[Register]:
        """Read all the operands after the first, as these types."""
        return [self.source(*pair) for pair in zip(self.operands[1:], types, strict=True)]

    def put(self, value: Register, text: str = "", type: str = "u32") -> None:
        """Store a value in `text`, or in the first operand. `type` says how to extend it."""
        (name,) = self.elements(text or self.operands[0])
        if name == "_":
            return
        target = self._register(name)
        if value.is_wide and not target.is_wide:
            raise ValueError(f"{name} is too narrow")
        if target.is_wide and not value.is_wide:
            sign = "s" if type.startswith("s") else "u"
            value = self.op(f"extend.{sign}{bits_of(type)}", value, wide=True)
        last = self._assembly.listing[-1] if self._assembly.listing else None
        if isinstance(last, MachineOp) and value in last.results and value.is_temporary:
            value.same_as, value.is_temporary = target, False
        else:
            self.emit(f"mov.u{64 if value.is_wide else 32}", target, value, sets=[target])

    def elements(self, text: str) -> list[str]:
        return split(text[1:-1]) if text.startswith("{") else [text]

    def halves(self, name: str) -> list[str]:
        """Return the names of the low and the high half of a 128-bit register."""
        return [f"{name}{suffix}" for suffix in HALF_SUFFIXES]

    def address(self, text: str, space: str) -> Address:
        if not (text.startswith("[") and text.endswith("]")):
            raise ValueError(f"{text} is not an address")
        name, rest = self._name_and_rest(text[1:-1].strip())
        base, offset = (
            self._scope.find(name) if name else Location(space),
            literal(rest or "0", "s64"),
        )
        if isinstance(base, Location):
            space, base, offset = (
                base.space,
                self.constant(base.offset + offset, True, base.symbol),
                0,
            )
        if not isinstance(base, Register):
            raise ValueError(f"{name} is not declared")
        if abs(offset) >= 2**31:
            width = "u64" if base.is_wide else "u32"
            base, offset = self.op(f"add.{width}", base, self.constant(offset, base.is_wide)), 0
        if space in ("shared", "cluster", "local"):
            return Address(base, offset, Window[f"{space.upper()}_{64 if base.is_wide else 32}"])
        if space == "param" and not base.is_wide:
            base = self.parameter_address(base)
        if not base.is_wide:
            raise ValueError(f"{name} is too narrow")
        return Address(base, offset, Window.GENERIC)

    def parameter_address(self, low_bits: Register) -> Register:
        """Return a parameter's whole address, of which Triton's code keeps only 32 bits."""
        offset = self.op("sub.u32", low_bits, self.constant(0, symbol=PARAMETERS))
        wide_offset = self.op("extend.u32", offset, wide=True)
        return self.op("add.u64", wide_offset, self.constant(0, True, PARAMETERS))

    def is_predicate(self, text: str) -> bool:
        found = self._scope.find(text.lstrip("!"))
        return isinstance(found, Register) and found.is_predicate

    def label(self, text: str) -> Label:
        if not isinstance(found := self._scope.find(text), Label):
            raise ValueError(f"{text} is not a label")
        return found

    def branch_targets(self, name: str) -> list[Label]:
        if not isinstance(found := self._scope.find(name), list):
            raise ValueError(f"{name} is not a list of branch targets")
        return list(map(self.label, found))

    def _register(self, name: str) -> Register:
        if not isinstance(found := self._scope.find(name), Register):
            raise ValueError(f"{name} is not a register")
        return found

    def _name_and_rest(self, text: str) -> tuple[str, str]:
        found = _NAME_AND_OFFSET.fullmatch(text)
        assert found
        return found[1] or "", found[2]

    def _special(self, name: str, is_wide: bool) -> Register:
        if name in _FIXED:
            return self.constant(_FIXED[name], is_wide)
        if name.startswith(("%clock", "%globaltimer")):
            time = self.op("time", wide=True)
            return time if is_wide else self.op("cut.u32", time, wide=False)
        if name.startswith("%lanemask_") and not is_wide:
            first = {"eq": 1, "ge": -1, "lt": -1, "gt": -2, "le": -2}[name[10:]]
            mask = self.op("shl.u32", first, _SPECIALS["%laneid"])
            return self.op("not.u32", mask) if name[10] == "l" else mask
        raise NotEmulated(f"the register {name}")
