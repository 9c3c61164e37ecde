"""JAX arrays. They have no strides and own their memory, so each operand is a copy."""

from typing import Any

import jax
import numpy as np

from pytest_gemm.kernels.arrays.interface import ArrayLibrary, View
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import Inexpressible, Unavailable
from pytest_gemm.model.layouts import Layout


class JaxArrays(ArrayLibrary):
    def __init__(self, device: str) -> None:
        try:
            self._device = jax.devices("cuda" if device == "cuda" else "cpu")[0]
        except (RuntimeError, AssertionError):  # the second, if JAX_PLATFORMS leaves it none
            raise Unavailable(f"JAX finds no {device} device") from None
        super().__init__(device)

    @property
    def blind_spot(self) -> str:
        return "JAX copies its operands"

    def view(self, uploaded: Any, view: View) -> Any:
        dense = tuple(view.dtype.itemsize * step for step in Layout().strides(view.shape))
        if view.strides != dense:
            raise Inexpressible("JAX arrays are dense and row-major")
        if (narrowed := jax.dtypes.canonicalize_dtype(view.dtype)) != view.dtype:
            raise Inexpressible(f"JAX turns {view.dtype} into {narrowed}; set JAX_ENABLE_X64=1")
        # JAX may adopt the memory that it is given, which is about to be reused.
        return jax.device_put(view.over(uploaded).copy(), self._device)

    @staticmethod
    def to_numpy(array: Any) -> Array:
        return np.asarray(array)


ADAPTER = JaxArrays
