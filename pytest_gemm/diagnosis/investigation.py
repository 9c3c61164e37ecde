"""The stages that a new failure goes through."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

from pytest_gemm.diagnosis import (
    activation,
    conditions,
    elimination,
    first_call,
    stability,
)
from pytest_gemm.diagnosis.conditions import Survey
from pytest_gemm.diagnosis.elimination import SHAPE
from pytest_gemm.diagnosis.exemptions import confirmed, exemption
from pytest_gemm.diagnosis.explanations import explain, precision
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.shrinking import shrink
from pytest_gemm.diagnosis.write_up import (
    add_condition,
    add_error_map,
    bare_facts,
    unstable_finding,
    write_up,
)
from pytest_gemm.model.case import ONCE, Case
from pytest_gemm.model.results import Finding
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.scenarios import SCENARIOS

# The share of an inquiry's time that may be gone when each stage ends.
_SHRUNK, _SURVEYED, _EXPLAINED, _CONFIRMED = 0.4, 0.8, 0.9, 1.0
_NEVER_EXEMPT = ("precision", "state", "special-values", "data", "quantisation")
_ROOM = 16  # how much larger than the smallest case an example should be, on each axis


@dataclass(frozen=True)
class Diagnosis:
    finding: Finding
    family: str = ""  # what `classify` can tell of its cause
    signs: frozenset[Sign] = frozenset()  # how it showed, first and in its smallest case
    survey: Survey | None = None
    predicts: Callable[[Case], bool] = lambda case: False  # whether a case will meet it again
    detour: Mapping[str, str] = field(default_factory=dict)  # a change of plan that avoids it
    ends_the_run: bool = False  # nothing else can be tested until it is mended
    has_history: bool = False  # any later call may fail of it
    has_a_region: bool = False  # of shapes, so that `predicts` knows every case that meets it
    smallest: Case | None = None


class Classification(NamedTuple):
    kind: str
    shortfall: precision.Shortfall | None = None

    @property
    def family(self) -> str:
        return f"{self.kind}:{self.shortfall.key}" if self.shortfall else self.kind

    def cause(self, inquiry: Inquiry) -> str | None:
        """None where only the smallest shape can tell it from others."""
        if self.shortfall:
            return self.family
        features = elimination.features(inquiry)
        return f"{self.kind}:{features}" if features and self.kind != SHAPE else None


def of_first_call(inquiry: Inquiry, is_first_ever: bool) -> Diagnosis | None:
    """A fault that no call can get past, if this is one."""
    if verdict := first_call.blocker(inquiry):
        kind, explanation = verdict
        finding = write_up(inquiry, kind, explanation, f"{kind}:first-call")
        return Diagnosis(finding, kind, ends_the_run=True)
    if is_first_ever and first_call.is_wrong_everywhere(inquiry):
        return replace(_of_steady_failure(inquiry, (), is_sure=True), ends_the_run=True)
    return None


def of_activation(inquiry: Inquiry, known: Sequence[Diagnosis]) -> Diagnosis | None:
    """A fault in what follows the sums, if this is one."""
    if not known and (explanation := activation.another_is_applied(inquiry)):
        finding = write_up(inquiry, "activation", explanation, "activation:another")
        return Diagnosis(finding, "activation", ends_the_run=True)
    if explanation := activation.is_miscomputed(inquiry) or activation.has_a_wrong_slope(inquiry):
        finding = write_up(inquiry, "activation", explanation, "activation:values")
        is_new = all(one.family != "activation" for one in known)
        return Diagnosis(_surveyed(inquiry, finding) if is_new else finding, "activation")
    return None


def by_the_operation(inquiry: Inquiry, known: Sequence[Diagnosis]) -> Diagnosis | None:
    """Return a cause that one of the operation's own explainers finds before any shrinking."""
    operation = inquiry.plan.operation
    explainers = [each for each in operation.explainers if not each.needs_smallest_case]
    is_known = any(each.kind == old.family for each in explainers for old in known)
    is_empty = operation.counts.is_empty(inquiry.case.shape)
    if not explainers or is_known or is_empty or inquiry.sign is Sign.HUNG:
        return None
    signs = {inquiry.sign, Sign.WRONG_VALUE}
    elimination.simplify(inquiry)
    if inquiry.unusual_roles or inquiry.case.scenario != ONCE:
        return None
    for kind, explain_failure, _ in explainers:
        if explanation := explain_failure(operation, inquiry):
            shrink(inquiry)
            finding = write_up(inquiry, kind, explanation, f"{kind}:{inquiry.case.shape}")
            ends = bool(explanation.declaration) and not known
            finding = _surveyed(inquiry, finding)
            return Diagnosis(finding, kind, frozenset(signs), has_history=True, ends_the_run=ends)
    return None


