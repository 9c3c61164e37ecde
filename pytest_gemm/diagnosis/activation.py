"""Failures in which the sums are right, and what is made of them is not."""

from collections.abc import Iterator

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.inquiry import Inquiry, mismatch_in
from pytest_gemm.model.activations import ACTIVATIONS, LEAKY, leak_in
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import Array
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data.activated import variant_for
from pytest_gemm.ops.epilogue.activation import ACTIVATION_DATA
from pytest_gemm.ops.experiments import Explanation, Mismatch
from pytest_gemm.runner.wording import rerun_as_asked

_SMALL_SUM = 4  # that every format holds, so that no rounding can explain an error in it
_FEWEST_REPEATS = 8  # of sums that occur more than once


def another_is_applied(inquiry: Inquiry) -> Explanation | None:
    """One that was not declared, on every path that is tried."""
    mismatch, declared = mismatch_in(inquiry.outcome), inquiry.plan.arithmetic.activation
    if mismatch is None or inquiry.plan.arithmetic.is_complex or inquiry.plan.suffix:
        return None
    for name in (*ACTIVATIONS, *_leaky_as_in(mismatch), None):
        plan = inquiry.plan.assigning(f"activation={name}".lower())
        if name == declared or not plan.arithmetic.takes_its_activation:
            continue
        # Beyond the user's own shapes, at which every sum may happen to be positive.
        free = plan.with_any_shape
        if mismatch.fits_activation(name) and all(
            map(inquiry.session.under(free).passes, _trials(free))
        ):
            instead = f", where {declared} is declared" if declared else ""
            message = f"it applies {name or 'no activation'}{instead}"
            command = rerun_as_asked(inquiry.session.worker.target, plan.settings)
            return Explanation(message, f"activation={name}".lower(), command=command)
    return None if declared else _of_an_unknown_one(inquiry)


def _leaky_as_in(mismatch: Mismatch) -> list[str]:
    sums = np.broadcast_to(widened(mismatch.expectation.sums), mismatch.result.shape)
    slopes = widened(mismatch.result)[sums < 0] / sums[sums < 0]
    names = [f"{LEAKY}:{slope:.{digits}g}" for slope in slopes[:1] for digits in (1, 2, 3)]
    return list(filter(leak_in, dict.fromkeys(names)))


def _trials(plan: Plan) -> Iterator[Case]:
    for shape in plan.shapes.of("mixed")[:1] + plan.shapes.of("round")[:1]:
        yield plan.cases.at(shape)
        if plan.arithmetic.is_curved:
            yield plan.cases.at(shape, data=ACTIVATION_DATA)


def _of_an_unknown_one(inquiry: Inquiry) -> Explanation | None:
    plan = inquiry.plan
    seen = _on_two_shapes(inquiry, "integers")
    if seen is None or plan.arithmetic.is_integer:
        return None
    sums, results, wrong = seen
    small = np.flatnonzero(wrong & (np.abs(sums) <= _SMALL_SUM))
    if not small.size or not np.isfinite(results).all():
        return None
    if np.allclose(np.polyval(np.polyfit(sums, results, 1), sums), results, rtol=0.02, atol=0.02):
        return None  # a scale or an offset
    example = f"{sums[small[0]]:g} becomes {results[small[0]]:g}"
    note = "if that is meant, write it for NumPy, and add --gemm-declare activation=MODULE:FUNCTION"
    return Explanation(f"it applies a function to each right sum: {example}", notes=[note])


