"""The lines of a script that make the call, and fail as the suite saw it fail."""

import numpy as np

from pytest_gemm.diagnosis.inquiry import mismatch_in
from pytest_gemm.diagnosis.script.calls import CallText
from pytest_gemm.diagnosis.script.values import number
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.symptom import EXIT, Sign
from pytest_gemm.ops.experiments import Mismatch
from pytest_gemm.runner.outcome import Outcome

_MODES = """\
def modes(one=1.0, bit=2.0**-54, tiny=2.0**-1022, subnormal=2.0**-1030):
    sums = one + bit, -one - bit, one + 3 * bit, tiny / 2, subnormal * 2.0**100
    return np.array(sums).tobytes()
before = modes()
"""


def about(call: CallText, failure: Outcome) -> list[str]:
    assert failure.symptom
    # A BLAS kernel's result is what it returns, if that is an array.
    returns = call.plan.binding.may_return and failure.result_library
    lines = call.invocation(writes_c=False if returns else None)
    if mismatch := mismatch_in(failure):
        return lines + _first_wrong_element(mismatch, is_an_array=bool(failure.result_library))
    match failure.symptom.sign:
        case Sign.BAD_RESULT:
            return [*lines, _form_of_the_result(call, failure)]
        case Sign.STRAY_ACCESS:
            return _watching_memory(call, lines)
        case Sign.MODES_CHANGED:
            message = "the rounding or flush mode has changed"
            return [*_MODES.splitlines(), *lines, f"assert modes() == before, {message!r}"]
        case Sign.HUNG:
            seconds = call.plan.settings.timeout
            return [f"faulthandler.dump_traceback_later({seconds:g}, exit=True)", *lines]
        case Sign.CRASHED if failure.symptom.ended_by == EXIT:
            return _in_a_child(lines)
    return lines


def results_are_kept(earlier: CallText, count: int, last: CallText) -> list[str]:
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
    body = [*call.restored_output(), *call.invocation(), "results.add(str(got.tolist()))"]
    return [
        "results = set()",
        *in_a_loop(body, repeats),
        'assert len(results) == 1, f"{len(results)} different results"',
    ]


def _first_wrong_element(mismatch: Mismatch, is_an_array: bool) -> list[str]:
    expectation, index = mismatch.expectation, tuple(map(int, np.argwhere(mismatch.wrong)[0]))
    value, slack, non_finite = (
        np.broadcast_to(one, mismatch.wrong.shape)[index]
        for one in (expectation.value, expectation.tolerance, expectation.non_finite)
    )
    in_torch_or_numpy = is_an_array or OUTPUT in mismatch.problem.operands
    reading = f"value = {'got' if in_torch_or_numpy else 'np.asarray(got)'}{list(index)}.item()"
    if non_finite:
        return [reading, "assert not np.isfinite(value), value"]
    if not slack:
        return [reading, f"assert value == {number(value)}, value"]
    error = f"value - {number(value)}".replace("- -", "+ ")
    if np.iscomplexobj(value):
        return [
            reading,
            f"error = {error}",
            _within("max(abs(error.real), abs(error.imag))", slack),
        ]
    return [reading, _within(f"abs({error})", slack)]


def _within(error: str, slack: float) -> str:
    return f"assert {error} <= {number(slack)}, value"


def _form_of_the_result(call: CallText, failure: Outcome) -> str:
    if failure.result is not None:
        return f"assert str(got.dtype).endswith({call.plan.formats.output.name!r}), got.dtype"
    shape = call.plan.operation.counts.array_shapes(failure.case.shape)[OUTPUT]
    return f"assert tuple(np.shape(got)) == {shape}, np.shape(got)"


def _watching_memory(call: CallText, invocation: list[str]) -> list[str]:
    memories = f"[{', '.join(f'{role}.base.tobytes()' for role in call.owners)}]"
    return [
        f"before = {memories}",
        *invocation,
        *call.restored_output(),
        f'assert {memories} == before, "it wrote outside its output"',
    ]


def _in_a_child(invocation: list[str]) -> list[str]:
    """An exit with code 0 would look like success."""
    return [
        "if not os.fork():",
        *_indented([*invocation, "os._exit(42)"]),
        'assert os.waitstatus_to_exitcode(os.wait()[1]) == 42, "it never came back"',
    ]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
