"""How the quantised values of one factor stand for real values: (q - zero) · scale + offset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from pytest_gemm.model.blocks import WHOLE, Blocks
from pytest_gemm.model.case import FACTORS, FIRST, SECOND, Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import DTYPES, Array, DTypes
from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.ops.operands import Operand, OperandKind
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.quantisation.parameters import (
    QuantisationParameters,
    levels_of,
    packed,
    parameters_of,
)

# The relative distance from the grid of an input that a kernel must round as it quantises A.
ROUNDING_NUDGE = 2**-6
# The roundoffs in a dequantised value, and in a scale that a kernel computes for itself.
_DEQUANTISING_ROUNDOFFS, _QUANTISING_ROUNDOFFS = 5, 16

# A parameter's name joins a word for the factor to a word for the part, in either order.
_FACTOR_WORDS = {FIRST: ("a", "x", "lhs", "input", "act"), SECOND: ("b", "w", "rhs", "weight")}
_PART_WORDS = {
    "scale": ("scale", "scales", "s", "sf", "absmax"),
    "zero": ("zero", "zeros", "zp", "z", "zero_point", "zero_points"),
    "offset": ("offset", "offsets", "min", "mins"),
}
_LABELS = {"scale": "the scales", "zero": "the zero points", "offset": "the offsets"}


@dataclass(frozen=True)
class Quantisation:
    """The `Encoding` of a factor that has scales, zero points or offsets, or is packed.

    Each of those three *parts* is constant on blocks of the factor. Its array has three forms:
    as it is *passed*, which may be transposed or a vector; *aligned*, with the factor's own axes
    and one element for each block; and *expanded*, so that it broadcasts against the factor.
    """

    factor: Operand
    declaration: Declaration

    @cached_property
    def parameters(self) -> QuantisationParameters:
        return parameters_of(self.factor.role, self.declaration)

    @property
    def k_axis(self) -> int:
        """The axis of the factor along which the sum runs: -1 or -2."""
        return self.factor.axes.index("k") - 2

    @property
    def line_axis(self) -> int:
        """The other one of the factor's last two axes, which is M or N."""
        return -3 - self.k_axis

    @property
    def packed_bits(self) -> int:
        """The bits of each element if several share a byte, or else 0."""
        dtypes = self.declaration.dtypes if self.declaration.pack else ()
        return max(
            (getattr(declared, self.factor.role).value_bits for declared in dtypes), default=0
        )

    def role_of(self, part: str) -> str:
        return f"{self.factor.role}_{part}"

    @property
    def operands(self) -> Sequence[Operand]:
        return [self._operand(part, blocks) for part, blocks in self.parameters.arrays.items()]

    def _operand(self, part: str, blocks: Blocks) -> Operand:
        is_stacked = bool(self.declaration.grouped) and self.factor.role == SECOND
        return Operand(
            self.role_of(part),
            OperandKind.SCALE,
            f"{_LABELS[part]} of {self.factor.label}",
            self._parameter_names(part),
            shape=lambda shape: self._passed_shape(part, shape),
            dtype=lambda dtypes: blocks.dtype,
            has_plural_label=True,
            is_vector=self._is_a_vector(part) and not is_stacked,
            may_broadcast=part == "scale" and not self.parameters.offset,
            neutral=1,  # Some dtypes of scales have no 0.
        )

    def _parameter_names(self, part: str) -> tuple[str, ...]:
        role, words = self.factor.role, _PART_WORDS[part]
        pairs = list(product(_FACTOR_WORDS[role], words))
        names = [
            self.role_of(part),
            *map("_".join, pairs),
            *("_".join(pair[::-1]) for pair in pairs),
        ]
        if part != "offset":
            names.append(f"{part[0]}{role}")
        # If A has no such part, a bare word can only mean that of B.
        if part not in parameters_of(FIRST, self.declaration).arrays:
            names += [*words, *(f"q{word}" for word in words[:2])]
        if self.declaration.grouped:
            names = [name for name in names if name != "offsets"]
        return tuple(dict.fromkeys(names))

    # The three forms of a part

    def _is_a_vector(self, part: str) -> bool:
        return bool(self.declaration.scale_vectors) and self.parameters.arrays[part].depth == WHOLE

    def _is_transposed(self, part: str) -> bool:
        transposed = self.declaration.transposed or ()
        return (self.role_of(part) in transposed) != (self.factor.role in transposed)

    def aligned_shape(self, blocks: Blocks, shape: Shape) -> ArrayShape:
        lines, depth = blocks.counts(shape[self.factor.axes[self.line_axis]], shape["k"])
        last_two = (lines, depth) if self.k_axis == -1 else (depth, lines)
        return *self.factor.shape(shape)[:-2], *last_two

    def _passed_shape(self, part: str, shape: Shape) -> ArrayShape:
        *leading, rows, columns = self.aligned_shape(self.parameters.arrays[part], shape)
        if self._is_a_vector(part):
            return *leading, rows * columns
        return *leading, *((columns, rows) if self._is_transposed(part) else (rows, columns))

    def aligned(self, part: str, shape: Shape, passed: Array) -> Array:
        if self._is_a_vector(part):
            return passed.reshape(self.aligned_shape(self.parameters.arrays[part], shape))
        return passed.mT if self._is_transposed(part) else passed

    def passed(self, part: str, shape: Shape, aligned: Array) -> Array:
        if self._is_a_vector(part):
            return aligned.reshape(self._passed_shape(part, shape))
        return aligned.mT if self._is_transposed(part) else aligned

    def expanded(self, blocks: Blocks, shape: Shape, aligned: Array) -> Array:
        sizes = self.factor.shape(shape)
        for axis, block in ((self.line_axis, blocks.lines), (self.k_axis, blocks.depth)):
            if aligned.shape[axis] not in (1, sizes[axis]):
                aligned = aligned.take(np.arange(sizes[axis]) // (block or 1), axis)
        return aligned

    # The `Encoding`

    def _dtypes(self, arrays: Mapping[str, Array]) -> DTypes:
        """Return the declared dtypes that best fit the factors. Diagnosis may widen a factor."""
        return max(
            self.declaration.dtypes,
            key=lambda dtypes: sum(
                getattr(dtypes, role).numpy == arrays[role].dtype for role in FACTORS
            ),
        )

    def expanded_parts(
        self, shape: Shape, arrays: Mapping[str, Array], held_in: type
    ) -> dict[str, Any]:
        """Return the `level` of each quantised value, its `zero`, and any `scale` and `offset`."""
        role = self.factor.role
        levels = levels_of(arrays[role], getattr(self._dtypes(arrays), role), held_in)
        parts: dict[str, Any] = {"level": levels, "zero": self.parameters.fixed_zero}
        for part, blocks in self.parameters.arrays.items():
            aligned = self.aligned(part, shape, arrays[self.role_of(part)])
            parts[part] = self.expanded(blocks, shape, aligned.astype(held_in))
        return parts

    def decode(self, shape: Shape, arrays: Mapping[str, Array]) -> Array:
        arithmetic = self.declaration.arithmetic(self._dtypes(arrays))
        real = np.float64 if arithmetic.needs_exact_oracle else np.float32
        parts = self.expanded_parts(shape, arrays, np.int64 if arithmetic.is_integer else real)
        values: Array = parts["level"]
        if np.any(parts["zero"]):
            values -= parts["zero"]
        if "scale" in parts:
            values *= parts["scale"]
        if "offset" in parts:
            values += parts["offset"]
        return values

    def error_bound(self, case: Case, arrays: Mapping[str, Array], is_exact: bool) -> Array | None:
        if self.declaration.quantises and self.factor.role == FIRST:
            # The kernel's own scale may come from a rounded reciprocal. It may round A to its
            # quantised dtype or, as some kernels do for a few rows, leave A as it is.
            of_its_scale = _QUANTISING_ROUNDOFFS * DTYPES["f32"].precision.roundoff
            relative = 2 * ROUNDING_NUDGE if case.data == "codes-a" else of_its_scale
            return np.asarray(relative * np.abs(arrays[FIRST].astype(np.float32)))
        has_levels = getattr(self._dtypes(arrays), self.factor.role).levels
        if is_exact or not (any(self.parameters) or has_levels):
            return None
        return self._dequantisation_error(case.shape, arrays)

    def _dequantisation_error(self, shape: Shape, arrays: Mapping[str, Array]) -> Array:
        """Allow for rounding to the activations' dtype, and for subtracting zero points last."""
        arithmetic, parameters = self.declaration.arithmetic(self._dtypes(arrays)), self.parameters
        # Two scales may be multiplied in their own dtype, unless that is as narrow as a byte.
        dtypes = (blocks.dtype for blocks in parameters.arrays.values())
        roundoffs = (
            dtype.precision.roundoff
            for dtype in dtypes
            if dtype.numpy.itemsize == 2 and not dtype.is_integer
        )
        relative = _DEQUANTISING_ROUNDOFFS * max([arithmetic.multiply.roundoff, *roundoffs])
        if parameters.has_zero_point:
            relative += 3 * shape["k"] * arithmetic.accumulate.roundoff

        parts = self.expanded_parts(shape, arrays, np.float64)
        size = (abs(parts["level"]) + abs(parts["zero"])) * abs(parts.get("scale", 1))
        error: Array = relative * (size + abs(parts.get("offset", 0)))
        if "subnormals" in self.declaration.promises:
            return error
        # A tiny value may be flushed to zero, and so may a tiny scale that is wider than a byte.
        is_tiny = size < 2.0**arithmetic.multiply.min_exponent
        if parameters.scale and parameters.scale.dtype.numpy.itemsize > 1:
            is_tiny |= abs(parts["scale"]) < 2.0**parameters.scale.dtype.precision.min_exponent
        return np.asarray(error + size * is_tiny)

    def pack(self, stored: Array) -> Array:
        if bits := self.packed_bits:
            return packed(stored, bits, self.k_axis, str(self.declaration.pack))
        return stored


def quantisation_of(operation: Operation, role: str) -> Quantisation:
    encoding = operation.operands[role].encoding
    assert isinstance(encoding, Quantisation)
    return encoding


def blocks_by_role(operation: Operation) -> dict[str, Blocks]:
    """Return the blocks of each scale, zero point and offset that is passed as an array."""
    return {
        encoding.role_of(part): blocks
        for encoding in (quantisation_of(operation, role) for role in FACTORS)
        for part, blocks in encoding.parameters.arrays.items()
    }