def is_miscomputed(inquiry: Inquiry) -> Explanation | None:
    """If it is wrong on the failure's sums wherever they come from, go on with one of those."""
    mismatch, plan = mismatch_in(inquiry.outcome), inquiry.plan
    if not (mismatch and plan.arithmetic.activation) or plan.arithmetic.is_integer:
        return None
    if (seen := _on_two_shapes(inquiry, ACTIVATION_DATA)) is None:
        return None
    sums, results, wrong = seen
    if not _lie_among(_wrong_sums(mismatch), sums[wrong]):
        return None
    lost = wrong & ~np.isfinite(results)
    shown = sums[lost if lost.any() else wrong]
    nearest = float(min(shown, key=lambda one: abs(np.log(abs(one) or 1e-300))))
    smallest = plan.shapes.fitted([plan.operation.shapes.probe(1, 1, 1)]) or [inquiry.case.shape]
    witness = plan.cases.at(smallest[0], data=ACTIVATION_DATA, variant=variant_for(nearest))
    inquiry.adopt(witness.with_all(placement="inside"))
    fault = "gives NaN or infinity" if lost.any() else "is wrong"
    message = f"{plan.arithmetic.activation} {fault} on sums {_ranges(shown)}"
    return Explanation(message, notes=["the sums themselves are right"])


def has_a_wrong_slope(inquiry: Inquiry) -> Explanation | None:
    """In a gradient: it is wrong on whole tiles, and on one term that it has not just lost."""
    plan = inquiry.plan
    if not (plan.operation.operands.encoded and plan.suffix and mismatch_in(inquiry.outcome)):
        return None
    shapes = [
        *plan.shapes.of("round")[:1],
        *plan.shapes.fitted([plan.operation.shapes.probe(4, 1, 4)]),
    ]
    cases = [plan.cases.at(shape).with_all(placement="inside") for shape in shapes]
    seen = [inquiry.mismatch(case) for case in cases]
    if len(seen) < 2 or not all(one and one.wrong_values.any() for one in seen):
        return None
    inquiry.adopt(cases[-1])
    name = plan.operation.forward.declaration.activation
    return Explanation(f"it is wrong even on one term, as if the slope of {name} were another")


def _wrong_sums(mismatch: Mismatch) -> Array:
    return np.broadcast_to(widened(mismatch.expectation.sums), mismatch.wrong.shape)[mismatch.wrong]


def _lie_among(sums: Array, faulty: Array) -> bool:
    """On their own side of zero, to within the gaps between the sums that were drawn."""
    return all(
        not ours.size or (theirs.size and theirs.min() / 2 <= ours.min() <= theirs.max() * 2)
        for ours, theirs in (
            (sums[sums > 0], faulty[faulty > 0]),
            (-sums[sums < 0], -faulty[faulty < 0]),
        )
    )


def _ranges(sums: Array) -> str:
    sides = (one for one in (sums[sums < 0], sums[sums >= 0]) if one.size)
    return " and ".join(f"from {one.min():.3g} to {one.max():.3g}" for one in sides)


def _on_two_shapes(inquiry: Inquiry, data: str) -> tuple[Array, Array, Array] | None:
    """Sums, results and which are wrong, if both fail, and equal sums give equal results."""
    plan, seen = inquiry.plan.with_any_shape, []
    session = inquiry.session.under(plan)
    for shape in plan.shapes.of("mixed")[:1] + plan.shapes.of("round")[-1:]:
        case = plan.cases.at(shape, data=data).with_all(placement="inside")
        if not (plan.cases.admits(case) and inquiry.may_try(case)):
            return None
        if (mismatch := mismatch_in(session.run(case))) is None:
            return None
        seen.append((widened(mismatch.expectation.sums), widened(mismatch.result), mismatch.wrong))
    if not seen:
        return None
    sums, results, wrong = (np.concatenate(one, axis=None) for one in zip(*seen, strict=True))
    _, first, which = np.unique(sums, return_index=True, return_inverse=True)
    # Vector code and its scalar tail may round differently.
    close = 64 * plan.formats.c.precision.roundoff
    with np.errstate(invalid="ignore", over="ignore"):
        alike = np.isclose(results, results[first][which], close, close * abs(sums), equal_nan=True)
    is_a_function = alike.all() and len(sums) - len(first) >= _FEWEST_REPEATS
    return (sums, results, wrong) if is_a_function and len(np.unique(results)) > 1 else None
