"""Finds failures of a matrix product that are large enough to test a guess against."""

from collections.abc import Iterable, Iterator

from pytest_gemm.model.case import Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.experiments import Experiments, Mismatch
from pytest_gemm.ops.operation import Operation

_FEWEST_OUTPUTS = 32  # With fewer, a wrong guess could fit by chance.
_MOST_ELEMENTS = 2**19


def with_random_data(case: Case) -> Case:
    """Return a case whose data is not all ones, on which many mistakes look alike."""
    return case.but(data="integers") if case.data == "ones" else case


def large_mismatches(
    operation: Operation, experiments: Experiments, shapes: Iterable[Shape]
) -> Iterator[tuple[Mismatch, Mismatch]]:
    """Yield two wrong results at each of these shapes, and at wider forms of the failing one."""
    case, counts = with_random_data(experiments.case), operation.counts
    wider = [
        case.shape.resized(m=max(case.shape["m"], rows), n=max(case.shape["n"], columns))
        for rows, columns in ((9, 9), (1, _FEWEST_OUTPUTS + 1))
    ]
    for shape in (*shapes, *experiments.fitted(wider)):
        if counts.outputs(shape) >= _FEWEST_OUTPUTS and counts.elements(shape) <= _MOST_ELEMENTS:
            first, second = (
                experiments.mismatch(case.but(shape=shape, draw=case.draw + step), draws=1)
                for step in (0, 2)
            )
            if first and second:
                yield first, second
