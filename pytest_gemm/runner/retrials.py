"""Opens a kernel again with other `args`, to find a command that gets further."""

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

_LEAST_SECONDS = 30
_LONGEST_CALL = 3.0  # seconds; wrong sizes can send a kernel round a very long loop


class Remedy(NamedTuple):
    declaration: str
    command: str  # empty for a callable that has no name
    is_right: bool  # or else it gives a result of the right shape, and wrong values

    def __str__(self) -> str:
        outcome = "is right" if self.is_right else "gives a result"
        return f"with {self.declaration}, a first call {outcome}"

    @property
    def advice(self) -> str:
        return f"{self}. Try: {self.command}" if self.command else str(self)


def remedy_among(guesses: Iterable[str], target: Target, settings: Settings) -> Remedy | None:
    """The first that is right, or else the one with the fewest wrong outputs."""
    tried, seconds = [], max(2 * settings.diagnosis_seconds, _LEAST_SECONDS)
    # In process, one wrong guess could end the run.
    for args in () if settings.in_process else for_seconds(guesses, seconds):
        if trial := _trial_with(args, target, settings):
            tried.append((args, trial))
            if trial.outcome.passed and trial.is_tiny:  # on square tiles, sizes in any order pass
                break
    if not tried:
        return None
    args, trial = min(tried, key=lambda entry: (entry[1].wrong_outputs, not entry[1].is_tiny))
    if trial.wrong_outputs >= 1:
        return None
    declared = replace(settings, declared=(*settings.declared, f"args={args}"))
    return Remedy(f"args={args}", rerun_as_asked(target, declared), trial.outcome.passed)


def _trial_with(args: str, target: Target, settings: Settings) -> Trial | None:
    brief = replace(settings, timeout=min(settings.timeout, _LONGEST_CALL))
    worker = Worker(replace(target, keys={**target.keys, "args": args}), brief)
    try:
        plan = Plan.of(worker.description, brief)
        plan = plan.but(formats=(settings.dtypes or (plan.formats,))[0])
        if plan.first_case is None:
            return None
        return first_trial(Session(worker, plan), worker.description.dialects)
    except (UsageError, Unavailable, ImportFailed):
        return None
    finally:
        worker.restart()
