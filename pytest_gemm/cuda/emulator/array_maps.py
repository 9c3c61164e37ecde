"""Encodes the tensor maps that the host code of a `cuda_kernel` asks for."""

from pytest_gemm.cuda.emulator.tensor_maps import DataType, encode_tiled, rejection_of
from pytest_gemm.cuda.ptx.tensor_map import TensorMap
from pytest_gemm.cuda.tiling import Tiling


def data_type_of(tiling: Tiling) -> DataType:
    """A dtype that TMA lacks, such as fp8, is copied as unsigned integers of the same size."""
    for name in (tiling.dtype.name.upper(), f"UINT{8 * tiling.dtype.itemsize}"):
        if name in DataType.__members__:
            return DataType[name]
    raise ValueError(f"a tensor map cannot describe elements of {tiling.dtype}")


def checked_map(tiling: Tiling) -> TensorMap:
    """Return the emulator's map, or raise ValueError if it breaks one of the driver's rules."""
    axes = tiling.sizes, tiling.strides, tiling.box, tiling.steps
    tensor_map = encode_tiled(data_type_of(tiling), tiling.address, *axes, swizzle=tiling.swizzle)
    if reason := rejection_of(tensor_map):
        raise ValueError(f"cuTensorMapEncodeTiled refuses the tensor map: {reason}")
    return tensor_map
