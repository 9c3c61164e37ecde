"""Decorators that give a rung PyTorch's signature, its checks and its declaration.

A rung receives a checked `Geometry` and operands that are not empty and share one format.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

import pytest_gemm
from reference_kernels.conv.geometry import Geometry, Padding, Pair, geometry

Array = NDArray[Any]
ForwardRung = Callable[[Geometry, Array, Array, Array], Array]
GradientRung = Callable[[Geometry, Array, Array], Array]
F = TypeVar("F", bound=Callable[..., Array])
DECLARED: dict[str, Any] = {
    "dtypes": ["f32", "f64"],
    "arrays": "numpy",
    "layouts": ["row", "col", "channels_last", "padded", "strided", "reversed", "broadcast"],
    "paddings": ["symmetric", "asymmetric", "negative"],
    "accuracy": "componentwise",
}


class Forward(Protocol):
    def __call__(
        self,
        input: Array,
        weight: Array,
        bias: Array | None = None,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> Array: ...


def forward(**limits: Any) -> Callable[[ForwardRung], Forward]:
    """Turn `rung(shape, images, filters, bias)` into `torch.nn.functional.conv2d`."""

    def decorate(rung: ForwardRung) -> Forward:
        def conv2d(
            input: Array,
            weight: Array,
            bias: Array | None = None,
            stride: Pair = 1,
            padding: Padding = 0,
            dilation: Pair = 1,
            groups: int = 1,
        ) -> Array:
            dtype = common_format(input=input, weight=weight)
            if bias is not None:
                common_format(input=input, bias=bias)
            bias_size = None if bias is None else bias.shape
            shape = geometry(
                input.shape, weight.shape, stride, padding, dilation, groups, bias_size=bias_size
            )
            if bias is None:
                bias = np.zeros(shape.k, dtype)
            if input.size == 0 or weight.size == 0:
                return np.zeros(shape.output_shape, dtype) + bias[:, None, None]
            return rung(shape, input, weight, bias)

        return _publish(conv2d, rung, limits)

    return decorate


def grad_input(rung: GradientRung) -> Callable[..., Array]:
    """Turn `rung(shape, filters, grad_output)` into `torch.nn.grad.conv2d_input`."""

    def conv2d_grad_input(
        input_size: Sequence[int],
        weight: Array,
        grad_output: Array,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> Array:
        dtype = common_format(weight=weight, grad_output=grad_output)
        settings = stride, padding, dilation, groups
        shape = geometry(input_size, weight.shape, *settings, grad_output_size=grad_output.shape)
        if 0 in shape.input_shape or weight.size == 0:
            return np.zeros(shape.input_shape, dtype)
        return rung(shape, weight, grad_output)

    return _publish(conv2d_grad_input, rung, {})


def grad_weight(rung: GradientRung) -> Callable[..., Array]:
    """Turn `rung(shape, images, grad_output)` into `torch.nn.grad.conv2d_weight`."""

    def conv2d_grad_weight(
        input: Array,
        weight_size: Sequence[int],
        grad_output: Array,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> Array:
        dtype = common_format(input=input, grad_output=grad_output)
        settings = stride, padding, dilation, groups
        shape = geometry(input.shape, weight_size, *settings, grad_output_size=grad_output.shape)
        if input.size == 0 or grad_output.size == 0:
            return np.zeros(shape.weight_shape, dtype)
        return rung(shape, input, grad_output)

    return _publish(conv2d_grad_weight, rung, {})


def _publish(function: F, rung: Callable[..., Array], limits: dict[str, Any]) -> F:
    declare = pytest_gemm.kernel(op=function.__name__, **(DECLARED | limits))
    # functools.wraps would also make `inspect.signature` report the rung's own parameters.
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(function, attribute, getattr(rung, attribute))
    return declare(function)


def common_format(**operands: Array) -> np.dtype[Any]:
    for name, operand in operands.items():
        if not isinstance(operand, np.ndarray):
            raise TypeError(f"{name} must be a NumPy array, not {type(operand).__name__}")
        if operand.dtype not in (np.float32, np.float64):
            raise TypeError(f"{name} must be float32 or float64, not {operand.dtype}")
    formats = {operand.dtype for operand in operands.values()}
    if len(formats) > 1:
        listed = " and ".join(f"{name} is {operand.dtype}" for name, operand in operands.items())
        raise TypeError(f"the operands must have one format, but {listed}")
    return formats.pop()
