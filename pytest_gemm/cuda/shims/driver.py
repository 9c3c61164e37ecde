"""Does for the shims of CuPy, Numba, TileLang and Triton what CUDA's driver does for them."""

import math
import re
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pytest_gemm.cuda.emulator import tensor_maps
from pytest_gemm.cuda.emulator.function import Function
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.host_lines import HostLine
from pytest_gemm.cuda.emulator.limits import OutOfResources, lack_of_hopper, set_resources
from pytest_gemm.cuda.emulator.ptx_code import PtxModule, ptx_module
from pytest_gemm.cuda.launch import LaunchPlan
from pytest_gemm.cuda.nvcc import Nvcc
from pytest_gemm.cuda.ptx.tensor_map import TensorMap
from pytest_gemm.kernels.shim_boundary import recorded, reject
from pytest_gemm.model.errors import KernelFault, Unsupported

# A library's pool keeps freed memory mapped, so a launch may still use the address of a temporary.
_freed_since_last_launch: list[int] = []


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """Stand in for a function that has no effect on the emulated GPU."""


@recorded
def refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    """Stand in for a function that has no shim."""
    raise Unsupported(f"the emulated GPU has no shim for {name}")


class Allocation:
    """Device memory that kernels may access for as long as this object lives."""

    def __init__(self, size: int) -> None:
        self.address = gpu.allocate(size)
        weakref.finalize(self, _freed_since_last_launch.append, self.address)


def array_at(
    address: int,
    shape: Sequence[int],
    dtype: DTypeLike = np.uint8,
    strides: Sequence[int] | None = None,
    owner: object = None,
) -> NDArray[Any]:
    """Return a NumPy view of the memory at an address. The view keeps `owner` alive."""
    if not math.prod(shape):
        return np.empty(shape, dtype)
    interface = {
        "data": (address, False),
        "shape": tuple(shape),
        "strides": strides and tuple(strides),
        "typestr": f"|V{np.dtype(dtype).itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def view_of_device_array(array: Any) -> NDArray[Any]:
    """Return a NumPy view of any array that has the CUDA Array Interface.

    As the interface asks of a consumer, the host waits for the stream that the array names.
    """
    fields: Mapping[str, Any] = array.__cuda_array_interface__
    if (stream := fields.get("stream")) is not None:
        gpu.streams.order.synchronize(stream)
    address, strides = fields["data"][0], fields.get("strides")
    return array_at(address, fields["shape"], fields["typestr"], strides, owner=array)


def load_module(ptx: str, ptxas_flags: Sequence[str] = ()) -> PtxModule:
    """Load PTX once ptxas has accepted it, and has counted the registers of its kernels."""
    module, targets = ptx_module(ptx), re.findall(r"^\s*\.target\s+(sm_\w+)", ptx, re.MULTILINE)
    flags = [*(f"-arch={target}" for target in targets), *ptxas_flags]
    nvcc = Nvcc(Path.cwd(), flags, model=gpu.sanitizer.model)
    set_resources(module, nvcc.assemble(Path("kernel.cu"), ptx))
    return module


@recorded
def opt_in_to_shared_memory(function: Function, size: int) -> None:
    try:
        function.opt_in_to_shared_memory(size)
    except OutOfResources as error:
        reject(error)


@recorded
def encode_tiled(*arguments: Any) -> TensorMap:
    """Return the map of `tensor_maps.encode_tiled`, or raise as a library does if it is refused."""
    tensor_map = tensor_maps.encode_tiled(*arguments)
    lack = lack_of_hopper("it builds a tensor map", gpu.sanitizer.model)
    if reason := lack or tensor_maps.rejection_of(tensor_map):
        raise RuntimeError(f"cuTensorMapEncodeTiled failed at {HostLine()}: {reason}")
    return tensor_map


@recorded
def launch(
    function: Function,
    plan: LaunchPlan,
    arguments: Sequence[bytes],
    stream: int,
    is_cooperative: bool = False,
) -> None:
    """Run a kernel. An argument that is narrower than its parameter is padded with zeros."""
    if not (configuration := plan.configuration()):
        raise ValueError(f"CUDA does not launch the empty grid {plan.grid}")
    configuration = function.checked(configuration)
    if len(arguments) < len(sizes := function.kernel.parameter_sizes):
        raise KernelFault(
            "memory",
            f"the launch passes {len(arguments)} arguments to a kernel that has {len(sizes)}"
            " parameters",
        )
    if is_cooperative and not function.is_resident(configuration):
        blocks = math.prod(configuration.grid)
        raise ValueError(f"the {blocks:,} blocks of a cooperative launch do not fit on the GPU")
    values = [
        np.frombuffer(argument.ljust(size, b"\0"), np.uint8)
        for argument, size in zip(arguments, sizes, strict=False)
    ]
    addresses = [value.ctypes.data for value in values]
    try:
        gpu.launch(function.kernel, configuration, addresses, stream, is_cooperative)
    finally:
        while _freed_since_last_launch:
            gpu.free(_freed_since_last_launch.pop())
