"""torch tensors, with real strides over the operands' memory."""

from typing import Any

import numpy as np
import torch

from pytest_gemm.kernels.arrays.interface import ArrayLibrary, View
from pytest_gemm.model.dtypes import Array, parse_dtype
from pytest_gemm.model.errors import Inexpressible, Unavailable


class TorchArrays(ArrayLibrary):
    def __init__(self, device: str) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise Unavailable("torch finds no CUDA device")
        super().__init__(device)

    def upload(self, memory: Array) -> Any:
        tensor = torch.from_numpy(memory)
        return tensor.cuda() if self.device == "cuda" else tensor

    def view(self, uploaded: Any, view: View) -> Any:
        if min(view.strides) < 0:
            raise Inexpressible("torch has no negative strides")
        if not hasattr(torch, view.dtype.name):
            raise Inexpressible(f"this torch has no {view.dtype.name}")
        typed = uploaded[view.offset :].view(getattr(torch, view.dtype.name))
        return typed.as_strided(view.shape, [step // view.dtype.itemsize for step in view.strides])

    def may_pass_again(self, array: Any) -> bool:
        torch.autograd.graph.increment_version(array)
        return self.device == "cpu"

    def download(self, uploaded: Any, memory: Array) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
            memory[:] = uploaded.cpu().numpy()

    @staticmethod
    def to_numpy(array: Any) -> Array:
        tensor = array.detach().to_dense().cpu().resolve_conj().resolve_neg()
        try:
            return np.asarray(tensor.numpy())
        except TypeError:  # bf16 and fp8, which NumPy knows only through ml_dtypes
            bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8)
            return np.asarray(bits.numpy()).view(parse_dtype(tensor.dtype).numpy)


ADAPTER = TorchArrays
