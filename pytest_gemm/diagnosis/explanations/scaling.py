"""Which scalars the kernel really applies."""

from collections.abc import Iterator, Sequence
from itertools import product

from pytest_gemm.diagnosis.conditions import Survey
from pytest_gemm.diagnosis.explanations.terms import region
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.experiments import Explanation, Mismatch
from pytest_gemm.ops.oracle.sums import optional_addends
from pytest_gemm.runner.outcome import Outcome

_COUNTS = range(2, 65)  # of splits of a sum


def explain(inquiry: Inquiry, survey: Survey | None, example: Outcome) -> Explanation:
    case, label = inquiry.case, inquiry.plan.operation.operands[OUTPUT].label
    cases = [one.but(data="integers") for one in (case, example.case)]
    if case.output == "poison" and not case.beta and not case.given:
        if inquiry.session.passes(case.but(output="finite")):
            message = f"{label} is read although beta is 0, so NaN in it comes through"
            return Explanation(message, "reads_c=true")
        cases = [one.but(output="finite") for one in cases]
    mismatches = [inquiry.mismatch(one) for one in cases]

    def is_as_with(**settings: object) -> bool:
        return all(one and one.fits_scalars(**settings) for one in mismatches)

    for stage in inquiry.plan.operation.epilogue:
        if (other := stage.alternative) and any(each.role in case.given for each in stage.operands):
            command = inquiry.command_if_declared(other.declaration, cases[1], "mixed")
            if command is not None:
                return Explanation(other.message, other.declaration, command=command)
    if case.given:
        extras = " and ".join(
            inquiry.plan.operation.operands[role].label for role in sorted(case.given)
        )
        fate = "left out" if is_as_with(given=frozenset()) else _fate_of_extras(mismatches)
        where = survey and mismatches[1] and region(inquiry, survey, mismatches[1])
        return Explanation(f"{extras} is {fate}" + (f" in {where[0]}" if where else ""))
    for message, alpha, beta in _mistakes(case, label):
        if is_as_with(alpha=alpha, beta=beta):
            return Explanation(message)
    scalars = f"alpha = {case.alpha:g} and beta = {case.beta:g}"
    return Explanation(f"it is wrong with {scalars}, though a plain product is right")


def _fate_of_extras(mismatches: Sequence[Mismatch | None]) -> str:
    if not all(mismatches):
        return "misapplied"
    seen = list(filter(None, mismatches))
    for fate, holds in (
        ("subtracted", lambda one: _is_scaled_by(one, -1)),
        ("scaled by alpha", lambda one: _is_scaled_by(one, one.case.alpha)),
        ("scaled by beta", lambda one: _is_scaled_by(one, one.case.beta)),
        ("added after the activation", _is_added_last),
    ):
        if all(map(holds, seen)):
            return fate
    counts = [next((n for n in _COUNTS if _is_scaled_by(one, n)), None) for one in seen]
    if all(counts):
        return "added twice" if set(counts) == {2} else "added more than once"
    return "misapplied"


def _is_scaled_by(mismatch: Mismatch, factor: complex) -> bool:
    operands = mismatch.problem.operands
    scaled = {role: factor * widened(operands[role]) for role in mismatch.case.given}
    return mismatch.fits_operands(**scaled)


def _is_added_last(mismatch: Mismatch) -> bool:
    problem, expectation = mismatch.problem, mismatch.expectation
    extras = sum(optional_addends(problem))
    value = expectation.finished(expectation.sums - extras) + extras
    slack = expectation.tolerance + 4 * problem.arithmetic.formats.c.precision.roundoff * abs(value)
    return bool((abs(widened(mismatch.result) - value) <= 2 * slack)[mismatch.wrong].all())


def _mistakes(case: Case, label: str) -> Iterator[tuple[str, complex, complex]]:
    alphas = {
        "": case.alpha,
        "alpha is ignored": 1,
        "alpha is applied twice": case.alpha**2,
        "the imaginary part of alpha is lost": case.alpha.real,
        "the product is left out": 0,
    }
    betas = {
        "": case.beta,
        f"it adds to {label} as if beta were 1": 1,
        f"{label} is left out, as if beta were 0": 0,
        "beta is applied twice": case.beta**2,
        "the imaginary part of beta is lost": case.beta.real,
        f"alpha scales {label} too": case.alpha * case.beta,
    }
    for (of_alpha, alpha), (of_beta, beta) in product(alphas.items(), betas.items()):
        if not beta or case.output != "absent":
            yield ", and ".join(filter(None, (of_alpha, of_beta))), alpha, beta
