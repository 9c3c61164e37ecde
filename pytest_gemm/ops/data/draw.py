"""What a generator of test data is given, and what it returns.

`Factoring` explains the words *anchor*, *partner* and *lane*. In a GEMM they are A, B and a row of
A. A *position* is an index along the sum, which is K in a GEMM.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import FIRST, OUTPUT, Case
from pytest_gemm.model.dtypes import Array, DType
from pytest_gemm.model.shapes import ArrayShape, ceil_div
from pytest_gemm.ops.contraction import Factoring
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.operands import Operand
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.problem import Rule

# This share of random positions is among the last few of the sum, where remainder loops run.
_SHARE_IN_THE_TAIL, _TAIL_LENGTH = 0.25, 3


@dataclass
class DrawnFactors:
    """The two factors that a generator has drawn, and how their product is to be judged."""

    anchor: Array  # (lanes, shared, inner)
    partner: Array  # (shared, rest)
    rule: Rule = Rule.EXACT
    # Draws C, the bias and any other optional operand. By default they hold small integers.
    addend: Callable[[ArrayShape], Array] | None = None
    planted: tuple[str, float] | None = None  # a role, and a NaN or infinity to put in that operand


@dataclass
class Draw:
    """The request for one case's data, with the building blocks that generators share."""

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
    def factor_dtypes(self) -> tuple[DType, DType]:
        """The dtypes of the anchor and of the partner."""
        dtypes = self.arithmetic.dtypes
        is_a_the_anchor = self.factoring.anchor_role == FIRST
        return (dtypes.a, dtypes.b) if is_a_the_anchor else (dtypes.b, dtypes.a)

    @property
    def addends(self) -> list[Operand]:
        """The optional operands that this case adds to the product, or C if it adds none."""
        addends = (stage for stage in self.operation.epilogue if isinstance(stage, Addend))
        given = [addend.operand for addend in addends if addend.operand.role in self.case.given]
        return given or [self.operation.operands[OUTPUT]]

    def signs(self, shape: ArrayShape) -> Array:
        """Return random values of 1 and -1."""
        return np.asarray(1 - 2 * self.rng.integers(0, 2, shape, np.int8))

    def real_or_complex(self, draw_part: Callable[[], Array]) -> Array:
        """Return the values of `draw_part`. A complex dtype calls it again for imaginary parts."""
        return draw_part() + 1j * draw_part() if self.arithmetic.is_complex else draw_part()

    def integers(self, shape: ArrayShape, largest: int, dtype: DType) -> Array:
        """Return non-zero integers up to `largest`, of both signs unless the dtype is unsigned."""

        def draw_part() -> Array:
            if dtype.is_unsigned:
                return self._integers_below(largest, shape) + 1
            values = self._integers_below(2 * largest, shape)
            values -= largest
            values += (values >= 0).view(np.int8)  # This skips zero.
            return values

        return self.real_or_complex(draw_part)

    def _integers_below(self, bound: int, shape: ArrayShape) -> Array:
        """Return nearly uniform integers below a small bound, far faster than `rng.integers`."""
        count = prod(shape)
        random_bytes = self.rng.bit_generator.random_raw(ceil_div(count, 8)).view(np.uint8)[:count]
        scaled = random_bytes.astype(np.uint16)
        scaled *= bound
        scaled >>= 8
        return np.asarray(scaled.astype(np.int8).reshape(shape))

    def thinned(self, anchor: Array, max_products: int) -> Array:
        """Return the anchor with so many zeros that no lane has more than `max_products` left."""
        lanes, length = self.factoring.lanes, self.factoring.length
        if length <= max_products:
            return anchor
        distances = np.arange(length - 1, -1, -1)
        kept = staggered_mask(lanes, distances, ceil_div(length, max(max_products, 1)))
        return np.asarray(anchor * kept.reshape(anchor.shape))

    def cancel_in_pairs(self, anchor: Array, partner: Array, positions: Array) -> None:
        """Make the products at the second half of these shared positions cancel the first half."""
        half = len(positions) // 2
        first, second = positions[:half], positions[half : 2 * half]
        anchor[:, second] = -anchor[:, first]
        partner[second] = partner[first]

    def output_scales(self, lowest: int, highest: int) -> tuple[Array, Array]:
        """Return powers of two for the anchor's lanes and the partner's columns.

        All products of one output get the same scale, so an exact sum stays exact.
        """
        by_lane = self.rng.integers(lowest, highest + 1, (self.factoring.lanes, 1, 1))
        # A convolution's output reads several columns of the partner, which must share a scale.
        reads_one_column = self.factoring.inner == 1 and not self.factoring.mixes_rest
        columns = self.factoring.rest if reads_one_column else 1
        return 2.0**by_lane, 2.0 ** self.rng.integers(lowest, highest + 1, columns)

    def positions(self, count: int, length: int) -> Array:
        """Return random positions in a sum of this length. The last few are the most likely."""
        anywhere = self.rng.integers(0, length, count)
        in_the_tail = length - 1 - self.rng.integers(0, min(_TAIL_LENGTH, length), count)
        return np.where(self.rng.random(count) < _SHARE_IN_THE_TAIL, in_the_tail, anywhere)

    def one_per_lane(self, values: Array) -> Array:
        """Return an anchor that is zero except for one of these values in each lane."""
        lanes, length = self.factoring.lanes, self.factoring.length
        anchor = np.zeros((lanes, length), values.dtype)
        anchor[np.arange(lanes), self.positions(lanes, length)] = values
        return anchor.reshape(self.anchor_shape)

    def one_per_output(self, values: Array) -> Array:
        """Return a partner so sparse that most outputs meet only one of these values."""
        shared, rest = self.partner_shape
        kept = self.rng.random(rest) * self.factoring.inner < 1
        if not kept.any():
            kept[rest // 2] = True
        partner = np.zeros((shared, rest), values.dtype)
        partner[self.positions(rest, shared), np.arange(rest)] = values * kept
        return partner


def staggered_mask(rows: int, distances: Array, step: int) -> Array:
    """Return a (rows, positions) mask that keeps one position in every `step` of each row.

    `distances` counts back from the end of the sum, so the first row keeps the last position. Each
    further row is shifted, so that it tests positions which the rows before it leave out.
    """
    shifts = np.arange(rows)[:, None] * ceil_div(step, max(rows, 1))
    return np.asarray(distances % step == shifts % step)
