"""Turns the sanitizer's record of a fault into an exception with a message."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from functools import partial

from pytest_gemm.cuda.emulator import asynchronous_faults
from pytest_gemm.cuda.emulator.areas import Area
from pytest_gemm.cuda.emulator.ptx_code import PtxKernel
from pytest_gemm.cuda.emulator.records import (
    Action,
    Dim3Record,
    EventRecord,
    Fault,
    FaultCode,
    LaunchRecord,
    Omission,
    Remark,
    Space,
)
from pytest_gemm.cuda.ptx.addresses import MAX_CLUSTER, RANK_STEP, SHARED_BASE, TENSOR_MEMORY_BASE
from pytest_gemm.cuda.ptx.operands import Scope
from pytest_gemm.model.errors import KernelFault, Unsupported

_NEARBY = 1 << 20  # An address further than this from an operand is not described by it.

_VERBS = {
    **{action: ("reads", "read") if action.reads else ("writes", "wrote") for action in Action},
    Action.UNKNOWN: ("accesses memory", "accessed"),
    Action.ATOMIC: ("atomically updates", "atomically updated"),
    Action.COPY_READ: ("asynchronously reads", "asynchronously read"),
    Action.COPY: ("asynchronously writes", "asynchronously wrote"),
    Action.DEALLOCATION: ("frees the memory", "freed"),
}

_LIMITS = {
    FaultCode.TENSOR_MAP_NOT_EMULATED: "cp.async.bulk.tensor with an interleaved tensor map, or a"
    " swizzle of 96 bytes or with flipped halves",
    FaultCode.PRODUCT_NOT_EMULATED: "this form of tcgen05.mma: it is sparse, disables lanes, has"
    " K = 96, or has scales with 64 rows in a block",
}
_RACES = (FaultCode.RACE, FaultCode.MISSING_WAIT, FaultCode.UNFINISHED, FaultCode.ISSUED_EARLY)

_MESSAGES = {
    FaultCode.OUT_OF_BOUNDS: ("memory", "out of bounds: {thread} {does} {size} bytes, {place}"),
    FaultCode.MISALIGNED: (
        "memory",
        "misaligned: {thread} {does} {place}, an address that has to be a multiple of {size}",
    ),
    FaultCode.INPUT_WRITTEN: ("memory", "{thread} {does} {place}, which is an input"),
    FaultCode.UNWRITTEN: (
        "memory",
        "unwritten {on_chip} memory reaches the result: it is first read by {thread}, {place}",
    ),
    FaultCode.FRAGMENT_STRIDE: (
        "memory",
        "misaligned: the leading dimension of a wmma matrix is {size} bytes, not a multiple of 16",
    ),
    FaultCode.RACE: (
        "state",
        "data race: {thread} {does} {place}, which {other} {did} at {other_line} "
        "with no barrier between",
    ),
    FaultCode.DIVERGENT_BARRIER: (
        "state",
        "{thread} waits at this barrier while {other} waits at another, at {other_line}",
    ),
    FaultCode.WARP_DEADLOCK: (
        "state",
        "{thread} waits here for lanes of its warp that never arrive",
    ),
    FaultCode.LANE_OUTSIDE_MASK: ("state", "{thread} passes a mask that leaves out its own lane"),
    FaultCode.DIVERGENT_FRAGMENT: (
        "state",
        "a matrix operation needs all 32 lanes, with the same arguments, but the warp of {thread} "
        "diverges",
    ),
    FaultCode.TRAPPED: ("state", "{thread} fails an assertion or traps"),
    FaultCode.MISSING_WAIT: (
        "state",
        "missing wait: {thread} {does} {place}, where the copy that {other} started at "
        "{other_line} has not been waited for",
    ),
    FaultCode.OUTSIDE_LOCALS: ("memory", "out of bounds: {thread} {does} outside a local array"),
    FaultCode.MISALIGNED_LOCAL: (
        "memory",
        "misaligned: {thread} {does} a local array, at an address that is not a multiple of {size}",
    ),
    FaultCode.BARRIER_DEADLOCK: ("state", "{thread} waits at a barrier that can never complete"),
    FaultCode.INVALID_MBARRIER: (
        "state",
        "{thread} uses an mbarrier {place} that was never initialised, or has been overwritten",
    ),
    FaultCode.ENDLESS_WAIT: (
        "hang",
        "deadlock: {thread} waits for a write {place}, and every thread that could make it is "
        "waiting too, or has exited",
    ),
}
_RACE_BETWEEN_BLOCKS = (
    "data race: {thread} {does} {place}, which another block {did} at {other_line}"
)
_IF_UNUSED = "; if the value that is read is never used, declare benign_races=true"
_OMISSIONS = {
    Omission.BARRIER: "{related} waits for a flag, but no __syncthreads makes the others wait",
    Omission.FENCE: "no __threadfence comes before the write at {related_line}",
    Omission.SCOPE: "the {related_kind} at {related_line} has the scope of a block, not the device",
    Omission.TENSOR_MAP: "the copy is within its tensor map, so the map has the wrong sizes or"
    " strides, or was encoded for another call's operands",
    Omission.VALUE_IS_USED: "benign_races is declared, but the result depends on what is read",
}


def explain(
    fault: Fault, launch: LaunchRecord, kernel: PtxKernel, areas: Sequence[Area]
) -> Exception:
    """Return `KernelFault` for a kernel's bug, or `Unsupported` for a limit of the emulator."""
    code, event, earlier = FaultCode(fault.code), fault.event, fault.earlier
    if code == FaultCode.OUT_OF_MEMORY:
        return MemoryError("the emulator has no memory left to track this launch")
    line, *callers = kernel.lines(event.site)
    if code == FaultCode.NOT_EMULATED or code in _LIMITS:
        missing = _LIMITS.get(code) or kernel.not_emulated[fault.size]
        return Unsupported(f"{line}: the emulator cannot run {missing}")
    if code == FaultCode.STUCK_AT_MBARRIER:
        return KernelFault("hang", _deadlock_at_mbarriers(launch, kernel, areas))
    if not (described := asynchronous_faults.describe(fault)):
        kind, template = _MESSAGES[code]
        if code == FaultCode.RACE and event.block != earlier.block:
            template = _RACE_BETWEEN_BLOCKS
        described = kind, "; ".join([template, *_causes(fault, launch)])
    elif fault.omission == Omission.VALUE_IS_USED:
        described = described[0], f"{described[1]}; {_OMISSIONS[Omission.VALUE_IS_USED]}"
    other_block = f"block {_position(earlier.block, launch.grid)}"
    message = described[1].format(
        *(ctypes.c_int64(number).value for number in fault.numbers),
        bits=fault.numbers[0],
        thread=_thread(event, launch),
        does=_VERBS[Action(event.action)][0],
        size=fault.size,
        on_chip="tensor" if fault.address < SHARED_BASE else "shared",
        place=_place(fault.address, fault.size, kernel, areas),
        other=f"thread {_position(earlier.thread, launch.block)}",
        other_block=other_block,
        in_other_block=f" in {other_block}" if earlier.block != event.block else "",
        did=_VERBS[Action(earlier.action)][1],
        other_line=_line(earlier, kernel),
        related=_thread(fault.related, launch),
        related_line=_line(fault.related, kernel),
        related_kind="fence" if fault.related.action == Action.UNKNOWN else "atomic",
    )
    trace = "".join(f"; called from {caller}" for caller in callers[-1:])
    may_be_unused = Action.READ in (event.action, earlier.action) and event.block == earlier.block
    advice = _IF_UNUSED if code in _RACES and may_be_unused and not launch.benign_races else ""
    return KernelFault(described[0], f"{line}: {message}{trace}{advice}")


