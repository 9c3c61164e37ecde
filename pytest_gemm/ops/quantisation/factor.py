"""Builds one factor of a quantised product from small integers, with its scales and zero points.

A *line* of a factor runs along K: it is a row of A or a column of B. A kernel that declares
`quantises` takes A in floating point, and scales each block so that its largest magnitude becomes
the largest quantised value. For such a kernel every block gets an element of just that magnitude,
its *peak*. The kernel's scale is then a power of two, and its quantisation is exact.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from pytest_gemm.model.blocks import Blocks
from pytest_gemm.model.case import FIRST
from pytest_gemm.model.dtypes import DTYPES, Array, DType
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.data.draw import Draw
from pytest_gemm.ops.quantisation.encoding import ROUNDING_NUDGE, quantisation_of

_LARGEST_PEAK = 448  # The largest value of e5m2 is this times a power of two.
_SMALL_ZERO_POINT = 4
_MOST_IN_A_BYTE = 8  # quantised values


class Magnitudes(NamedTuple):
    """How large the integers, the scales and the zero points of a factor are."""

    largest: int  # of the integers
    scale_exponents: int  # how many consecutive powers of two the scales use
    has_large_zero_points: bool = True  # They lie in the middle of an unsigned range.


MODERATE = Magnitudes(largest=3, scale_exponents=3)
MINIMAL = Magnitudes(largest=1, scale_exponents=2)


class QuantisedFactor:
    """Draws A or B for one case."""

    def __init__(self, draw: Draw, role: str) -> None:
        self.draw, self.role, self.shape = draw, role, draw.case.shape
        self.encoding = quantisation_of(draw.operation, role)
        self.parameters = self.encoding.parameters
        self.dtype: DType = getattr(draw.arithmetic.dtypes, role)
        self.array_shape = self.encoding.factor.shape(self.shape)
        # The blocks in which the kernel quantises this factor itself, if it does.
        self.dynamic = self.encoding.declaration.quantises if role == FIRST else None
        self.scale = self.parameters.scale or self.dynamic
        self.peak = int(min(self.dynamic.dtype.largest, _LARGEST_PEAK)) if self.dynamic else 0
        self.has_zero_point = self.parameters.has_zero_point
        self.is_positive = self.dtype.is_unsigned and not (self.has_zero_point or self.dtype.levels)
        self.holds_integers = self.dtype.is_integer and not self.dtype.levels
        self.is_wide_float = not self.dtype.is_integer and self.dtype.numpy.itemsize > 1

    def lines(self, values: Array) -> Array:
        """Return a view of the factor with K as its last axis."""
        return values if self.encoding.k_axis == -1 else values.mT

    # How large its elements are

    def largest(self, magnitudes: Magnitudes) -> int:
        """Return the largest of the integers, which must also fit the dtype."""
        dtype = self.dynamic.dtype if self.dynamic else self.dtype
        if dtype.levels:
            return 1  # The only integers in a lookup table are -1, 0 and 1.
        in_dtype = (
            dtype.largest // 2 if self.has_zero_point and dtype.is_unsigned else dtype.largest
        )
        in_multiplier = 2 ** (self.draw.arithmetic.multiply.bits - 1)
        return int(max(min(magnitudes.largest, in_dtype, in_multiplier), 1))

    def scale_ratio(self, magnitudes: Magnitudes) -> int:
        """Return the largest scale divided by the smallest."""
        return 2 ** (magnitudes.scale_exponents - 1) if self.scale else 1

    def worst_size(self, magnitudes: Magnitudes) -> float:
        """Bound the mean magnitude along K, even for a kernel that subtracts zero points last."""
        peaks = self.peak / self._dynamic_depth
        shift = 2 * (abs(self._middle_zero_point(magnitudes)) + 1) if self.has_zero_point else 0
        return (self.largest(magnitudes) + 2 * peaks + shift) * self.scale_ratio(magnitudes)

    def typical_size(self, magnitudes: Magnitudes) -> float:
        """Estimate the root mean square of the values, in units of the smallest scale."""
        mean_square = (self.largest(magnitudes) + 1) ** 2 / 4 + self.peak**2 / self._dynamic_depth
        return sqrt(mean_square) * (self.scale_ratio(magnitudes) + 1) / 2

    @property
    def _dynamic_depth(self) -> int:
        """The length along K of the blocks in which the kernel quantises, or else K."""
        length = max(self.shape["k"], 1)
        return min(self.dynamic.depth or length, length) if self.dynamic else length

    def _middle_zero_point(self, magnitudes: Magnitudes) -> int:
        """Return the value around which the zero points are drawn."""
        zero = self.parameters.zero
        if not (zero or self.parameters.offset):
            return self.parameters.fixed_zero
        if not self.dtype.is_unsigned or self.dtype.levels:
            return -2 if self.dtype.is_integer else 0
        middle = int(self.dtype.largest + 1) // 2
        if not magnitudes.has_large_zero_points:
            middle = min(middle, _SMALL_ZERO_POINT)
        return int(min(middle, zero.dtype.largest - 1)) if zero else middle

    # Values

    def block_pattern(self, blocks: Blocks, count: int) -> Array:
        """Return an integer below `count` for each block. Neighbours differ along every axis."""
        walks = [
            (self.draw.rng.integers(1, max(count, 2), size).cumsum() % count).astype(np.int8)
            for size in self.encoding.aligned_shape(blocks, self.shape)
        ]
        pattern = sum(np.ix_(*walks))
        # The last block may be the only one. It gets the highest number, so its scale is not 1.
        last = np.ravel(pattern)[-1:].sum()
        return np.asarray((pattern + (count - 1 - last % count)) % count)

    def integers(self, magnitudes: Magnitudes) -> Array:
        if self.draw.case.data == "ones":
            return np.ones(self.array_shape, np.int8)
        dtype = DTYPES["u8" if self.is_positive else "i8"]
        return self.draw.integers(self.array_shape, self.largest(magnitudes), dtype)

    def one_hot(self) -> Array:
        """Return a single ±1 in each line, at positions that step back from the end of K."""
        values = np.zeros(self.array_shape, np.int8)
        count, length = self.lines(values).shape[-2:]
        from_the_end = np.arange(count) * max(length // count, 1) % length
        signs = 1 if self.is_positive else self.draw.signs((count,))
        self.lines(values)[..., np.arange(count), -1 - from_the_end] = signs
        return values

    def every_value(self) -> Array:
        """Return stored values in which, given enough lines, each takes every place of a byte."""
        dtype = self.dtype
        if dtype.is_integer:
            values = np.arange(dtype.least, dtype.largest + 1).astype(dtype.numpy)
        else:
            values = np.arange(2 ** (dtype.value_bits or 8), dtype=np.uint8).view(dtype.numpy)
            values = values[np.isfinite(values.astype(np.float32))]
        *_, rows, columns = np.ogrid[tuple(map(slice, self.array_shape))]
        line, position = (rows, columns) if self.encoding.k_axis == -1 else (columns, rows)
        run, place = np.divmod(position, _MOST_IN_A_BYTE)
        # The odd multiplier makes the neighbours in a byte differ in more than their last bit.
        index = line + run * self.array_shape[self.encoding.line_axis] + place * 5
        return np.broadcast_to(values[index % len(values)], self.array_shape)

    def extreme_zero_points(self, shape: ArrayShape) -> Array:
        """Return zero points that are in turn the lowest, the highest and a random one."""
        assert self.parameters.zero
        lowest = int(max(self.dtype.least, self.parameters.zero.dtype.least))
        highest = int(min(self.dtype.largest, self.parameters.zero.dtype.largest))
        random = self.draw.rng.integers(lowest, highest, shape, endpoint=True)
        turn = (np.arange(random.size).reshape(shape) + self.shape["m"] + self.shape["n"]) % 3
        return np.select([turn == 0, turn == 1], [lowest, highest], random)

    def between_levels(self) -> Array:
        """Return inputs that the kernel must round as it quantises them. The peaks stay exact."""
        values = self._with_peaks(self.integers(MODERATE))
        nudges = ROUNDING_NUDGE * self.draw.signs(self.array_shape) * (abs(values) < self.peak)
        nudged = np.ldexp(values * (1 + nudges), -self.peak.bit_length())
        return np.asarray(nudged.astype(self.dtype.numpy))

    # From integers to operands

    def encoded(self, values: Array, magnitudes: Magnitudes, exponent: int) -> dict[str, Array]:
        """Return, by role, operands that stand for these integers times random scales.

        The smallest scale is 2^exponent.
        """
        encoding, parameters = self.encoding, self.parameters
        parts: dict[str, Array] = {}
        if self.scale:
            exponents = self.block_pattern(self.scale, magnitudes.scale_exponents) + exponent
            parts["scale"] = np.ldexp(np.float32(1), exponents)
        if self.dynamic:
            scales = encoding.expanded(self.dynamic, self.shape, parts["scale"])
            return {self.role: (self._with_peaks(values) * scales).astype(self.dtype.numpy)}

        middle = self._middle_zero_point(magnitudes)
        shift: Array | int = middle
        if blocks := parameters.zero or parameters.offset:
            count = 2 if self.dtype.bits == 2 else 3
            zero_points = self.block_pattern(blocks, count).astype(np.int16) + (middle - 1)
            if parameters.offset and parameters.zero:
                parts["offset"] = (self.block_pattern(parameters.offset, 3) - 1) * parts["scale"]
            elif parameters.offset:  # It does the job of a zero point.
                parts["offset"] = -zero_points * parts["scale"]
            if parameters.zero:
                parts["zero"] = zero_points
            if self.holds_integers:
                shift = encoding.expanded(blocks, self.shape, zero_points) + parameters.fixed_zero
        operands = {self.role: self._stored(values, shift)}
        for part, aligned in parts.items():
            operands[encoding.role_of(part)] = encoding.passed(part, self.shape, aligned)
        return operands

    def _stored(self, values: Array, shift: Array | int) -> Array:
        """Return the quantised values for int8 integers, with the zero points `shift` added."""
        dtype = self.dtype
        if dtype.levels:  # The index -1 takes the last entry.
            indices = [dtype.levels.index(level) for level in (0, 1, -1)]
            return np.array(indices, np.uint8).take(values)
        if dtype.is_integer:
            if np.any(shift):
                values = (values.astype(np.int16) + shift).clip(dtype.least, dtype.largest)
            return values.astype(dtype.numpy)
        if dtype.numpy == np.float32:
            return values.astype(np.float32)
        # A lookup is far faster than a cast to a narrow float.
        table = np.arange(256, dtype=np.uint8).view(np.int8).astype(dtype.numpy)
        return table.take(values.view(np.uint8))

    def _with_peaks(self, values: Array) -> Array:
        """Return the integers with one non-zero element of each block raised to the peak."""
        assert self.dynamic
        values = values.astype(self.dynamic.dtype.numpy).astype(np.int16)
        lines = self.lines(values)
        if not lines.size:
            return values
        count, length = lines.shape
        height, depth = self.dynamic.lines or count, self._dynamic_depth
        padded = np.pad(lines, [(0, -count % height), (0, -length % depth)])
        # A view of shape (blocks across the lines, blocks along K, height, depth).
        blocks = padded.reshape(-1, height, padded.shape[1] // depth, depth).swapaxes(1, 2)
        flat = blocks.reshape(*blocks.shape[:2], -1)
        priorities = self.draw.integers(flat.shape, 100, DTYPES["u8"]) * (flat != 0)
        row, column = np.divmod(priorities.argmax(-1), depth)
        chosen = (*np.ogrid[: len(blocks), : blocks.shape[1]], row, column)
        blocks[chosen] = np.sign(blocks[chosen]) * self.peak
        lines[...] = padded[:count, :length]
        return values
