"""The one test that a kernel gets in each input that it accepts without declaring it."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.symptom import Sign
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.report.text import declare_options
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session
from pytest_gemm.suite import low_precision
from pytest_gemm.suite.acceptance import Acceptance, find_acceptance, probes
from pytest_gemm.suite.gradients import is_differentiable
from pytest_gemm.suite.requirement import Requirement
from pytest_gemm.suite.suite import Suite
from pytest_gemm.suite.variants import plans_for, variants_of

if TYPE_CHECKING:
    from pytest_gemm.diagnosis.investigation import Diagnosis


class ShortPass(Suite):
    """It runs after the kernel's full tests, and only if those have found no bug."""

    def __init__(
        self, full: Suite, variant: Variant, plan: Plan, parts: Sequence["ShortPass"] = ()
    ) -> None:
        """`parts` are the two passes that a pair combines, or the forward pass of a gradient."""
        super().__init__(Session(full.worker, plan))
        self.variant = variant
        self._full, self._parts = full, parts
        self._is_settled = True
        self._low_precision = ""  # what was seen of it
        self._is_lowered = False  # whether the pass is being repeated at the lowest precision

    def run(self, requirement: Requirement) -> CheckResult:
        result = super().run(requirement)
        result.is_short_pass = True
        if not self._why_it_is_not_tried():
            result.unchecked |= self._acceptance.rejected
            result.tried = [name for name, _ in self.variant.keywords if self._acceptance.trial]
        if self._low_precision and not (result.finding or self.variant.is_a_pair):
            result.notes.append(
                f"low precision in {self.plan.name}, which would fail if it were declared:"
                f" {self._low_precision}"
            )
        return result

    def _why_it_is_not_tried(self) -> str | None:
        if self._full.has_failed:
            return f"the {self._full.plan.name} tests have failed"
        for part in self._parts:
            if part.has_failed or not part._acceptance.trial:
                return f"{part.plan.name} is rejected or wrong"
        return None

    def _why_it_has_ended(self, requirement: Requirement) -> str | None:
        if reason := self._why_it_is_not_tried():
            return reason
        if not self._acceptance.trial:
            inputs, reason = next(iter(self._acceptance.rejected.items()))
            return f"the kernel does not accept {inputs} ({reason})"
        return None

    @cached_property
    def _acceptance(self) -> Acceptance:
        """Make the first calls, in the form of call that the full tests have settled on."""
        acceptance = find_acceptance(self._session, self._possible_plans())
        if trial := acceptance.trial:
            self._trial, self._session = trial, self._session.under(trial.plan)
        return acceptance

    def _possible_plans(self) -> list[Plan]:
        """Return a plan for each meaning of the variant. Its parts have each settled on one."""
        settled = [trial.plan for part in self._parts if (trial := part._acceptance.trial)]
        if gradient := self.plan.operation.gradient:
            return [settled[0].differentiating(gradient.of)]
        variant = self.variant
        if variant.is_a_pair:
            first, second = (plan.variant for plan in settled)
            assert first and second
            variant = first.paired_with(second)
        return plans_for(self._full.session.plan, self.worker.description, variant) or [self.plan]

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
        may_be_low = self.variant.varies & (Varies.DTYPE | Varies.TUNING) and not self._is_lowered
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
        if gradient := self.plan.operation.gradient:
            plan = plan.differentiating(gradient.of)
        shape = next(iter(plan.operation.shapes.simpler(case.shape)), case.shape)
        plain = case.but(shape=shape)
        return plan.cases.admits(plain) and self.session.under(plan).run(plain).failed

    def _where_it_is_ignored(self) -> str | None:
        """Return on which probes a wrong result is just what the kernel gives without the flag."""
        if self.variant.may_refuse_any_case or self.plan.suffix:
            return None
        unflagged = self.session.under(self.plan.but(binding=self._full.plan.binding))
        are_ignored = []
        for flagged in map(self.session.run, probes(self.plan)):
            if flagged.sign is Sign.WRONG_VALUE and flagged.problem and flagged.result is not None:
                result = unflagged.call(flagged.problem).result
                are_ignored.append(
                    result is not None and result.tobytes() == flagged.result.tobytes()
                )
        if not (are_ignored and are_ignored[-1]):  # the last probe is a square
            return None
        return "" if all(are_ignored) else " for square operands"

    def _reported(
        self, requirement: Requirement, result: CheckResult, diagnosis: "Diagnosis"
    ) -> CheckResult:
        """Any other declaration would be about the variant, which the user never asked for."""
        finding = diagnosis.finding
        finding.declaration, finding.command = self.variant.opt_out, ""
        if (where := self._where_it_is_ignored()) is not None:
            finding.message = f"{self.variant.name} makes no difference to the result{where}"
        finding.notes.append(
            f"{self.variant.name} was tried because the kernel does not reject it. If it is not"
            f" supported, raise ValueError for it, or add {declare_options(self.variant.opt_out)}"
        )
        return super()._reported(requirement, result, diagnosis)


def short_passes(full: Suite, gradient_roles: Sequence[str]) -> Iterator[ShortPass]:
    """Yield a short pass for each variant of a kernel, then for its gradients and for each pair."""
    described, singles = full.worker.description, []
    for variant in variants_of(full.plan, described):
        if plans := plans_for(full.plan, described, variant):
            singles.append(ShortPass(full, variant, plans[0]))
        else:
            full.unchecked[variant.name] = "no short pass fits these shapes and this dtype"
    yield from singles
    for forward in singles:
        plan, variant = forward.plan, forward.variant
        if is_differentiable(plan.formats) and Varies.GRAD_MODE not in variant.varies:
            for role in gradient_roles:
                yield ShortPass(full, variant, plan.differentiating(role), [forward])
    for first, second in combinations(singles, 2):
        if first.variant.can_pair_with(second.variant):
            pair = first.variant.paired_with(second.variant)
            for plan in plans_for(full.plan, described, pair):
                yield ShortPass(full, pair, plan, [first, second])
