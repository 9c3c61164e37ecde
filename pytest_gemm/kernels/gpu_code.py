"""Finds out, before any call, whether a Python kernel has code for a GPU.

Such a kernel is called on the GPU first. An extension may not check where its tensors are, and a
wrapper may fall back to other code for CPU tensors.
"""

import re
import sys
from pathlib import Path

from pytest_gemm.kernels.code_reading import names_among
from pytest_gemm.kernels.triton_search import can_launch_triton

_CUDA_SOURCE = re.compile(r"__global__|\.cu$")
# These libraries hold device code whether or not the kernel uses it.
_FRAMEWORKS = re.compile(
    r"-packages/(torch(vision|audio)?|nvidia|cupy(x|_backends)?|jax(lib|_\w+)|triton|numba\w*)/"
    r"|/lib(cu(blas|da|dnn|fft|file|pti|rand|solver|sparse)|nccl|nv(idia|rtc|JitLink|shmem))[^/]*$"
)


def has_code_for_a_gpu(function: object, reached: list[object]) -> bool:
    """Return whether a function shows signs of CUDA or Triton, given `reached_from(function)`."""
    has_cuda_source = any(_CUDA_SOURCE.search(item) for item in reached if type(item) is str)
    return (
        "is_cuda" in names_among(reached)
        or has_cuda_source
        or can_launch_triton(function)
        or any(map(_has_device_code, _loaded_libraries()))
    )


def _loaded_libraries() -> set[str]:
    """Return the paths of this process's shared libraries, except those of the frameworks."""
    if sys.platform != "linux":
        return set()
    paths = re.findall(
        r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(errors="replace"), re.M
    )
    return {path for path in paths if not _FRAMEWORKS.search(path)}


def _has_device_code(library: str) -> bool:
    from elftools.elf.elffile import ELFFile  # It is slow to import, and only a GPU needs it.

    with open(library, "rb") as file:
        return ELFFile(file).get_section_by_name(".nv_fatbin") is not None
