"""Which scalars the kernel really applies."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.diagnosis.inquiry import Explanation, Inquiry, mismatch_in
from pytest_gemm.engine.outcome import Outcome
from pytest_gemm.model.case import OUTPUT, Case


def explain(inquiry: Inquiry, example: Outcome) -> Explanation:
    case, label = inquiry.case, inquiry.plan.operation.labels[OUTPUT]
    cases = [one.but(data="integers") for one in (case, example.case)]
    if case.output == "poison" and not case.beta and not case.given:
        if inquiry.session.passes(case.but(output="finite")):
            message = f"{label} is read although beta is 0, so NaN in it comes through"
            return Explanation(message, "reads_c=true")
        cases = [one.but(output="finite") for one in cases]
    mismatches = [mismatch_in(inquiry.failure(one)) for one in cases]

    def is_as_with(**settings: object) -> bool:
        return all(one and one.is_right_with(**settings) for one in mismatches)

    if case.given:
        extras = " and ".join(inquiry.plan.operation.labels[role] for role in sorted(case.given))
        fate = "left out" if is_as_with(given=frozenset()) else "misapplied"
        return Explanation(f"{extras} is {fate}")
    for message, alpha, beta in _mistakes(case, label):
        if is_as_with(alpha=alpha, beta=beta):
            return Explanation(message)
    scalars = f"alpha = {case.alpha:g} and beta = {case.beta:g}"
    return Explanation(f"it is wrong with {scalars}, though a plain product is right")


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
