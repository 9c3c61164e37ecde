"""Probes: data that tests one aspect of precision, with one answer in any order of summation."""

from math import ceil, log2
from operator import attrgetter

import numpy as np

from pytest_gemm.model.activations import activation_named
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import ArrayShape, ceil_div
from pytest_gemm.ops.data.draw import Draw, DrawnFactors
from pytest_gemm.ops.data.exact import visible_length
from pytest_gemm.ops.problem import Rule

# The variants of the selectors and of "products" say where the exponents lie.
_EXPONENT_RANGES = FAR_APART, FLAT, NEAR, ALL_TINY, ALL_HUGE = range(5)
# The variants of "cancelling" say which part of a complex anchor holds the values.
IN_REAL_PART, IN_IMAGINARY_PART = range(2)

_NEAR_EXPONENT = 3
_HEADROOM_BITS = 4  # between the largest product and overflow


def selector(draw: Draw, role: str) -> DrawnFactors:
    """Draw full significands in one factor, and powers of two that select them in the other.

    Most outputs have a single product, so they show how many bits of that factor the kernel keeps.
    """
    factoring, dtype = draw.factoring, getattr(draw.arithmetic.dtypes, role)
    bits = draw.case.bits or draw.arithmetic.multiplied_bits(dtype)
    # The positions are drawn first, so that every width and variant selects the same elements.
    if role == factoring.anchor_role:
        selected = draw.one_per_output(np.ones(factoring.rest))
        partner = selected * _signed_powers(draw, (factoring.rest,))
        anchor = _full_significands(draw, draw.anchor_shape, bits, dtype.is_unsigned)
    else:
        selected = draw.one_per_lane(np.ones(factoring.lanes))
        anchor = selected * _signed_powers(draw, (factoring.lanes, 1, 1))
        partner = _full_significands(draw, draw.partner_shape, bits, dtype.is_unsigned)
    return DrawnFactors(anchor, partner, Rule.SELECTED, addend=np.zeros)


def products(draw: Draw) -> DrawnFactors:
    """Draw a single product for most outputs, with full significands in both factors."""
    anchor_bits, partner_bits = map(draw.arithmetic.multiplied_bits, draw.factor_dtypes)
    partner = draw.one_per_output(_full_significands(draw, (draw.factoring.rest,), partner_bits))
    anchor = _full_significands(draw, draw.anchor_shape, anchor_bits)
    return DrawnFactors(anchor, partner, Rule.SPARSE, addend=np.zeros)


def addend_selector(draw: Draw) -> DrawnFactors:
    """Draw full significands in C or the bias, to be added to a product that is zero."""
    arithmetic = draw.arithmetic
    dtypes = (addend.dtype(arithmetic.dtypes) for addend in draw.addends)
    narrowest = min(dtypes, key=attrgetter("bits"))
    sign_bits = 1 if narrowest.is_unsigned and not arithmetic.wraps else 0  # of the accumulator
    bits = draw.case.bits or min(narrowest.bits, arithmetic.accumulate.bits - sign_bits)
    return DrawnFactors(
        np.zeros(draw.anchor_shape),
        np.ones(draw.partner_shape),
        Rule.SELECTED,
        addend=lambda shape: _full_significands(draw, shape, bits, narrowest.is_unsigned),
    )


