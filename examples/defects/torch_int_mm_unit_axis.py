"""torch's int8 product leaves its result unwritten if a unit axis has a short stride."""

import torch

a, b = torch.full((1, 1), 3, dtype=torch.int8), torch.full((2, 1), 5, dtype=torch.int8).T
product = torch._int_mm(a, b)
assert product.tolist() == [[15, 15]], product.tolist()
