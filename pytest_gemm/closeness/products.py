"""Finds the operand elements that meet in chosen outputs, in a GEMM or a convolution alike."""

from math import prod

import numpy as np

from pytest_gemm.model.dtypes import Array
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.problem import Problem


def selected_factors(problem: Problem, indices: Array) -> list[tuple[Array, Array]]:
    """Return the row and the column whose dot product is the output at each flat index.

    An operation lowers itself to matrix products and rearranges their results. A first pass gives
    each element of those results a serial number, which shows where it lands in the output. A
    second pass keeps the rows and columns behind the numbers that are wanted.
    """
    factors: dict[int, tuple[Array, Array]] = {}
    wanted: list[int] = []
    numbered = 0

    def number_the_results(a: Array, b: Array) -> Array:
        nonlocal numbered
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        shape = (*batch, a.shape[-2], b.shape[-1])
        first, numbered = numbered, numbered + prod(shape)
        rows, columns = (np.broadcast_to(side, batch + side.shape[-2:]) for side in (a, b.mT))
        for number in wanted:
            if first <= number < numbered:
                *matrix, i, j = np.unravel_index(number - first, shape)
                factors[number] = widened(rows[*matrix, i]), widened(columns[*matrix, j])
        return np.arange(first, numbered).reshape(shape)

    wanted = problem.contract(*problem.factors, number_the_results).flat[indices].tolist()
    numbered = 0
    problem.contract(*problem.factors, number_the_results)
    return [factors[number] for number in wanted]
