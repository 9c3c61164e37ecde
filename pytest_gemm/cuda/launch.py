"""One launch: its plan, its checked arguments, and what a device has to offer to run it."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pytest_gemm.cuda.prototype import Parameter, Prototype

Array = Any  # NumPy's or CuPy's
Extent = int | Sequence[int]
Dim3 = tuple[int, int, int]

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_STATIC_SHARED = 48 * 1024
MAX_SHARED = 227 * 1024  # a block's most on sm_90; older devices have less

# The GPU that launchers are told of: sm_89's instructions, with sm_80's shared memory. It has few
# multiprocessors, so that a persistent kernel goes round its loop at small sizes.
CAPABILITY, MULTIPROCESSORS, SHARED_PER_BLOCK = 89, 16, 163 * 1024


class Configuration(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int


@dataclass(frozen=True)
class Plan:
    """How to launch a kernel. Each part is a constant, or a function of the problem's sizes."""

    grid: Extent | Callable[..., Extent]
    block: Extent | Callable[..., Extent]
    shared_bytes: int | Callable[..., int]

    def configuration(self, sizes: Sequence[Any] = ()) -> Configuration | None:
        """None for an empty grid. Raises ValueError past CUDA's limits."""
        grid = _dim3("grid", _planned(self.grid, sizes), MAX_GRID)
        if 0 in grid:
            return None
        block = _dim3("block", _planned(self.block, sizes), MAX_BLOCK)
        if not 1 <= math.prod(block) <= MAX_THREADS:
            raise ValueError(f"a block has 1 to {MAX_THREADS} threads, and {block} does not")
        shared_bytes = operator.index(_planned(self.shared_bytes, sizes))
        if not 0 <= shared_bytes <= MAX_SHARED:
            raise ValueError(f"shared_bytes is {shared_bytes}; a block has 0 to {MAX_SHARED}")
        return Configuration(grid, block, shared_bytes)


@dataclass(frozen=True)
class Launch:
    configuration: Configuration
    arguments: list[NDArray[Any]]  # one element each, laid out as the kernel takes it
    arrays: list[tuple[Parameter, Array]]


class Device(Protocol):
    """A compiled kernel, and the memory it works on."""

    name: str
    arrays: str

    def address(self, array: Array) -> int:
        """Where the array starts. Raises ValueError if it is not on this device."""

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Array: ...

    def run(self, launch: Launch) -> None: ...


@dataclass(frozen=True)
class Launcher:
    """What host code is given: `launch(sizes, **arguments)`, and `launch.zeros(shape, dtype)`."""

    prototype: Prototype
    plan: Plan
    device: Device

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        """A new array on the device, aligned as cudaMalloc's are."""
        return self.device.zeros(shape, dtype)

    def __call__(self, sizes: Sequence[int], /, **arguments: Any) -> None:
        """Runs the kernel as planned for `sizes`. Arguments that it does not name are left out."""
        leaves = self.prototype.leaves
        if missing := [leaf.name for leaf in leaves if leaf.name not in arguments]:
            raise ValueError(f"{self.prototype.name} was given no value for {', '.join(missing)}")
        packed = [self._pack(parameter, arguments) for parameter in self.prototype.parameters]
        if not (configuration := self.plan.configuration(sizes)):
            return
        pointers = [(leaf, arguments[leaf.name]) for leaf in leaves if leaf.pointer]
        arrays = [(leaf, array) for leaf, array in pointers if array is not None]
        self.device.run(Launch(configuration, packed, arrays))

    def _pack(self, parameter: Parameter, arguments: Mapping[str, Any]) -> NDArray[Any]:
        values = tuple(
            (self._address if leaf.pointer else _number)(leaf, arguments[leaf.name])
            for leaf in parameter.fields or [parameter]
        )
        return np.array([values if parameter.fields else values[0]], parameter.storage)

    def _address(self, parameter: Parameter, array: Array) -> int:
        if array is None:
            return 0
        address = self.device.address(array)
        if array.dtype != parameter.dtype:
            raise ValueError(f"{parameter.name} is {array.dtype}, not {parameter.dtype}")
        if array.size and address % array.itemsize:
            raise ValueError(f"{parameter.name} is not aligned to its elements")
        return address


def _number(parameter: Parameter, value: Any) -> Any:
    if parameter.dtype.kind in "iu":
        least, most = _limits_of(parameter.dtype)
        if not least <= value <= most or value != int(value):
            raise ValueError(f"{parameter.name} = {value} does not fit a C {parameter.c_type}")
    return value


@functools.cache
def _limits_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _planned(part: Any, sizes: Sequence[Any]) -> Any:
    return part(*sizes) if callable(part) else part


def _dim3(what: str, extent: Extent, limits: Dim3) -> Dim3:
    given = list(extent) if isinstance(extent, Sequence) else [extent]
    if not 1 <= len(given) <= 3 or not all(isinstance(size, int | np.integer) for size in given):
        raise ValueError(f"the {what} has to be one to three integers, not {extent!r}")
    x, y, z = map(int, [*given, 1, 1][:3])
    for axis, size, limit in zip("xyz", (x, y, z), limits, strict=True):
        if not 0 <= size <= limit:
            raise ValueError(f"{what} {axis} is {size:,}; CUDA allows up to {limit:,}")
    return x, y, z
