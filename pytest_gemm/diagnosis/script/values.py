"""Writes arrays as Python expressions: a constant, a literal, a formula, or else packed bytes."""

import base64
import zlib
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from pytest_gemm.model.case import ONCE
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data import PLAIN
from pytest_gemm.runner.outcome import Outcome, judge
from pytest_gemm.runner.session import Session

_LONGEST_LITERAL = 40  # elements
_PERIODS = (1009, 1013, 1019, 1021)  # They are primes, so that no block repeats another.
_HEADROOM = 64  # for the largest product of the formula's values, the scalars and complex parts


def expression(role: str, values: Array, modules: set[str]) -> str:
    """Return the expression for an operand, and add to `modules` what it needs beside NumPy."""
    dtype = f"np.{values.dtype.name}"
    if not hasattr(np, values.dtype.name):
        dtype = f"ml_dtypes.{values.dtype.name}"
        modules.add("ml_dtypes")
    if short := _short_expression(role, values, dtype):
        return short
    modules.update(("base64", "zlib"))
    packed = base64.b64encode(zlib.compress(values.tobytes())).decode()
    unpacked = f"bytearray(zlib.decompress(base64.b64decode({packed!r})))"
    return f"np.frombuffer({unpacked}, {dtype}).reshape{values.shape}"


def number(value: Any) -> str:
    """Return the shortest expression that gives a scalar exactly."""
    if isinstance(value, np.integer):
        return str(value)
    if np.iscomplexobj(value):
        return f"complex({number(value.real)}, {number(value.imag)})"
    if np.isnan(value):
        return "np.nan"
    if np.isinf(value):
        return "np.inf" if value > 0 else "-np.inf"
    return repr(float(value)).removesuffix(".0")


def with_short_data(session: Session, failure: Outcome) -> Outcome:
    """Return the failure with its long operands given by a formula, if it still fails then."""
    problem, case = failure.problem, failure.case
    assert problem
    operation = problem.operation
    largest_sum = _HEADROOM * operation.counts.sum_length(case.shape)
    stays_exact = (
        largest_sum <= problem.arithmetic.exact_sum_limit and not operation.operands.encoded
    )
    is_plain = case.data in PLAIN and case.scenario == ONCE and not case.layouts.has_broadcast
    if not (is_plain and stays_exact):
        return failure
    replaced = {
        role: _formula(role, values.shape).astype(values.dtype)
        for role, values in problem.operands.items()
        if _short_expression(role, values, values.dtype.name) is None
    }
    if not replaced:
        return failure
    problem = replace(problem, operands=problem.operands | replaced)
    outcome = judge(session.plan, problem, session.call(problem))
    return outcome if outcome.failed and outcome.sign is failure.sign else failure


def _short_expression(role: str, values: Array, dtype: str) -> str | None:
    """Return an expression that a person can read, if the values have one."""
    shape = values.shape
    if not values.size:
        return f"np.empty({shape}, {dtype})"
    if values.tobytes() == values.flat[0].tobytes() * values.size:
        return f"np.full({shape}, {number(widened(values).flat[0])}, {dtype})"
    if values.size <= _LONGEST_LITERAL:
        return f"np.array({_nested_lists(widened(values))}, {dtype})"
    if np.array_equal(widened(values), _formula(role, shape)):
        return f"(np.arange({values.size}).reshape{shape} % {_period(role)} % 3).astype({dtype})"
    return None


def _period(role: str) -> int:
    """Return a period that differs between A, B and C."""
    return _PERIODS[sum(role.encode()) % len(_PERIODS) - 1]


def _formula(role: str, shape: ArrayShape) -> Array:
    return np.arange(prod(shape)).reshape(shape) % _period(role) % 3


def _nested_lists(values: Array) -> str:
    return f"[{', '.join(map(_nested_lists, values))}]" if np.ndim(values) else number(values)
