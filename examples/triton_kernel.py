"""A Triton kernel. With no GPU, it is compiled for one and emulated:

pytest --gemm-impl=examples/triton_kernel.py:matmul --gemm-level=quick
"""

import torch
import triton
import triton.language as tl

BLOCK = 64


@triton.jit
def _one_tile(a, b, c, m, n, k, a_row, a_column, b_row, b_column, BLOCK: tl.constexpr):
    tiles_across = tl.cdiv(n, BLOCK)
    rows = (tl.program_id(0) // tiles_across * BLOCK + tl.arange(0, BLOCK))[:, None]
    columns = (tl.program_id(0) % tiles_across * BLOCK + tl.arange(0, BLOCK))[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        terms = start + tl.arange(0, BLOCK)
        across, down = terms[None, :], terms[:, None]
        of_a = tl.load(a + rows * a_row + across * a_column, (rows < m) & (across < k), other=0.0)
        of_b = tl.load(b + down * b_row + columns * b_column, (down < k) & (columns < n), other=0.0)
        # On a GPU the default rounds f32 operands to TF32.
        total = tl.dot(of_a, of_b, total, input_precision="ieee")
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    grid = (triton.cdiv(m, BLOCK) * triton.cdiv(n, BLOCK),)
    _one_tile[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), BLOCK)
    return c
