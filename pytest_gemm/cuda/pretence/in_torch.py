"""Every tensor is on the CPU, and says that it is on the GPU."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from pytest_gemm.cuda.emulator.gpu import gpu, unset
from pytest_gemm.cuda.launch import CAPABILITY, MAX_STATIC_SHARED, MULTIPROCESSORS, SHARED_PER_BLOCK
from pytest_gemm.cuda.pretence.replacing import replace

DEVICE = torch.device("cuda", 0)
_MAJOR, _MINOR = divmod(CAPABILITY, 10)
_Tensor = torch.Tensor
_ANSWERS = {
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.device.__get__: DEVICE,
    _Tensor.get_device: 0,
}
_UNCHANGING = (_Tensor.cuda, _Tensor.pin_memory)
_LEAVING_UNSET = (torch.empty, torch.empty_like, torch.empty_strided, _Tensor.new_empty)
_PROPERTIES = SimpleNamespace(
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


class _OnTheGpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _ANSWERS:
            return _ANSWERS[func]
        if func in _UNCHANGING:
            return args[0]
        if func is _Tensor.data_ptr:
            gpu.reveal(args[0])
        if func is _Tensor.to:
            args = tuple(map(_on_the_cpu, args))
        kwargs = kwargs or {}
        if "device" in kwargs and func is not torch.device:
            kwargs = {**kwargs, "device": _on_the_cpu(kwargs["device"])}
        result = func(*args, **kwargs)
        if func in _LEAVING_UNSET:
            unset(result.untyped_storage().data_ptr(), result.untyped_storage().nbytes())
        return result


def _on_the_cpu(device: Any) -> Any:
    is_a_gpu = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return "cpu" if is_a_gpu or type(device) is int else device


def _giving(value: object = None) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Queue:
    """A stream or an event. All that was asked for has always been done."""

    cuda_stream = 0
    synchronize = wait_stream = wait_event = record = wait = __init__ = _giving()
    query, elapsed_time = _giving(True), _giving(1.0)


_IN_CUDA = {
    **dict.fromkeys(("is_available", "is_bf16_supported"), _giving(True)),
    **dict.fromkeys(("synchronize", "set_device", "empty_cache", "init"), _giving()),
    **dict.fromkeys(("manual_seed", "manual_seed_all"), _giving()),
    **dict.fromkeys(("device", "device_of", "stream"), _giving(nullcontext())),
    **dict.fromkeys(("current_stream", "default_stream", "Stream", "Event"), _Queue),
    "is_current_stream_capturing": _giving(False),
    "current_device": _giving(0),
    "device_count": _giving(1),
    "get_device_capability": _giving((_MAJOR, _MINOR)),
    "get_device_name": _giving(_PROPERTIES.name),
    "get_device_properties": _giving(_PROPERTIES),
}
_Backward = torch.autograd.function.BackwardCFunction


def _pretending_again(apply: Callable[..., Any]) -> Callable[..., Any]:
    """autograd calls a `Function`'s backward with every mode switched off."""

    def backward(*arguments: Any) -> Any:
        with _OnTheGpu():
            return apply(*arguments)

    return backward


def change(undoing: ExitStack) -> None:
    replace(undoing, torch.cuda, **_IN_CUDA)
    replace(undoing, _Backward, apply=_pretending_again(_Backward.apply))
    undoing.enter_context(_OnTheGpu())
