"""Keeps every torch tensor on the CPU, while it reports that it is on the GPU."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from pytest_gemm.cuda.emulator.gpu import gpu, poison
from pytest_gemm.cuda.shims import torch_cuda
from pytest_gemm.cuda.shims.patching import patch
from pytest_gemm.kernels.shim_boundary import forward, recorded
from pytest_gemm.model.errors import Unsupported

_Tensor = torch.Tensor
_MOCK_RESULTS = {
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.device.__get__: torch_cuda.DEVICE,
    _Tensor.get_device: 0,
}
_IDENTITIES = (_Tensor.cuda, _Tensor.pin_memory)
_UNINITIALISED = (torch.empty, torch.empty_like, torch.empty_strided, _Tensor.new_empty)
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)


class _OnTheGpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _MOCK_RESULTS:
            return _MOCK_RESULTS[func]
        if func in _IDENTITIES:
            return args[0]
        if func is _Tensor.data_ptr:
            gpu.register(args[0])
        if func is _Tensor.to:
            args = tuple(map(torch_cuda.on_the_cpu, args))
        kwargs = kwargs or {}
        if "device" in kwargs and func is not torch.device:
            kwargs = {**kwargs, "device": torch_cuda.on_the_cpu(kwargs["device"])}
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        if isinstance(func, _OPERATORS) and not _operator_name(func).startswith("aten::"):
            return self._call_custom_operator(func, types, args, kwargs)
        try:
            result = forward(func, *args, **kwargs)
        except NotImplementedError:
            _require_a_cpu_kernel(func)
            raise
        if func in _UNINITIALISED and not result.is_meta:
            poison(result.untyped_storage().data_ptr(), result.untyped_storage().nbytes())
        return result

    @recorded
    def _call_custom_operator(self, operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """torch switches a mode off inside a call, but the operator's body needs the shims too."""
        name = _operator_name(operator)
        if _has_kernel(name, "CUDA"):
            raise Unsupported(
                f"the emulator cannot dispatch {name} to its CUDA implementation; name the"
                " function that implements it as the target"
            )
        with self:
            if hasattr(torch.overrides, "redispatch_function"):
                return forward(torch.overrides.redispatch_function, operator, types, args, kwargs)
            # In older releases, only a call of the dispatcher itself skips this mode once.
            if isinstance(operator, torch._ops.OpOverloadPacket):
                operator = getattr(operator, torch._C._jit_resolve_packet(name, *args, **kwargs))
            return forward(torch._C._dispatch_call_boxed, operator._handle, *args, **kwargs)


def _operator_name(operator: Any) -> str:
    is_a_packet = isinstance(operator, torch._ops.OpOverloadPacket)
    return str(operator._qualified_op_name if is_a_packet else operator.name())


def _has_kernel(operator_name: str, dispatch_key: str) -> bool:
    return bool(
        torch._C._dispatch_has_kernel(operator_name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(operator_name, dispatch_key)
    )


@recorded
def _require_a_cpu_kernel(function: Any) -> None:
    """torch's own operators run on the CPU, and some exist only for CUDA."""
    is_an_operator = isinstance(function, _OPERATORS)
    name = _operator_name(function) if is_an_operator else f"aten::{function.__name__}"
    runs_on = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    if torch._C._dispatch_has_kernel(name) and not runs_on(name, "CPU"):
        raise Unsupported(f"the emulator cannot run {name}, which torch does not have for the CPU")


_Backward = torch.autograd.function.BackwardCFunction


def _with_shims(apply: Callable[..., Any]) -> Callable[..., Any]:
    """autograd calls a `Function`'s backward with every mode switched off."""

    def backward(*arguments: Any) -> Any:
        with _OnTheGpu():
            return forward(apply, *arguments)

    return backward


def install(cleanup: ExitStack) -> None:
    torch_cuda.install(cleanup)
    patch(cleanup, _Backward, apply=_with_shims(_Backward.apply))
    cleanup.enter_context(_OnTheGpu())
