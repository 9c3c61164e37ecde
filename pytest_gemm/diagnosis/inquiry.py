"""A failing case under investigation, and the experiments that can be made on it."""

from collections.abc import Callable, Iterable

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.symptom import REFUSALS, Sign, Symptom
from pytest_gemm.ops.data import PLAIN
from pytest_gemm.ops.experiments import Mismatch
from pytest_gemm.ops.shape_space import AxisRoles, Catalogue
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.wording import rerun_as_asked

# A phase may spend as many cost units as this number of failing calls takes, within two bounds.
_CALLS_PER_PHASE = 1000
_LEAST_EFFORT, _MOST_EFFORT = 9000, 80_000
_LEAST_SECONDS = 10
_HANGS_TO_WAIT_FOR = 4
_CHEAP_ELEMENTS = 2**16
_SURE_WRONG_OUTPUTS = 4  # So many wrong outputs will not all come out correct by chance.
_DRAWS_IF_CHEAP, _DRAWS_IF_EXPENSIVE = 3, 2


class Inquiry:
    """Holds the simplest failure found so far, and runs further cases within a limit.

    `adopt` replaces the failure only by another failure, so `outcome` is always one. The limit
    counts cost units as well as seconds, so that a diagnosis is the same on every machine unless
    the kernel is slow. This class implements `ops.experiments.Experiments`.
    """

    def __init__(self, session: Session, outcome: Outcome, avoids: Callable[[Case], bool]) -> None:
        """`avoids` tells which cases would fail because of another bug. They are never run."""
        self.session, self.avoids, self.first_case = session, avoids, outcome.case
        self.outcome = outcome
        # Each case that did not fail: True if it passed, and False if it was refused or unchecked.
        self._passed: dict[Case, bool] = {}
        settings = session.plan.settings
        seconds = max(settings.diagnosis_seconds, _LEAST_SECONDS)
        if self.sign is Sign.HUNG:
            seconds += _HANGS_TO_WAIT_FOR * settings.timeout
        self.limit = session.limit(seconds, self._effort())

    def _effort(self) -> float:
        """Return the cost units that a phase of weight 1 may spend."""
        if self.sign is Sign.HUNG:
            return _LEAST_EFFORT / 2  # Each failure takes the whole timeout.
        effort = _CALLS_PER_PHASE * self.plan.operation.counts.cost(self.case.shape)
        return min(max(effort, _LEAST_EFFORT), _MOST_EFFORT)

    def begin_phase(self, until: float, weight: float = 1) -> None:
        """Start a phase of the diagnosis, which ends when its time or its effort is spent.

        It may run `until` that share of the whole diagnosis's time has gone. `weight` multiplies
        the usual effort of a phase, which is in cost units and so does not depend on the clock.
        """
        self.limit.until(until, weight * self._effort())

    # The failure

    @property
    def plan(self) -> Plan:
        return self.session.plan

    @property
    def case(self) -> Case:
        return self.outcome.case

    @property
    def case_with_random_data(self) -> Case:
        """The failing case, with random integers if it has all ones, which hide many bugs."""
        return self.case.but(data="integers") if self.case.data == "ones" else self.case

    @property
    def symptom(self) -> Symptom:
        assert self.outcome.symptom
        return self.outcome.symptom

    @property
    def sign(self) -> Sign:
        return self.symptom.sign

    @property
    def unusual_roles(self) -> list[str]:
        """The operands of the failing case that are not in the base layout."""
        return self.plan.layouts.unusual_roles(self.case)

    @property
    def inputs_share_memory(self) -> bool:
        """Whether the failing case has two inputs in one buffer, as in A·Aᵀ."""
        aliasing = self.case.aliasing
        return aliasing is not None and aliasing.role != OUTPUT

    @property
    def axes(self) -> AxisRoles:
        """What the failing shape's axes do. With a batch, the output is no longer one matrix."""
        shapes = self.plan.operation.shapes
        is_batched = shapes.batch_size(self.case.shape)
        return shapes.axes._replace(output=(), summed=None) if is_batched else shapes.axes

    @property
    def tile_axes(self) -> tuple[str, ...]:
        """The axes of the output and the summed axis, if the shape has no others."""
        output, summed = self.axes.output, self.axes.summed
        return tuple(dict.fromkeys((*output, summed))) if output and summed else ()

    @property
    def placements(self) -> dict[str, str]:
        """The placement, by role, of each operand that is unaligned or at a protected page."""
        layouts = self.plan.layouts.passed(self.case).items()
        return {role: layout.placement for role, layout in layouts if layout.placement != "inside"}

    # Experiments

    def admits(self, case: Case) -> bool:
        """Return whether the kernel supports a case and no other known bug would fail it."""
        return self.plan.cases.admits(case) and not self.avoids(case)

    def may_try(self, case: Case) -> bool:
        """Return whether the current phase has the time and the effort left for a case."""
        return self.limit.allows(case.shape)

    def is_cheap(self, case: Case) -> bool:
        return self.plan.operation.counts.elements(case.shape) <= _CHEAP_ELEMENTS

    def failure(self, case: Case, draws: int | None = None) -> Outcome | None:
        """Return a case's failure, if it fails on one of the first few draws of its data."""
        if not self.admits(case):
            return None
        for draw in range(draws or self._draws_needed(case)):
            drawn = case.but(draw=case.draw + draw)
            if drawn in self._passed:
                continue
            if self.sign is Sign.HUNG and self.session.worker.is_fresh and self.plan.first_case:
                self.session.run(self.plan.first_case)  # A worker's first call has a long timeout.
            outcome = self.session.run(drawn)
            # A call on the way to this one may fail instead, of damage from an earlier experiment.
            if outcome.failed and not outcome.requested_case:
                return outcome
            self._passed[drawn] = outcome.passed
        return None

    def fails(self, case: Case, draws: int | None = None) -> bool | None:
        """Return whether a case fails, or None if it was refused or could not have failed."""
        if self.failure(case, draws):
            return True
        return False if self._passed.get(case) else None

    def adopt(self, case: Case, same_sign: bool = False, draws: int | None = None) -> bool:
        """Make a case the one under investigation if it fails too, and return whether it does.

        It may fail in another way unless `same_sign` is set, but a new exception never counts.
        """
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
        """Return the wrong result of a case, if it gives one."""
        return mismatch_in(self.failure(case, draws))

    def plain_cases(self, catalogue: Catalogue) -> list[Case]:
        """Return the plainest call at each shape of a catalogue that the kernel takes."""
        return [self.plan.cases.at(shape) for shape in self.plan.shapes.of(catalogue)]

    def fitted(self, shapes: Iterable[Shape]) -> list[Shape]:
        """Return shapes near these that are inside the kernel's limits."""
        return self.plan.shapes.fitted(shapes)

    def command_if_declared(self, declaration: str, case: Case, catalogue: Catalogue) -> str | None:
        """Return the command that adds a declaration, if the kernel is correct under that."""
        plan = self.plan.assigning(declaration)
        cases = []
        for shape in plan.shapes.fitted([case.shape]) + plan.shapes.of(catalogue):
            cases += [case.but(shape=shape), plan.cases.at(shape)]
        if cases and self.may_try(cases[0]) and all(map(self.session.under(plan).passes, cases)):
            return rerun_as_asked(self.session.worker.target, plan.settings)
        return None

    def _draws_needed(self, case: Case) -> int:
        """Return how many draws of a case's data must pass before the case is said to pass.

        Wrong products can cancel by chance, and a probe can miss the place of a bug.
        """
        wrong = self.outcome.wrong
        if wrong is None or case.data == "ones":
            return 1
        outputs = self.plan.operation.counts.outputs(case.shape)
        likely_wrong_outputs = min(outputs, int(np.count_nonzero(wrong)))
        if case.data in PLAIN and likely_wrong_outputs >= _SURE_WRONG_OUTPUTS:
            return 1
        return _DRAWS_IF_CHEAP if self.is_cheap(case) else _DRAWS_IF_EXPENSIVE


def mismatch_in(outcome: Outcome | None) -> Mismatch | None:
    """Return the wrong result in an outcome, or None if it passed or failed in another way."""
    if outcome is None or outcome.sign is not Sign.WRONG_VALUE:
        return None
    assert outcome.problem and outcome.expectation
    assert outcome.result is not None and outcome.wrong is not None
    return Mismatch(outcome.problem, outcome.expectation, outcome.result, outcome.wrong)
