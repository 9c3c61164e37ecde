"""Weights of four bits, two to a byte, with a scale and a zero point for each 32 along K."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gemm import kernel

Array = NDArray[Any]
GROUP = 32


@kernel(dtypes=["f16xu4:f16"], b_scale=f"f16:{GROUP}", b_zero="u8", pack="low")
def matmul(a: Array, b: Array, b_scale: Array, b_zero: Array, bias: Array | None = None) -> Array:
    (m, k), n = a.shape, b.shape[1]
    codes = np.stack([b & 15, b >> 4], axis=1).reshape(2 * len(b), n)[:k]
    sums = np.zeros((m, n), np.float32)
    for group, start in enumerate(range(0, k, GROUP)):
        weights = codes[start : start + GROUP].astype(np.float32) - b_zero[group]
        # One scale serves the whole group, so it multiplies the sum and not each weight.
        sums += a[:, start : start + GROUP].astype(np.float32) @ weights * b_scale[group]
    return (sums if bias is None else sums + bias).astype(np.float16)
