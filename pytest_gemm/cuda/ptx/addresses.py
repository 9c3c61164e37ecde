"""Where shared and local variables lie. emulator/machine/ has the same figures."""

from enum import IntEnum

# Each variable has a slot of its own, so that an overrun lands on nothing.
SLOT = 2**20
SHARED_SLOTS, LOCAL_SLOTS = 256, 4096
LARGEST_LOCAL = SLOT // 2
LOCAL_BASE = 0xFF00_0000_0000_0000

# Symbols that no kernel can spell.
SHARED_BASE, DYNAMIC_SHARED, PARAMETERS = "shared base", "dynamic shared memory", "parameters"

Window = IntEnum("Window", "GENERIC SHARED_32 SHARED_64 LOCAL_32 LOCAL_64", start=0)


def in_slot(slot: int) -> int:
    return slot * SLOT + SLOT // 4
