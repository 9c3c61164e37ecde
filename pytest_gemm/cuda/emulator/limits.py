"""Holds launches to the limits of a GPU model, and works out how many blocks are resident.

Registers and shared memory are allocated as in CUDA's `cuda_occupancy.h`.
"""

import math
from collections.abc import Mapping
from weakref import WeakKeyDictionary

from pytest_gemm.cuda.emulator.ptx_code import PtxKernel, PtxModule
from pytest_gemm.cuda.launch import MAX_CLUSTER, MAX_THREADS, Configuration, Dim3
from pytest_gemm.cuda.models import NEWER_MODELS, GpuModel
from pytest_gemm.cuda.ptxas import Resources
from pytest_gemm.model.errors import GpuMove, NeedsAnotherGpu

_WARP = 32
_PARTITIONS = 4  # A multiprocessor's registers are split evenly, and a warp uses only one part.
_REGISTER_UNIT = 256  # A warp's registers are rounded up to a multiple of this.

_resources: WeakKeyDictionary[PtxModule, Mapping[str, Resources]] = WeakKeyDictionary()


class OutOfResources(ValueError):
    """A kernel asks for more than the GPU has, so CUDA's own call would return an error."""


def set_resources(module: PtxModule, by_kernel: Mapping[str, Resources]) -> None:
    """Keep what ptxas has reported for a module. Without it, registers limit no launch."""
    _resources[module] = by_kernel


def resources_of(kernel: PtxKernel) -> Resources:
    return _resources.get(kernel.module, {}).get(kernel.name, Resources(0, 0, 0))


def static_shared_bytes(kernel: PtxKernel) -> int:
    return sum(area.size for area in kernel.static_shared)


def check_shared_memory(size: int, model: GpuModel) -> None:
    """Raise `OutOfResources` if a block cannot have `size` bytes, static and dynamic together.

    If the model is provisional and a newer GPU has enough, this raises `NeedsAnotherGpu` instead.
    That must reach the end of the kernel's call, which is then made again on the newer GPU.
    """
    if size <= model.shared_per_block:
        return
    problem = (
        f"it asks for {size:,} bytes of shared memory, and a block on {model.name} has"
        f" {model.shared_per_block:,}"
    )
    for newer in NEWER_MODELS if model.is_provisional and model.moves_for_shared_memory else ():
        if size <= newer.shared_per_block:
            raise NeedsAnotherGpu(GpuMove(newer.name, problem))
    raise OutOfResources(problem)


def lack_of_hopper(action: str, model: GpuModel) -> str | None:
    """Return why a GPU refuses an `action` that needs clusters or TMA, or None if it has them.

    For a provisional model this raises `NeedsAnotherGpu` instead.
    """
    if model.has_hopper_features:
        return None
    hopper = NEWER_MODELS[0].name
    if model.is_provisional:
        raise NeedsAnotherGpu(GpuMove(hopper, action))
    return f"{action}, which needs {hopper} or later, and the GPU is {model.name}"


def cluster_problem(kernel: PtxKernel, cluster: Dim3 | None, model: GpuModel) -> str | None:
    """Return why a kernel cannot have the clusters that a launch names, or else its own."""
    required = kernel.required_cluster
    if cluster and required and cluster != required:
        return f"the launch has clusters of {cluster} blocks, and the kernel requires {required}"
    cluster = cluster or required or (1, 1, 1)
    if not 1 <= math.prod(cluster) <= MAX_CLUSTER:
        return f"a cluster has 1 to {MAX_CLUSTER} blocks, and {cluster} does not"
    return lack_of_hopper("it launches clusters", model) if math.prod(cluster) > 1 else None


def check_launch(kernel: PtxKernel, configuration: Configuration, model: GpuModel) -> None:
    """Raise ValueError for a launch that the GPU would refuse."""
    if problem := cluster_problem(kernel, configuration.cluster, model):
        raise ValueError(problem)
    grid, cluster = configuration.grid, configuration.cluster or kernel.required_cluster
    if cluster and any(blocks % size for blocks, size in zip(grid, cluster, strict=True)):
        raise ValueError(f"the grid {grid} is not a multiple of the cluster size {cluster}")
    threads = math.prod(configuration.block)
    if kernel.max_threads and threads > kernel.max_threads:
        raise ValueError(
            f"a block has {threads} threads, and its launch bound is {kernel.max_threads}"
        )
    if kernel.required_threads not in (None, threads):
        raise ValueError(
            f"a block has {threads} threads, and it requires {kernel.required_threads}"
        )
    try:
        check_shared_memory(static_shared_bytes(kernel) + configuration.shared_bytes, model)
    except OutOfResources as error:
        raise ValueError(str(error)) from None  # Only a plain ValueError is the kernel's own.
    if threads > (limit := max_threads_per_block(kernel, model)):
        raise ValueError(
            f"too many resources requested for launch: a block has {threads:,} threads of"
            f" {resources_of(kernel).registers} registers each, and {model.name} has registers for"
            f" {limit:,}; use fewer threads, __launch_bounds__({threads}) or -maxrregcount"
        )


def max_threads_per_block(kernel: PtxKernel, model: GpuModel) -> int:
    """Return the size of the largest block that a kernel's registers and launch bound allow."""
    bound = kernel.max_threads or kernel.required_threads or MAX_THREADS
    return min(bound, MAX_THREADS, _WARP * _warps_with_registers(kernel, model))


def blocks_per_multiprocessor(
    kernel: PtxKernel, threads: int, shared_bytes: int, model: GpuModel
) -> int:
    """Return how many blocks with that much dynamic shared memory fit on one multiprocessor."""
    warps = min(model.threads_per_multiprocessor // _WARP, _warps_with_registers(kernel, model))
    shared = static_shared_bytes(kernel) + shared_bytes + model.reserved_shared_per_block
    shared_unit = 128 if model.capability >= 80 else 256
    return min(
        model.blocks_per_multiprocessor,
        warps // _units(threads, _WARP),
        model.shared_per_multiprocessor // shared_unit // _units(shared, shared_unit),
    )


def _warps_with_registers(kernel: PtxKernel, model: GpuModel) -> int:
    """Return how many of a kernel's warps a multiprocessor has registers for."""
    units_per_warp = _units(resources_of(kernel).registers * _WARP, _REGISTER_UNIT)
    units_per_partition = model.registers_per_multiprocessor // _PARTITIONS // _REGISTER_UNIT
    return units_per_partition // units_per_warp * _PARTITIONS


def _units(amount: int, unit: int) -> int:
    """Return how many units an amount takes, which is at least one."""
    return max(-(-amount // unit), 1)