def remarks_on(launch: LaunchRecord, kernel: PtxKernel) -> Iterator[str]:
    for remark, event in zip(Remark, launch.remarks, strict=True):
        if event.time:
            yield f"{_line(event, kernel)}: {asynchronous_faults.REMARKS[remark]}"


def _line(event: EventRecord, kernel: PtxKernel) -> str:
    """Return an event's source line. Inline PTX is often in a wrapper, so its caller is added."""
    line, *callers = kernel.lines(event.site)
    return f"{line} (called from {callers[-1]})" if callers else line


def _deadlock_at_mbarriers(launch: LaunchRecord, kernel: PtxKernel, areas: Sequence[Area]) -> str:
    line_of = partial(_line, kernel=kernel)
    first, *others = waits = asynchronous_faults.likeliest_first(launch.stuck_waits)
    cause, *other_causes = (asynchronous_faults.why_stuck(wait, line_of) for wait in waits)
    line, *callers = kernel.lines(first.event.site)
    parts = [
        f"{line}: deadlock: {_thread(first.event, launch)} waits for ever at the mbarrier"
        f" {_place(first.address, 8, kernel, areas)}",
        cause,
        *(f"called from {caller}" for caller in callers[-1:]),
        *(
            f"{_thread(wait.event, launch)} is stuck too, at {line_of(wait.event)}, where"
            f" {why.rpartition(': ')[2]}"
            for wait, why in zip(others, other_causes, strict=True)
        ),
    ]
    if (blocked := launch.fault.related).time:
        parts.append(f"{_thread(blocked, launch)} waits at the barrier at {line_of(blocked)}")
    return "; ".join(parts)


