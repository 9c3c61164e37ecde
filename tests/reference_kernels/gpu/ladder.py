from importlib import import_module

import ml_dtypes
import numpy as np

from tests.cuda.operands import integers

IN_F32 = ["naive", "coalesced", "shared_tiled", "conflict_free"]
IN_F32 += ["outer_product", "vectorized", "warp_tiled"]
IN_BF16 = ["tensor_core", "mma", "swizzled", "pipelined", "split_k"]
INPUT_TYPES = dict.fromkeys(IN_F32, np.float32) | dict.fromkeys(IN_BF16, ml_dtypes.bfloat16)
LADDER = {name: import_module(f"reference_kernels.gpu.{name}").matmul for name in INPUT_TYPES}


def operands(name, m, n, k, padding=0, offset=0):
    """Return A, B and C for a kernel. They are integers, so the product is exact."""
    dtype = INPUT_TYPES[name]
    return [
        integers((rows, columns + padding), stored_as, offset)[:, :columns]
        for rows, columns, stored_as in [(m, k, dtype), (k, n, dtype), (m, n, np.float32)]
    ]


# The kernels for Hopper and Blackwell give C = A·B in the dtype of their inputs.
WITH_TMA = ["tma", "warp_specialized", "persistent", "tcgen05"]
ASYNCHRONOUS = {
    name: import_module(f"reference_kernels.gpu.{name}") for name in ["wgmma", *WITH_TMA]
}
VARIANTS = {"matmul": ml_dtypes.bfloat16, "matmul_f16": np.float16}


def aligned_operands(m, n, k, dtype=ml_dtypes.bfloat16):
    """Return A, B and C of integers, with each row padded to the next multiple of 16 bytes."""
    return [
        integers((rows, columns // 8 * 8 + 8), dtype)[:, :columns]
        for rows, columns in [(m, k), (k, n), (m, n)]
    ]
