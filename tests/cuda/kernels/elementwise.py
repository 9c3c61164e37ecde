"""A Triton kernel with one program for each element of C. It is compiled only once."""

import torch
import triton
import triton.language as tl

_NUMBERS = ["k", "a_row", "a_column", "b_row", "b_column"]


@triton.jit(do_not_specialize=["a", "b", "c", *_NUMBERS])
def _element(a, b, c, k, a_row, a_column, b_row, b_column):
    row, column = tl.program_id(0), tl.program_id(1)
    total = 0.0
    for step in range(k):
        left = tl.load(a + row * a_row + step * a_column)
        total += left * tl.load(b + step * b_row + column * b_column)
    tl.store(c + row * tl.num_programs(1) + column, total)


def launch(a, b, extra_depth=0):
    assert a.is_cuda and b.is_cuda
    c = torch.empty(len(a), b.shape[1], device="cuda")
    _element[c.shape](a, b, c, len(b) + extra_depth, *a.stride(), *b.stride())
    return c
