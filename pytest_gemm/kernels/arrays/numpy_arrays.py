"""NumPy arrays: plain views of the operands' memory."""

from typing import Any

import numpy as np

from pytest_gemm.kernels.arrays.interface import ArrayLibrary, View
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import Unavailable


class NumpyArrays(ArrayLibrary):
    def __init__(self, device: str) -> None:
        if device == "cuda":
            raise Unavailable("NumPy arrays cannot be on device cuda")
        super().__init__(device)

    def view(self, uploaded: Any, view: View) -> Array:
        return view.over(uploaded)

    def may_pass_again(self, array: Any) -> bool:
        return True

    @staticmethod
    def to_numpy(array: Any) -> Array:
        return np.asarray(array)


ADAPTER = NumpyArrays
