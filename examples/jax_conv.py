"""JAX's convolution and its two gradients, in NHWC with HWIO filters.

    pytest --conv-impl=examples/jax_conv.py:conv2d

JAX compiles anew for every shape, so a whole run takes minutes.
"""

import jax

import pytest_gemm

# Without `symmetric`, padding always comes as ((top, bottom), (left, right)), as JAX takes it.
# JAX also takes `negative`, but see defects/jax_negative_padding.py.
declared = pytest_gemm.kernel(order="NHWC", filter_order="HWIO", paddings="asymmetric")


@declared
def conv2d(x, w, stride, padding, dilation, groups):
    return jax.lax.conv_general_dilated(
        x,
        w,
        stride,
        padding,
        rhs_dilation=dilation,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        precision="highest",
    )


@declared
def conv2d_grad_input(input_size, w, dy, stride, padding, dilation, groups):
    x = jax.ShapeDtypeStruct(input_size, dy.dtype)
    return jax.linear_transpose(lambda x: conv2d(x, w, stride, padding, dilation, groups), x)(dy)[0]


@declared
def conv2d_grad_weight(x, weight_size, dy, stride, padding, dilation, groups):
    w = jax.ShapeDtypeStruct(weight_size, dy.dtype)
    return jax.linear_transpose(lambda w: conv2d(x, w, stride, padding, dilation, groups), w)(dy)[0]
