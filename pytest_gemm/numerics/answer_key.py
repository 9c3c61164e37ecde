"""Keeps recent problems and answers, since most cases differ from another in layout alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import Format
from pytest_gemm.numerics.expectation import Expectation, expect
from pytest_gemm.numerics.problem import Problem, arranged, drawn, values_of
from pytest_gemm.operations import Operation

# Room for a few of the largest problems, so that memory does not grow with their number.
_LARGEST_KEPT = 4
_ROOM_BYTES = (16 * 2**20, 160 * 2**20)  # at least, at most
_LEAST_BYTES = 2**15  # so that tiny problems do not pile up


@dataclass
class _Entry:
    problem: Problem
    size: int = 0
    expectations: dict[Format, Expectation] = field(default_factory=dict)


class AnswerKey:
    """Gives just what `build` and `expect` would."""

    def __init__(self, operation: Operation, arithmetic: Arithmetic, seed: int) -> None:
        self._operation, self._arithmetic, self._seed = operation, arithmetic, seed
        self._entries: dict[Case, _Entry] = {}  # the oldest first
        self._size = self._largest = 0

    def problem(self, case: Case) -> Problem | None:
        values = values_of(case)
        if entry := self._entries.get(values):
            return arranged(entry.problem, case)
        problem = drawn(self._operation, self._arithmetic, values, self._seed)
        if problem is None:
            return None
        self._keep(problem)
        return arranged(problem, case)

    def expectation(self, problem: Problem, output: Format) -> Expectation:
        entry = self._entries.get(values_of(problem.case))
        if entry is None or not _has_same_terms(problem, entry.problem):
            return expect(problem, output)
        if output not in entry.expectations:
            entry.expectations[output] = expectation = expect(problem, output)
            self._charge(entry, vars(expectation).values())
        return entry.expectations[output]

    def forget(self) -> None:
        self._entries.clear()
        self._size = self._largest = 0

    def _keep(self, problem: Problem) -> None:
        for values in problem.operands.values():
            values.flags.writeable = False
        entry = self._entries[problem.case] = _Entry(problem)
        self._charge(entry, problem.operands.values())

    def _charge(self, entry: _Entry, kept: Iterable[object]) -> None:
        size = _LEAST_BYTES + sum(getattr(one, "nbytes", 0) for one in kept)
        entry.size += size
        self._size += size
        self._largest = max(self._largest, entry.size)
        least, most = _ROOM_BYTES
        while self._size > min(max(_LARGEST_KEPT * self._largest, least), most):
            self._size -= self._entries.pop(next(iter(self._entries))).size


def _has_same_terms(problem: Problem, kept: Problem) -> bool:
    """Zero strides, shared buffers and diagnosis all put other arrays in a problem."""
    return problem.arithmetic is kept.arithmetic and all(
        problem.operands.get(role) is values for role, values in kept.operands.items()
    )
