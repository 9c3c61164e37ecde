"""A mixture of experts: the rows come sorted by expert, and each run meets its own weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gemm import kernel

Array = NDArray[Any]


@kernel(dtypes=["f32"], grouped="sizes")
def matmul(a: Array, b: Array, groups: Array) -> Array:
    c = np.empty((len(a), b.shape[2]), a.dtype)
    for weights, size, end in zip(b, groups, groups.cumsum(), strict=True):
        c[end - size : end] = a[end - size : end] @ weights
    return c
