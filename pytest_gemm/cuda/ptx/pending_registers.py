"""Follows the registers whose values `wgmma` and `tcgen05.ld` deliver some time after their issue.

The machine computes these values at once. But using an accumulator before `wgmma.wait_group` is a
bug, and using the result of `tcgen05.ld` waits for that load. Compilers copy such registers freely,
and ptxas removes the copies, so a move is not a use. Each register that may hold such a result
therefore gets a slot, where the machine notes which instruction's result it holds now.
"""

from collections import defaultdict
from collections.abc import Iterator

from pytest_gemm.cuda.ptx.assembly import Label, MachineOp, Opcode, Register
from pytest_gemm.cuda.ptx.operands import Pending

_PRODUCERS = {"wgmma": Pending.SET_BY_WGMMA, "tmem.move": Pending.SET_BY_LOAD}
# These are what a PTX `mov` is lowered to, also if it packs or unpacks a vector.
_MOVES = {"mov.u32", "mov.u64", "join.u32", "join.u64", "cut.u32", "shr.u32", "shr.u64"}

_Listing = list[MachineOp | Label]
_Slots = dict[Register, int]
_Step = tuple[Pending, int, int]  # with a slot, and then another slot or a site


def with_pending_registers_followed(listing: _Listing, opcode: Opcode) -> tuple[_Listing, int]:
    """Return the listing with the operations that keep the slots, and the number of slots."""
    if not (slots := _slots([entry for entry in listing if isinstance(entry, MachineOp)])):
        return listing, 0
    followed: _Listing = []
    steps: list[_Step] = []

    def flush(guard: Register | None = None, is_negated: bool = False) -> None:
        if steps:
            operands = (len(steps), *(number for step in steps for number in step))
            followed.append(MachineOp(opcode, operands, (), guard, is_negated, 0))
            steps.clear()

    # Arithmetic has no effect outside the registers, so the steps for a run of it are taken after.
    for entry in listing:
        if isinstance(entry, Label):
            flush()
            followed.append(entry)
        elif entry.guard:
            flush()
            steps += _checks(entry, slots)
            flush(entry.guard, entry.is_negated)
            followed.append(entry)
            steps += _changes(entry, slots)
            flush(entry.guard, entry.is_negated)
        else:
            steps += _checks(entry, slots)
            if not entry.opcode.is_lanewise:
                flush()
            followed.append(entry)
            steps += _changes(entry, slots)
    return followed, len(slots)


def _slots(operations: list[MachineOp]) -> _Slots:
    copies: dict[Register, list[Register]] = defaultdict(list)
    found: list[Register] = []
    for operation in operations:
        if operation.name in _PRODUCERS:
            found += operation.targets
        elif operation.name in _MOVES:
            for source in operation.sources:
                copies[source] += operation.targets
    slots: _Slots = {}
    while found:
        if (register := found.pop()) not in slots:
            slots[register] = len(slots)
            found += copies[register]
    return slots


def _checks(operation: MachineOp, slots: _Slots) -> Iterator[_Step]:
    if operation.name in _MOVES:
        return
    # Successive wgmma instructions may add to the same accumulator with no wait between them.
    accumulator = set(operation.targets if operation.name == "wgmma" else ())
    for source in operation.sources:
        if source in slots and source not in accumulator:
            yield Pending.CHECK, slots[source], operation.site


def _changes(operation: MachineOp, slots: _Slots) -> Iterator[_Step]:
    moved = [slots[source] for source in operation.sources if source in slots]
    for target in filter(slots.__contains__, operation.targets):
        if operation.name in _MOVES and moved:
            yield Pending.COPY, slots[target], moved[0]
        else:
            yield _PRODUCERS.get(operation.name, Pending.CLEAR), slots[target], operation.site
