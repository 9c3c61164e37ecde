"""The elementwise functions that may follow a product and its bias, in float64."""

import math
import pkgutil
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import UsageError

RELU, LEAKY = "relu", "leaky_relu"
_STEP = 2.0**-22  # of a central difference
_STEEPEST = 1.13  # of GELU in any form, and of SiLU


class Activation(NamedTuple):
    apply: Callable[[Array], Array]
    slope: float | None = None  # the greatest derivative, if it is x times a gate, as GELU is
    is_bounded: bool = False
    lookalike: str = ""  # another activation that is within a narrow output's tolerance of it
    tolerance: float = 0  # by how much the usual definitions of it differ


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(x: Array) -> Array:
    """Return GELU. NumPy has no erfc, so Python's slow one is used only where the curve bends."""
    gate, bends = (x > 0) * 1.0, (np.abs(x) < 9) & (x != 0)
    arguments = (x[bends] / -math.sqrt(2)).tolist()
    gate[bends] = np.fromiter(map(math.erfc, arguments), float, len(arguments)) / 2
    return np.asarray(x * gate)


def _gelu_tanh(x: Array) -> Array:
    """Return GELU's tanh form. ½(1 + tanh y) equals sigmoid(2y), which is accurate in the tail."""
    return np.asarray(x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


def _leaky(slope: float) -> Activation:
    return Activation(lambda x: np.where(x > 0, x, slope * x), 1)


ACTIVATIONS = {
    RELU: Activation(lambda x: np.maximum(x, 0), 1),
    "gelu": Activation(_gelu, _STEEPEST, lookalike="gelu_tanh"),
    "gelu_tanh": Activation(_gelu_tanh, _STEEPEST, lookalike="gelu"),
    "gelu_sigmoid": Activation(lambda x: x * _sigmoid(1.702 * x), _STEEPEST),
    "silu": Activation(lambda x: x * _sigmoid(x), _STEEPEST),
    "sigmoid": Activation(_sigmoid, is_bounded=True),
    "tanh": Activation(np.tanh, is_bounded=True),
    "relu6": Activation(lambda x: np.clip(x, 0, 6)),
    "relu2": Activation(lambda x: np.maximum(x, 0) ** 2),
    "elu": Activation(lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
    "softplus": Activation(_softplus, tolerance=math.exp(-20)),  # PyTorch's is x above 20.
    "mish": Activation(lambda x: x * np.tanh(_softplus(x)), _STEEPEST),
    "hardswish": Activation(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 1.5),
    "hardsigmoid": Activation(lambda x: np.clip(x / 6 + 0.5, 0, 1), is_bounded=True),
    "hardtanh": Activation(lambda x: np.clip(x, -1, 1), is_bounded=True),
    LEAKY: _leaky(0.01),
}


def leak_in(name: str) -> float | None:
    """Return the slope for negative sums in a name such as `leaky_relu:0.1`, if it has one."""
    written = re.fullmatch(rf"{LEAKY}:(0?\.[0-9]{{1,20}})", name)
    return float(written[1]) if written else None


@cache
def activation_named(name: str) -> Activation:
    """Return an entry of `ACTIVATIONS`, or import and test a user's `module:function`."""
    if name in ACTIVATIONS:
        return ACTIVATIONS[name]
    if slope := leak_in(name):
        return _leaky(slope)
    sums = np.linspace(-3, 3, 12).reshape(3, 4)
    try:
        function = pkgutil.resolve_name(name)
        together, alone = (
            np.asarray(function(sums.copy())),
            np.asarray(function(sums[:1, 1:2].copy())),
        )
    except Exception as error:
        raise UsageError(
            f"activation: {name} cannot be called on a NumPy array: {error!r}"
        ) from None
    if together.shape != sums.shape or not np.allclose(together[0, 1], alone, equal_nan=True):
        raise UsageError(f"activation: {name} is not elementwise")
    if together.dtype != sums.dtype:
        raise UsageError(
            f"activation: {name} must return float64 for float64, not {together.dtype}"
        )
    return Activation(lambda x: np.asarray(function(x.copy())))


def slope_with_error(name: str, sums: Array, roundoff: float) -> tuple[Array, Array]:
    """Return the derivative at each sum, and how far a kernel with this roundoff may be from it."""
    distinct, inverse = np.unique(sums, return_inverse=True)
    apply, size = activation_named(name).apply, np.abs(distinct)
    sum_error = 2 * roundoff * (size + 4)  # The product and the bias may round and cancel.
    if name == RELU:
        slope, error = (distinct > 0) * 1.0, (size <= sum_error) * 1.0
    else:
        below, slope, above = (
            (apply(at + _STEP) - apply(at - _STEP)) / (2 * _STEP)
            for at in (distinct - sum_error - 2 * _STEP, distinct, distinct + sum_error + 2 * _STEP)
        )
        variation = np.maximum(np.abs(below - slope), np.abs(above - slope))
        error = variation + max(4 * roundoff, min(64 * roundoff, 2.0**-18)) * (
            1 + size + np.abs(slope)
        )
    return slope[inverse].reshape(sums.shape), error[inverse].reshape(sums.shape)
