"""One factor of a quantised product: from whole values to its codes, scales and zero points."""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from pytest_gemm.model.blocks import Blocks
from pytest_gemm.model.case import FIRST
from pytest_gemm.model.formats import FORMATS, Array, Format
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.data.draw import Draw
from pytest_gemm.ops.quantisation.encoding import OFF_A_CODE, quantisation_of

_LARGEST_PEAK = 448  # e5m2's largest code is this times a power of two
_SMALL_ZERO = 4


class Sizes(NamedTuple):
    """How large the whole numbers behind a factor are."""

    largest: int
    exponents: int  # how many its scales have
    has_large_zeros: bool = True


@dataclass
class Factor:
    draw: Draw
    role: str

    def __post_init__(self) -> None:
        self.shape = self.draw.case.shape
        self.encoding = quantisation_of(self.draw.operation, self.role)
        self.coding = self.encoding.parameters
        self.format: Format = getattr(self.draw.arithmetic.formats, self.role)
        self.sizes = self.encoding.factor.shape(self.shape)
        self.own = self.encoding.declaration.quantises if self.role == FIRST else None
        self.scale = self.coding.scale or self.own
        self.peak = int(min(self.own.format.largest, _LARGEST_PEAK)) if self.own else 0
        self.is_shifted = self.coding.is_shifted
        self.is_positive = self.format.is_unsigned and not (self.is_shifted or self.format.levels)

    def largest(self, sizes: Sizes) -> int:
        """Before any scale."""
        stored = self.own.format if self.own else self.format
        most = (
            1
            if stored.levels
            else stored.largest // 2
            if self.is_shifted and stored.is_unsigned
            else stored.largest
        )
        return int(max(min(sizes.largest, most, 2 ** (self.draw.arithmetic.multiply.bits - 1)), 1))

    def middle(self, sizes: Sizes) -> int:
        """Of its zero points."""
        if not (self.coding.zero or self.coding.offset):
            return self.coding.fixed_zero
        if not self.format.is_unsigned or self.format.levels:
            return -2 if self.format.is_integer else 0
        half = int(self.format.largest + 1) // 2
        in_format = self.coding.zero.format.largest - 1 if self.coding.zero else half
        return int(min(half if sizes.has_large_zeros else _SMALL_ZERO, half, in_format))

    def ratio(self, sizes: Sizes) -> int:
        return 2 ** (sizes.exponents - 1) if self.scale else 1

    def raw(self, sizes: Sizes) -> float:
        """The most that an element adds to a sum, on average along K, in any order of work."""
        peaks = (
            self.peak / max(min(self.own.depth or self.shape["k"], self.shape["k"]), 1)
            if self.own
            else 0
        )
        shift = 2 * (abs(self.middle(sizes)) + 1) if self.is_shifted else 0
        return (self.largest(sizes) + 2 * peaks + shift) * self.ratio(sizes)

    def typical(self, sizes: Sizes) -> float:
        peaks = (
            self.peak**2 / max(min(self.own.depth or self.shape["k"], self.shape["k"]), 1)
            if self.own
            else 0
        )
        return sqrt((self.largest(sizes) + 1) ** 2 / 4 + peaks) * (self.ratio(sizes) + 1) / 2

    def steps(self, blocks: Blocks, count: int) -> Array:
        """Numbers below `count`, one a block, that differ between neighbours on every axis."""
        sizes = self.encoding.aligned_shape(blocks, self.shape)
        walks = (self.draw.rng.integers(1, max(count, 2), size).cumsum() % count for size in sizes)
        total = sum(np.ix_(*(one.astype(np.int8) for one in walks)))
        last = np.ravel(total)[-1:].sum()  # the last block, perhaps the only one, is not the least
        return np.asarray((total + (count - 1 - last % count)) % count)

    def small(self, sizes: Sizes) -> Array:
        if self.draw.case.data == "ones":
            return np.ones(self.sizes, np.int8)
        return self.draw.whole(
            self.sizes, self.largest(sizes), FORMATS["u8" if self.is_positive else "i8"]
        )

    def one_hot(self) -> Array:
        """Line i has its one term at i, counted from the end of K."""
        values = np.zeros(self.sizes, np.int8)
        lines = values if self.encoding.k_axis == -1 else values.mT
        count, length = lines.shape[-2:]
        signs = 1 if self.is_positive else self.draw.signs((count,))
        lines[..., np.arange(count), -1 - np.arange(count) * max(length // count, 1) % length] = (
            signs
        )
        return values

    def every_code(self) -> Array:
        """Each comes at each of eight neighbouring places along K, given lines enough."""
        if self.format.is_integer:
            codes = np.arange(self.format.least, self.format.largest + 1).astype(self.format.dtype)
        else:
            codes = np.arange(2 ** (self.format.code_bits or 8), dtype=np.uint8).view(
                self.format.dtype
            )
            codes = codes[np.isfinite(codes.astype(np.float32))]
        along = self.encoding.k_axis
        *_, rows, columns = np.ogrid[tuple(map(slice, self.sizes))]
        lines, places = (rows, columns) if along == -1 else (columns, rows)
        index = lines + places // 8 * self.sizes[-3 - along] + places % 8 * 5
        return np.broadcast_to(codes[index % len(codes)], self.sizes)

    def every_zero(self, sizes: ArrayShape) -> Array:
        """The least, the greatest and any other, in turns."""
        assert self.coding.zero
        formats = self.format, self.coding.zero.format
        ends = int(max(x.least for x in formats)), int(min(x.largest for x in formats))
        zeros = self.draw.rng.integers(*ends, sizes, endpoint=True)
        turns = (np.arange(zeros.size).reshape(sizes) + self.shape["m"] + self.shape["n"]) % 3
        return np.select([turns == 0, turns == 1], list(ends), zeros)

    def between_codes(self) -> dict[str, Array]:
        """For a kernel's own quantising: a little off its codes, so that they must be rounded."""
        assert self.own
        sizes = Sizes(3, 3)
        values = self._with_peaks(self.small(sizes))
        nudged = values * (1 + OFF_A_CODE * self.draw.signs(self.sizes) * (abs(values) < self.peak))
        return {self.role: np.ldexp(nudged, -self.peak.bit_length()).astype(self.format.dtype)}

    def encoded(self, values: Array, sizes: Sizes, exponents: Array | int) -> dict[str, Array]:
        """From whole values, and the exponent of the smallest scale, or of each."""
        operands, encoding = {}, self.encoding
        zeros: Array | int = self.middle(sizes)
        if self.scale:
            steps = self.steps(self.scale, sizes.exponents) + exponents
            scales = np.ldexp(np.float32(1), steps)
            operands["scale"] = scales
        if blocks := self.coding.zero or self.coding.offset:
            count = 2 if self.format.bits == 2 else 3
            zeros_by_block = self.steps(blocks, count).astype(np.int16) + (self.middle(sizes) - 1)
            if self.coding.offset:
                own = self.steps(self.coding.offset, 3) - 1 if self.coding.zero else -zeros_by_block
                operands["offset"] = own * scales
            if self.coding.zero:
                operands["zero"] = zeros_by_block
            if self.format.is_integer and not self.format.levels:
                zeros = (
                    encoding.expanded(blocks, self.shape, zeros_by_block) + self.coding.fixed_zero
                )
        if self.own:
            spread = encoding.expanded(self.own, self.shape, scales)
            return {self.role: (self._with_peaks(values) * spread).astype(self.format.dtype)}
        passed = {
            encoding.role_of(part): encoding.passed(part, self.shape, aligned)
            for part, aligned in operands.items()
        }
        return {self.role: self._codes(values, zeros), **passed}

    def _codes(self, values: Array, zeros: Array | int) -> Array:
        if self.format.levels:
            return np.array([self.format.levels.index(x) for x in (0, 1, -1)], np.uint8).take(
                values
            )
        if self.format.is_integer:
            if np.any(zeros):
                values = (values + np.int16(0) + zeros).clip(self.format.least, self.format.largest)
            return values.astype(self.format.dtype)
        if self.format.dtype == np.float32:
            return values.astype(np.float32)
        return (
            np.arange(256, dtype=np.uint8)
            .view(np.int8)
            .astype(self.format.dtype)
            .take(values.view(np.uint8))
        )

    def _with_peaks(self, values: Array) -> Array:
        """Each block that is not all zeros gets the largest code, so its own scale is exact."""
        assert self.own
        values = values.astype(self.own.format.dtype).astype(np.int16)
        lines = values if self.encoding.k_axis == -1 else values.mT
        if not lines.size:
            return values
        down, depth = (
            self.own.lines or len(lines),
            min(self.own.depth or self.shape["k"], self.shape["k"]),
        )
        padded = np.pad(lines, [(0, -len(lines) % down), (0, -self.shape["k"] % depth)])
        blocks = padded.reshape(-1, down, padded.shape[1] // depth, depth).swapaxes(1, 2)
        flat = blocks.reshape(*blocks.shape[:2], -1)
        luck = self.draw.whole(flat.shape, 100, FORMATS["u8"]) * (flat != 0)
        row, column = np.divmod(luck.argmax(-1), depth)
        at = (*np.ogrid[: len(blocks), : blocks.shape[1]], row, column)
        blocks[at] = np.sign(blocks[at]) * self.peak
        lines[...] = padded[: len(lines), : self.shape["k"]]
        return values
