"""The lines of a script that call the kernel, and then fail as the suite saw it fail."""

import numpy as np

from pytest_gemm.diagnosis.inquiry import mismatch_in
from pytest_gemm.diagnosis.script.calls import CallText
from pytest_gemm.diagnosis.script.values import number
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.symptom import EXIT, Sign
from pytest_gemm.ops.experiments import Mismatch
from pytest_gemm.runner.outcome import Outcome

# These sums come out differently under each rounding mode, and when subnormals are flushed.
_MODES = """\
def modes(one=1.0, bit=2.0**-54, tiny=2.0**-1022, subnormal=2.0**-1030):
    sums = one + bit, -one - bit, one + 3 * bit, tiny / 2, subnormal * 2.0**100
    return np.array(sums).tobytes()
before = modes()
"""


def call_and_check(call: CallText, failure: Outcome) -> list[str]:
    """Return the call, with whatever check shows a failure of this sign."""
    assert failure.symptom
    # A BLAS kernel's result is what it returns, if that is an array.
    has_returned = bool(call.plan.binding.may_return and failure.result_library)
    lines = call.invocation(has_returned)
    if mismatch := mismatch_in(failure):
        return lines + _check_first_wrong_element(
            mismatch, is_an_array=bool(failure.result_library)
        )
    match failure.symptom.sign:
        case Sign.BAD_RESULT:
            return [*lines, _check_dtype_or_shape(call, failure)]
        case Sign.STRAY_ACCESS:
            return _watching_memory(call, lines)
        case Sign.MODES_CHANGED:
            message = "the rounding or flush mode has changed"
            return [*_MODES.splitlines(), *lines, f"assert modes() == before, {message!r}"]
        case Sign.HUNG:
            call.modules.add("faulthandler")
            seconds = call.plan.settings.timeout
            return [f"faulthandler.dump_traceback_later({seconds:g}, exit=True)", *lines]
        case Sign.CRASHED if failure.symptom.ended_by == EXIT:
            call.modules.add("os")
            return _in_a_child_process(lines)
    return lines


def results_are_kept(earlier: CallText, count: int, last: CallText) -> list[str]:
    """Return lines that keep the results of earlier calls, and check them after the last call."""
    last.modules.add("copy")
    message = "the last call changed an earlier result"
    return [
        "held = []",
        *in_a_loop([*earlier.invocation(), "held.append((got, copy.deepcopy(got)))"], count),
        *last.refill(),
        *last.invocation(),
        f"assert all((result == kept).all() for result, kept in held), {message!r}",
    ]


def in_a_loop(lines: list[str], count: int) -> list[str]:
    return lines if count == 1 else [f"for _ in range({count}):", *_indented(lines)]


def repeats_agree(call: CallText, repeats: int) -> list[str]:
    """Return lines that repeat a call, and check that every result is the same."""
    body = [*call.restored_output(), *call.invocation(), "results.add(str(got.tolist()))"]
    return [
        "results = set()",
        *in_a_loop(body, repeats),
        'assert len(results) == 1, f"{len(results)} different results"',
    ]


def _check_first_wrong_element(mismatch: Mismatch, is_an_array: bool) -> list[str]:
    expectation, index = mismatch.expectation, tuple(map(int, np.argwhere(mismatch.wrong)[0]))
    expected, tolerance, is_non_finite = (
        np.broadcast_to(array, mismatch.wrong.shape)[index]
        for array in (expectation.value, expectation.tolerance, expectation.non_finite)
    )
    can_be_indexed = is_an_array or OUTPUT in mismatch.problem.operands
    lines = [f"value = {'got' if can_be_indexed else 'np.asarray(got)'}{list(index)}.item()"]
    if is_non_finite:
        return [*lines, "assert not np.isfinite(value), value"]
    if not tolerance:
        return [*lines, f"assert value == {number(expected)}, value"]
    if np.iscomplexobj(expected):
        lines.append(f"error = value - {number(expected)}")
        error = "max(abs(error.real), abs(error.imag))"
    else:
        error = f"abs(value {'+' if expected < 0 else '-'} {number(abs(expected))})"
    return [*lines, f"assert {error} <= {number(tolerance)}, value"]


def _check_dtype_or_shape(call: CallText, failure: Outcome) -> str:
    if failure.result is not None:
        return f"assert str(got.dtype).endswith({call.plan.dtypes.output.name!r}), got.dtype"
    shape = call.plan.operation.counts.array_shapes(failure.case.shape)[OUTPUT]
    return f"assert tuple(np.shape(got)) == {shape}, np.shape(got)"


def _watching_memory(call: CallText, invocation: list[str]) -> list[str]:
    """Return a call with a check that every byte in and around the inputs is unchanged."""
    memories = f"[{', '.join(f'{role}.base.tobytes()' for role in call.owners)}]"
    return [
        f"before = {memories}",
        *invocation,
        *call.restored_output(),
        f'assert {memories} == before, "it wrote outside its output"',
    ]


def _in_a_child_process(invocation: list[str]) -> list[str]:
    """Return a call in a forked process, since an exit with code 0 would look like success."""
    return [
        "if not os.fork():",
        *_indented([*invocation, "os._exit(42)"]),
        'assert os.waitstatus_to_exitcode(os.wait()[1]) == 42, "it never came back"',
    ]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
