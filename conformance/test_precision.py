"""Operands, accumulator and output keep the bits that were declared, on every path."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.ops.data import REAL, SELECTORS
from pytest_gemm.ops.data.probes import FLAT
from pytest_gemm.suite.requirement import required

from .paths import paths


def _componentwise_floats(plan: Plan) -> bool:
    return not plan.arithmetic.is_integer and not plan.arithmetic.normwise


@required
def test_operands_keep_their_bits(plan: Plan) -> Iterator[Case]:
    """Full significands come back whole when powers of two pick them out one at a time."""
    if plan.arithmetic.is_integer:
        return
    for path in paths(plan):
        yield from (path.but(data=data) for data in SELECTORS)
        if path.beta or path.given:
            yield path.but(data="selector-c")


@required
def test_products_keep_their_bits(plan: Plan) -> Iterator[Case]:
    """The product of two full significands is as close as the accumulator allows."""
    if _componentwise_floats(plan):
        yield from (path.but(data="products", variant=FLAT) for path in paths(plan))


@required
def test_accumulator_keeps_its_bits(plan: Plan) -> Iterator[Case]:
    """Small terms survive beside large ones that cancel, and long sums stay exact."""
    if _componentwise_floats(plan):
        for path in paths(plan):
            yield path.but(data="cancelling")
            if plan.arithmetic.is_complex:
                yield path.but(data="cancelling", variant=1)
        for shape, data in product(plan.shapes.of("long-sums"), ("ones", "halves")):
            yield plan.cases.at(shape, data=data)


@required
def test_small_values_beside_large_ones(plan: Plan) -> Iterator[Case]:
    """Small values keep their bits beside large ones. One scale for a matrix would lose them."""
    if _componentwise_floats(plan):
        for shape, along_the_sum in product(plan.shapes.of("paths"), (0, 1)):
            yield plan.cases.at(shape, data="scaled", variant=along_the_sum)


@required
def test_output_is_rounded_as_declared(plan: Plan) -> Iterator[Case]:
    """Sums on and beside a tie reach a narrow output by one rounding, of the declared kind."""
    is_narrow = plan.formats.c.bits < plan.arithmetic.accumulate.bits
    if _componentwise_floats(plan) and is_narrow and not plan.arithmetic.is_curved:
        yield from (path.but(data="ties") for path in paths(plan))


@required
def test_real_data_is_within_the_bound(plan: Plan) -> Iterator[Case]:
    """On data like that of real programs, every output lies within the proven bound."""
    if plan.arithmetic.is_integer:
        return
    for shape, data in product(plan.shapes.of("paths", "long-sums"), REAL):
        yield plan.cases.at(shape, data=data)
    for shape in plan.shapes.of("mixed"):
        yield from plan.cases.with_each_optional(plan.cases.at(shape, data="normal"))
        for scalar in _delicate_scalars(plan):
            yield plan.cases.at(shape, data="positive", alpha=scalar)
            yield plan.cases.at(shape, data="positive", beta=scalar)
            yield plan.cases.at(shape, data="positive", alpha=scalar, beta=scalar)


def _delicate_scalars(plan: Plan) -> Iterator[complex]:
    """They show a float alpha in a double routine, and a fast path for values close to 1 or 0."""
    stored = plan.formats.a
    if stored.bits < 24:
        yield -1.25
        return
    every_bit = complex(np.array(-1.3 + 0.7j if stored.is_complex else -1.3, stored.dtype))
    yield from (every_bit.real, every_bit) if stored.is_complex else (every_bit.real,)
    yield 1 + 2.0 ** (7 - stored.bits)
    if max(plan.arithmetic.operand_exponents[0], plan.arithmetic.product_exponents[0]) < -60:
        yield 2.0**-30


@required
def test_integer_extremes(plan: Plan) -> Iterator[Case]:
    """Integers are exact over their whole range, in large sums, and beside a large C or bias."""
    if plan.arithmetic.is_integer:
        for path, form in product(paths(plan), range(4)):
            if plan.arithmetic.wraps or path.alpha == 1:
                yield path.but(data="extremes", variant=form)
        yield from (path.but(data="selector-c") for path in paths(plan) if path.beta or path.given)
