"""What is expected of each output, and the comparison with what a kernel returned."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pytest_gemm.model.dtypes import Array
from pytest_gemm.numerics.rounding import widened

NOWHERE, NO_TOLERANCE = np.zeros((), bool), np.zeros(())


@dataclass(frozen=True)
class Expectation:
    """The correct result and its tolerance. Each other array broadcasts against `value`."""

    value: Array
    tolerance: Array = field(default_factory=lambda: NO_TOLERANCE)  # absolute; 0 means equality
    # Masks of the outputs that must be NaN or infinite, that may be, and that may hold anything.
    non_finite: Array = field(default_factory=lambda: NOWHERE)
    maybe_non_finite: Array = field(default_factory=lambda: NOWHERE)
    unjudged: Array = field(default_factory=lambda: NOWHERE)
    scale: Array | None = None  # Σ|a||b|, where the tolerance was derived from it
    modulus_bits: int = 0  # Integer results are compared modulo two to this power.
    is_plain: bool = False  # Every output must equal `value`, and no other field applies.

    def wrong(self, result: Array) -> Array:
        """Return a mask of the wrong outputs. An unexpected NaN is wrong."""
        if self.is_plain:
            return np.asarray(result != self.value)
        got = self._comparable(result)
        if self.modulus_bits:
            differs = (got - self.value) << (64 - self.modulus_bits) != 0
            return np.asarray(differs & ~self.unjudged)
        with np.errstate(invalid="ignore", over="ignore"):
            correct = (
                self.error(got) <= self.tolerance if self.tolerance.any() else got == self.value
            )
        if self.non_finite.any() or self.maybe_non_finite.any():
            is_non_finite = ~np.isfinite(got)
            correct = np.where(
                self.non_finite, is_non_finite, correct | (is_non_finite & self.maybe_non_finite)
            )
        return np.asarray(~(correct | self.unjudged))

    def _comparable(self, result: Array) -> Array:
        return result if result.dtype == self.value.dtype == np.float32 else widened(result)

    def error(self, result: Array) -> Array:
        difference = self._comparable(result) - self.value
        if np.iscomplexobj(difference):
            return np.asarray(np.maximum(np.abs(difference.real), np.abs(difference.imag)))
        return np.asarray(np.abs(difference))

    def describe_first(self, result: Array, wrong: Array) -> str:
        """Describe the first wrong output, as in "got 8, expected 9"."""
        index = tuple(map(int, np.argwhere(wrong)[0]))
        text = self.describe_element(result, index)
        if result.size == 1:
            return text
        return f"{text} at {list(index)} ({np.count_nonzero(wrong):,} of {result.size:,} wrong)"

    def describe_element(self, result: Array, index: tuple[int | np.intp, ...]) -> str:
        """Say what one output is and what it should be, with any tolerance."""

        def at(values: Array) -> Any:
            return np.broadcast_to(values, result.shape)[index]

        got, tolerance = widened(result)[index], at(self.tolerance)
        expected = "NaN or Inf" if at(self.non_finite) else _number(at(self.value), got)
        text = f"got {_number(got, at(self.value))}, expected {expected}"
        if tolerance and not at(self.non_finite):
            text += f" ± {tolerance:.2g}"
        return text

    @cached_property
    def could_fail(self) -> bool:
        """False if no output is judged, or if the tolerance is as large as Σ|a||b| itself."""
        if self.is_plain or self.value.size == 0:
            return True
        is_tight = True if self.scale is None else self.tolerance < self.scale
        return bool(np.any(is_tight & ~self.unjudged))

    @property
    def sums(self) -> Array:
        """The correct values before any activation or later stage."""
        return self.value

    def finished(self, sums: Array) -> Array:
        """Return what the later stages would make of these other sums."""
        return sums

    def mapped(
        self,
        function: Callable[[Array], Array],
        tolerance: Array,
        *,
        non_finite: Array = NOWHERE,
        unjudged: Array = NOWHERE,
        is_rounded_to_integers: bool = False,
    ) -> "Expectation":
        """Return the expectation after an elementwise function that passes NaN and infinity on.

        `tolerance` replaces the present one. The two masks add to the present ones.
        """

        def finish(values: Array) -> Array:
            return np.rint(function(values)) if is_rounded_to_integers else function(values)

        return MappedExpectation(
            function(widened(self.value)),
            tolerance,
            self.non_finite | non_finite,
            self.maybe_non_finite,
            self.unjudged | unjudged,
            modulus_bits=self.modulus_bits,
            before=self,
            function=finish,
        )

    def only_at(self, computed: Array, old_output: Array | None) -> "Expectation":
        """Return this expectation inside a mask. Outside it, any old output must be unchanged."""
        value, tolerance = self.value, self.tolerance
        non_finite, unjudged = self.non_finite & computed, self.unjudged | ~computed
        if old_output is not None:
            old = widened(old_output)
            value = np.where(computed, value, np.nan_to_num(old))
            tolerance = np.where(computed, tolerance, 0)
            non_finite = np.where(computed, non_finite, ~np.isfinite(old))
            unjudged = self.unjudged & computed
        return MappedExpectation(
            value,
            tolerance,
            non_finite,
            self.maybe_non_finite & computed,
            unjudged,
            self.scale,
            self.modulus_bits,
            before=self,
            function=lambda values: np.where(computed, values, value),
        )


@dataclass(frozen=True, kw_only=True)
class MappedExpectation(Expectation):
    """An expectation that follows from an earlier one, by a function of each output."""

    before: Expectation
    function: Callable[[Array], Array]

    @cached_property
    def could_fail(self) -> bool:
        return self.before.could_fail and (self.value.size == 0 or not self.unjudged.all())

    @property
    def sums(self) -> Array:
        return self.before.sums

    def finished(self, sums: Array) -> Array:
        return self.function(widened(self.before.finished(sums)))


def _number(value: Any, other: Any) -> str:
    """Return a number with as few digits as still distinguish it from another."""
    if isinstance(value, np.integer):
        return str(value)
    digits = next(
        (count for count in (7, 9, 12) if f"{value:.{count}g}" != f"{other:.{count}g}"), 17
    )
    return f"{value:.{digits}g}"
