"""fp8 as DeepSeek-V3 has it: a scale for each 1×128 of A, and for each 128×128 of B."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pytest_gemm import kernel

Array = NDArray[Any]
BLOCK = 128


@kernel(dtypes=["e4m3:bf16"], a_scale=f"f32:{BLOCK}", b_scale=f"f32:{BLOCK}x{BLOCK}")
def matmul(a: Array, b: Array, a_scale: Array, b_scale: Array) -> Array:
    (m, k), n = a.shape, b.shape[1]
    sums = np.zeros((m, n), np.float32)
    for block, start in enumerate(range(0, k, BLOCK)):
        along = slice(start, start + BLOCK)
        unscaled = a[:, along].astype(np.float32) @ b[along].astype(np.float32)
        sums += unscaled * a_scale[:, block, None] * b_scale[block].repeat(BLOCK)[:n]
    return sums.astype(ml_dtypes.bfloat16)
