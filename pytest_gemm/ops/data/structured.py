"""Whole numbers in patterns on which a kernel may take a shortcut.

An even variant puts the pattern in the anchor, and an odd one in the partner.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from pytest_gemm.model.formats import Array
from pytest_gemm.ops.data.draw import Draw, Terms
from pytest_gemm.ops.data.exact import integers, room, shared_exponents

DENSITIES = (0.2, 0.02, 0.002)
BLOCKS = (4, 16, 64)
# Whether there are values below the diagonal and above it, and whether the diagonal is all ones.
TRIANGLES = [flags for flags in product((True, False), repeat=3) if not (flags[0] and flags[1])]


def sparse(draw: Draw) -> Terms:
    """Most rows have a few terms, some have none, and one has all."""

    def thin_out(rows: Array) -> Array:
        density = DENSITIES[draw.case.variant // 2 % len(DENSITIES)]
        densities = density * draw.rng.exponential(size=(len(rows), 1))
        densities[draw.rng.random(len(rows)) < 0.2] = 0
        densities[draw.rng.integers(len(rows))] = 1
        return np.asarray(rows * (draw.rng.random(rows.shape, np.float32) < densities))

    return _patterned(draw, thin_out)


def zero_blocks(draw: Draw) -> Terms:
    """Most aligned blocks are zero, and some of those but for one element."""

    def hollow_out(rows: Array) -> Array:
        side = BLOCKS[draw.case.variant // 2 % len(BLOCKS)]
        down, across = (np.arange(size) // side for size in rows.shape)
        kept = (draw.rng.random((down[-1] + 1, across[-1] + 1)) < 0.25)[down][:, across]
        kept.flat[draw.rng.integers(0, kept.size, kept.size // (2 * side**2) + 1)] = True
        return np.asarray(rows * kept)

    return _patterned(draw, hollow_out)


def repeated_rows(draw: Draw) -> Terms | None:
    """Rows are copies of a few, some but for one element. In variants 2 and 3, of the first."""

    def repeat(rows: Array) -> Array:
        count, length = rows.shape
        sources = np.sort(
            draw.rng.integers(0, min(count, 1 if draw.case.variant > 1 else 5), count)
        )
        copies, changed = rows[sources], np.flatnonzero(draw.rng.random(count) < 0.2)
        changed = changed[(changed > 0) & (changed < count - 1)]  # the ends look all alike
        copies[changed, draw.positions(len(changed), length)] = 0
        return np.asarray(copies)

    return _patterned(draw, repeat) if draw.factoring.length <= room(draw) else None


def triangular(draw: Draw) -> Terms:
    """One operand is lower or upper triangular, diagonal, or has ones on its diagonal."""

    def cut(rows: Array) -> Array:
        below, above, has_a_unit_diagonal = TRIANGLES[draw.case.variant // 2 % len(TRIANGLES)]
        kept = np.tril(rows, -1) * below + np.triu(rows, 1) * above
        diagonal = np.where((rows == 0) | has_a_unit_diagonal, 1, rows)
        return np.where(np.eye(*rows.shape) == 1, diagonal, kept)

    return _patterned(draw, cut)


def _patterned(draw: Draw, arrange: Callable[[Array], Array]) -> Terms:
    """`arrange` is given a matrix whose rows each hold the factors of one sum."""
    terms = integers(draw)
    if draw.case.variant % 2:
        return replace(terms, partner=arrange(terms.partner.T).T)
    rows = terms.anchor.reshape(draw.factoring.lanes, -1)
    return replace(terms, anchor=arrange(rows).reshape(draw.anchor_shape))


def far_from_one(draw: Draw) -> Terms:
    """One factor all tiny and the other all huge; or both tiny (variant 2), or both huge (3)."""
    arithmetic, terms = draw.arithmetic, integers(draw)
    (low, high), (tiny, huge) = arithmetic.operand_exponents, shared_exponents(draw)
    opposite = max(min(high - 3, -low), 0)
    low = max(low, arithmetic.product_exponents[0] - opposite)
    exponents = ((low, opposite), (opposite, low), (tiny, tiny), (huge, huge))
    of_anchor, of_partner = exponents[draw.case.variant % 4]
    return Terms(terms.anchor * 2.0**of_anchor, terms.partner * 2.0**of_partner, addend=np.zeros)
