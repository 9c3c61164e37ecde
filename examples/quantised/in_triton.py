"""MXFP8 by `tl.dot_scaled`. With no GPU it is emulated."""

import torch
import triton
import triton.language as tl

from pytest_gemm import kernel


@triton.jit(
    do_not_specialize=["m", "n", "k"], do_not_specialize_on_alignment=["a_scale", "b_scale"]
)
def _one_tile(a, b, a_scale, b_scale, c, m, n, k):
    rows = (tl.program_id(0) // tl.cdiv(n, 32) * 32 + tl.arange(0, 32))[:, None]
    columns = (tl.program_id(0) % tl.cdiv(n, 32) * 32 + tl.arange(0, 32))[:, None]
    sums = tl.zeros((32, 32), tl.float32)
    for start in range(0, k, 64):
        terms, blocks = start + tl.arange(0, 64)[None, :], start // 32 + tl.arange(0, 2)[None, :]
        left = tl.load(a + rows * k + terms, (rows < m) & (terms < k), other=0.0)
        right = tl.load(b + columns * k + terms, (columns < n) & (terms < k), other=0.0)
        count = tl.cdiv(k, 32)
        of_a = tl.load(a_scale + rows * count + blocks, (rows < m) & (blocks < count), other=127)
        of_b = tl.load(
            b_scale + columns * count + blocks, (columns < n) & (blocks < count), other=127
        )
        sums = tl.dot_scaled(left, of_a, "e4m3", right.T, of_b, "e4m3", sums)
    tl.store(c + rows * n + columns.T, sums, (rows < m) & (n > columns.T))


@kernel(dtypes="mxfp8", transposed="b,b_scale", layouts="row", alignment=16)
def dot_scaled(a, b, a_scale, b_scale):
    (m, k), n = a.shape, len(b)
    c, scales = (
        a.new_empty(m, n, dtype=torch.float32),
        (x.view(torch.uint8) for x in (a_scale, b_scale)),
    )
    _one_tile[(triton.cdiv(m, 32) * triton.cdiv(n, 32),)](a, b, *scales, c, m, n, k)
    return c
