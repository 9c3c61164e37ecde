"""Integer data in patterns for which a kernel may take a shortcut, such as blocks of zeros.

An even variant puts the pattern in the anchor, and the next odd variant puts it in the partner.
Each such pair of variants has one entry in the generator's table below.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from pytest_gemm.model.dtypes import Array
from pytest_gemm.ops.data.draw import Draw, DrawnFactors
from pytest_gemm.ops.data.exact import INTEGER_BITS, integers, scale_exponents, sum_limit

Entry = TypeVar("Entry")


class _Triangle(NamedTuple):
    has_lower: bool
    has_upper: bool
    has_unit_diagonal: bool


_DENSITIES = (0.2, 0.02, 0.002)
_BLOCK_SIZES = (4, 16, 64)
_DISTINCT_ROWS = (5, 1)
_TRIANGLES = [
    _Triangle(has_lower, has_upper, has_unit_diagonal)
    for has_lower, has_upper in ((True, False), (False, True), (False, False))
    for has_unit_diagonal in (True, False)
]
# The variants of "far-from-one" give the magnitude of the anchor, and then that of the partner.
_MAGNITUDES = TINY_TIMES_HUGE, HUGE_TIMES_TINY, BOTH_TINY, BOTH_HUGE = range(4)

# The number of variants that each of these generators has.
STRUCTURED = {
    "sparse": 2 * len(_DENSITIES),
    "zero-blocks": 2 * len(_BLOCK_SIZES),
    "repeated-rows": 2 * len(_DISTINCT_ROWS),
    "triangular": 2 * len(_TRIANGLES),
    "far-from-one": len(_MAGNITUDES),
}

_SHARE_OF_EMPTY_ROWS = 0.2
_SHARE_OF_FULL_BLOCKS = 0.25
_SHARE_OF_CHANGED_ROWS = 0.2


def sparse(draw: Draw) -> DrawnFactors:
    """Draw a factor in which most rows have a few values, some have none, and one is dense."""

    def thin_out(rows: Array) -> Array:
        densities = _entry(draw, _DENSITIES) * draw.rng.exponential(size=(len(rows), 1))
        densities[draw.rng.random(len(rows)) < _SHARE_OF_EMPTY_ROWS] = 0
        densities[draw.rng.integers(len(rows))] = 1
        return np.asarray(rows * (draw.rng.random(rows.shape, np.float32) < densities))

    return _patterned(draw, thin_out)


def zero_blocks(draw: Draw) -> DrawnFactors:
    """Draw a factor in which most aligned blocks are all zero, or zero except for one element."""

    def clear_blocks(rows: Array) -> Array:
        side = _entry(draw, _BLOCK_SIZES)
        block_row, block_column = (np.arange(size) // side for size in rows.shape)
        grid = block_row[-1] + 1, block_column[-1] + 1
        kept = (draw.rng.random(grid) < _SHARE_OF_FULL_BLOCKS)[block_row][:, block_column]
        lone_elements = kept.size // (2 * side**2) + 1  # about one for every two blocks
        kept.flat[draw.rng.integers(0, kept.size, lone_elements)] = True
        return np.asarray(rows * kept)

    return _patterned(draw, clear_blocks)


def repeated_rows(draw: Draw) -> DrawnFactors | None:
    """Draw a factor whose rows are copies of a few rows. Some copies differ in one element."""

    def repeat(rows: Array) -> Array:
        count, length = rows.shape
        distinct = min(count, _DISTINCT_ROWS[min(draw.case.variant // 2, 1)])
        copies = rows[np.sort(draw.rng.integers(0, distinct, count))]
        changed = np.flatnonzero(draw.rng.random(count) < _SHARE_OF_CHANGED_ROWS)
        # The first and last rows stay exact copies, for a kernel that compares only those.
        changed = changed[(changed > 0) & (changed < count - 1)]
        copies[changed, draw.positions(len(changed), length)] = 0
        return np.asarray(copies)

    return _patterned(draw, repeat) if draw.factoring.length <= sum_limit(draw) else None


def triangular(draw: Draw) -> DrawnFactors:
    """Draw a factor that is triangular or diagonal, with or without ones on its diagonal."""

    def cut(rows: Array) -> Array:
        triangle = _entry(draw, _TRIANGLES)
        kept = np.tril(rows, -1) * triangle.has_lower + np.triu(rows, 1) * triangle.has_upper
        diagonal = np.where((rows == 0) | triangle.has_unit_diagonal, 1, rows)
        return np.where(np.eye(*rows.shape) == 1, diagonal, kept)

    return _patterned(draw, cut)


def _entry(draw: Draw, table: Sequence[Entry]) -> Entry:
    """Return the entry of a table that the case's variant picks."""
    return table[draw.case.variant // 2 % len(table)]


def _patterned(draw: Draw, apply_pattern: Callable[[Array], Array]) -> DrawnFactors:
    """Draw integers, and apply a pattern to one factor as a matrix whose rows run along the sum."""
    drawn = integers(draw)
    if draw.case.variant % 2:
        return replace(drawn, partner=apply_pattern(drawn.partner.T).T)
    rows = drawn.anchor.reshape(draw.factoring.lanes, -1)
    return replace(drawn, anchor=apply_pattern(rows).reshape(draw.anchor_shape))


def far_from_one(draw: Draw) -> DrawnFactors:
    """Draw integers, and scale each factor as a whole to be tiny or huge."""
    arithmetic, drawn = draw.arithmetic, integers(draw)
    low, high = arithmetic.operand_exponents
    # A factor can go further from 1 if the other factor goes the opposite way.
    huge = max(min(high - INTEGER_BITS, -low), 0)
    tiny = max(low, arithmetic.product_exponents[0] - huge)
    both_tiny, both_huge = scale_exponents(draw)
    of_anchor, of_partner = {
        TINY_TIMES_HUGE: (tiny, huge),
        HUGE_TIMES_TINY: (huge, tiny),
        BOTH_TINY: (both_tiny, both_tiny),
        BOTH_HUGE: (both_huge, both_huge),
    }[draw.case.variant % len(_MAGNITUDES)]
    return DrawnFactors(
        drawn.anchor * 2.0**of_anchor, drawn.partner * 2.0**of_partner, addend=np.zeros
    )
