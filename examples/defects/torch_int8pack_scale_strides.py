"""torch's int8 weight product ignores the stride of its scales."""

import torch

scales = torch.tensor([1.0, 9.0, 2.0, 9.0])[::2]
product = torch._weight_int8pack_mm(torch.ones(1, 16), torch.ones(2, 16, dtype=torch.int8), scales)
assert product.tolist() == [[16, 32]], product.tolist()
