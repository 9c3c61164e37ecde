"""Lists the values that a machine operation's operands can have. The C++ is generated from them."""

from enum import IntEnum

# This is how the register of an address is read: as a pointer, or as an offset of 32 or 64 bits.
Window = IntEnum(
    "Window", "GENERIC SHARED_32 SHARED_64 CLUSTER_32 CLUSTER_64 LOCAL_32 LOCAL_64", start=0
)

# These are the threads for which a strong access or a fence holds. There is only one device, and
# the scope of a cluster counts as that of the device.
Scope = IntEnum("Scope", "BLOCK DEVICE", start=0)

# The first two are plain, and from RELAXED on an access is strong. See also volatile_data.py.
Ordering = IntEnum("Ordering", "WEAK NON_COHERENT VOLATILE_DATA RELAXED ACQUIRE RELEASE", start=0)

# These are the element types of tensor-core instructions, with their widths.
ELEMENT_BITS = {
    **dict.fromkeys(("f16", "bf16"), 16),
    **dict.fromkeys(("tf32", "f32", "s32"), 32),
    **dict.fromkeys(("e4m3", "e5m2", "s8", "u8"), 8),
    **dict.fromkeys(("s4", "u4"), 4),
    "f64": 64,
}
MAX_TILE_BITS = 8192
MAX_INPUT_ELEMENTS = 1024  # of A or of B

# These are the values of tcgen05.mma's `.kind`, and the shapes of tcgen05.ld and tcgen05.st.
ProductKind = IntEnum("ProductKind", "F16 TF32 I8 F8F6F4 MXF8F6F4 MXF4 MXF4NVF4", start=0)
TENSOR_MEMORY_SHAPES = ("32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2")

# These are the steps by which pending_registers.py follows the result of an instruction.
Pending = IntEnum("Pending", "CHECK COPY CLEAR SET_BY_WGMMA SET_BY_LOAD", start=0)

# A bulk copy's operation, and the type that each element code of a tensor map is reduced as.
REDUCTIONS = ("", "add", "min", "max", "and", "or", "xor", "inc", "dec")
MAP_ELEMENTS = (
    *("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16"),
    *("f32", "f32"),  # tf32
)

# These special registers come first, and the machine sets them.
_SPECIAL_VECTORS = "tid ntid ctaid nctaid clusterid nclusterid cluster_ctaid cluster_nctaid"
SPECIALS = (
    *(f"%{name}.{axis}" for name in _SPECIAL_VECTORS.split() for axis in "xyz"),
    *("%cluster_ctarank", "%cluster_nctarank", "%is_explicit_cluster"),
    *("%laneid", "%warpid", "%dynamic_smem_size"),
    *("%envreg0", "%envreg1", "%envreg2"),  # The last two hold the address of a grid's barrier.
)
