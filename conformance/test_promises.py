"""Properties that are required only of a kernel which lists them under `promises`.

The fingerprint runs the same cases on every kernel, and only reports what it observes.
"""

from collections.abc import Iterable, Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.fingerprint.widths import Unobservable
from pytest_gemm.model.case import Case
from pytest_gemm.model.results import Finding, Fingerprint
from pytest_gemm.ops.data.special import NAN_FACTORS, SUBNORMAL_FACTORS
from pytest_gemm.suite.requirement import measured, promised


def _rounding_data(plan: Plan) -> str:
    """Return the name of data whose sums depend, in their last bits, on the order of addition."""
    return "extremes" if plan.arithmetic.is_integer else "noise"


def _plain_calls(plan: Plan) -> Iterator[Case]:
    """Yield each shape in the base layout, and one small and one deep shape in every order."""
    yield from map(plan.cases.at, plan.shapes.of("mixed", "deep"))
    for shape in dict.fromkeys(plan.shapes.of("mixed")[:1] + plan.shapes.of("deep")[:1]):
        yield from plan.cases.in_each_order(shape)[1:]


def _floating_calls(plan: Plan) -> Iterable[Case]:
    """Return the plain calls, or none if the dtype is an integer."""
    return () if plan.arithmetic.is_integer else _plain_calls(plan)


@promised("deterministic")
def test_deterministic(plan: Plan) -> Iterator[Case]:
    """The same call gives the same bits each time."""
    for case in _plain_calls(plan):
        yield case.but(data=_rounding_data(plan), scenario="repeated")


@promised("batch_invariant")
def test_batch_invariant(plan: Plan) -> Iterator[Case]:
    """The first rows get the same bits in a call of their own as inside a larger batch."""
    if plan.operation.shapes.axes.batch_invariant:
        for shape in plan.shapes.of("mixed", "deep"):
            for case in plan.cases.in_each_order(shape):
                yield case.but(data=_rounding_data(plan), scenario="smaller-batch")


@promised("alpha_zero")
def test_alpha_zero(plan: Plan) -> Iterator[Case]:
    """At alpha = 0, NaN and infinity in A and B do not reach the result."""
    for case, data in product(_floating_calls(plan), ("nan-a", "nan-b", "inf-a")):
        yield case.but(data=data, alpha=0)
        yield case.but(data=data, alpha=0, beta=2, output="poison")


@promised("zero_times_nan")
def test_zero_times_nan(plan: Plan) -> Iterator[Case]:
    """Zero times NaN is NaN, so a product must not be skipped because one factor is zero."""
    for case in _floating_calls(plan):
        for factor in NAN_FACTORS:
            yield case.but(data="zero-times-nan", variant=factor)


@promised("subnormals")
def test_subnormals(plan: Plan) -> Iterator[Case]:
    """Subnormal operands and results are kept, and not flushed to zero."""
    for case in _floating_calls(plan):
        for factor in SUBNORMAL_FACTORS:
            yield case.but(data="subnormal-inputs", variant=factor)
        yield case.but(data="subnormal-outputs")


@promised("aliasing")
def test_aliasing(plan: Plan) -> Iterator[Case]:
    """The output may be the same array as A or as B."""
    for shape, scenario in product(plan.shapes.of("square"), ("output-is-a", "output-is-b")):
        yield plan.cases.at(shape, scenario=scenario, output="poison")
        yield plan.cases.at(shape, scenario=scenario, beta=1)


@promised("thread_safe")
def test_thread_safe(plan: Plan) -> Iterator[Case]:
    """A call is correct while other threads call the kernel too."""
    for shape, draw in product(plan.shapes.of("mixed", "deep", "round"), range(2)):
        yield plan.cases.at(shape, scenario="threads", draw=draw)


@measured("fma")
def test_fma(plan: Plan, fingerprint: Fingerprint) -> Finding | None:
    """Each product is added to the sum without being rounded first."""
    arithmetic = plan.arithmetic
    accumulator_bits = fingerprint.accumulator_bits or arithmetic.accumulate.bits
    products_are_exact = arithmetic.is_integer or 2 * arithmetic.multiply.bits <= accumulator_bits
    if fingerprint.fma is None and not products_are_exact:
        raise Unobservable(
            "fma is promised, but it cannot be seen with these shapes, dtypes or budget"
        )
    if fingerprint.fma is not False:
        return None
    message = "it promises fma, but rounds each product before adding it"
    return Finding("precision", message, cause="precision:fma")
