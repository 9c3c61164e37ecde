"""Arrays as Python text: literals when they are small, a formula when that fails too."""

import base64
import zlib
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from pytest_gemm.model.case import ONCE
from pytest_gemm.model.formats import Array
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data import PLAIN
from pytest_gemm.runner.outcome import Outcome, judge
from pytest_gemm.runner.session import Session

_LONGEST_LITERAL = 40  # elements
_PERIODS = (1009, 1013, 1019, 1021)  # primes, so that no block repeats another
_HEADROOM = 64  # for the largest term of the formula, the scalars and complex parts


def expression(role: str, values: Array) -> str:
    dtype, shape = dtype_name(values.dtype), values.shape
    if not values.size:
        return f"np.empty({shape}, {dtype})"
    if values.tobytes() == values.flat[0].tobytes() * values.size:
        return f"np.full({shape}, {number(widened(values).flat[0])}, {dtype})"
    if values.size <= _LONGEST_LITERAL:
        return f"np.array({_nested(widened(values))}, {dtype})"
    if np.array_equal(widened(values), _formula(role, shape)):
        counting = f"np.arange({values.size}).reshape{shape}"
        return f"({counting} % {_period(role)} % 3).astype({dtype})"
    packed = base64.b64encode(zlib.compress(values.tobytes())).decode()
    unpacked = f"bytearray(zlib.decompress(base64.b64decode({packed!r})))"
    return f"np.frombuffer({unpacked}, {dtype}).reshape{shape}"


def dtype_name(dtype: np.dtype[Any]) -> str:
    return f"{'np' if hasattr(np, dtype.name) else 'ml_dtypes'}.{dtype.name}"


def number(value: Any) -> str:
    """Exactly, and no longer than it has to be."""
    if isinstance(value, np.integer):
        return str(value)
    if np.iscomplexobj(value):
        return f"complex({number(value.real)}, {number(value.imag)})"
    text = repr(float(value)).removesuffix(".0")
    return text if np.isfinite(value) else text.replace("nan", "np.nan").replace("inf", "np.inf")


def with_short_data(session: Session, failure: Outcome) -> Outcome:
    """The same failure on data that a formula gives, if its own is long and that fails too."""
    problem, case = failure.problem, failure.case
    assert problem
    is_exact = (
        _HEADROOM * problem.operation.counts.sum_length(case.shape)
        <= problem.arithmetic.exact_sum_limit
    )
    is_exact &= not problem.operation.operands.encoded
    if (
        case.data not in PLAIN
        or case.scenario != ONCE
        or case.layouts.has_broadcast
        or not is_exact
    ):
        return failure
    shorter = {
        role: _formula(role, values.shape).astype(values.dtype)
        for role, values in problem.operands.items()
        if "frombuffer" in expression(role, values)
    }
    if not shorter:
        return failure
    problem = replace(problem, operands=problem.operands | shorter)
    outcome = judge(session.plan, problem, session.call(problem))
    return outcome if outcome.failed and outcome.sign is failure.sign else failure


def _period(role: str) -> int:
    return _PERIODS[sum(role.encode()) % len(_PERIODS) - 1]


def _formula(role: str, shape: tuple[int, ...]) -> Array:
    return np.arange(prod(shape)).reshape(shape) % _period(role) % 3


def _nested(values: Array) -> str:
    return f"[{', '.join(map(_nested, values))}]" if np.ndim(values) else number(values)
