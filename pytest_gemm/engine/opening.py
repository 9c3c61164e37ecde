"""Brings a target into this process."""

import sys

from pytest_gemm.adapters.kernel import Kernel, as_kernel
from pytest_gemm.adapters.loading import load
from pytest_gemm.adapters.registry import is_cuda_source
from pytest_gemm.model.settings import Target


def open_kernel(target: Target, device: str | None = None) -> Kernel:
    """Raises `UsageError` or `Unavailable`. What only GPU kernels need is imported for them."""
    if is_cuda_source(target) or (device or target.keys.get("device")) == "emulated":
        from pytest_gemm.cuda.targets import open_for_a_gpu

        kernel = open_for_a_gpu(target, device)
    else:
        kernel = as_kernel(load(target), target, device)
    if "triton" in sys.modules:
        from pytest_gemm.cuda.triton_tuning import with_each_configuration

        return with_each_configuration(kernel)
    return kernel
