"""Data that asks one question about precision, and has an answer whatever the summation order."""

from math import ceil, log2
from operator import attrgetter

import numpy as np

from pytest_gemm.model.activations import activation_named
from pytest_gemm.model.formats import Array
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.data.draw import Draw, Terms
from pytest_gemm.ops.data.exact import typical_terms
from pytest_gemm.ops.problem import Rule

# The selector's variants: where its exponents lie.
FAR_APART, FLAT, NEAR, ALL_TINY, ALL_HUGE = range(5)


def selector(draw: Draw, role: str) -> Terms:
    """Full significands in one operand, each picked out by a power of two in the other."""
    factoring, stored = draw.factoring, getattr(draw.arithmetic.formats, role)
    bits = draw.case.bits or draw.arithmetic.multiplied_bits(stored)
    # The places are drawn first, so that every width and variant selects the same terms.
    if role == factoring.anchor_role:
        places = draw.one_per_output(np.ones(factoring.rest))
        partner = places * _powers(draw, (factoring.rest,))
        anchor = _filled(draw, draw.anchor_shape, bits, stored.is_unsigned)
    else:
        places = draw.one_per_lane(np.ones(factoring.lanes))
        anchor = places * _powers(draw, (factoring.lanes, 1, 1))
        partner = _filled(draw, draw.partner_shape, bits, stored.is_unsigned)
    return Terms(anchor, partner, Rule.SELECTED, addend=np.zeros)


def products(draw: Draw) -> Terms:
    """One term for most outputs, with full significands in both of its factors."""
    of_anchor, of_partner = map(draw.arithmetic.multiplied_bits, draw.operand_formats)
    partner = draw.one_per_output(_filled(draw, (draw.factoring.rest,), of_partner, False))
    anchor = _filled(draw, draw.anchor_shape, of_anchor, False)
    return Terms(anchor, partner, Rule.SPARSE, addend=np.zeros)


def addend_selector(draw: Draw) -> Terms:
    """Full significands in C or another addend, added to a product that is zero."""
    arithmetic = draw.arithmetic
    stored = min((row.dtype(arithmetic.formats) for row in draw.addends), key=attrgetter("bits"))
    sign_bit = stored.is_unsigned and not arithmetic.wraps
    bits = draw.case.bits or min(stored.bits, arithmetic.accumulate.bits - sign_bit)
    return Terms(
        np.zeros(draw.anchor_shape),
        np.ones(draw.partner_shape),
        Rule.SELECTED,
        addend=lambda shape: _filled(draw, shape, bits, stored.is_unsigned),
    )


