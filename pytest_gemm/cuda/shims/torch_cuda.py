"""Mocks `torch.cuda`, and the other parts of torch that exist only with a GPU."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from pytest_gemm.cuda.launch import CAPABILITY, MAX_STATIC_SHARED, MULTIPROCESSORS, SHARED_PER_BLOCK
from pytest_gemm.cuda.shims.patching import patch

DEVICE = torch.device("cuda", 0)
_MAJOR, _MINOR = divmod(CAPABILITY, 10)
_CUDA_VERSION = "13.0"  # A CPU build of torch is made to report this.
_Generator = torch.Generator


class DeviceProperties(SimpleNamespace):
    """This class has its own name so that a missing attribute is known to be a mock's."""


_PROPERTIES = DeviceProperties(
    name="emulated",
    major=_MAJOR,
    minor=_MINOR,
    multi_processor_count=MULTIPROCESSORS,
    total_memory=2**34,
    warp_size=32,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=2**16,
    shared_memory_per_block=MAX_STATIC_SHARED,
    shared_memory_per_block_optin=SHARED_PER_BLOCK,
    shared_memory_per_multiprocessor=SHARED_PER_BLOCK + 1024,
    L2_cache_size=2**22,
)


def on_the_cpu(device: Any) -> Any:
    """Return the CPU in place of a GPU, and any other argument as it is."""
    is_a_gpu = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return "cpu" if is_a_gpu or type(device) is int else device


def _returning(value: object = None) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class Event:
    """Every launch has finished by the time that it returns, so there is nothing to wait for."""

    __init__ = record = wait = synchronize = _returning()
    query, elapsed_time = _returning(True), _returning(1.0)


class Stream(nullcontext[None]):
    """All streams are the same one, which runs each launch at once."""

    cuda_stream, device, device_index = 0, DEVICE, 0
    synchronize = wait_stream = wait_event = _returning()
    query, record_event = _returning(True), _returning(Event())

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class DeviceGuard(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()


class _GeneratorType(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


class Generator(torch.Generator, metaclass=_GeneratorType):  # type: ignore[misc]
    """Every generator is torch's own for the CPU, where the tensors really are."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return _Generator(on_the_cpu(device))


_LEGACY_TENSOR_TYPES = ("BFloat16", "Byte", "Char", "Double", "Float", "Half", "Int", "Long")
_RESULTS_IN_CUDA = {
    **dict.fromkeys(("is_available", "is_bf16_supported"), True),
    **dict.fromkeys(("synchronize", "set_device", "set_stream", "empty_cache", "init")),
    **dict.fromkeys(("manual_seed", "manual_seed_all")),
    **dict.fromkeys(("current_stream", "default_stream"), Stream()),
    "stream": nullcontext(),
    "is_current_stream_capturing": False,
    "current_device": 0,
    "device_count": 1,
    "get_device_capability": (_MAJOR, _MINOR),
    "get_device_name": _PROPERTIES.name,
    "get_device_properties": _PROPERTIES,
}
# TorchDynamo keeps a table by the identity of these functions, so no two may be the same object.
_IN_CUDA = {
    **{name: _returning(result) for name, result in _RESULTS_IN_CUDA.items()},
    **{f"{name}Tensor": getattr(torch, f"{name}Tensor") for name in _LEGACY_TENSOR_TYPES},
    "Event": Event,
    "Stream": Stream,
    "device": DeviceGuard,
    "device_of": DeviceGuard,
}
_IN_NVTX = {name: _returning(0) for name in ("range_push", "range_pop", "mark")}
_raw_stream, _record_stream = _returning(Stream.cuda_stream), _returning()


def install(cleanup: ExitStack) -> None:
    patch(cleanup, torch.cuda, **_IN_CUDA)
    patch(cleanup, torch.cuda.nvtx, **_IN_NVTX)
    patch(cleanup, torch._C, _cuda_getCurrentRawStream=_raw_stream)
    patch(cleanup, torch.version, cuda=torch.version.cuda or _CUDA_VERSION)
    patch(cleanup, torch.Tensor, record_stream=_record_stream)
    patch(cleanup, torch, Generator=Generator)
