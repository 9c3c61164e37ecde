"""The GPU that launchers and Triton see under emulation: its memory, and what runs on it."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.code import Code
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.emulator.watch import Watch
from pytest_gemm.cuda.launch import Configuration
from pytest_gemm.kernels import arrays
from pytest_gemm.model.case import FACTORS
from pytest_gemm.model.errors import KernelFault

# NaN in every float format, and not the NaN of unwritten shared memory.
_UNSET = np.array([0xFF, 0x7F], np.uint8)


class EmulatedGpu:
    """A kernel may touch the call's operands, allocations, and tensors whose address was taken."""

    def __init__(self) -> None:
        self.watch = Watch()
        self._lock = threading.RLock()
        self._operands: list[Area] = []
        self._allocations: dict[int, tuple[Area, NDArray[np.uint8]]] = {}
        self._storages: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._held: list[Any] = []  # a tensor that is freed stays mapped on a GPU
        self._lent: set[int] = set()  # the storage of each operand that is a tensor

    def call(self, host: Callable[[], Any], values: Mapping[str, Any]) -> Any:
        """`values` are the arguments by role."""
        given = {role: one for role, one in values.items() if arrays.owner_of(one)}
        with self._lock:
            # An output comes before an input that it overlaps.
            for role in sorted(given, key=FACTORS.__contains__):
                space = Space.INPUT if role in FACTORS else Space.OUTPUT
                self._operands.append(Area.of_array(role, arrays.to_numpy(given[role]), space))
                if hasattr(given[role], "untyped_storage"):
                    self._lent.add(given[role].untyped_storage().data_ptr())
            try:
                return self.watch.call(host, given.values())
            finally:
                self._operands, self._held, self._lent = [], [], set()

    def launch(self, code: Code, configuration: Configuration, arguments: Sequence[int]) -> None:
        self.watch.run(code, configuration, arguments, list(self._areas()))

    def reveal(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._lent:
            self._storages[storage] = f"a tensor ({'×'.join(map(str, tensor.shape))})"
            self._held.append(storage)

    def allocate(self, size: int) -> int:
        memory = aligned_bytes(size)
        address = memory.ctypes.data
        unset(address, size)
        area = Area(f"an allocation of {size:,} bytes", Space.OUTPUT, address, size)
        self._allocations[address] = area, memory
        return address

    def free(self, address: int) -> bool:
        return self._allocations.pop(address, None) is not None

    def check_span(self, address: int, size: int) -> None:
        """For a copy or a fill that the host asks for. What is not the device's is the host's."""
        for area in self._areas():
            if 0 <= address - area.begin < area.size < address - area.begin + size:
                where = area.locate(address, size)
                raise KernelFault("memory", f"the launcher copies or sets {size:,} bytes, {where}")

    def _areas(self) -> Iterator[Area]:
        yield from self._operands
        yield from (area for area, _ in self._allocations.values())
        for storage, name in list(self._storages.items()):
            yield Area(name, Space.OUTPUT, storage.data_ptr(), storage.nbytes())


def unset(address: int, size: int) -> None:
    """Fills fresh memory, so that an element that is never written shows."""
    if size:
        memory = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        memory[::2], memory[1::2] = _UNSET


gpu = EmulatedGpu()
