"""Turns a case into the arrays that the kernel is given."""

import zlib
from dataclasses import replace
from operator import attrgetter

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.layouts import Layout, corner
from pytest_gemm.ops.data import SPECIAL_VALUES, exact
from pytest_gemm.ops.data.assembly import ignored_output
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.problem import Problem

# The cache has room for a few of the largest problems, so memory does not grow with their number.
_LARGEST_KEPT = 2
_CACHE_BYTES = (64 * 2**20, 160 * 2**20)  # at least, at most
_LEAST_BYTES = 2**13  # counted for a problem, so that tiny ones do not pile up
_LARGEST_SCALED_PRODUCT = 2**14  # in units, where the factors have scales and zero points


class ProblemSource:
    """Draws problems and caches recent ones, since many cases differ only in their layouts."""

    def __init__(self, operation: Operation, arithmetic: Arithmetic, seed: int) -> None:
        self._operation, self._arithmetic, self._seed = operation, arithmetic, seed
        self._cache: dict[Case, Problem] = {}  # the least recently used first
        self._cached_bytes = 0

    def of(self, case: Case) -> Problem | None:
        """Return the problem of a case, or None if its data does not exist at that shape."""
        if case.data not in self._operation.generators:
            return None
        key = self._value_settings(case)
        if (drawn := self._cache.pop(key, None) or self._draw(key)) is None:
            return None
        self._cache[key] = drawn
        return _arranged(drawn, case)

    def forget(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0

    def _value_settings(self, case: Case) -> Case:
        """Return the part of a case that decides its values, without the way they are passed."""
        is_special = self._operation.generators[case.data].kind == SPECIAL_VALUES
        output = case.output if case.beta or is_special else "absent"
        return Case(*case[:5], alpha=case.alpha, beta=case.beta, output=output, given=case.given)

    def _draw(self, case: Case) -> Problem | None:
        operation, size = self._operation, self._bytes_for(case)
        least, most = _CACHE_BYTES
        capacity = min(max(_LARGEST_KEPT * size, least), most)
        while self._cache and self._cached_bytes + size > capacity:
            self._cached_bytes -= self._bytes_for(self._cache.pop(next(iter(self._cache))).case)
        # Data, layouts and scalars stay out of the seed, so that diagnosis can vary them alone.
        rng = np.random.default_rng([self._seed, case.draw, zlib.crc32(str(case.shape).encode())])
        data = "integers" if operation.counts.is_empty(case.shape) else case.data
        problem = operation.generators[data].generate(operation, case, self._arithmetic, rng)
        if problem is None:
            return None
        self._cached_bytes += size
        for values in problem.operands.values():
            values.flags.writeable = False
        return problem

    def _bytes_for(self, case: Case) -> int:
        """Return the memory of a problem's operands, and of what is expected of each output."""
        counts = self._operation.counts
        operands = counts.elements(case.shape) * self._arithmetic.dtypes.input.itemsize
        return _LEAST_BYTES + operands + 16 * counts.outputs(case.shape)


def _arranged(drawn: Problem, case: Case) -> Problem | None:
    """Adapt a cached problem to a case's output, zero strides and shared memory."""
    operation, arithmetic, operands = drawn.operation, drawn.arithmetic, dict(drawn.operands)
    if case.output != "absent" and OUTPUT not in operands:
        operands[OUTPUT] = ignored_output(operation, case, arithmetic.dtypes.c)
    may_repeat = case.layouts.has_broadcast or case.aliasing
    if repeated := _repeated_operands(operation, case, operands) if may_repeat else {}:
        sum_limit = exact.room_in(case, arithmetic)
        if operation.declaration.is_quantised:
            sum_limit //= _LARGEST_SCALED_PRODUCT
        factoring = max(operation.contraction.factorings(case.shape), key=attrgetter("lanes"))
        if factoring.length > sum_limit:
            return None  # The data was thinned to keep its sums exact, and repeating undoes that.
        return replace(drawn, case=case, operands=operands | repeated)
    problem = replace(drawn, case=case, operands=operands)
    problem.expectations, problem.has_small_integers = drawn.expectations, drawn.has_small_integers
    return problem


def _repeated_operands(
    operation: Operation, case: Case, drawn: dict[str, Array]
) -> dict[str, Array]:
    """Return the operands whose values must change to agree with zero strides or shared memory."""
    changed = {}
    for role, values in drawn.items():
        axis = case.layouts.get(role, Layout()).repeated_axis(values.ndim)
        is_strided = operation.operands[role].is_strided
        if axis is not None and values.size and role != OUTPUT and is_strided:
            changed[role] = np.broadcast_to(values.take([0], axis), values.shape)
    if aliasing := case.aliasing:
        values = changed.get(aliasing.owner, drawn[aliasing.owner])
        values = values.mT if aliasing.is_transposed else values
        changed[aliasing.role] = corner(values, drawn[aliasing.role].shape)
    return changed
