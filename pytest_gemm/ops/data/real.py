"""Data like that of real programs, judged by the proven bound."""

from collections.abc import Callable

import numpy as np

from pytest_gemm.model.formats import FORMATS, Array
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.numerics.rounding import round_to
from pytest_gemm.ops.data.draw import Draw, Terms
from pytest_gemm.ops.problem import Rule

_NOISE_EXPONENT = 10


def normal(draw: Draw) -> Terms:
    return _sampled(draw, draw.rng.standard_normal)


def positive(draw: Draw) -> Terms:
    return _sampled(draw, draw.rng.random)


def constant(draw: Draw) -> Terms:
    """Every rounding error has the same sign, which is what fails bounds in √K."""
    return _sampled(draw, lambda shape: np.full(shape, 0.1))


def widely_scaled(draw: Draw) -> Terms:
    terms = normal(draw)
    if draw.arithmetic.normwise:
        return terms
    spread = min(-draw.arithmetic.product_exponents[0], draw.arithmetic.operand_exponents[1]) // 4
    by_lane, by_column = draw.output_scales(-spread, spread)
    anchor, partner = _stored(draw, terms.anchor * by_lane), terms.partner * by_column
    return Terms(anchor, _stored(draw, partner), Rule.BOUNDED, terms.addend)


def ill_conditioned(draw: Draw) -> Terms:
    """The second half of each sum nearly cancels the first."""
    terms = normal(draw)
    half = draw.factoring.shared // 2
    first = terms.anchor[:, :half]
    change = draw.rng.standard_normal(first.shape) * 2.0 ** -(draw.arithmetic.stored.bits // 2)
    terms.anchor[:, half : 2 * half] = _stored(draw, -first * (1 + change))
    terms.partner[half : 2 * half] = terms.partner[:half]
    return terms


def noise(draw: Draw) -> Terms:
    """Terms of many sizes that cancel exactly, so that the result is only its rounding errors.

    Another order of summation then shows even through a narrow output.
    """
    arithmetic, shared = draw.arithmetic, draw.factoring.shared
    terms = normal(draw)
    if shared < 2:
        return terms
    accumulate, length_bits = arithmetic.accumulate, draw.factoring.length.bit_length()
    # Neither the sums nor the bound on their errors may come near overflow.
    in_sums = accumulate.max_exponent - length_bits - 4
    in_output = arithmetic.formats.c.precision.max_exponent + accumulate.bits - 2 * length_bits - 6
    low, high = arithmetic.operand_exponents
    top = max(min(high - 2, in_sums // 2, in_output // 2, _NOISE_EXPONENT), low)
    exponents = draw.rng.integers(max(low, min(-_NOISE_EXPONENT, top)), top + 1, (shared, 1))
    anchor = _stored(draw, terms.anchor * 2.0**exponents)
    partner = _stored(draw, terms.partner * 2.0**exponents)
    places = draw.rng.permutation(shared)
    draw.cancel_in_pairs(anchor, partner, places)
    anchor[:, places[shared // 2 * 2 :]] = 0
    return Terms(anchor, partner, Rule.BOUNDED, np.zeros)


def _sampled(draw: Draw, sample: Callable[[ArrayShape], Array]) -> Terms:
    arithmetic = draw.arithmetic
    top = min(arithmetic.formats.c.precision.max_exponent, arithmetic.accumulate.max_exponent)
    shrink = 2.0 ** -(max(draw.factoring.length.bit_length() - top, 0) // 2)

    def values(shape: ArrayShape) -> Array:
        return _stored(draw, draw.both_parts(lambda: sample(shape)) * shrink)

    return Terms(values(draw.anchor_shape), values(draw.partner_shape), Rule.BOUNDED, values)


def _stored(draw: Draw, values: Array) -> Array:
    """Rounded to the operands' format, and kept normal, since flushing is never a fault."""
    if np.iscomplexobj(values):
        return np.asarray(_stored(draw, values.real) + 1j * _stored(draw, values.imag))
    low, high = draw.arithmetic.operand_exponents
    in_range = np.copysign(np.clip(np.abs(values), 2.0**low, 2.0**high), values)
    if draw.arithmetic.stored == FORMATS["f32"].precision:  # the same, and much faster
        return np.asarray(in_range.astype(np.float32).astype(np.float64))
    return round_to(in_range, draw.arithmetic.stored)
