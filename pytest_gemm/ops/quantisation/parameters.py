"""How one factor's codes stand for values, from a declaration that does not contradict itself."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from pytest_gemm.model.blocks import WHOLE, Blocks, parse_blocks
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.formats import Array, Format


class Parameters(NamedTuple):
    scale: Blocks | None
    zero: Blocks | None
    offset: Blocks | None
    fixed_zero: int = 0

    @property
    def is_shifted(self) -> bool:
        """Whether the quantised value 0 may stand for a value other than 0."""
        return bool(self.zero or self.offset or self.fixed_zero)

    @property
    def arrays(self) -> dict[str, Blocks]:
        """By the end of their roles' names."""
        every = {"scale": self.scale, "zero": self.zero, "offset": self.offset}
        return {part: blocks for part, blocks in every.items() if blocks}


def parameters_of(role: str, declared: Declaration) -> Parameters:
    """Raises `UsageError`."""
    scale, zero = getattr(declared, f"{role}_scale"), getattr(declared, f"{role}_zero")
    offset = declared.b_offset if role == "b" else None
    formats = [getattr(one, role) for one in declared.dtypes]
    for codes in formats:
        if codes.scale and scale not in (None, parse_blocks(codes.scale)):
            raise UsageError(
                f"{role}_scale={scale} contradicts dtypes: {codes.name} has {codes.scale}"
            )
        if codes.scale and not all(one.scale == codes.scale for one in formats):
            raise UsageError(
                f"dtypes: {codes.name} cannot be listed with formats that have other scales"
            )
        scale = parse_blocks(codes.scale) if codes.scale else scale
        _check_zero(role, zero, codes)
    if offset and not scale:
        raise UsageError("b_offset needs b_scale, whose blocks it shares")
    for key, blocks in ((f"{role}_scale", scale), ("b_offset", offset)):
        if blocks and (
            blocks.format.is_integer or blocks.format.is_complex or blocks.format.code_bits
        ):
            raise UsageError(f"{key}: it is a real number, so it cannot be in {blocks.format.name}")
    if offset and (offset.lines is not None or offset.format.name == "e8m0"):
        raise UsageError("b_offset is a signed format alone, since it has the blocks of b_scale")

    def like_the_scale(blocks: Blocks | int | None) -> Blocks | None:
        if not isinstance(blocks, Blocks) or blocks.lines is not None:
            return blocks if isinstance(blocks, Blocks) else None
        return (scale or Blocks(blocks.format, WHOLE))._replace(format=blocks.format)

    fixed = zero if isinstance(zero, int) else 0
    return Parameters(scale, like_the_scale(zero), like_the_scale(offset), fixed)


def _check_zero(role: str, zero: Blocks | int | None, codes: Format) -> None:
    if zero is None:
        return
    if not codes.is_integer or codes.levels:
        raise UsageError(f"{role}_zero needs whole codes, and dtypes gives {role} in {codes.name}")
    if isinstance(zero, int) and not codes.least <= zero <= codes.largest:
        raise UsageError(
            f"{role}_zero={zero} is not a code of {codes.name}, which dtypes gives {role}"
        )
    if isinstance(zero, Blocks) and zero.format.is_unsigned and not codes.is_unsigned:
        raise UsageError(
            f"{role}_zero is in {zero.format.name}, and dtypes gives {role} signed codes"
        )


def check_agreement(declared: Declaration, roles: list[str]) -> None:
    """Of the keys that concern both factors. `roles` are the operands that the keys give."""
    for key in ("batched", "gradients"):
        if getattr(declared, key):
            raise UsageError(f"{key} cannot be combined with the keys of a quantised product")
    for role in set(declared.transposed or ()) - set(roles):
        raise UsageError(f"transposed names {role}, which is not declared as an array")
    if declared.out_zero and not (declared.out_scale and declared.out_zero.is_integer):
        raise UsageError("out_zero is a whole number, and needs out_scale")
    if (own := declared.quantises) and (declared.a_scale or declared.a_zero is not None):
        raise UsageError("quantises says that the kernel makes its own a_scale and a_zero")
    if own and (
        own.format.is_unsigned or own.format.dtype.itemsize > 1 or own.format.name == "e8m0"
    ):
        raise UsageError(
            f"quantises: it needs signed codes of a byte or less, not {own.format.name}"
        )
    for formats in declared.dtypes:
        is_real = not formats.a.is_integer or not formats.b.is_integer or formats.b.levels
        if formats.a.is_complex:
            raise UsageError(f"dtypes: a quantised product cannot be in {formats}")
        if own and (formats.a.is_integer or formats.input.itemsize == 1):
            raise UsageError(
                f"quantises needs A in floating point, and dtypes gives {formats.a.name}"
            )
        if declared.pack and not (formats.a.code_bits or formats.b.code_bits):
            raise UsageError(f"pack needs codes narrower than a byte, and dtypes gives {formats}")
        if (
            formats.c.is_integer
            and (is_real or declared.a_scale or declared.b_scale)
            and not declared.out_scale
        ):
            raise UsageError(
                f"dtypes={formats} mixes real values with a whole output, which needs out_scale"
            )
        if declared.out_zero and not formats.c.is_integer:
            raise UsageError(f"out_zero needs a whole output, and dtypes gives {formats.c.name}")


def levels_of(codes: Array, stored_as: Format, dtype: type) -> Array:
    """What the codes stand for, before any zero point or scale."""
    if stored_as.levels:
        return np.array(stored_as.levels, dtype).take(codes, mode="clip")
    if codes.itemsize == 1 and codes.dtype.kind not in "iu":  # far quicker than a cast
        return _every_level(codes.dtype, dtype).take(codes.view(np.uint8))
    return codes.astype(dtype)


@cache
def _every_level(stored_as: np.dtype[np.generic], dtype: type) -> Array:
    return np.arange(256, dtype=np.uint8).view(stored_as).astype(dtype)


def packed(codes: Array, bits: int, axis: int, order: str) -> Array:
    """A run of bits along an axis, with zeros to fill its last byte."""
    codes = np.moveaxis(codes.view(np.uint8), axis, 0)
    if 8 % bits:
        direction: Literal["little", "big"] = "little" if order == "low" else "big"
        stream = np.unpackbits(codes[:, None], axis=1, bitorder="little", count=bits)
        stream = (stream if order == "low" else stream[:, ::-1]).reshape(
            len(codes) * bits, *codes.shape[1:]
        )
        return np.moveaxis(np.packbits(stream, axis=0, bitorder=direction), 0, axis)
    each = 8 // bits
    result = np.zeros_like(codes[::each])
    for place in range(each):
        part = codes[place::each] & (2**bits - 1)
        result[: len(part)] |= part << bits * (place if order == "low" else each - 1 - place)
    return np.moveaxis(result, 0, axis)
