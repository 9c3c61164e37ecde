"""Keeps a kernel's last results alive, as a caller would, to see if later calls change them."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.kernels import arrays
from pytest_gemm.model.formats import Array

_MOST = 8
_LARGEST = 2**23  # bytes
_ROOM = 2**25


class _Held(NamedTuple):
    returned: Any
    view: Array  # a copy, if it lies on a device
    contents: bytes

    def has_changed(self) -> bool:
        return arrays.to_numpy(self.returned).tobytes() != self.contents


class HeldResults:
    def __init__(self) -> None:
        self._held = deque[_Held]()  # the newest first

    def overwritten_by(self, returned: Any, operands: Iterable[Array]) -> str | None:
        """Which one the call that returned this has changed. It is then held in its turn."""
        result = arrays.to_numpy(returned) if arrays.owner_of(returned) else np.empty(0)
        suspects = (
            (age, one)
            for age, one in enumerate(self._held)
            if age == 0 or np.may_share_memory(result, one.view)
        )
        age = next((age for age, one in suspects if one.has_changed()), None)
        if age is not None or not result.size:
            self._held.clear()
        is_ours = any(np.may_share_memory(result, memory) for memory in operands)
        if 0 < result.nbytes <= _LARGEST and not is_ours:
            self._held.appendleft(_Held(returned, result, result.tobytes()))
        while len(self._held) > _MOST or sum(one.view.nbytes for one in self._held) > _ROOM:
            self._held.pop()
        if age is None:
            return None
        return "an earlier result that is still in use" if age else "its last result"
