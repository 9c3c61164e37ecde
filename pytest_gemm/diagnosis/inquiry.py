"""A failing case under investigation, and the experiments that are made on it."""

from collections.abc import Callable, Iterable

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.symptom import REFUSALS, Sign, Symptom
from pytest_gemm.ops.data import PLAIN
from pytest_gemm.ops.experiments import Mismatch
from pytest_gemm.ops.shape_space import AxisRoles, Catalogue
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.wording import rerun_as_asked

_CALLS = 1000  # for each stage, of the size of the failing case
_LEAST, _MOST = 9000, 80_000  # tiny calls
_LEAST_SECONDS = 10
_HANGS = 4  # that there is time to wait for
_CHEAP_ELEMENTS = 2**16
_FEW_OUTPUTS = 4
_DRAWS = 3


class Inquiry:
    def __init__(self, session: Session, outcome: Outcome, avoids: Callable[[Case], bool]) -> None:
        """It `avoids` the cases that fail of causes already known."""
        self.session, self.avoids, self.first_case = session, avoids, outcome.case
        self.outcome = outcome  # the simplest failure so far
        self._not_failed: dict[Case, bool] = {}  # whether each was checked
        settings = session.plan.settings
        waiting = _HANGS * settings.timeout if self.sign is Sign.HUNG else 0
        seconds = max(settings.diagnosis_seconds, _LEAST_SECONDS) + waiting
        self.limit = session.limit(seconds, self._effort())

    def _effort(self) -> float:
        if self.sign is Sign.HUNG:
            return _LEAST / 2  # each failure takes the whole timeout
        return min(max(_CALLS * self.plan.operation.counts.cost(self.case.shape), _LEAST), _MOST)

    def begin_stage(self, until: float, weight: float = 1) -> None:
        """It ends when this share of the time has gone, or its own effort is spent."""
        self.limit.until(until, weight * self._effort())

    @property
    def plan(self) -> Plan:
        return self.session.plan

    @property
    def case(self) -> Case:
        return self.outcome.case

    @property
    def symptom(self) -> Symptom:
        assert self.outcome.symptom
        return self.outcome.symptom

    @property
    def sign(self) -> Sign:
        return self.symptom.sign

    @property
    def unusual_roles(self) -> list[str]:
        return self.plan.layouts.unusual_roles(self.case)

    @property
    def axes(self) -> AxisRoles:
        """What the failing shape's axes do. With a batch, its output is no longer one matrix."""
        shapes = self.plan.operation.shapes
        is_batched = shapes.batch_size(self.case.shape)
        return shapes.axes._replace(output=(), summed=None) if is_batched else shapes.axes

    @property
    def tile_axes(self) -> tuple[str, ...]:
        """The axes of the output and the summed one, if the shape has only those."""
        output, summed = self.axes.output, self.axes.summed
        return tuple(dict.fromkeys((*output, summed))) if output and summed else ()

    @property
    def placements(self) -> dict[str, str]:
        """Of the operands that are not safely inside their memory."""
        passed = self.plan.layouts.passed(self.case).items()
        return {role: one.placement for role, one in passed if one.placement != "inside"}

    def admits(self, case: Case) -> bool:
        return self.plan.cases.admits(case) and not self.avoids(case)

    def may_try(self, case: Case) -> bool:
        return self.limit.allows(case.shape)

    def is_cheap(self, case: Case) -> bool:
        return self.plan.operation.counts.elements(case.shape) <= _CHEAP_ELEMENTS

    def failure(self, case: Case, draws: int | None = None) -> Outcome | None:
        """How a case fails, if it does with one of the first few draws of its data."""
        if not self.admits(case):
            return None
        for draw in range(draws or self._draws_needed(case)):
            drawn = case.but(draw=case.draw + draw)
            if drawn not in self._not_failed:
                if self.sign is Sign.HUNG and self.session.worker.is_fresh and self.plan.first_case:
                    self.session.run(self.plan.first_case)  # a first call would be given longer
                outcome = self.session.run(drawn)
                # The call before it may fail instead, of what an earlier experiment left behind.
                if outcome.failed and not outcome.came_before:
                    return outcome
                self._not_failed[drawn] = outcome.passed
        return None

    def fails(self, case: Case, draws: int | None = None) -> bool | None:
        """None if it was refused, or could not have failed."""
        return True if self.failure(case, draws) else False if self._not_failed.get(case) else None

    def adopt(self, case: Case, same_sign: bool = False, draws: int | None = None) -> bool:
        """Go on with this case if it fails too."""
        if case == self.case:
            return True
        if self.sign is Sign.HUNG and not self.may_try(case):
            return False
        outcome = self.failure(case, draws)
        if outcome is None:
            return False
        if outcome.sign is not self.sign and (same_sign or outcome.sign in REFUSALS):
            return False
        self.outcome = outcome
        return True

    def mismatch(self, case: Case, draws: int | None = None) -> Mismatch | None:
        return mismatch_in(self.failure(case, draws))

    def plain_cases(self, catalogue: Catalogue) -> list[Case]:
        return [self.plan.cases.at(shape) for shape in self.plan.shapes.of(catalogue)]

    def fitted(self, shapes: Iterable[Shape]) -> list[Shape]:
        return self.plan.shapes.fitted(shapes)

    def command_if_declared(self, declaration: str, case: Case, catalogue: Catalogue) -> str | None:
        plan = self.plan.assigning(declaration)
        shapes = plan.shapes.fitted([case.shape]) + plan.shapes.of(catalogue)
        cases = [each for shape in shapes for each in (case.but(shape=shape), plan.cases.at(shape))]
        if cases and self.may_try(cases[0]) and all(map(self.session.under(plan).passes, cases)):
            return rerun_as_asked(self.session.worker.target, plan.settings)
        return None

    def _draws_needed(self, case: Case) -> int:
        """Wrong terms can cancel by chance, and a probe can miss the place of a fault."""
        wrong = self.outcome.wrong
        if wrong is None or case.data == "ones":
            return 1
        outputs = self.plan.operation.counts.outputs(case.shape)
        if case.data in PLAIN and min(outputs, int(np.count_nonzero(wrong))) >= _FEW_OUTPUTS:
            return 1
        return _DRAWS if self.is_cheap(case) else 2


def mismatch_in(outcome: Outcome | None) -> Mismatch | None:
    if outcome is None or outcome.sign is not Sign.WRONG_VALUE:
        return None
    assert outcome.problem and outcome.expectation
    assert outcome.result is not None and outcome.wrong is not None
    return Mismatch(outcome.problem, outcome.expectation, outcome.result, outcome.wrong)
