"""Serves the requests of host/runtime.cpp, which is the shim of CUDA's runtime library."""

import atexit
import ctypes
import functools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, ClassVar

from pytest_gemm.cuda.emulator import host_lines, limits, transfers
from pytest_gemm.cuda.emulator.function import Function
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.memory_map import Residence
from pytest_gemm.cuda.emulator.model_choice import toward_the_named_gpu
from pytest_gemm.cuda.emulator.properties import (
    FIELDS_BY_ATTRIBUTE,
    device_name,
    device_properties,
)
from pytest_gemm.cuda.emulator.ptx_code import PtxModule, ptx_module
from pytest_gemm.cuda.launch import Dim3, LaunchPlan
from pytest_gemm.cuda.launchers.driver import DriverShim
from pytest_gemm.cuda.launchers.host_accesses import HostAccesses
from pytest_gemm.cuda.models import MULTIPROCESSORS
from pytest_gemm.model.errors import NeedsAnotherGpu, Unsupported

_Request = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
_DEVICE_WORK = (b"launch", b"copy", b"fill")
_INVALID_CLUSTER = -1
# Whether each `cudaLaunchAttributePortableClusterMode` but the default allows large clusters.
_ALLOWS_LARGE_CLUSTERS = {1: False, 2: True}


class _Error(IntEnum):
    """The values of `cudaError_t` that requests return."""

    SUCCESS = 0
    INVALID_VALUE = 1
    INVALID_CONFIGURATION = 9
    COOPERATIVE_LAUNCH_TOO_LARGE = 720


class RuntimeShim:
    """Answers one library. A request's name is a key of `_handlers`, and it passes integers."""

    # A library that is loaded twice is the same library, and sends its requests to the last shim.
    _by_handle: ClassVar[dict[int, "RuntimeShim"]] = {}

    def __init__(self, library: ctypes.CDLL, capability: int, kernel_names: Sequence[str]) -> None:
        """`capability` is that for which the library was compiled."""
        self._kernel_names = kernel_names
        self._fault: BaseException | None = None
        self._host_accesses = HostAccesses()
        self._driver = DriverShim()
        self._knows_the_multiprocessors = False
        self._handlers: dict[bytes, Callable[..., Any]] = {
            **_HANDLERS,
            **self._driver.handlers,
            b"launch": self._launch,
            b"active_clusters": self._active_clusters,
            b"property": lambda name: self._property(_text(name)),
            b"attribute": self._attribute,
            b"compiled_for": lambda: capability,
            b"host_access": self._host_accesses.note,
        }
        self._library, self._callback = library, _Request(self._serve)
        host_lines.add_library(library)
        library.runtime_open(self._callback, gpu.memory.watched.ctypes)
        self._by_handle[library._handle] = self
        atexit.register(self._close)

    def _close(self) -> None:
        """Disable requests, because static destructors run after Python has shut down."""
        self._library.runtime_open(None, None)

    def end_call(self, refusal: str) -> str:
        """Raise any fault, or else return the launcher's `refusal` with what the driver adds."""
        shim = self._by_handle[self._library._handle]
        cause = shim._driver.take_refusal(has_failed=bool(refusal))
        fault, shim._fault = shim._fault, None
        fault_on_an_operand = shim._host_accesses.take_fault()
        if isinstance(fault, NeedsAnotherGpu):
            raise toward_the_named_gpu(fault, self._kernel_names)
        if fault := fault or fault_on_an_operand:
            raise fault
        return "; then ".join(filter(None, (cause, refusal)))

    def _serve(self, what: bytes, arguments: Any) -> int:
        if what in _DEVICE_WORK:
            self._driver.note_device_work()
        try:
            return int(self._handlers[what](*arguments[1 : 1 + arguments[0]]) or 0)
        except BaseException as fault:  # An exception cannot propagate through C++.
            self._fault = self._fault or fault
            return 0

    def _property(self, name: str) -> int:
        self._knows_the_multiprocessors |= name == "multiProcessorCount"
        return device_properties(gpu.sanitizer.model)[name]

    def _attribute(self, attribute: int) -> int:
        if attribute not in FIELDS_BY_ATTRIBUTE:
            raise Unsupported(f"the emulator cannot run device attribute {attribute}")
        return self._property(FIELDS_BY_ATTRIBUTE[attribute])

    def _active_clusters(self, ptx: int, name: int, threads: int, shared: int, *sizes: int) -> int:
        self._knows_the_multiprocessors = True
        count = _function(ptx, name).active_clusters(threads, shared, _cluster(*sizes))
        return _INVALID_CLUSTER if count is None else count

    def _launch(
        self,
        ptx: int,
        name: int,
        arguments: int,
        stream: int,
        is_cooperative: int,
        portable_cluster_mode: int,
        shared_bytes: int,
        *extents: int,  # of the grid, the block and the cluster
    ) -> _Error:
        if 0 in extents[:3]:
            return _Error.INVALID_CONFIGURATION
        if self._fault:
            return _Error.SUCCESS
        function = _function(ptx, name)
        plan = LaunchPlan(extents[:3], extents[3:6], shared_bytes, _cluster(*extents[6:]))
        configuration = plan.configuration()
        assert configuration
        may_be_large = _ALLOWS_LARGE_CLUSTERS.get(portable_cluster_mode)
        configuration = function.checked(configuration, may_be_large)
        # A launcher that has never asked for the count may have a grid for the real card.
        multiprocessors = MULTIPROCESSORS if self._knows_the_multiprocessors else None
        if is_cooperative and not function.is_resident(configuration, multiprocessors):
            return _Error.COOPERATIVE_LAUNCH_TOO_LARGE
        kernel = function.kernel
        addresses = (ctypes.c_uint64 * len(kernel.parameter_sizes)).from_address(arguments)
        gpu.launch(kernel, configuration, list(addresses), stream, bool(is_cooperative))
        return _Error.SUCCESS


