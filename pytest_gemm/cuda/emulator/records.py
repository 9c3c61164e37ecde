"""Defines the records that Python and the virtual machine exchange. header.py gives them to C++."""

from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_double,
    c_float,
    c_int32,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
)
from dataclasses import dataclass, fields
from enum import IntEnum, auto

Space = IntEnum("Space", "INPUT OUTPUT SHARED VARIABLE CONSTANT", start=0)


class Action(IntEnum):
    UNKNOWN = 0
    READ = auto()
    WRITE = auto()
    ATOMIC = auto()  # an atomic update
    ATOMIC_READ = auto()  # These two are volatile, or have a memory order.
    ATOMIC_WRITE = auto()
    VOLATILE_READ = auto()  # of data, and not of a flag
    NON_COHERENT_READ = auto()  # ld.global.nc
    COPY = auto()  # cp.async
    SIGNALLED_COPY = auto()  # a cp.async that an mbarrier has completed
    COPY_READ = auto()  # of its source, while it is in flight
    REWRITE = auto()  # a write whose value another thread has written too
    # The rest are asynchronous. sanitizer/asynchronous.h says how they are checked.
    BULK_READ = auto()  # These three are TMA's accesses to shared memory.
    BULK_WRITE = auto()
    BULK_REDUCTION = auto()
    BULK_STORE = auto()  # TMA's write to global memory
    PEER_READ = auto()  # by a bulk copy to another block's shared memory
    PEER_WRITE = auto()  # st.async
    WGMMA_READ = auto()
    TCGEN05_READ = auto()  # by tcgen05.mma or tcgen05.cp
    TCGEN05_WRITE = auto()
    TENSOR_MEMORY_READ = auto()  # tcgen05.ld
    TENSOR_MEMORY_WRITE = auto()  # tcgen05.st
    DEALLOCATION = auto()

    @property
    def reads(self) -> bool:
        return self.name.endswith("READ")


class FaultCode(IntEnum):
    NONE = 0
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    INPUT_WRITTEN = auto()
    RACE = auto()
    DIVERGENT_BARRIER = auto()
    WARP_DEADLOCK = auto()
    LANE_OUTSIDE_MASK = auto()
    DIVERGENT_FRAGMENT = auto()
    FRAGMENT_STRIDE = auto()
    TRAPPED = auto()
    UNWRITTEN = auto()
    MISSING_WAIT = auto()
    OUTSIDE_LOCALS = auto()
    MISALIGNED_LOCAL = auto()
    BARRIER_DEADLOCK = auto()
    INVALID_MBARRIER = auto()
    ENDLESS_WAIT = auto()
    # These are races of asynchronous operations.
    UNFINISHED = auto()  # The earlier operation may still be running.
    ISSUED_EARLY = auto()  # The operation is not ordered after an ordinary access.
    MISSING_PROXY_FENCE = auto()
    PENDING_ACCUMULATOR = auto()
    STORE_IN_FLIGHT = auto()
    SWIZZLE_MISMATCH = auto()
    # mbarriers, warpgroups and clusters
    STUCK_AT_MBARRIER = auto()
    TOO_MANY_ARRIVALS = auto()
    EARLY_ARRIVAL = auto()  # The last phase may still be waiting for its bytes.
    UNORDERED_ARRIVAL = auto()  # It may still be waiting for another arrival.
    MBARRIER_IN_ANOTHER_BLOCK = auto()
    DIVERGENT_WARPGROUP = auto()
    TOO_MANY_REGISTERS = auto()
    CLUSTER_DEADLOCK = auto()
    OUTSIDE_CLUSTER = auto()
    BLOCK_NOT_STARTED = auto()
    BLOCK_EXITED = auto()
    EXIT_DURING_A_COPY = auto()
    # TMA
    REJECTED_TENSOR_MAP = auto()
    INVALID_TENSOR_MAP = auto()
    MISPLACED_TENSOR_MAP = auto()
    TENSOR_MAP_RANK = auto()
    TENSOR_MAP_IN_USE = auto()
    STALE_TENSOR_MAP = auto()
    MISALIGNED_COORDINATE = auto()
    NEGATIVE_COORDINATE = auto()
    BULK_SIZE = auto()
    # Descriptors and tensor memory
    INVALID_MATRIX_DESCRIPTOR = auto()
    INVALID_INSTRUCTION_DESCRIPTOR = auto()
    INVALID_ALLOCATION = auto()
    ALLOCATION_NOT_PERMITTED = auto()
    TENSOR_MEMORY_EXHAUSTED = auto()
    OUTSIDE_TENSOR_MEMORY = auto()
    TENSOR_MEMORY_LEAK = auto()
    # The rest are limits of the emulator, and not bugs of the kernel.
    OUT_OF_MEMORY = auto()
    NOT_EMULATED = auto()
    TENSOR_MAP_NOT_EMULATED = auto()
    PRODUCT_NOT_EMULATED = auto()


class Omission(IntEnum):
    """What a kernel lacks, when it has tried to order two accesses that race."""

    NONE = 0
    BARRIER = auto()  # Only one thread of the block has waited for the other block.
    FENCE = auto()  # A flag was written with no fence before it.
    SCOPE = auto()  # The fence or the flag holds only within its block.
    VALUE_IS_USED = auto()  # The race was declared benign, and is not.
    WAIT = auto()  # It follows the issue of an asynchronous operation, but not its completion.
    ORDER = auto()  # It does not even follow the issue.
    PARITY = auto()  # Its wait at the right mbarrier was ended by an earlier phase.
    TENSOR_MAP = auto()  # A copy is inside its tensor map, but the map is not inside an operand.
    BYTES = auto()  # The phase that it waited for did not expect the copy's bytes.