def of_a_huge_operand(inquiry: Inquiry) -> Diagnosis:
    """Each experiment would take gigabytes, so none is made."""
    largest = max(
        map(prod, inquiry.plan.operation.counts.array_shapes(inquiry.case.shape).values())
    )
    message = f"it fails on an operand of {largest:,} elements"
    notes = ["the case was not shrunk, and an index counts from the start of one period"]
    return Diagnosis(
        bare_facts(inquiry, "size", Explanation(message, notes=notes), "size:huge"), "huge"
    )


def undiagnosed(inquiry: Inquiry, error: BaseException) -> Diagnosis:
    """What was seen and no more, for when diagnosis has failed or was interrupted."""
    note = f"the kind is a guess: diagnosis stopped on {error!r}"
    explanation = Explanation(inquiry.symptom.summary, notes=[note])
    kind = elimination.apparent_kind(inquiry.sign)
    return Diagnosis(bare_facts(inquiry, kind, explanation, f"{kind}:undiagnosed"), "undiagnosed")


def classify(inquiry: Inquiry) -> Classification:
    is_large = inquiry.plan.operation.counts.multiply_adds(inquiry.case.shape) > 2**20
    if inquiry.sign is Sign.HUNG or (is_large and not inquiry.sign.is_fatal):
        shrink(inquiry)  # so that the experiments below are cheap, or few are needed
    elimination.simplify(inquiry)
    kind = elimination.kind_of(inquiry)
    may_be_narrow = kind in (SHAPE, "layout", "scaling", "precision")
    if (
        inquiry.sign is Sign.WRONG_VALUE
        and may_be_narrow
        and not inquiry.plan.operation.operands.encoded
    ):
        shortfall = precision.shortfall(inquiry)
        return Classification("precision" if shortfall else kind, shortfall)
    return Classification(kind)


def investigate(inquiry: Inquiry, earlier: Sequence[Case], known: Sequence[Diagnosis]) -> Diagnosis:
    first_sign = inquiry.sign
    if unstable := stability.instability(inquiry, earlier):
        finding = unstable_finding(inquiry, unstable)
        return Diagnosis(finding, "state", frozenset([inquiry.sign]), has_history=True)
    found = _of_steady_failure(inquiry, known)
    return replace(found, signs=found.signs | {first_sign})


def _of_steady_failure(
    inquiry: Inquiry, known: Sequence[Diagnosis], is_sure: bool = False
) -> Diagnosis:
    """Unless it `is_sure` to fail in any process, its smallest case is tried in a fresh one."""
    inquiry.begin_stage(_SHRUNK, weight=0.5)
    found = classify(inquiry)
    if found.shortfall and found.shortfall.witness:
        inquiry.adopt(found.shortfall.witness)
    larger = inquiry.outcome
    found, notes = _minimise(inquiry, found)
    if same := next((one for one in known if one.smallest == inquiry.case), None):
        return same
    if not (is_sure or inquiry.sign is Sign.HUNG or stability.fails_afresh(inquiry)):
        inquiry.outcome, notes = larger, ["smaller cases fail too, but not every time"]
    inquiry.begin_stage(_SURVEYED)
    surveyor = conditions.brief_survey if is_sure else conditions.survey
    survey = None if found.kind == "empty" else surveyor(inquiry)

    inquiry.begin_stage(_EXPLAINED, weight=0.3)
    example = _example(inquiry, survey) or larger
    explanation = explain(inquiry, found.kind, found.shortfall, survey, example)
    kind = elimination.shape_kind(inquiry, survey) if found.kind == SHAPE else found.kind
    if explanation is None and survey and survey.rule == ((),) and kind == "edge":
        kind = "interface"  # it is no product at any shape
    explanation = explanation or Explanation("wrong values")
    if not (explanation.declaration or found.kind in _NEVER_EXEMPT or inquiry.sign is Sign.HUNG):
        explanation.declaration = exemption(inquiry, survey)
    inquiry.begin_stage(_CONFIRMED, weight=0.3)
    if explanation.declaration:
        explanation.declaration = confirmed(inquiry, explanation.declaration, survey)
    explanation.notes += notes
    if inquiry.sign is Sign.HUNG:
        explanation.notes.append("if it is only slow, as when it compiles, raise --gemm-timeout")

    cause = found.cause(inquiry) or f"{kind}:{inquiry.case.shape}"
    finding = write_up(inquiry, kind, explanation, cause)
    _conclude(inquiry, finding, survey, is_sure)
    add_error_map(finding, inquiry.plan, example)
    return Diagnosis(
        finding,
        found.family,
        frozenset([inquiry.sign]),
        survey,
        _predictor(inquiry, found.kind, survey, explanation.declaration),
        _detour(inquiry, found.kind),
        smallest=inquiry.case,
        has_history=SCENARIOS[inquiry.case.scenario].has_history,
        has_a_region=found.kind == SHAPE
        and not inquiry.case.route
        and _has_a_region(inquiry, survey),
    )


