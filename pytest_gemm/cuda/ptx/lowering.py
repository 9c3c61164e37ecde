"""From a kernel in a PTX module to a program for the machine. Calls are inlined."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_gemm.cuda.ptx.addresses import (
    DYNAMIC_SHARED,
    LARGEST_LOCAL,
    LOCAL_SLOTS,
    PARAMETERS,
    in_slot,
)
from pytest_gemm.cuda.ptx.assembly import Assembly, Constant, Label, Register
from pytest_gemm.cuda.ptx.rules import RULES
from pytest_gemm.cuda.ptx.rules.arithmetic import CARRY
from pytest_gemm.cuda.ptx.rules.cooperation import RETURN
from pytest_gemm.cuda.ptx.scope import Place, Scope
from pytest_gemm.cuda.ptx.step import Lacking, Step
from pytest_gemm.cuda.ptx.syntax import (
    Block,
    Function,
    Instruction,
    Malformed,
    Module,
    Variable,
    split,
)

Lines = tuple[tuple[int, int], ...]
_LONGEST_LISTING = 2**21
_PRINTING, _FAILING = "vprintf", "__assertfail"


@dataclass(frozen=True)
class Program:
    code: bytes
    register_bytes: int
    constants: list[Constant]  # in the order of their rows
    parameters: list[tuple[int, int]]  # the offset and the size of each
    variables: list[Variable]  # the shared and global ones that it names
    local_sizes: list[int]
    sites: list[list[str]]  # `file:line`, and then those of its callers
    lacking: list[str]
    most_threads: int | None
    required_threads: int | None
    may_wait: bool  # for another block


def lower(module: Module, kernel: str, codes: Mapping[str, int]) -> Program:
    """`codes` are those of the machine's operations. Raises `Malformed`."""
    if kernel not in module.functions:
        raise Malformed(f"the PTX has no kernel {kernel}")
    return _Lowering(module, codes).program(module.functions[kernel])


class _Lowering:
    def __init__(self, module: Module, codes: Mapping[str, int]) -> None:
        self._module, self._assembly = module, Assembly(codes)
        self._variables = dict(module.variables)
        self._globals = Scope()
        self._globals.names = {name: _place(one) for name, one in module.variables.items()}
        self._globals.names[CARRY] = Register()
        self._local_sizes: list[int] = []
        self._free_slots: list[int] = []
        self._sites: dict[Lines, int] = {(): 0}
        self._lacking: dict[str, int] = {}
        self._callers: list[str] = []
        self._may_wait = False

    def program(self, kernel: Function) -> Program:
        scope, parameters, end = Scope(self._globals), [], 0
        for one in kernel.parameters:
            start = -(-end // one.alignment) * one.alignment
            scope.names[one.name], end = Place("global", start, PARAMETERS), start + one.size
            parameters.append((start, one.size))
        self._function(kernel, scope, ())
        self._instruction(Instruction("exit", [], None, False, ()), scope, ())

        code, register_bytes = self._assembly.encoded()
        constants, files = list(self._assembly.constants), self._module.files
        named = {one.symbol for one in constants}
        return Program(
            code,
            register_bytes,
            constants,
            parameters,
            [one for name, one in self._variables.items() if name in named],
            self._local_sizes,
            [[f"{files.get(file, '?')}:{line}" for file, line in one] for one in self._sites],
            list(self._lacking),
            kernel.threads("maxntid"),
            kernel.threads("reqntid"),
            self._may_wait,
        )

    def _function(self, function: Function, scope: Scope, callers: Lines) -> None:
        scope.names[RETURN] = end = Label()
        self._callers.append(function.name)
        self._block(self._module.body(function), scope, callers)
        self._callers.pop()
        self._assembly.listing.append(end)

    def _block(self, block: Block, outer: Scope, callers: Lines) -> None:
        scope, slots = Scope(outer), []
        labels = {one: Label() for one in block.statements if isinstance(one, str)}
        scope.names |= labels
        for one in block.statements:
            if isinstance(one, Instruction):
                self._instruction(one, scope, (*one.lines, *callers))
            elif isinstance(one, Block):
                self._block(one, scope, callers)
            elif isinstance(one, str):
                self._assembly.listing.append(labels[one])
            elif one.space == "reg":
                scope.declare_registers(one)
            elif one.space == "shared":
                self._variables[one.name], scope.names[one.name] = one, _place(one)
            else:
                slots.append(self._slot_for(one))
                scope.names[one.name] = Place("local", in_slot(slots[-1]))
        self._free_slots += slots

    def _slot_for(self, variable: Variable) -> int:
        for slot in self._free_slots:
            if self._local_sizes[slot] == variable.size:
                self._free_slots.remove(slot)
                return slot
        if variable.size > LARGEST_LOCAL or len(self._local_sizes) == LOCAL_SLOTS:
            raise Malformed(f"{variable.name} takes more local memory than a thread has")
        self._local_sizes.append(variable.size)
        return len(self._local_sizes) - 1

    def _instruction(self, instruction: Instruction, scope: Scope, lines: Lines) -> None:
        """One that is lacking is an error only if it is reached."""
        site, listing = self._sites.setdefault(lines, len(self._sites)), self._assembly.listing
        start = len(listing)
        if start > _LONGEST_LISTING:
            raise Malformed(f"a kernel may have at most {_LONGEST_LISTING:,} operations")
        try:
            step = Step(instruction, scope, self._assembly, site)
            if step.name == "call":
                self._call(step, instruction, scope, lines)
            elif step.name in RULES:
                RULES[step.name](step)
            if step.modifiers or not (step.name in RULES or step.name == "call"):
                raise Lacking
            self._may_wait |= step.may_wait
        except Lacking as lacking:
            del listing[start:]
            what = str(lacking) or f"the instruction {instruction.opcode}"
            step.emit("lacking", self._lacking.setdefault(what, len(self._lacking)))
        except Malformed:
            raise
        except (ValueError, LookupError, OverflowError, struct.error) as error:
            text = " ".join(f"{instruction.opcode} {', '.join(instruction.operands)}".split())
            raise Malformed(f"cannot read the PTX instruction {text[:120]!r}: {error}") from None

    def _call(self, step: Step, instruction: Instruction, scope: Scope, lines: Lines) -> None:
        step.take("uni")
        operands = step.operands if step.operands[0].startswith("(") else ["()", *step.operands]
        results, name, arguments = [*operands, "()"][:3]
        if name == _FAILING:
            step.emit("trap")
        if name in (_PRINTING, _FAILING):
            return
        if name not in self._module.functions or name in self._callers:
            raise Lacking("recursion" if name in self._callers else f"a call of {name}")
        function, inner, skipped = self._module.functions[name], Scope(self._globals), Label()
        given = split(results[1:-1]) + split(arguments[1:-1])
        for one, text in zip(function.results + function.parameters, given, strict=True):
            if not isinstance(place := scope.find(text), Place):
                raise Lacking("a call that passes registers")
            inner.names[one.name] = place
        if instruction.guard:
            scope.names["after the call"] = skipped
            skip = Instruction(
                "bra", ["after the call"], instruction.guard, not instruction.is_negated, ()
            )
            self._instruction(skip, scope, lines)
        self._function(function, inner, lines)
        self._assembly.listing.append(skipped)


def _place(variable: Variable) -> Place:
    if variable.space != "shared":
        return Place("global", symbol=variable.name)
    return Place("shared", symbol=variable.name if variable.size else DYNAMIC_SHARED)
