"""Lowers a kernel in a PTX module to a program for the virtual machine, inlining every call."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_gemm.cuda.ptx.addresses import (
    DYNAMIC_SHARED,
    LOCAL_SLOTS,
    MAX_VARIABLE_BYTES,
    PARAMETERS,
    in_slot,
)
from pytest_gemm.cuda.ptx.assembly import (
    Assembly,
    Constant,
    Encoded,
    Label,
    MachineOp,
    Opcode,
    Register,
)
from pytest_gemm.cuda.ptx.load_groups import with_loads_grouped
from pytest_gemm.cuda.ptx.pending_registers import with_pending_registers_followed
from pytest_gemm.cuda.ptx.rules import RULES
from pytest_gemm.cuda.ptx.rules.arithmetic import CARRY
from pytest_gemm.cuda.ptx.rules.cooperation import RETURN
from pytest_gemm.cuda.ptx.scope import Location, Scope
from pytest_gemm.cuda.ptx.step import NotEmulated, Step
from pytest_gemm.cuda.ptx.syntax import (
    Block,
    Function,
    Instruction,
    MalformedPtx,
    Module,
    PtxVariable,
    split,
)
from pytest_gemm.cuda.ptx.volatile_data import with_data_loads_marked
from pytest_gemm.model.errors import Unsupported

Lines = tuple[tuple[int, int], ...]  # a file number and a line, and then those of each caller
_MAX_OPERATIONS = 2**21
_PRINTF, _ASSERT_FAIL = "vprintf", "__assertfail"


@dataclass(frozen=True)
class LoweredKernel:
    encoded: Encoded
    constants: list[Constant]  # Each is loaded into a register of its own, in this order.
    parameters: list[tuple[int, int]]  # the offset and the size of each
    variables: list[PtxVariable]  # those that it names: its own, and then the module's
    dynamic_alignment: int  # of its dynamic shared memory
    local_sizes: list[int]
    sites: list[list[str]]  # `file:line`, and then those of its callers
    not_emulated: list[str]
    max_threads: int | None
    required_threads: int | None
    required_cluster: tuple[int, int, int] | None
    may_wait: bool  # It may wait for another block.
    # It has TMA copies, wgmma or tcgen05, or it names the shared memory of another block.
    is_asynchronous: bool
    cancels_clusters: bool  # by cluster launch control
    pending_count: int  # of the slots in pending_registers.py


def lower(module: Module, kernel: str, opcodes: Mapping[str, Opcode]) -> LoweredKernel:
    """Lower a kernel, given the opcode of each machine operation, or raise `MalformedPtx`."""
    if kernel not in module.functions:
        raise MalformedPtx(f"the PTX has no kernel {kernel}")
    return _Lowering(module, opcodes).program(module.functions[kernel])


class _Lowering:
    def __init__(self, module: Module, opcodes: Mapping[str, Opcode]) -> None:
        self._module, self._assembly = module, Assembly(opcodes)
        self._variables = dict(module.variables)
        self._globals = Scope()
        self._globals.names = {
            name: _location_of(variable) for name, variable in self._variables.items()
        }
        self._globals.names[CARRY] = Register()
        self._local_sizes: list[int] = []
        self._free_slots: list[int] = []
        self._sites: dict[Lines, int] = {(): 0}
        self._not_emulated: dict[str, int] = {}
        self._call_stack: list[str] = []  # the names of the functions that are being inlined
        self._last_lines: Lines = ()
        self._may_wait = self._is_asynchronous = False

    def program(self, kernel: Function) -> LoweredKernel:
        scope, parameters, end = Scope(self._globals), [], 0
        for parameter in kernel.parameters:
            start = -(-end // parameter.alignment) * parameter.alignment
            # The machine has no parameter space. It reads them from a buffer in global memory.
            scope.names[parameter.name] = Location("global", start, PARAMETERS)
            parameters.append((start, parameter.size))
            end = start + parameter.size
        if ".blocksareclusters" in kernel.directives:
            raise Unsupported("the emulator cannot run a kernel with `.blocksareclusters`")
        self._function(kernel, scope, ())
        self._instruction(Instruction("exit", [], None, False, ()), scope, self._last_lines)

        listing = with_loads_grouped(with_data_loads_marked(self._assembly.listing))
        names = {entry.name for entry in listing if isinstance(entry, MachineOp)}
        self._assembly.listing, pending_count = with_pending_registers_followed(
            listing, self._assembly.opcodes["pending"]
        )
        constants, files = list(self._assembly.constants), self._module.files
        named = {constant.symbol for constant in constants}
        variables = [variable for name, variable in self._variables.items() if name in named]
        dynamic = (
            item for item in self._variables.values() if item.space == "shared" and not item.size
        )
        return LoweredKernel(
            self._assembly.encoded(),
            constants,
            parameters,
            sorted(variables, key=lambda variable: variable.name in self._module.variables),
            max((variable.alignment for variable in dynamic), default=1),
            self._local_sizes,
            [[f"{files.get(file, '?')}:{line}" for file, line in site] for site in self._sites],
            list(self._not_emulated),
            kernel.threads("maxntid"),
            kernel.threads("reqntid"),
            kernel.sizes("reqnctapercluster"),
            self._may_wait,
            self._is_asynchronous,
            "cluster.cancel" in names,
            pending_count,
        )

    def _function(self, function: Function, scope: Scope, callers: Lines) -> None:
        scope.names[RETURN] = end = Label()
        self._call_stack.append(function.name)
        self._block(self._module.body(function), scope, callers)
        self._call_stack.pop()
        self._assembly.listing.append(end)

    def _block(self, block: Block, outer: Scope, callers: Lines) -> None:
        scope, slots = Scope(outer), []
        labels = {name: Label() for name in block.statements if isinstance(name, str)}
        scope.names |= labels | block.branch_targets
        for statement in block.statements:
            if isinstance(statement, Instruction):
                self._instruction(statement, scope, (*statement.lines, *callers))
            elif isinstance(statement, Block):
                self._block(statement, scope, callers)
            elif isinstance(statement, str):
                self._assembly.listing.append(labels[statement])
            elif statement.space == "reg":
                scope.declare_registers(statement)
            elif statement.space == "shared":
                # Other blocks may use the same name. Every call of the function has this variable.
                variable = statement._replace(name=f"{statement.name} at {block.start}")
                self._variables[variable.name] = variable
                scope.names[statement.name] = _location_of(variable)
            else:
                slots.append(self._slot_for(statement))
                scope.names[statement.name] = Location("local", in_slot(slots[-1]))
        self._free_slots += slots

    def _slot_for(self, variable: PtxVariable) -> int:
        for slot in self._free_slots:
            if self._local_sizes[slot] == variable.size:
                self._free_slots.remove(slot)
                return slot
        if variable.size > MAX_VARIABLE_BYTES or len(self._local_sizes) == LOCAL_SLOTS:
            raise MalformedPtx(f"{variable.name} takes more local memory than a thread has")
        self._local_sizes.append(variable.size)
        return len(self._local_sizes) - 1

    def _instruction(self, instruction: Instruction, scope: Scope, lines: Lines) -> None:
        """Lower an instruction. If it is not emulated, that is an error only when it is reached."""
        site, listing = self._sites.setdefault(lines, len(self._sites)), self._assembly.listing
        start, self._last_lines = len(listing), lines
        if start > _MAX_OPERATIONS:
            raise MalformedPtx(f"a kernel may have at most {_MAX_OPERATIONS:,} operations")
        try:
            step = Step(instruction, scope, self._assembly, site)
            if step.name == "call":
                self._call(step, instruction, scope, lines)
            elif step.name in RULES:
                RULES[step.name](step)
            # A rule removes each modifier that it implements, so any that is left is unsupported.
            if step.modifiers or not (step.name in RULES or step.name == "call"):
                raise NotEmulated
            self._may_wait |= step.may_wait
            self._is_asynchronous |= step.is_asynchronous
        except NotEmulated as error:
            del listing[start:]
            what = str(error) or f"the instruction {instruction.opcode}"
            step.emit("not_emulated", self._not_emulated.setdefault(what, len(self._not_emulated)))
        except MalformedPtx:
            raise
        except (ValueError, LookupError, OverflowError, struct.error) as error:
            text = " ".join(f"{instruction.opcode} {', '.join(instruction.operands)}".split())
            raise MalformedPtx(f"cannot read the PTX instruction {text[:120]!r}: {error}") from None

    def _call(self, step: Step, instruction: Instruction, scope: Scope, lines: Lines) -> None:
        step.take("uni")
        # The syntax is `call (results), name, (arguments)`, and either list may be left out.
        operands = step.operands if step.operands[0].startswith("(") else ["()", *step.operands]
        results, name, arguments = [*operands, "()"][:3]
        if name == _ASSERT_FAIL:
            step.emit("trap")
        if name in (_PRINTF, _ASSERT_FAIL):
            return
        if name not in self._module.functions or name in self._call_stack:
            raise NotEmulated("recursion" if name in self._call_stack else f"a call of {name}")
        function, inner, skipped = self._module.functions[name], Scope(self._globals), Label()
        given = split(results[1:-1]) + split(arguments[1:-1])
        for parameter, text in zip(function.results + function.parameters, given, strict=True):
            if not isinstance(location := scope.find(text), Location):
                raise NotEmulated("a call that passes registers")
            inner.names[parameter.name] = location
        if instruction.guard:
            scope.names["after the call"] = skipped
            skip = Instruction(
                "bra", ["after the call"], instruction.guard, not instruction.is_negated, ()
            )
            self._instruction(skip, scope, lines)
        self._function(function, inner, lines)
        self._assembly.listing.append(skipped)


def _location_of(variable: PtxVariable) -> Location:
    if variable.space != "shared":
        return Location("global", symbol=variable.name)
    return Location("shared", symbol=variable.name if variable.size else DYNAMIC_SHARED)
