"""Which part of the arithmetic is narrower than declared."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_gemm.diagnosis.inquiry import Inquiry, mismatch_in
from pytest_gemm.fingerprint import widths
from pytest_gemm.model.case import ONCE, OUTPUT, Case
from pytest_gemm.model.formats import INNER_PRECISIONS, Precision
from pytest_gemm.numerics.bounds import fewest_operand_bits
from pytest_gemm.numerics.rounding import magnitude, round_to, widened
from pytest_gemm.ops.data import PLAIN
from pytest_gemm.ops.data.probes import ALL_TINY, FLAT
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.wording import describe_layouts

_VERBS = {"nearest_even": "rounded", "nearest_away": "rounded", "toward_zero": "truncated"}
_FEWEST_TERMS = 8  # with fewer, a narrow accumulator or narrow operands could look the same


@dataclass(frozen=True)
class Shortfall:
    key: str  # the declaration key that covers it
    value: Any
    explanation: Explanation
    witness: Case | None = None  # a probe that shows it more plainly


def shortfall(inquiry: Inquiry) -> Shortfall | None:
    """Measure the path of the failing case. None unless what is found accounts for the failure."""
    session, case = inquiry.session, inquiry.case
    if case.scenario != ONCE and not (case.aliasing and case.aliasing.role != OUTPUT):
        return None
    if message := _of_result(inquiry):
        # A probe of one term sees this as narrow operands, so the two are one cause.
        return Shortfall("multiply", None, Explanation(message))
    found = _of_output(inquiry) or _of_widths(inquiry)
    if found and case.data in PLAIN:
        covered = session.declaring(**{found.key: found.value}).run(case)
        return None if covered.failed else found
    return found


def _of_output(inquiry: Inquiry) -> Shortfall | None:
    arithmetic = inquiry.plan.arithmetic
    if arithmetic.is_integer or arithmetic.formats.c.bits >= arithmetic.accumulate.bits:
        return None
    other = "toward_zero" if arithmetic.rounding == "nearest_even" else "nearest_even"
    session = inquiry.session.declaring(rounding=other)
    if inquiry.case.data not in (*PLAIN, "ties") or not session.passes(inquiry.case):
        return None
    how = "truncated, not rounded to nearest" if other == "toward_zero" else "rounded to nearest"
    return Shortfall("rounding", other, Explanation(f"the output is {how}", f"rounding={other}"))


def _of_widths(inquiry: Inquiry) -> Shortfall | None:
    session, arithmetic = inquiry.session, inquiry.plan.arithmetic
    path = inquiry.case.but(alpha=1, variant=0, bits=0, scenario=ONCE)
    ceilings = widths.ceilings(session)
    required = widths.Widths(
        min(ceilings.operand_bits, arithmetic.multiply.bits),
        min(ceilings.accumulator_bits, arithmetic.accumulate.bits),
    )
    try:
        seen = widths.narrowed(session, path, required)
    except widths.Unobservable:
        return None
    if not seen.componentwise:
        return None if arithmetic.normwise else _of_scales(inquiry, path)
    fewer_operand_bits = seen.operand_bits < min(
        required.operand_bits, fewest_operand_bits(arithmetic)
    )
    if seen.accumulator_bits < required.accumulator_bits and not arithmetic.normwise:
        return _of_accumulator(inquiry, path, seen.accumulator_bits)
    if arithmetic.is_curved and seen.operand_bits >= arithmetic.result_bits:
        return None  # the activation hides how many are kept
    if fewer_operand_bits or not seen.full_range:
        return _of_operands(inquiry, path, seen, fewer_operand_bits)
    return None


def _of_scales(inquiry: Inquiry, path: Case) -> Shortfall:
    message = "errors follow the largest elements of the operands, so it is not componentwise"
    covers = inquiry.session.declaring(accuracy="normwise").passes(path.but(data="selector-a"))
    explanation = Explanation(message, "accuracy=normwise" if covers else "")
    return Shortfall("accuracy", "normwise", explanation)


def _of_accumulator(inquiry: Inquiry, path: Case, bits: int) -> Shortfall:
    arithmetic = inquiry.plan.arithmetic
    name = next(
        (name for name in ("f32", "f16", "bf16") if INNER_PRECISIONS[name].bits == bits), None
    )
    if arithmetic.is_integer and name != "f32":
        name = None
    width = f"{name} ({bits} bits)" if name else f"{bits} bits"
    message = f"sums are kept in {width}, where {arithmetic.accumulate.bits} are required"
    witness = None if arithmetic.is_integer else path.but(data="cancelling", bits=bits + 1)
    explanation = Explanation(message, f"accumulate={name or bits}")
    return Shortfall(
        "accumulate", INNER_PRECISIONS.get(name or "", Precision(bits)), explanation, witness
    )


def _of_operands(
    inquiry: Inquiry, path: Case, seen: widths.Widths, fewer_bits: bool
) -> Shortfall | None:
    bits, required = seen.operand_bits, inquiry.plan.arithmetic.multiply.bits
    named = (
        name
        for name, precision in INNER_PRECISIONS.items()
        if precision.bits == bits and (precision.max_exponent > 100) == seen.full_range
    )
    name = None if inquiry.plan.arithmetic.is_integer else next(named, None)
    if name and INNER_PRECISIONS[name] == inquiry.plan.arithmetic.multiply:
        return None  # they are in that format already, so the loss comes later
    if not fewer_bits and not name:
        loses_small = any(map(inquiry.failure, widths.selectors(path, ALL_TINY, bits)))
        message = "very small operands are lost" if loses_small else "very large operands are lost"
        return Shortfall("multiply", Precision(bits, -14, 15), Explanation(message))
    probes = widths.selectors(path, FLAT, 0)
    failures = {
        role: inquiry.failure(probe)
        for role, probe in zip(inquiry.plan.operation.operands.factors, probes, strict=True)
    }
    labels = {role: operand.label for role, operand in inquiry.plan.operation.operands.items()}
    narrow = {labels[role]: failure.case for role, failure in failures.items() if failure}
    subject = f"{next(iter(narrow))} is" if len(narrow) == 1 else "operands are"
    witness = next(iter(narrow.values()), None)
    verb = _how_shortened(inquiry, witness, bits) if witness else "reduced"
    width = f"{name} ({bits} bits)" if name else f"{bits} bits"
    demand = f", where {required} are required" if fewer_bits else ""
    explanation = Explanation(f"{subject} {verb} to {width}{demand}", f"multiply={name or bits}")
    return Shortfall(
        "multiply", INNER_PRECISIONS.get(name or "", Precision(bits)), explanation, witness
    )


def _how_shortened(inquiry: Inquiry, probe: Case, bits: int) -> str:
    """Replay the probe on operands that were shortened beforehand."""
    mismatch = mismatch_in(inquiry.session.run(probe))
    if mismatch and not inquiry.plan.arithmetic.is_integer:
        operands = {
            role: widened(mismatch.problem.operands[role])
            for role in inquiry.plan.operation.operands.factors
        }
        for mode, verb in _VERBS.items():
            short = {role: round_to(one, Precision(bits), mode) for role, one in operands.items()}
            if mismatch.fits_operands(**short):
                return verb
    return "reduced"


def _of_integer_sums(inquiry: Inquiry, found: Shortfall) -> Explanation:
    """Large sums also fail when an operand is clamped, so the values must show the width."""
    mismatch = mismatch_in(inquiry.outcome)
    assert mismatch
    got, right = mismatch.wrong_values, mismatch.expectation.value[mismatch.wrong]
    bits = found.value.bits + 1  # with the sign
    if np.isin(got, (-(2**15), 2**15 - 1)).all():
        return Explanation("sums of products saturate at 16 bits")
    if not ((got - right) % 2**bits).any():
        return replace(found.explanation, message=f"sums wrap around at {bits} bits")
    if found.value == INNER_PRECISIONS["f32"] and (got.astype(np.float32) == got).all():
        return found.explanation
    return Explanation("it is wrong on large integers, and right on small ones")


def explain(inquiry: Inquiry, found: Shortfall) -> Explanation:
    """With the axis of the sum and the layout, where the loss is particular to them."""
    plan, case = inquiry.plan, inquiry.case
    if plan.arithmetic.is_integer and found.key == "accumulate":
        found = replace(found, explanation=_of_integer_sums(inquiry, found))
    words = [found.explanation.message]
    axes = plan.operation.contraction.sum_axes(case.shape)
    long_axes = [name for name, length in axes.items() if length > 1]
    if found.key == "accumulate" and len(axes) > 1 and len(long_axes) == 1:
        words.append(f"along the {long_axes[0]} axis")
    others = (
        case.laid_out(
            {role: one.layouts[role] for role in inquiry.plan.operation.operands.factors}
        ).with_all(placement="inside")
        for one in plan.cases.in_each_order(case.shape)
    )
    if any(inquiry.may_try(one) and inquiry.session.passes(one) for one in others):
        all_alike = (
            len(
                {
                    one
                    for role, one in plan.layouts.passed(case).items()
                    if role in plan.layouts.strided_roles
                }
            )
            == 1
        )
        words.append(f"with {describe_layouts(plan, case)}{' operands' if all_alike else ''}")
    return replace(found.explanation, message=", ".join(words))


def _of_result(inquiry: Inquiry) -> str | None:
    """A right sum that passes through a narrower format than the array it is returned in."""
    plan = inquiry.plan
    shapes = [
        one
        for one in plan.shapes.of("mixed")
        if plan.operation.counts.sum_length(one) >= _FEWEST_TERMS
    ]
    if plan.arithmetic.is_integer or not shapes:
        return None
    control = inquiry.case.but(shape=shapes[0], data="normal", variant=0, bits=0, scenario=ONCE)
    for name in ("bf16", "f16", "f32"):
        narrow = INNER_PRECISIONS[name]
        fits = narrow.bits < plan.formats.c.bits and _is_rounded(inquiry.outcome, narrow)
        if fits and _is_rounded(inquiry.failure(control), narrow):
            return f"the result passes through {name} ({narrow.bits} bits)"
    return None


def _is_rounded(outcome: Outcome | None, narrow: Precision) -> bool:
    if outcome is None or outcome.result is None or outcome.expectation is None:
        return False
    got, expected = widened(outcome.result), outcome.expectation
    allowed = expected.tolerance + 2 * narrow.roundoff * magnitude(expected.value)
    with np.errstate(invalid="ignore"):
        return bool((round_to(got, narrow) == got).all() and (expected.error(got) <= allowed).all())


def of_products(inquiry: Inquiry) -> str | None:
    """For a path on which each operand alone keeps its bits."""
    path = inquiry.case.but(alpha=1, variant=FLAT, bits=0)
    failure = inquiry.failure(path.but(data="products"))
    if failure is None or failure.expectation is None:
        return None
    if not all(map(inquiry.session.passes, widths.selectors(path, FLAT, 0))):
        return None
    return "products lose bits, although each operand is kept whole"
