"""Keeps a kernel's last results alive, as a caller would, to see if later calls change them."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.kernels import arrays
from pytest_gemm.model.dtypes import Array

_MAX_RESULTS = 8
_MAX_RESULT_BYTES = 2**23
_MAX_TOTAL_BYTES = 2**25


class _Held(NamedTuple):
    returned: Any
    on_host: Array  # the same memory, or a copy if the result is on a device
    contents: bytes

    def has_changed(self) -> bool:
        return arrays.to_numpy(self.returned).tobytes() != self.contents


class HeldResults:
    def __init__(self) -> None:
        self._held = deque[_Held]()  # the newest first

    def check_and_hold(self, returned: Any, operands: Iterable[Array]) -> str | None:
        """Describe the earlier result that a call overwrote, if any, and hold its result."""
        is_an_array = arrays.owner_of(returned) is not None
        result = arrays.to_numpy(returned) if is_an_array else np.empty(0)
        suspects = (
            (age, held)
            for age, held in enumerate(self._held)
            if age == 0 or np.may_share_memory(result, held.on_host)
        )
        age = next((age for age, held in suspects if held.has_changed()), None)
        # An overwrite is reported once. A call with no result has no address to compare, so a
        # later call could be blamed for what this one changed.
        if age is not None or not result.size:
            self._held.clear()
        is_an_operand = any(np.may_share_memory(result, memory) for memory in operands)
        if 0 < result.nbytes <= _MAX_RESULT_BYTES and not is_an_operand:
            self._held.appendleft(_Held(returned, result, result.tobytes()))
        while (
            len(self._held) > _MAX_RESULTS
            or sum(held.on_host.nbytes for held in self._held) > _MAX_TOTAL_BYTES
        ):
            self._held.pop()
        if age is None:
            return None
        return "an earlier result that is still in use" if age else "its last result"
