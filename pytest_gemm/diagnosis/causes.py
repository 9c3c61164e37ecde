"""One cause is one finding, however many tests meet it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_gemm.checks.examiner import Examiner, Outcome
from pytest_gemm.diagnosis.elimination import SHAPE
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.investigation import (
    Diagnosis,
    classify,
    investigate,
    of_first_call,
    undiagnosed,
)
from pytest_gemm.model.case import Case
from pytest_gemm.model.errors import OracleError


@dataclass
class Diagnostician:
    """Remembers the causes found in one kernel and format, so that each is worked out once."""

    known: list[Diagnosis] = field(default_factory=list)

    def diagnose(
        self, examiner: Examiner, outcome: Outcome, earlier: Sequence[Case], is_first_call: bool
    ) -> Diagnosis:
        """One of `known`, which grows. `earlier` are the cases that ran just before."""
        try:
            if same := self._recognised(Inquiry(examiner, outcome)):
                return same
            found = of_first_call(Inquiry(examiner, outcome)) if is_first_call else None
            return self.remember(found or investigate(Inquiry(examiner, outcome), earlier))
        except OracleError:
            raise
        except Exception as error:  # a fault of ours must not lose one of the kernel's
            return self.remember(undiagnosed(Inquiry(examiner, outcome), error))

    def remember(self, new: Diagnosis) -> Diagnosis:
        """The known diagnosis of the same cause, or else this one."""
        finding = new.finding
        rivals = [one.finding for one in self.known if one.finding.cause == finding.cause == SHAPE]
        if any(rival.shape != finding.shape for rival in rivals):
            finding.cause += f"/{finding.shape}"  # faults of shape differ in where they start
        same = next((one for one in self.known if one.finding.cause == finding.cause), None)
        if same is None:
            self.known.append(new)
        return same or new

    def _recognised(self, inquiry: Inquiry) -> Diagnosis | None:
        if not self.known:
            return None
        case, sign = inquiry.case, inquiry.sign
        for known in self.known:
            if sign in known.signs and (sign.is_fatal or known.has_history or known.predicts(case)):
                return known
        inquiry.go_on_until(0)
        cause = classify(inquiry).cause
        for known in self.known:
            elsewhere = cause == SHAPE and known.survey and not known.survey.covers(case.shape)
            if known.finding.cause.partition("/")[0] == cause and not elsewhere:
                return known
        return None
