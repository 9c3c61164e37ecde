"""Mirrors the records that Python and the virtual machine exchange (sanitizer/records.h)."""

from ctypes import POINTER, Structure, c_bool, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, fields
from enum import IntEnum

Space = IntEnum("Space", "INPUT OUTPUT SHARED VARIABLE", start=0)
Action = IntEnum("Action", "READ WRITE ATOMIC UNKNOWN ATOMIC_READ COPY", start=0)


class FaultCode(IntEnum):
    NONE = 0
    OUT_OF_BOUNDS = 1
    MISALIGNED = 2
    INPUT_WRITTEN = 3
    RACE = 4
    RACE_BETWEEN_BLOCKS = 5
    DIVERGENT_BARRIER = 6
    WARP_DEADLOCK = 7
    LANE_OUTSIDE_MASK = 8
    DIVERGENT_FRAGMENT = 9
    FRAGMENT_STRIDE = 10
    TRAPPED = 11
    OUT_OF_MEMORY = 12
    UNWRITTEN = 13
    MISSING_WAIT = 14
    OUTSIDE_LOCALS = 15
    MISALIGNED_LOCAL = 16
    BARRIER_DEADLOCK = 17
    NOT_EMULATED = 18
    WAITS_FOR_BLOCK = 19
    SPLIT_COLLECTIVE = 20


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


class Region(Structure):
    _fields_ = (
        ("begin", c_uint64),
        ("size", c_uint64),
        ("row", c_uint64),
        ("pitch", c_uint64),
        ("overread", c_uint64),
        ("space", c_uint32),
    )


class AccessEvent(Structure):
    _fields_ = (("time", c_uint32), ("site", c_uint32), ("thread", c_uint16), ("action", c_uint8))


class Fault(Structure):
    _fields_ = (
        ("code", c_uint32),
        ("event", AccessEvent),
        ("earlier", AccessEvent),
        ("address", c_uint64),
        ("size", c_uint64),
        ("block", c_uint32 * 3),
    )


class LaunchRecord(Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("arguments", POINTER(c_void_p)),
        ("regions", POINTER(Region)),
        ("region_count", c_uint32),
        ("backward", c_bool),
        ("counting", c_bool),
        ("traffic", c_uint64 * len(fields(Traffic))),
        ("fault", Fault),
        ("unwritten_read", Fault),
    )
