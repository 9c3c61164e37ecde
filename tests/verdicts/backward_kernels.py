"""torch kernels with and without a backward of their own. Each forward pass is correct."""

import torch


def _with_backward(gradients):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            if a.dtype != torch.float32 or a.ndim != 2 or b.ndim != 2:
                raise ValueError("it takes f32 matrices")
            ctx.save_for_backward(a, b)
            return a @ b

        @staticmethod
        def backward(ctx, upstream):
            if gradients is None:
                raise RuntimeError("it is for inference only")
            return gradients(*ctx.saved_tensors, upstream)

    return Product


correct = _with_backward(lambda a, b, upstream: (upstream @ b.T, a.T @ upstream))
doubled = _with_backward(lambda a, b, upstream: (upstream @ b.T, 2 * a.T @ upstream))
misshapen = _with_backward(lambda a, b, upstream: (upstream @ b.T, upstream.T @ a))
frozen_weight = _with_backward(lambda a, b, upstream: (upstream @ b.T, None))
inference_only = _with_backward(None)


class EmptyBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        return a @ b

    @staticmethod
    def backward(ctx, upstream):
        pass


@torch.library.custom_op("verdicts::product", mutates_args=())
def _operator(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def _save(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def _negated(ctx, upstream):
    a, b = ctx.saved_tensors
    return -upstream @ b.T, a.T @ upstream


_operator.register_autograd(_negated, setup_context=_save)


def through_the_dispatcher(a, b):
    return torch.ops.verdicts.product(a, b)


def partly_outside_autograd(a, b):
    with torch.no_grad():
        most = a[..., 1:] @ b[..., 1:, :]
    return most + a[..., :1] @ b[..., :1, :]


class AddmmAtLongK(torch.nn.Module):
    def forward(self, a, b):
        return addmm_at_long_k(a, b)


def addmm_at_long_k(a, b):
    if a.shape[-1] < 1000:
        return a @ b
    return torch.addmm(torch.zeros(len(a), b.shape[1], dtype=a.dtype), a, b)
