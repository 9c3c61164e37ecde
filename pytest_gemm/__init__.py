"""Find what is wrong with a matrix-multiply or convolution kernel, and measure its arithmetic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pytest_gemm.model.errors import KernelFault, MachineError, OracleError, Unavailable, UsageError

if TYPE_CHECKING:
    from pytest_gemm.closeness.assertions import assert_conv_close, assert_gemm_close
    from pytest_gemm.cuda import cuda_kernel
    from pytest_gemm.model.declaration import kernel
    from pytest_gemm.report.report import KernelReport
    from pytest_gemm.suite.api import check

__all__ = [
    "KernelFault",
    "KernelReport",
    "MachineError",
    "OracleError",
    "Unavailable",
    "UsageError",
    "assert_conv_close",
    "assert_gemm_close",
    "check",
    "cuda_kernel",
    "kernel",
]

# Loaded on first use, because importing the plugin must not import NumPy.
_HOMES = {
    "KernelReport": "report.report",
    "assert_conv_close": "closeness.assertions",
    "assert_gemm_close": "closeness.assertions",
    "check": "suite.api",
    "cuda_kernel": "cuda",
    "kernel": "model.declaration",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
