"""The generators of test data for factors that are stored as plain values.

Most of the data is *exact*: small integers, so small that Σ|a||b| fits the accumulator. Every
order of summation then gives the same sum, and a single lost, doubled or misplaced product shows
with no tolerance at all. The *probes* ask one question each about precision, and the *real* data
is judged by a proven bound. Each generator fills the anchor and the partner of a `Factoring`, so
the same code serves every operation.

Some generators have several forms, among which `Case.variant` picks. Each module names its own.
"""

from collections.abc import Callable
from functools import partial
from math import inf, nan
from operator import attrgetter

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import FACTORS, OUTPUT, Case
from pytest_gemm.model.dtypes import F32_INTEGER_LIMIT
from pytest_gemm.ops.data import activated, exact, probes, real, special, structured
from pytest_gemm.ops.data.assembly import from_factors
from pytest_gemm.ops.data.draw import Draw, DrawnFactors
from pytest_gemm.ops.data.structured import STRUCTURED as STRUCTURED
from pytest_gemm.ops.data.wide import wide
from pytest_gemm.ops.epilogue.activation import ACTIVATION_DATA
from pytest_gemm.ops.operation import Generator, Operation
from pytest_gemm.ops.problem import Problem

SPECIAL_VALUES = "special-values"


def _generator(
    draw_factors: Callable[[Draw], DrawnFactors | None],
    description: str,
    role: str = "",
    *,
    kind: str = "precision",
    is_integer: bool = False,
    largest: int | None = None,
    keeps_magnitudes: bool = False,
) -> Generator:
    """Return the generator that makes a problem of what `draw_factors` draws.

    `largest` bounds the elements of integer data that has no wide values among its small ones.
    `keeps_magnitudes` is for data whose sizes are its point, so that it is never scaled to suit an
    activation.
    """

    def generate(
        operation: Operation, case: Case, arithmetic: Arithmetic, rng: np.random.Generator
    ) -> Problem | None:
        factorings = operation.contraction.factorings(case.shape)
        # Each lane is one more place for a probe. Data for large shapes saves the transposition.
        is_for_large_shapes = is_integer and largest is None
        factoring = (
            factorings[0] if is_for_large_shapes else max(factorings, key=attrgetter("lanes"))
        )
        draw = Draw(operation, case, arithmetic, factoring, rng)
        if (factors := draw_factors(draw)) is None:
            return None
        problem = from_factors(draw, factors, keeps_magnitudes)
        if is_integer and not (arithmetic.is_integer or operation.operands.encoded):
            largest_sum = arithmetic.exact_sum_limit
            if largest:
                length = factoring.length * (4 if arithmetic.is_complex else 1)
                largest_sum = min(largest**2 * length, largest_sum)
            problem.has_small_integers = largest_sum < F32_INTEGER_LIMIT
        return problem

    return Generator(generate, description, role, kind, is_integer)


_plain = partial(_generator, kind="", is_integer=True, largest=exact.LARGEST)
_pattern = partial(_generator, kind="data", is_integer=True)
_special = partial(_generator, kind=SPECIAL_VALUES)
_unscaled = partial(_generator, keeps_magnitudes=True)

PLAIN = {"integers": _plain(exact.integers, ""), "ones": _plain(exact.ones, "all ones")}
REAL = {
    "normal": _generator(real.normal, "normal data"),
    "positive": _generator(real.positive, "positive data"),
    "constant": _generator(real.constant, "constant data"),
    "widely-scaled": _generator(real.widely_scaled, "widely-scaled data"),
    "ill-conditioned": _generator(real.ill_conditioned, "ill-conditioned data"),
}
SUBNORMAL = {
    "subnormal-inputs": _unscaled(
        special.subnormal_inputs, "subnormal operands", kind=SPECIAL_VALUES
    ),
    "subnormal-outputs": _unscaled(
        special.subnormal_outputs, "subnormal results", kind=SPECIAL_VALUES
    ),
}
NON_FINITE = {
    f"{value}-{role}": _special(
        partial(special.non_finite, role=role, value=value), description, role
    )
    for value, description in ((nan, "NaN in {}"), (inf, "Inf in {}"))
    for role in (*FACTORS, OUTPUT)
}
SELECTORS = {
    f"selector-{role}": _unscaled(
        partial(probes.selector, role=role), "full significands in {}", role
    )
    for role in FACTORS
}

GENERATORS = {
    **PLAIN,
    **REAL,
    **SUBNORMAL,
    **NON_FINITE,
    **SELECTORS,
    "zero-times-nan": _special(special.zero_times_nan, "NaN times zeros"),
    "overflow": _unscaled(special.overflow, "a sum past the output's range", kind=SPECIAL_VALUES),
    "selector-c": _unscaled(probes.addend_selector, "full significands in {}", OUTPUT),
    "wide": _generator(wide, "small integers around a few wide ones", is_integer=True),
    "sparse": _pattern(structured.sparse, "a sparse operand with skewed rows"),
    "zero-blocks": _pattern(structured.zero_blocks, "an operand with blocks of zeros"),
    "repeated-rows": _pattern(structured.repeated_rows, "an operand with nearly equal rows"),
    "triangular": _pattern(structured.triangular, "a triangular or diagonal operand"),
    "far-from-one": _unscaled(structured.far_from_one, "operands that are all tiny or all huge"),
    ACTIVATION_DATA: _unscaled(
        activated.whole_range, "sums from all of the activation's range", kind="activation"
    ),
    "signs": _generator(exact.signs, "signs data"),
    "noise": _generator(real.noise, "noise data"),
    "halves": _generator(exact.halves, "a sum that climbs and then cancels"),
    "scaled": _unscaled(exact.scaled, "integers scaled far apart"),
    "extremes": _generator(exact.extremes, "extreme integers"),
    "products": _generator(probes.products, "one product with full significands in both factors"),
    "cancelling": _generator(probes.cancelling, "large products that cancel around small ones"),
    "cancelling-control": _generator(
        partial(probes.cancelling, control=True), "small products alone"
    ),
    "ties": _generator(probes.ties, "sums beside and on rounding ties"),
}
