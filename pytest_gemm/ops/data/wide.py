"""Data for large shapes: one exact product that asks about terms and about bits at once.

Among small whole numbers lie three pairs of places. In two, one factor holds a wide odd number and
nearly its negative, which leave 1 only if every bit is kept. In the third, large powers of two
cancel, and a narrow accumulator loses what it adds in between. All sums stay small and exact.
"""

from math import isqrt, prod

import numpy as np

from pytest_gemm.model.formats import Array
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.data.draw import Draw, Terms
from pytest_gemm.ops.data.exact import integers, keep_sums_small, room, typical_terms

_PLACES = 6
_PERIOD = 100_003  # a prime, so that no stride or wrapped index comes back to the same values


def wide(draw: Draw) -> Terms:
    arithmetic, length = draw.arithmetic, draw.factoring.length
    largest = min(3, 2 ** (arithmetic.multiply.bits - 1), isqrt(room(draw) // (4 * length)))
    if arithmetic.is_integer or arithmetic.normwise or not largest:
        return integers(draw)
    largest = max(min(largest, isqrt(isqrt(typical_terms(draw) // length))), 1)
    anchor, partner = (
        _small(draw, one, largest) for one in (draw.anchor_shape, draw.partner_shape)
    )
    if typical_terms(draw) < length:
        keep_sums_small(draw, anchor, partner)
    if draw.factoring.shared >= 2 * _PLACES:
        _plant_pairs(draw, anchor, partner)
    return Terms(anchor, partner)


def _small(draw: Draw, shape: ArrayShape, largest: int) -> Array:
    """Copies of one short draw, which cost far less than a long one."""
    values = draw.whole((min(prod(shape), _PERIOD),), largest, draw.arithmetic.formats.a)
    held_in = np.promote_types(values.dtype, np.float32 if room(draw) < 2**24 else np.float64)
    return np.resize(values.astype(held_in), shape)


def _plant_pairs(draw: Draw, anchor: Array, partner: Array) -> None:
    arithmetic, (lanes, shared, inner, rest) = draw.arithmetic, draw.factoring[:4]
    high = arithmetic.operand_exponents[1] - 1  # alpha may be folded into an operand
    in_sums = min(room(draw).bit_length() - 4, arithmetic.product_exponents[1] - 3)
    bits = max(min(arithmetic.multiply.bits, high, in_sums), 1)
    up = max(min(in_sums, high), 0)

    def odd_and_less(count: int) -> Array:
        odd = draw.rng.integers(2 ** (bits - 1), 2**bits, count) | 1
        return np.stack([odd, 1 - odd])

    # One of each pair is in each half of the sum, so that they meet late.
    halves = draw.rng.permuted(np.arange(shared // 2 * 2).reshape(2, -1), axis=1)[:, :3]
    of_anchor = odd_and_less(lanes), draw.signs((lanes,)), np.array([[2.0**up], [-(2.0**up)]])
    of_partner = draw.signs((rest,)), odd_and_less(rest), 2.0 ** max(min(in_sums - up, high), 0)
    taps = draw.rng.integers(0, inner, lanes)
    for places, in_anchor, in_partner in zip(halves.T, of_anchor, of_partner, strict=True):
        anchor[:, places] = 0
        anchor[np.arange(lanes), places[:, None], taps] = in_anchor
        partner[places] = in_partner
