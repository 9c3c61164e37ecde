"""Correct linear layers and fused epilogues, in the ways that people write them."""

import numpy as np

from tests.faults import layer_parts
from tests.faults.collection import right
from tests.faults.layer_parts import gelu, gelu_tanh, leaky, relu, sigmoid, silu, squared_relu
from tests.faults.parts import bfloat16, rounded, slices, sums


@right()
def is_a_linear_layer(rng):
    def linear(x, weight, bias=None):
        return sums(x, weight.T) if bias is None else sums(x, weight.T) + bias

    return linear


@right(batched="a")
def calls_its_bias_b(rng):
    return lambda x, w, b: sums(x, w.T) + b


@right(activation="gelu")
def starts_its_sums_at_the_bias(rng):
    block = rng.choice((32, 64, 256))

    def linear(x, weight, bias):
        total = np.tile(bias, (len(x), 1))
        for part in slices(x.shape[1], max(block, x.shape[1] // 8)):
            total += sums(x[:, part], weight[:, part].T)
        return gelu(total)

    return linear


@right(activation="gelu_tanh", dtypes="f16")
def does_its_epilogue_in_f16(rng):
    return lambda a, b, bias: gelu_tanh(sums(a, b).astype(np.float16) + bias)


@right(activation="gelu", dtypes="f16")
def rounds_once_after_gelu(rng):
    return lambda a, b: gelu(sums(a, b)).astype(np.float16)


@right(activation="silu", dtypes="bf16")
def rounds_to_bf16_before_silu(rng):
    return lambda a, b: silu(sums(a, b).astype(bfloat16()).astype(np.float32)).astype(bfloat16())


@right(activation="sigmoid", dtypes="f32,f64")
def lets_exp_overflow_harmlessly(rng):
    return lambda a, b: 1 / (1 + np.exp(-sums(a, b)))


@right(activation="tanh")
def makes_tanh_of_a_sigmoid(rng):
    return lambda a, b, bias=None: 2 * sigmoid(2 * (sums(a, b) + (0 if bias is None else bias))) - 1


@right(activation="relu")
def scales_before_relu(rng):
    def gemm(a, b, c, bias, alpha, beta):
        c[...] = relu(alpha * sums(a, b) + (beta * c if beta else 0) + bias)

    return gemm


@right(activation="relu", dtypes="i8:i32")
def clamps_integer_sums(rng):
    return lambda a, b, bias: np.maximum(sums(a, b) + bias, 0).astype(np.int32)


@right(activation="gelu_sigmoid", multiply="tf32")
def gates_a_tf32_product(rng):
    def matmul(a, b):
        total = sums(rounded(a, 11), rounded(b, 11))
        return total * sigmoid(1.702 * total)

    return matmul


@right(activation=f"{layer_parts.__name__}:leaky")
def leaks_below_zero(rng):
    return lambda a, b: leaky(sums(a, b))


@right(activation=squared_relu)
def squares_its_relu(rng):
    return lambda a, b: squared_relu(sums(a, b))


@right(transposed="a,b")
def takes_both_factors_transposed(rng):
    return lambda a, b: sums(a.T, b.T)


@right()
def takes_one_batch_axis(rng):
    def bmm(a, b):
        (_, _, _), (_, _, _) = a.shape, b.shape
        return sums(a, b)

    return bmm


@right(reads_c=True)
def reads_c_and_says_so(rng):
    def gemm(a, b, c, alpha, beta):
        c[...] = alpha * sums(a, b) + beta * c

    return gemm
