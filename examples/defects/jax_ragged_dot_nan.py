"""On a CPU, NaN in one group's weights reaches the rows of another group."""

import jax.numpy as jnp
from jax import lax

weights = jnp.array([[[3.0]], [[jnp.nan]]])
product = lax.ragged_dot(jnp.ones((2, 1)), weights, jnp.array([1, 1]))
assert product[0, 0] == 3, product.tolist()
