"""The interface through which the worker passes operands in any array library."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.model.dtypes import Array


class View(NamedTuple):
    """Describes an array inside a buffer. The offset and the strides are in bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def over(self, memory: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


class ArrayLibrary(ABC):
    """Makes one library's arrays on one device.

    The worker lays each operand out in a host buffer, with canaries around it. It calls `upload` on
    the buffer and `view` to get the operand. After the kernel's call, `download` brings the buffer
    back, so that the canaries can be checked.
    """

    def __init__(self, device: str) -> None:
        """Raises `Unavailable` if the library cannot reach the device."""
        self.device = device

    @property
    def blind_spot(self) -> str | None:
        """Why some memory checks cannot work with these arrays, or None if they all do."""
        if self.device == "cuda":
            return "GPU memory has no protected pages: a stray read shows only if its value is used"
        return None

    def is_usable(self) -> bool:
        """Return whether the device still works. After a GPU error, even a small copy fails."""
        if self.device != "cuda":
            return True
        memory = np.zeros(8, np.uint8)
        try:
            self.download(self.upload(memory), memory)
        except RuntimeError:
            return False
        return True

    def upload(self, memory: Array) -> Any:
        """Return a buffer that the device can reach, with the same bytes as `memory`."""
        return memory

    @abstractmethod
    def view(self, uploaded: Any, view: View) -> Any:
        """Return the operand with exactly these strides. Raises `Inexpressible` if it cannot."""

    def array(self, memory: Array, view: View) -> Any:
        return self.view(self.upload(memory), view)

    def may_pass_again(self, array: Any) -> bool:
        """Return whether an array can be reused after its host buffer was rewritten.

        A library that tracks changes, as torch's autograd does, is told of the change.
        """
        return False

    def download(self, uploaded: Any, memory: Array) -> None:  # noqa: B027
        """Wait for the device, and copy the uploaded buffer back into `memory`."""

    @staticmethod
    @abstractmethod
    def to_numpy(array: Any) -> Array:
        """Return the values of one of the library's arrays, waiting for them if necessary."""