class Remark(IntEnum):
    """What breaks the letter of the PTX manual, but is in code that NVIDIA or Triton relies on."""

    EXIT_DURING_A_COPY = 0
    UNFENCED_COPY = auto()
    NO_WGMMA_FENCE = auto()
    NO_TCGEN05_FENCE = auto()


@dataclass(frozen=True)
class Traffic:
    """Counts the memory traffic of a call. A load or a store is one instruction of one warp."""

    global_loads: int
    global_load_sectors: int
    global_stores: int
    global_store_sectors: int
    shared_loads: int
    shared_stores: int
    bank_conflicts: int
    barriers: int
    matrix_multiplies: int
    asynchronous_copies: int = 0
    blocks: int = 0


class TrafficRecord(Structure):
    _fields_ = tuple((field.name, c_uint64) for field in fields(Traffic))


class Dim3Record(Structure):
    _fields_ = (("x", c_uint32), ("y", c_uint32), ("z", c_uint32))


class Region(Structure):
    """A kernel may access these `size` bytes, in rows of `row` bytes that are `pitch` apart."""

    _fields_ = (
        ("begin", c_uint64),
        ("size", c_uint64),
        ("row", c_uint64),
        ("pitch", c_uint64),
        ("overread", c_uint64),  # how far past a row it may also read
        ("space", c_uint8),
        ("was_read", c_bool),  # The machine sets these two.
        ("was_written", c_bool),
    )


class EventRecord(Structure):
    """An access or a synchronisation. `site` indexes the kernel's table of source lines."""

    _fields_ = (
        ("time", c_uint32),  # in its block, from 1
        ("site", c_uint32),
        ("block", c_uint32),
        ("thread", c_uint16),
        ("action", c_uint8),
        ("scope", c_uint8),
    )


class Fault(Structure):
    _fields_ = (
        ("code", c_uint8),
        ("omission", c_uint8),
        ("event", EventRecord),
        ("earlier", EventRecord),
        ("related", EventRecord),  # to the omission
        ("address", c_uint64),
        ("size", c_uint64),
        ("numbers", c_uint64 * 4),  # What they mean depends on the code.
    )


class StuckWait(Structure):
    """A wait at an mbarrier that is part of a deadlock, with the state of the current phase."""

    _fields_ = (
        ("event", EventRecord),
        ("initialisation", EventRecord),
        ("last_arrival", EventRecord),
        ("last_expectation", EventRecord),  # of bytes
        ("address", c_uint64),
        ("phase", c_uint32),
        ("count", c_int32),
        ("arrivals", c_int32),
        ("expected_bytes", c_uint32),
        ("copied_bytes", c_uint32),
        ("has_skipped_a_phase", c_bool),  # Two phases have ended with no wait between them.
    )


class AccessedRange(Structure):
    _fields_ = (("begin", c_uint64), ("end", c_uint64), ("site", c_uint32), ("action", c_uint8))


class TensorCore(Structure):
    """The parameters of the rule in tensor_cores.py, for one input dtype."""

    _fields_ = (
        ("length", c_int32),
        ("steps", c_double),  # 2 to the number of fraction bits
        ("f32_floor", c_double),
        ("f16_floor", c_double),
        ("least_normal", c_float),
        ("kept_bits", c_uint32),  # a mask for an f32 result
        ("converts_to_f16", c_bool),
    )


class ProgramRecord(Structure):
    _fields_ = (
        ("code", POINTER(c_int32)),
        ("constants", POINTER(c_char)),  # the first common registers, for each rank in a cluster
        ("constant_bytes", c_uint64),
        ("lasting_bytes", c_uint64),  # A warp's registers after these are set before every use.
        ("own_bytes", c_uint64),
        ("common_bytes", c_uint64),
        ("local_sizes", POINTER(c_uint32)),
        ("local_count", c_uint64),
        ("pending_count", c_uint64),  # the registers that ptx/pending_registers.py follows
        ("is_asynchronous", c_bool),  # See `LoweredKernel`, for this and the next.
        ("cancels_clusters", c_bool),
    )


class LaunchRecord(Structure):
    _fields_ = (
        ("grid", Dim3Record),
        ("block", Dim3Record),
        ("cluster", Dim3Record),
        ("regions", POINTER(Region)),
        ("region_count", c_uint32),
        ("tensor_cores", POINTER(TensorCore)),  # by element type
        ("asynchronous_tensor_cores", POINTER(TensorCore)),  # for wgmma or tcgen05
        ("grid_barrier", c_uint64),  # its address, in a cooperative launch
        ("resident_blocks", c_uint32),  # the most that the GPU holds at once
        ("registers", c_uint32),  # that each thread starts with, or 0 if that is not known
        ("cores", c_uint32),
        ("backward", c_bool),
        ("counting", c_bool),
        ("benign_races", c_bool),
        ("lists_accesses", c_bool),
        # The machine sets the rest.
        ("traffic", TrafficRecord),
        ("fault", Fault),
        ("unwritten_read", Fault),  # the first such read, which is a bug only if its value is used
        ("remarks", EventRecord * len(Remark)),  # Those that do not apply have the time 0.
        ("stuck_waits", StuckWait * 8),  # So do those of these that are not used.
        ("accesses", POINTER(AccessedRange)),
        ("access_count", c_uint64),
    )
