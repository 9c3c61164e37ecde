"""Turns a failing case into a finding: its kind, its smallest form, and its cause."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.elimination import SHAPE
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.investigation import (
    Diagnosis,
    by_the_operation,
    classify,
    investigate,
    of_a_huge_operand,
    of_activation,
    of_first_call,
    undiagnosed,
)
from pytest_gemm.model.case import PERIODIC, Case
from pytest_gemm.model.errors import MachineError, OracleError, UsageError
from pytest_gemm.model.results import Finding
from pytest_gemm.model.shapes import Shape
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.scenarios.periodic import one_period
from pytest_gemm.runner.session import Session

_MOST_REGIONS = 3  # of shapes, that get findings of their own


class Causes:
    """Those found in one kernel and format. One cause is one finding, however many tests meet it.

    A failure that is much like a reported one is put down to it: the kernel has failed anyway.
    An excused cause would let it pass, so it gets no such benefit of the doubt.
    """

    def __init__(self, known: list[Diagnosis], excused: Collection[str]) -> None:
        self.known = known
        self.was_interrupted = False
        self._excused = excused

    def is_excused(self, diagnosis: Diagnosis) -> bool:
        return diagnosis.finding.cause in self._excused

    def diagnose(
        self, session: Session, failure: Outcome, earlier: Sequence[Case], is_first_ever: bool
    ) -> Diagnosis:
        """One of `known`, which grows. `earlier` are the cases that ran just before."""
        plan = session.plan

        def inquiry() -> Inquiry:
            others = [one.predicts for one in self.known if not one.predicts(failure.case)]
            return Inquiry(session, failure, lambda case: any(one(case) for one in others))

        if failure.case.scenario == PERIODIC:
            period = one_period(plan, failure.case)
            if not (period and plan.cases.admits(period) and (alone := session.run(period)).failed):
                return self._remember(of_a_huge_operand(inquiry()))
            failure = alone
        try:
            if in_activation := of_activation(inquiry(), self.known):
                return self._remember(in_activation)
            if self.known and (same := self._recognised(inquiry())):
                return same
            found = by_the_operation(inquiry(), self.known)
            if (
                not (found or self.known)
                and failure.case.but(output=plan.cases.outputs[0]) == plan.first_case
            ):
                # What is excused must not end the run on the strength of a few calls.
                found = of_first_call(inquiry(), is_first_ever and not self._excused)
            found = self._remember(found or investigate(inquiry(), earlier, self.known))
            if self.is_excused(found) and found.has_a_region and not found.predicts(failure.case):
                # Shrinking has strayed into the excused fault, which it will now avoid.
                return self._remember(investigate(inquiry(), earlier, self.known))
            return found
        except (OracleError, MachineError, UsageError):
            raise
        except (Exception, KeyboardInterrupt) as error:  # neither must lose the kernel's fault
            self.was_interrupted = isinstance(error, KeyboardInterrupt)
            return self._remember(undiagnosed(inquiry(), error))

    def clear_of(self, met: Diagnosis, plan: Plan, cases: Iterable[Case]) -> Iterable[Case]:
        """Each case that it predicts goes to the nearest shape at which no known cause shows."""

        @cache
        def nearest(shape: Shape) -> Shape | None:
            may_move = met.has_a_region and plan.shapes.listed is None
            near = map(plan.cases.at, ShapeMutator(plan).rounded(shape) if may_move else ())
            regions = [one.predicts for one in self.known if one.has_a_region]
            return next((one.shape for one in near if not any(has(one) for has in regions)), None)

        shapes = (
            (case, nearest(case.shape) if met.predicts(case) else case.shape) for case in cases
        )
        moved = (case.but(shape=shape) for case, shape in shapes if shape)
        return dict.fromkeys(filter(plan.cases.admits, moved))

    def of_reading(self, finding: Finding) -> Diagnosis:
        """For what the fingerprint has found, with no case to investigate."""
        return self._remember(Diagnosis(finding, finding.cause))

    def _remember(self, new: Diagnosis) -> Diagnosis:
        """The known diagnosis of the same cause, or else this one."""
        for known in self.known:
            is_alike = known.family == new.family != SHAPE
            if known.finding.cause == new.finding.cause or (
                is_alike and not self.is_excused(known) and not self.is_excused(new)
            ):
                return known
            if self._is_another_part(known, new):
                new = replace(new, finding=known.finding)
                break
        if (
            new.has_a_region
            and (survey := new.survey)
            and survey.tiles
            and not self.is_excused(new)
        ):
            # A kernel for whole tiles has one cause, on whichever axis it shows.
            new = replace(new, predicts=lambda case: survey.covers(case.shape))
        self.known.append(new)
        return new

    def _is_another_part(self, known: Diagnosis, new: Diagnosis) -> bool:
        """Whether a fault of shapes, met in another region, has the same cause."""
        if (
            not known.family == new.family == SHAPE
            or self.is_excused(known)
            or self.is_excused(new)
        ):
            return False
        ours, theirs = (
            {one.finding.message, one.finding.condition.rpartition(" (")[0]} for one in (known, new)
        )
        return self._regions >= _MOST_REGIONS or any(ours & theirs)

    def _recognised(self, inquiry: Inquiry) -> Diagnosis | None:
        case, sign = inquiry.case, inquiry.sign
        for known in self.known:
            is_likely = (sign.is_fatal or known.has_history) and not self.is_excused(known)
            if sign in known.signs and (is_likely or known.predicts(case)):
                return known
        inquiry.begin_stage(0, weight=0.05)
        found = classify(inquiry)
        for known in self.known:
            elsewhere = found.kind == SHAPE and self._lies_outside(known, inquiry.case)
            is_alike = known.family == found.family and not (elsewhere or self.is_excused(known))
            if is_alike or known.finding.cause == f"{found.cause(inquiry)}{inquiry.plan.suffix}":
                return known
        return None

    def _lies_outside(self, known: Diagnosis, case: Case) -> bool:
        has_a_rule = bool(known.survey and known.survey.rule)
        return has_a_rule and self._regions <= _MOST_REGIONS and not known.predicts(case)

    @property
    def _regions(self) -> int:
        return sum(one.family == SHAPE for one in self.known)
