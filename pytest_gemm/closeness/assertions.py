"""Assertions for users' own tests. They take no tolerance: it follows from the dtypes."""

from typing import Any

import numpy as np

from pytest_gemm.closeness.judge import Verdict, judge
from pytest_gemm.kernels.arrays import to_numpy
from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT, SECOND, Case
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.dtypes import Array, DType, DTypes, dtype_of
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.numerics.rounding import magnitude, widened
from pytest_gemm.ops import operation_for
from pytest_gemm.ops.problem import Problem, Rule

_LARGEST_EXACT = 128  # Operands of integers up to this, a bias too, may be judged exactly.


def assert_gemm_close(c: Any, a: Any, b: Any, **declaration: Any) -> None:
    """Assert that `c` is `a @ b`, to within what rounding can explain.

    `multiply`, `accumulate`, `rounding` and `accuracy` may be declared as for a kernel. It also
    raises `AssertionError`, starting with "cannot tell", if an error may be rounding or a bug.
    """
    __tracebackhide__ = True
    c, a, b = map(to_numpy, (c, a, b))
    if min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"operands of shapes {a.shape} and {b.shape} cannot be multiplied")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    _assert_shape(c, (*batch, *a.shape[-2:-1], *columns))
    a, b = np.atleast_2d(a), b if b.ndim > 1 else b[:, None]
    if batch:
        a, b = (_stacked(operand, batch) for operand in (a, b))
    c = c.reshape(*a.shape[:-1], b.shape[-1])
    _assert_close(c, _problem("gemm", {"a": a, "b": b}, c, declaration, {}))


def assert_conv_close(
    y: Any,
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    output_padding: Any = 0,
    **declaration: Any,
) -> None:
    """Assert that `y` is PyTorch's convolution of the other arguments, in the rank that `x` has.

    It judges as `assert_gemm_close` does. Declare `op` for a transposed one.
    """
    __tracebackhide__ = True
    given = {"a": x, "b": w, "bias": bias}
    operands = {role: to_numpy(array) for role, array in given.items() if array is not None}
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    rank = operands[FIRST].ndim - 2
    name = declaration.get("op", f"conv{rank if rank in (1, 3) else 2}d")
    geometry["output_padding"] = output_padding
    y = to_numpy(y)
    _assert_close(y, _problem(name, operands, y, declaration, geometry))


def assert_solves(result: Any, problem: Problem) -> None:
    """Assert what the suite would, for data that was built so that its rule can fail."""
    __tracebackhide__ = True
    result = to_numpy(result)
    _assert_shape(result, problem.operation.counts.array_shapes(problem.case.shape)[OUTPUT])
    output, wanted = _dtype_of(result), problem.arithmetic.dtypes.c
    if not output.holds(wanted):
        raise AssertionError(f"the result is in {output.name}, where {wanted.name} is required")
    expectation = problem.expect(output)
    wrong = expectation.wrong(result)
    if wrong.any():
        reason = expectation.describe_first(result, wrong)
        raise AssertionError(f"wrong at {_described(problem)}: {reason}")
    if not expectation.could_fail and _has_a_sum(expectation):
        raise AssertionError(
            "these sums are too long, or too large, for their dtypes: any result would pass"
        )


def _assert_close(result: Array, problem: Problem) -> None:
    __tracebackhide__ = True
    if problem.rule is Rule.EXACT or problem.arithmetic.is_integer:
        assert_solves(result, problem)
        return
    _assert_shape(result, problem.operation.counts.array_shapes(problem.case.shape)[OUTPUT])
    verdict, reason = judge(result, problem, _dtype_of(result))
    if verdict is Verdict.WRONG:
        raise AssertionError(f"wrong at {_described(problem)}: {reason}")
    if verdict is Verdict.UNDECIDED:
        raise AssertionError(
            f"cannot tell whether the result is correct at {_described(problem)}: {reason}"
        )


def _described(problem: Problem) -> str:
    return f"{problem.operation.shapes.describe(problem.case.shape)} in {problem.arithmetic.dtypes}"


def _has_a_sum(expectation: Expectation) -> bool:
    """Return whether any product is non-zero. If none is, a loose bound hides nothing."""
    return expectation.scale is None or bool(expectation.scale.any())


def _assert_shape(result: Array, shape: tuple[int, ...]) -> None:
    __tracebackhide__ = True
    if result.shape != shape:
        raise AssertionError(f"the result has shape {result.shape} instead of {shape}")


def _stacked(operand: Array, batch: tuple[int, ...]) -> Array:
    matrix = operand.shape[-2:]
    return np.broadcast_to(operand, (*batch, *matrix)).reshape(int(np.prod(batch)), *matrix)


def _dtype_of(array: Array) -> DType:
    found = dtype_of(array.dtype)
    if found is None:
        raise TypeError(f"arrays of {array.dtype} cannot be judged")
    return found


def _problem(
    name: str,
    operands: dict[str, Array],
    result: Array,
    keys: dict[str, Any],
    geometry: dict[str, Any],
) -> Problem:
    declaration = parse_declaration(keys)
    operation = operation_for(name, declaration)
    of_a, of_b, output = _dtype_of(operands[FIRST]), _dtype_of(operands[SECOND]), _dtype_of(result)
    if len({dtype.is_integer for dtype in (of_a, of_b, output)}) > 1:
        raise TypeError(f"{of_a.name} times {of_b.name} into {output.name} mixes kinds of number")
    dtypes = DTypes(of_a, of_b, None if of_a == of_b == output else output)
    arithmetic = declaration.arithmetic(dtypes)
    shape = operation.interface.shape_of(operands[FIRST], operands[SECOND], **geometry)
    values = [widened(array) for array in operands.values()]
    finite = all(np.isfinite(array).all() for array in values)

    # Small integers have one correct result, which is a far stricter test than the bound.
    largest = [float(magnitude(array).max(initial=1)) for array in values]
    exact = (
        finite
        and all((np.round(array) == array).all() for array in values)
        and max(largest) <= min(2 ** (arithmetic.multiply.bits - 1), _LARGEST_EXACT)
        and largest[0] * largest[1] * (operation.counts.sum_length(shape) + _LARGEST_EXACT)
        <= arithmetic.exact_sum_limit
    )
    case = Case(shape, given=frozenset(operands.keys() - FACTORS))
    rule = Rule.EXACT if exact else Rule.BOUNDED
    return Problem(operation, arithmetic, case, operands, rule, has_non_finite=not finite)
