"""torch's bf16 `baddbmm` leaves its result unwritten when alpha and beta are both 0."""

import torch

c, a, b = (torch.ones(1, *shape, dtype=torch.bfloat16) for shape in ((19, 20), (19, 11), (11, 20)))
torch.full_like(c, 7)  # The result is likely to get this memory.
result = torch.baddbmm(c, a, b, alpha=0, beta=0)
assert not result.any(), f"got {result[0, 0, 0].item()}, where 0 is right"
