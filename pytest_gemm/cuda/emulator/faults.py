"""Turns the sanitizer's record of a fault into an exception with a message."""

from collections.abc import Sequence

from pytest_gemm.cuda.emulator.areas import Area
from pytest_gemm.cuda.emulator.ptx_code import PtxKernel
from pytest_gemm.cuda.emulator.records import AccessEvent, Action, Fault, FaultCode, Space
from pytest_gemm.cuda.launch import Dim3
from pytest_gemm.model.errors import KernelFault, Unsupported

_NEARBY = 1 << 20  # An address further than this from an operand is not described by it.

_VERBS = {
    Action.READ: ("reads", "read"),
    Action.WRITE: ("writes", "wrote"),
    Action.ATOMIC: ("atomically updates", "atomically updated"),
    Action.UNKNOWN: ("accesses memory", "accessed"),
    Action.ATOMIC_READ: ("reads", "read"),
    Action.COPY: ("asynchronously writes", "asynchronously wrote"),
}

_MESSAGES = {
    FaultCode.OUT_OF_BOUNDS: ("memory", "out of bounds: {thread} {does} {size} bytes, {place}"),
    FaultCode.MISALIGNED: (
        "memory",
        "misaligned: {thread} {does} {place}, an address that has to be a multiple of {size}",
    ),
    FaultCode.INPUT_WRITTEN: ("memory", "{thread} {does} {place}, which is an input"),
    FaultCode.UNWRITTEN: (
        "memory",
        "unwritten shared memory reaches the result: it is first read by {thread}, {place}",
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
    FaultCode.RACE_BETWEEN_BLOCKS: (
        "state",
        "data race: {thread} {does} {place}, which another block {did} at {other_line}",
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
}
_LIMITS = {
    FaultCode.WAITS_FOR_BLOCK: "a block that waits for a later one",
    FaultCode.SPLIT_COLLECTIVE: "a shuffle whose lanes are at different instructions",
}


def explain(fault: Fault, kernel: PtxKernel, areas: Sequence[Area], block: Dim3) -> Exception:
    """Return `KernelFault` for a kernel's bug, or `Unsupported` for a limit of the emulator."""
    if fault.code == FaultCode.OUT_OF_MEMORY:
        return MemoryError("the emulator has no memory left to track this launch")
    line, *callers = kernel.lines(fault.event.site)
    code = FaultCode(fault.code)
    if code not in _MESSAGES:
        what = _LIMITS.get(code) or kernel.not_emulated[fault.size]
        return Unsupported(f"{line}: the emulator cannot run {what}")
    kind, template = _MESSAGES[code]
    message = template.format(
        thread=f"{_thread(fault.event, block)} of block {tuple(fault.block)}",
        does=_VERBS[Action(fault.event.action)][0],
        size=fault.size,
        place=_place(fault, areas),
        other=_thread(fault.earlier, block),
        did=_VERBS[Action(fault.earlier.action)][1],
        other_line=kernel.lines(fault.earlier.site)[0] if fault.earlier.site else "",
    )
    trace = "".join(f"; called from {caller}" for caller in callers)
    return KernelFault(kind, f"{line}: {message}{trace}")


def _thread(event: AccessEvent, block: Dim3) -> str:
    rest, x = divmod(event.thread, block[0])
    z, y = divmod(rest, block[1])
    return f"thread {(x, y, z)}"


def _place(fault: Fault, areas: Sequence[Area]) -> str:
    named = [area for area in areas if area.space != Space.VARIABLE]
    nearest = min(named, key=lambda area: area.distance(fault.address), default=None)
    if nearest is None or nearest.distance(fault.address) > _NEARBY:
        return f"at {fault.address:#x}, far from every operand"
    return nearest.locate(fault.address, fault.size)
