"""Explainers for a failure that needs alpha, beta, an optional operand or the old values of C."""

from collections.abc import Iterator, Sequence
from itertools import product

from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.diagnosis.explanations.places import wrong_outputs
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.experiments import Explanation, Mismatch
from pytest_gemm.ops.oracle.sums import optional_addends
from pytest_gemm.runner.wording import name_of_alpha

_SPLIT_COUNTS = range(2, 65)  # A split-K kernel may add the bias once in each split.


def reads_the_output(evidence: Evidence) -> Explanation | None:
    """Explain a failure that needs NaN in the output, and passes with finite values there."""
    inquiry = evidence.inquiry
    if not (_needs_only_nan(inquiry.case) and inquiry.session.passes(_without_nan(inquiry.case))):
        return None
    label = evidence.operand(OUTPUT).label
    message = f"{label} is read although beta is 0, so NaN in it comes through"
    return Explanation(message, "reads_c=true")


def other_order_of_stages(evidence: Evidence) -> Explanation | None:
    """Explain a kernel that is correct with a stage of the epilogue in its other usual place."""
    inquiry = evidence.inquiry
    _, example = _cases_on_integers(evidence)
    for stage in inquiry.plan.operation.epilogue:
        if stage.is_used_by(inquiry.case) and (other := stage.alternative):
            command = inquiry.command_if_declared(other.declaration, example, "mixed")
            if command is not None:
                return Explanation(other.message, other.declaration, command=command)
    return None


def misapplied_optional_operands(evidence: Evidence) -> Explanation | None:
    """Say what becomes of a bias or a residual, and in which outputs."""
    roles = sorted(evidence.inquiry.case.given)
    if not roles:
        return None
    smallest, example = map(evidence.inquiry.mismatch, _cases_on_integers(evidence))
    alpha = name_of_alpha(evidence.inquiry.plan)
    fate = _fate_of_addends([smallest, example], alpha) if smallest and example else "misapplied"
    labels = " and ".join(evidence.operand(role).label for role in roles)
    message = f"{labels} {'is' if len(roles) == 1 else 'are'} {fate}"
    if example and (place := wrong_outputs(evidence, example)):
        message += f" in {place.words}"
    return Explanation(message)


def other_scalars(evidence: Evidence) -> Explanation:
    """Find the alpha and the beta that the kernel really applies, by replaying each guess."""
    case, alpha_name = evidence.inquiry.case, name_of_alpha(evidence.inquiry.plan)
    mismatches = list(map(evidence.inquiry.mismatch, _cases_on_integers(evidence)))
    for message, alpha, beta in _mistakes(case, alpha_name, evidence.operand(OUTPUT).label):
        if all(seen and seen.fits_scalars(alpha=alpha, beta=beta) for seen in mismatches):
            return Explanation(message)
    scalars = f"{alpha_name} = {case.alpha:g}"
    if not evidence.inquiry.plan.operation.gradient:  # A gradient has only the one scalar.
        scalars += f" and beta = {case.beta:g}"
    return Explanation(f"it is wrong with {scalars}, though a plain product is correct")


def _needs_only_nan(case: Case) -> bool:
    return case.output == "poison" and not case.beta and not case.given


def _without_nan(case: Case) -> Case:
    return case.but(output="finite")


def _cases_on_integers(evidence: Evidence) -> list[Case]:
    """Return the smallest case and the example, with data on which a guess can be replayed."""
    cases = [case.but(data="integers") for case in (evidence.inquiry.case, evidence.example.case)]
    return list(map(_without_nan, cases)) if _needs_only_nan(evidence.inquiry.case) else cases


def _fate_of_addends(mismatches: Sequence[Mismatch], alpha_name: str) -> str:
    """Return what was done with the optional operands in all of these wrong results."""
    if all(seen.fits_scalars(given=frozenset()) for seen in mismatches):
        return "left out"
    problem = mismatches[0].problem
    addends = (stage for stage in problem.operation.epilogue if isinstance(stage, Addend))
    if not problem.case.given <= {addend.operand.role for addend in addends}:
        return "misapplied"
    for fate, fits in (
        ("subtracted", lambda seen: _addends_are_scaled_by(seen, -1)),
        (f"scaled by {alpha_name}", lambda seen: _addends_are_scaled_by(seen, seen.case.alpha)),
        ("scaled by beta", lambda seen: _addends_are_scaled_by(seen, seen.case.beta)),
        ("added after the activation", _addends_are_added_last),
    ):
        if all(map(fits, mismatches)):
            return fate
    counts = set(map(_times_added, mismatches))
    if None in counts:
        return "misapplied"
    return "added twice" if counts == {2} else "added more than once"


def _times_added(mismatch: Mismatch) -> int | None:
    return next((count for count in _SPLIT_COUNTS if _addends_are_scaled_by(mismatch, count)), None)


def _addends_are_scaled_by(mismatch: Mismatch, scale: complex) -> bool:
    operands = mismatch.problem.operands
    scaled = {role: scale * widened(operands[role]) for role in mismatch.case.given}
    return mismatch.fits_operands(**scaled)


def _addends_are_added_last(mismatch: Mismatch) -> bool:
    problem, expectation = mismatch.problem, mismatch.expectation
    if not problem.arithmetic.activation:
        return False
    addends = sum(optional_addends(problem))
    guess = expectation.finished(expectation.sums - addends) + addends
    roundoff = problem.arithmetic.dtypes.c.precision.roundoff
    # The kernel's late addition rounds again, and its activation sees other arguments.
    tolerance = 2 * (expectation.tolerance + 4 * roundoff * abs(guess))
    is_close = abs(widened(mismatch.result) - guess) <= tolerance
    return bool(is_close[mismatch.wrong].all())


def _mistakes(case: Case, alpha_name: str, output: str) -> Iterator[tuple[str, complex, complex]]:
    """Yield each common mistake in words, with the alpha and the beta that it amounts to."""
    alphas = {
        "": case.alpha,
        f"{alpha_name} is ignored": 1,
        f"{alpha_name} is applied twice": case.alpha**2,
        f"the imaginary part of {alpha_name} is lost": case.alpha.real,
        "the product is left out": 0,
    }
    betas = {
        "": case.beta,
        f"it adds to {output} as if beta were 1": 1,
        f"{output} is left out, as if beta were 0": 0,
        "beta is applied twice": case.beta**2,
        "the imaginary part of beta is lost": case.beta.real,
        f"{alpha_name} scales {output} too": case.alpha * case.beta,
    }
    for (about_alpha, alpha), (about_beta, beta) in product(alphas.items(), betas.items()):
        if not beta or case.output != "absent":
            yield ", and ".join(filter(None, (about_alpha, about_beta))), alpha, beta
