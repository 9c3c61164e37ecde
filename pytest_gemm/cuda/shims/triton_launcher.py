"""Launches a compiled Triton or Gluon kernel on the emulator, as Triton's `CudaLauncher` does."""

import inspect
import math
import operator
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np
from triton.backends.nvidia import driver as nvidia_driver
from triton.compiler import compiler
from triton.runtime import _allocation
from triton.runtime.errors import OutOfResources

from pytest_gemm.cuda.emulator import limits
from pytest_gemm.cuda.emulator.function import Function
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.host_lines import HostLine
from pytest_gemm.cuda.launch import LaunchPlan
from pytest_gemm.cuda.ptx.tensor_map import TensorMap
from pytest_gemm.cuda.shims.driver import launch
from pytest_gemm.cuda.shims.triton_releases import SUPPORTED_RELEASES
from pytest_gemm.kernels.shim_boundary import forward, recorded
from pytest_gemm.model.errors import KernelFault, Unsupported

WARP = 32
_MAX_SCRATCH_POINTERS = 2  # Triton appends them to the parameters: global scratch, and profiling.
_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}


class MockLauncher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._types, self._metadata = list(source.signature.values()), metadata
        # A program is a cluster. From release 3.6 on, its blocks are all along x.
        self._cluster = tuple(getattr(metadata, "cluster_dims", (metadata.num_ctas, 1, 1)))
        _check_shared_memory(metadata.shared)  # Triton's own check would remember a refusal.

    @recorded
    def __call__(self, x: int, y: int, z: int, stream: int, function: Function, *rest: Any) -> None:
        metadata, given = self._metadata, rest[-len(self._types) :] if self._types else ()
        _check_shared_memory(metadata.shared)
        programs = (forward(operator.index, size) for size in (x, y, z))
        grid = [count * size for count, size in zip(programs, self._cluster, strict=True)]
        cluster = self._cluster if math.prod(self._cluster) > 1 else None
        plan = LaunchPlan(grid, metadata.num_warps * WARP, metadata.shared, cluster)
        if not plan.configuration():
            return
        arguments = [leaf for leaf in _leaves(self._types, given) if leaf[0] != "constexpr"]
        for position, (_, value) in enumerate(arguments):
            _refuse_host_memory(f"argument {position} of a Triton launch", value)
        values = list(self._parameters(arguments))
        parameter_count = len(function.kernel.parameter_sizes)
        if not 0 <= parameter_count - len(values) <= _MAX_SCRATCH_POINTERS:
            raise Unsupported(
                f"the emulator cannot pass {len(values)} arguments to a Triton kernel that was"
                f" compiled with {parameter_count} parameters. {SUPPORTED_RELEASES}"
            )
        blocks = math.prod(grid)
        scratch = self._allocate_scratch(blocks, stream)
        profile = gpu.allocate(blocks * metadata.profile_scratch_size)
        values += [_word(scratch), _word(profile)][: parameter_count - len(values)]
        try:
            launch(function, plan, values, stream, bool(metadata.launch_cooperative_grid))
        finally:
            gpu.free(scratch)
            gpu.free(profile)

    def _parameters(self, arguments: list[tuple[str, Any]]) -> Iterator[bytes]:
        """Yield the bytes of each of the kernel's parameters."""
        # A GPU without TMA has no layouts, and Triton gives it pointers in place of tensor maps.
        layouts = iter(getattr(self._metadata, "tensordesc_meta", None) or ())
        for type, value in arguments:
            if type.startswith("tensordesc"):
                yield from map(_bytes_of, _descriptor_fields(value, next(layouts, None)))
            elif type in _FLOATS:
                yield np.array(value, _FLOATS[type]).tobytes()
            else:
                yield _bytes_of(value)

    def _allocate_scratch(self, blocks: int, stream: int) -> int:
        """Return the memory in which a kernel builds its own tensor maps.

        The allocator from `triton.set_allocator` must provide it, as on a GPU. The kernel gets
        another buffer, because torch aligns tensors on the CPU to fewer bytes than it needs.
        """
        if size := blocks * self._metadata.global_scratch_size:
            allocator = _allocation._allocator.get()
            buffer = forward(allocator, size, self._metadata.global_scratch_align, stream)
            name = "the buffer from the allocator that triton.set_allocator was given"
            _refuse_host_memory(name, buffer)
            if getattr(buffer, "nbytes", size) < size:
                raise KernelFault(
                    "memory", f"{HostLine()}: {name} has {buffer.nbytes:,} of {size:,} bytes"
                )
        return gpu.allocate(size)


def _check_shared_memory(size: int) -> None:
    model = gpu.sanitizer.model
    with suppress(limits.OutOfResources):
        limits.check_shared_memory(size, model)  # This may move the kernel to a newer GPU.
    if size > (limit := model.shared_per_block):
        forward(compiler._raise_error, OutOfResources(size, limit, "shared memory"))


def _refuse_host_memory(name: str, value: Any) -> None:
    """Report a CPU tensor. Triton's own ValueError for it would be taken for a refusal."""
    tensor = getattr(value, "base", value)  # A descriptor or `triton.reinterpret` wraps it.
    if not getattr(tensor, "is_cuda", True) and tensor.data_ptr() and not tensor.is_pinned():
        raise KernelFault(
            "memory",
            f"{HostLine()}: {name} is a CPU tensor, which a GPU cannot access. Give it a device,"
            " as in torch.empty(m, n, device=a.device)",
        )


def _leaves(types: Any, values: Any) -> Iterator[tuple[str, Any]]:
    """Yield the type and the value of each argument, with tuples unpacked."""
    for type, value in zip(types, values, strict=True):
        yield from _leaves(type, value) if isinstance(type, tuple) else [(type, value)]


def _bytes_of(value: Any) -> bytes:
    if isinstance(value, TensorMap):
        return bytes(value)
    return _word(value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0))


def _word(number: int) -> bytes:
    return (number % 2**64).to_bytes(8, "little")


def _descriptor_fields(descriptor: Any, layout: Any) -> list[Any]:
    """Return the tensor map or the pointer that stands for a descriptor, with sizes and strides."""
    expand = nvidia_driver.make_tensordesc_arg
    # From release 3.8 on, there is a third parameter, which is not used.
    unused = [None] * (len(inspect.signature(expand).parameters) - 2)
    return list(expand(descriptor, layout, *unused))
