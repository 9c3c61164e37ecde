"""Reads a factor's scales, zero points and offsets from a declaration, and checks those keys."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from pytest_gemm.model.blocks import WHOLE, Blocks, parse_blocks
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import Array, DType
from pytest_gemm.model.errors import UsageError


class QuantisationParameters(NamedTuple):
    """The blocks of each array that dequantising one factor needs."""

    scale: Blocks | None
    zero: Blocks | None
    offset: Blocks | None
    fixed_zero: int = 0

    @property
    def has_zero_point(self) -> bool:
        """Whether the quantised value 0 may stand for a value other than 0."""
        return bool(self.zero or self.offset or self.fixed_zero)

    @property
    def arrays(self) -> dict[str, Blocks]:
        """The blocks of each part that is passed as an array: "scale", "zero" and "offset"."""
        every = {"scale": self.scale, "zero": self.zero, "offset": self.offset}
        return {part: blocks for part, blocks in every.items() if blocks}


def parameters_of(role: str, declaration: Declaration) -> QuantisationParameters:
    """Return what a declaration says about A or B. Raises `UsageError` if it is inconsistent."""
    scale, zero = getattr(declaration, f"{role}_scale"), getattr(declaration, f"{role}_zero")
    offset = declaration.b_offset if role == "b" else None
    listed = [getattr(dtypes, role) for dtypes in declaration.dtypes]
    for dtype in listed:
        if dtype.scale and scale not in (None, parse_blocks(dtype.scale)):
            raise UsageError(
                f"{role}_scale={scale} contradicts dtypes: {dtype.name} has {dtype.scale}"
            )
        if dtype.scale and not all(other.scale == dtype.scale for other in listed):
            raise UsageError(
                f"dtypes: {dtype.name} cannot be listed with dtypes that have other scales"
            )
        scale = parse_blocks(dtype.scale) if dtype.scale else scale
        _check_zero(role, zero, dtype)
    if offset and not scale:
        raise UsageError("b_offset needs b_scale, whose blocks it shares")
    for key, blocks in ((f"{role}_scale", scale), ("b_offset", offset)):
        if blocks and (
            blocks.dtype.is_integer or blocks.dtype.is_complex or blocks.dtype.value_bits
        ):
            raise UsageError(f"{key}: it is a real number, so it cannot be in {blocks.dtype.name}")
    if offset and (offset.lines is not None or offset.dtype.name == "e8m0"):
        raise UsageError("b_offset takes only a signed dtype, since it has the blocks of b_scale")

    def with_blocks(blocks: Blocks | int | None) -> Blocks | None:
        if not isinstance(blocks, Blocks) or blocks.lines is not None:
            return blocks if isinstance(blocks, Blocks) else None
        return (scale or Blocks(blocks.dtype, WHOLE))._replace(dtype=blocks.dtype)

    fixed = zero if isinstance(zero, int) else 0
    return QuantisationParameters(scale, with_blocks(zero), with_blocks(offset), fixed)


def _check_zero(role: str, zero: Blocks | int | None, dtype: DType) -> None:
    if zero is None:
        return
    if not dtype.is_integer or dtype.levels:
        raise UsageError(
            f"{role}_zero needs an integer dtype, and dtypes gives {role} in {dtype.name}"
        )
    if isinstance(zero, int) and not dtype.least <= zero <= dtype.largest:
        raise UsageError(
            f"{role}_zero={zero} is out of the range of {dtype.name}, which dtypes gives {role}"
        )
    if isinstance(zero, Blocks) and zero.dtype.is_unsigned and not dtype.is_unsigned:
        raise UsageError(
            f"{role}_zero is in {zero.dtype.name}, and dtypes gives {role} signed values"
        )


def check_agreement(declaration: Declaration, roles: list[str]) -> None:
    """Raise `UsageError` if keys contradict each other. `roles` are the declared arrays."""
    for key in ("batched", "gradients"):
        if getattr(declaration, key):
            raise UsageError(f"{key} cannot be combined with the keys of a quantised product")
    if undeclared := set(declaration.transposed or ()) - set(roles):
        raise UsageError(f"transposed names {min(undeclared)}, which is not declared as an array")
    if declaration.out_zero and not (declaration.out_scale and declaration.out_zero.is_integer):
        raise UsageError("out_zero must have an integer dtype, and needs out_scale")
    if (dynamic := declaration.quantises) and (
        declaration.a_scale or declaration.a_zero is not None
    ):
        raise UsageError("quantises says that the kernel makes its own a_scale and a_zero")
    if dynamic and (
        dynamic.dtype.is_unsigned
        or dynamic.dtype.numpy.itemsize > 1
        or dynamic.dtype.name == "e8m0"
    ):
        raise UsageError(
            f"quantises: it needs a signed dtype of a byte or less, not {dynamic.dtype.name}"
        )
    for dtypes in declaration.dtypes:
        is_real = not dtypes.a.is_integer or not dtypes.b.is_integer or dtypes.b.levels
        if dtypes.a.is_complex:
            raise UsageError(f"dtypes: a quantised product cannot be in {dtypes}")
        if dynamic and (dtypes.a.is_integer or dtypes.input.itemsize == 1):
            raise UsageError(
                f"quantises needs A in floating point, and dtypes gives {dtypes.a.name}"
            )
        if declaration.pack and not (dtypes.a.value_bits or dtypes.b.value_bits):
            raise UsageError(f"pack needs values narrower than a byte, and dtypes gives {dtypes}")
        if (
            dtypes.c.is_integer
            and (is_real or declaration.a_scale or declaration.b_scale)
            and not declaration.out_scale
        ):
            raise UsageError(
                f"dtypes={dtypes} mixes real values with an integer output, which needs out_scale"
            )
        if declaration.out_zero and not dtypes.c.is_integer:
            raise UsageError(f"out_zero needs an integer output, and dtypes gives {dtypes.c.name}")


def levels_of(values: Array, stored_as: DType, dtype: type) -> Array:
    """Return the numbers that quantised values stand for, before any zero point or scale."""
    if stored_as.levels:
        return np.array(stored_as.levels, dtype).take(values, mode="clip")
    if values.itemsize == 1 and values.dtype.kind not in "iu":  # This is far faster than a cast.
        return _every_level(values.dtype, dtype).take(values.view(np.uint8))
    return values.astype(dtype)


@cache
def _every_level(stored_as: np.dtype[np.generic], dtype: type) -> Array:
    return np.arange(256, dtype=np.uint8).view(stored_as).astype(dtype)


def packed(values: Array, bits: int, axis: int, order: str) -> Array:
    """Pack values of `bits` bits into bytes along an axis, and fill the last byte with zeros.

    `order` is "low" or "high", and says in which bits of a byte its first value goes.
    """
    values = np.moveaxis(values.view(np.uint8), axis, 0)
    if 8 % bits:
        direction: Literal["little", "big"] = "little" if order == "low" else "big"
        stream = np.unpackbits(values[:, None], axis=1, bitorder="little", count=bits)
        stream = (stream if order == "low" else stream[:, ::-1]).reshape(
            len(values) * bits, *values.shape[1:]
        )
        return np.moveaxis(np.packbits(stream, axis=0, bitorder=direction), 0, axis)
    per_byte = 8 // bits
    result = np.zeros_like(values[::per_byte])
    for place in range(per_byte):
        part = values[place::per_byte] & (2**bits - 1)
        result[: len(part)] |= part << bits * (place if order == "low" else per_byte - 1 - place)
    return np.moveaxis(result, 0, axis)
