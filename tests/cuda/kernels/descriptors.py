"""A Triton kernel that takes tensor descriptors from the host."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

TILE = 16


@triton.jit
def _tile(a, b, c, k, TILE: tl.constexpr):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        sums = tl.dot(a.load([row, start]), b.load([start, column]), sums)
    c.store([row, column], sums)


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, device=a.device)
    descriptors = [TensorDescriptor.from_tensor(matrix, [TILE, TILE]) for matrix in (a, b, c)]
    _tile[triton.cdiv(m, TILE), triton.cdiv(n, TILE)](*descriptors, k, TILE)
    return c
