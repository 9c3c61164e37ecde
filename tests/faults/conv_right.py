"""Convolutions that are unusual but correct."""

import numpy as np

from tests.faults.collection import right
from tests.faults.conv_parts import (
    EVERY_PADDING,
    Geometry,
    as_forward,
    as_grad_input,
    as_grad_weight,
    biased,
    cut_or_filled,
    forward,
    grad_input,
    grad_weight,
    span,
)


@right(op="conv2d", paddings=EVERY_PADDING)
def conv_with_every_padding(rng):
    return as_forward(forward)


@right(op="conv2d", order="NHWC", filter_order="HWIO", flip=True)
def conv_true_convolution_in_nhwc(rng):
    def conv(images, filters, strides=(1, 1), pads=(0, 0)):
        x, w = images.transpose(0, 3, 1, 2), filters[::-1, ::-1].transpose(3, 2, 0, 1)
        return forward(x, w, Geometry(strides, pads)).transpose(0, 2, 3, 1)

    return conv


@right(op="conv2d", order="CHWN", filter_order="IHWO", square=True, multiple_of={"k_per_group": 16})
def conv_with_the_limits_of_cuda_convnet(rng):
    def conv(images, filters, out, stride, padding, groups):
        x, w = images.transpose(3, 0, 1, 2), filters.transpose(3, 0, 1, 2)
        assert x.shape[2] == x.shape[3] and w.shape[2] == w.shape[3]
        assert len(w) % (16 * groups) == 0
        geometry = Geometry((int(stride),) * 2, (int(padding),) * 2, groups=groups)
        out[...] = forward(x, w, geometry).transpose(1, 2, 3, 0)

    return conv


@right(op="conv2d", max_shape={"c_per_group": 1})
def conv_depthwise_with_no_groups_parameter(rng):
    def conv(x, w, stride=(1, 1)):
        assert w.shape[1] == 1
        return forward(x, w, Geometry(stride, groups=x.shape[1]))

    return conv


@right(op="conv2d")
def conv_with_a_required_bias(rng):
    return lambda x, w, b: forward(x, w, Geometry()) + b[:, None, None]


@right(op="conv2d", dtypes="f16")
def conv_rounds_to_f16_before_the_bias(rng):
    def conv(x, w, bias=None, padding=(0, 0)):
        y = forward(x.astype(np.float32), w.astype(np.float32), Geometry(padding=padding))
        return biased(y.astype(np.float16), bias)

    return conv


@right(op="conv2d", dtypes="u8xi8:i32", order="CNHW")
def conv_in_8_bit_integers(rng):
    def conv(x, w, geometry):
        y = forward(x.swapaxes(0, 1).astype(np.float64), w.astype(np.float64), geometry)
        return y.astype(np.int64).astype(np.int32).swapaxes(0, 1)

    return lambda x, w, stride, groups: conv(x, w, Geometry(stride, groups=groups))


@right(op="conv2d_grad_input", paddings=EVERY_PADDING)
def conv_grad_input_by_scattering(rng):
    return as_grad_input(grad_input)


@right(op="conv2d_grad_input")
def conv_grad_input_with_no_size_parameter(rng):
    def conv(dy, w, stride):
        sides = np.multiply(np.subtract(dy.shape[2:], 1), stride) + w.shape[2:]
        return grad_input((len(dy), w.shape[1], *sides), w, dy, Geometry(stride))

    return conv


def _with_zeros_inserted(dy, stride):
    sides = np.multiply(np.subtract(dy.shape[2:], 1), stride) + 1
    spread = np.zeros((*dy.shape[:2], *sides), dy.dtype)
    spread[:, :, :: stride[0], :: stride[1]] = dy
    return spread


# On a real model's layer with many large filters, it would take tens of gigabytes.
@right(op="conv2d_grad_input", max_shape={"k": 256, "r": 7, "s": 7})
def conv_grad_input_multiplies_inserted_zeros(rng):
    def conv(input_size, w, dy, stride, padding):
        spread = _with_zeros_inserted(dy, stride)
        before = np.subtract(w.shape[2:], padding) - 1
        after = np.add(input_size[2:], padding) - spread.shape[2:]
        geometry = Geometry(padding=tuple(zip(before, after, strict=True)))
        return forward(spread, w[..., ::-1, ::-1].swapaxes(0, 1), geometry)

    return conv


@right(op="conv2d_grad_weight", paddings=EVERY_PADDING)
def conv_grad_weight_multiplies_inserted_zeros(rng):
    def conv(x, size, dy, geometry):
        dense = geometry.but(stride=(1, 1))
        outputs = x.shape[2:] + np.sum(dense.sides, axis=1) - span(size[2:], dense) + 1
        spread = cut_or_filled(_with_zeros_inserted(dy, geometry.stride), (0, 0, *outputs))
        return grad_weight(x, size, spread, dense)

    return as_grad_weight(conv)
