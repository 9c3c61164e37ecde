"""What the worker needs from an array library."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.model.formats import Array


class View(NamedTuple):
    """An array inside a run of bytes. The offset and the strides count bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def over(self, memory: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


class ArrayLibrary(ABC):
    def __init__(self, device: str) -> None:
        """Raises `Unavailable` if the library cannot reach the device."""
        self.device = device

    @property
    def blind_spot(self) -> str | None:
        """The memory checks that a copy defeats, in words."""
        if self.device == "cuda":
            return "GPU memory has no protected pages: a stray read shows only if its value is used"
        return None

    def is_usable(self) -> bool:
        """After an error. One that arose on a GPU fails all that follows, even a small copy."""
        if self.device != "cuda":
            return True
        memory = np.zeros(8, np.uint8)
        try:
            self.download(self.upload(memory), memory)
        except RuntimeError:
            return False
        return True

    def upload(self, memory: Array) -> Any:
        """An operand's bytes with their canaries, where the device can reach them."""
        return memory

    @abstractmethod
    def view(self, uploaded: Any, view: View) -> Any:
        """The operand, with exactly these strides. Raises `Inexpressible` if there is none."""

    def array(self, memory: Array, view: View) -> Any:
        return self.view(self.upload(memory), view)

    def may_pass_again(self, array: Any) -> bool:
        """Whether it shows what has since been written to its memory. It is told, if it cares."""
        return False

    def download(self, uploaded: Any, memory: Array) -> None:  # noqa: B027
        """Wait for the device, and bring back whatever the kernel did to the bytes."""

    @staticmethod
    @abstractmethod
    def to_numpy(array: Any) -> Array:
        """The values of one of its arrays, once they are ready."""
