"""The operands, the accumulator and the output keep their declared bits, on every code path."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.ops.data import REAL, SELECTORS
from pytest_gemm.ops.data.exact import EXTREMES, SCALINGS
from pytest_gemm.ops.data.probes import FLAT, IN_IMAGINARY_PART
from pytest_gemm.suite.requirement import required

from .paths import paths

F32_BITS = 24
TINY_EXPONENT = -30


def _has_a_componentwise_bound(plan: Plan) -> bool:
    """Return whether the dtype is floating-point, and each output has its own error bound."""
    return not plan.arithmetic.is_integer and not plan.arithmetic.normwise


@required
def test_operands_keep_their_bits(plan: Plan) -> Iterator[Case]:
    """An element that is multiplied by a power of two, and added to zeros, keeps every bit."""
    if plan.arithmetic.is_integer:
        return
    for path in paths(plan):
        for data in SELECTORS:
            yield path.but(data=data)
        if path.beta or path.given:
            yield path.but(data="selector-c")


@required
def test_products_keep_their_bits(plan: Plan) -> Iterator[Case]:
    """The product of two full significands is as accurate as the accumulator allows."""
    if _has_a_componentwise_bound(plan):
        for path in paths(plan):
            yield path.but(data="products", variant=FLAT)


@required
def test_accumulator_keeps_its_bits(plan: Plan) -> Iterator[Case]:
    """Small products are not lost beside large ones that cancel, and long sums stay exact."""
    if _has_a_componentwise_bound(plan):
        for path in paths(plan):
            yield path.but(data="cancelling")
            if plan.arithmetic.is_complex:
                yield path.but(data="cancelling", variant=IN_IMAGINARY_PART)
        for shape, data in product(plan.shapes.of("long-sums"), ("ones", "halves")):
            yield plan.cases.at(shape, data=data)


@required
def test_small_values_beside_large_ones(plan: Plan) -> Iterator[Case]:
    """Small values keep their bits beside large ones, which one scale per matrix would prevent."""
    if _has_a_componentwise_bound(plan):
        for shape, scaling in product(plan.shapes.of("paths"), SCALINGS):
            yield plan.cases.at(shape, data="scaled", variant=scaling)


@required
def test_output_is_rounded_as_declared(plan: Plan) -> Iterator[Case]:
    """Sums at and near a tie are rounded once to a narrower output, in the declared mode."""
    is_narrow = plan.dtypes.c.bits < plan.arithmetic.accumulate.bits
    if _has_a_componentwise_bound(plan) and is_narrow and not plan.arithmetic.activation_rounds:
        for path in paths(plan):
            yield path.but(data="ties")


@required
def test_real_data_is_within_the_bound(plan: Plan) -> Iterator[Case]:
    """On data like that of real programs, every output is within the proven error bound."""
    if plan.arithmetic.is_integer:
        return
    for shape, data in product(plan.shapes.of("paths", "long-sums"), REAL):
        yield plan.cases.at(shape, data=data)
    for shape in plan.shapes.of("mixed"):
        yield from plan.cases.with_each_optional(plan.cases.at(shape, data="normal"))
        for scalar in _precise_scalars(plan):
            yield plan.cases.at(shape, data="positive", alpha=scalar)
            yield plan.cases.at(shape, data="positive", beta=scalar)
            yield plan.cases.at(shape, data="positive", alpha=scalar, beta=scalar)


def _precise_scalars(plan: Plan) -> Iterator[complex]:
    """Yield values of alpha and beta that show whether the kernel rounds its scalars."""
    dtype, arithmetic = plan.dtypes.a, plan.arithmetic
    if dtype.bits < F32_BITS:
        yield -1.25  # It is exact in every dtype, since a narrow kernel may round its scalars.
        return
    # This value uses every bit, which shows a `float alpha` in a routine for doubles.
    every_bit = complex(np.array(-1.3 + 0.7j if dtype.is_complex else -1.3, dtype.numpy))
    yield every_bit.real
    if dtype.is_complex:
        yield every_bit
    # These two show a fast path that is taken for values that are only close to 1 or to 0.
    yield 1 + 2.0 ** (7 - dtype.bits)
    lowest_exponent = max(arithmetic.operand_exponents[0], arithmetic.product_exponents[0])
    if lowest_exponent < 2 * TINY_EXPONENT:
        yield 2.0**TINY_EXPONENT


@required
def test_integer_extremes(plan: Plan) -> Iterator[Case]:
    """Integers are exact over their whole range, in large sums, and with a large C or bias."""
    if not plan.arithmetic.is_integer:
        return
    for path, extreme in product(paths(plan), EXTREMES):
        if plan.arithmetic.wraps or path.alpha == 1:
            yield path.but(data="extremes", variant=extreme)
    for path in paths(plan):
        if path.beta or path.given:
            yield path.but(data="selector-c")
