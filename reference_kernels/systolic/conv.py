"""Convolution lowered onto the TPU v2 array: the filters stay in the cells, and windows stream."""

import numpy as np

import pytest_gemm
from reference_kernels.conv.columns import im2col
from reference_kernels.conv.geometry import Padding, Pair, geometry
from reference_kernels.conv.layer import layer
from reference_kernels.systolic import tpu_v2
from reference_kernels.systolic.figures import simulated_by
from reference_kernels.systolic.results import Array, Cost, Run


def run(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Run:
    """One product for each group: (pixels × taps) · (taps × filters)."""
    bias_size = None if bias is None else bias.shape
    settings = stride, padding, dilation, groups
    shape = geometry(input.shape, weight.shape, *settings, bias_size=bias_size)
    outputs, cost = np.zeros(shape.output_shape, np.float32), Cost()
    if outputs.size and weight.size:
        filters = weight.reshape(shape.groups, shape.group_filters, -1)
        by_group = np.split(outputs, shape.groups, axis=1)
        columns = im2col(layer(2, input.shape, weight.shape, *settings), input)
        for windows, taps, output in zip(columns, filters, by_group, strict=True):
            product = tpu_v2.run(windows.T, taps.T)
            by_pixel = product.c.reshape(shape.n, shape.out_h, shape.out_w, -1)
            output[...] = by_pixel.transpose(0, 3, 1, 2)
            cost += product.cost
    if bias is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            outputs += bias[:, None, None]
    return Run(outputs, cost)


@simulated_by(run)
@pytest_gemm.kernel(
    op="conv2d",
    dtypes=["f32"],
    multiply="bf16",
    accumulate="f32",
    paddings=["symmetric", "asymmetric", "negative"],
    promises=tpu_v2.PROMISES,
)
def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """PyTorch's conv2d, with images and filters rounded to bf16. The bias is added in f32."""
    return run(input, weight, bias, stride, padding, dilation, groups).c
