"""Fakes the driver's calls that the device `cuda` makes without CuPy, with their real types."""

import ctypes
from ctypes import POINTER, c_int, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace

from cuda.bindings import driver

from pytest_gemm.cuda import driver_api
from pytest_gemm.cuda.emulator import tensor_maps
from pytest_gemm.cuda.launch import Configuration

functions = []  # A `CUfunction` is an index into this list.
_AXES = (POINTER(c_uint64), POINTER(c_uint64), POINTER(c_uint32), POINTER(c_uint32))


@ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_uint32, c_void_p, *_AXES, *[c_int] * 4)
def _encode_tiled(tensor_map, data_type, rank, address, sizes, strides, box, steps, *modes):
    interleave, swizzle, _promotion, fill = modes
    axes = sizes[:rank], strides[: rank - 1], box[:rank], steps[:rank]
    encoded = tensor_maps.encode_tiled(data_type, address, *axes, interleave, swizzle, fill)
    ctypes.memmove(tensor_map, bytes(encoded), ctypes.sizeof(encoded))
    return bool(encoded.rejection or tensor_map % 64)


def _launch_kernel_ex(config, handle, parameters, extra):
    (attribute,), function = config.attrs[: config.numAttrs], functions[handle]
    assert attribute.id == driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster = attribute.value.clusterDim
    configuration = Configuration(
        (config.gridDimX, config.gridDimY, config.gridDimZ),
        (config.blockDimX, config.blockDimY, config.blockDimZ),
        config.sharedMemBytes,
        (cluster.x, cluster.y, cluster.z),
    )
    sizes = function.code.parameter_sizes
    addresses = (ctypes.c_void_p * len(sizes)).from_address(parameters)
    function.enqueue(configuration, [*map(ctypes.string_at, addresses, sizes)])
    return (driver.CUresult.CUDA_SUCCESS,)


driver.cuLaunchKernelEx = _launch_kernel_ex
driver_api._library = lambda: SimpleNamespace(cuTensorMapEncodeTiled=_encode_tiled)
