"""The pipelined rung in Triton, whose compiler writes the swizzles, copies and fragments."""

import torch
import triton
import triton.language as tl

from pytest_gemm import kernel

TILE, DEPTH = 128, 32


# Triton compiles again for each class of a number, and M's class would change nothing.
@triton.jit(do_not_specialize=["m"])
def _one_tile(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    lda: tl.tensor,
    ldb: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    across = tl.cdiv(n, TILE)
    # 64 bits, because a matrix can have more than 2³¹ elements.
    rows = (tl.program_id(0) // across * TILE + tl.arange(0, TILE)).to(tl.int64)[:, None]
    columns = (tl.program_id(0) % across * TILE + tl.arange(0, TILE))[None, :]
    terms = tl.arange(0, DEPTH)
    of_a = a + rows * lda + terms[None, :]
    of_b = b + terms[:, None].to(tl.int64) * ldb + columns
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        left = tl.load(of_a, (rows < m) & (terms[None, :] < k - start), other=0)
        right = tl.load(of_b, (terms[:, None] < k - start) & (columns < n), other=0)
        sums = tl.dot(left, right, sums)
        of_a += DEPTH
        of_b += DEPTH * tl.cast(ldb, tl.int64)
    tl.store(c + rows * n + columns, sums, (rows < m) & (columns < n))


@kernel(dtypes=["bf16:f32"], layouts=["row", "padded"], arrays="torch")
def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    if len(b) != k or any(
        one.shape[1] > 1 and one.numel() and one.stride(1) != 1 for one in (a, b)
    ):
        raise ValueError("a and b must be row-major, and agree in K")
    c = torch.empty((m, n), dtype=torch.float32, device=a.device)
    grid = (triton.cdiv(m, TILE) * triton.cdiv(n, TILE),)
    _one_tile[grid](
        a, b, c, m, n, k, a.stride(0), b.stride(0), TILE, DEPTH, num_warps=8, num_stages=3
    )
    return c