def _causes(fault: Fault, launch: LaunchRecord) -> list[str]:
    """Return templates that say why a race or a deadlock happened, if that is known."""
    events, causes = (fault.event, fault.earlier), []
    blocks = math.prod((launch.grid.x, launch.grid.y, launch.grid.z))
    if fault.code == FaultCode.ENDLESS_WAIT and blocks > launch.resident_blocks:
        causes.append(f"only {launch.resident_blocks:,} of its {blocks:,} blocks can be resident")
    is_between_blocks = fault.code == FaultCode.RACE and fault.event.block != fault.earlier.block
    if is_between_blocks and any(event.scope == Scope.BLOCK for event in events):
        return ["an atomic with the scope of a block is not atomic between blocks"]
    if is_between_blocks and fault.event.action == Action.NON_COHERENT_READ:
        return ["a load by __ldg or through `const __restrict__` may return stale data"]
    if any(event.action == Action.BULK_STORE for event in events):
        causes.append(asynchronous_faults.UNTIL_A_FULL_WAIT)
    if any(event.action == Action.VOLATILE_READ for event in events):
        causes.append("volatile accesses are neither ordered nor atomic")
    return [*causes, _OMISSIONS[Omission(fault.omission)]] if fault.omission else causes


def _thread(event: EventRecord, launch: LaunchRecord) -> str:
    thread, block = _position(event.thread, launch.block), _position(event.block, launch.grid)
    return f"thread {thread} of block {block}"


def _position(index: int, size: Dim3Record) -> tuple[int, int, int]:
    rest, x = divmod(index, size.x)
    z, y = divmod(rest, size.y)
    return x, y, z


def _place(address: int, size: int, kernel: PtxKernel, areas: Sequence[Area]) -> str:
    if 0 <= (offset := address - TENSOR_MEMORY_BASE) < _NEARBY:
        column, lane = divmod(offset, 128)  # A column has 128 lanes.
        return f"at lane {lane}, column {column} of tensor memory"
    if kernel.is_asynchronous and 0 <= address - SHARED_BASE < MAX_CLUSTER * RANK_STEP:
        address = SHARED_BASE + address % RANK_STEP
    named = [area for area in areas if area.space != Space.CONSTANT]
    nearest = min(named, key=lambda area: area.distance(address), default=None)
    if nearest is None or nearest.distance(address) > _NEARBY:
        return f"at {address:#x}, far from every operand"
    return nearest.locate(address, size)
