"""Serves the requests of host/runtime.cpp, which is the shim of CUDA's runtime library."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from pytest_gemm.cuda.architectures import shared_memory_limit
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.ptx_code import PtxModule, ptx_module
from pytest_gemm.cuda.launch import MAX_STATIC_SHARED, MULTIPROCESSORS, LaunchPlan
from pytest_gemm.model.errors import Unsupported

_Request = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
_callbacks: list[object] = []  # A library is never unloaded, and may call back at any time.


class RuntimeShim:
    def __init__(self, library: ctypes.CDLL, capability: int) -> None:
        """Report `capability` to the library's launchers, so that they choose no fallback."""
        self._fault: BaseException | None = None
        _callbacks.append(callback := _Request(self._serve))
        device = (ctypes.c_int * 3)(capability, MULTIPROCESSORS, shared_memory_limit(capability))
        library.runtime_open(callback, device)

    def raise_any_fault(self) -> None:
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    def _serve(self, what: bytes, arguments: Any) -> int:
        handler = _HANDLERS[what]
        if self._fault and handler is _launch:
            return 0
        try:
            return int(handler(*arguments[: handler.__code__.co_argcount]) or 0)
        except BaseException as fault:  # An exception cannot propagate through C++.
            self._fault = self._fault or fault
            return 0


def _text(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


@functools.cache
def _module(ptx: int) -> PtxModule:
    if not ptx:
        raise Unsupported(
            "the emulator cannot run a program that holds no PTX; remove -rdc and -dlto"
        )
    return ptx_module(_text(ptx))


def _launch(
    ptx: int,
    name: int,
    arguments: int,
    grid_x: int,
    grid_y: int,
    grid_z: int,
    block_x: int,
    block_y: int,
    block_z: int,
    shared_bytes: int,
    opt_in: int,  # the limit from cudaFuncSetAttribute plus 1, or 0 if none was set
) -> None:
    kernel = _module(ptx).kernel(_text(name))
    plan = LaunchPlan((grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared_bytes)
    configuration = plan.configuration()
    assert configuration
    static = sum(area.size for area in kernel.static_shared)
    limit = shared_memory_limit(_module(ptx).capability)
    allowed = min(opt_in - 1, limit - static) if opt_in else MAX_STATIC_SHARED - static
    if shared_bytes > allowed:
        raise ValueError(
            f"it launches with {shared_bytes:,} bytes of dynamic shared memory, where {allowed:,}"
            " are allowed; raise the limit with cudaFuncSetAttribute"
        )
    addresses = (ctypes.c_uint64 * len(kernel.parameter_sizes)).from_address(arguments)
    gpu.launch(kernel, configuration, list(addresses))


def _variable(ptx: int, name: int) -> Any:
    return _module(ptx).storage(_module(ptx).syntax.variables[_text(name)])


def _fits(address: int, size: int) -> bool:
    gpu.check_span(address, size)
    return True


def _not_emulated(name: int) -> None:
    raise Unsupported(f"the emulator cannot run {_text(name)}")


_HANDLERS: dict[bytes, Callable[..., Any]] = {
    b"launch": _launch,
    b"allocate": lambda size: gpu.allocate(size),
    b"free": lambda address: gpu.free(address),
    b"fits": _fits,
    b"variable": lambda ptx, name: _variable(ptx, name).ctypes.data,
    b"variable_size": lambda ptx, name: _variable(ptx, name).size,
    b"not_emulated": _not_emulated,
}
