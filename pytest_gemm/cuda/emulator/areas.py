"""Describes the memory that a kernel may access, and where an address lies in relation to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from pytest_gemm.cuda.emulator.records import Region, Space

_MALLOC_ALIGNMENT = 256


@dataclass(frozen=True)
class Area:
    """A named range of addresses: an operand, an allocation or a variable."""

    name: str
    space: Space
    begin: int
    size: int
    # A padded matrix has lines of `row` bytes that are `pitch` apart.
    row: int = 0
    pitch: int = 0

    @classmethod
    def of_array(cls, name: str, array: NDArray[Any], space: Space) -> "Area":
        label = f"{name} ({'×'.join(map(str, array.shape))})"
        if array.size == 0:
            return cls(label, space, array.ctypes.data, 0)
        begin, end = byte_bounds(array)
        axes = sorted(axis for axis in zip(array.strides, array.shape, strict=True) if axis[1] > 1)
        row = array.itemsize
        while axes and axes[0][0] == row:
            row *= axes.pop(0)[1]
        if len(axes) == 1 and axes[0][0] > row:
            return cls(label, space, begin, end - begin, row, pitch=axes[0][0])
        return cls(label, space, begin, end - begin)

    def region(self, overread: int = 0) -> Region:
        return Region(self.begin, self.size, self.row, self.pitch, overread, self.space)

    def distance(self, address: int) -> int:
        return max(self.begin - address, address - (self.begin + self.size - 1), 0)

    def locate(self, address: int, size: int) -> str:
        offset = address - self.begin
        if offset < 0:
            return f"{-offset} bytes before the start of {self.name}"
        if offset == self.size:
            return f"just past the end of {self.name}"
        if offset > self.size:
            return f"{offset - self.size} bytes past the end of {self.name}"
        if offset + size > self.size:
            return f"across the end of {self.name}"
        if self.pitch and offset % self.pitch + size > self.row:
            return f"in the padding after line {offset // self.pitch} of {self.name}"
        return f"at byte {offset} of {self.name}"


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Return zeros that are aligned to 256 bytes, as the memory from cudaMalloc is."""
    memory = np.zeros(size + 2 * _MALLOC_ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _MALLOC_ALIGNMENT :][:size]
