"""A short pass is one test of an input that a kernel accepts, although it does not declare it.

Such an input is a `Variant`: another dtype, a batch, or a flag such as `trans_b=True`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations

from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.record import Diagnosis
from pytest_gemm.model.case import Case
from pytest_gemm.model.results import CheckResult, Finding
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.symptom import Sign
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.report.text import declare_options
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session
from pytest_gemm.suite import low_precision
from pytest_gemm.suite.acceptance import Acceptance, find_acceptance, first_cases
from pytest_gemm.suite.gradients import is_differentiable
from pytest_gemm.suite.requirement import Requirement
from pytest_gemm.suite.search import SearchFilter
from pytest_gemm.suite.suite import Suite
from pytest_gemm.suite.variants import plans_for, variants_of


class ShortPass(Suite):
    """A suite of one test, which runs after the kernel's full suite if that has found no bug.

    It is more lenient than a full suite, because the user never promised the variant. The kernel
    may reject the variant, and low precision gets only a note.
    """

    def __init__(
        self, full: Suite, variant: Variant, plan: Plan, parts: Sequence["ShortPass"] = ()
    ) -> None:
        """`parts` are the two passes that a pair combines, or the forward pass of a gradient."""
        super().__init__(Session(full.worker, plan))
        self.variant = variant
        self._full, self._parts = full, parts
        self._knows_its_convention = True  # It takes over that of the full suite.
        self._low_precision = ""  # the first such failure, in words

    # The steps in which it differs from a full suite

    def run(self, requirement: Requirement) -> CheckResult:
        """Run the test, and add to its result what became of the variant."""
        result = super().run(requirement)
        result.is_short_pass = True
        if not self._why_it_is_not_tried():
            result.unchecked |= self._acceptance.rejected
            if self._acceptance.is_accepted:
                result.tried = [name for name, _ in self.variant.keywords]
        if self._low_precision and not (result.finding or self.variant.is_a_pair):
            result.notes.append(
                f"low precision in {self.plan.name}, which would fail if it were declared:"
                f" {self._low_precision}"
            )
        return result

    def reason_to_skip(self, requirement: Requirement) -> str | None:
        """Return why the variant is not tried, or that the kernel rejects it."""
        if reason := self._why_it_is_not_tried():
            return reason
        if not self._acceptance.is_accepted:
            inputs, reason = next(iter(self._acceptance.rejected.items()))
            return f"the kernel does not accept {inputs} ({reason})"
        return None

    def find_bug(
        self, requirement: Requirement, result: CheckResult, limit: Limit
    ) -> Diagnosis | None:
        """Search past any low precision. If there is some, search again at the lowest precision."""
        lenient = SearchFilter(ignores_failure=self._is_low_precision_or_xfailed)
        diagnosis = self.search(requirement, result, limit, lenient)
        if self._low_precision and not diagnosis:
            self.change_plan(low_precision.lowered(self.plan))
            strict = SearchFilter(low_precision.applies_to, self._is_xfailed)
            diagnosis = self.search(requirement, result, limit, strict)
        if diagnosis:
            finding = diagnosis.finding
            if self.xfails.key_for_failure(finding.cause, result.test_id) is None:
                self._explain_the_variant(finding)
        return diagnosis

    # Whether the kernel accepts the variant

    def _why_it_is_not_tried(self) -> str | None:
        if self._full.has_failed:
            return f"the {self._full.plan.name} tests have failed"
        for part in self._parts:
            if part.has_failed or not part._acceptance.is_accepted:
                return f"{part.plan.name} is rejected or wrong"
        return None

    @cached_property
    def _acceptance(self) -> Acceptance:
        """The outcome of the first calls, which use the full suite's calling convention."""
        self.worker.load(self.plan.dtypes.a)
        acceptance = find_acceptance(self.session, self._possible_plans())
        if acceptance.trial:
            self.settle_on(acceptance.trial)
        return acceptance

    def _possible_plans(self) -> list[Plan]:
        """Return a plan for each meaning that the variant may have, such as the forms of "gelu".

        A pair or a gradient keeps the meanings that its parts were found to have.
        """
        settled = [trial.plan for part in self._parts if (trial := part._acceptance.trial)]
        if gradient := self.plan.operation.gradient:
            return [settled[0].differentiating(gradient.of)]
        variant = self.variant
        if variant.is_a_pair:
            first, second = (plan.variant for plan in settled)
            assert first and second
            variant = first.paired_with(second)
        return plans_for(self._full.session.plan, self.worker.description, variant) or [self.plan]

    # Failures that are not held against the variant

    def _is_low_precision_or_xfailed(self, failure: Outcome) -> bool:
        """Return whether to ignore a failure, and keep a description of the first imprecise one."""
        may_lower_precision = self.variant.varies & (Varies.DTYPE | Varies.TUNING)
        if may_lower_precision and low_precision.could_explain(self.plan, failure):
            if not self._low_precision:
                self._low_precision = low_precision.describe(self.session, failure)
            return True
        return self._is_xfailed(failure)

    def _is_xfailed(self, failure: Outcome) -> bool:
        """Return whether the full suite has xfails and the case fails without the variant too."""
        if not self._full.has_xfailed_tests():
            return False
        plan = self._full.session.plan
        if gradient := self.plan.operation.gradient:
            plan = plan.differentiating(gradient.of)
        plain = _in_its_simplest_form(plan, failure.case)
        return plan.cases.admits(plain) and self.session.under(plan).run(plain).failed

    # What a finding says about the variant

    def _explain_the_variant(self, finding: Finding) -> None:
        """Say why the variant was tried, and offer the declaration that turns it off."""
        variant = self.variant
        finding.declaration, finding.command = variant.opt_out, ""
        ignored = self._flag_is_ignored_by_shape()
        no_difference = f"{variant.name} makes no difference to the result"
        if ignored and all(ignored.values()):
            finding.message = no_difference
        elif any(map(ignored.get, self.plan.shapes.sweep("square")[:1])):
            finding.message = f"{no_difference} for square operands"
        finding.notes.append(
            f"{variant.name} was tried because the kernel does not reject it. If it is not"
            f" supported, raise ValueError for it, or add {declare_options(variant.opt_out)}"
        )

    def _flag_is_ignored_by_shape(self) -> dict[Shape, bool]:
        """Return, for each first case that is wrong, whether it is the same without the flag."""
        if not self.variant.is_a_lone_flag or self.plan.operation.gradient:
            return {}
        unflagged = self.session.under(self.plan.but(binding=self._full.plan.binding))
        ignored = {}
        for flagged in map(self.session.run, first_cases(self.plan)):
            if flagged.sign is Sign.WRONG_VALUE and flagged.problem and flagged.result is not None:
                result = unflagged.call(flagged.problem).result
                is_same = result is not None and result.tobytes() == flagged.result.tobytes()
                ignored[flagged.case.shape] = is_same
        return ignored


def _in_its_simplest_form(plan: Plan, case: Case) -> Case:
    """Return a case at the same sizes, without any batch axes that it can do without."""
    simpler = plan.operation.shapes.simpler(case.shape)
    return case.but(shape=simpler[0]) if simpler else case


def short_passes(full: Suite, gradient_roles: Sequence[str]) -> Iterator[ShortPass]:
    """Yield a short pass for each variant of a kernel, then for their gradients and their pairs."""
    description, singles = full.worker.description, []
    for variant in variants_of(full.plan, description):
        if plans := plans_for(full.plan, description, variant):
            singles.append(ShortPass(full, variant, plans[0]))
        else:
            full.unchecked[variant.name] = "no short pass fits these shapes and this dtype"
    yield from singles
    for forward in singles:
        plan, variant = forward.plan, forward.variant
        if is_differentiable(plan.dtypes) and Varies.GRAD_MODE not in variant.varies:
            for role in gradient_roles:
                yield ShortPass(full, variant, plan.differentiating(role), [forward])
    for first, second in combinations(singles, 2):
        if first.variant.can_pair_with(second.variant):
            pair = first.variant.paired_with(second.variant)
            for plan in plans_for(full.plan, description, pair):
                yield ShortPass(full, pair, plan, [first, second])
