"""Lists what host code is told when it queries the emulated GPU."""

from pytest_gemm.cuda.launch import MAX_BLOCK, MAX_GRID, MAX_STATIC_SHARED, MAX_THREADS
from pytest_gemm.cuda.models import MULTIPROCESSORS, GpuModel

TOTAL_MEMORY = 2**34
# Each `cudaDeviceAttr` has a value, a name after `cudaDevAttr`, and a field of `cudaDeviceProp`.
_ATTRIBUTES = (
    (1, "MaxThreadsPerBlock", "maxThreadsPerBlock"),
    *((2 + i, f"MaxBlockDim{axis}", f"maxThreadsDim[{i}]") for i, axis in enumerate("XYZ")),
    *((5 + i, f"MaxGridDim{axis}", f"maxGridSize[{i}]") for i, axis in enumerate("XYZ")),
    (8, "MaxSharedMemoryPerBlock", "sharedMemPerBlock"),
    (9, "TotalConstantMemory", "totalConstMem"),
    (10, "WarpSize", "warpSize"),
    (12, "MaxRegistersPerBlock", "regsPerBlock"),
    (16, "MultiProcessorCount", "multiProcessorCount"),
    (19, "CanMapHostMemory", "canMapHostMemory"),
    (31, "ConcurrentKernels", "concurrentKernels"),
    (38, "L2CacheSize", "l2CacheSize"),
    (39, "MaxThreadsPerMultiProcessor", "maxThreadsPerMultiProcessor"),
    (41, "UnifiedAddressing", "unifiedAddressing"),
    (75, "ComputeCapabilityMajor", "major"),
    (76, "ComputeCapabilityMinor", "minor"),
    (81, "MaxSharedMemoryPerMultiprocessor", "sharedMemPerMultiprocessor"),
    (82, "MaxRegistersPerMultiprocessor", "regsPerMultiprocessor"),
    (83, "ManagedMemory", "managedMemory"),
    (95, "CooperativeLaunch", "cooperativeLaunch"),
    (97, "MaxSharedMemoryPerBlockOptin", "sharedMemPerBlockOptin"),
    (106, "MaxBlocksPerMultiprocessor", "maxBlocksPerMultiProcessor"),
    (111, "ReservedSharedMemoryPerBlock", "reservedSharedMemPerBlock"),
    (120, "ClusterLaunch", "clusterLaunch"),
)
FIELDS_BY_ATTRIBUTE = {value: field for value, _, field in _ATTRIBUTES}


def device_name(model: GpuModel) -> str:
    return f"NVIDIA {model.card} (emulated)"


def device_attributes(model: GpuModel) -> dict[str, int]:
    """Return the attributes by the runtime's names, less `cudaDevAttr`."""
    properties = device_properties(model)
    return {name: properties[field] for _, name, field in _ATTRIBUTES}


def device_properties(model: GpuModel) -> dict[str, int]:
    """Return the numeric fields of `cudaDeviceProp` by name."""
    return {
        "major": model.capability // 10,
        "minor": model.capability % 10,
        "multiProcessorCount": MULTIPROCESSORS,
        "warpSize": 32,
        "maxThreadsPerBlock": MAX_THREADS,
        **{f"maxThreadsDim[{axis}]": size for axis, size in enumerate(MAX_BLOCK)},
        **{f"maxGridSize[{axis}]": size for axis, size in enumerate(MAX_GRID)},
        "maxThreadsPerMultiProcessor": model.threads_per_multiprocessor,
        "maxBlocksPerMultiProcessor": model.blocks_per_multiprocessor,
        "regsPerBlock": model.registers_per_multiprocessor,
        "regsPerMultiprocessor": model.registers_per_multiprocessor,
        "sharedMemPerBlock": MAX_STATIC_SHARED,
        "sharedMemPerBlockOptin": model.shared_per_block,
        "sharedMemPerMultiprocessor": model.shared_per_multiprocessor,
        "reservedSharedMemPerBlock": model.reserved_shared_per_block,
        "totalConstMem": 2**16,
        "totalGlobalMem": TOTAL_MEMORY,
        "l2CacheSize": 2**22,
        "canMapHostMemory": 1,
        "concurrentKernels": 1,
        "cooperativeLaunch": 1,
        "clusterLaunch": int(model.has_hopper_features),
        "managedMemory": 1,
        "unifiedAddressing": 1,
    }
