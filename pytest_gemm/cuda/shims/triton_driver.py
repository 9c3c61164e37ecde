"""Gives Triton a mock driver, which sends its launches to the emulator."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from typing import Any

import triton
from triton._C.libtriton import nvidia
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler
from triton.runtime import JITFunction

from pytest_gemm.cuda.emulator import limits
from pytest_gemm.cuda.emulator.function import Function
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.model_choice import built_for, emulating
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.models import MULTIPROCESSORS, GpuModel
from pytest_gemm.cuda.ptx.tensor_map import TensorMap
from pytest_gemm.cuda.shims import triton_compiler
from pytest_gemm.cuda.shims.driver import encode_tiled, refuse
from pytest_gemm.cuda.shims.patching import patch
from pytest_gemm.cuda.shims.triton_launcher import WARP, MockLauncher
from pytest_gemm.kernels.shim_boundary import forward, recorded
from pytest_gemm.model.errors import KernelFault, Unsupported

_run = JITFunction.run


class _DoesNotCompile(Exception):
    """Triton has no type of its own for every such error."""


def _time(call: Callable[[], Any], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
    forward(call)
    return [1.0] * len(quantiles) if quantiles else 1.0


class DriverUtilities:
    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """Return no module, so that Triton has nothing to unload once the driver has gone."""
        ptx, resources = triton_compiler.read_binary(binary)
        limits.set_resources(ptx_module(ptx), resources)
        function, used = Function(ptx_module(ptx).kernel(name)), resources[name]
        function.max_dynamic_shared_bytes, function.allows_large_clusters = shared, True
        return None, function, used.registers, used.local_bytes // 4, function.max_threads

    def fill_tma_descriptor_tiled(
        self,
        address: int,
        swizzle: int,
        element_bytes: int,
        data_type: int,
        box: Sequence[int],
        shape: Sequence[int],
        strides: Sequence[int],
        padding: int = 0,
    ) -> TensorMap:
        """Triton lists the outermost axis first, and counts strides in elements."""
        sizes, box = shape[::-1], box[::-1]
        strides = [element_bytes * stride for stride in strides[-2::-1]]
        steps = [1] * len(box)
        return encode_tiled(data_type, address, sizes, strides, box, steps, 0, swizzle, padding)

    fill_tma_descriptor = fill_tma_descriptor_tiled  # its name before Triton had im2col

    def fill_tma_descriptor_im2col(self, *args: Any) -> None:
        refuse("cuTensorMapEncodeIm2col")

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": gpu.sanitizer.model.shared_per_block,
            "multiprocessor_count": MULTIPROCESSORS,
            "max_num_regs": gpu.sanitizer.model.registers_per_multiprocessor,
            "warpSize": WARP,
            **dict.fromkeys(("sm_clock_rate", "mem_clock_rate"), 10**6),
            "mem_bus_width": 4096,
        }


class MockDriver:
    utils = DriverUtilities()
    launcher_cls = MockLauncher

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", _capability_to_compile_for(), WARP)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        """There is only one device."""

    def get_current_stream(self, device: int = 0) -> int:
        return gpu.current_stream

    def get_device_capability(self, device: int = 0) -> tuple[int, int]:
        return divmod(gpu.sanitizer.model.capability, 10)

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return import_module("torch").cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return _time


def _capability_to_compile_for() -> int:
    return gpu.sanitizer.model.code_capability or gpu.sanitizer.model.capability


@recorded
def _launch(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    model = gpu.sanitizer.model
    try:
        return _run_on(model, function, args, kwargs)
    except (KernelFault, Unsupported):
        raise
    except Exception:
        if model.is_provisional:
            with suppress(_DoesNotCompile):
                built_for(model, partial(_compile, function, args, kwargs), _DoesNotCompile)
        raise


def _compile(function: Any, args: Any, kwargs: Any, model: GpuModel) -> None:
    try:
        _run_on(model, function, args, kwargs | {"warmup": True})
    except Unsupported:
        raise
    except Exception as error:
        raise _DoesNotCompile from error


def _run_on(model: GpuModel, function: Any, args: Any, kwargs: Any) -> Any:
    with emulating(model):
        # Triton keeps a function's target by the device's index, which is 0 for every model.
        target = _capability_to_compile_for(), model.is_provisional
        if vars(function).get("emulated_target") != target:
            function.device_caches.clear()
            function.emulated_target = target
        return forward(_run, function, *args, **kwargs)


def install(cleanup: ExitStack) -> None:
    """Replace Triton's driver, and keep it from needing a GPU in any other way."""
    patch(cleanup, triton.runtime.driver, _active=MockDriver())
    patch(cleanup, compiler, max_shared_mem=compiler.max_shared_mem.__wrapped__)  # with no cache
    patch(cleanup, JITFunction, run=_launch)
    triton_compiler.install(cleanup)
    # A file may time its kernels against cuBLAS as it is imported, for hours at this speed.
    patch(cleanup, triton.testing.Mark, run=lambda *args, **kwargs: None)
    patch(cleanup, triton.testing, do_bench=_time)
    patch(cleanup, nvidia.cublas, CublasLt=lambda workspace: None)
