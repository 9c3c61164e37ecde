"""The `launch` object that the host code of a `cuda_kernel` receives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from pytest_gemm.cuda.launch import Configuration, LaunchPlan
from pytest_gemm.cuda.tiling import TENSOR_MAP_BYTES, Tiling
from pytest_gemm.kernels.native.c_call import c_value
from pytest_gemm.kernels.native.conversions import conversion_for
from pytest_gemm.kernels.native.prototype import (
    CType,
    CVariable,
    Number,
    Pointer,
    Prototype,
    Struct,
)
from pytest_gemm.model.errors import UsageError

DeviceArray = Any  # a NumPy array under emulation, and a CuPy array on a GPU


@dataclass(frozen=True)
class MappedArray:
    """The value of a `CUtensorMap` parameter, with the array to which it gives access."""

    encoded: bytes
    array: DeviceArray
    is_writable: bool


@dataclass(frozen=True)
class Launch:
    configuration: Configuration
    arguments: list[
        tuple[CVariable, bytes]
    ]  # each parameter, with its value as the kernel reads it
    arrays: list[tuple[CVariable, DeviceArray]]  # each array, with the pointer that reaches it


class LoadedKernel(Protocol):
    """A `__global__` function that is loaded on a device, with access to that device's memory."""

    device: str
    array_library: str
    prototype: Prototype
    multiprocessors: int

    def address(self, array: DeviceArray) -> int:
        """Return where an array starts, or raise ValueError if it is not on this device."""

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray: ...

    def encode(self, tiling: Tiling) -> bytes:
        """Return a `CUtensorMap`, or raise ValueError with the reason why it is refused."""

    def run(self, launch: Launch) -> None: ...


class Launcher:
    """Lets host code launch its kernel, and make arrays and tensor maps on the kernel's device."""

    def __init__(self, prototype: Prototype, plan: LaunchPlan, kernel: LoadedKernel) -> None:
        self._prototype, self._plan, self.kernel = prototype, plan, kernel
        self._variables = flattened(prototype)
        self._conversions = {
            name: conversion_for(name, type)
            for name, type in self._variables
            if not is_tensor_map(type)
        }

    @property
    def multiprocessors(self) -> int:
        """The number of the device's multiprocessors, which sizes a persistent kernel's grid."""
        return self.kernel.multiprocessors

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        """Return a new array on the device, aligned as the memory from cudaMalloc is."""
        return self.kernel.zeros(shape, dtype)

    def tensor_map(
        self, array: DeviceArray, box: Sequence[int], *, swizzle: int = 0, writable: bool = False
    ) -> MappedArray:
        """Return the value for a `CUtensorMap` parameter, by which TMA copies boxes of `array`.

        `box` has a size for each axis, in the array's order. `swizzle` is 0, 32, 64 or 128 bytes.
        The array is an input unless it is `writable`. A map that CUDA refuses raises ValueError.
        """
        tiling = Tiling.of_array(array, self.kernel.address(array), box, swizzle)
        return MappedArray(self.kernel.encode(tiling), array, writable)

    def __call__(self, sizes: Sequence[int], /, **arguments: Any) -> None:
        """Launch the kernel as planned for `sizes`. Arguments that it does not take are ignored."""
        if missing := [name for name, _ in self._variables if name not in arguments]:
            raise ValueError(f"{self._prototype.name} was given no value for {', '.join(missing)}")
        values = {
            variable.name: self._checked(variable, arguments[variable.name])
            for variable in self._variables
        }
        if not (configuration := self._plan.configuration(sizes)):
            return
        parameters = self._prototype.parameters
        packed = [(parameter, self._pack(parameter, values)) for parameter in parameters]
        self.kernel.run(Launch(configuration, packed, list(self._arrays(values))))

    def _arrays(self, values: dict[str, Any]) -> Iterator[tuple[CVariable, DeviceArray]]:
        for name, type in self._variables:
            value = values[name]
            if is_tensor_map(type):
                pointer = Pointer("void *", to_const=not value.is_writable)
                yield CVariable(name, pointer), value.array
            elif isinstance(type, Pointer) and value is not None:
                yield CVariable(name, type), value

    def _pack(self, parameter: CVariable, values: dict[str, Any]) -> bytes:
        name, type = parameter
        if is_tensor_map(type):
            return bytes(values[name].encoded)
        if not isinstance(type, Struct):
            return bytes(c_value(self._conversions[name], values[name]))
        conversions = [self._conversions[field.name] for field in type.fields]
        struct = c_value(("struct", conversions), [values[field.name] for field in type.fields])
        return bytes(struct).ljust(type.size, b"\0")  # `__align__` may add padding at the end.

    def _checked(self, variable: CVariable, value: Any) -> Any:
        name, type = variable
        if is_tensor_map(type) and not isinstance(value, MappedArray):
            raise ValueError(f"{name} is a CUtensorMap, so pass it launch.tensor_map(array, box)")
        if isinstance(value, MappedArray) and not is_tensor_map(type):
            raise ValueError(f"{name} was given a tensor map, and its type is {type.spelling}")
        if isinstance(type, Pointer) and value is not None:
            address = self.kernel.address(value)
            if isinstance(type.target, Number) and value.dtype != type.target.dtype:
                raise ValueError(f"{name} is {value.dtype}, not {type.target.dtype}")
            if value.size and address % value.itemsize:
                raise ValueError(f"{name} is not aligned to its elements")
        if isinstance(type, Number) and type.is_integer and type.dtype != "bool":
            limits = np.iinfo(type.dtype)
            if not limits.min <= value <= limits.max or value != int(value):
                raise ValueError(f"{name} = {value} does not fit a C {type.spelling}")
            return int(value)
        return value


def is_tensor_map(type: CType) -> bool:
    """Recognise a `CUtensorMap` by its contents, since libraries give it other names."""
    fields = type.fields if isinstance(type, Struct) else ()
    return [(field.name, field.type.size) for field in fields] == [("opaque", TENSOR_MAP_BYTES)]


def flattened(prototype: Prototype) -> tuple[CVariable, ...]:
    """Return the parameters with each struct replaced by its fields, if a launch can pass them."""
    variables: list[CVariable] = []
    for parameter in prototype.parameters:
        type = parameter.type
        if is_tensor_map(type):
            variables.append(parameter)
        else:
            parts = type.fields if isinstance(type, Struct) and type.is_plain else [parameter]
            variables += map(_passable, parts)
    return tuple(variables)


def _passable(variable: CVariable) -> CVariable:
    name, type = variable
    is_untyped = isinstance(type, Pointer) and type.target.spelling == "void"
    target = type.target if isinstance(type, Pointer) and not type.is_reference else type
    if not (is_untyped or isinstance(target, Number)):
        raise UsageError(
            f"cannot pass the parameter `{name}`, of type {type.spelling}: it has to be a number,"
            " a pointer to numbers, or a plain struct of those; or a CUtensorMap by itself"
        )
    return variable
