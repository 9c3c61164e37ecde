"""Brings a target into this process, on the emulated GPU if it needs one and there is none."""

import sys
from contextlib import suppress

from pytest_gemm.adapters.absence import lacks_a_gpu
from pytest_gemm.adapters.kernel import Kernel, as_kernel
from pytest_gemm.adapters.loading import load
from pytest_gemm.adapters.registry import is_cuda_source
from pytest_gemm.model.errors import Unavailable
from pytest_gemm.model.settings import Target


def open_kernel(target: Target, device: str | None = None) -> Kernel:
    """Raises `UsageError` or `Unavailable`. What only GPU kernels need is imported for them."""
    kernel = _opened(target, device)
    if "triton" in sys.modules:
        from pytest_gemm.cuda.triton_tuning import with_each_configuration

        return with_each_configuration(kernel)
    return kernel


def _opened(target: Target, device: str | None) -> Kernel:
    asked = device or target.keys.get("device")
    if is_cuda_source(target) or asked == "emulated":
        return _for_a_gpu(target, asked)
    try:
        function = load(target)
    except Exception as error:
        if not asked and lacks_a_gpu(error):
            with suppress(Unavailable):
                return _for_a_gpu(target, "emulated")
        raise
    if not asked and "triton" in sys.modules:
        from pytest_gemm.cuda.triton_tuning import needs_the_emulator

        if needs_the_emulator(function):
            return _for_a_gpu(target, "emulated")
    return as_kernel(function, target, device)


def _for_a_gpu(target: Target, device: str | None) -> Kernel:
    from pytest_gemm.cuda.targets import open_for_a_gpu

    return open_for_a_gpu(target, device)
