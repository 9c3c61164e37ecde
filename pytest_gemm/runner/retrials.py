"""Opens a kernel again with other values of `args`, to suggest a command that works."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.errors import Unavailable, UsageError
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.runner.clock import for_seconds
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.trials import Trial, first_trial
from pytest_gemm.runner.wording import rerun_as_asked
from pytest_gemm.runner.worker import ImportFailed, Worker

_MIN_SECONDS = 30  # for all the guesses together
_LONGEST_CALL = 3.0  # seconds; sizes in the wrong order can make a kernel loop for very long


class Remedy(NamedTuple):
    """A declaration under which a kernel that could not be called gives a result."""

    declaration: str
    command: str  # empty for a callable that has no name
    is_correct: bool  # If not, the result has the correct shape and some wrong values.

    def __str__(self) -> str:
        outcome = "is correct" if self.is_correct else "gives a result"
        return f"with {self.declaration}, a first call {outcome}"

    @property
    def advice(self) -> str:
        return f"{self}. Try: {self.command}" if self.command else str(self)


def remedy_among(guesses: Iterable[str], target: Target, settings: Settings) -> Remedy | None:
    """Return the first guess for `args` that is correct, or the one with fewest wrong outputs."""
    if settings.in_process:  # One wrong guess could crash the whole run.
        return None
    tried = []
    for args in for_seconds(guesses, max(2 * settings.diagnosis_seconds, _MIN_SECONDS)):
        if trial := _trial_with(args, target, settings):
            tried.append((args, trial))
            # A pass on square tiles does not end the search: there, any order of the sizes passes.
            if trial.outcome.passed and trial.is_tiny:
                break
    if not tried:
        return None
    args, trial = min(tried, key=lambda entry: (entry[1].wrong_fraction, not entry[1].is_tiny))
    if trial.wrong_fraction >= 1:
        return None
    declared = replace(settings, declared=(*settings.declared, f"args={args}"))
    return Remedy(f"args={args}", rerun_as_asked(target, declared), trial.outcome.passed)


def _trial_with(args: str, target: Target, settings: Settings) -> Trial | None:
    """Call the kernel in a new worker under these `args`. Return None if that is impossible."""
    impatient = replace(settings, timeout=min(settings.timeout, _LONGEST_CALL))
    worker = Worker(replace(target, keys={**target.keys, "args": args}), impatient)
    try:
        plan = Plan.of(worker.description, impatient)
        if settings.dtypes:
            plan = plan.but(dtypes=settings.dtypes[0])
        if plan.first_case is None:
            return None
        return first_trial(Session(worker, plan), worker.description.backends)
    except (UsageError, Unavailable, ImportFailed):
        return None
    finally:
        worker.restart()
