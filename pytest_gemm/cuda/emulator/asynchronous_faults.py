"""Words the bugs of asynchronous kernels: their races, their deadlocks and their misuses.

Each function returns a template for `str.format`, whose fields faults.py fills in.
"""

from collections.abc import Callable, Sequence

from pytest_gemm.cuda.emulator import tensor_maps
from pytest_gemm.cuda.emulator.records import (
    Action,
    EventRecord,
    Fault,
    FaultCode,
    Omission,
    Remark,
    StuckWait,
)

_MAX_WAITS_SHOWN = 3
UNTIL_A_FULL_WAIT = (
    "a TMA store reaches global memory only at a cp.async.bulk.wait_group without .read"
)

_MESSAGES = {
    FaultCode.TOO_MANY_ARRIVALS: (
        "state",
        "wrong arrival count: {thread} makes {0:,} arrivals at the mbarrier {place}, whose phase"
        " lacks only {1:,}; its count is set at {other_line}",
    ),
    FaultCode.EARLY_ARRIVAL: (
        "state",
        "wrong phase: {thread} arrives at the mbarrier {place} for its next phase, but the last one"
        " may still be waiting for the copy at {other_line}; nothing makes this thread wait for it",
    ),
    FaultCode.UNORDERED_ARRIVAL: (
        "state",
        "wrong arrival count or missing wait: {thread} arrives at the mbarrier {place} for its next"
        " phase, but could be counted in the last one, in place of {other} at {other_line}; its"
        " count of {0} is set at {related_line}",
    ),
    FaultCode.STORE_IN_FLIGHT: (
        "state",
        f"missing wait: {{thread}} {{does}} {{place}}, which the TMA store at {{other_line}} may"
        f" still be writing; {UNTIL_A_FULL_WAIT}",
    ),
    FaultCode.MBARRIER_IN_ANOTHER_BLOCK: (
        "state",
        "{thread} copies to the block of rank {0}, but names an mbarrier in the block of rank {1};"
        " only `.cta_group::2` allows that, and only within a pair",
    ),
    FaultCode.DIVERGENT_WARPGROUP: (
        "state",
        "wgmma needs all four warps of a warpgroup, but that of {thread} lacks some",
    ),
    FaultCode.TOO_MANY_REGISTERS: (
        "hang",
        "deadlock: {thread} waits at setmaxnreg for registers that no warp of its block gives up",
    ),
    FaultCode.CLUSTER_DEADLOCK: (
        "hang",
        "deadlock: {thread} waits here for threads of its cluster that never arrive",
    ),
    FaultCode.OUTSIDE_CLUSTER: (
        "memory",
        "{thread} names the block of rank {0}, but its cluster has a size of {1}",
    ),
    FaultCode.BLOCK_NOT_STARTED: (
        "state",
        "{thread} uses the shared memory of {other_block}, which may not have started yet; the"
        " cluster has to synchronise first",
    ),
    FaultCode.BLOCK_EXITED: (
        "state",
        "a block exits while its cluster still uses it: {thread} uses the shared memory of"
        " {other_block}, which may already have exited at {other_line}",
    ),
    FaultCode.EXIT_DURING_A_COPY: (
        "state",
        "missing wait: the block of {thread} may exit at {other_line} before this TMA copy has"
        " finished, and a block that is waiting to start then gets its shared memory",
    ),
    FaultCode.INVALID_TENSOR_MAP: (
        "memory",
        "{thread} copies by a tensor map that is not valid for this copy, or was never encoded",
    ),
    FaultCode.MISPLACED_TENSOR_MAP: (
        "memory",
        "{thread} copies by a tensor map in local or shared memory; a map that is passed by value"
        " has to be a `const __grid_constant__` parameter",
    ),
    FaultCode.TENSOR_MAP_RANK: (
        "memory",
        "{thread} gives {0} coordinates for a tensor map of rank {1}",
    ),
    FaultCode.TENSOR_MAP_IN_USE: (
        "state",
        "missing wait: {thread} changes the tensor map {place}, which the TMA copy at {other_line}"
        " may still be reading",
    ),
    FaultCode.STALE_TENSOR_MAP: (
        "state",
        "missing proxy fence: {thread} copies by the tensor map {place}, which was changed at"
        " {other_line}, with no fence.proxy.tensormap::generic.acquire between",
    ),
    FaultCode.MISALIGNED_COORDINATE: (
        "memory",
        "misaligned: {thread} copies a box whose innermost coordinate is {0:,}, which is not a"
        " multiple of 16 bytes for elements of {1} bits",
    ),
    FaultCode.NEGATIVE_COORDINATE: (
        "memory",
        "{thread} stores a box at the coordinate {0:,}; only a TMA load may have a negative one",
    ),
    FaultCode.BULK_SIZE: (
        "memory",
        "{thread} copies {0:,} bytes; a bulk copy moves a multiple of 16 that fits shared memory",
    ),
    FaultCode.INVALID_MATRIX_DESCRIPTOR: (
        "memory",
        "the matrix descriptor {bits:#018x} is not valid for tcgen05, which needs 1 in bits 46 to"
        " 48, and 0, 1, 2, 4 or 6 as the swizzle in bits 61 to 63",
    ),
    FaultCode.INVALID_INSTRUCTION_DESCRIPTOR: (
        "state",
        "the instruction descriptor {bits:#010x} names a shape or a dtype that this kind of"
        " tcgen05.mma does not have",
    ),
    FaultCode.INVALID_ALLOCATION: (
        "memory",
        "{thread} names {0:,} columns of tensor memory, which is not a power of two from 32 to 512",
    ),
    FaultCode.ALLOCATION_NOT_PERMITTED: (
        "state",
        "{thread} allocates tensor memory after tcgen05.relinquish_alloc_permit",
    ),
    FaultCode.TENSOR_MEMORY_EXHAUSTED: (
        "hang",
        "deadlock: {thread} waits for {0} columns of tensor memory, and its own block already holds"
        " {1} of the 512",
    ),
    FaultCode.OUTSIDE_TENSOR_MEMORY: (
        "memory",
        "out of bounds: {thread} uses columns {0} to {1} of tensor memory, which are not all"
        " allocated",
    ),
    FaultCode.TENSOR_MEMORY_LEAK: (
        "memory",
        "the block of {thread} exits without tcgen05.dealloc of the tensor memory allocated here",
    ),
}

