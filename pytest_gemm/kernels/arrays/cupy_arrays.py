"""CuPy arrays, with real strides over an uploaded copy of each operand and its canaries."""

from typing import Any

import cupy
import numpy as np

from pytest_gemm.kernels.arrays.interface import ArrayLibrary, View
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import Inexpressible, Unavailable


class CupyArrays(ArrayLibrary):
    def __init__(self, device: str) -> None:
        if device != "cuda":
            raise Unavailable(f"CuPy arrays cannot be on device {device}")
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise Unavailable(f"CuPy finds no CUDA device ({error})") from None
        if not count:
            raise Unavailable("CuPy finds no CUDA device")
        super().__init__(device)

    def upload(self, memory: Array) -> Any:
        uploaded = cupy.asarray(memory)
        # The copy is asynchronous, and a kernel may run on a stream that does not wait for it.
        cupy.cuda.runtime.deviceSynchronize()
        return uploaded

    def view(self, uploaded: Any, view: View) -> Any:
        try:
            return cupy.ndarray(view.shape, view.dtype, uploaded.data + view.offset, view.strides)
        except (TypeError, ValueError) as error:
            raise Inexpressible(f"CuPy has no such array: {error}") from None

    def download(self, uploaded: Any, memory: Array) -> None:
        cupy.cuda.runtime.deviceSynchronize()
        memory[:] = uploaded.get()

    @staticmethod
    def to_numpy(array: Any) -> Array:
        return np.asarray(array.get())


ADAPTER = CupyArrays
