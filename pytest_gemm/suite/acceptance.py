"""Finds out, by a few small calls, whether a kernel accepts an input that it has not declared."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.errors import MissingDependency, Unsupported
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.symptom import REFUSALS, Sign
from pytest_gemm.model.variant import Varies
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.epilogue.activation import ACTIVATION_DATA
from pytest_gemm.report.text import declare_options
from pytest_gemm.runner.outcome import Outcome, Status
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.trials import Trial


@dataclass
class Acceptance:
    trial: Trial | None = None  # a call that shows the input to be accepted
    rejected: dict[str, str] = field(default_factory=dict)  # the reason, for each that is not


def probes(plan: Plan) -> list[Case]:
    """Return the first calls of a short pass. Only a square shows that a transpose is ignored."""
    assert plan.first_case
    shapes = [plan.shapes.sweep(name)[:1] for name in ("square", "tiles")]
    cases = [plan.first_case, *(plan.first_case.but(shape=shape[0]) for shape in shapes if shape)]
    return list(filter(plan.cases.admits, dict.fromkeys(cases)))


def find_acceptance(session: Session, meanings: Sequence[Plan]) -> Acceptance:
    """Of the plans that a variant may mean, take the first under which the kernel is correct."""
    try:
        return _by_probes(session, meanings)
    except MissingDependency as missing:  # It may be misspelt, which only the user can tell.
        variant = meanings[0].variant
        assert variant
        advice = f"To leave {variant.name} out, add {declare_options(variant.opt_out)}"
        raise MissingDependency(f"with {variant.name}, {missing}. {advice}") from None
    except Unsupported as limit:  # nothing says that a real GPU would have taken this input
        return Acceptance(rejected={_name_of(meanings[0]): str(limit)})


def _by_probes(session: Session, meanings: Sequence[Plan]) -> Acceptance:
    plan = meanings[0]
    assert plan.variant
    if Varies.BATCH in plan.variant.varies:
        return _of_batches(session.under(plan))
    if len(meanings) > 1:
        plan = next((other for other in meanings if _is_correct(session.under(other))), plan)
    outcomes = []
    for case in probes(plan):
        outcomes.append(outcome := session.under(plan).run(case))
        if _claims(session, plan, outcome):
            return Acceptance(Trial(plan, outcome))
    return Acceptance(rejected={_name_of(plan): _reason(outcomes[0]) if outcomes else ""})


def _name_of(plan: Plan) -> str:
    """Return the name under which reports list the input of a short pass."""
    return plan.name.removeprefix(f"{plan.formats}-") if not plan.suffix else plan.name


def _is_correct(session: Session) -> bool:
    """Sums from the whole range tell one activation from another."""
    plan = session.plan
    cases = (
        plan.cases.at(shape, data=ACTIVATION_DATA) for shape in plan.shapes.of("mixed", "round")[:2]
    )
    return all(map(session.passes, cases))


def _claims(session: Session, plan: Plan, outcome: Outcome) -> bool:
    """A result of the expected shape and dtype is a claim. So is a bug, unless we were guessing."""
    variant, symptom = plan.variant, outcome.symptom
    assert variant
    if symptom is None or symptom.sign is Sign.OUT_OF_MEMORY:
        return True
    if symptom.sign is Sign.WRONG_VALUE:
        # Given a value that we made up, a kernel may ignore it, or take none of its branches.
        did_nothing = outcome.result is not None and not outcome.result.any()
        is_unknown = variant.varies is Varies.FLAG or (
            variant.varies is Varies.TUNING and did_nothing
        )
        return not (variant.is_a_guess and is_unknown)
    # The signature offers a flag, so only a deliberate exception rejects it altogether.
    is_rejected = symptom.is_a_refusal and not symptom.is_an_accident
    is_excused = outcome.status is Status.REFUSED or is_rejected or symptom.absent
    is_our_guess = variant.is_a_guess and symptom.sign is not Sign.RAISED
    has_no_result = symptom.sign is Sign.BAD_RESULT and variant.may_refuse_any_case
    if not (is_excused or is_our_guess or has_no_result):
        return True
    if symptom.sign not in REFUSALS:
        session.worker.restart()  # misread operands may have damaged the process
    return False


def _reason(outcome: Outcome) -> str:
    if outcome.sign is Sign.WRONG_VALUE:
        return "it does not seem to know this input"
    return outcome.symptom.reason if outcome.symptom else ""


def _of_batches(session: Session) -> Acceptance:
    """Each arrangement of batch axes is accepted or rejected on its own.

    Code for matrices can return the expected shape for an unusual arrangement by chance, so such
    an arrangement is tried only if the kernel accepts the simple one that it extends.
    """
    plan, rejected, claims = session.plan, dict[str, str](), []
    assert plan.variant
    for form, case in _one_of_each_form(plan):
        if (extended := plan.operation.shapes.simpler(case.shape)[-1].form) in rejected:
            rejected[form] = rejected[extended]
        elif _claims(session, plan, outcome := session.run(case)) and _saw_the_batch(outcome):
            claims.append(outcome)
        else:
            rejected[form] = _reason(outcome)
    if not claims:
        return Acceptance(rejected={_name_of(plan): next(iter(rejected.values()), "")})
    is_by_chance = not session.worker.description.hints.mentions_batches
    variant = replace(plan.variant, rejected_forms=frozenset(rejected), is_a_guess=is_by_chance)
    by_reason = defaultdict(list)
    for form, reason in rejected.items():
        by_reason[reason].append(form)
    by_name = {f"batches of form {'/'.join(forms)}": reason for reason, forms in by_reason.items()}
    return Acceptance(Trial(plan.but(variant=variant), claims[0]), by_name)


def _one_of_each_form(plan: Plan) -> Iterator[tuple[str, Case]]:
    """The sizes differ if the limits allow it, so that no result has its shape by chance."""
    by_form: dict[str, Case] = {}
    for shape in filter(plan.operation.shapes.batch_size, plan.quick.shapes.sweep("batches")):
        if _has_equal_sizes(shape):
            axes = list(shape.sizes)[:-1]  # The batch axis is the last.
            grown = {axis: factor * shape[axis] for factor, axis in enumerate(axes, 1)}
            shape = plan.shapes.limits.fit(shape.resized(grown))
        *sizes, _ = shape.sizes.values()
        batch = next(size for size in count(3) if size not in sizes)
        for fitted in plan.shapes.fitted([shape.resized(batch=batch)]):
            by_form.setdefault(shape.form, plan.cases.at(fitted).with_all(placement="inside"))
    yield from by_form.items()


def _has_equal_sizes(shape: Shape) -> bool:
    """Return whether two axes of the matrices have the same size."""
    *sizes, _ = shape.sizes.values()
    return len(set(sizes)) < len(sizes)


def _saw_the_batch(outcome: Outcome) -> bool:
    """Return whether the expected shape shows that the kernel took the operands for a batch.

    It does not if sizes are equal, or if we passed the output. Then the kernel must get one matrix
    right, or, where sizes differ, fill the last one.
    """
    case, result, wrong = outcome.case, outcome.result, outcome.wrong
    if result is None or wrong is None or outcome.passed or not wrong.any(axis=(-2, -1)).all():
        return True
    last = widened(result).reshape(-1, *result.shape[-2:])[-1]
    is_filled = np.isfinite(last).all() and np.count_nonzero(last) > last.size / 2
    is_written = case.output == "absent" or (is_filled and not case.beta)
    return bool(is_written) and not _has_equal_sizes(case.shape)
