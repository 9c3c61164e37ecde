"""torch's int8 weight product in bf16 reads whole vectors, and so past a K of 17."""

import torch

k = 17
a, codes = torch.ones(4, k, dtype=torch.bfloat16), torch.ones(4, k, dtype=torch.int8)
product = torch._weight_int8pack_mm(a, codes, torch.ones(4, dtype=torch.bfloat16))
assert (product == k).all(), product