def _powers_of_two(draw: Draw, shape: ArrayShape) -> Array:
    """Return random powers of two, from the range of exponents that the variant names."""
    arithmetic = draw.arithmetic
    operand_low, operand_high = arithmetic.operand_exponents
    product_low, product_high = arithmetic.product_exponents
    product_high = min(product_high, arithmetic.dtypes.c.precision.max_exponent) - _HEADROOM_BITS
    low, high = max(operand_low, ceil_div(product_low, 2)), min(operand_high - 1, product_high // 2)
    must_be_flat = arithmetic.normwise or _may_saturate(draw)
    first, last = {
        FAR_APART: (low, high),
        FLAT: (0, 0),
        NEAR: (max(low, -_NEAR_EXPONENT), min(high, _NEAR_EXPONENT)),
        ALL_TINY: (low, low),
        ALL_HUGE: (high, high),
    }[FLAT if must_be_flat else draw.case.variant % len(_EXPONENT_RANGES)]
    # A separate random stream keeps all other draws the same, whatever the range is.
    exponents = draw.rng.spawn(1)[0].integers(first, last + 1, shape, np.int32)
    return np.asarray(np.ldexp(1.0, exponents))


def _may_saturate(draw: Draw) -> bool:
    """Return whether the kernel has an activation that may hide every sum that is far from 1."""
    name = draw.arithmetic.activation
    return name is not None and activation_named(name).slope is None


def _full_significands(
    draw: Draw, shape: ArrayShape, bits: int, is_unsigned: bool = False
) -> Array:
    """Return random floats that need exactly `bits` bits, or integers from a range that wide."""
    if draw.arithmetic.is_integer:
        lowest = 0 if is_unsigned else -(2 ** (bits - 1))
        return draw.rng.integers(lowest, lowest + 2**bits - 1, shape, endpoint=True)

    def significands() -> Array:
        # They are cut from 53 random bits, so that probes of every width share their leading bits.
        odd = draw.rng.integers(2**52, 2**53, shape) >> (53 - bits) | 1
        return np.asarray(odd * draw.signs(shape) * 2.0 ** (1 - bits))

    return np.asarray(draw.real_or_complex(significands) * _powers_of_two(draw, shape))


def _signed_powers(draw: Draw, shape: ArrayShape) -> Array:
    """Return random values by which a multiplication is exact."""
    if draw.arithmetic.is_integer:
        return np.ones(shape, np.int64)
    powers = draw.signs(shape) * _powers_of_two(draw, shape)
    phases = draw.rng.choice([1, 1j], shape) if draw.arithmetic.is_complex else 1
    return np.asarray(powers * phases)


def cancelling(draw: Draw, control: bool = False) -> DrawnFactors | None:
    """Draw sums in which two large products cancel, among small ones of ±1 unit.

    The large products are 2^(bits - 1) units. An accumulator with `bits` bits holds every partial
    sum, and a narrower one loses the small products that it adds between the large ones.

    In a narrow dtype the anchor alone may not span both magnitudes. The partner then *lifts* some
    positions by a power of two, and only those positions may hold the large products.

    The `control` is the same data without the large magnitude in the anchor. A kernel that fails
    the control too has some other bug than a narrow accumulator.
    """
    arithmetic, factoring = draw.arithmetic, draw.factoring
    operand_low, operand_high = arithmetic.operand_exponents
    product_low, product_high = arithmetic.product_exponents
    operand_high -= _alpha_bits(draw)
    product_high -= 2 * _alpha_bits(draw)
    bits = min(draw.case.bits or arithmetic.accumulate.bits, product_high - product_low + 1)
    lift = max(bits - 1 - (operand_high - operand_low), 0)
    anchor_span = bits - 1 - lift  # from its small values to its large ones, as an exponent
    is_lifted = _lifted_positions(draw) if lift else np.ones(factoring.shared, bool)
    large_positions = np.flatnonzero(np.repeat(is_lifted, factoring.inner))
    if factoring.length < 3 or len(large_positions) < 2 or (lift and is_lifted.all()):
        return None

    max_small_products = min(2 ** (bits - 1) - 2, visible_length(draw))
    anchor = draw.thinned(draw.signs(draw.anchor_shape).astype(np.float64), max_small_products)
    if lift:
        anchor[:, is_lifted] = 0
    anchor = _with_cancelling_pairs(draw, anchor, large_positions, 0 if control else anchor_span)

    # Choose the unit so that nothing overflows, and share its exponent between the factors.
    unit_exponent = min(product_high - (bits - 1), 0)
    anchor_exponent = min(max(unit_exponent, operand_low), operand_high - anchor_span)
    partner_exponents = unit_exponent - anchor_exponent + np.where(is_lifted, lift, 0)[:, None]
    is_imaginary = arithmetic.is_complex and draw.case.variant % 2 == IN_IMAGINARY_PART
    addend_size = 2.0**unit_exponent if bits > 2 and unit_exponent >= operand_low else 0.0
    return DrawnFactors(
        anchor * 2.0**anchor_exponent * (1j if is_imaginary else 1),
        np.ones(draw.partner_shape) * 2.0**partner_exponents,
        addend=lambda shape: draw.signs(shape) * addend_size,
    )


def _lifted_positions(draw: Draw) -> Array:
    """Return a random mask of the shared positions, with both ends in it and the middle not.

    A regular pattern would let a kernel keep large and small products in separate accumulators.
    """
    shared = draw.factoring.shared
    is_lifted = draw.rng.spawn(1)[0].random(shared) < 0.5
    is_lifted[[0, -1]] = True
    is_lifted[shared // 2] = shared == 1
    return is_lifted


def _with_cancelling_pairs(draw: Draw, anchor: Array, positions: Array, exponent: int) -> Array:
    """Put ±2^exponent at two of these positions in each lane, as often close together as far."""
    lanes, count = draw.factoring.lanes, len(positions)
    first = draw.positions(lanes, count)
    distance = (2.0 ** draw.rng.uniform(0, np.log2(count), lanes)).astype(int)
    second = (first + np.clip(distance, 1, count - 1) * draw.signs((lanes,))) % count
    large = draw.signs((lanes,)) * 2.0**exponent
    by_lane = anchor.reshape(lanes, -1)
    # The first lane leaves nothing to chance: its pair encloses small products of one sign.
    first[0], second[0] = 0, count - 1
    by_lane[0] = np.abs(by_lane[0]) * np.sign(large[0])
    by_lane[np.arange(lanes), positions[first]] = large
    by_lane[np.arange(lanes), positions[second]] = -large
    return by_lane.reshape(draw.anchor_shape)


def _alpha_bits(draw: Draw) -> int:
    """Return the range of exponents to leave free, since a kernel may fold alpha into an input."""
    return ceil(log2(max(abs(draw.case.alpha), 1)))


def ties(draw: Draw) -> DrawnFactors | None:
    """Draw exact sums on and beside the midpoints between neighbouring values of the output dtype.

    Each sum has up to four products: a value that the output holds, half of that value's ulp, a
    nudge of -1, 0 or 1 unit, and a whole ulp or nothing, which makes the last bit odd or even.
    """
    arithmetic, rng = draw.arithmetic, draw.rng
    lanes, length = draw.factoring.lanes, draw.factoring.length
    output = arithmetic.dtypes.c.precision
    low = max(arithmetic.operand_exponents[0], output.min_exponent)
    high = min(arithmetic.operand_exponents[1], output.max_exponent) - 1 - _alpha_bits(draw)
    spare_bits = min(arithmetic.accumulate.bits - 2, high - low) - output.bits
    if spare_bits < 1 or length < 2:
        return None
    half_ulp = 2.0 ** rng.integers(1, spare_bits + 1, lanes)
    bits = min(arithmetic.multiply.bits, output.bits)
    significand = rng.integers(2 ** (bits - 1), 2**bits, lanes) * 2.0 ** (1 - bits)
    nudge = rng.integers(-1, 2, lanes)
    ulp_or_zero = 2 * half_ulp * rng.integers(0, 2, lanes)
    parts = [significand * half_ulp * 2.0**output.bits, half_ulp, nudge, ulp_or_zero][:length]
    anchor = np.zeros((lanes, length))
    start = draw.positions(lanes, length)
    for index, part in enumerate(parts):
        anchor[np.arange(lanes), (start + index * (length // len(parts))) % length] = part
    anchor *= draw.signs((lanes, 1)) * 2.0 ** min(high - output.bits - spare_bits, 0)
    return DrawnFactors(
        anchor.reshape(draw.anchor_shape), np.ones(draw.partner_shape), addend=np.zeros
    )
