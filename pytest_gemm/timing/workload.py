"""Calls a kernel repeatedly in this process at one shape, and checks its results afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.arrays import to_numpy
from pytest_gemm.kernels.binding import ResultConvention
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.dtypes import Array, dtype_of
from pytest_gemm.model.settings import Target
from pytest_gemm.model.shapes import Shape
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner import float_modes
from pytest_gemm.runner.call import call_for
from pytest_gemm.runner.opening import open_kernel
from pytest_gemm.runner.session import Session
from pytest_gemm.timing.sampling import timer_for

_INPUT_SETS = 2
Function = Callable[..., Any]


@dataclass(frozen=True)
class Job:
    """The plainest call of a kernel at one shape, with the sets of inputs that it is timed on."""

    plan: Plan
    shape: Shape
    problems: list[Problem]

    @classmethod
    def of(cls, session: Session, shape: Shape) -> "Job":
        """Draw the inputs, from a normal distribution if possible: integers can run faster."""
        problems, plan = [], session.plan
        # On a GPU, making and zeroing an output would be a good part of the time.
        output = plan.cases.outputs[-1 if plan.backend.device == "cuda" else 0]
        # A bias or a residual that the kernel requires gets real values, and counts as traffic.
        given = frozenset(plan.layouts.optional_roles).intersection(plan.binding.required)
        for draw in range(_INPUT_SETS):
            case = plan.cases.at(shape, draw=draw, output=output, given=given)
            problem = session.problems.of(case.but(data="normal")) or session.problems.of(case)
            assert problem, "a shape is timed only after it has passed on integers"
            problems.append(problem)
        session.problems.forget()
        return cls(session.plan, shape, problems)

    @property
    def multiply_adds(self) -> int:
        """The multiply-adds of the textbook algorithm, for the outputs that the kernel computes."""
        counts = self.plan.operation.counts
        all_outputs = max(counts.outputs(self.shape), 1)
        return counts.multiply_adds(self.shape) * self._computed_outputs // all_outputs

    @property
    def operations(self) -> int:
        """The FLOPs of one call."""
        flops_per_multiply_add = 8 if self.plan.arithmetic.is_complex else 2
        return self.multiply_adds * flops_per_multiply_add

    @property
    def _computed_outputs(self) -> int:
        operation = self.plan.operation
        mask = operation.operands[OUTPUT].mask
        return int(mask(self.shape).sum()) if mask else operation.counts.outputs(self.shape)

    @property
    def bytes_moved(self) -> int:
        """The bytes of reading each input once, and of writing each computed output once."""
        operands, problem = self.plan.operation.operands, self.problems[0]
        inputs = (*operands.factors, *operands.scales, *problem.case.given)
        read = sum(operands[role].packed(problem.operands[role]).nbytes for role in inputs)
        return read + self._computed_outputs * self.plan.dtypes.output.itemsize


class WrongWhenTimed(Exception):
    """A kernel that passed in its worker gave a wrong result while it was timed."""


def load(target: Target, plan: Plan) -> Function:
    """Import a kernel into this process, which is safe once it has passed in its worker."""
    modes = float_modes.Watch()
    try:
        return open_kernel(target, plan.settings.device).function
    finally:
        modes.restore()  # A library built with -ffast-math would spoil the oracle.


class Workload:
    """Makes the calls that are timed.

    Successive calls get different inputs and the same output, so that a stale result is wrong.
    """

    def __init__(self, function: Function, job: Job) -> None:
        self.job = job
        self.clock = timer_for(job.plan.backend)
        self._function = function
        self._plan = job.plan
        self._host_calls = [call_for(job.plan, problem) for problem in job.problems]
        self._staged = [
            {role: operand.in_own_memory() for role, operand in call.operands.items()}
            for call in self._host_calls
        ]
        self._turn = 0
        self._returned: Any = None
        self._output: Any = None
        self._calls: list[Callable[[], Any]] = []
        self._upload(output_from=0)

    def call(self) -> None:
        self._turn = (self._turn + 1) % len(self._calls)
        try:
            self._returned = completed(self._calls[self._turn]())
        except Exception as error:
            raise WrongWhenTimed(f"it raises {error!r}") from error

    def call_with_transfers(self) -> None:
        """Make one call that starts and ends in host memory."""
        values = self._values(self._turn)
        self._result(self._bound(self._function, values)(), values.get(OUTPUT))

    def check_last(self) -> None:
        """Raise `WrongWhenTimed` unless the last call gave the correct result."""
        if self._plan.binding.result == ResultConvention.ACCUMULATES:
            # C holds the sum of all calls so far, so one more starts from a known C.
            self._upload(output_from=(self._turn + 1) % len(self._calls))
            self.call()
        result, expectation = self._last_result()
        if (wrong := expectation.wrong(result)).any():
            raise WrongWhenTimed(expectation.describe_first(result, wrong))

    def check(self) -> None:
        """Check the last call, then one on each of the other inputs."""
        self.check_last()
        for _ in self._calls[1:]:
            self.call()
            self.check_last()

    def error(self) -> float:
        """Return the root mean square error of the call just checked, in units of u·|A||B|."""
        result, expectation = self._last_result()
        if expectation.scale is None:
            return 0.0  # The result had to be exact.
        scale = np.where(expectation.scale > 0, expectation.scale, 1)
        relative = np.sqrt(np.mean((expectation.error(result) / scale) ** 2))
        return float(relative) / self._plan.dtypes.c.precision.roundoff

    def simulated(self) -> dict[str, Any]:
        """Return `cycles` and `utilisation`, if the kernel is a simulator that reports them."""
        simulate = getattr(self._function, "simulated", None)
        return dict(self._bound(simulate, self._values(0))()) if callable(simulate) else {}

    def _upload(self, output_from: int) -> None:
        every = [self._values(turn) for turn in range(len(self._staged))]
        if OUTPUT in every[0]:
            fresh = self._host_calls[output_from].operands[OUTPUT].in_own_memory()
            self._output = self._plan.backend.library.array(*fresh)
            every = [values | {OUTPUT: self._output} for values in every]
        self._calls = [self._bound(self._function, values) for values in every]

    def _values(self, turn: int) -> dict[str, Any]:
        library = self._plan.backend.library
        arrays = {role: library.array(*staged) for role, staged in self._staged[turn].items()}
        return self._host_calls[turn].arguments(arrays)

    def _bound(self, function: Function, values: dict[str, Any]) -> Callable[[], Any]:
        """Return a call whose arguments are already arranged, so that arranging is not timed."""
        binding = self._plan.binding
        positional, keywords = binding.passed(binding.prepared(values))
        return lambda: binding.unwrapped(function(*positional, **keywords))

    def _result(self, returned: Any, output: Any) -> Array:
        return to_numpy(
            output if self._plan.binding.leaves_result_in(output, returned) else returned
        )

    def _last_result(self) -> tuple[Array, Expectation]:
        result = self._result(self._returned, self._output)
        output = dtype_of(result.dtype)
        shape = self._plan.operation.counts.array_shapes(self.job.shape)[OUTPUT]
        if not (output and output.holds(self._plan.dtypes.c) and result.shape == shape):
            wanted = f"{self._plan.dtypes.output} of shape {shape}"
            raise WrongWhenTimed(f"it gives {result.dtype} of shape {result.shape}, not {wanted}")
        return result, self.job.problems[self._turn].expect(output)


def completed(result: Any) -> Any:
    """Return a result once it is ready. JAX returns before it has computed."""
    return result.block_until_ready() if hasattr(result, "block_until_ready") else result
