"""MLX's quantised and gathered products, each with its declaration."""

import mlx.core as mx
import numpy as np

from pytest_gemm import kernel


@kernel(
    dtypes="f32xu4:f32",
    b_scale="f32:32",
    b_offset="f32",
    pack="low",
    transposed="b,b_scale,b_offset",
    multiple_of="1,1,32",
    layouts="row",
)
def quantized_matmul(a, b, b_scale, b_offset):
    operands = map(mx.array, (a, b.view(np.uint32), b_scale, b_offset))
    return np.array(mx.quantized_matmul(*operands, group_size=32, bits=4))


@kernel(dtypes="f32", grouped="ids", layouts="row")
def gather_mm(a, b, ids):
    rows = mx.gather_mm(mx.array(a[:, None]), mx.array(b), rhs_indices=mx.array(ids))
    return np.array(rows)[:, 0]
