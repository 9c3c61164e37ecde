"""Real-valued data like that of real programs. Its results are judged by the proven bound."""

from collections.abc import Callable

import numpy as np

from pytest_gemm.model.dtypes import DTYPES, Array
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.numerics.rounding import round_to
from pytest_gemm.ops.data.draw import Draw, DrawnFactors
from pytest_gemm.ops.problem import Rule

_NOISE_EXPONENT = 10  # The exponents of "noise" are within this distance of 0.


def normal(draw: Draw) -> DrawnFactors:
    return _sampled(draw, draw.rng.standard_normal)


def positive(draw: Draw) -> DrawnFactors:
    return _sampled(draw, draw.rng.random)


def constant(draw: Draw) -> DrawnFactors:
    """Draw one value everywhere, so that rounding errors share a sign and grow as K, not as √K."""
    return _sampled(draw, lambda shape: np.full(shape, 0.1))


def widely_scaled(draw: Draw) -> DrawnFactors:
    """Draw normal data whose rows and columns are scaled by powers of two that are far apart."""
    drawn = normal(draw)
    if draw.arithmetic.normwise:
        return drawn
    spread = min(-draw.arithmetic.product_exponents[0], draw.arithmetic.operand_exponents[1]) // 4
    by_lane, by_column = draw.output_scales(-spread, spread)
    anchor, partner = _representable(draw, drawn.anchor * by_lane), drawn.partner * by_column
    return DrawnFactors(anchor, _representable(draw, partner), Rule.BOUNDED, drawn.addend)


def ill_conditioned(draw: Draw) -> DrawnFactors:
    """Draw normal data in which the second half of each sum nearly cancels the first."""
    drawn = normal(draw)
    half = draw.factoring.shared // 2
    first = drawn.anchor[:, :half]
    change = draw.rng.standard_normal(first.shape) * 2.0 ** -(draw.arithmetic.stored.bits // 2)
    drawn.anchor[:, half : 2 * half] = _representable(draw, -first * (1 + change))
    drawn.partner[half : 2 * half] = drawn.partner[:half]
    return drawn


def noise(draw: Draw) -> DrawnFactors:
    """Draw products of many sizes that cancel exactly, so that a result is only rounding error.

    A change in the order of summation then shows even through a narrow output dtype.
    """
    arithmetic, shared = draw.arithmetic, draw.factoring.shared
    drawn = normal(draw)
    if shared < 2:
        return drawn
    accumulate, length_bits = arithmetic.accumulate, draw.factoring.length.bit_length()
    # Neither the sums nor the bound on their errors may come near overflow.
    for_sums = accumulate.max_exponent - length_bits - 4
    for_output = arithmetic.dtypes.c.precision.max_exponent + accumulate.bits - 2 * length_bits - 6
    low, high = arithmetic.operand_exponents
    highest = max(min(high - 2, for_sums // 2, for_output // 2, _NOISE_EXPONENT), low)
    exponents = draw.rng.integers(
        max(low, min(-_NOISE_EXPONENT, highest)), highest + 1, (shared, 1)
    )
    anchor = _representable(draw, drawn.anchor * 2.0**exponents)
    partner = _representable(draw, drawn.partner * 2.0**exponents)
    positions = draw.rng.permutation(shared)
    draw.cancel_in_pairs(anchor, partner, positions)
    anchor[:, positions[shared // 2 * 2 :]] = 0
    return DrawnFactors(anchor, partner, Rule.BOUNDED, np.zeros)


def _sampled(draw: Draw, sample: Callable[[ArrayShape], Array]) -> DrawnFactors:
    """Draw every operand from one distribution, scaled down if a long sum could overflow."""
    arithmetic = draw.arithmetic
    max_exponent = min(
        arithmetic.dtypes.c.precision.max_exponent, arithmetic.accumulate.max_exponent
    )
    scale = 2.0 ** -(max(draw.factoring.length.bit_length() - max_exponent, 0) // 2)

    def values(shape: ArrayShape) -> Array:
        return _representable(draw, draw.real_or_complex(lambda: sample(shape)) * scale)

    return DrawnFactors(values(draw.anchor_shape), values(draw.partner_shape), Rule.BOUNDED, values)


def _representable(draw: Draw, values: Array) -> Array:
    """Round values to the inputs' dtype, and keep them normal, since a kernel may flush others."""
    if np.iscomplexobj(values):
        return np.asarray(
            _representable(draw, values.real) + 1j * _representable(draw, values.imag)
        )
    low, high = draw.arithmetic.operand_exponents
    in_range = np.copysign(np.clip(np.abs(values), 2.0**low, 2.0**high), values)
    if draw.arithmetic.stored == DTYPES["f32"].precision:  # A cast is much faster.
        return np.asarray(in_range.astype(np.float32).astype(np.float64))
    return round_to(in_range, draw.arithmetic.stored)
