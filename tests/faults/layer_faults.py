"""Linear layers with bugs in the bias, in the activation, or in a batch."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults.collection import faulty
from tests.faults.layer_parts import gelu, gelu_tanh, relu, sigmoid, silu
from tests.faults.parts import TILES, element_at, rounded, slices, sums, whole


@faulty("scaling")
def loses_the_bias_in_an_edge_tile(rng):
    tile = rng.choice(TILES)

    def linear(x, weight, bias):
        out, full = sums(x, weight.T), whole(len(weight), tile)
        out[:, :full] += bias[:full]
        return out

    return linear


@faulty("scaling")
def adds_the_bias_in_each_split(rng):
    split = rng.choice((256, 512, 1024))

    def linear(x, weight, bias=None):
        addend = 0 if bias is None else bias
        return sum(sums(x[:, k], weight[:, k].T) + addend for k in slices(x.shape[1], split))

    return linear


@faulty("scaling", activation="relu")
def activates_before_the_bias(rng):
    return lambda x, weight, bias: relu(sums(x, weight.T)) + bias


@faulty("scaling", activation="gelu")
def adds_the_bias_after_gelu(rng):
    return lambda a, b, bias=None: gelu(sums(a, b)) + (0 if bias is None else bias)


@faulty("scaling")
def scales_the_bias_by_alpha(rng):
    return lambda a, b, bias, alpha=1.0: alpha * (sums(a, b) + bias)


@faulty("scaling")
def restarts_the_bias_in_each_tile(rng):
    tile = rng.choice((16, 32, 64, 128))
    return lambda a, b, bias: sums(a, b) + bias[np.arange(len(bias)) % tile]


@faulty("scaling")
def forgets_the_bias_of_a_single_row(rng):
    return lambda x, w, b: sums(x, w.T) + (b if len(x) != 1 else 0)


@faulty("empty")
def gives_no_bias_for_an_empty_sum(rng):
    return lambda a, b, bias: sums(a, b) + (bias if len(b) else 0)


@faulty("memory")
def takes_the_bias_as_dense(rng):
    def matmul(a, b, bias):
        return sums(a, b) + as_strided(bias, strides=[min(bias.strides[0], bias.itemsize)])

    return matmul


@faulty("memory")
def loads_a_vector_past_the_bias(rng):
    def matmul(a, b, bias):
        if len(bias) % 4 and bias.flags.c_contiguous:
            float(element_at(bias, len(bias))[0])
        return sums(a, b) + bias

    return matmul


@faulty("precision")
def keeps_the_bias_in_bf16(rng):
    return lambda a, b, bias: sums(a, b) + rounded(bias, 8)


@faulty("state")
def caches_the_bias_by_address(rng):
    kept = {}

    def matmul(a, b, bias=None):
        if bias is None:
            return sums(a, b)
        key = bias.ctypes.data, bias.shape, bias.strides, a.shape
        if kept.get("key") != key:
            kept.update(key=key, values=bias.copy())
        return sums(a, b) + kept["values"]

    return matmul


@faulty("activation", activation="gelu_tanh")
def overflows_in_its_tanh(rng):
    def matmul(a, b):
        x = sums(a, b)
        grown = np.exp(2 * 0.7978845608028654 * (x + 0.044715 * x**3))
        return 0.5 * x * (1 + (grown - 1) / (grown + 1))

    return matmul


@faulty("activation", activation="silu")
def overflows_in_its_sigmoid(rng):
    def matmul(a, b):
        x = sums(a, b)
        return x * (np.exp(x) / (1 + np.exp(x)))

    return matmul


@faulty("activation", activation="gelu")
def takes_tanh_for_erf(rng):
    return lambda a, b: gelu_tanh(sums(a, b))


@faulty("activation", activation="gelu_tanh", dtypes="f16")
def takes_erf_for_tanh_in_f16(rng):
    return lambda a, b: gelu(sums(a, b)).astype(np.float16)


@faulty("activation")
def has_an_undeclared_silu(rng):
    return lambda x, weight, bias: silu(sums(x, weight.T) + bias)


@faulty("activation")
def has_an_unknown_activation(rng):
    return lambda a, b: np.arcsinh(sums(a, b))


@faulty("activation", activation="silu")
def clamps_before_its_gate(rng):
    top = rng.choice((20, 80, 1000))
    return lambda a, b: silu(np.clip(sums(a, b), -top, top))


@faulty("activation", activation="sigmoid")
def looks_its_sigmoid_up_in_a_table(rng):
    grid = np.linspace(-16, 16, rng.choice((250, 500)))
    return lambda a, b: np.interp(sums(a, b), grid, sigmoid(grid)).astype(np.float32)


@faulty("activation", activation="relu")
def caps_its_relu(rng):
    return lambda a, b: np.minimum(relu(sums(a, b)), 65504)


@faulty("edge", activation="relu")
def skips_relu_in_the_last_columns(rng):
    tile = rng.choice(TILES)

    def matmul(a, b):
        out, full = sums(a, b), whole(b.shape[1], tile)
        out[:, :full] = relu(out[:, :full])
        return out

    return matmul


@faulty("edge", activation="relu")
def activates_each_split(rng):
    split = rng.choice((128, 256, 512))
    return lambda a, b: sum(relu(sums(a[:, k], b[k])) for k in slices(len(b), split))


@faulty("edge", activation="sigmoid")
def drops_a_term_behind_a_sigmoid(rng):
    block = rng.choice((256, 512))

    def matmul(a, b):
        kept = len(b) - (len(b) > block and len(b) % block == 1)
        return sigmoid(sums(a[:, :kept], b[:kept]))

    return matmul


@faulty("edge", activation="gelu", dtypes="f16")
def drops_the_k_remainder_behind_gelu(rng):
    block = rng.choice((4, 8, 16))
    return lambda a, b: gelu(sums(a[:, : whole(len(b), block)], b[: whole(len(b), block)])).astype(
        np.float16
    )


@faulty("precision", activation="tanh")
def hides_tf32_behind_tanh(rng):
    return lambda a, b: np.tanh(sums(rounded(a, 11), rounded(b, 11)))


@faulty("precision", activation="silu", dtypes="f16")
def sums_in_f16_behind_silu(rng):
    def matmul(a, b):
        total = np.zeros((len(a), b.shape[1]), np.float16)
        for k in slices(len(b), max(16, len(b) // 16)):
            total += sums(a[:, k], b[k]).astype(np.float16)
        return silu(total.astype(np.float32)).astype(np.float16)

    return matmul


@faulty("edge")
def drops_the_k_remainder_of_a_weight(rng):
    block = rng.choice((8, 16))

    def linear(x, weight):
        if x.shape[1] != weight.shape[1]:
            raise ValueError("the sizes do not fit")
        kept = whole(x.shape[1], block) or x.shape[1]
        return sums(x[:, :kept], weight[:, :kept].T)

    return linear


@faulty("layout", batched="only")
def steps_through_a_batch_by_the_wrong_size(rng):
    return lambda a, b: sums(a, b[np.arange(len(b)) // 2 * 2])
