"""Lays out shared and local variables. emulator/machine/ has the same constants."""

from enum import IntEnum

# Each variable has a slot of its own, so that an overrun hits no other variable.
SLOT = 2**20
SHARED_SLOTS, LOCAL_SLOTS = 256, 4096
MAX_LOCAL_BYTES = SLOT // 2
LOCAL_BASE = 0xFF00_0000_0000_0000

# No PTX identifier can clash with these symbols.
SHARED_BASE, DYNAMIC_SHARED, PARAMETERS = "shared base", "dynamic shared memory", "parameters"

Window = IntEnum("Window", "GENERIC SHARED_32 SHARED_64 LOCAL_32 LOCAL_64", start=0)


def in_slot(slot: int) -> int:
    return slot * SLOT + SLOT // 4
