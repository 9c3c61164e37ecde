"""A kernel under test: its worker, and the formats in which it is examined."""

from dataclasses import replace
from functools import cached_property

from pytest_gemm.adapters.kernel import Description
from pytest_gemm.checks import trials
from pytest_gemm.checks.examiner import Examiner
from pytest_gemm.checks.pace import Pace
from pytest_gemm.checks.plan import Plan
from pytest_gemm.checks.requirement import Requirement, first_case
from pytest_gemm.diagnosis.rerun import rerun_as_asked
from pytest_gemm.execution.memory import bytes_needed, fits_in_memory, total_memory
from pytest_gemm.execution.runner import ImportFailed, Runner
from pytest_gemm.model.errors import Unavailable, UsageError
from pytest_gemm.model.finding import Finding, Sign
from pytest_gemm.model.formats import ALL_FORMATS, Formats
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.suite.examination import Examination

OPENING = "test_interface.py::test_kernel_loads"
XFAILS = "test_interface.py::test_xfail_patterns_match"


class Subject:
    def __init__(self, target: Target, settings: Settings) -> None:
        """Imports the kernel in its worker. Raises `UsageError` for a bad target or declaration."""
        self.target = target
        self.settings = settings
        self.runner = Runner(target, settings)
        self.examinations: list[Examination] = []
        self.obstacle: CheckResult | None = None  # why there are no examinations
        self._reported: dict[tuple[str, str], CheckResult] = {}
        try:
            self.examinations = self._examinations()
        except Unavailable as reason:
            self.obstacle = self._unavailable(str(reason))
        except ImportFailed as failure:
            kind = "hang" if failure.symptom.sign is Sign.HUNG else "crash"
            self.obstacle = self._failed(
                Finding(kind, failure.symptom.summary, output=failure.symptom.output)
            )
        except BaseException as error:
            self.close()
            if isinstance(error, UsageError) and not str(error).startswith(target.name):
                raise UsageError(f"{target.name}: {error}") from None
            raise

    @cached_property
    def description(self) -> Description:
        return self.runner.describe()

    def close(self) -> None:
        """End the worker. The next call starts another."""
        self.runner.close()

    def run(self, examination: Examination, requirement: Requirement) -> CheckResult:
        """One test. A cause that another format has shown is not reported again."""
        result = examination.run(requirement)
        result.tests_in_format = len(examination.requirements)
        result.notes += self._declared_out + _unused_shapes(examination.plan)
        if result.status == "failed" and result.finding:
            first = self._reported.setdefault(
                (result.finding.cause, result.finding.message), result
            )
            if first.dtype != result.dtype:
                return replace(result, status="known", reason=f"same cause as in {first.dtype}")
        return result

    @cached_property
    def _declared_out(self) -> list[str]:
        """A note on what was asked for, and is not sent."""
        plan, tested = (
            self.examinations[0].plan,
            tuple(one.plan.formats for one in self.examinations),
        )
        formats = [
            wish
            for wish in self.settings.dtypes
            if not any(_is_asked_for(one, wish, tested) for one in tested)
        ]
        left = [*formats, *(shape for shape in plan.asked_shapes if not plan.takes(shape))]
        more = f" and {len(left) - 5} more" if len(left) > 5 else ""
        return (
            [f"declared out, so not checked: {', '.join(map(str, left[:5]))}{more}"] if left else []
        )

    def stale_xfails(self) -> list[CheckResult]:
        """A failure if an `xfail` pattern matches no test, unless options left tests out."""
        if not self.examinations or self.settings.is_narrowed or self.settings.dtypes:
            return []
        patterns = set.intersection(*(set(one.unmatched_xfails()) for one in self.examinations))
        if not patterns:
            return []
        message = f"xfail {', '.join(map(repr, sorted(patterns)))} is stale: it matches no test"
        return [replace(self._failed(Finding("interface", message)), test=XFAILS)]

    def plan_in(self, formats: Formats) -> Plan:
        described = self.description
        dialect = described.dialects[0]
        return Plan(
            described.operation,
            described.declaration,
            described.binding,
            formats,
            self.settings,
            dialect,
        )

    def _examinations(self) -> list[Examination]:
        declared = self.description.declaration.dtypes
        plan = self.plan_in(declared[0] if declared else ALL_FORMATS[0])
        if not first_case(plan):
            raise Unavailable(_why_no_shape(plan))
        if not plan.admits(first_case(plan)[0]):
            raise Unavailable("it has declared out the layouts that were asked for")
        examiner = Examiner(self.runner, plan, Pace())
        chosen = self._chosen_formats(declared)
        for formats in chosen or [plan.formats]:
            _refuse_shapes_too_large(self.plan_in(formats))
        if not chosen and not self.settings.all_dtypes:
            trial = trials.default_format(examiner, self.description.dialects)
            return [Examination(self.runner, trial.plan, trial, format_was_found=True)]
        if not chosen:
            chosen = trials.accepted_formats(examiner, self.description.dialects)
            self.runner.restart()  # operands in the wrong format may have damaged the process
        return [Examination(self.runner, self.plan_in(formats)) for formats in chosen]

    def _chosen_formats(self, declared: tuple[Formats, ...]) -> list[Formats]:
        asked = self.settings.dtypes
        if not (asked and declared):
            return list(asked or declared)
        chosen = [
            one for one in declared if any(_is_asked_for(one, wish, declared) for wish in asked)
        ]
        if not chosen:
            names = ", ".join(map(str, declared))
            raise Unavailable(f"it declares only {names}, and none of those was asked for")
        return chosen

    def _unavailable(self, reason: str) -> CheckResult:
        if self.target.by_pattern:
            return CheckResult(self.target.name, "", OPENING, "skipped", reason)
        return self._failed(Finding("interface", f"nothing could be checked: {reason}"))

    def _failed(self, finding: Finding) -> CheckResult:
        finding.rerun, finding.cause = rerun_as_asked(self.target, self.settings), finding.kind
        return CheckResult(self.target.name, "", OPENING, "failed", finding=finding)


def _is_asked_for(formats: Formats, wish: Formats, declared: tuple[Formats, ...]) -> bool:
    """`bf16` picks a declared `bf16:f32`, unless `bf16` itself is declared."""
    same_inputs = (formats.a, formats.b) == (wish.a, wish.b)
    return same_inputs and (formats.c == wish.c or not (wish.named_output or wish in declared))


def _why_no_shape(plan: Plan) -> str:
    reason = "none of the shapes to be tested lies inside its declared limits"
    for paddings in ("asymmetric", "negative", "asymmetric,negative"):
        if first_case(plan.declaring(paddings=tuple(paddings.split(",")))):
            return f"{reason}; if it takes such padding, declare paddings={paddings}"
    return reason


def _unused_shapes(plan: Plan) -> list[str]:
    if plan.asked_shapes or not (plan.settings.gemm_shapes or plan.settings.conv_shapes):
        return []
    return [f"the given shapes are of another operation; it takes --{plan.operation.flag}-shape"]


def _refuse_shapes_too_large(plan: Plan) -> None:
    for shape in plan.own_shapes or ():
        elements = plan.operation.elements(shape)
        if not fits_in_memory(elements, plan.formats):
            needed = bytes_needed(elements, plan.formats) / 2**30
            raise UsageError(
                f"shape {shape} needs about {needed:,.0f} GiB to check in {plan.formats},"
                f" and this machine has {total_memory() / 2**30:,.0f} GiB"
            )