REMARKS = {
    Remark.EXIT_DURING_A_COPY: "the block may exit before this TMA copy has finished with its"
    " shared memory",
    Remark.UNFENCED_COPY: "the PTX manual asks for a fence.proxy.async between this cp.async and"
    " the tensor-core instruction that reads its data",
    Remark.NO_WGMMA_FENCE: "the PTX manual asks for a wgmma.fence before this; ptxas inserts one",
    Remark.NO_TCGEN05_FENCE: "the PTX manual asks for tcgen05.fence::after_thread_sync first;"
    " Triton's code has none, and the emulator does not require it",
}

# For each asynchronous action, these are its instruction and the wait that completes it.
_AT_AN_MBARRIER = "the wait at its mbarrier"
_COMMITTED = "a tcgen05.commit, and the wait at that mbarrier"
_OPERATIONS = {
    Action.BULK_READ: ("the TMA store", "cp.async.bulk.commit_group and wait_group"),
    Action.BULK_WRITE: ("the TMA copy", _AT_AN_MBARRIER),
    Action.BULK_REDUCTION: ("the TMA reduction", _AT_AN_MBARRIER),
    Action.PEER_READ: ("the bulk copy", _AT_AN_MBARRIER),
    Action.PEER_WRITE: ("the st.async", _AT_AN_MBARRIER),
    Action.WGMMA_READ: ("the wgmma", "wgmma.commit_group and wgmma.wait_group"),
    Action.TCGEN05_READ: ("the tcgen05 operation", _COMMITTED),
    Action.TCGEN05_WRITE: ("the tcgen05 operation", _COMMITTED),
    Action.TENSOR_MEMORY_READ: ("the tcgen05.ld", "tcgen05.wait::ld"),
    Action.TENSOR_MEMORY_WRITE: ("the tcgen05.st", "tcgen05.wait::st"),
    Action.DEALLOCATION: ("the tcgen05.dealloc", ""),
}


def describe(fault: Fault) -> tuple[str, str] | None:
    """Return the kind and the template of a fault, or None if it is not one of this module's."""
    code = FaultCode(fault.code)
    if code in _RACES:
        return "memory" if code == FaultCode.SWIZZLE_MISMATCH else "state", _RACES[code](fault)
    if code != FaultCode.REJECTED_TENSOR_MAP:
        return _MESSAGES.get(code)
    if fault.numbers[0] > len(tensor_maps.rejections):  # The bytes were never those of a map.
        return _MESSAGES[FaultCode.INVALID_TENSOR_MAP]
    reason = tensor_maps.rejections[fault.numbers[0] - 1].replace("{", "{{").replace("}", "}}")
    return "memory", f"invalid tensor map: {{thread}} copies by a map that was refused; {reason}"


def _subject(event: EventRecord) -> str:
    operation = _OPERATIONS.get(Action(event.action))
    return f"{operation[0]} of {{thread}}" if operation else "{thread}"


