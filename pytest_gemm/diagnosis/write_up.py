"""Puts what an inquiry has learned into a `Finding`, with a map of where the errors lie."""

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.conditions import ShapeSurvey
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.script import script
from pytest_gemm.diagnosis.stability import Instability
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.results import Finding
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.wording import describe_case, rerun_case, rerun_whole

_MOST_EXAMPLES = 4
# The most rows and columns of an error map, in the terminal and in the HTML report.
_TEXT_CELLS, _GRID_CELLS = (6, 48), (64, 64)
_FEWEST_OUTPUTS_FOR_A_PATTERN = 12
# In a pattern, neighbours differ less than this share as often as they would by chance.
_PATTERN_THRESHOLD = 0.4


def write_up(inquiry: Inquiry, kind: str, explanation: Explanation, cause: str) -> Finding:
    """Return the finding for the inquiry's case, with a script that repeats the failure."""
    finding = finding_without_script(inquiry, kind, explanation, cause)
    finding.script = script(inquiry.session, inquiry.outcome)
    return finding


def finding_without_script(
    inquiry: Inquiry, kind: str, explanation: Explanation, cause: str
) -> Finding:
    """Return the finding for the inquiry's case. This does not call the kernel."""
    plan, case, symptom = inquiry.plan, inquiry.case, inquiry.symptom
    description = describe_case(plan, case)
    if symptom.summary != explanation.message:  # The same words are not printed twice.
        description += f": {symptom.summary}"
    return Finding(
        kind,
        explanation.message,
        dtype=plan.name,
        shape=list(case.shape.sizes.values()),
        rerun=rerun_case(inquiry.session.worker.target, plan, case),
        case=description,
        declaration=explanation.declaration,
        notes=explanation.notes,
        output=symptom.output,
        cause=cause + plan.suffix,
        command=explanation.command,
    )


def unstable_finding(inquiry: Inquiry, instability: Instability) -> Finding:
    """Return the finding for a failure that its case alone does not repeat."""
    session = inquiry.session
    finding = finding_without_script(inquiry, "state", instability.explanation, instability.cause)
    finding.rerun = rerun_whole(session.worker.target, inquiry.plan)
    if instability.earlier or instability.repeats:
        finding.script = script(session, inquiry.outcome, instability.earlier, instability.repeats)
    return finding


def add_condition(finding: Finding, survey: ShapeSurvey) -> None:
    """Add a survey's condition to a finding, with example shapes unless the condition is exact."""
    finding.condition = str(survey)
    if survey.rule is None and survey.passing:
        finding.fails_at, finding.passes_at = _examples(survey.failing), _examples(survey.passing)


def add_error_map(finding: Finding, plan: Plan, example: Outcome) -> None:
    """Add a grid of an example's wrong outputs, and a text map too if they form a pattern."""
    wrong = example.wrong
    if wrong is None or wrong.size < 2:
        return
    grid = _shares_wrong(_as_matrix(wrong), _GRID_CELLS)
    finding.error_grid = [[round(float(share), 3) for share in row] for row in grid]
    # A probe of the accumulator tests only some rows, which would look like a pattern.
    is_about_an_operand = bool(plan.operation.generators[example.case.data].role)
    tests_every_output = finding.kind != "precision" or is_about_an_operand
    if tests_every_output and shows_a_pattern(wrong):
        cells = _shares_wrong(_as_matrix(wrong), _TEXT_CELLS)
        finding.error_map = ["".join(map(_symbol, row)) for row in cells]
        shape = plan.operation.shapes.describe(example.case.shape)
        size = "×".join(map(str, wrong.shape))
        output = f"{size} outputs" if wrong.ndim == 1 else f"{size} output"
        finding.map_caption = f"at {shape}, {output}: # wrong, + partly, . correct"


def shows_a_pattern(wrong: Array) -> bool:
    """Return whether the wrong elements lie together, and not everywhere or at random."""
    matrix = _as_matrix(wrong)
    if matrix.size < _FEWEST_OUTPUTS_FOR_A_PATTERN:
        return False
    share_wrong = matrix.mean()
    differ_by_chance = 2 * share_wrong * (1 - share_wrong)
    return any(
        np.diff(matrix, axis=axis).mean() < _PATTERN_THRESHOLD * differ_by_chance
        for axis in (0, 1)
        if matrix.shape[axis] > 2
    )


def _examples(shapes: list[Shape]) -> list[str]:
    """Return a few of the shapes, evenly spaced."""
    step = -(-len(shapes) // _MOST_EXAMPLES)
    return [str(shape) for shape in shapes[::step]]


def _symbol(share_wrong: float) -> str:
    if share_wrong == 0:
        return "."
    return "#" if share_wrong == 1 else "+"


def _as_matrix(wrong: Array) -> Array:
    """Return a mask of the last two axes, true where any of the leading indices is wrong."""
    return np.asarray(wrong.reshape(-1, *np.atleast_2d(wrong).shape[-2:]).any(axis=0))


def _shares_wrong(matrix: Array, most_cells: tuple[int, int]) -> Array:
    """Divide a mask into a grid, and return the share of wrong elements in each cell."""
    shares = matrix.astype(np.float32)
    for axis, cells in enumerate(most_cells):
        size = shares.shape[axis]
        starts = np.arange(0, size, -(-size // cells))
        cell_sizes = np.diff(starts, append=size)
        shares = np.add.reduceat(shares, starts, axis) / np.expand_dims(cell_sizes, 1 - axis)
    return shares
