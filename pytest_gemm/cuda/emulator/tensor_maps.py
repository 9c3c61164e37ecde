"""Builds the tensor maps of TMA, by the rules that CUDA documents for `cuTensorMapEncodeTiled`.

Every sequence starts with the innermost axis. Strides are in bytes, and start with the second
axis. The documentation also asks each stride to span the axes before it. Drivers do not check
that, and CUTLASS relies on it for broadcast and permuted tensors, so it is no rule here.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from pytest_gemm.cuda.ptx.tensor_map import TensorMap

MAX_RANK = 5

# Why the driver has refused a map. The `rejection` of such a map is one more than its index here.
rejections: list[str] = []


class DataType(IntEnum):
    """The driver's `CUtensorMapDataType`."""

    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    INT32 = 3
    UINT64 = 4
    INT64 = 5
    FLOAT16 = 6
    FLOAT32 = 7
    FLOAT64 = 8
    BFLOAT16 = 9
    FLOAT32_FTZ = 10
    TFLOAT32 = 11
    TFLOAT32_FTZ = 12
    U4_ALIGN8B = 13
    U4_ALIGN16B = 14
    U6_ALIGN16B = 15


class _Element(NamedTuple):
    code: int  # in PTX
    bits: int  # in shared memory, with any padding


class _Swizzle(NamedTuple):
    name: str
    span: int  # in bytes
    mode: int  # These two are the codes in PTX.
    atomicity: int


_ELEMENTS = {
    DataType.UINT8: _Element(0, 8),
    DataType.UINT16: _Element(1, 16),
    DataType.UINT32: _Element(2, 32),
    DataType.INT32: _Element(3, 32),
    DataType.UINT64: _Element(4, 64),
    DataType.INT64: _Element(5, 64),
    DataType.FLOAT16: _Element(6, 16),
    DataType.FLOAT32: _Element(7, 32),
    DataType.FLOAT32_FTZ: _Element(8, 32),
    DataType.FLOAT64: _Element(9, 64),
    DataType.BFLOAT16: _Element(10, 16),
    DataType.TFLOAT32: _Element(11, 32),
    DataType.TFLOAT32_FTZ: _Element(12, 32),
    DataType.U4_ALIGN8B: _Element(13, 4),
    DataType.U4_ALIGN16B: _Element(14, 8),
    DataType.U6_ALIGN16B: _Element(15, 8),
}
_SWIZZLES = (  # in the order of `CUtensorMapSwizzle`
    _Swizzle("NONE", 0, 0, 0),
    _Swizzle("32B", 32, 1, 0),
    _Swizzle("64B", 64, 2, 0),
    _Swizzle("128B", 128, 3, 0),
    _Swizzle("128B_ATOM_32B", 128, 3, 1),
    _Swizzle("128B_ATOM_32B_FLIP_8B", 128, 3, 2),
    _Swizzle("128B_ATOM_64B", 128, 3, 3),
)
# The types that TMA pads to a byte an element, with the swizzles that they allow.
_PADDED = {
    DataType.U4_ALIGN16B: ("NONE", "128B", "128B_ATOM_32B"),
    DataType.U6_ALIGN16B: ("NONE", "128B", "128B_ATOM_32B", "128B_ATOM_64B"),
}
_INTERLEAVE_32B = 2


def encode_tiled(
    data_type: int,
    address: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    steps: Sequence[int],
    interleave: int = 0,
    swizzle: int = 0,
    oob_fill: int = 0,
) -> TensorMap:
    """Return the map that the driver would build. If it would refuse, see `rejection_of`."""
    enums = (
        ("tensorDataType", data_type, len(DataType)),
        ("interleave", interleave, 3),
        ("swizzle", swizzle, len(_SWIZZLES)),
        ("oobFill", oob_fill, 2),
    )
    for name, value, count in enums:
        if not 0 <= value < count:
            return refused(f"{name} is {value}, and its enum has the values 0 to {count - 1}")
    dtype, pattern = DataType(data_type), _SWIZZLES[swizzle]
    for reason in (
        *rank_problems(len(sizes), interleave),
        *_tensor_problems(dtype, address, sizes, strides, interleave),
        *_box_problems(dtype, box, steps, interleave, pattern),
        *_mode_problems(dtype, interleave, pattern, oob_fill),
    ):
        return refused(reason)
    tensor_map = TensorMap(
        address=address,
        last_axis=len(sizes) - 1,
        element=_ELEMENTS[dtype].code,
        interleave=interleave,
        swizzle=pattern.mode,
        atomicity=pattern.atomicity,
        fills_with_nan=oob_fill,
    )
    for axis, size in enumerate(sizes):
        tensor_map.sizes[axis] = min(size, 2**32 - 1)  # No 32-bit coordinate tells these apart.
        tensor_map.box[axis] = box[axis]
        tensor_map.steps[axis] = steps[axis] if axis or interleave else 1
        if axis:
            tensor_map.strides[axis - 1] = strides[axis - 1]
    return tensor_map


