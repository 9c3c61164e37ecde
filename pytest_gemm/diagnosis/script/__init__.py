"""Writes a few lines of Python that repeat a failure without this package.

A user's names and paths appear in a script only as identifiers or as literals.
"""

from collections.abc import Sequence
from dataclasses import replace

from pytest_gemm.diagnosis.script import assertions
from pytest_gemm.diagnosis.script.calls import CallText, NoScript
from pytest_gemm.diagnosis.script.kernel_import import kernel_lines
from pytest_gemm.diagnosis.script.values import with_short_data
from pytest_gemm.model.case import ONCE, Case
from pytest_gemm.model.symptom import Sign
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.scenarios.earlier_calls import AfterEarlierCalls
from pytest_gemm.runner.scenarios.same_bits import Repeated
from pytest_gemm.runner.session import Session

_MOST_EARLIER_CALLS = 4
_USUAL_REPEATS = 20


def script(
    session: Session, failure: Outcome, earlier: Sequence[Case] = (), repeats: int = 0
) -> str:
    """Return a script that fails as the suite saw it fail, or "" if none can be written.

    The failure may need some `earlier` calls, or may show only among a number of `repeats`.
    """
    if not SCENARIOS[failure.case.scenario].has_reproducer or len(earlier) > _MOST_EARLIER_CALLS:
        return ""
    if not (earlier or repeats):
        failure = with_short_data(session, failure)
    modules: set[str] = set()  # Whatever writes a line adds the modules that the line uses.
    try:
        body = [line for case in earlier for line in _earlier_call(session, case, modules)]
        body += _failing_call(session, failure, repeats, modules)
    except NoScript:
        return ""
    imports = f"import {', '.join([*sorted(modules), 'numpy as np'])}"
    return "\n".join([imports, *kernel_lines(session, failure.case), *body]) + "\n"


def _earlier_call(session: Session, case: Case, modules: set[str]) -> list[str]:
    problem = session.problems.of(case)
    if problem is None:
        raise NoScript
    call = CallText(session, problem, modules)
    return call.operands() + call.invocation()


def _failing_call(session: Session, failure: Outcome, repeats: int, modules: set[str]) -> list[str]:
    """Return the lines that play the failing case's scenario, and assert what went wrong."""
    assert failure.problem
    needs_surroundings = not repeats and _depends_on_surroundings(session, failure)
    call = CallText(session, failure.problem, modules, failure.sign, needs_surroundings)
    scenario = SCENARIOS[failure.case.scenario]
    if isinstance(scenario, AfterEarlierCalls):
        return _after_earlier_calls(session, failure, scenario, call)
    if failure.sign is Sign.BITS_DIFFER or isinstance(scenario, Repeated) or repeats:
        return call.operands() + assertions.repeats_agree(call, repeats or _USUAL_REPEATS)
    return call.operands() + assertions.call_and_check(call, failure)


def _after_earlier_calls(
    session: Session, failure: Outcome, scenario: AfterEarlierCalls, call: CallText
) -> list[str]:
    earlier_problem = scenario.earlier(session.plan, session.problems, call.problem)
    if earlier_problem is None:
        raise NoScript
    earlier = CallText(session, earlier_problem, call.modules)
    if failure.sign is Sign.RESULT_OVERWRITTEN:
        return earlier.operands() + assertions.results_are_kept(earlier, scenario.count, call)
    reuses_arrays = earlier_problem.case.shape == call.problem.case.shape
    return [
        *earlier.operands(),
        *assertions.in_a_loop(earlier.invocation(), scenario.count),
        *(call.refill() if reuses_arrays else call.operands()),
        *assertions.call_and_check(call, failure),
    ]


def _depends_on_surroundings(session: Session, failure: Outcome) -> bool:
    """Return whether the kernel writes around its operands, or is changed by zeros there."""
    if failure.sign is not Sign.WRONG_VALUE or failure.case.scenario != ONCE:
        return failure.sign is Sign.STRAY_ACCESS
    assert failure.problem and failure.result is not None
    among_zeros = replace(failure.problem, case=failure.case.but(gaps="zero"))
    result = session.call(among_zeros).result
    return result is None or result.tobytes() != failure.result.tobytes()
