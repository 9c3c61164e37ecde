"""Gives shared and local variables their addresses, which no host memory has."""

from collections.abc import Sequence

from pytest_gemm.cuda.ptx.syntax import PtxVariable

# Each variable has a slot of its own, with a margin before it, so that an overrun hits no other.
SLOT = 2**20
SLOT_MARGIN = SLOT // 4
SHARED_SLOTS, LOCAL_SLOTS = 256, 4096
MAX_VARIABLE_BYTES = SLOT // 2
SHARED_BASE, LOCAL_BASE = 0xFE00_0000_0000_0000, 0xFF00_0000_0000_0000
TENSOR_MEMORY_BASE = 0xFD00_0000_0000_0000  # Only faults use these addresses.

# As on a GPU, the top byte of a 32-bit shared address is the rank of a block in its cluster.
RANK_STEP, MAX_CLUSTER = 2**24, 16

# No PTX identifier can clash with these symbols.
DYNAMIC_SHARED, PARAMETERS = "dynamic shared memory", "parameters"

_LEAST_DYNAMIC_ALIGNMENT = 16


def in_slot(slot: int) -> int:
    return slot * SLOT + SLOT_MARGIN


def shared_addresses(offsets: Sequence[int], is_asynchronous: bool) -> list[int]:
    """Return the 32-bit address of the shared variable at each offset.

    Matrix descriptors and clusters give a meaning to the bits of an address. So the variables of a
    kernel that may use them lie side by side, in the first slot.
    """
    return [in_slot(0 if is_asynchronous else slot) + at for slot, at in enumerate(offsets)]


def shared_offsets(variables: Sequence[PtxVariable], dynamic_alignment: int) -> list[int]:
    """Return where each static variable starts in a block's memory, and then the dynamic memory.

    Like ptxas, this packs them in the given order. A variable has that offset within its slot too,
    so it is aligned exactly as well as on a GPU.
    """
    offsets, end = [], 0
    last = (0, max(dynamic_alignment, _LEAST_DYNAMIC_ALIGNMENT))
    for size, alignment in [*((variable.size, variable.alignment) for variable in variables), last]:
        offsets.append(-(-end // alignment) * alignment)
        end = offsets[-1] + size
    return offsets
