"""Decides the status of one test, once its cases have run."""

from dataclasses import replace

from pytest_gemm.diagnosis.record import Diagnosis
from pytest_gemm.model.results import CheckResult, Finding
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.wording import rerun_whole
from pytest_gemm.suite.xfails import Xfails

# The first result that showed each finding, by its cause and its message.
Reported = dict[tuple[str, str], CheckResult]


def with_a_bug(
    result: CheckResult, diagnosis: Diagnosis, xfails: Xfails, reported: Reported
) -> CheckResult:
    """Return the result as xfailed, as failed, or as known if the bug was reported before.

    A bug that is reported here for the first time is added to `reported`.
    """
    finding = diagnosis.finding
    result = replace(result, finding=finding)
    if (key := xfails.key_for_failure(finding.cause, result.test_id)) is not None:
        # A pattern covers only its own tests, so under a pattern the bug stays unreported.
        if diagnosis.ends_the_run and key == finding.cause:
            finding.tests.append(result.test)
        return replace(result, status="xfailed", reason=xfails.reasons[key])

    if not diagnosis.is_reported:
        finding.tests.append(result.test)
    first = reported.setdefault((finding.cause, finding.message), result)
    if finding.tests[0] != result.test:
        return replace(result, status="known", reason=f"same cause as {finding.tests[0]}")
    if first.dtype != result.dtype:
        return replace(result, status="known", reason=f"same cause as in {first.dtype}")
    return replace(result, status="failed")


def without_a_bug(result: CheckResult, xfails: Xfails, session: Session) -> CheckResult:
    """Return the result as passed, as skipped if nothing ran, or as failed if an xfail is stale."""
    if not result.run:
        return replace(result, status="skipped", reason=_why_nothing_ran(result))
    pattern = xfails.key_for_test(result.test_id)
    ran_every_case = not (result.left_out or session.plan.settings.is_narrowed)
    if pattern and ran_every_case:
        message = f"xfail {pattern!r} is stale: {result.test_id} passes"
        finding = Finding("interface", message, result.dtype, cause=f"xfail:{pattern}")
        finding.rerun = rerun_whole(session.worker.target, session.plan)
        return replace(result, status="failed", finding=finding)
    return result


def _why_nothing_ran(result: CheckResult) -> str:
    if result.refused:
        return f"the kernel refused every case ({next(iter(result.refusals.values()))})"
    if result.left_out:
        return f"no time for any of its {result.left_out} cases"
    return "none of its cases could fail at these shapes and dtypes"