def _scales(draw: Draw, shape: ArrayShape) -> Array:
    """Powers of two, from the range that the variant names."""
    arithmetic = draw.arithmetic
    (low, high), (lowest, highest) = arithmetic.operand_exponents, arithmetic.product_exponents
    highest = min(highest, arithmetic.formats.c.precision.max_exponent) - 4
    down, up = max(low, -(-lowest // 2)), min(high - 1, highest // 2)
    first, last = {
        FAR_APART: (down, up),
        FLAT: (0, 0),
        NEAR: (max(down, -3), min(up, 3)),
        ALL_TINY: (down, down),
        ALL_HUGE: (up, up),
    }[FLAT if arithmetic.normwise or _saturates(draw) else draw.case.variant % 5]
    # A generator of their own keeps all other draws the same, whatever the range.
    exponents = draw.rng.spawn(1)[0].integers(first, last + 1, shape, np.int32)
    return np.asarray(np.ldexp(1.0, exponents))


def _saturates(draw: Draw) -> bool:
    """Whether an activation may hide all that is far from 1."""
    name = draw.arithmetic.activation
    return name is not None and activation_named(name).slope is None


def _filled(draw: Draw, shape: ArrayShape, bits: int, unsigned: bool) -> Array:
    """Random numbers that need exactly `bits` bits."""
    if draw.arithmetic.is_integer:
        bottom = 0 if unsigned else -(2 ** (bits - 1))
        return draw.rng.integers(bottom, bottom + 2**bits - 1, shape, endpoint=True)

    def significands() -> Array:
        # Cut from a full draw, so that probes of every width use the same leading bits.
        odd = draw.rng.integers(2**52, 2**53, shape) >> (53 - bits) | 1
        return np.asarray(odd * draw.signs(shape) * 2.0 ** (1 - bits))

    return np.asarray(draw.both_parts(significands) * _scales(draw, shape))


def _powers(draw: Draw, shape: ArrayShape) -> Array:
    if draw.arithmetic.is_integer:
        return np.ones(shape, np.int64)
    powers = draw.signs(shape) * _scales(draw, shape)
    turns = draw.rng.choice([1, 1j], shape) if draw.arithmetic.is_complex else 1
    return np.asarray(powers * turns)


def cancelling(draw: Draw, control: bool = False) -> Terms | None:
    """Two large terms that cancel, among small ones that a narrow accumulator loses.

    The control has the same terms with the large ones made small: what fails it is no lack of bits.
    """
    arithmetic, factoring = draw.arithmetic, draw.factoring
    low, high = arithmetic.operand_exponents
    lowest, highest = arithmetic.product_exponents
    high, highest = high - _room_for_alpha(draw), highest - 2 * _room_for_alpha(draw)
    bits = min(draw.case.bits or arithmetic.accumulate.bits, highest - lowest + 1)
    # When the anchor alone cannot span the two sizes, the partner lifts some shared places.
    lift = max(bits - 1 - (high - low), 0)
    lifted = _lifted_places(draw) if lift else np.ones(factoring.shared, bool)
    large_places = np.flatnonzero(np.repeat(lifted, factoring.inner))
    if factoring.length < 3 or len(large_places) < 2 or (lift and lifted.all()):
        return None

    most = min(2 ** (bits - 1) - 2, typical_terms(draw))
    anchor = draw.thinned(draw.signs(draw.anchor_shape).astype(np.float64), most)
    if lift:
        anchor[:, lifted] = 0
    anchor = _with_cancelling_pairs(draw, anchor, large_places, 0 if control else bits - 1 - lift)

    unit = min(highest - (bits - 1), 0)
    anchor_unit = min(max(unit, low), high - (bits - 1 - lift))
    partner = np.ones(draw.partner_shape) * 2.0 ** (unit - anchor_unit + lift * lifted[:, None])
    turn = 1j ** (draw.case.variant % 2) if arithmetic.is_complex else 1
    in_addend = 2.0**unit if bits > 2 and unit >= low else 0.0
    return Terms(
        anchor * 2.0**anchor_unit * turn,
        partner,
        addend=lambda shape: draw.signs(shape) * in_addend,
    )


def _lifted_places(draw: Draw) -> Array:
    """At random, since a regular pattern would keep large and small in separate accumulators."""
    shared = draw.factoring.shared
    lifted = draw.rng.spawn(1)[0].random(shared) < 0.5
    lifted[[0, -1]] = True
    lifted[shared // 2] = shared == 1
    return lifted


def _with_cancelling_pairs(draw: Draw, anchor: Array, places: Array, exponent: int) -> Array:
    """Put a power of two and its negative in each lane, near each other as often as far."""
    lanes, count = draw.factoring.lanes, len(places)
    first = draw.positions(lanes, count)
    distance = (2.0 ** draw.rng.uniform(0, np.log2(count), lanes)).astype(int)
    second = (first + np.clip(distance, 1, count - 1) * draw.signs((lanes,))) % count
    large = draw.signs((lanes,)) * 2.0**exponent
    terms = anchor.reshape(lanes, -1)
    # The first lane leaves nothing to chance: its pair encloses small terms of one sign.
    first[0], second[0] = 0, count - 1
    terms[0] = np.abs(terms[0]) * np.sign(large[0])
    terms[np.arange(lanes), places[first]] = large
    terms[np.arange(lanes), places[second]] = -large
    return terms.reshape(draw.anchor_shape)


def _room_for_alpha(draw: Draw) -> int:
    """Binades to leave free, since a kernel may scale an operand before it multiplies."""
    return ceil(log2(max(abs(draw.case.alpha), 1)))


def ties(draw: Draw) -> Terms | None:
    """Exact sums on and beside the midpoints between neighbouring outputs."""
    arithmetic, rng = draw.arithmetic, draw.rng
    lanes, length = draw.factoring.lanes, draw.factoring.length
    output = arithmetic.formats.c.precision
    low = max(arithmetic.operand_exponents[0], output.min_exponent)
    high = min(arithmetic.operand_exponents[1], output.max_exponent) - 1 - _room_for_alpha(draw)
    farthest = min(arithmetic.accumulate.bits - 2, high - low) - output.bits
    if farthest < 1 or length < 2:
        return None
    # In units of the last term, which decides between two outputs when the rest is a tie.
    half = 2.0 ** rng.integers(1, farthest + 1, lanes)
    lead_bits = min(arithmetic.multiply.bits, output.bits)
    lead = rng.integers(2 ** (lead_bits - 1), 2**lead_bits, lanes) * 2.0 ** (1 - lead_bits)
    parts = [
        lead * half * 2.0**output.bits,
        half,
        rng.integers(-1, 2, lanes),
        2 * half * rng.integers(0, 2, lanes),
    ][:length]
    anchor = np.zeros((lanes, length))
    start = draw.positions(lanes, length)
    for index, part in enumerate(parts):
        anchor[np.arange(lanes), (start + index * (length // len(parts))) % length] = part
    anchor *= draw.signs((lanes, 1)) * 2.0 ** min(high - output.bits - farthest, 0)
    return Terms(anchor.reshape(draw.anchor_shape), np.ones(draw.partner_shape), addend=np.zeros)
