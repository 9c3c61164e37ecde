"""Puts what an inquiry has learned into a finding, with a picture of where the errors lie."""

import re
from functools import partial

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.conditions import Survey
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.script import script
from pytest_gemm.diagnosis.stability import Instability
from pytest_gemm.model.formats import Array
from pytest_gemm.model.results import Finding
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.wording import describe_case, rerun_case, rerun_whole

_EXAMPLES = 4
_TEXT_SIZE = (6, 48)
_GRID_SIZE = (64, 64)
_FEWEST_OUTPUTS = 12
_PATTERN = 0.4  # how often neighbours differ, over how often they would by chance


def write_up(inquiry: Inquiry, kind: str, explanation: Explanation, cause: str) -> Finding:
    finding = bare_facts(inquiry, kind, explanation, cause)
    finding.script = script(inquiry.session, inquiry.outcome)
    return finding


def bare_facts(inquiry: Inquiry, kind: str, explanation: Explanation, cause: str) -> Finding:
    plan, case, symptom = inquiry.plan, inquiry.case, inquiry.symptom
    seen = "" if symptom.summary == explanation.message else f": {symptom.summary}"
    scalar = plan.binding.name_of("alpha") if plan.suffix else ""  # beta, in the gradient of C
    in_its_words = partial(re.compile(r"\balpha\b").sub, scalar or "alpha")
    return Finding(
        kind,
        in_its_words(explanation.message),
        dtype=plan.name,
        shape=list(case.shape.sizes.values()),
        rerun=rerun_case(inquiry.session.worker.target, plan, case),
        case=in_its_words(describe_case(plan, case)) + seen,
        declaration=explanation.declaration,
        notes=explanation.notes,
        output=symptom.output,
        cause=cause + plan.suffix,
        command=explanation.command,
    )


def unstable_finding(inquiry: Inquiry, unstable: Instability) -> Finding:
    """Its case alone does not repeat it."""
    finding = bare_facts(inquiry, "state", unstable.explanation, cause=unstable.cause)
    finding.rerun = rerun_whole(inquiry.session.worker.target, inquiry.plan)
    if unstable.earlier or unstable.repeats:
        finding.script = script(
            inquiry.session, inquiry.outcome, unstable.earlier, unstable.repeats
        )
    return finding


def add_condition(finding: Finding, survey: Survey) -> None:
    """Where no rule has survived, examples stand in for one."""
    finding.condition = str(survey)
    if survey.rule is None and survey.passing:
        finding.fails_at, finding.passes_at = (
            [str(shape) for shape in shapes[:: -(-len(shapes) // _EXAMPLES)]]
            for shapes in (survey.failing, survey.passing)
        )


def add_error_map(finding: Finding, plan: Plan, example: Outcome) -> None:
    # A probe of the sums asks its question of some rows only, which would look like a pattern.
    is_even = finding.kind != "precision" or bool(plan.operation.generators[example.case.data].role)
    if example.wrong is None or example.wrong.size < 2:
        return
    finding.error_grid = _error_grid(example.wrong)
    if is_even and shows_a_pattern(example.wrong):
        finding.error_map, caption = _text_map(example.wrong)
        finding.map_caption = f"at {plan.operation.shapes.describe(example.case.shape)}, {caption}"


def shows_a_pattern(wrong: Array) -> bool:
    """Whether wrong elements lie together, rather than everywhere or scattered."""
    matrix = _as_matrix(wrong)
    share = matrix.mean()
    by_chance = 2 * share * (1 - share)
    changes = (np.diff(matrix, axis=axis).mean() for axis in (0, 1) if matrix.shape[axis] > 2)
    return matrix.size >= _FEWEST_OUTPUTS and any(one < _PATTERN * by_chance for one in changes)


def _text_map(wrong: Array) -> tuple[list[str], str]:
    """Lines in which `#` is all wrong, `+` partly wrong and `.` right, and their caption."""
    matrix = _as_matrix(wrong)
    shares = _shares(matrix, _TEXT_SIZE)
    lines = ["".join("." if not one else "#" if one == 1 else "+" for one in row) for row in shares]
    caption = "×".join(map(str, wrong.shape)) + " output: # wrong, + partly, . right"
    return lines, caption


def _error_grid(wrong: Array) -> list[list[float]]:
    return [[round(float(one), 3) for one in row] for row in _shares(_as_matrix(wrong), _GRID_SIZE)]


def _as_matrix(wrong: Array) -> Array:
    """Leading axes are laid over each other."""
    return np.asarray(wrong.reshape(-1, *np.atleast_2d(wrong).shape[-2:]).any(axis=0))


def _shares(matrix: Array, most: tuple[int, int]) -> Array:
    shares = matrix.astype(np.float32)
    for axis, count in enumerate(most):
        size = shares.shape[axis]
        starts = np.arange(0, size, -(-size // count))
        sums = np.add.reduceat(shares, starts, axis)
        shares = sums / np.expand_dims(np.diff(starts, append=size), 1 - axis)
    return shares
