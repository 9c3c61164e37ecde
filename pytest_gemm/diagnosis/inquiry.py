"""A failing case under investigation, and the experiments that are made on it."""

import time
from dataclasses import dataclass, field

import numpy as np

from pytest_gemm.checks.examiner import Examiner, Outcome
from pytest_gemm.checks.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.finding import Sign, Symptom
from pytest_gemm.numerics.data import PLAIN

UNEXPLAINED = "wrong values"

_LEAST_SECONDS = 3.5
_SHARE_OF_BUDGET = 1 / 20
_LEAST_STAGE = 0.05  # of the whole, for a stage whose time an earlier one has used up
_CHEAP_ELEMENTS = 2**16
_FEW_OUTPUTS = 4
_DRAWS = 3
_REFUSALS = (Sign.RAISED, Sign.INEXPRESSIBLE)


@dataclass
class Explanation:
    """A cause that an experiment has confirmed."""

    message: str
    declaration: str = ""
    notes: list[str] = field(default_factory=list)


class Inquiry:
    def __init__(self, examiner: Examiner, outcome: Outcome) -> None:
        self.examiner = examiner
        self.outcome = outcome  # the simplest failure so far
        self._passed: set[Case] = set()
        self.start_clock()

    @property
    def plan(self) -> Plan:
        return self.examiner.plan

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

    def start_clock(self, at_least: float = 0.0) -> None:
        self._seconds = max(_LEAST_SECONDS, _SHARE_OF_BUDGET * self.plan.settings.budget, at_least)
        self._started = time.monotonic()
        self.go_on_until(1)

    def go_on_until(self, share: float) -> None:
        """Let the next stage run until this share of the whole time has gone."""
        soonest = time.monotonic() + _LEAST_STAGE * self._seconds
        self._deadline = max(self._started + share * self._seconds, soonest)

    def has_time_for(self, case: Case) -> bool:
        left = self._deadline - time.monotonic()
        return left > 0 and self.examiner.fits_in(4 * left, case.shape)

    def is_cheap(self, case: Case) -> bool:
        return self.plan.operation.elements(case.shape) <= _CHEAP_ELEMENTS

    def failure(self, case: Case, draws: int | None = None) -> Outcome | None:
        """How a case fails, if it does with one of the first few draws of its data."""
        if not self.plan.admits(case):
            return None
        for draw in range(draws or self._draws_needed(case)):
            drawn = case.but(draw=case.draw + draw)
            if drawn not in self._passed:
                outcome = self.examiner.run(drawn)
                if outcome.failed:
                    return outcome
                self._passed.add(drawn)
        return None

    def adopt(self, case: Case, same_sign: bool = False, draws: int | None = None) -> bool:
        """Go on with this case if it fails too."""
        if case == self.case:
            return True
        outcome = self.failure(case, draws)
        if outcome is None:
            return False
        if outcome.sign is not self.sign and (same_sign or outcome.sign in _REFUSALS):
            return False
        self.outcome = outcome
        return True

    def _draws_needed(self, case: Case) -> int:
        """Wrong terms can cancel by chance, and a probe can miss the place of a fault."""
        wrong = self.outcome.wrong
        if wrong is None or case.data == "ones":
            return 1
        outputs = self.plan.operation.outputs(case.shape)
        if case.data in PLAIN and min(outputs, int(np.count_nonzero(wrong))) >= _FEW_OUTPUTS:
            return 1
        return _DRAWS if self.is_cheap(case) else 2
