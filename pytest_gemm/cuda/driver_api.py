"""Makes the calls of CUDA's driver that CuPy lacks: tensor maps, and launches in clusters."""

import ctypes
from collections.abc import Sequence
from ctypes import c_uint32, c_uint64, c_void_p
from functools import cache

from pytest_gemm.cuda.emulator.areas import aligned_bytes
from pytest_gemm.cuda.emulator.array_maps import checked_map, data_type_of
from pytest_gemm.cuda.launch import Configuration
from pytest_gemm.cuda.tiling import TENSOR_MAP_BYTES, Tiling

_NO_INTERLEAVE, _L2_PROMOTION_128B, _FILL_WITH_ZEROS = 0, 2, 0


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def encode_tensor_map(tiling: Tiling) -> bytes:
    """Return a `CUtensorMap`, or raise ValueError if the driver refuses it.

    This does not use cuda.bindings, whose maps lack the alignment that the driver documents.
    """
    checked_map(tiling)  # This says which rule is broken. The driver gives only an error code.
    rank, tensor_map = len(tiling.sizes), aligned_bytes(TENSOR_MAP_BYTES)
    error = _library().cuTensorMapEncodeTiled(
        c_void_p(tensor_map.ctypes.data),
        data_type_of(tiling),
        rank,
        c_void_p(tiling.address),
        (c_uint64 * rank)(*tiling.sizes),
        (c_uint64 * rank)(*tiling.strides),
        (c_uint32 * rank)(*tiling.box),
        (c_uint32 * rank)(*tiling.steps),
        _NO_INTERLEAVE,
        tiling.swizzle,
        _L2_PROMOTION_128B,
        _FILL_WITH_ZEROS,
    )
    if error:
        raise ValueError(f"cuTensorMapEncodeTiled returns the error {error} for {tiling}")
    return tensor_map.tobytes()


def launch_in_clusters(
    function: int, configuration: Configuration, arguments: Sequence[bytes], stream: int
) -> None:
    """Queue a launch of a `CUfunction`. `arguments` holds the value of each parameter."""
    from cuda.bindings import driver

    assert configuration.cluster
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster = attribute.value.clusterDim
    cluster.x, cluster.y, cluster.z = configuration.cluster
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = configuration.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = configuration.block
    config.sharedMemBytes, config.hStream = configuration.shared_bytes, driver.CUstream(stream)
    config.attrs, config.numAttrs = [attribute], 1
    addresses = (ctypes.c_char_p * len(arguments))(*arguments)
    (status,) = driver.cuLaunchKernelEx(config, function, ctypes.addressof(addresses), 0)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"cuLaunchKernelEx failed with {status.name}")
