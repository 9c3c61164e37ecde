"""The one test that a kernel gets in each input that it accepts without declaring it."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pytest_gemm.engine.clock import Limit
from pytest_gemm.engine.outcome import Outcome
from pytest_gemm.engine.plan import Plan
from pytest_gemm.engine.session import Session
from pytest_gemm.model.case import Case
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.report.text import declare_options
from pytest_gemm.suite import low_precision
from pytest_gemm.suite.acceptance import Acceptance, find_acceptance, probes
from pytest_gemm.suite.gradients import is_differentiable
from pytest_gemm.suite.requirement import Requirement
from pytest_gemm.suite.suite import Suite
from pytest_gemm.suite.variants import plan_for, variants_of

if TYPE_CHECKING:
    from pytest_gemm.diagnosis.investigation import Diagnosis


class ShortPass(Suite):
    """It runs after the kernel's full tests, and only if those have found no bug."""

    def __init__(self, full: Suite, meanings: Sequence[Plan]) -> None:
        super().__init__(Session(full.worker, meanings[0]))
        assert meanings[0].variant
        self.variant: Variant = meanings[0].variant
        self._full, self._meanings = full, meanings
        self._is_settled = True
        self._acceptance: Acceptance | None = None
        self._low_precision = ""  # what was seen of it
        self._is_lowered = False  # whether the pass is being repeated at the lowest precision

    def run(self, requirement: Requirement) -> CheckResult:
        result = super().run(requirement)
        result.is_short_pass = True
        if self._acceptance:
            result.unchecked |= self._acceptance.rejected
            result.tried = list(self.variant.parameters) if self._acceptance.trial else []
        if self._low_precision and not result.finding:
            result.notes.append(
                f"low precision in {self.plan.name}, which would fail if it were declared:"
                f" {self._low_precision}"
            )
        return result

    def _why_it_has_ended(self, requirement: Requirement) -> str | None:
        if self._full.has_failed:
            return f"the {self._full.plan.name} tests have failed"
        if isinstance(self.forward, ShortPass) and not self.forward.is_sound:
            return "its forward pass is rejected or wrong"
        if self._acceptance is None:
            self._accept()
        assert self._acceptance
        if not self._acceptance.trial:
            inputs, reason = next(iter(self._acceptance.rejected.items()))
            return f"the kernel does not accept {inputs} ({reason})"
        return None

    @property
    def is_sound(self) -> bool:
        """Whether the kernel accepts the input, and has not been found wrong on it."""
        if self._acceptance is None:
            self._accept()
        return bool(self._acceptance and self._acceptance.trial) and not self.has_failed

    def _accept(self) -> None:
        """Make the first calls, with the arrays and memory order that the full tests settled on."""
        full = self._full.session.plan
        meanings = [
            plan.but(dialect=full.dialect, usual_order=full.usual_order) for plan in self._meanings
        ]
        if self.forward:  # it has settled what the variant means
            meanings = [self.forward.plan.differentiating(self.plan.operation.differentiates)]
        self._acceptance = find_acceptance(self._session, meanings)
        if trial := self._acceptance.trial:
            self._trial, self._session = trial, self._session.under(trial.plan)

    def _search(
        self, requirement: Requirement, result: CheckResult, limit: Limit
    ) -> "Diagnosis | None":
        diagnosis = super()._search(requirement, result, limit)
        if diagnosis or not self._low_precision:
            return diagnosis
        self._is_lowered, self._trial = True, None
        self._session = self.session.under(low_precision.lowered(self.plan))
        return super()._search(requirement, result, limit)

    def _sweep(
        self, queue: deque[Case], limit: Limit | None, result: CheckResult, earlier: list[Case]
    ) -> Outcome | None:
        """Go on past failures that are due to low precision, or to a bug that is xfailed."""
        if self._is_lowered:
            kept = list(filter(low_precision.applies_to, queue))
            queue.clear()
            queue.extend(kept)
        may_be_low = self.variant.varies is Varies.DTYPE and not self._is_lowered
        while failure := super()._sweep(queue, limit, result, earlier):
            if may_be_low and low_precision.could_explain(self.plan, failure):
                self._low_precision = self._low_precision or low_precision.describe(
                    self.session, failure
                )
            elif not self._is_xfailed(failure.case):
                return failure
        return None

    def _is_xfailed(self, case: Case) -> bool:
        """Return whether a pattern expects tests to fail, and the plain form of a case does."""
        if not self._full.has_xfailed_tests():
            return False
        plan = self._full.session.plan
        if role := self.plan.operation.differentiates:
            plan = plan.differentiating(role)
        shape = next(iter(plan.operation.plainer(case.shape)), case.shape)
        plain = case.but(shape=shape)
        return plan.admits(plain) and self.session.under(plan).run(plain).failed

    def _is_ignored(self) -> bool:
        """Return whether a square call is wrong, and gives just what it does without the flag."""
        if (
            self.variant.varies is not Varies.FLAG
            or self.variant.may_refuse_any_case
            or self.forward
        ):
            return False
        flagged = self.session.run(probes(self.plan)[-1])
        if flagged.passed or flagged.problem is None or flagged.result is None:
            return False
        unflagged = self.session.under(self.plan.but(binding=self._full.plan.binding))
        result = unflagged.call(flagged.problem).result
        return result is not None and result.tobytes() == flagged.result.tobytes()

    def _reported(
        self, requirement: Requirement, result: CheckResult, diagnosis: "Diagnosis"
    ) -> CheckResult:
        """Any other declaration would be about the variant, which the user never asked for."""
        finding = diagnosis.finding
        finding.declaration, finding.command = self.variant.opt_out, ""
        if self._is_ignored():
            finding.message = f"{self.variant.name} makes no difference to the result"
        finding.notes.append(
            f"{self.variant.name} was tried because the kernel does not reject it. If it is not"
            f" supported, raise ValueError for it, or add {declare_options(self.variant.opt_out)}"
        )
        return super()._reported(requirement, result, diagnosis)


def short_passes(full: Suite, gradient_roles: Sequence[str]) -> Iterator[ShortPass]:
    """Yield a short pass for each variant of a kernel, followed by those of its gradients."""
    described = full.worker.description
    for variant in variants_of(full.plan, described):
        plans = [plan_for(full.plan, described, variant, meaning) for meaning in variant.meanings]
        if not (meanings := list(filter(None, plans))):
            full.unchecked[variant.name] = "no short pass fits these shapes and this dtype"
            continue
        yield (forward := ShortPass(full, meanings))
        for role in gradient_roles if is_differentiable(meanings[0].formats) else ():
            gradient = ShortPass(full, [meanings[0].differentiating(role)])
            gradient.forward = forward
            yield gradient