def _unfinished(fault: Fault) -> str:
    earlier = Action(fault.earlier.action)
    operation, wait = _OPERATIONS[earlier]
    if Action(fault.event.action).reads:
        title = "read before its wait"
    elif not earlier.reads:
        title = "overwritten while it is still written"
    elif fault.event.action == Action.BULK_WRITE:
        title = "a stage is refilled while it is still read"
    else:
        title = "overwritten while it is still read"
    doing = "reading" if earlier.reads else "writing"
    race = (
        f"{title}: {_subject(fault.event)} {{does}} {{place}}, which {operation} at {{other_line}}"
        f"{{in_other_block}} may still be {doing}"
    )
    causes = {
        Omission.BYTES: "wrong byte count: the phase was told at {related_line} to expect {0:,}"
        " bytes, but its copies bring at least {1:,}",
        Omission.PARITY: "the wait at {related_line} does not cover that phase of the mbarrier, so"
        " it has the wrong parity or no retry loop, a later wait is missing, or the count of {0} is"
        " wrong",
        Omission.WAIT: f"that is complete only after {wait}",
    }
    if cause := causes.get(Omission(fault.omission)):
        return f"{race}; {cause}"
    last_wait = (
        ", and its last wait, at {related_line}, is at an mbarrier with a count of {0}"
        if fault.related.time and fault.event.action == Action.BULK_WRITE
        else ""
    )
    return f"{race}; nothing makes this thread wait for that{last_wait}"


def _issued_early(fault: Fault) -> str:
    if Action(fault.event.action).reads:
        title = "a half-written tile is read"
    elif Action(fault.earlier.action).reads:
        title = "a stage is refilled while it is still read"
    else:
        title = "data race"
    return (
        f"{title}: {_subject(fault.event)} {{does}} {{place}}, which {{other}}{{in_other_block}}"
        " {did} at {other_line} with no barrier between"
    )


def _missing_proxy_fence(fault: Fault) -> str:
    return (
        f"missing proxy fence: {_subject(fault.event)} {{does}} {{place}}, which"
        " {other}{in_other_block} {did} at {other_line} with no fence.proxy.async between"
    )


def _pending_accumulator(fault: Fault) -> str:
    lacking = "wait_group has covered its group" if fault.numbers[0] else "commit_group followed it"
    return (
        "an accumulator is read before its wait: {thread} uses a result of the wgmma at"
        f" {{other_line}}, but no wgmma.{lacking}"
    )


def _swizzle_mismatch(fault: Fault) -> str:
    written, read = map(_swizzle, fault.numbers[:2])
    return (
        f"swizzle mismatch: {_subject(fault.event)} reads {{place}} by a descriptor with {read},"
        f" but the TMA copy at {{other_line}} wrote it by a tensor map with {written}"
    )


def _swizzle(code: int) -> str:
    """Decode `Swizzle::code` in machine/swizzle.h."""
    width, atom = code & ~15, 32 * (code & 15)
    if width == 16:
        return "no swizzle"
    return f"a swizzle of {width} bytes" + (f" in atoms of {atom}" if atom else "")


_RACES: dict[FaultCode, Callable[[Fault], str]] = {
    FaultCode.UNFINISHED: _unfinished,
    FaultCode.ISSUED_EARLY: _issued_early,
    FaultCode.MISSING_PROXY_FENCE: _missing_proxy_fence,
    FaultCode.PENDING_ACCUMULATOR: _pending_accumulator,
    FaultCode.SWIZZLE_MISMATCH: _swizzle_mismatch,
}


def likeliest_first(waits: Sequence[StuckWait]) -> list[StuckWait]:
    """Order the waits of a deadlock, so that a cause comes before the waits that follow from it."""

    def rank(wait: StuckWait) -> tuple[bool, ...]:
        has_all_arrivals = wait.arrivals == wait.count
        return (
            has_all_arrivals and wait.copied_bytes > wait.expected_bytes,
            has_all_arrivals and not wait.phase,
            wait.has_skipped_a_phase,
            has_all_arrivals,
            wait.arrivals > 0 or wait.copied_bytes > 0,
        )

    return sorted((wait for wait in waits if wait.event.time), key=rank, reverse=True)[
        :_MAX_WAITS_SHOWN
    ]


def why_stuck(wait: StuckWait, line_of: Callable[[EventRecord], str]) -> str:
    """Return what keeps an mbarrier's phase from ending. This is plain text, and no template."""
    counted = f"its count of {wait.count}, set at {line_of(wait.initialisation)}"
    if wait.arrivals == wait.count:
        where = f" at {line_of(wait.last_expectation)}" if wait.expected_bytes else ""
        return (
            f"wrong byte count: the phase was told{where} to expect {wait.expected_bytes:,} bytes,"
            f" and its copies bring {wait.copied_bytes:,}"
        )
    if wait.has_skipped_a_phase:
        return (
            f"wrong arrival count: two phases ended before any thread saw the first, so {counted},"
            f" is too low for the arrivals at {line_of(wait.last_arrival)}"
        )
    if wait.arrivals:
        return (
            f"wrong arrival count, or a thread that should arrive is stuck: the phase has"
            f" {wait.arrivals} of {counted}, the last from {line_of(wait.last_arrival)}"
        )
    if wait.copied_bytes:
        return f"{wait.copied_bytes:,} bytes have been copied, but no thread arrives in this phase"
    return (
        f"wrong phase or missing arrival: it waits with parity {wait.phase % 2} for phase"
        f" {wait.phase}, in which nothing arrives"
    )