def replace_address(tensor_map: TensorMap, address: int) -> str | None:
    """Point a map at another tensor, or return why `cuTensorMapReplaceAddress` would refuse."""
    dtype = next(
        dtype for dtype, element in _ELEMENTS.items() if element.code == tensor_map.element
    )
    reason = next(_address_problems(address, _alignment(dtype, tensor_map.interleave)), None)
    if reason is None:
        tensor_map.address = address
    return reason


def refused(reason: str) -> TensorMap:
    """Return a map whose use by a kernel is reported with `reason`."""
    if reason not in rejections:
        rejections.append(reason)
    return TensorMap(rejection=1 + rejections.index(reason))


def rejection_of(tensor_map: TensorMap) -> str | None:
    """Return why the driver has refused a map, or None if the map is valid."""
    return rejections[tensor_map.rejection - 1] if tensor_map.rejection else None


def _alignment(dtype: DataType, interleave: int) -> int:
    return 32 if interleave == _INTERLEAVE_32B or dtype in _PADDED else 16


def rank_problems(rank: int, interleave: int = 0) -> Iterator[str]:
    """Yield what is wrong with a count of axes, which must be known before arrays are read."""
    if not 1 <= rank <= MAX_RANK:
        yield f"tensorRank is {rank}, and it must be 1 to {MAX_RANK}"
    if interleave and rank < 3:
        yield f"tensorRank is {rank}, and an interleaved layout needs at least 3"


def _address_problems(address: int, alignment: int) -> Iterator[str]:
    if address % alignment:
        yield (
            f"globalAddress must be aligned to {alignment} bytes, and it is"
            f" {address % alignment} bytes past such an address"
        )


def _tensor_problems(
    dtype: DataType, address: int, sizes: Sequence[int], strides: Sequence[int], interleave: int
) -> Iterator[str]:
    alignment = _alignment(dtype, interleave)
    yield from _address_problems(address, alignment)
    for axis, size in enumerate(sizes):
        if not 1 <= size <= 2**32:
            yield f"globalDim[{axis}] is {size:,}, and it must be 1 to 2^32"
    multiple = 128 if dtype in _PADDED else 2 if dtype == DataType.U4_ALIGN8B else 1
    if sizes and sizes[0] % multiple:
        yield f"globalDim[0] is {sizes[0]:,}, and {_named(dtype)} needs a multiple of {multiple}"
    for axis, stride in enumerate(strides[: len(sizes) - 1]):
        signed = stride - 2**64 if stride >= 2**63 else stride
        if not 0 <= signed < 2**40:
            yield f"globalStrides[{axis}] is {signed:,} bytes, and it must be 0 to 2^40 - 1"
        if signed % alignment:
            yield (
                f"globalStrides[{axis}] is {signed:,} bytes, and it must be a multiple of"
                f" {alignment}"
            )


def _box_problems(
    dtype: DataType, box: Sequence[int], steps: Sequence[int], interleave: int, swizzle: _Swizzle
) -> Iterator[str]:
    for axis, size in enumerate(box):
        if not 1 <= size <= 256:
            yield f"boxDim[{axis}] is {size:,}, and it must be 1 to 256"
    for axis, step in enumerate(steps):
        if not 1 <= step <= 8:
            yield f"elementStrides[{axis}] is {step:,}, and it must be 1 to 8"
    if not box:
        return
    if dtype in _PADDED and box[0] != 128:
        yield f"boxDim[0] is {box[0]}, and {_named(dtype)} needs 128"
    if interleave:
        return
    row_bytes = box[0] * _ELEMENTS[dtype].bits / 8
    row = f"a row of the box has {row_bytes:g} bytes (boxDim[0] is {box[0]})"
    if row_bytes % 16:
        yield f"{row}, and it must have a multiple of 16"
    if 0 < swizzle.span < row_bytes:
        yield f"{row}, and CU_TENSOR_MAP_SWIZZLE_{swizzle.name} allows up to {swizzle.span}"


def _mode_problems(
    dtype: DataType, interleave: int, swizzle: _Swizzle, oob_fill: int
) -> Iterator[str]:
    given = f"CU_TENSOR_MAP_SWIZZLE_{swizzle.name}"
    if interleave == _INTERLEAVE_32B and swizzle.name != "32B":
        yield f"CU_TENSOR_MAP_INTERLEAVE_32B needs CU_TENSOR_MAP_SWIZZLE_32B, and not {given}"
    if interleave and dtype == DataType.U6_ALIGN16B:
        yield f"{_named(dtype)} cannot be interleaved"
    if dtype in _PADDED and swizzle.name not in _PADDED[dtype]:
        yield f"{_named(dtype)} does not allow {given}"
    if oob_fill and "FLOAT" not in dtype.name:
        yield f"oobFill asks for NaN, which {_named(dtype)} does not have"


def _named(dtype: DataType) -> str:
    return f"CU_TENSOR_MAP_DATA_TYPE_{'16' if dtype >= DataType.U4_ALIGN8B else ''}{dtype.name}"