def _conclude(inquiry: Inquiry, finding: Finding, survey: Survey | None, is_brief: bool) -> None:
    """Half a condition is sought last, since it is worth less than a cause or a declaration."""
    inquiry.begin_stage(1, weight=2)
    if survey:
        add_condition(finding, survey if is_brief else conditions.from_one_side(inquiry, survey))
    if inquiry.limit.cut:
        finding.notes.append("diagnosis ran out of time; a large --gemm-budget gives it more")


def _surveyed(inquiry: Inquiry, finding: Finding) -> Finding:
    """For a cause that was found without a survey."""
    inquiry.begin_stage(_SURVEYED)
    _conclude(inquiry, finding, conditions.survey(inquiry), is_brief=False)
    return finding


def _minimise(inquiry: Inquiry, found: Classification) -> tuple[Classification, list[str]]:
    """Shrink the case. At its smallest it may need fewer features, and so be of another kind."""
    is_smallest = shrink(inquiry)
    if not found.shortfall and not inquiry.sign.is_fatal:
        elimination.simplify(inquiry)
        found = Classification(elimination.kind_of(inquiry))
    case = inquiry.case
    if (case.data, case.scenario) == ("integers", "once") and found.kind != "precision":
        inquiry.adopt(case.but(data="ones", draw=0), same_sign=True)
    if inquiry.case != case and not inquiry.sign.is_fatal:
        is_smallest = shrink(inquiry)
    return found, [] if is_smallest else ["shrinking was cut short, so a smaller case may fail too"]


def _example(inquiry: Inquiry, survey: Survey | None) -> Outcome | None:
    """A failure that is large enough on every axis to show a pattern."""
    if survey is None or inquiry.sign is not Sign.WRONG_VALUE:
        return None
    smallest = inquiry.case.shape.sizes

    def room(shape: Shape) -> int:
        lengths = shape.lengths.items()
        return sum(min(size - smallest[axis], _ROOM) for axis, size in lengths)

    def is_alike(shape: Shape) -> bool:
        geometry = inquiry.plan.operation.shapes.axes.geometry
        is_same = all(shape[axis] == smallest[axis] for axis in geometry)
        return is_same and (not survey.rule or survey.in_first_region(shape))

    cheapest_first = sorted(
        filter(is_alike, survey.failing), key=inquiry.plan.operation.counts.cost
    )

    data = "integers" if inquiry.case.data == "ones" else inquiry.case.data
    return inquiry.failure(inquiry.case.but(shape=max(cheapest_first, key=room), data=data))


def _has_a_region(inquiry: Inquiry, survey: Survey | None) -> bool:
    return bool(survey and (survey.rule or inquiry.plan.shapes.listed is not None))


def _predictor(
    inquiry: Inquiry, kind: str, survey: Survey | None, declaration: str
) -> Callable[[Case], bool]:
    if kind == SHAPE and survey and not inquiry.case.route:
        if inquiry.plan.shapes.listed is not None:
            return lambda case: case.shape == survey.failing[0]
        return lambda case: survey.in_first_region(case.shape)
    if kind == "layout" and declaration and (roles := inquiry.unusual_roles):
        sends, passed = (
            inquiry.plan.assigning(declaration).layouts.allows,
            inquiry.plan.layouts.passed,
        )
        return lambda case: all(
            role in passed(case) and not sends(role, case.layouts[role]) for role in roles
        )
    if kind == "quantisation":
        return lambda case: case.data in ("normal", "noise")  # they hold codes of every size
    return lambda case: False


def _detour(inquiry: Inquiry, kind: str) -> dict[str, str]:
    """Most cases end at a protected page and have NaN in C. Without, they can show other faults."""
    if kind == "memory":
        return {"usual_placement": "inside"}
    if kind == "scaling" and inquiry.case.output == "poison" and not inquiry.case.beta:
        return {"usual_output": "finite"}
    return {}
