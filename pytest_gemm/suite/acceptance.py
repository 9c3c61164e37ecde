"""Finds out, by a few small calls, whether a kernel accepts an input that it has not declared.

A kernel accepts an input if it returns a result of the expected shape and dtype, even a wrong one.
It rejects the input by raising an exception such as ValueError. Only an accepted input gets a short
pass. Some inputs are our own guesses, such as the name of an activation. For those, a crash or a
wrong result may only mean that the guess was wrong, so it also counts as a rejection.
"""

from collections import defaultdict
from collections.abc import Sequence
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

_SMALLEST_BATCH = 3


@dataclass
class Acceptance:
    """Whether a kernel accepts a variant. It may accept some forms of batch and reject others."""

    trial: Trial | None = None  # a call that the kernel accepted, if there is one
    rejected: dict[str, str] = field(default_factory=dict)  # the reason for each rejected input

    @property
    def is_accepted(self) -> bool:
        return self.trial is not None


def first_cases(plan: Plan) -> list[Case]:
    """Return the first cases of a short pass: a tiny one, a square one and a tile-aligned one.

    A kernel that ignores a transpose flag returns a result only for square operands.
    """
    first = plan.first_case
    assert first
    shapes = plan.shapes.sweep("square")[:1] + plan.shapes.sweep("tiles")[:1]
    cases = [first, *(first.but(shape=shape) for shape in shapes)]
    return list(filter(plan.cases.admits, dict.fromkeys(cases)))


def find_acceptance(session: Session, meanings: Sequence[Plan]) -> Acceptance:
    """Find out whether the kernel accepts a variant.

    `meanings` has a plan for each thing that the variant may mean, such as the three forms of
    "gelu". The first plan under which the kernel is correct is used, or else the first of all.
    """
    try:
        return _by_first_cases(session, meanings)
    except MissingDependency as missing:  # It may be misspelt, which only the user can tell.
        variant = meanings[0].variant
        assert variant
        advice = f"To leave {variant.name} out, add {declare_options(variant.opt_out)}"
        raise MissingDependency(f"with {variant.name}, {missing}. {advice}") from None
    except Unsupported as limit:  # Nothing shows that a real GPU would have accepted this input.
        return Acceptance(rejected={_name_of(meanings[0]): str(limit)})


def _by_first_cases(session: Session, meanings: Sequence[Plan]) -> Acceptance:
    plan = meanings[0]
    assert plan.variant
    if Varies.BATCH in plan.variant.varies:
        return _accepted_batches(session.under(plan))
    if len(meanings) > 1:
        plan = next((other for other in meanings if _is_correct(session.under(other))), plan)
    outcomes = []
    for case in first_cases(plan):
        outcomes.append(outcome := session.under(plan).run(case))
        if _is_accepted(session, plan, outcome):
            return Acceptance(Trial(plan, outcome))
    return Acceptance(rejected={_name_of(plan): _reason(outcomes[0]) if outcomes else ""})


def _name_of(plan: Plan) -> str:
    """Return the name under which reports list the input of a short pass."""
    return plan.name if plan.operation.gradient else plan.name.removeprefix(f"{plan.dtypes}-")


def _is_correct(session: Session) -> bool:
    """Return whether the kernel passes on data that tells one activation from another."""
    plan = session.plan
    shapes = plan.shapes.of("mixed", "round")[:2]
    return all(session.passes(plan.cases.at(shape, data=ACTIVATION_DATA)) for shape in shapes)


def _is_accepted(session: Session, plan: Plan, outcome: Outcome) -> bool:
    """Return whether a call shows that the kernel accepts the variant, correctly or with a bug."""
    variant, symptom = plan.variant, outcome.symptom
    assert variant
    if symptom is None or symptom.sign is Sign.OUT_OF_MEMORY:
        return True
    if symptom.sign is Sign.WRONG_VALUE:
        # Given a value that we guessed, a kernel may ignore it, or match no `if` and return zeros.
        is_all_zeros = outcome.result is not None and not outcome.result.any()
        is_unknown_tuning = variant.varies is Varies.TUNING and is_all_zeros
        return not (variant.is_a_guess and (variant.varies is Varies.FLAG or is_unknown_tuning))
    # A flag is in the kernel's signature, so only a deliberate exception rejects it altogether.
    is_deliberate = symptom.is_a_refusal and not symptom.is_unintended
    is_rejected = outcome.status is Status.REFUSED or is_deliberate or symptom.absent
    is_due_to_our_guess = variant.is_a_guess and symptom.sign is not Sign.RAISED
    has_no_result = symptom.sign is Sign.BAD_RESULT and not variant.is_a_lone_flag
    if not (is_rejected or is_due_to_our_guess or has_no_result):
        return True
    if symptom.sign not in REFUSALS:
        session.worker.restart()  # A kernel that misread its operands may have corrupted memory.
    return False


