"""The quantised product: its scales, zero points and offsets as rows of the table."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from math import gcd, lcm
from typing import Any

import numpy as np

from pytest_gemm.model.blocks import WHOLE, Blocks
from pytest_gemm.model.case import FACTORS, FIRST, SECOND, Case
from pytest_gemm.model.formats import FORMATS, Array, Format, Formats
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import ArrayShape, Limits, Shape
from pytest_gemm.ops.gemm import Gemm
from pytest_gemm.ops.gemm_shape import GemmShape
from pytest_gemm.ops.grouped import Grouped
from pytest_gemm.ops.operation import WEIGHTS, Convention, Operand
from pytest_gemm.ops.quantised.coding import Coding, check_agreement, coding_of, levels_of, packed

SCALE_BLOCKS, EVERY_CODE = "scale-blocks", "every-code"
OFF_A_CODE = 2**-6  # the share by which a value that the kernel is to round lies off its code
OUT_SCALE, OUT_ZERO = "out_scale", "out_zero"
_LINES = {FIRST: "m", SECOND: "n"}
_OWNERS = {FIRST: ("a", "x", "lhs", "input", "act"), SECOND: ("b", "w", "rhs", "weight")}
_WORDS = {
    "scale": ("scale", "scales", "s", "sf", "absmax"),
    "zero": ("zero", "zeros", "zp", "z", "zero_point", "zero_points"),
    "offset": ("offset", "offsets", "min", "mins"),
}
_LABELS = {"scale": "the scales", "zero": "the zero points", "offset": "the offsets"}
_CODE_NAMES = ("q", "qweight", "w_q", "b_q", "wq", "bq", "codes", "packed")
_OUTPUT_NAMES = {
    OUT_SCALE: (OUT_SCALE, "y_scale", "c_scale", "output_scale", "scale_out", "scale_c"),
    OUT_ZERO: (OUT_ZERO, "y_zero_point", "y_zero", "c_zero", "output_zero_point", "out_zp"),
}
_USUAL_DEPTHS = (16, 32, 64, 128, 256, WHOLE)
# Of the value that a code stands for, and of a scale that a kernel works out for itself.
_DEQUANTISING_ROUNDOFFS, _QUANTISING_ROUNDOFFS = 5, 16


def implied_output_keys(
    parameters: Collection[str], formats: Collection[Formats]
) -> dict[str, Format]:
    """A kernel that has these parameters requantises its output."""
    named = {role for role, names in _OUTPUT_NAMES.items() if not set(names).isdisjoint(parameters)}
    stored = {OUT_SCALE: FORMATS["f32"], OUT_ZERO: next((one.c for one in formats), FORMATS["i8"])}
    return {role: stored[role] for role in named}


class Quantised(Gemm):
    is_quantised = True
    data_families = (
        *("integers", "ones", "wide", "extremes", "normal", "noise", "activation", "zero-blocks"),
        *("nan-a", "inf-a", "nan-b", "inf-b", "nan-c", "inf-c", "nan-scale"),
        *(
            "codes-a",
            "codes-b",
            "scale-bits",
            "scale-signs",
            "subnormal-scales",
            "outliers",
            "faint",
        ),
    )

    @cached_property
    def codings(self) -> dict[str, Coding]:
        return {role: coding_of(role, self.declaration) for role in FACTORS}

    @cached_property
    def blocks(self) -> dict[str, Blocks]:
        """Of each scale, zero point and offset that is an array, by role."""
        return {
            f"{role}_{part}": blocks
            for role, coding in self.codings.items()
            for part, blocks in coding.arrays.items()
        }

    def table(self) -> list[Operand]:
        declared = self.declaration
        check_agreement(declared, [*FACTORS, *self.blocks])
        rows = []
        for row in super().table():
            is_plain = row.role == FIRST and not (declared.quantises or declared.a_zero is not None)
            row = row._replace(may_repeat=is_plain or row.role not in FACTORS)
            row = row._replace(names=row.names + _CODE_NAMES * (row.role == SECOND))
            rows.append(row._replace(format=self._bias_format) if row.adds else row)
        rows += map(self._row_of_blocks, self.blocks)
        for role, names in _OUTPUT_NAMES.items():
            if stored := getattr(declared, role):
                label = f"the output's {role[4:]}"
                row = Operand(role, label, names, lambda shape: (1,), partial(_fixed, stored))
                rows.append(row._replace(strided=False, is_a_companion=True))
        self.usual_arguments = (
            *super().usual_arguments,
            *(x.role for x in rows if x.is_a_companion),
        )
        return rows

    def _bias_format(self, formats: Formats) -> Format:
        is_narrow = formats.output.itemsize == 1 or (
            formats.c.is_integer and self.declaration.out_scale
        )
        return FORMATS["f32"] if is_narrow else formats.c

    def _row_of_blocks(self, role: str) -> Operand:
        factor, _, part = role.partition("_")
        pairs = list(product(_OWNERS[factor], _WORDS[part]))
        names = [role, *(f"{x}_{y}" for x, y in pairs), *(f"{y}_{x}" for x, y in pairs)]
        names += [f"{_WORDS[part][0][0]}{factor}"] if part != "offset" else []
        if f"{FIRST}_{part}" not in self.blocks:  # then nothing else can be meant
            names += [*_WORDS[part], *(f"q{word}" for word in _WORDS[part][:2])]
        names = [one for one in names if one != "offsets" or not self.declaration.grouped]
        is_vector = self._is_a_vector(role) and not self.declaration.grouped
        return Operand(
            role,
            f"{_LABELS[part]} of {factor.upper()}",
            tuple(dict.fromkeys(names)),
            partial(self._sizes_of_blocks, role),
            partial(_fixed, self.blocks[role].format),
            is_vector=is_vector or (factor == FIRST and self._is_a_vector(role)),
            is_a_companion=True,
            may_repeat=part == "scale" and not self.codings[factor].offset,
        )

    # An array of blocks has three forms: as passed, beside its factor, and spread over that.

    def _is_a_vector(self, role: str) -> bool:
        return bool(self.declaration.scale_vectors) and self.blocks[role].depth == WHOLE

    def depth_axis(self, factor: str) -> int:
        return self.planes[factor].index("k") - 2

    def counts(self, factor: str, blocks: Blocks, shape: Shape) -> ArrayShape:
        """With the factor's own axes, in their order."""
        down, along = blocks.counts(getattr(shape, _LINES[factor]), shape.k)
        plane = (down, along) if self.depth_axis(factor) == -1 else (along, down)
        return *self.leading_axes(factor, shape), *plane

    def _is_turned(self, role: str) -> bool:
        return (role in self._transposed) != (role[0] in self._transposed)

    def _sizes_of_blocks(self, role: str, shape: Shape) -> ArrayShape:
        *leading, rows, columns = self.counts(role[0], self.blocks[role], shape)
        if self._is_a_vector(role):
            return *leading, rows * columns
        return *leading, *((columns, rows) if self._is_turned(role) else (rows, columns))

    def beside(self, role: str, shape: Shape, passed: Array) -> Array:
        if self._is_a_vector(role):
            return passed.reshape(self.counts(role[0], self.blocks[role], shape))
        return passed.mT if self._is_turned(role) else passed

    def from_beside(self, role: str, shape: Shape, values: Array) -> Array:
        if self._is_a_vector(role):
            return values.reshape(self._sizes_of_blocks(role, shape))
        return values.mT if self._is_turned(role) else values

    def spread(self, factor: str, blocks: Blocks, shape: Shape, values: Array) -> Array:
        """From beside the factor to something that broadcasts against it."""
        sizes, along = self.operand_shapes(shape)[factor], self.depth_axis(factor)
        for axis, block in ((-3 - along, blocks.lines), (along, blocks.depth)):
            if values.shape[axis] not in (1, sizes[axis]):
                values = values.take(np.arange(sizes[axis]) // (block or 1), axis)
        return values

    # The mathematics

    def _formats(self, operands: Mapping[str, Array]) -> Formats:
        """Those that the factors' types show. A diagnosis may have changed one of the types."""
        return max(
            self.declaration.dtypes,
            key=lambda one: sum(getattr(one, x).dtype == operands[x].dtype for x in FACTORS),
        )

    def parts(
        self, factor: str, shape: Shape, operands: Mapping[str, Array], dtype: type
    ) -> dict[str, Any]:
        """The codes' levels, and each of scale, zero and offset that it has, spread over them."""
        parts: dict[str, Any] = {
            "level": levels_of(operands[factor], getattr(self._formats(operands), factor), dtype)
        }
        for part, blocks in self.codings[factor].arrays.items():
            beside = self.beside(f"{factor}_{part}", shape, operands[f"{factor}_{part}"])
            parts[part] = self.spread(factor, blocks, shape, beside.astype(dtype))
        return {"zero": self.codings[factor].fixed_zero} | parts

    def multiplied(self, shape: Shape, operands: Mapping[str, Array]) -> tuple[Array, Array]:
        arithmetic = self.declaration.arithmetic(self._formats(operands))
        dtype = (
            np.int64
            if arithmetic.is_integer
            else np.float64
            if arithmetic.needs_exact_oracle
            else np.float32
        )

        def values(factor: str) -> Array:
            parts = self.parts(factor, shape, operands, dtype)
            result: Array = parts["level"]
            if np.any(parts["zero"]):
                result -= parts["zero"]
            if "scale" in parts:
                result *= parts["scale"]
            if "offset" in parts:
                result += parts["offset"]
            return result

        return values(FIRST), values(SECOND)

    def doubts(self, case: Case, operands: Mapping[str, Array], is_exact: bool) -> dict[str, Array]:
        doubts = {} if is_exact else self._doubts_of_dequantising(case.shape, operands)
        if self.declaration.quantises:
            # Its own scale may come from a rounded reciprocal. It may round A to its codes or, as
            # some do for a few rows, leave it as it is.
            of_a_scale = _QUANTISING_ROUNDOFFS * FORMATS["f32"].precision.roundoff
            share = 2 * OFF_A_CODE if case.data == "codes-a" else of_a_scale
            doubts[FIRST] = share * np.abs(operands[FIRST].astype(np.float32))
        return doubts

    def _doubts_of_dequantising(
        self, shape: Shape, operands: Mapping[str, Array]
    ) -> dict[str, Array]:
        """A kernel may round a value to the activations' format, and take zero points off last."""
        formats = self._formats(operands)
        arithmetic, found = self.declaration.arithmetic(formats), {}
        for factor, coding in self.codings.items():
            # Two scales may be multiplied in their own format, unless that is as narrow as a code.
            own = [x.format for x in coding.arrays.values() if x.format.dtype.itemsize == 2]
            roundoff = max(
                [
                    arithmetic.multiply.roundoff,
                    *(x.precision.roundoff for x in own if not x.is_integer),
                ]
            )
            share = _DEQUANTISING_ROUNDOFFS * roundoff
            if coding.zero or coding.offset or coding.fixed_zero:
                share += 3 * shape.k * arithmetic.accumulate.roundoff
            if any(coding) or getattr(formats, factor).levels:
                parts = self.parts(factor, shape, operands, np.float64)
                size = (abs(parts["level"]) + abs(parts["zero"])) * abs(parts.get("scale", 1))
                found[factor] = share * (size + abs(parts.get("offset", 0)))
                if "subnormals" not in self.declaration.promises:
                    # A value may be flushed, and so may a scale that is wider than a code.
                    is_tiny = size < 2.0**arithmetic.multiply.min_exponent
                    if coding.scale and (stored := coding.scale.format).dtype.itemsize > 1:
                        is_tiny |= abs(parts["scale"]) < 2.0**stored.precision.min_exponent
                    found[factor] += size * is_tiny
        return found

    def as_passed(self, role: str, values: Array) -> Array:
        bits = self._packed_bits(role)
        return (
            packed(values, bits, self.depth_axis(role), str(self.declaration.pack))
            if bits
            else values
        )

    def _packed_bits(self, role: str) -> int:
        formats = self.declaration.dtypes if self.declaration.pack and role in FACTORS else ()
        return max((getattr(one, role).code_bits for one in formats), default=0)

    # Shapes

    def limits(self, roles: Collection[str], pairs: bool = True) -> Limits:
        """Where both factors are packed, only `k` can tell of a byte that is not full."""
        limits, bits = super().limits(roles, pairs), list(map(self._packed_bits, FACTORS))
        if "k" in roles or not all(bits):
            return limits
        step = lcm(limits.multiple_of.get("k", 1), *(8 // gcd(8, one) for one in bits))
        return replace(limits, multiple_of={**limits.multiple_of, "k": step})

    def _largest_blocks(self) -> tuple[int, ...]:
        """Along M, N and K."""
        every = self.blocks | ({FIRST: own} if (own := self.declaration.quantises) else {})
        of_lines = (
            max((x.lines or 1 for role, x in every.items() if role[0] == factor), default=1)
            for factor in FACTORS
        )
        return *of_lines, max((one.depth for one in every.values()), default=WHOLE) or 8

    def catalogue(self, name: str, level: Level) -> list[Shape]:
        down, across, depth = self._largest_blocks()
        several = GemmShape(max(2 * down + 1, 19), max(2 * across + 3, 21), 3 * depth + 5)
        if name == EVERY_CODE:
            shapes = [
                GemmShape(67, 69, 64),
                GemmShape(9, 263, 9),
                GemmShape(263, 9, 9),
                GemmShape(1, 263, 1),
            ]
        elif name == SCALE_BLOCKS:
            lengths = [
                5 * depth,
                2 * depth,
                depth + 1,
                depth,
                max(depth - 1, 1),
                9 * depth + 3,
                33 * depth,
            ]
            shapes = [several, *(several._replace(k=length) for length in lengths)]
            shapes += [
                GemmShape(m, n, 4 * depth) for m, n in product((1, 4 * down), (1, 4 * across, 130))
            ]
        else:
            usual = super().catalogue(name, level)
            return [self._as_batched(several), *usual] if name == "mixed" else usual
        return list(map(self._as_batched, shapes))

    def other_conventions(self) -> Iterator[Convention]:
        declared, of_b = self.declaration, [role for role in self.blocks if role[0] == SECOND]
        turns: list[dict[str, str]] = [{}]
        if declared.transposed is None:
            turns += [{"transposed": ",".join(x)} for x in ([SECOND, *of_b], [SECOND], of_b) if x]
        may_be_vectors = declared.scale_vectors is None and any(
            x.depth == WHOLE for x in self.blocks.values()
        )
        for turned, flat in product(turns, [{}, *[{"scale_vectors": "true"}] * may_be_vectors]):
            words = [f"{turned['transposed'].replace(',', ' and ')} transposed"] if turned else []
            words += ["its scales as vectors"] * bool(flat)
            if words:
                message = f"it takes {', and '.join(words)}"
                yield Convention(
                    turned | flat, message, is_adopted=True, hints=WEIGHTS * bool(turned)
                )
        yield from (one for one in super().other_conventions() if not one.is_adopted)

    def other_codings(self) -> Iterator[Convention]:
        """Keys whose mistakes may not show on a first, tiny call."""
        declared, turned = self.declaration, set(self._transposed)
        if declared.pack:
            other = "high" if declared.pack == "low" else "low"
            yield Convention(
                {"pack": other}, f"it takes the first code of a byte from the {other} bits"
            )
        for factor in FACTORS:
            own = {role for role in self.blocks if role[0] == factor}
            for roles in dict.fromkeys(map(frozenset, (own, {factor}, own | {factor}))):
                keys = {"transposed": ",".join(sorted(turned ^ roles)) or "none"}
                yield from [
                    Convention(keys, f"it is right with transposed={keys['transposed']}")
                ] * bool(roles)
            key = f"{factor}_scale"
            if scale := getattr(declared, key):
                shapes = {(scale.lines or 1, depth) for depth in _USUAL_DEPTHS if depth}
                shapes |= {(1, WHOLE), (WHOLE, WHOLE), (1, scale.depth), (scale.depth, scale.depth)}
                for lines, depth in sorted(shapes - {scale[1:]}):
                    other = str(Blocks(scale.format, lines, depth))
                    yield Convention(
                        {key: other}, f"its blocks of scales are those of {key}={other}"
                    )


class QuantisedGrouped(Quantised, Grouped):
    pass


def _fixed(stored_as: Format, formats: Formats) -> Format:
    return stored_as
