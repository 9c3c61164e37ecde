"""What is expected of each output, and the comparison with what came back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pytest_gemm.model.formats import Array
from pytest_gemm.numerics.rounding import widened

NOWHERE, NO_SLACK = np.zeros((), bool), np.zeros(())


@dataclass(frozen=True)
class Expectation:
    """Each array broadcasts against `value`."""

    value: Array
    slack: Array  # 0 means equality
    non_finite: Array  # must be NaN or infinite
    maybe_non_finite: Array  # may be that, or else must be right
    unjudged: Array
    scale: Array | None = None  # Σ|a||b|, where the slack was derived from it
    modulus_bits: int = 0
    is_plain: bool = False  # every output must equal `value`, and nothing else applies

    def wrong(self, result: Array) -> Array:
        """A mask of the wrong elements. It is written so that NaN fails."""
        if self.is_plain:
            return np.asarray(result != self.value)
        got = self._comparable(result)
        if self.modulus_bits:
            return np.asarray((got - self.value) << (64 - self.modulus_bits) != 0)
        with np.errstate(invalid="ignore", over="ignore"):
            right = self.error(got) <= self.slack if self.slack.any() else got == self.value
        if self.non_finite.any() or self.maybe_non_finite.any():
            lost = ~np.isfinite(got)
            right = np.where(self.non_finite, lost, right | (lost & self.maybe_non_finite))
        return np.asarray(~(right | self.unjudged))

    def _comparable(self, result: Array) -> Array:
        return result if result.dtype == self.value.dtype == np.float32 else widened(result)

    def error(self, result: Array) -> Array:
        difference = self._comparable(result) - self.value
        if np.iscomplexobj(difference):
            return np.asarray(np.maximum(np.abs(difference.real), np.abs(difference.imag)))
        return np.asarray(np.abs(difference))

    def describe_first(self, result: Array, wrong: Array) -> str:
        """The first wrong element, as in "got 8, expected 9"."""
        index = tuple(map(int, np.argwhere(wrong)[0]))
        text = self.describe_element(result, index)
        if result.size == 1:
            return text
        return f"{text} at {list(index)} ({np.count_nonzero(wrong):,} of {result.size:,} wrong)"

    def describe_element(self, result: Array, index: tuple[int | np.intp, ...]) -> str:
        """Say what one element is and what it should be, with any tolerance."""

        def at(values: Array) -> Any:
            return np.broadcast_to(values, result.shape)[index]

        got, slack = widened(result)[index], at(self.slack)
        expected = "NaN or Inf" if at(self.non_finite) else _number(at(self.value), got)
        text = f"got {_number(got, at(self.value))}, expected {expected}"
        if slack and not at(self.non_finite):
            text += f" ± {slack:.2g}"
        return text

    @cached_property
    def could_fail(self) -> bool:
        """False when no output is judged, or the bound is as large as all the terms together."""
        if self.is_plain or self.value.size == 0:
            return True
        telling = True if self.scale is None else self.slack < self.scale
        return bool(np.any(telling & ~self.unjudged))

    @property
    def sums(self) -> Array:
        """The right values before any activation."""
        return self.value

    def finished(self, sums: Array) -> Array:
        """What a kernel that had computed these sums would make of them."""
        return sums


def _number(value: Any, beside: Any) -> str:
    """With as few digits as still tell it from the number beside it."""
    if isinstance(value, np.integer):
        return str(value)
    digits = next(
        (count for count in (7, 9, 12) if f"{value:.{count}g}" != f"{beside:.{count}g}"), 17
    )
    return f"{value:.{digits}g}"