def _reason(outcome: Outcome) -> str:
    if outcome.sign is Sign.WRONG_VALUE:
        return "it does not seem to know this input"
    return outcome.symptom.reason if outcome.symptom else ""


def _accepted_batches(session: Session) -> Acceptance:
    """Find out which forms of batch, that is arrangements of batch axes, the kernel accepts.

    Code for matrices can return the expected shape for an unusual form by chance. So such a form
    is tried only if the kernel accepts the simpler form that it extends.
    """
    plan, rejected, accepted = session.plan, dict[str, str](), []
    assert plan.variant
    for form, case in _case_for_each_form(plan).items():
        simpler_form = plan.operation.shapes.simpler(case.shape)[-1].form
        if simpler_form in rejected:
            rejected[form] = rejected[simpler_form]
            continue
        outcome = session.run(case)
        if _is_accepted(session, plan, outcome) and _was_treated_as_a_batch(outcome):
            accepted.append(outcome)
        else:
            rejected[form] = _reason(outcome)
    if not accepted:
        return Acceptance(rejected={_name_of(plan): next(iter(rejected.values()), "")})

    is_by_chance = not session.worker.description.hints.mentions_batches
    variant = replace(plan.variant, rejected_forms=frozenset(rejected), is_a_guess=is_by_chance)
    by_reason = defaultdict(list)
    for form, reason in rejected.items():
        by_reason[reason].append(form)
    by_name = {f"batches of form {'/'.join(forms)}": reason for reason, forms in by_reason.items()}
    return Acceptance(Trial(plan.but(variant=variant), accepted[0]), by_name)


def _case_for_each_form(plan: Plan) -> dict[str, Case]:
    """Return one small case for each form of batch.

    All its sizes differ, if the kernel's limits allow that, so that no result can have the
    expected shape by chance.
    """
    by_form: dict[str, Case] = {}
    for shape in filter(plan.operation.shapes.batch_size, plan.quick.shapes.sweep("batches")):
        if _has_equal_sizes(shape):
            axes = enumerate(_matrix_sizes(shape).items(), start=1)
            grown = {axis: factor * size for factor, (axis, size) in axes}
            shape = plan.shapes.limits.fit(shape.resized(grown))
        taken = _matrix_sizes(shape).values()
        batch = next(size for size in count(_SMALLEST_BATCH) if size not in taken)
        if fitted := plan.shapes.fitted([shape.resized(batch=batch)]):
            by_form.setdefault(shape.form, plan.cases.at(fitted[0]).with_all(placement="inside"))
    return by_form


def _matrix_sizes(shape: Shape) -> dict[str, int]:
    """Return the sizes of a batched shape without that of its batch axis."""
    return {axis: size for axis, size in shape.sizes.items() if axis != "batch"}


def _has_equal_sizes(shape: Shape) -> bool:
    """Return whether two axes of the matrices have the same size."""
    sizes = _matrix_sizes(shape).values()
    return len(set(sizes)) < len(sizes)


def _was_treated_as_a_batch(outcome: Outcome) -> bool:
    """Return whether the result shows that the kernel understood its operands as a batch.

    One correct matrix shows it. So does a result of the expected shape, but only if the sizes
    all differ and the kernel made that result itself, or filled the last matrix of ours.
    """
    case, result, wrong = outcome.case, outcome.result, outcome.wrong
    if result is None or wrong is None or outcome.passed:
        return True
    has_a_correct_matrix = not wrong.any(axis=(-2, -1)).all()
    if has_a_correct_matrix:
        return True
    last = widened(result).reshape(-1, *result.shape[-2:])[-1]
    is_filled = np.isfinite(last).all() and np.count_nonzero(last) > last.size / 2
    is_written = case.output == "absent" or (is_filled and not case.beta)
    return bool(is_written) and not _has_equal_sizes(case.shape)
