"""Every scenario, by the name that a case gives it. Rerun commands have these names as `mode`."""

from functools import partial
from typing import Any

from pytest_gemm.model.call_options import CallOptions
from pytest_gemm.model.case import ONCE, PERIODIC
from pytest_gemm.runner.scenarios import earlier_calls as earlier
from pytest_gemm.runner.scenarios.earlier_calls import AfterEarlierCalls, at_another_shape
from pytest_gemm.runner.scenarios.periodic import Periodic
from pytest_gemm.runner.scenarios.same_bits import Repeated, SmallerBatches
from pytest_gemm.runner.scenarios.scenario import Scenario

# 7 divides few sizes, and 67 is past the usual lengths of an array with one entry for each thread.
OPENMP_THREADS = {f"{count}-openmp-threads": count for count in (7, 67)}
UNOPTIMISED = "unoptimised"  # An optimiser keeps shared variables in registers, which hides races.
SECOND_FORWARD, LONE_GRADIENT = "with-a-second-forward", "lone-gradient"

_SAME_ARRAYS = CallOptions(reuses_arrays=True)
_ONE_BUFFER = "it is wrong only when A and B lie on one buffer"


def _under(conditions: str, **options: Any) -> Scenario:
    return Scenario(
        conditions, f"it is wrong {conditions}", CallOptions(**options), has_reproducer=False
    )


def _after(calls: str, make_earlier: earlier.Earlier, **traits: Any) -> Scenario:
    return AfterEarlierCalls(
        f"after {calls}", f"it is wrong after {calls}", earlier=make_earlier, **traits
    )


_after_a_change = partial(_after, judges_earlier=False)
_after_a_shape = partial(_after, changes_shape=True)

SCENARIOS: dict[str, Scenario] = {
    ONCE: Scenario(),
    "after-other-data": AfterEarlierCalls(
        "after a call with other data at the same addresses",
        "the result depends on an earlier call with other data",
        earlier=earlier.other_data,
    ),
    "after-a-loop": _after(
        "17 calls with other values at the same addresses",
        earlier.other_data_and_alpha,
        count=17,
        options=_SAME_ARRAYS,
    ),
    "after-a-small-change": _after_a_change(
        "a call on the same arrays, with one element changed",
        earlier.one_element_changed,
        options=_SAME_ARRAYS,
    ),
    "after-other-scales": _after_a_change(
        "a call with the same quantised values and other scales",
        earlier.other_scales,
        options=_SAME_ARRAYS,
    ),
    "after-one-other-operand": _after_a_change(
        "a call in which one operand alone has other values", earlier.one_operand_changed
    ),
    "after-a-rounder-shape": _after_a_shape(
        "a call whose first axis is rounded up to a power of two",
        at_another_shape(earlier.first_axis_rounded),
    ),
    "after-a-neighbour": _after_a_shape(
        "a call that differs by one step on one axis", at_another_shape(earlier.one_step_away)
    ),
    "after-a-turned-shape": _after_a_shape(
        "a call with two axes exchanged", at_another_shape(earlier.two_axes_exchanged)
    ),
    "after-other-geometry": _after_a_shape(
        "a call with another dilation, on operands of the same sizes",
        at_another_shape(earlier.other_geometry),
    ),
    "after-nan": _after_a_shape(
        "a slightly larger call on NaN", earlier.larger_and_nan, judges_earlier=False
    ),
    "repeated": Repeated(
        "called again with the same data",
        "a second call with the same data is wrong",
        has_history=True,
    ),
    "smaller-batch": SmallerBatches(
        "compared with a call on its first rows alone", has_reproducer=False
    ),
    "threads": Repeated(
        "while other threads call it too",
        "it is wrong while other threads call it",
        CallOptions(threads=4),
        has_reproducer=False,
    ),
    PERIODIC: Periodic("with values that repeat along one axis", "it is wrong on a huge operand"),
    **{
        name: _under(f"with {count} OpenMP threads", openmp_threads=count)
        for name, count in OPENMP_THREADS.items()
    },
    UNOPTIMISED: _under(
        "when it is compiled with -O0, where OpenMP's shared variables race",
        is_unoptimised=True,
        openmp_threads=min(OPENMP_THREADS.values()),
    ),
    SECOND_FORWARD: _under(
        "when another forward pass comes before the backward pass", repeats_forward=True
    ),
    LONE_GRADIENT: _under("when no other operand requires grad", is_lone_gradient=True),
    # `model.case.ALIASING` says how the operands of these share memory.
    "a-times-a": Scenario("with A and B the same array", _ONE_BUFFER),
    "a-times-a-transposed": Scenario("with B the transpose of A, on one buffer", _ONE_BUFFER),
    "b-is-part-of-a": Scenario("with B the transpose of A's first rows", _ONE_BUFFER),
    "a-is-part-of-b": Scenario("with A the transpose of B's first columns", _ONE_BUFFER),
    "output-is-a": Scenario("with A as the output", "it is wrong when the output is A"),
    "output-is-b": Scenario("with B as the output", "it is wrong when the output is B"),
}
