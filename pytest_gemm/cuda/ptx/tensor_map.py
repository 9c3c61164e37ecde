"""Defines the fields of a tensor map, which the host encodes and a kernel may change."""

from ctypes import Structure, c_uint16, c_uint32, c_uint64


class TensorMap(Structure):
    """The 128 opaque bytes of a `CUtensorMap`. Its codes are those of PTX's `tensormap.replace`."""

    _fields_ = (
        ("address", c_uint64),
        ("unused", c_uint64),  # CUTLASS and Triton clear a bit here, to avoid a bug of the driver.
        ("strides", c_uint64 * 4),  # in bytes, from the second axis on
        ("sizes", c_uint32 * 5),
        ("box", c_uint32 * 5),
        ("steps", c_uint32 * 5),
        ("last_axis", c_uint16),  # the rank, less one
        ("element", c_uint16),
        ("interleave", c_uint16),
        ("swizzle", c_uint16),
        ("atomicity", c_uint16),
        ("fills_with_nan", c_uint16),
        ("rejection", c_uint64),  # If the driver has refused the map, this identifies the reason.
    )
