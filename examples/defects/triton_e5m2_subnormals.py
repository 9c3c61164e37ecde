"""Triton's interpreter misreads subnormal e5m2. Run it with TRITON_INTERPRET=1."""

import torch
import triton
import triton.language as tl


@triton.jit
def widen(codes, values):
    tl.store(values, tl.load(codes).to(tl.float16))


least, widened = torch.tensor([2.0**-16]).to(torch.float8_e5m2), torch.empty(1)
widen[(1,)](least, widened)
assert widened.item() == 2.0**-16, widened.item()
