"""Puts the runtime's record of a fault into words."""

from collections.abc import Sequence

from pytest_gemm.cuda.emulator.areas import Area
from pytest_gemm.cuda.emulator.code import Code
from pytest_gemm.cuda.emulator.records import Action, Event, Fault, Problem, Space
from pytest_gemm.cuda.launch import Dim3
from pytest_gemm.model.errors import KernelFault, Unsupported

_NEARBY = 1 << 20  # further than this from an operand, an address says nothing about it

_VERBS = {
    Action.READ: ("reads", "read"),
    Action.WRITE: ("writes", "wrote"),
    Action.ATOMIC: ("atomically updates", "atomically updated"),
    Action.UNKNOWN: ("accesses memory", "accessed"),
    Action.ATOMIC_READ: ("reads", "read"),
    Action.COPY: ("asynchronously writes", "asynchronously wrote"),
}

_MESSAGES = {
    Problem.OUT_OF_BOUNDS: ("memory", "out of bounds: {thread} {does} {size} bytes, {place}"),
    Problem.MISALIGNED: (
        "memory",
        "misaligned: {thread} {does} {place}, an address that has to be a multiple of {size}",
    ),
    Problem.INPUT_WRITTEN: ("memory", "{thread} {does} {place}, which is an input"),
    Problem.UNWRITTEN: (
        "memory",
        "unwritten shared memory reaches the result: {thread} is the first that {does} some, "
        "{place}",
    ),
    Problem.FRAGMENT_STRIDE: (
        "memory",
        "misaligned: the lines of a wmma matrix are {size} bytes apart, not a multiple of 16",
    ),
    Problem.RACE: (
        "state",
        "data race: {thread} {does} {place}, which {other} {did} at {other_line} "
        "with no barrier between",
    ),
    Problem.RACE_BETWEEN_BLOCKS: (
        "state",
        "data race: {thread} {does} {place}, which another block {did} at {other_line}",
    ),
    Problem.DIVERGENT_BARRIER: (
        "state",
        "{thread} waits at this barrier while {other} waits at the one at {other_line}",
    ),
    Problem.STUCK_WARP: ("state", "{thread} waits here for lanes of its warp that never come"),
    Problem.LANE_OUTSIDE_MASK: ("state", "{thread} passes a mask that leaves out its own lane"),
    Problem.DIVERGENT_FRAGMENT: (
        "state",
        "a matrix operation needs all 32 lanes, with the same arguments, and the warp of {thread} "
        "does not make it so",
    ),
    Problem.TRAPPED: ("state", "{thread} fails an assertion or traps"),
    Problem.MISSING_WAIT: (
        "state",
        "missing wait: {thread} {does} {place}, where the copy that {other} started at "
        "{other_line} has not been waited for",
    ),
    Problem.OUTSIDE_LOCALS: ("memory", "out of bounds: {thread} {does} outside a local array"),
    Problem.MISALIGNED_LOCAL: (
        "memory",
        "misaligned: {thread} {does} a local array, at an address that is no multiple of {size}",
    ),
    Problem.STUCK_BARRIER: ("state", "{thread} waits at a barrier that can never open"),
}
_LIMITS = {
    Problem.WAITS_FOR_BLOCK: "a block that waits for a later one",
    Problem.SPLIT_COLLECTIVE: "lanes that meet in different shuffles",
}


def explain(fault: Fault, code: Code, areas: Sequence[Area], block: Dim3) -> Exception:
    if fault.problem == Problem.OUT_OF_MEMORY:
        return MemoryError("the emulator has no memory left to track this launch")
    line, *callers = code.lines(fault.event.site)
    problem = Problem(fault.problem)
    if problem not in _MESSAGES:
        what = _LIMITS.get(problem) or code.lacking[fault.size]
        return Unsupported(f"{line}: the emulator cannot run {what}")
    kind, template = _MESSAGES[problem]
    message = template.format(
        thread=f"{_thread(fault.event, block)} of block {tuple(fault.block)}",
        does=_VERBS[Action(fault.event.action)][0],
        size=fault.size,
        place=_place(fault, areas),
        other=_thread(fault.earlier, block),
        did=_VERBS[Action(fault.earlier.action)][1],
        other_line=code.lines(fault.earlier.site)[0] if fault.earlier.site else "",
    )
    trace = "".join(f"; called from {caller}" for caller in callers)
    return KernelFault(kind, f"{line}: {message}{trace}")


def _thread(event: Event, block: Dim3) -> str:
    rest, x = divmod(event.thread, block[0])
    z, y = divmod(rest, block[1])
    return f"thread {(x, y, z)}"


def _place(fault: Fault, areas: Sequence[Area]) -> str:
    named = [area for area in areas if area.space != Space.VARIABLE]
    nearest = min(named, key=lambda area: area.distance(fault.address), default=None)
    if nearest is None or nearest.distance(fault.address) > _NEARBY:
        return f"at {fault.address:#x}, far from every operand"
    return nearest.locate(fault.address, fault.size)
