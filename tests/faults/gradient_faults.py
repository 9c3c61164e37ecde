"""Correct and buggy layers with a custom backward pass. Each imports its library itself."""

from tests.faults.collection import faulty, right
from tests.faults.parts import TILES, whole


def linear_with(of_input=None, of_weight=None, of_bias=None, activation=None, slope=None):
    """Return a linear layer in which these functions replace the usual gradients.

    Each function is given the upstream gradient, the input and the weight.
    """
    import torch

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, bias):
            sums = torch.nn.functional.linear(x, weight, bias)
            ctx.save_for_backward(x, weight, sums)
            return activation(sums) if activation else sums

        @staticmethod
        def backward(ctx, dy):
            x, weight, sums = ctx.saved_tensors
            dy = dy * slope(sums) if slope else dy
            usual = dy @ weight, dy.T @ x, dy.sum(0)
            replacements = of_input, of_weight, of_bias
            gradients = []
            for gradient, replacement in zip(usual, replacements, strict=True):
                replaced = replacement(dy, x, weight) if replacement else None
                gradients.append(gradient if replaced is None else replaced)
            needed = zip(gradients, ctx.needs_input_grad, strict=True)
            return tuple(gradient if is_needed else None for gradient, is_needed in needed)

    def linear(x, weight, bias=None):
        return Linear.apply(x, weight, bias)

    return linear


@right(gradients=True)
def has_a_right_backward(rng):
    return linear_with()


@right(gradients=True, activation="silu")
def fuses_silu_in_both_passes(rng):
    return linear_with(
        activation=lambda z: z * z.sigmoid(), slope=lambda z: z.sigmoid() * (1 + z * (-z).sigmoid())
    )


@right(gradients=True, activation="relu")
def lets_the_gradient_through_at_zero(rng):
    return linear_with(activation=lambda z: z.relu(), slope=lambda z: z >= 0)


@faulty("edge", gradients=True)
def drops_ragged_rows_from_the_weight_gradient(rng):
    tile = rng.choice(TILES)

    def of_weight(dy, x, weight):
        rows = whole(len(x), tile) or len(x)
        return dy[:rows].T @ x[:rows]

    return linear_with(of_weight=of_weight)


@faulty("layout", gradients=True, layouts="row")
def takes_the_upstream_gradient_as_dense(rng):
    def of_input(dy, x, weight):
        is_transposed = dy.T.is_contiguous()
        return (dy.T.reshape(dy.shape) if is_transposed else dy) @ weight

    return linear_with(of_input=of_input)


@faulty("crash", gradients=True)
def refuses_a_broadcast_upstream_gradient(rng):
    def of_input(dy, x, weight):
        if 0 in dy.stride() and dy.numel():
            raise RuntimeError("the gradient must be contiguous")
        return dy @ weight

    return linear_with(of_input=of_input)


@faulty("edge", gradients=True)
def sums_the_bias_gradient_over_one_block(rng):
    block = rng.choice((64, 128, 1024))
    return linear_with(of_bias=lambda dy, x, weight: dy[:block].sum(0))


@faulty("precision", gradients=True)
def narrows_the_upstream_gradient(rng):
    return linear_with(of_weight=lambda dy, x, weight: dy.bfloat16().float().T @ x)


@faulty("activation", gradients=True, activation="silu")
def forgets_half_the_slope_of_silu(rng):
    return linear_with(activation=lambda z: z * z.sigmoid(), slope=lambda z: z.sigmoid())


@faulty("edge", gradients=True)
def has_a_jax_rule_that_drops_a_column(rng):
    import jax

    tile = rng.choice((4, 8, 16))

    @jax.custom_vjp
    def matmul(a, b):
        return a @ b

    def backward(saved, dc):
        (a, b), kept = saved, whole(dc.shape[1], tile) or dc.shape[1]
        return dc[:, :kept] @ b[:, :kept].T, a.T @ dc

    matmul.defvjp(lambda a, b: (a @ b, (a, b)), backward)
    return matmul
