"""JAX's grouped and block-scaled products, each with its declaration."""

import jax

from pytest_gemm import kernel

ragged_dot = kernel(dtypes="f32", grouped="sizes")(jax.lax.ragged_dot)


@kernel(dtypes="mxfp8", multiple_of="1,1,32", min_shape=1)
def scaled_dot(a, b, a_scale, b_scale):
    return jax.lax.scaled_dot(
        a, b, lhs_scale=a_scale, rhs_scale=b_scale, preferred_element_type="float32"
    )