def _cluster(x: int, y: int, z: int) -> Dim3 | None:
    return (x, y, z) if x or y or z else None


def _status(is_valid: bool) -> _Error:
    return _Error.SUCCESS if is_valid else _Error.INVALID_VALUE


def _text(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


@functools.cache
def _module(ptx: int) -> PtxModule:
    if not ptx:
        raise Unsupported(
            "the emulator cannot run a program that holds no PTX; remove -rdc and -dlto"
        )
    return ptx_module(_text(ptx))


@functools.cache
def _function(ptx: int, name: int) -> Function:
    return Function(_module(ptx).kernel(_text(name)))


def _variable(ptx: int, name: int) -> Any:
    return _module(ptx).storage(_module(ptx).syntax.variables[_text(name)])


def _opt_in(ptx: int, name: int, shared_bytes: int) -> _Error:
    """Return an error for too much shared memory, since the launcher may then ask for less."""
    try:
        _function(ptx, name).opt_in_to_shared_memory(shared_bytes)
    except limits.OutOfResources:
        return _Error.INVALID_VALUE
    return _Error.SUCCESS


def _allow_large_clusters(ptx: int, name: int, is_allowed: int) -> None:
    _function(ptx, name).allows_large_clusters = bool(is_allowed)


def _require_cluster(ptx: int, name: int, axis: int, size: int) -> None:
    _function(ptx, name).required_cluster[axis] = size


def _largest_cluster(ptx: int, name: int, threads: int, shared_bytes: int, *ignored: int) -> int:
    if limits.lack_of_hopper("it asks for the size of a cluster", gpu.sanitizer.model):
        return _INVALID_CLUSTER
    return _function(ptx, name).largest_cluster(threads, shared_bytes)


def _copy_device_name(address: int) -> None:
    name = device_name(gpu.sanitizer.model).encode()
    ctypes.memmove(address, name, len(name))


def _not_emulated(name: int) -> None:
    raise Unsupported(f"the emulator cannot run {_text(name)}")


_order = gpu.streams.order

_HANDLERS: dict[bytes, Callable[..., Any]] = {
    b"not_emulated": _not_emulated,
    b"device_name": _copy_device_name,
    # Kernels and variables are named by their module's PTX and their symbol.
    b"opt_in": _opt_in,
    b"occupancy": lambda ptx, name, *block: _function(ptx, name).blocks_per_multiprocessor(*block),
    b"dynamic_shared_limit": lambda ptx, name: _function(ptx, name).max_dynamic_shared_bytes,
    b"static_shared": lambda ptx, name: _function(ptx, name).static_shared_bytes,
    b"max_threads": lambda ptx, name: _function(ptx, name).max_threads,
    b"registers": lambda ptx, name: _function(ptx, name).registers,
    b"allow_large_clusters": _allow_large_clusters,
    b"allows_large_clusters": lambda ptx, name: _function(ptx, name).allows_large_clusters,
    b"require_cluster": _require_cluster,
    b"required_cluster": lambda ptx, name, axis: _function(ptx, name).required_cluster[axis],
    b"largest_cluster": _largest_cluster,
    b"variable": lambda ptx, name: _variable(ptx, name).ctypes.data,
    b"variable_size": lambda ptx, name: _variable(ptx, name).size,
    # Memory
    b"allocate": lambda size, residence: gpu.allocate(size, Residence[_text(residence)]),
    b"free": lambda address: _status(transfers.free(address)),
    b"free_on_stream": lambda address, stream: _status(transfers.free_on_stream(address, stream)),
    b"pin": gpu.memory.pin,
    b"unpin": gpu.memory.unpin,
    b"copy": transfers.copy,
    b"fill": transfers.fill,
    # Streams and events
    b"create_stream": gpu.streams.create,
    b"synchronize_stream": _order.synchronize,
    b"synchronize_device": _order.synchronize_device,
    b"create_event": _order.create_event,
    b"record_event": _order.record_event,
    b"wait_for_event": _order.wait_for_event,
    b"synchronize_event": _order.synchronize_event,
    b"destroy_event": _order.destroy_event,
}
