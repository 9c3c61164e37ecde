"""Watches the processor's rounding and flush modes, which a kernel must leave as it found them."""

import ctypes
import struct

# Not literals in the expressions below, which Python would fold when it compiles them.
_ONE, _QUARTER_ULP, _SMALLEST_NORMAL, _SUBNORMAL = 1.0, 2.0**-54, 2.0**-1022, 2.0**-1030


def current() -> str:
    """The modes of this thread, read from what its arithmetic does."""
    up = _ONE + _QUARTER_ULP > _ONE
    down = -_ONE - _QUARTER_ULP < -_ONE
    nearest = _ONE + 3 * _QUARTER_ULP > _ONE
    rounding = (
        "upward" if up else "downward" if down else "to nearest" if nearest else "toward zero"
    )
    # Compared as bytes: a comparison of floats would flush them too.
    results = struct.pack("2d", _SMALLEST_NORMAL / 2, _SUBNORMAL * 2.0**100)
    flushes = bytes(8) in (results[:8], results[8:])
    return f"rounding {rounding}, subnormals {'flushed' if flushes else 'kept'}"


class Watch:
    def __init__(self) -> None:
        self._found = current()
        self._saved = ctypes.create_string_buffer(256)  # larger than any fenv_t
        self._libm = ctypes.CDLL(None)
        self._libm.fegetenv(self._saved)

    def restore(self) -> str | None:
        """Put the modes back, and say how they had changed."""
        now = current()
        if now == self._found:
            return None
        self._libm.fesetenv(self._saved)
        return f"it leaves the processor with {now}, having found {self._found}"
