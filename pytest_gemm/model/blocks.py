"""The blocks of a factor on which a scale, a zero point or an offset is constant."""

import re
from typing import NamedTuple

from pytest_gemm.model.dtypes import DType, parse_dtype
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.shapes import ceil_div

WHOLE = 0  # as the size of a block: it spans the whole axis
_NAMED = {"tensor": (WHOLE, WHOLE), "row": (1, WHOLE)}
_SIZE = "[1-9][0-9]{0,8}"


class Blocks(NamedTuple):
    """A dtype and a block size, written as in `f32:row`, `f16:32` or `f32:128x64`."""

    dtype: DType
    lines: int | None = None  # rows of A or output columns; None for those of the factor's scale
    depth: int = WHOLE  # along K

    def counts(self, lines: int, length: int) -> tuple[int, int]:
        """Return the number of blocks across this many lines, and along a K of this length."""
        across = ceil_div(lines, self.lines) if self.lines else 1
        along = ceil_div(length, self.depth) if self.depth else 1
        return across, along

    def __str__(self) -> str:
        named = {sizes: name for name, sizes in _NAMED.items()}
        sizes = str(self.depth) if self.lines == 1 else f"{self.lines}x{self.depth}"
        return f"{self.dtype.name}:{named.get((self.lines or WHOLE, self.depth), sizes)}"


def parse_blocks(value: object, needs_a_block: bool = True) -> Blocks:
    name, colon, block = (part.strip() for part in str(value).lower().partition(":"))
    dtype = parse_dtype(name if colon else value)
    if not (colon or needs_a_block):
        return Blocks(dtype)
    if block in _NAMED:
        return Blocks(dtype, *_NAMED[block])
    if not (sizes := re.fullmatch(f"(?:({_SIZE})[x×])?({_SIZE})", block)):
        raise UsageError(
            f"{value!r} is not DTYPE:BLOCK, where BLOCK is tensor, row, a length along K such as"
            " 32, or rows by that length, such as 128x64"
        )
    return Blocks(dtype, int(sizes[1] or 1), int(sizes[2]))


def parse_zero(value: object) -> Blocks | int:
    """Read a zero point, which is a fixed integer or the blocks of an array."""
    is_a_number = re.fullmatch(r"-?[0-9]{1,9}", str(value).strip())
    return int(str(value)) if is_a_number else parse_blocks(value, needs_a_block=False)
