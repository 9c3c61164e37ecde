"""These Triton kernels have an autotuner, and query the driver on import as real ones do."""

import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()
CONFIGS = [triton.Config({"DEPTH": depth}, num_warps=2) for depth in (32, 16)]


@triton.jit(do_not_specialize=["m", "n", "k"])
def _tile(a, b, c, m, n, k, STEP: tl.constexpr, DEPTH: tl.constexpr):
    rows = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None]
    columns = (tl.program_id(1) * 32 + tl.arange(0, 32))[None, :]
    sums = tl.zeros((32, 32), tl.float32)
    for start in range(0, k, STEP or DEPTH):
        terms = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + terms[None, :], (rows < m) & (terms[None, :] < k), other=0)
        right = tl.load(
            b + terms[:, None] * n + columns, (terms[:, None] < k) & (columns < n), other=0
        )
        sums = tl.dot(left, right, sums)
    tl.atomic_add(c + rows * n + columns, sums, (rows < m) & (columns < n))


_resetting = triton.autotune(CONFIGS, ["m", "n", "k"], reset_to_zero=["c"])(_tile)
_forgetful = triton.autotune(CONFIGS, ["m", "n", "k"])(_tile)


def _launch(kernel, a, b, step=0):
    assert a.is_cuda and a.device == DEVICE
    (m, k), n = a.shape, b.shape[1]
    c = torch.zeros(m, n, device="cuda")
    kernel[triton.cdiv(m, 32), triton.cdiv(n, 32)](a, b, c, m, n, k, STEP=step)
    return c


def correct(a, b):
    return _launch(_resetting, a, b)


def fixed_step(a, b):
    return _launch(_resetting, a, b, step=32)


def never_reset(a, b):
    return _launch(_forgetful, a, b)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return correct(a, b).to(a.dtype)

    @staticmethod
    def backward(ctx, upstream):
        a, b = ctx.saved_tensors
        pairs = (upstream, b.T), (a.T, upstream)
        return tuple(correct(x.contiguous(), y.contiguous()).to(a.dtype) for x, y in pairs)


def differentiable(a, b):
    return _Product.apply(a, b)
