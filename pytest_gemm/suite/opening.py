"""From a target to its suites: one for each format in which it is to be checked."""

import sys
from dataclasses import replace
from itertools import chain, product

from pytest_gemm.cases.memory import refuse_if_too_large
from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.activations import ACTIVATIONS, activation_named
from pytest_gemm.model.errors import DeclaredOut, Unavailable, Unbound, UsageError
from pytest_gemm.model.formats import Formats
from pytest_gemm.model.results import CheckResult, Finding
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.interface import Use
from pytest_gemm.runner import trials
from pytest_gemm.runner.retrials import remedy_among
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.wording import rerun_as_asked
from pytest_gemm.runner.worker import ImportFailed, Worker
from pytest_gemm.suite.gradients import gradient_roles, with_gradients
from pytest_gemm.suite.short_pass import ShortPass, short_passes
from pytest_gemm.suite.suite import Suite

OPENING = "test_interface.py::test_kernel_loads"
XFAILS = "test_interface.py::test_xfail_patterns_match"


class Suites(list[Suite]):
    """They share one worker. There are none if there is an `obstacle`."""

    def __init__(self, target: Target, settings: Settings) -> None:
        """Imports and calls the kernel. Raises `UsageError` if it is named and cannot run here."""
        self.target, self.settings = target, settings
        self.worker = Worker(target, settings)
        self.short_passes: list[ShortPass] = []
        self.obstacle: CheckResult | None = None
        self.unavailable: Unavailable | None = None  # if that is the obstacle
        try:
            suites = self._in_each_format()
            if absent := suites[0].absence():
                raise absent
            roles = gradient_roles(suites[0])
            self.extend(with_gradients(suites, roles))
            self.short_passes = [short for full in suites for short in short_passes(full, roles)]
        except Unavailable as reason:
            self.close()
            self.unavailable, self.obstacle = reason, self._unavailable(reason)
        except ImportFailed as failure:
            symptom = failure.symptom
            if symptom.sign is Sign.OUT_OF_MEMORY:
                raise symptom.as_error(target.name) from None
            kind = "hang" if symptom.sign is Sign.HUNG else "crash"
            self.obstacle = self._failed(Finding(kind, symptom.summary, output=symptom.output))
        except Unbound as error:
            raise self._with_a_remedy(error) from None
        except BaseException as error:
            self.close()
            if isinstance(error, UsageError) and not str(error).startswith(target.name):
                raise UsageError(f"{target.name}: {error}") from None
            raise
        for suite in self.all:
            suite.unchecked |= self._not_run()
            suite.reported = self[0].reported
            suite.tests_by_format = {one.plan.name: len(one.requirements) for one in self.all}
            suite.short_passes = [short.plan.name for short in self.short_passes]

    @property
    def all(self) -> list[Suite]:
        """The full suites, and then the short passes."""
        return [*self, *self.short_passes]

    def close(self) -> None:
        """End the worker, and free the data. The next call starts another."""
        self.worker.restart()
        for suite in self.all:
            suite.forget()

    def stale_xfails(self) -> list[CheckResult]:
        """A failure if an `xfail` pattern matches no test, unless options left tests out."""
        if not self or self.settings.is_narrowed or self.settings.dtypes:
            return []
        patterns = set.intersection(*(suite.unmatched_xfails() for suite in self.all))
        if not patterns:
            return []
        message = f"xfail {', '.join(map(repr, sorted(patterns)))} is stale: it matches no test"
        return [replace(self._failed(Finding("interface", message)), test=XFAILS)]

    def _in_each_format(self) -> list[Suite]:
        described = self.worker.description
        declared, dialects = described.operation.declaration.dtypes, described.dialects
        plan = _suiting_its_shapes(Plan.of(described, self.settings))
        if plan.first_case is None:
            raise DeclaredOut(_why_no_shape(plan))
        if not (plan.with_any_shape if plan.reruns_a_huge_case else plan).cases.admits(
            plan.first_case
        ):
            raise DeclaredOut("it has declared out the layouts that were asked for")

        chosen = self._chosen_formats(declared)
        self._check_activation(plan, chosen)
        for formats, shape in product(
            chosen or [plan.formats], plan.shapes.listed or [plan.first_case.shape]
        ):
            if not plan.reruns_a_huge_case:
                refuse_if_too_large(shape, plan.operation.counts.elements(shape), formats)
        session = Session(self.worker, plan)
        if not chosen and not self.settings.all_dtypes:
            trial = trials.on_fixed_shapes(trials.default_format, session, dialects)
            return self._noting(trial, [Suite(Session(self.worker, trial.plan), trial)])
        if not chosen:
            chosen = trials.accepted_formats(session, dialects)
            self.worker.restart()  # operands in the wrong format may have damaged the process
        session = Session(self.worker, plan.but(formats=chosen[0]))
        trial = trials.on_fixed_shapes(trials.discover, session, dialects)
        plan = plan.but(operation=trial.plan.operation, settings=trial.plan.settings)
        sessions = [Session(self.worker, plan.but(formats=formats)) for formats in chosen]
        return self._noting(trial, [Suite(sessions[0], trial), *map(Suite, sessions[1:])])

    def _check_activation(self, plan: Plan, chosen: list[Formats]) -> None:
        if name := plan.declaration.activation:
            if name not in ACTIVATIONS and self.target.directory not in sys.path:
                sys.path.append(self.target.directory)
            activation_named(name)
        for formats in chosen:
            if not plan.declaration.arithmetic(formats).takes_its_activation:
                raise UsageError(f"activation: {name} is not defined on {formats}")

    @staticmethod
    def _noting(trial: trials.Trial, suites: list[Suite]) -> list[Suite]:
        if found := trial.convention:
            for suite in suites:
                suite.notes.append(f"found by trial: {found.message} ({found.declaration})")
                suite.unchecked[f"calls without {found.declaration}"] = trial.usual_failure
        return suites

    def _with_a_remedy(self, error: Unbound) -> UsageError:
        remedy = remedy_among(error.guesses, self.target, self.settings)
        advice = remedy.advice if remedy else error.advice
        return UsageError(f"{self.target.name}: {error.cause}; {advice}")

    def _chosen_formats(self, declared: tuple[Formats, ...]) -> list[Formats]:
        asked = self.settings.dtypes
        for formats in (one for one in asked if one.is_quantised and not declared):
            raise UsageError(
                f"a quantised format has to be declared: --gemm-declare dtypes={formats}"
            )
        if not (asked and declared):
            return list(asked or declared)
        chosen = [
            one for one in declared if any(_is_asked_for(one, wish, declared) for wish in asked)
        ]
        if not chosen:
            names = ", ".join(map(str, declared))
            raise DeclaredOut(f"it declares only {names}, and none of those was asked for")
        return chosen

    def _not_run(self) -> dict[str, str]:
        """Return what was asked for and is not checked, with the reason."""
        plan, tested, reasons = self[0].plan, tuple(suite.plan.formats for suite in self), {}
        left: list[object] = [
            wish
            for wish in self.settings.dtypes
            if not any(_is_asked_for(one, wish, tested) for one in tested)
        ]
        left += [shape for shape in plan.shapes.requested if not plan.shapes.accepts(shape)]
        if left:
            more = f" and {len(left) - 5} more" if len(left) > 5 else ""
            reasons[", ".join(map(str, left[:5])) + more] = "outside its declaration"
        if not all(map(plan.cases.admits, plan.cases.listed_transposes)):
            reasons["some of the listed transposes"] = "outside its declaration"
        if any(self.settings.shapes.values()) and not plan.shapes.requested:
            reasons["the given shapes"] = f"it takes those of --{plan.operation.shapes.flag}-shape"
        return reasons

    def _unavailable(self, reason: Unavailable) -> CheckResult:
        if self.target.by_pattern:
            return CheckResult(self.target.name, "", OPENING, "skipped", str(reason))
        if not isinstance(reason, DeclaredOut):
            raise UsageError(f"{self.target.name} cannot run here: {reason}") from None
        return self._failed(Finding("interface", f"nothing could be checked: {reason}"))

    def _failed(self, finding: Finding) -> CheckResult:
        finding.rerun, finding.cause = rerun_as_asked(self.target, self.settings), finding.kind
        return CheckResult(self.target.name, "", OPENING, "failed", finding=finding)


def _suiting_its_shapes(plan: Plan) -> Plan:
    """Listed shapes may be of a convention that no trial has yet found, such as another rank."""
    conventions = (one for one in plan.operation.interface.conventions() if one.is_adopted)
    plans = chain(
        [plan], (plan.assigning(one.declaration) for one in conventions if "op" in one.keys)
    )
    return next((one for one in plans if one.first_case), plan)


def _is_asked_for(formats: Formats, wish: Formats, declared: tuple[Formats, ...]) -> bool:
    """`bf16` picks a declared `bf16:f32`, unless `bf16` itself is declared."""
    same_inputs = (formats.a, formats.b) == (wish.a, wish.b)
    return same_inputs and (formats.c == wish.c or not (wish.named_output or wish in declared))


def _why_no_shape(plan: Plan) -> str:
    reason = "none of the shapes to be tested lies inside its declared limits"
    for convention in plan.operation.interface.conventions():
        if (
            convention.use is Use.ADMITS_SHAPES
            and plan.assigning(convention.declaration).first_case
        ):
            return f"{reason}; if {convention.message}, declare {convention.declaration}"
    return reason
