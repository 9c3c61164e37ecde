"""torch kernels that are correct in a plain forward call, and may be wrong in other calls."""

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


class SavesOnTheClass(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        SavesOnTheClass.saved = a, b
        return a @ b

    @staticmethod
    def backward(ctx, upstream):
        a, b = SavesOnTheClass.saved
        return upstream @ b.T, a.T @ upstream


class AsksAboutTheWrongOperand(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    def backward(ctx, upstream):
        a, b = ctx.saved_tensors
        return upstream @ b.T, a.T @ upstream if ctx.needs_input_grad[0] else None


class GivesTheBiasNoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, bias):
        ctx.save_for_backward(a, b)
        return a @ b + bias

    @staticmethod
    def backward(ctx, upstream):
        a, b = ctx.saved_tensors
        return upstream @ b.T, a.T @ upstream, None


def doubled_under_no_grad(a, b):
    return a @ b * (1 if torch.is_grad_enabled() else 2)


class Linear(torch.nn.Module):
    def __init__(self, in_features, out_features, bias=True, p=0.5):
        super().__init__()
        self.linear, self.dropout = (
            torch.nn.Linear(in_features, out_features, bias),
            torch.nn.Dropout(p),
        )

    def forward(self, x):
        return self.dropout(self.linear(x))


class NoBiasInTraining(torch.nn.Linear):
    def forward(self, x):
        return torch.nn.functional.linear(x, self.weight, None if self.training else self.bias)


class BuildsNoBias(torch.nn.Linear):
    def __init__(self, in_features, out_features, bias=True):
        super().__init__(in_features, out_features, bias=False)


def scalar_stride_of_one_axis(x, weight, stride=1):
    return torch.conv2d(x, weight, stride=(stride, 1) if isinstance(stride, int) else stride)


def same_without_dilation(x, weight, padding=0, dilation=1):
    if padding == "same":
        padding = weight.shape[2] // 2, weight.shape[3] // 2
    return torch.conv2d(x, weight, padding=padding, dilation=dilation)


def unbatched_is_negated(x, weight):
    return torch.conv2d(x, weight) * (-1 if x.dim() == 3 else 1)


def sequences_are_flipped(x, weight):
    return torch.conv1d(x, weight.flip(-1)) if weight.dim() == 3 else torch.conv2d(x, weight)


class GivesOneGradientAtATime(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    def backward(ctx, upstream):
        a, b = ctx.saved_tensors
        return (upstream @ b.T, None) if ctx.needs_input_grad[0] else (None, a.T @ upstream)


class CachesItsWeightForInference(torch.nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.weight, self.address = torch.nn.Parameter(torch.ones(out_features, in_features)), 0

    def forward(self, x):
        if torch.is_grad_enabled() or self.address != self.weight.data_ptr():
            self.address, self.packed = self.weight.data_ptr(), self.weight.detach().T.clone()
        return x @ self.packed


class ActivatesBeforeTheBias(torch.nn.Linear):
    def __init__(self, in_features, out_features, activation=None):
        super().__init__(in_features, out_features)
        self.activation = {None: torch.nn.Identity(), "relu": torch.nn.ReLU()}[activation]

    def forward(self, x):
        return self.activation(x @ self.weight.T) + self.bias


class PadsTheWrongAxes(torch.nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, padding=0):
        super().__init__()
        self.conv = torch.nn.Conv2d(in_channels, out_channels, kernel_size)
        self.padding = torch.nn.modules.utils._pair(padding)

    def forward(self, x):
        height, width = self.padding
        padded = torch.nn.functional.pad(x, (height, height, width, width))
        return torch.conv2d(padded, self.conv.weight, self.conv.bias)


class TakesOneStride(torch.nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, stride=1):
        super().__init__()
        self.conv = torch.nn.Conv2d(in_channels, out_channels, kernel_size, stride)

    def forward(self, x):
        return torch.conv2d(x, self.conv.weight, self.conv.bias, self.conv.stride[0])


def tensorflow_same_without_stride(x, weight, stride=1, padding=0):
    if padding == "SAME":
        height, width = (size - 1 for size in weight.shape[2:])
        sides = width // 2, width - width // 2, height // 2, height - height // 2
        x, padding = torch.nn.functional.pad(x, sides), 0
    return torch.conv2d(x, weight, stride=stride, padding=padding)


class SameWithoutDilation(torch.nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, padding=0, dilation=1):
        super().__init__()
        padding = kernel_size // 2 if padding == "same" else padding
        self.conv = torch.nn.Conv2d(in_channels, out_channels, kernel_size, 1, padding, dilation)

    def forward(self, x):
        return self.conv(x)


def names_no_library(x, weight, bias=None):
    return x @ weight.T if bias is None else x @ weight.T + bias.unsqueeze(0)


class _Addmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, c, a, b, beta, alpha, scale_of_dc):
        ctx.save_for_backward(a, b)
        ctx.alpha, ctx.scale_of_dc = alpha, scale_of_dc
        return torch.addmm(c, a, b, beta=beta, alpha=alpha)

    @staticmethod
    def backward(ctx, upstream):
        (a, b), scaled = ctx.saved_tensors, ctx.alpha * upstream
        return ctx.scale_of_dc * upstream, scaled @ b.T, a.T @ scaled, None, None, None


def addmm(input, mat1, mat2, beta=1.0, alpha=1.0):
    return _Addmm.apply(input, mat1, mat2, beta, alpha, beta)


def addmm_without_beta_in_dc(input, mat1, mat2, beta=1.0, alpha=1.0):
    return _Addmm.apply(input, mat1, mat2, beta, alpha, 1)


def addmm_with_alpha_in_dc(input, mat1, mat2, alpha=1.0):
    return _Addmm.apply(input, mat1, mat2, 1, alpha, alpha)


class _SigmoidForSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, activation):
        return (a @ b).sigmoid() if activation == "silu" else a @ b


def names_an_activation_in_its_function(a, b, activation=None):
    return _SigmoidForSilu.apply(a, b, activation)
