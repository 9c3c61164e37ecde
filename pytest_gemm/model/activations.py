"""The elementwise functions that may follow a product and its bias, in float64."""

import math
import pkgutil
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.formats import Array

RELU, LEAKY = "relu", "leaky_relu"
_STEP = 2.0**-22  # of a central difference
_STEEPEST = 1.13  # of GELU in any form, and of SiLU


class Activation(NamedTuple):
    apply: Callable[[Array], Array]
    slope: float | None = None  # the greatest, for x times a gate; None if it is not one
    is_bounded: bool = False
    lookalike: str = ""  # one that a narrow output's tolerance would let pass for it
    leeway: float = 0  # by which usual definitions of it differ


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(x: Array) -> Array:
    """NumPy has no erfc, so the slow one is kept for the sums at which it matters."""
    gate, bends = (x > 0) * 1.0, (np.abs(x) < 9) & (x != 0)
    arguments = (x[bends] / -math.sqrt(2)).tolist()
    gate[bends] = np.fromiter(map(math.erfc, arguments), float, len(arguments)) / 2
    return np.asarray(x * gate)


def _gelu_tanh(x: Array) -> Array:
    """½(1 + tanh y) is the sigmoid of 2y, which keeps its bits in the lower tail."""
    return np.asarray(x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


def _leaky(slope: float) -> Activation:
    return Activation(lambda x: np.where(x > 0, x, slope * x), 1)


ACTIVATIONS = {
    RELU: Activation(lambda x: np.maximum(x, 0), 1),
    "gelu": Activation(_gelu, _STEEPEST, False, "gelu_tanh"),
    "gelu_tanh": Activation(_gelu_tanh, _STEEPEST, False, "gelu"),
    "gelu_sigmoid": Activation(lambda x: x * _sigmoid(1.702 * x), _STEEPEST),
    "silu": Activation(lambda x: x * _sigmoid(x), _STEEPEST),
    "sigmoid": Activation(_sigmoid, is_bounded=True),
    "tanh": Activation(np.tanh, is_bounded=True),
    "relu6": Activation(lambda x: np.clip(x, 0, 6)),
    "relu2": Activation(lambda x: np.maximum(x, 0) ** 2),
    "elu": Activation(lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
    "softplus": Activation(_softplus, leeway=math.exp(-20)),  # PyTorch's is x from 20 on
    "mish": Activation(lambda x: x * np.tanh(_softplus(x)), _STEEPEST),
    "hardswish": Activation(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 1.5),
    "hardsigmoid": Activation(lambda x: np.clip(x / 6 + 0.5, 0, 1), is_bounded=True),
    "hardtanh": Activation(lambda x: np.clip(x, -1, 1), is_bounded=True),
    LEAKY: _leaky(0.01),
}


def leak_in(name: str) -> float | None:
    """The slope that a name such as `leaky_relu:0.1` gives to negative sums."""
    written = re.fullmatch(rf"{LEAKY}:(0?\.[0-9]{{1,20}})", name)
    return float(written[1]) if written else None


@cache
def activation_named(name: str) -> Activation:
    """A row of the table, or a user's `module:function`, which is imported and tried."""
    if name in ACTIVATIONS:
        return ACTIVATIONS[name]
    if slope := leak_in(name):
        return _leaky(slope)
    sums = np.linspace(-3, 3, 12).reshape(3, 4)
    try:
        function = pkgutil.resolve_name(name)
        whole, alone = np.asarray(function(sums.copy())), np.asarray(function(sums[:1, 1:2].copy()))
    except Exception as error:
        raise UsageError(
            f"activation: {name} cannot be called on a NumPy array: {error!r}"
        ) from None
    if whole.shape != sums.shape or not np.allclose(whole[0, 1], alone, equal_nan=True):
        raise UsageError(f"activation: {name} is not elementwise")
    if whole.dtype != sums.dtype:
        raise UsageError(f"activation: {name} must answer float64 in float64, not {whole.dtype}")
    return Activation(lambda x: np.asarray(function(x.copy())))


def slope_and_doubt(name: str, sums: Array, roundoff: float) -> tuple[Array, Array]:
    """Its derivative, and how far off that may be in a format of this roundoff."""
    distinct, places = np.unique(sums, return_inverse=True)
    apply, size = activation_named(name).apply, np.abs(distinct)
    nearby = 2 * roundoff * (size + 4)  # the product and the bias may be rounded, and cancel
    if name == RELU:
        slope, doubt = (distinct > 0) * 1.0, (size <= nearby) * 1.0
    else:
        below, slope, above = (
            (apply(at + _STEP) - apply(at - _STEP)) / (2 * _STEP)
            for at in (distinct - nearby - 2 * _STEP, distinct, distinct + nearby + 2 * _STEP)
        )
        moved = np.maximum(np.abs(below - slope), np.abs(above - slope))
        doubt = moved + max(4 * roundoff, min(64 * roundoff, 2.0**-18)) * (1 + size + np.abs(slope))
    return slope[places].reshape(sums.shape), doubt[places].reshape(sums.shape)
