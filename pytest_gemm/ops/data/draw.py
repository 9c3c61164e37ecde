"""What a data family is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import FIRST, OUTPUT, Case
from pytest_gemm.model.formats import Array, Format
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.contraction import Factoring
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.operands import Operand
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.problem import Rule


@dataclass
class Terms:
    anchor: Array
    partner: Array
    rule: Rule = Rule.EXACT
    addend: Callable[[ArrayShape], Array] | None = None  # C and the extras; small integers if None
    planted: tuple[str, float] | None = None  # a role, and a non-finite value to put in it


@dataclass
class Draw:
    operation: Operation
    case: Case
    arithmetic: Arithmetic
    factoring: Factoring
    rng: np.random.Generator

    @property
    def anchor_shape(self) -> ArrayShape:
        return self.factoring.lanes, self.factoring.shared, self.factoring.inner

    @property
    def partner_shape(self) -> ArrayShape:
        return self.factoring.shared, self.factoring.rest

    @property
    def operand_formats(self) -> tuple[Format, Format]:
        """The anchor's and the partner's."""
        formats = self.arithmetic.formats
        in_order = self.factoring.anchor_role == FIRST
        return (formats.a, formats.b) if in_order else (formats.b, formats.a)

    @property
    def addends(self) -> list[Operand]:
        """The operands in use that are added to the product, or else the output."""
        addends = (stage for stage in self.operation.epilogue if isinstance(stage, Addend))
        given = [addend.operand for addend in addends if addend.operand.role in self.case.given]
        return given or [self.operation.operands[OUTPUT]]

    def signs(self, shape: ArrayShape) -> Array:
        return np.asarray(1 - 2 * self.rng.integers(0, 2, shape, np.int8))

    def both_parts(self, real: Callable[[], Array]) -> Array:
        """One draw, or two for complex numbers."""
        return real() + 1j * real() if self.arithmetic.is_complex else real()

    def whole(self, shape: ArrayShape, largest: int, stored_as: Format) -> Array:
        """Non-zero integers no larger than `largest`."""

        def real() -> Array:
            if stored_as.is_unsigned:
                return self._below(largest, shape) + 1
            values = self._below(2 * largest, shape)
            values -= largest
            values += (values >= 0).view(np.int8)
            return values

        return self.both_parts(real)

    def _below(self, bound: int, shape: ArrayShape) -> Array:
        """Nearly uniform for a small bound, and several times as fast as `rng.integers`."""
        count = prod(shape)
        octets = self.rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count]
        scaled = octets.astype(np.uint16)
        scaled *= bound
        scaled >>= 8
        return np.asarray(scaled.astype(np.int8).reshape(shape))

    def thinned(self, anchor: Array, most: int) -> Array:
        """At most `most` terms a lane, staggered so that lanes cover each other's gaps."""
        lanes, length = self.factoring.lanes, self.factoring.length
        if length <= most:
            return anchor
        step = -(-length // max(most, 1))
        from_the_end = np.arange(length - 1, -1, -1) % step
        kept = from_the_end == np.arange(lanes)[:, None] * -(-step // max(lanes, 1)) % step
        return np.asarray(anchor * kept.reshape(anchor.shape))

    def cancel_in_pairs(self, anchor: Array, partner: Array, places: Array) -> None:
        """Make the terms at the second half of these shared places undo those at the first."""
        half = len(places) // 2
        first, second = places[:half], places[half : 2 * half]
        anchor[:, second] = -anchor[:, first]
        partner[second] = partner[first]

    def output_scales(self, lowest: int, highest: int) -> tuple[Array, Array]:
        """Powers of two for the anchor and the partner, which scale each output as a whole."""
        by_lane = self.rng.integers(lowest, highest + 1, (self.factoring.lanes, 1, 1))
        # Where an output has several taps, they must share one scale.
        columns = (
            self.factoring.rest
            if self.factoring.inner == 1 and not self.factoring.mixes_rest
            else 1
        )
        return 2.0**by_lane, 2.0 ** self.rng.integers(lowest, highest + 1, columns)

    def positions(self, count: int, length: int) -> Array:
        """Random places in a sum, with its last terms, where remainder loops run, favoured."""
        anywhere = self.rng.integers(0, length, count)
        near_the_end = length - 1 - self.rng.integers(0, min(3, length), count)
        return np.where(self.rng.random(count) < 0.25, near_the_end, anywhere)

    def one_per_lane(self, values: Array) -> Array:
        """An anchor with one term in each lane."""
        lanes, length = self.factoring.lanes, self.factoring.length
        anchor = np.zeros((lanes, length), values.dtype)
        anchor[np.arange(lanes), self.positions(lanes, length)] = values
        return anchor.reshape(self.anchor_shape)

    def one_per_output(self, values: Array) -> Array:
        """A partner that gives most outputs one term."""
        shared, rest = self.partner_shape
        kept = self.rng.random(rest) * self.factoring.inner < 1
        kept[rest // 2] |= not kept.any()
        partner = np.zeros((shared, rest), values.dtype)
        partner[self.positions(rest, shared), np.arange(rest)] = values * kept
        return partner
