"""Serves the requests of host/driver.cpp for tensor maps, and remembers why one was refused.

The driver tells a launcher only that some value is invalid. The launcher may then throw, assert,
exit, give up quietly or launch its kernel anyway, and in each case the user is told the reason.
"""

import ctypes
import os
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from pytest_gemm.cuda.emulator import limits, tensor_maps
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.host_lines import HostLine
from pytest_gemm.cuda.ptx.tensor_map import TensorMap

_L2_PROMOTIONS = 4
_STANDARD_ERROR = 2


class _Result(IntEnum):
    """The values of `CUresult` that requests return."""

    SUCCESS = 0
    INVALID_VALUE = 1
    NOT_SUPPORTED = 801


class DriverShim:
    """Answers one library."""

    def __init__(self) -> None:
        self.handlers: dict[bytes, Callable[..., Any]] = {
            b"encode_tiled": self._encode_tiled,
            b"replace_address": self._replace_address,
        }
        self._refusal: str | None = None  # the first in this call
        self._has_carried_on = False

    def note_device_work(self) -> None:
        """Record a launch, a copy or a fill, which may be the fallback for a refused map."""
        self._has_carried_on = True

    def take_refusal(self, has_failed: bool) -> str | None:
        """At the end of a call, return any refusal after which it failed or did nothing more."""
        refusal, self._refusal = self._refusal, None
        return refusal if has_failed or not self._has_carried_on else None

    def _encode_tiled(
        self,
        place: int,
        data_type: int,
        rank: int,
        address: int,
        sizes: int,
        strides: int,
        box: int,
        steps: int,
        interleave: int,
        swizzle: int,
        l2_promotion: int,
        oob_fill: int,
    ) -> _Result:
        result, reason = _Result.INVALID_VALUE, _argument_problem(place, rank, l2_promotion)
        if lack := limits.lack_of_hopper("it builds a tensor map", gpu.sanitizer.model):
            result, reason = _Result.NOT_SUPPORTED, lack
        if not reason:
            tensor_map = tensor_maps.encode_tiled(
                data_type,
                address,
                _array(ctypes.c_uint64, sizes, rank),
                _array(ctypes.c_uint64, strides, rank - 1),
                _array(ctypes.c_uint32, box, rank),
                _array(ctypes.c_uint32, steps, rank),
                interleave,
                swizzle,
                oob_fill,
            )
            reason = tensor_maps.rejection_of(tensor_map)
        if reason:
            tensor_map = tensor_maps.refused(self._refuse("cuTensorMapEncodeTiled", reason))
        if place:
            ctypes.memmove(place, bytes(tensor_map), ctypes.sizeof(tensor_map))
        return result if reason else _Result.SUCCESS

    def _replace_address(self, place: int, address: int) -> _Result:
        tensor_map = TensorMap.from_address(place)
        if not (reason := tensor_maps.replace_address(tensor_map, address)):
            return _Result.SUCCESS
        refusal = self._refuse("cuTensorMapReplaceAddress", reason)
        tensor_map.rejection = tensor_maps.refused(refusal).rejection
        return _Result.INVALID_VALUE

    def _refuse(self, function: str, reason: str) -> str:
        parts = f"{function} failed at {HostLine()}:", reason
        refusal = " ".join(parts)
        if not self._refusal:
            # If the launcher exits or aborts, its last output is all that the finding can show.
            os.write(_STANDARD_ERROR, os.fsencode("\n".join([*parts, ""])))
            self._refusal = refusal
        self._has_carried_on = False
        return refusal


def _argument_problem(place: int, rank: int, l2_promotion: int) -> str | None:
    """Check the arguments that a `TensorMap` does not hold.

    The documentation wants `place` aligned to 64 bytes. But GCC may not align a map that a function
    returns by value, and such code works on a GPU. The alignment is checked where a kernel uses it.
    """
    if not place:
        return "tensorMap is a null pointer"
    if l2_promotion >= _L2_PROMOTIONS:
        return f"l2Promotion is {l2_promotion}, and its enum has the values 0 to 3"
    return next(tensor_maps.rank_problems(rank), None)


def _array(c_type: Any, address: int, length: int) -> list[int]:
    """A null pointer gives zeros, which are invalid for any array but the strides."""
    return list((c_type * length).from_address(address)) if address else [0] * length
