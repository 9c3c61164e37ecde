"""Watches the processor's rounding and flush modes, which a kernel must leave as it found them."""

import ctypes
import struct

# As literals in the expressions below, Python would fold these when it compiles the file.
_ONE, _QUARTER_ULP, _SMALLEST_NORMAL, _SUBNORMAL = 1.0, 2.0**-54, 2.0**-1022, 2.0**-1030


def current() -> str:
    """Describe this thread's rounding and flush modes, as measured by a few operations."""
    up = _ONE + _QUARTER_ULP > _ONE
    down = -_ONE - _QUARTER_ULP < -_ONE
    nearest = _ONE + 3 * _QUARTER_ULP > _ONE
    if up or down:
        rounding = "upward" if up else "downward"
    else:
        rounding = "to nearest" if nearest else "toward zero"
    # The results are compared as bytes, since a comparison of floats would flush them too.
    results = struct.pack("2d", _SMALLEST_NORMAL / 2, _SUBNORMAL * 2.0**100)
    flushes = bytes(8) in (results[:8], results[8:])
    return f"rounding {rounding}, subnormals {'flushed' if flushes else 'kept'}"


class Watch:
    """Saves the floating-point environment, so that it can be restored after a call."""

    def __init__(self) -> None:
        self._initial = current()
        self._saved = ctypes.create_string_buffer(256)  # larger than any fenv_t
        self._libm = ctypes.CDLL(None)
        self._libm.fegetenv(self._saved)

    def restore(self) -> str | None:
        """Restore the saved modes. Return how they had changed, or None if they had not."""
        now = current()
        if now == self._initial:
            return None
        self._libm.fesetenv(self._saved)
        return f"it leaves the processor with {now} (before the call: {self._initial})"
